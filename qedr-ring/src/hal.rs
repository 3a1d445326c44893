//! What the queues need from a platform.

use core::ptr::NonNull;

use qedr_hsi::limits::PAGE_SIZE;

use crate::barrier;

/// A platform's DMA memory, doorbell page and barriers.
///
/// Each queue holds a value of its own, so keep it small: a pointer or a reference.
///
/// # Safety
///
/// The barriers and cache hooks must do what their descriptions say. The
/// defaults are right for a device that is cache-coherent. The size of the
/// doorbell page must never change. The deprecated hooks are safe to call, so
/// one that is implemented must be harmless for any address.
pub unsafe trait Hal {
    /// The memory that holds a ring.
    type Pages: Pages;

    /// Bytes in the doorbell page. Queues check their offsets against it once.
    fn doorbell_size(&self) -> usize;

    /// Stores `value`, little-endian, in one access.
    ///
    /// # Safety
    ///
    /// `offset` is a multiple of 4, and the word lies inside the doorbell page.
    unsafe fn store32(&self, offset: u32, value: u32);

    /// Stores `value`, little-endian, in one access.
    ///
    /// # Safety
    ///
    /// `offset` is a multiple of 8, and the word lies inside the doorbell page.
    unsafe fn store64(&self, offset: u32, value: u64);

    /// Comes before doorbell stores: the card must see every earlier store first.
    #[inline]
    fn doorbell_start(&self) {
        barrier::write_combining();
    }

    /// Comes after doorbell stores: they must leave the CPU before any later one.
    #[inline]
    fn doorbell_flush(&self) {
        barrier::write_combining();
    }

    /// The card must see earlier stores to DMA memory before later ones.
    #[inline]
    fn to_device_barrier(&self) {
        barrier::to_device();
    }

    /// Earlier loads from DMA memory must finish before later accesses.
    #[inline]
    fn read_barrier(&self) {
        barrier::from_device();
    }

    /// The bytes that [`clean_cache`](Self::clean_cache) may write back at a time: a
    /// power of two up to 4,096, or 1 where DMA is coherent.
    ///
    /// A destroyed queue's CQEs are taken out of the ring only in lines that the card
    /// has finished with. So a completion queue needs up to two lines of entries more
    /// than its queues do. The default suits any CPU.
    fn cache_line_size(&self) -> usize {
        128
    }

    /// The CPU wrote these bytes. Where DMA is not coherent, clean the cache.
    ///
    /// # Safety
    ///
    /// The bytes lie in live [`Pages`](Self::Pages), and the card is not writing their
    /// [lines](Self::cache_line_size).
    #[inline]
    unsafe fn clean_cache(&self, start: NonNull<u8>, length: usize) {
        #[expect(deprecated, reason = "an implementer may have only that hook")]
        self.sync_for_device(start, length);
    }

    /// The CPU is about to read these bytes. Where DMA is not coherent, invalidate the cache.
    ///
    /// # Safety
    ///
    /// The bytes lie in live [`Pages`](Self::Pages), and whatever the CPU wrote in their
    /// lines has been cleaned.
    #[inline]
    unsafe fn invalidate_cache(&self, start: NonNull<u8>, length: usize) {
        #[expect(deprecated, reason = "an implementer may have only that hook")]
        self.sync_for_cpu(start, length);
    }

    /// What [`clean_cache`](Self::clean_cache) does by default.
    #[deprecated(note = "implement and call `clean_cache`; a `Hal` that has it may ignore this")]
    #[inline]
    fn sync_for_device(&self, start: NonNull<u8>, length: usize) {
        let _ = (start, length);
    }

    /// What [`invalidate_cache`](Self::invalidate_cache) does by default.
    #[deprecated(
        note = "implement and call `invalidate_cache`; a `Hal` that has it may ignore this"
    )]
    #[inline]
    fn sync_for_cpu(&self, start: NonNull<u8>, length: usize) {
        let _ = (start, length);
    }
}

/// The 4 KiB pages of a ring, in the order of the card's page list.
///
/// # Safety
///
/// Each page must be aligned to 16 bytes, initialised, and valid for reads and
/// writes for as long as the value lives, wherever it moves. Nothing but this
/// value and the card may use it. The methods' answers must never change.
#[doc(alias = "PBL")]
pub unsafe trait Pages {
    /// Each page follows the one before in the CPU's address space.
    const CONTIGUOUS: bool;

    /// The number of pages.
    fn count(&self) -> u32;

    /// The CPU's address of the byte at `offset` in the ring.
    ///
    /// # Safety
    ///
    /// `offset` is less than `count() * 4096`.
    unsafe fn byte(&self, offset: usize) -> NonNull<u8>;
}

/// Pages that follow one another in the CPU's address space.
#[derive(Debug)]
pub struct ContiguousPages {
    start: NonNull<u8>,
    count: u32,
}

impl ContiguousPages {
    /// Borrows `count` pages from `start` on.
    ///
    /// # Safety
    ///
    /// The memory must meet the terms of [`Pages`].
    pub const unsafe fn new(start: NonNull<u8>, count: u32) -> Self {
        Self { start, count }
    }
}

// SAFETY: no other CPU user has the pages, so they may move to any thread.
unsafe impl Send for ContiguousPages {}

// SAFETY: the caller of `new` vouched for the memory.
unsafe impl Pages for ContiguousPages {
    const CONTIGUOUS: bool = true;

    #[inline]
    fn count(&self) -> u32 {
        self.count
    }

    #[inline]
    unsafe fn byte(&self, offset: usize) -> NonNull<u8> {
        // SAFETY: the caller keeps `offset` inside the pages.
        unsafe { self.start.add(offset) }
    }
}

/// Pages that lie anywhere in the CPU's address space.
#[derive(Debug)]
pub struct ScatteredPages<'a> {
    pages: &'a [NonNull<u8>],
}

impl<'a> ScatteredPages<'a> {
    /// Borrows the pages that start at these addresses.
    ///
    /// # Safety
    ///
    /// The memory must meet the terms of [`Pages`].
    pub const unsafe fn new(pages: &'a [NonNull<u8>]) -> Self {
        Self { pages }
    }
}

// SAFETY: the list is only read, and no other CPU user has the pages.
unsafe impl Send for ScatteredPages<'_> {}

// SAFETY: the caller of `new` vouched for the memory.
unsafe impl Pages for ScatteredPages<'_> {
    const CONTIGUOUS: bool = false;

    #[inline]
    fn count(&self) -> u32 {
        u32::try_from(self.pages.len()).unwrap_or(u32::MAX)
    }

    #[inline]
    unsafe fn byte(&self, offset: usize) -> NonNull<u8> {
        // SAFETY: the caller keeps `offset` inside the pages.
        unsafe {
            self.pages
                .get_unchecked(offset / PAGE_SIZE)
                .add(offset % PAGE_SIZE)
        }
    }
}
