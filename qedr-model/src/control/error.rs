//! Why a control command was refused.

use core::fmt;
use core::ops::RangeInclusive;

use super::QpState;

/// A kind of object on the card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resource {
    /// A doorbell page.
    Dpi,
    /// A protection domain.
    Pd,
    /// An XRC domain.
    Xrcd,
    /// The slot of a memory region.
    Tid,
    /// A completion queue.
    Cq,
    /// A completion notification queue.
    Cnq,
    /// A shared receive queue.
    Srq,
    /// A queue pair.
    Qp,
}

impl Resource {
    /// How many of these a card can have at once.
    pub const fn limit(self) -> u32 {
        match self {
            Self::Cnq => 128,
            Self::Srq => 8 << 10,
            Self::Qp => 32 << 10,
            Self::Dpi | Self::Pd | Self::Xrcd | Self::Cq => 64 << 10,
            Self::Tid => (128 << 10) - 1,
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Dpi => "doorbell page",
            Self::Pd => "protection domain",
            Self::Xrcd => "XRC domain",
            Self::Tid => "memory region",
            Self::Cq => "CQ",
            Self::Cnq => "CNQ",
            Self::Srq => "SRQ",
            Self::Qp => "QP",
        })
    }
}

/// Why a control command was refused. A refused command changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ControlError {
    /// The card already has [`Resource::limit`] of these.
    Exhausted(Resource),
    /// No object has this number.
    NotFound(Resource, u32),
    /// Other objects still depend on this one.
    Busy(Resource, u32),
    /// A QP cannot go from the first state to the second.
    Transition(QpState, QpState),
    /// A parameter lies outside its limits.
    OutOfRange {
        /// The parameter.
        name: &'static str,
        /// What was given.
        value: u64,
        /// The least that is allowed.
        min: u64,
        /// The most that is allowed.
        max: u64,
    },
    /// The parameters make no sense, for the reason given.
    Invalid(&'static str),
}

impl fmt::Display for ControlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exhausted(kind) => write!(f, "no {kind} is free: the limit is {}", kind.limit()),
            Self::NotFound(kind, id) => write!(f, "{kind} {id} does not exist"),
            Self::Busy(kind, id) => write!(f, "{kind} {id} is still in use"),
            Self::Transition(from, to) => write!(f, "a QP cannot go from {from:?} to {to:?}"),
            Self::OutOfRange {
                name,
                value,
                min,
                max,
            } => {
                write!(f, "{name} is {value}, but must be from {min} to {max}")
            }
            Self::Invalid(reason) => f.write_str(reason),
        }
    }
}

impl core::error::Error for ControlError {}

pub(crate) fn in_range(
    name: &'static str,
    value: u64,
    range: RangeInclusive<u64>,
) -> Result<(), ControlError> {
    if range.contains(&value) {
        return Ok(());
    }
    let (min, max) = range.into_inner();
    Err(ControlError::OutOfRange {
        name,
        value,
        min,
        max,
    })
}
