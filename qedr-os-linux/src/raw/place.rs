//! A queue's place in the table of its completion queue, and how it leaves.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use qedr_ring::{Key, SetupError};

use super::cq::Queue;
use super::{Context, Cq};
use crate::{Error, Result};

/// It is given up on drop at the latest.
pub(super) struct Place {
    pub(super) cq: Arc<Cq>,
    pub(super) key: Key,
    has_left: AtomicBool,
}

impl Place {
    pub(super) fn reserve(
        operation: &'static str,
        context: &Arc<Context>,
        cq: &Arc<Cq>,
    ) -> Result<Self> {
        cq.kernel.check_context(operation, context)?;
        let key = cq.visit(Queue::reserve)?.map_err(Error::setup(operation))?;
        Ok(Self {
            cq: Arc::clone(cq),
            key,
            has_left: AtomicBool::new(false),
        })
    }

    /// Runs `action` on the completion queue, unless the place has been given up.
    /// Its key may be another queue's by then.
    pub(super) fn visit(
        &self,
        operation: &'static str,
        action: impl FnOnce(&mut Queue, Key) -> Result<(), SetupError>,
    ) -> Result<()> {
        let outcome = self.cq.visit(|queue| match self.has_left.load(Acquire) {
            true => Err(SetupError::WrongKey),
            false => action(queue, self.key),
        });
        outcome?.map_err(Error::setup(operation))
    }

    /// Gives the place up, and says whether that is done. Until it is, a poll may
    /// use the queue's completing half.
    pub(super) fn leave(&self) -> bool {
        if !self.has_left.load(Acquire) {
            // The flag tells how it went.
            let _ = self.visit("leave the CQ", |queue, key| {
                queue.detach(key)?;
                self.has_left.store(true, Release);
                Ok(())
            });
        }
        self.has_left.load(Acquire)
    }

    /// Has `destroy` end a queue in the kernel, and gives up its `places`.
    ///
    /// Meanwhile the kernel flushes the queue, and may give its number to another. So
    /// from the start, a poll on another thread sees none of its completions.
    pub(super) fn leave_after<'a, R>(
        operation: &'static str,
        places: impl Iterator<Item = &'a Self> + Clone,
        destroy: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        let mute = |place: &Self, on| place.visit(operation, |queue, key| queue.mute(key, on));
        let outcome = (places.clone())
            .try_for_each(|place| mute(place, true))
            .and_then(|()| destroy());
        for place in places {
            if outcome.is_ok() {
                place.leave();
            } else {
                // A place that cannot be reached has not been muted either.
                let _ = mute(place, false);
            }
        }
        outcome
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.leave();
    }
}
