//! Why something was refused.

use core::fmt::{self, Display, Formatter};

use qedr_hsi::WqeType;
use qedr_hsi::limits::{ATOMIC_SIZE, MAX_MESSAGE_SIZE, MAX_RQ_KEY, MAX_SGES};

use crate::QpState;

/// A quantity that has a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[non_exhaustive]
pub enum Resource {
    /// Requests or completions that a queue holds.
    Depth,
    /// Scatter-gather entries in a request.
    Sges,
    /// Inline bytes in a request.
    InlineBytes,
    /// Pages in a ring.
    RingPages,
    /// Words of shadow storage.
    ShadowWords,
}

impl Display for Resource {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Depth => "queue entries",
            Self::Sges => "SGEs",
            Self::InlineBytes => "inline bytes",
            Self::RingPages => "ring pages",
            Self::ShadowWords => "shadow words",
        })
    }
}

/// Why a queue could not be sized, made, attached or reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[non_exhaustive]
pub enum SetupError {
    /// More was asked for than the card allows.
    TooMany {
        /// Of what.
        resource: Resource,
        /// How many.
        given: u32,
        /// The most allowed.
        limit: u32,
    },
    /// Less was given than the queue needs.
    TooFew {
        /// Of what.
        resource: Resource,
        /// How many.
        given: u32,
        /// The least needed.
        needed: u32,
    },
    /// A doorbell is misaligned, or outside the doorbell page.
    BadDoorbell {
        /// Its offset.
        offset: u32,
    },
    /// The completion queue's table has no free entry.
    TableFull,
    /// The [seat](crate::SeatId) is not this completion queue's, or is not for this queue.
    WrongKey,
}

impl SetupError {
    pub(crate) const fn at_most(resource: Resource, given: u32, limit: u32) -> Result<u32, Self> {
        if given <= limit {
            Ok(given)
        } else {
            Err(Self::TooMany {
                resource,
                given,
                limit,
            })
        }
    }

    pub(crate) const fn at_least(resource: Resource, given: u32, needed: u32) -> Result<u32, Self> {
        if given >= needed {
            Ok(given)
        } else {
            Err(Self::TooFew {
                resource,
                given,
                needed,
            })
        }
    }
}

impl Display for SetupError {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooMany {
                resource,
                given,
                limit,
            } => {
                write!(f, "{given} {resource} exceed the limit of {limit}")
            }
            Self::TooFew {
                resource,
                given,
                needed,
            } => {
                write!(f, "{given} {resource} are fewer than the {needed} needed")
            }
            Self::BadDoorbell { offset } => {
                write!(
                    f,
                    "doorbell offset {offset:#x} is misaligned or outside the page"
                )
            }
            Self::TableFull => f.write_str("the completion queue's table of queues is full"),
            Self::WrongKey => f.write_str("the seat is not this queue's on this completion queue"),
        }
    }
}

impl core::error::Error for SetupError {}

/// Why a request was refused. The queue is as it was before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[non_exhaustive]
pub enum PostError {
    /// The queue holds as many requests as its depth. Poll, and try again.
    QueueFull {
        /// The queue's depth.
        depth: u32,
    },
    /// Requests longer than the queue was sized for have filled its ring. Poll, and try again.
    RingFull {
        /// Elements in this request.
        needed: u32,
        /// Elements left.
        free: u32,
    },
    /// The queue pair's state takes no such request.
    WrongState(QpState),
    /// This queue pair, protocol or host cannot run the operation.
    Unsupported(WqeType),
    /// The queue pair has no such queue of its own.
    NoSuchQueue,
    /// The request has more SGEs than the card takes.
    TooManySges(usize),
    /// The message has more bytes than the card takes.
    MessageTooLong(u64),
    /// The request has more inline bytes than the card takes.
    InlineTooLong {
        /// Bytes in the request.
        length: usize,
        /// The most allowed.
        limit: u32,
    },
    /// A read has inline data in place of buffers.
    InlineRead,
    /// An atomic lacks the one buffer that takes its result.
    BadAtomicBuffer,
    /// A local key does not fit a receive queue's SGE.
    KeyTooWide(u32),
    /// An XRC SRQ number does not fit the packet's 24 bits.
    SrqNumberTooWide(u32),
    /// A fast registration's page size is not a power of two from 4 KiB up.
    BadPageSize(u32),
    /// A fast registration's length does not fit in 40 bits.
    RegionTooLong(u64),
    /// A read or an atomic would write memory that is read-only. Only an adapter that knows the memory reports it.
    ReadOnlyTarget,
}

impl PostError {
    /// An `Err` that the compiler keeps out of the way of valid requests.
    #[inline]
    pub(crate) fn refuse<T>(self) -> Result<T, Self> {
        core::hint::cold_path();
        Err(self)
    }

    /// Whether the same request can succeed once earlier ones have completed.
    pub const fn is_full(self) -> bool {
        matches!(self, Self::QueueFull { .. } | Self::RingFull { .. })
    }
}

impl Display for PostError {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::QueueFull { depth } => write!(f, "the queue already holds its {depth} requests"),
            Self::RingFull { needed, free } => write!(
                f,
                "the request needs {needed} ring elements, and oversized requests have left {free}"
            ),
            Self::WrongState(state) => write!(f, "the queue pair is in the {state:?} state"),
            Self::Unsupported(kind) => write!(f, "this queue pair cannot run {kind:?}"),
            Self::NoSuchQueue => f.write_str("the queue pair has no such queue of its own"),
            Self::TooManySges(count) => write!(f, "{count} SGEs exceed the limit of {MAX_SGES}"),
            Self::MessageTooLong(length) => {
                write!(
                    f,
                    "{length} bytes exceed the message limit of {MAX_MESSAGE_SIZE}"
                )
            }
            Self::InlineTooLong { length, limit } => {
                write!(f, "{length} inline bytes exceed the limit of {limit}")
            }
            Self::InlineRead => f.write_str("a read needs buffers, not inline data"),
            Self::BadAtomicBuffer => {
                write!(
                    f,
                    "an atomic needs exactly one SGE, of at least {ATOMIC_SIZE} bytes"
                )
            }
            Self::KeyTooWide(key) => {
                write!(
                    f,
                    "key {key:#x} exceeds a receive queue's limit of {MAX_RQ_KEY:#x}"
                )
            }
            Self::SrqNumberTooWide(number) => write!(f, "SRQ number {number:#x} exceeds 24 bits"),
            Self::BadPageSize(size) => {
                write!(f, "page size {size} is not a power of two from 4096 up")
            }
            Self::RegionTooLong(length) => write!(f, "region length {length} exceeds 40 bits"),
            Self::ReadOnlyTarget => {
                f.write_str("a read or an atomic cannot land in read-only memory")
            }
        }
    }
}

impl core::error::Error for PostError {}

/// What was wrong with a CQE. It has been passed over, and polling can go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[non_exhaustive]
pub enum BadCqe {
    /// It names no queue that this completion queue has served.
    UnknownQueue,
    /// Its type does not suit the queue that it names.
    WrongType,
    /// It finishes a request that is not outstanding.
    NotOutstanding,
    /// The queue has overflowed, and completions are lost. Only an adapter that sees the card's events reports it.
    Overflow,
}

impl Display for BadCqe {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::UnknownQueue => "a CQE names no queue of this completion queue",
            Self::WrongType => "a CQE's type does not suit its queue",
            Self::NotOutstanding => "a CQE finishes a request that is not outstanding",
            Self::Overflow => "it has overflowed, so completions are lost and no more will come",
        })
    }
}

impl core::error::Error for BadCqe {}
