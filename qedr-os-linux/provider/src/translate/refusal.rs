//! Why a work request was not posted.

use std::ffi::c_int;
use std::fmt::{self, Display, Formatter};

use qedr_ring::PostError;

use crate::base::boundary::{contain, set_errno};
use crate::libibverbs::sys::{IBV_WR_BIND_MW, IBV_WR_LOCAL_INV};

#[derive(Clone, Copy)]
pub enum Refusal {
    Queue(PostError),
    Opcode(u32),
    /// The request makes no sense, for this reason.
    Malformed(&'static str),
    /// The card has no such thing.
    Absent(&'static str),
}

impl From<PostError> for Refusal {
    #[inline]
    fn from(error: PostError) -> Self {
        Self::Queue(error)
    }
}

impl Refusal {
    /// Logs the refusal, and sets and returns `errno`. Call it with no lock held.
    #[cold]
    #[inline(never)]
    pub fn report(self, what: &str, id: u64) -> c_int {
        contain((), || log!(Error, Qp, "cannot post {what} {id:#x}: {self}"));
        set_errno(match self {
            Self::Queue(error) if error.is_full() => libc::ENOMEM,
            Self::Queue(PostError::Unsupported(_))
            | Self::Opcode(IBV_WR_LOCAL_INV | IBV_WR_BIND_MW)
            | Self::Absent(_) => libc::EOPNOTSUPP,
            _ => libc::EINVAL,
        })
    }
}

impl Display for Refusal {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Queue(error) => error.fmt(f),
            Self::Opcode(opcode) => write!(f, "the card has no opcode {opcode} for user programs"),
            Self::Malformed(reason) => f.write_str(reason),
            Self::Absent(feature) => write!(f, "the card has no {feature}"),
        }
    }
}
