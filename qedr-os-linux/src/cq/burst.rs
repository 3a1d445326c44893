//! Completions between the ring and the caller.

use std::mem::MaybeUninit;

use qedr_ring::{Arm, BadCqe};

use crate::{Completion, ledger, raw};

/// Completions that share one turn at the lock and one doorbell.
const LENGTH: usize = 64;

/// Unlike a `VecDeque`, it lets each completion be built in place.
pub(super) struct Burst {
    entries: Box<[MaybeUninit<Completion>; LENGTH]>,
    /// The entries from `next` up to `end` are initialised.
    next: usize,
    end: usize,
    /// Whether each doorbell of the ring asks for an event.
    is_armed: bool,
}

impl Burst {
    pub(super) fn new() -> Self {
        Self {
            entries: Box::new([const { MaybeUninit::uninit() }; LENGTH]),
            next: 0,
            end: 0,
            is_armed: false,
        }
    }

    /// Keeps `cq` armed until the next completion is taken from it.
    pub(super) fn arm(&mut self, cq: &raw::Cq, on: Arm) {
        self.is_armed = true;
        cq.arm(on);
    }

    /// The next completion, from `cq` if none is left here.
    ///
    /// # Safety
    ///
    /// Every request that completes on `cq` was lent by a ledger.
    #[inline(always)]
    pub(super) unsafe fn next(&mut self, cq: &raw::Cq) -> Result<Option<Completion>, BadCqe> {
        if self.next == self.end {
            if cq.is_empty() {
                return Ok(None);
            }
            // SAFETY: passed on to the caller.
            unsafe { self.refill(cq) }?;
        }
        Ok(self.pop())
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<Completion> {
        if self.next == self.end {
            return None;
        }
        self.next += 1;
        // SAFETY: the entry was initialised, and no longer counts as such.
        Some(unsafe { self.entries[(self.next - 1) % LENGTH].assume_init_read() })
    }

    /// # Safety
    ///
    /// As for [`next`](Self::next).
    #[inline(never)]
    unsafe fn refill(&mut self, cq: &raw::Cq) -> Result<(), BadCqe> {
        let (entries, mut end) = (&mut *self.entries, 0);
        let result = cq.poll(
            LENGTH,
            #[inline(always)]
            |raw| {
                // SAFETY: a ledger lent the request. The poll holds the lock, and gives each completion once.
                let (id, buffers) = unsafe { ledger::redeem(&raw) };
                entries[end % LENGTH].write(Completion { id, buffers, raw });
                end += 1;
            },
        );
        (self.next, self.end) = (0, end);
        // A poll that only passed over stale CQEs leaves the caller still waiting.
        if self.is_armed && end > 0 {
            self.is_armed = false;
            cq.event_arrived();
        }
        result.map(drop)
    }
}

impl Drop for Burst {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}
