//! Testing a completion queue for entries without borrowing it.

use core::ptr::NonNull;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use qedr_hsi::limits::CQE_SIZE;

use crate::dma::toggle_of;
use crate::{CompletionQueue, Hal};

/// Lets a thread see that a completion queue is empty without taking the lock
/// around it. It needs cache-coherent DMA.
#[derive(Debug)]
pub struct CqWatch {
    /// The next entry, with the toggle that it is waiting for in the lowest bit.
    next: AtomicPtr<u8>,
}

impl CqWatch {
    /// Starts to follow `cq`.
    pub fn new<H: Hal, T>(cq: &CompletionQueue<'_, H, T>) -> Self {
        Self {
            next: AtomicPtr::new(next_of(cq)),
        }
    }

    /// Notes where `cq` will read next. Call it after anything that may consume entries.
    #[inline]
    pub fn follow<H: Hal, T>(&self, cq: &CompletionQueue<'_, H, T>) {
        self.next.store(next_of(cq), Relaxed);
    }

    /// Has [`is_empty`](Self::is_empty) give false until the next [`follow`](Self::follow).
    #[doc(hidden)]
    pub fn look_away(&self) {
        /// Its toggle is the 0 that an untagged address waits for.
        static WRITTEN: [u64; CQE_SIZE / size_of::<u64>()] = [0; _];
        self.next.store(WRITTEN.as_ptr().cast_mut().cast(), Relaxed);
    }

    /// Whether a poll would find nothing.
    ///
    /// # Safety
    ///
    /// Every queue that the watch has been given is still alive.
    #[inline]
    pub unsafe fn is_empty(&self) -> bool {
        let next = self.next.load(Relaxed);
        let entry = next.map_addr(|address| address & !1);
        // SAFETY: without its tag, this is an entry in the pages of a live queue, or a static one.
        let toggle = unsafe { toggle_of(NonNull::new_unchecked(entry)) };
        crate::barrier::from_device();
        // If another thread has polled on, the card may have lapped that entry.
        (next.addr() ^ usize::from(toggle)) & 1 != 0 && self.next.load(Relaxed) == next
    }
}

#[inline]
fn next_of<H: Hal, T>(cq: &CompletionQueue<'_, H, T>) -> *mut u8 {
    let (entry, toggle) = cq.reader.next_entry();
    entry.map_addr(|address| address | usize::from(toggle))
}
