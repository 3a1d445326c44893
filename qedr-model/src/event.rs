//! What a card tells its host outside the completion queues.

use crate::{CnqId, CqId, QpId, SrqId};

/// What happened to a QP. Every event but `Drained` leaves it in the error state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QpEvent {
    /// The send queue has drained.
    Drained,
    /// The peer sent a request that breaks the protocol.
    InvalidRequest,
    /// The peer's request failed a key, bounds or rights check.
    AccessViolation,
    /// The QP cannot go on: its ring was overrun, or its CQ overflowed.
    Catastrophic,
    /// An XRC request named an SRQ of another domain.
    XrcDomainViolation,
    /// An XRC request named no XRC SRQ.
    InvalidXrcSrq,
    /// A message found no receive, which [iWARP](crate::Config::iwarp) cannot wait for.
    NoReceive,
}

/// An interrupt or an asynchronous event, from [`Card::next_event`](crate::Card::next_event).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// An armed CQ that has no CNQ holds a new CQE.
    Completion {
        /// The CQ.
        cq: CqId,
        /// Its handle.
        handle: u64,
    },
    /// A CNQ holds new entries.
    Interrupt {
        /// The CNQ.
        cnq: CnqId,
        /// How many entries it has ever been given, modulo 2¹⁶.
        producer: u16,
    },
    /// A CQ was full or out of reach when a CQE was due. It takes no more.
    CqOverflow {
        /// The CQ.
        cq: CqId,
        /// Its handle.
        handle: u64,
    },
    /// Something happened to a QP.
    Qp {
        /// The QP.
        qp: QpId,
        /// Its event handle.
        handle: u64,
        /// What happened.
        event: QpEvent,
    },
    /// An SRQ holds fewer receives than its limit, which is now 0 again.
    SrqLimit {
        /// The SRQ.
        srq: SrqId,
    },
    /// The card has lost a doorbell. The driver must replay its doorbell records.
    DoorbellOverflow,
}

impl Event {
    /// The code that firmware gives this event (`enum roce_async_events_type`), if it has one.
    pub const fn firmware_code(&self) -> Option<u8> {
        Some(match self {
            Self::Completion { .. } | Self::Interrupt { .. } | Self::DoorbellOverflow => {
                return None;
            }
            Self::SrqLimit { .. } => 3,
            Self::CqOverflow { .. } => 10,
            Self::Qp { event, .. } => match event {
                QpEvent::Drained => 2,
                QpEvent::InvalidRequest => 6,
                QpEvent::AccessViolation => 8,
                QpEvent::Catastrophic => 9,
                QpEvent::XrcDomainViolation => 13,
                QpEvent::InvalidXrcSrq => 14,
                QpEvent::NoReceive => return None,
            },
        })
    }
}
