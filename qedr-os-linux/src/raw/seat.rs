//! A queue's seat in the table of its completion queue, and how it leaves.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use qedr_ring::{SeatId, SetupError};

use super::cq::Queue;
use super::{Context, Cq};
use crate::{Error, Result};

/// It is given up on drop at the latest.
pub(super) struct Seat {
    pub(super) cq: Arc<Cq>,
    pub(super) id: SeatId,
    /// The lock of `cq` guards it.
    has_left: AtomicBool,
}

impl Seat {
    pub(super) fn reserve(
        operation: &'static str,
        context: &Arc<Context>,
        cq: &Arc<Cq>,
    ) -> Result<Self> {
        cq.kernel.check_context(operation, context)?;
        let id = cq.visit(Queue::reserve).map_err(Error::setup(operation))?;
        Ok(Self {
            cq: Arc::clone(cq),
            id,
            has_left: AtomicBool::new(false),
        })
    }

    /// Runs `action` on the completion queue, unless the seat has been given up.
    /// Its id may be another queue's by then.
    pub(super) fn visit(
        &self,
        operation: &'static str,
        action: impl FnOnce(&mut Queue, SeatId) -> Result<(), SetupError>,
    ) -> Result<()> {
        let outcome = self.cq.visit(|queue| match self.has_left.load(Relaxed) {
            true => Err(SetupError::WrongKey),
            false => action(queue, self.id),
        });
        outcome.map_err(Error::setup(operation))
    }

    /// Gives the seat up. Until then, a poll may use the queue's completing half.
    pub(super) fn leave(&self) {
        self.cq.visit(|queue| {
            if !self.has_left.swap(true, Relaxed) {
                let left = queue.detach(self.id);
                debug_assert!(left.is_ok(), "nothing else frees the seat");
            }
        });
    }

    /// Has `destroy` end a queue in the kernel, and gives up its `seats`.
    ///
    /// Meanwhile the kernel flushes the queue, and may give its number to another. So
    /// from the start, a poll on another thread sees none of its completions.
    pub(super) fn leave_after<'a, R>(
        operation: &'static str,
        seats: impl Iterator<Item = &'a Self> + Clone,
        destroy: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        for seat in seats.clone() {
            seat.cq.events_since_destroy.store(0, Relaxed);
        }
        let mute = |seat: &Self, on| seat.visit(operation, |queue, id| queue.mute(id, on));
        let outcome = (seats.clone())
            .try_for_each(|seat| mute(seat, true))
            .and_then(|()| destroy());
        for seat in seats {
            if outcome.is_ok() {
                seat.leave();
            } else {
                // It fails only for a seat that has been given up.
                let _ = mute(seat, false);
            }
        }
        outcome
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.leave();
    }
}
