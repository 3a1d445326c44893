//! The least of a card: it knows where the rings are, and writes CQEs when told to.

use std::ptr;
use std::sync::{Mutex, MutexGuard};

use qedr_ring::hsi::limits::{CQE_SIZE, ELEMENT_SIZE};
use qedr_ring::hsi::{CqeFlags, CqeType, RequesterCqe, ResponderCqe, SrqHeader};
use zerocopy::IntoBytes;

/// Bytes in a message that is not inline.
pub const MESSAGE_SIZE: u32 = 64;

#[derive(Default)]
pub struct Ring {
    address: usize,
    length: usize,
    /// Bytes passed so far, over all laps.
    position: usize,
}

impl Ring {
    pub fn new(address: u64, length: u64) -> Self {
        Self {
            address: address as usize,
            length: length as usize,
            position: 0,
        }
    }

    fn advance(&mut self, bytes: usize) -> *mut u8 {
        let offset = self.position % self.length;
        self.position += bytes;
        ptr::with_exposed_provenance_mut(self.address + offset)
    }
}

pub struct Qp {
    pub handle: u64,
    pub sends_finished: u16,
}

/// One context's queues. It has one CQ and at most one SRQ.
#[derive(Default)]
pub struct Card {
    pub cq: Ring,
    pub srq: Ring,
    pub qps: Vec<Qp>,
    pub doorbell_page: usize,
    /// The ring bytes of the last queue pair.
    pub pinned: u64,
}

pub fn card() -> MutexGuard<'static, Card> {
    static CARD: std::sync::LazyLock<Mutex<Card>> = std::sync::LazyLock::new(Mutex::default);
    CARD.lock().expect("an earlier use of the card panicked")
}

impl Card {
    fn flags(&self, kind: CqeType) -> CqeFlags {
        let lap = self.cq.position / self.cq.length;
        CqeFlags::new()
            .with_kind(kind)
            .with_toggle(lap.is_multiple_of(2))
    }

    fn write(&mut self, cqe: &[u8]) {
        // SAFETY: the contender gave this ring, and is not running.
        unsafe {
            self.cq
                .advance(CQE_SIZE)
                .copy_from_nonoverlapping(cqe.as_ptr(), CQE_SIZE)
        };
    }

    /// Finishes a queue pair's next `count` sends with one CQE.
    pub fn finish_sends(&mut self, qp: usize, count: u32) {
        let flags = self.flags(CqeType::Requester);
        let qp = &mut self.qps[qp];
        qp.sends_finished = qp.sends_finished.wrapping_add(count as u16);
        let cqe = RequesterCqe {
            sq_consumer: qp.sends_finished.into(),
            qp_handle: qp.handle.into(),
            flags,
            ..Default::default()
        };
        self.write(cqe.as_bytes());
    }

    /// Finishes the next receive, which has one SGE.
    pub fn finish_receive(&mut self, qp: usize, shared: bool) {
        let mut cqe = ResponderCqe {
            qp_handle: self.qps[qp].handle.into(),
            length: MESSAGE_SIZE.into(),
            flags: self.flags(if shared { CqeType::Srq } else { CqeType::Rq }),
            ..Default::default()
        };
        if shared {
            // SAFETY: the contender gave this ring, and has posted a request there.
            cqe.srq_id_echo = unsafe {
                self.srq
                    .advance(2 * ELEMENT_SIZE)
                    .cast::<SrqHeader>()
                    .read()
            }
            .id;
        }
        self.write(cqe.as_bytes());
    }
}
