//! What a poll reports.

use core::fmt::{self, Display, Formatter};

use qedr_hsi::{CqeFlags, RequesterStatus, ResponderCqe, ResponderStatus};

/// What kind of request completed. The numbers are those of `enum ibv_wc_opcode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[non_exhaustive]
#[repr(u8)]
pub enum Opcode {
    /// A send of any kind.
    #[default]
    Send = 0,
    /// An RDMA write, with or without an immediate value.
    Write = 1,
    /// An RDMA read.
    Read = 2,
    /// A compare-and-swap.
    CompareSwap = 3,
    /// A fetch-and-add.
    FetchAdd = 4,
    /// The invalidation of a local key.
    LocalInvalidate = 6,
    /// A fast registration. libibverbs has no number for it.
    FastRegister = 127,
    /// A receive that took a send.
    Receive = 128,
    /// A receive that took the immediate value of a write. Its buffers are untouched.
    ReceiveWrite = 129,
}

impl Opcode {
    /// Whether the request was on a receive queue.
    #[inline]
    pub const fn is_receive(self) -> bool {
        matches!(self, Self::Receive | Self::ReceiveWrite)
    }
}

/// Why a request failed, in the card's own words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[doc(alias = "ibv_wc_status")]
pub enum Failure {
    /// The status of a send queue's request.
    Requester(RequesterStatus),
    /// The status of a receive.
    Responder(ResponderStatus),
}

impl Failure {
    /// Whether the request failed only because its queue pair was in the error state.
    pub const fn is_flush(self) -> bool {
        matches!(
            self,
            Self::Requester(RequesterStatus::FLUSHED) | Self::Responder(ResponderStatus::FLUSHED)
        )
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Requester(status) => write!(f, "the request failed with {status:?}"),
            Self::Responder(status) => write!(f, "the receive failed with {status:?}"),
        }
    }
}

impl core::error::Error for Failure {}

/// A finished request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[doc(alias("ibv_wc", "WC"))]
#[repr(C)] // The fields that are usually zero make up one word, and take one store.
pub struct Completion {
    id: u64,
    qp_number: u32,
    length: u32,
    immediate_or_key: u32,
    srq_number: u16,
    is_xrc: bool,
    /// The CQE's flags if a receive succeeded with an immediate value or a key, and otherwise none.
    carried: CqeFlags,
    opcode: Opcode,
    status: u8,
}

/// A placeholder, to fill an array with before a poll.
impl Default for Completion {
    #[inline]
    fn default() -> Self {
        Self {
            id: 0,
            qp_number: 0,
            length: 0,
            immediate_or_key: 0,
            srq_number: 0,
            is_xrc: false,
            opcode: Opcode::Send,
            status: 0,
            carried: const { CqeFlags::new() },
        }
    }
}

impl Completion {
    #[inline]
    pub(crate) fn of_send(
        id: u64,
        qp_number: u32,
        opcode: Opcode,
        length: u32,
        status: RequesterStatus,
    ) -> Self {
        Self {
            id,
            qp_number,
            length,
            opcode,
            status: status.0,
            ..Self::default()
        }
    }

    #[inline]
    pub(crate) fn of_receive(id: u64, qp_number: u32, cqe: ResponderCqe) -> Self {
        let base = Self {
            id,
            qp_number,
            opcode: Opcode::Receive,
            ..Self::default()
        };
        if cqe.status != ResponderStatus::OK {
            core::hint::cold_path();
            return Self {
                status: cqe.status.0,
                ..base
            };
        }
        let length = cqe.length.get();
        // Most messages carry neither, and then the caller has nothing to work out.
        if !cqe.flags.immediate() && !cqe.flags.invalidate() {
            return Self { length, ..base };
        }
        let was_write = cqe.flags.rdma_write() && cqe.flags.immediate();
        Self {
            length,
            immediate_or_key: cqe.immediate_or_key.get(),
            opcode: if was_write {
                Opcode::ReceiveWrite
            } else {
                Opcode::Receive
            },
            carried: cqe.flags,
            ..base
        }
    }

    /// A shared receive whose queue pair has gone, and whose number may be another's by now.
    pub(crate) fn of_orphan(id: u64) -> Self {
        Self {
            id,
            opcode: Opcode::Receive,
            status: ResponderStatus::FLUSHED.0,
            ..Self::default()
        }
    }

    #[inline]
    pub(crate) fn through_xrc_srq(self, srq_number: Option<u16>) -> Self {
        Self {
            srq_number: srq_number.unwrap_or(0),
            is_xrc: srq_number.is_some(),
            ..self
        }
    }

    /// The same under another id, for a layer that posts with ids of its own.
    #[inline]
    #[doc(hidden)]
    pub const fn with_id(self, id: u64) -> Self {
        Self { id, ..self }
    }

    /// The id that the request was posted with.
    #[inline]
    #[doc(alias = "wr_id")]
    pub const fn id(&self) -> u64 {
        self.id
    }

    /// The queue pair's number. For an XRC receive, it is the low word of the
    /// handle in the CQE, which under Linux is 0. It is 0 for an
    /// [orphan](crate::CompletionQueue::report_orphans) too.
    #[inline]
    #[doc(alias = "qp_num")]
    pub const fn qp_number(&self) -> u32 {
        self.qp_number
    }

    /// The kind of request.
    #[inline]
    pub const fn opcode(&self) -> Opcode {
        self.opcode
    }

    /// Bytes in the message, if it succeeded.
    #[inline]
    #[doc(alias = "byte_len")]
    pub const fn length(&self) -> u32 {
        self.length
    }

    /// Whether it succeeded.
    #[inline]
    pub const fn result(&self) -> Result<(), Failure> {
        match self.status {
            0 => Ok(()),
            status if self.opcode.is_receive() => Err(Failure::Responder(ResponderStatus(status))),
            status => Err(Failure::Requester(RequesterStatus(status))),
        }
    }

    /// The immediate value that a received message carried.
    #[inline]
    #[doc(alias = "imm_data")]
    pub const fn immediate(&self) -> Option<u32> {
        if self.carried.immediate() {
            Some(self.immediate_or_key)
        } else {
            None
        }
    }

    /// The local key that a received message invalidated.
    #[inline]
    #[doc(alias = "invalidated_rkey")]
    pub const fn invalidated_key(&self) -> Option<u32> {
        let invalidated = self.carried.invalidate() && !self.carried.immediate();
        if invalidated {
            Some(self.immediate_or_key)
        } else {
            None
        }
    }

    /// The number of the XRC shared receive queue that took the message.
    #[inline]
    pub const fn xrc_srq_number(&self) -> Option<u16> {
        if self.is_xrc {
            Some(self.srq_number)
        } else {
            None
        }
    }
}

/// Where a poll puts its completions, and how many more may go there.
pub(crate) struct Outlet<F> {
    pub(crate) room: usize,
    pub(crate) accept: F,
}

impl<F: FnMut(Completion)> Outlet<F> {
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.room == 0
    }

    #[inline]
    pub(crate) fn deliver(&mut self, completion: Completion) {
        debug_assert!(!self.is_full());
        self.room = self.room.wrapping_sub(1);
        (self.accept)(completion);
    }
}
