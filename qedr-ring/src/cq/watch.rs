//! Testing a completion queue for entries without borrowing it.

use core::ptr::NonNull;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use crate::dma::toggle_of;
use crate::{CompletionQueue, Hal};

/// Lets a thread see that a completion queue is empty without taking the lock
/// around it. It needs cache-coherent DMA.
#[derive(Debug, Default)]
pub struct CqWatch {
    /// The next entry, with the toggle that it is waiting for in the lowest bit.
    next: AtomicPtr<u8>,
}

impl CqWatch {
    /// Notes where `cq` will read next. Call it after anything that may consume entries.
    #[inline(always)]
    pub fn follow<H: Hal, T>(&self, cq: &CompletionQueue<'_, H, T>) {
        // SAFETY: the cursor only ever comes from this ring.
        let entry = unsafe { cq.ring.entry(cq.cursor) }.as_ptr();
        self.next.store(
            entry.map_addr(|address| address | usize::from(cq.cursor.toggle)),
            Relaxed,
        );
    }

    /// Whether a poll would find nothing. False if no queue has been followed.
    ///
    /// # Safety
    ///
    /// The queue that was followed is still alive.
    #[inline(always)]
    pub unsafe fn is_empty(&self) -> bool {
        let next = self.next.load(Relaxed);
        let Some(entry) = NonNull::new(next.map_addr(|address| address & !1)) else {
            return false;
        };
        // SAFETY: the entry is in the pages of a live queue.
        let waiting = unsafe { toggle_of(entry) } != (next.addr() & 1 == 1);
        crate::barrier::from_device();
        // If another thread has polled on, the card may have lapped that entry.
        waiting && self.next.load(Relaxed) == next
    }
}
