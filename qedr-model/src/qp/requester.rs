//! The requester's state, and how its requests finish. `transmit` sends them, and `responses`
//! takes the answers.

use alloc::collections::VecDeque;

use super::{Connection, Failure};
use crate::host::{Domain, Finished, Host, SendStatus, Transfer, WorkQueue};
use crate::{Bus, CqId};

/// A request that has been given its sequence numbers.
pub(super) struct Outstanding {
    pub transfer: Transfer,
    pub signaled: bool,
    pub elements: u8,
    pub first_psn: u64,
    pub packets: u32,
    /// A read is asked for in parts of this many packets, so that it keeps to the window.
    pub part: u32,
    /// How many requests before this one have used up a receive.
    pub receives_before: u64,
}

impl Outstanding {
    pub fn end_psn(&self) -> u64 {
        self.first_psn + u64::from(self.packets)
    }

    /// The index after the last packet of the part that holds packet `index`.
    pub fn part_end(&self, index: u32) -> u32 {
        (index + 1).next_multiple_of(self.part).min(self.packets)
    }
}

/// Times are in nanoseconds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Timer {
    Off,
    Ack {
        until: u64,
    },
    /// An RNR NAK has come, and the next step starts the wait.
    RnrAsked {
        wait: u64,
    },
    Rnr {
        until: u64,
    },
}

pub(super) struct Requester {
    pub queue: WorkQueue,
    pub domain: Domain,
    pub signal_all: bool,
    pub previous_size: u8,
    cq: CqId,

    /// Oldest first. The window bounds their number.
    pub outstanding: VecDeque<Outstanding>,
    /// The index of the request that holds `next_psn`.
    pub cursor: usize,
    /// The oldest packet without an answer.
    pub unanswered_psn: u64,
    /// The packet to send next.
    pub next_psn: u64,
    /// The first packet that has never been sent.
    pub fresh_psn: u64,
    /// Where each read and atomic in flight ends.
    pub read_ends: VecDeque<u64>,

    /// How many requests so far use up a receive.
    pub receives: u64,
    /// How many may, by the responder's credits.
    pub receive_limit: u64,
    /// A packet sent without credit. Nothing may follow until it is answered.
    pub probe_psn: Option<u64>,

    pub timer: Timer,
    pub retries: u8,
    pub rnr_retries: u8,
    /// Whether a gap has been acted on since the last progress. Its further signs are ignored.
    pub recovering: bool,

    /// The number of WQEs finished.
    finished: u16,
    /// Whether a WQE has finished since the last CQE.
    unreported: bool,
    /// What the next CQE must say: the last WQE that needs one, and its status.
    report: Option<(u16, SendStatus)>,
}

impl Requester {
    pub fn new(queue: WorkQueue, cq: CqId, domain: Domain, signal_all: bool) -> Self {
        Self {
            queue,
            domain,
            signal_all,
            previous_size: 0,
            cq,
            outstanding: VecDeque::new(),
            cursor: 0,
            unanswered_psn: 0,
            next_psn: 0,
            fresh_psn: 0,
            read_ends: VecDeque::new(),
            receives: 0,
            receive_limit: u64::MAX,
            probe_psn: None,
            timer: Timer::Off,
            retries: 0,
            rnr_retries: 0,
            recovering: false,
            finished: 0,
            unreported: false,
            report: None,
        }
    }

    pub fn start(&mut self, psn: u32) {
        let psn = psn.into();
        (self.unanswered_psn, self.next_psn, self.fresh_psn) = (psn, psn, psn);
    }

    pub fn has_requests(&self) -> bool {
        self.finished != self.queue.producer
    }

    /// How many packets await an answer, or are awaited as read responses.
    pub fn in_flight(&self) -> u32 {
        (self.next_psn - self.unanswered_psn) as u32
    }

    pub fn is_drained(&self) -> bool {
        self.outstanding.is_empty()
    }

    pub fn deadline(&self) -> Option<u64> {
        match self.timer {
            Timer::Ack { until } | Timer::Rnr { until } => Some(until),
            Timer::Off | Timer::RnrAsked { .. } => None,
        }
    }

    /// Goes back to the oldest packet without an answer.
    pub fn rewind(&mut self) {
        (self.next_psn, self.cursor, self.probe_psn) = (self.unanswered_psn, 0, None);
        self.read_ends.clear();
        self.timer = Timer::Off;
    }

    /// Rewinds at the cost of one retry.
    pub fn retry(&mut self, connection: &Connection) -> Result<(), Failure> {
        if self.retries >= connection.retry_count {
            return Err(self.fail(SendStatus::RetriesExceeded));
        }
        self.retries += 1;
        self.rewind();
        Ok(())
    }

    /// Ends the oldest unfinished WQE with success.
    #[inline]
    pub fn succeed(&mut self, elements: u8, signaled: bool) {
        self.queue.release(elements);
        self.finished = self.finished.wrapping_add(1);
        self.unreported = !signaled;
        if signaled {
            self.report = Some((self.finished, SendStatus::Success));
        }
    }

    /// Ends the oldest unfinished WQE with an error.
    #[cold]
    pub fn fail(&mut self, status: SendStatus) -> Failure {
        self.finished = self.finished.wrapping_add(1);
        (self.report, self.unreported) = (Some((self.finished, status)), false);
        Failure(None)
    }

    /// Queues one CQE for all that has finished. Returns whether a fault made a failure of it.
    pub fn complete(&mut self, host: &mut Host<impl Bus>, connection: &Connection) -> bool {
        self.report.take().is_some_and(|(consumer, status)| {
            let finished = Finished::Requests { consumer };
            host.complete(connection.completion(self.cq, status as u8, finished))
        })
    }

    /// Flushes every unfinished WQE.
    pub fn flush(&mut self, host: &mut Host<impl Bus>, connection: &Connection) {
        self.outstanding.clear();
        self.queue.flush();
        self.timer = Timer::Off;
        if !self.has_requests() {
            return;
        }
        // A flush CQE would also cover the unsignaled requests that have succeeded.
        if core::mem::take(&mut self.unreported) {
            self.report = Some((self.finished, SendStatus::Success));
            self.complete(host, connection);
        }
        self.finished = self.queue.producer;
        self.report = Some((self.finished, SendStatus::Flushed));
        self.complete(host, connection);
    }
}
