//! The checker's reports.

use core::fmt;

use crate::Queue;

/// A rule of the host interface that a driver has broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mistake {
    /// A doorbell announced WQEs with no barrier since the last that did.
    DoorbellBeforeBarrier,
    /// A WQE changed between the barrier and the doorbell.
    WrittenAfterBarrier,
    /// A WQE's size does not fit its type and its data.
    WrongSize {
        /// The size in the WQE, in elements.
        found: u8,
        /// The least that it could be.
        min: u8,
        /// The most that it could be.
        max: u8,
    },
    /// A WQE misstates the size of the one before.
    WrongPreviousSize {
        /// What the WQE says.
        found: u8,
        /// The size of the WQE before.
        expected: u8,
    },
    /// A WQE's length is not that of its SGEs, or an atomic's SGE is shorter than 8 bytes.
    WrongLength {
        /// The length of the request.
        found: u32,
        /// The length of its SGEs.
        in_sges: u64,
    },
    /// A WQE has a type that the card does not carry out.
    UnsupportedType(u8),
    /// A receive has more than 4 SGEs, or none outside an SRQ.
    WrongSgeCount(u8),
    /// A WQE is inline, but is not a send or write of at most 256 bytes, or on iWARP 128.
    WrongInline,
    /// A QP without the privilege asked to fast-register or invalidate.
    Unprivileged,
    /// A producer announces more than the ring holds.
    RingOverrun,
    /// A producer lies behind one that the card has seen.
    ProducerWentBack,
    /// An SRQ's count of elements does not cover the WQEs that it counts.
    SrqProducersDisagree,
    /// A CQ doorbell counts CQEs that the card has not written, or has since overwritten.
    ConsumerOutOfRange,
    /// A doorbell announced work before the QP's state allows it.
    NotReady,
    /// A doorbell has an icid that no queue of its kind has.
    UnknownIcid(u16),
    /// A store went to an offset that is no doorbell of its width.
    UnknownOffset(usize),
    /// A CQ doorbell was written as two 32-bit halves.
    TornDoorbell,
    /// A store went to a doorbell page that does not exist, or is not its queue's.
    WrongPage,
    /// A DPM burst differs from its WQE, first at this byte of the burst.
    DpmDiffers(usize),
    /// A DPM burst was used where it must not be, for the reason given.
    DpmNotAllowed(&'static str),
    /// The stores of a DPM burst were out of order, too few or too many.
    DpmBroken,
    /// A DPM burst went past 64 bytes without a flush.
    DpmNotFlushed,
    /// iWARP's two receive doorbells did not come in turn, or the second had a wrong value.
    UnpairedDoorbell,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::DoorbellBeforeBarrier => write!(f, "the doorbell came before its barrier"),
            Self::WrittenAfterBarrier => write!(f, "the WQE changed after the barrier"),
            Self::WrongSize { found, min, max } if min == max => {
                write!(f, "the size is {found} elements, but should be {min}")
            }
            Self::WrongSize { found, min, max } => {
                write!(
                    f,
                    "the size is {found} elements, but should be from {min} to {max}"
                )
            }
            Self::WrongPreviousSize { found, expected } => {
                write!(
                    f,
                    "the previous size is {found} elements, but should be {expected}"
                )
            }
            Self::WrongLength { found, in_sges } => {
                write!(
                    f,
                    "the length is {found} bytes, but the SGEs hold {in_sges}"
                )
            }
            Self::UnsupportedType(code) => write!(f, "the card has no request of type {code}"),
            Self::WrongSgeCount(count) => write!(f, "a receive cannot have {count} SGEs"),
            Self::WrongInline => write!(
                f,
                "only a send or write of up to 256 bytes (iWARP: 128) can be inline"
            ),
            Self::Unprivileged => write!(f, "this QP may not fast-register or invalidate"),
            Self::RingOverrun => write!(f, "the producer overruns the ring"),
            Self::ProducerWentBack => write!(f, "the producer went backwards"),
            Self::SrqProducersDisagree => write!(f, "the element producer lags the WQE producer"),
            Self::ConsumerOutOfRange => write!(f, "the consumer is outside the CQEs in the ring"),
            Self::NotReady => write!(f, "the QP's state does not allow this work yet"),
            Self::UnknownIcid(icid) => write!(f, "no queue of this kind has icid {icid}"),
            Self::UnknownOffset(at) => write!(f, "no doorbell of this width is at offset {at:#x}"),
            Self::TornDoorbell => write!(f, "a CQ doorbell must be one 64-bit store"),
            Self::WrongPage => write!(f, "the store went to the wrong doorbell page"),
            Self::DpmDiffers(at) => write!(f, "the DPM burst differs from the WQE at byte {at}"),
            Self::DpmNotAllowed(reason) => write!(f, "DPM is not allowed: {reason}"),
            Self::DpmBroken => write!(f, "the DPM burst's stores do not run from start to end"),
            Self::DpmNotFlushed => write!(f, "the DPM burst lacks a flush after 64 bytes"),
            Self::UnpairedDoorbell => write!(
                f,
                "an iWARP receive doorbell needs one flags doorbell after it"
            ),
        }
    }
}

/// A driver's mistake and its place, from [`Card::next_finding`](crate::Card::next_finding).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What is wrong.
    pub mistake: Mistake,
    /// The queue, if the card can tell.
    pub queue: Option<Queue>,
    /// The WQE, by the number posted before it, modulo 2¹⁶.
    pub wqe: Option<u16>,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.queue {
            Some(Queue::Send(qp)) => write!(f, "send queue of QP {:#x}", qp.number()),
            Some(Queue::Receive(qp)) => write!(f, "receive queue of QP {:#x}", qp.number()),
            Some(Queue::SharedReceive(srq)) => write!(f, "SRQ {}", srq.0),
            Some(Queue::Completion(cq)) => write!(f, "CQ {}", cq.0),
            None => write!(f, "doorbell"),
        }?;
        if let Some(wqe) = self.wqe {
            write!(f, ", WQE {wqe}")?;
        }
        write!(f, ": {}", self.mistake)
    }
}
