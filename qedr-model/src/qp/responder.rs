//! The responder's state, and its check of each request's place in the sequence. `execute` carries
//! requests out, and `answers` sends what they are owed.

use alloc::collections::VecDeque;

use super::answers::Reply;
use super::execute::Refusal;
use super::{Connection, Failure};
use crate::host::{
    Completion, Domain, Finished, Host, Origin, ReceiveStatus, ReceiveWqe, Received, WorkQueue,
};
use crate::wire::{Headers, Nak, PSN_MASK, Syndrome};
use crate::{Bus, CqId, SrqId, XrcdId};

/// The number of sequence numbers on the wire. The half behind the expected one are duplicates.
const PSN_SPACE: u64 = PSN_MASK as u64 + 1;

/// Where receives come from.
pub(super) enum Source {
    Own {
        queue: WorkQueue,
        domain: Domain,
        cq: CqId,
    },
    Shared {
        srq: SrqId,
        domain: Domain,
        cq: CqId,
    },
    Xrc(XrcdId),
}

impl Source {
    pub fn queue(&mut self) -> Option<&mut WorkQueue> {
        match self {
            Self::Own { queue, .. } => Some(queue),
            Self::Shared { .. } | Self::Xrc(_) => None,
        }
    }
}

/// The message that has begun to arrive.
pub(super) enum Message {
    None,
    Send {
        receive: ReceiveWqe,
        length: u32,
    },
    Write {
        address: u64,
        key: u32,
        length: u32,
        left: u32,
    },
}

pub(super) struct Responder {
    pub source: Source,
    pub expected: u64,
    /// The number of messages finished.
    pub msn: u32,
    pub message: Message,
    /// Whether `expected` has been NAKed. Packets beyond it are then dropped in silence.
    nak_given: bool,

    /// The latest packet of a send or write, and the message count after it. An ACK never names a
    /// read or atomic, which a requester might take as finished without its data.
    pub last_placed: (u64, u32),
    pub ack_due: bool,
    pub nak_due: Option<(u64, Syndrome)>,
    /// The latest reads and atomics, oldest first, kept to answer duplicates.
    pub replies: VecDeque<Reply>,
    /// Every packet before this one has been answered.
    pub answered: u64,
    /// CQEs that wait for the answer to their last packet.
    pub held: VecDeque<(u64, Completion)>,
}

impl Responder {
    pub fn new(source: Source) -> Self {
        Self {
            source,
            expected: 0,
            msn: 0,
            message: Message::None,
            nak_given: false,
            last_placed: (0, 0),
            ack_due: false,
            nak_due: None,
            replies: VecDeque::new(),
            answered: 0,
            held: VecDeque::new(),
        }
    }

    pub fn start(&mut self, psn: u32) {
        // One lap in, so that a duplicate of any number lies above zero.
        self.expected = PSN_SPACE + u64::from(psn);
        self.last_placed = (self.expected - 1, 0);
    }

    #[inline]
    pub fn receive(
        &mut self,
        host: &mut Host<impl Bus>,
        connection: &Connection,
        headers: &Headers,
        data: &[u8],
    ) -> Result<(), Failure> {
        let ahead = u64::from(headers.psn.wrapping_sub(self.expected as u32) & PSN_MASK);
        if ahead >= PSN_SPACE / 2 {
            host.counters.duplicate_requests += 1;
            self.repeat_answer(connection, headers, self.expected + ahead - PSN_SPACE);
            return Ok(());
        }
        if ahead != 0 {
            host.counters.out_of_sequence += 1;
            if !self.nak_given {
                self.nak(Syndrome::Nak(Nak::Sequence));
            }
            return Ok(());
        }
        self.nak_given = false;
        match self.execute(host, connection, headers, data) {
            Ok(()) => Ok(()),
            Err(Refusal::NotReady) => {
                self.nak(Syndrome::Rnr {
                    timer: connection.min_rnr_timer,
                });
                Ok(())
            }
            Err(Refusal::Fatal(nak, status, event)) => {
                self.nak(Syndrome::Nak(nak));
                let told = self.abort_message(connection, status);
                Err(Failure((!told).then_some(event)))
            }
        }
    }

    fn nak(&mut self, syndrome: Syndrome) {
        (self.nak_due, self.nak_given) = (Some((self.expected, syndrome)), true);
    }

    /// Ends the message under way. Returns whether it had a receive, which gets the status.
    pub fn abort_message(&mut self, connection: &Connection, status: ReceiveStatus) -> bool {
        let Message::Send { receive, .. } = core::mem::replace(&mut self.message, Message::None)
        else {
            return false;
        };
        let finished = Finished::Receive(receive.origin, Received::NOTHING);
        let completion = connection.completion(receive.cq, status as u8, finished);
        self.held.push_back((self.expected, completion));
        true
    }

    pub fn forget_srq(&mut self, gone: SrqId) {
        let lost = |origin| matches!(origin, Origin::Shared { srq, .. } if srq == gone);
        if matches!(self.message, Message::Send { receive, .. } if lost(receive.origin)) {
            self.message = Message::None;
        }
        self.held
            .retain(|(_, held)| !matches!(held.finished, Finished::Receive(from, _) if lost(from)));
    }
}
