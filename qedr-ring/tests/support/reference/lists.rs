//! What each kind of work queue should hold, as plain lists.

use std::collections::VecDeque;

use qedr_ring::{Completion, Failure, Opcode, PostError};

use crate::bus::{ELEMENT, Memory};
use crate::cqe::{self, Cqe};
use crate::rig::QP_NUMBER;

/// A completion as plain fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Done {
    pub id: u64,
    pub qp_number: u32,
    pub opcode: Opcode,
    pub status: u8,
    /// Zero after a failure.
    pub length: u32,
    pub immediate: Option<u32>,
    pub invalidated: Option<u32>,
    pub xrc_srq: Option<u16>,
}

impl Done {
    pub fn of(completion: &Completion) -> Self {
        let status = match completion.result() {
            Ok(()) => 0,
            Err(Failure::Requester(status)) => status.0,
            Err(Failure::Responder(status)) => status.0,
        };
        Self {
            id: completion.id(),
            qp_number: completion.qp_number(),
            opcode: completion.opcode(),
            status,
            length: if status == 0 { completion.length() } else { 0 },
            immediate: completion.immediate(),
            invalidated: completion.invalidated_key(),
            xrc_srq: completion.xrc_srq_number(),
        }
    }

    pub fn received(id: u64, cqe: Cqe) -> Self {
        let has = |flag: u8| cqe.status() == 0 && cqe.flags() & flag == flag;
        let was_write = has(cqe::RDMA_WRITE | cqe::IMMEDIATE);
        Self {
            id,
            qp_number: QP_NUMBER,
            opcode: if was_write {
                Opcode::ReceiveWrite
            } else {
                Opcode::Receive
            },
            status: cqe.status(),
            length: if cqe.status() == 0 { cqe.length() } else { 0 },
            immediate: has(cqe::IMMEDIATE).then(|| cqe.value()),
            invalidated: (has(cqe::INVALIDATE) && !has(cqe::IMMEDIATE)).then(|| cqe.value()),
            xrc_srq: None,
        }
    }
}

/// What a good CQE does next.
pub struct Step {
    pub done: Option<Done>,
    /// The CQE has nothing more to give.
    pub is_last: bool,
}

#[derive(Default)]
pub struct Request {
    pub id: u64,
    /// The elements that came before it.
    pub start: usize,
    pub wqe: Vec<u8>,
    pub opcode: Opcode,
    pub length: u32,
    pub signaled: bool,
}

impl Request {
    fn elements(&self) -> usize {
        self.wqe.len() / ELEMENT
    }

    fn assert_intact(&self, ring: &Memory<'_>) {
        assert_eq!(
            ring.elements(self.start, self.elements()),
            self.wqe,
            "WQE {}",
            self.id
        );
    }
}

/// Whether a queue that holds `requests` has room for `new`.
fn room(
    requests: &VecDeque<Request>,
    depth: u32,
    ring: &Memory<'_>,
    new: &[u8],
) -> Result<(), PostError> {
    let used: usize = requests.iter().map(Request::elements).sum();
    let (needed, free) = (
        (new.len() / ELEMENT) as u32,
        (ring.size() / ELEMENT - used) as u32,
    );
    if requests.len() == depth as usize {
        Err(PostError::QueueFull { depth })
    } else if needed > free {
        Err(PostError::RingFull { needed, free })
    } else {
        Ok(())
    }
}

/// A send or receive queue. Its counts run from its last reset.
#[derive(Default)]
pub struct WorkList {
    pub depth: u32,
    /// Published requests, and then staged ones.
    pub requests: VecDeque<Request>,
    pub published: usize,
    pub completed: usize,
    /// Requests that the card has written good CQEs for.
    answered: usize,
    /// Where the last published WQE ends, and its size.
    published_end: (usize, u8),
    was_reset: bool,
}

impl WorkList {
    pub fn new(depth: u32) -> Self {
        Self {
            depth,
            ..Self::default()
        }
    }

    pub fn staged(&self) -> usize {
        self.completed + self.requests.len() - self.published
    }

    /// Where the last WQE ends, and its size.
    pub fn end(&self) -> (usize, u8) {
        let end = |last: &Request| (last.start + last.elements(), last.elements() as u8);
        self.requests.back().map_or(self.published_end, end)
    }

    pub fn stage(&mut self, ring: &Memory<'_>, request: Request) -> Result<(), PostError> {
        room(&self.requests, self.depth, ring, &request.wqe)?;
        self.requests.push_back(Request {
            start: self.end().0,
            ..request
        });
        Ok(())
    }

    /// Returns the new producer, if it has moved.
    pub fn publish(&mut self, ring: &Memory<'_>) -> Option<u16> {
        let staged = self.staged();
        for request in self.requests.iter().rev().take(staged) {
            request.assert_intact(ring);
        }
        self.published += staged;
        self.published_end = self.end();
        (staged > 0).then_some(self.published as u16)
    }

    pub fn discard(&mut self) {
        self.requests.truncate(self.published - self.completed);
    }

    pub fn reset(&mut self) {
        *self = Self {
            was_reset: true,
            ..Self::new(self.depth)
        };
    }

    /// Nonsense is put down to the old queue until the new one completes something.
    pub fn may_get_late_cqes(&self) -> bool {
        self.was_reset && self.completed == 0
    }

    /// Has the card finish up to `count` more requests. Returns its consumer, if that moved.
    pub fn answer(&mut self, count: usize) -> Option<u16> {
        let before = self.answered.max(self.completed);
        self.answered = self.published.min(before + count);
        (self.answered > before).then_some(self.answered as u16)
    }

    fn distance_to(&self, consumer: u16) -> Option<usize> {
        (0..=self.published - self.completed)
            .find(|count| (self.completed + count) as u16 == consumer)
    }

    fn pop(&mut self, ring: &Memory<'_>) -> Request {
        let request = self.requests.pop_front().unwrap();
        request.assert_intact(ring);
        self.completed += 1;
        request
    }

    /// `None` if the CQE makes no sense.
    pub fn complete_send(&mut self, ring: &Memory<'_>, cqe: Cqe) -> Option<Step> {
        let count = self.distance_to(cqe.sq_consumer())?;
        let flushed = cqe.status() == cqe::SEND_FLUSHED;
        if count == 0 {
            return (flushed || cqe.status() == 0).then_some(Step {
                done: None,
                is_last: true,
            });
        }
        let request = self.pop(ring);
        let status = if flushed || count == 1 {
            cqe.status()
        } else {
            0
        };
        let done = (request.signaled || status != 0).then(|| Done {
            id: request.id,
            qp_number: QP_NUMBER,
            opcode: request.opcode,
            status,
            length: if status == 0 { request.length } else { 0 },
            ..Done::default()
        });
        Some(Step {
            done,
            is_last: count == 1,
        })
    }

    /// `None` if the CQE makes no sense.
    pub fn complete_receive(&mut self, ring: &Memory<'_>, cqe: Cqe) -> Option<Step> {
        let count = self.distance_to(match cqe.status() {
            cqe::RECEIVE_FLUSHED => cqe.rq_consumer_or_srq(),
            _ => (self.completed + 1) as u16,
        })?;
        let done = (count > 0).then(|| Done::received(self.pop(ring).id, cqe));
        Some(Step {
            done,
            is_last: count <= 1,
        })
    }
}

/// A shared receive queue, whose requests the card takes in order and finishes in any.
#[derive(Default)]
pub struct SharedList {
    pub depth: u32,
    pub requests: VecDeque<Request>,
    /// Requests staged so far.
    pub count: u32,
    /// WQEs that start before this element are published.
    pub published: usize,
    /// The card has copied the WQEs that start before this element.
    taken: usize,
    /// The echoes of the outstanding requests that the card has written CQEs for.
    answered: Vec<u64>,
}

fn echo_of(request: &Request) -> u64 {
    u64::from_le_bytes(*request.wqe.first_chunk().unwrap())
}

impl SharedList {
    pub fn new(depth: u32) -> Self {
        Self {
            depth,
            ..Self::default()
        }
    }

    pub fn room(&self, ring: &Memory<'_>, wqe: &[u8]) -> Result<(), PostError> {
        room(&self.requests, self.depth, ring, wqe)
    }

    pub fn push(&mut self, request: Request) {
        let echo = echo_of(&request);
        assert!(
            self.requests.iter().all(|other| echo_of(other) != echo),
            "{echo:#x} is in use"
        );
        self.requests.push_back(request);
        self.count += 1;
    }

    fn take_through(&mut self, ring: &Memory<'_>, start: usize) {
        let is_new = |request: &&Request| (self.taken..=start).contains(&request.start);
        for request in self.requests.iter().filter(is_new) {
            request.assert_intact(ring);
        }
        self.taken = self.taken.max(start + 1);
    }

    /// Has the card finish one of the published requests. Returns its echo.
    pub fn answer(&mut self, ring: &Memory<'_>, choice: usize) -> Option<u64> {
        let open: Vec<_> = (self.requests.iter())
            .map(|request| (request.start, echo_of(request)))
            .filter(|(start, echo)| *start < self.published && !self.answered.contains(echo))
            .collect();
        let (start, echo) = open[choice.checked_rem(open.len())?];
        self.take_through(ring, start);
        self.answered.push(echo);
        Some(echo)
    }

    pub fn holds(&self, echo: u64) -> bool {
        self.requests.iter().any(|request| echo_of(request) == echo)
    }

    /// Removes the request that has `echo`, and returns its id.
    pub fn redeem(&mut self, ring: &Memory<'_>, echo: u64) -> Option<u64> {
        let index = self
            .requests
            .iter()
            .position(|request| echo_of(request) == echo)?;
        self.take_through(ring, self.requests[index].start);
        self.answered.retain(|&other| other != echo);
        self.requests.remove(index).map(|request| request.id)
    }
}
