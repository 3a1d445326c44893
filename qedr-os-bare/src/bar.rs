//! The doorbell page in the card's PCI BAR, and what differs from one machine to the next.

use core::fmt::{self, Display, Formatter};
use core::ptr::NonNull;

use qedr_hsi::limits::PAGE_SIZE;
use qedr_ring::Hal;
use volatile::VolatilePtr;

use crate::RingPages;

/// Cache maintenance and doorbell stores. The defaults suit a 64-bit CPU with coherent DMA.
///
/// Barriers need no porting: [`qedr_ring::barrier`] has them for each architecture.
///
/// # Safety
///
/// Each item must do what its description says. The deprecated hooks are safe to
/// call, so one that is implemented must be harmless for any address.
pub unsafe trait Platform: Clone {
    /// Whether [`store64`](Self::store64) reaches the card as one write. The default
    /// does not on a 32-bit CPU, and a [`Bar`] refuses such a platform.
    const HAS_WIDE_STORE: bool = cfg!(target_pointer_width = "64");

    /// Stores a doorbell word. Its bytes are already in the card's order.
    ///
    /// # Safety
    ///
    /// `word` is aligned, and lies in a doorbell page.
    #[inline]
    unsafe fn store32(&self, word: NonNull<u32>, value: u32) {
        // SAFETY: by the caller's promise.
        unsafe { VolatilePtr::new(word) }.write(value);
    }

    /// Stores a wide doorbell word.
    ///
    /// # Safety
    ///
    /// As for [`store32`](Self::store32).
    #[inline]
    unsafe fn store64(&self, word: NonNull<u64>, value: u64) {
        // SAFETY: by the caller's promise.
        unsafe { VolatilePtr::new(word) }.write(value);
    }

    /// The bytes that [`clean_cache`](Self::clean_cache) may write back at a time: a
    /// power of two up to 4,096, or 1 where DMA is coherent. The default suits lines
    /// of up to 128 bytes. [`Hal::cache_line_size`] says what a larger answer costs.
    fn cache_line_size(&self) -> usize {
        128
    }

    /// Writes the cache lines that hold these bytes back to memory, and waits for that.
    ///
    /// # Safety
    ///
    /// The bytes lie in live DMA pages.
    #[inline]
    unsafe fn clean_cache(&self, start: NonNull<u8>, length: usize) {
        #[expect(deprecated, reason = "an implementer may have only that hook")]
        self.clean(start, length);
    }

    /// Drops the cache lines that hold these bytes, and waits for that.
    ///
    /// # Safety
    ///
    /// The bytes lie in live DMA pages, and none of the lines is dirty.
    #[inline]
    unsafe fn invalidate_cache(&self, start: NonNull<u8>, length: usize) {
        #[expect(deprecated, reason = "an implementer may have only that hook")]
        self.invalidate(start, length);
    }

    /// What [`clean_cache`](Self::clean_cache) does by default.
    #[deprecated(note = "implement and call `clean_cache`; a platform that has it may ignore this")]
    #[inline]
    fn clean(&self, start: NonNull<u8>, length: usize) {
        let _ = (start, length);
    }

    /// What [`invalidate_cache`](Self::invalidate_cache) does by default.
    #[deprecated(
        note = "implement and call `invalidate_cache`; a platform that has it may ignore this"
    )]
    #[inline]
    fn invalidate(&self, start: NonNull<u8>, length: usize) {
        let _ = (start, length);
    }
}

/// A 64-bit machine whose DMA is cache-coherent.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
pub struct Coherent;

// SAFETY: coherent DMA needs no maintenance, and the default says truly whether stores are wide.
unsafe impl Platform for Coherent {
    fn cache_line_size(&self) -> usize {
        1
    }
}

/// Why a doorbell page cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[non_exhaustive]
pub enum BarError {
    /// The platform would tear a completion queue's 64-bit doorbell in two.
    NoWideStore,
    /// The page does not start at a multiple of 4 KiB.
    Misaligned,
    /// The page has fewer than 4 KiB.
    TooSmall(usize),
}

impl Display for BarError {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoWideStore => f.write_str("the platform cannot store 64 bits in one write"),
            Self::Misaligned => write!(f, "the doorbell page is not aligned to {PAGE_SIZE} bytes"),
            Self::TooSmall(size) => write!(f, "the doorbell page has {size} bytes of {PAGE_SIZE}"),
        }
    }
}

impl core::error::Error for BarError {}

/// A mapped doorbell page: the [`Hal`] of a real card.
#[derive(Clone, Copy, Debug)]
pub struct Bar<P = Coherent> {
    page: NonNull<u8>,
    platform: P,
}

impl<P: Platform> Bar<P> {
    /// Rings doorbells in the `size` bytes at `page`.
    ///
    /// # Safety
    ///
    /// They are mapped as device or write-combining memory, for as long as this
    /// value or a copy of it is used.
    pub unsafe fn new(page: NonNull<u8>, size: usize, platform: P) -> Result<Self, BarError> {
        if !P::HAS_WIDE_STORE {
            Err(BarError::NoWideStore)
        } else if !page.addr().get().is_multiple_of(PAGE_SIZE) {
            Err(BarError::Misaligned)
        } else if size < PAGE_SIZE {
            Err(BarError::TooSmall(size))
        } else {
            Ok(Self { page, platform })
        }
    }
}

// SAFETY: the page is device memory, which takes whole stores from any CPU.
unsafe impl<P: Send> Send for Bar<P> {}
// SAFETY: as above.
unsafe impl<P: Sync> Sync for Bar<P> {}

// SAFETY: the barriers are the architecture's own, and the platform vouches for its cache hooks.
unsafe impl<P: Platform> Hal for Bar<P> {
    type Pages = RingPages;

    fn doorbell_size(&self) -> usize {
        PAGE_SIZE
    }

    #[inline]
    unsafe fn store32(&self, offset: u32, value: u32) {
        // SAFETY: the caller keeps the word aligned and inside the page, which is mapped.
        unsafe {
            self.platform
                .store32(self.page.add(offset as usize).cast(), value.to_le())
        };
    }

    #[inline]
    unsafe fn store64(&self, offset: u32, value: u64) {
        // SAFETY: as for `store32`.
        unsafe {
            self.platform
                .store64(self.page.add(offset as usize).cast(), value.to_le())
        };
    }

    fn cache_line_size(&self) -> usize {
        self.platform.cache_line_size()
    }

    #[inline]
    unsafe fn clean_cache(&self, start: NonNull<u8>, length: usize) {
        // SAFETY: the caller keeps the bytes inside a ring.
        unsafe { self.platform.clean_cache(start, length) };
    }

    #[inline]
    unsafe fn invalidate_cache(&self, start: NonNull<u8>, length: usize) {
        // SAFETY: the caller keeps the bytes inside a ring, and has cleaned what it wrote.
        unsafe { self.platform.invalidate_cache(start, length) };
    }

    #[expect(deprecated, reason = "a safe hook may lead only to a safe hook")]
    fn sync_for_device(&self, start: NonNull<u8>, length: usize) {
        self.platform.clean(start, length);
    }

    #[expect(deprecated, reason = "a safe hook may lead only to a safe hook")]
    fn sync_for_cpu(&self, start: NonNull<u8>, length: usize) {
        self.platform.invalidate(start, length);
    }
}
