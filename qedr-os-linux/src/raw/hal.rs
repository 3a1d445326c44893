//! The doorbell page that the kernel maps for a context.

use std::ptr::NonNull;

use qedr_ring::Hal;
use volatile::VolatilePtr;

use super::{Mapping, RingMemory};

/// The [`Hal`] of a Linux process: a write-combining doorbell page, and coherent DMA.
#[derive(Debug)]
pub struct LinuxHal {
    page: NonNull<u8>,
    size: usize,
}

// SAFETY: the page belongs to the whole process, and takes stores from any thread.
unsafe impl Send for LinuxHal {}

impl LinuxHal {
    /// # Safety
    ///
    /// `doorbells` outlives the result.
    pub(super) unsafe fn new(doorbells: &Mapping) -> Self {
        Self {
            page: doorbells.start(),
            size: doorbells.length(),
        }
    }
}

// SAFETY: the default barriers are those for coherent DMA and a write-combining page.
unsafe impl Hal for LinuxHal {
    type Pages = RingMemory;

    fn doorbell_size(&self) -> usize {
        self.size
    }

    fn cache_line_size(&self) -> usize {
        1
    }

    #[inline]
    unsafe fn store32(&self, offset: u32, value: u32) {
        // SAFETY: the caller keeps the word aligned and inside the page, which is still mapped.
        unsafe { VolatilePtr::new(self.page.add(offset as usize).cast()) }.write(value.to_le());
    }

    #[inline]
    unsafe fn store64(&self, offset: u32, value: u64) {
        // SAFETY: as above.
        unsafe { VolatilePtr::new(self.page.add(offset as usize).cast()) }.write(value.to_le());
    }
}
