//! Access to memory that the card shares. No reference ever points to what it can write.

mod cqes;

use core::mem::{MaybeUninit, offset_of};
use core::ptr::NonNull;
use core::slice;

use qedr_hsi::limits::{CQE_SIZE, ELEMENT_SIZE, MAX_WQE_ELEMENTS, PAGE_SIZE};
use qedr_hsi::{SrqProducers, WqeHeader};
use volatile::VolatilePtr;
use zerocopy::IntoBytes;

pub(crate) use self::cqes::{CqeCursor, CqeRing, WrittenCqe, toggle_of};
use crate::{Hal, Pages, Resource, SetupError, words};

pub(crate) const ELEMENTS_PER_PAGE: u32 = (PAGE_SIZE / ELEMENT_SIZE) as u32;
pub(crate) const CQES_PER_PAGE: u32 = (PAGE_SIZE / CQE_SIZE) as u32;
/// Enough for the largest CQ, and small enough that no byte offset overflows.
const MAX_PAGES: u32 = 1 << 16;

/// The storage of one work queue element.
pub(crate) type Element = [u64; 2];

/// Checks that `pages` has at least `needed` pages, and returns how many it has.
fn page_count(pages: &impl Pages, needed: u32) -> Result<u32, SetupError> {
    let count = pages.count();
    SetupError::at_least(Resource::RingPages, count, needed.max(1))?;
    SetupError::at_most(Resource::RingPages, count, MAX_PAGES)
}

/// Consecutive elements that a WQE is being written into.
pub(crate) struct ElementWriter(NonNull<Element>);

impl ElementWriter {
    #[inline]
    pub(crate) fn new(first: NonNull<Element>) -> Self {
        Self(first)
    }

    /// Stores the next element whole.
    ///
    /// # Safety
    ///
    /// The space that the writer was made for has an element left.
    #[inline]
    pub(crate) unsafe fn put<T: IntoBytes>(&mut self, element: T) {
        // SAFETY: the caller promised room, and `IntoBytes` rules out padding.
        unsafe { words::store(self.next::<T>().as_ptr(), element) };
    }

    /// Passes the next element, and gives its place.
    ///
    /// # Safety
    ///
    /// As for [`put`](Self::put).
    #[inline]
    pub(crate) unsafe fn next<T>(&mut self) -> NonNull<T> {
        const { assert!(size_of::<T>() == ELEMENT_SIZE && align_of::<T>() <= align_of::<Element>()) };
        let place = self.0.cast();
        // SAFETY: the caller promised room.
        self.0 = unsafe { self.0.add(1) };
        place
    }

    /// The space that is left.
    #[inline]
    pub(crate) fn rest(self) -> NonNull<Element> {
        self.0
    }
}

/// The ring of a work queue, which the CPU writes and the card only reads.
pub(crate) struct ElementRing<P> {
    pages: P,
    len: u32,
}

impl<P: Pages> ElementRing<P> {
    pub(crate) fn new(pages: P, needed_pages: u32) -> Result<Self, SetupError> {
        let len = page_count(&pages, needed_pages)?.wrapping_mul(ELEMENTS_PER_PAGE);
        Ok(Self { pages, len })
    }

    #[inline]
    pub(crate) fn len(&self) -> u32 {
        self.len
    }

    /// Brings an index of less than twice the length back into the ring.
    #[inline]
    pub(crate) fn wrap(&self, index: u32) -> u32 {
        debug_assert!(index / 2 < self.len);
        if index >= self.len {
            index.wrapping_sub(self.len)
        } else {
            index
        }
    }

    /// Where the elements from `index` on stop following one another in memory.
    #[inline]
    pub(crate) fn end_of_run(&self, index: u32) -> u32 {
        if P::CONTIGUOUS {
            self.len
        } else {
            (index | (ELEMENTS_PER_PAGE - 1)).wrapping_add(1)
        }
    }

    /// # Safety
    ///
    /// `index` is less than the length.
    #[inline]
    pub(crate) unsafe fn element(&self, index: u32) -> NonNull<Element> {
        debug_assert!(index < self.len);
        // SAFETY: the element is inside the pages, by the caller's promise.
        unsafe {
            self.pages
                .byte((index as usize).wrapping_mul(ELEMENT_SIZE))
                .cast()
        }
    }

    /// The send WQE that the CPU wrote from `start` on. One that crosses a gap is copied `aside`.
    ///
    /// # Safety
    ///
    /// `start` is less than the length.
    #[inline]
    pub(crate) unsafe fn wqe<'a>(
        &'a self,
        start: u32,
        aside: &'a mut MaybeUninit<[Element; MAX_WQE_ELEMENTS]>,
    ) -> &'a [Element] {
        // SAFETY: the elements are inside the ring. The card only reads it, and the
        // CPU writes it only through an exclusive borrow of the queue.
        unsafe {
            let first = self.element(start);
            let size = u32::from(first.cast::<WqeHeader>().read().control.size)
                .min(MAX_WQE_ELEMENTS as u32);
            if start.wrapping_add(size) <= self.end_of_run(start) {
                return slice::from_raw_parts(first.as_ptr(), size as usize);
            }
            self.gather(start, size, aside)
        }
    }

    #[cold]
    #[inline(never)]
    fn gather<'a>(
        &self,
        start: u32,
        size: u32,
        aside: &'a mut MaybeUninit<[Element; MAX_WQE_ELEMENTS]>,
    ) -> &'a [Element] {
        let copy = aside.write([[0; 2]; MAX_WQE_ELEMENTS]);
        for (offset, element) in (0..size).zip(copy.iter_mut()) {
            // SAFETY: a WQE is shorter than a page, so one wrap brings the index into the ring.
            *element = unsafe { self.element(self.wrap(start.wrapping_add(offset))).read() };
        }
        copy.get(..size as usize).unwrap_or(copy)
    }
}

/// The two counters through which a shared receive queue is published.
pub(crate) struct ProducerPage<P>(P);

impl<P: Pages> ProducerPage<P> {
    pub(crate) fn new(hal: &impl Hal, page: P) -> Result<Self, SetupError> {
        page_count(&page, 1)?;
        let mut producers = Self(page);
        producers.publish(hal, 0, 0);
        Ok(producers)
    }

    /// Firmware acts on the count of requests, so that one goes last.
    #[inline]
    pub(crate) fn publish(&mut self, hal: &impl Hal, elements: u32, requests: u32) {
        // Ref: qelr `qelr_post_srq_recv`.
        for (offset, value) in [
            (offset_of!(SrqProducers, elements), elements),
            (offset_of!(SrqProducers, requests), requests),
        ] {
            hal.to_device_barrier();
            // SAFETY: there is at least one page, and the counter is aligned within it.
            let counter = unsafe { self.0.byte(offset) };
            // SAFETY: as above. An aligned native word cannot reach the card torn.
            unsafe {
                VolatilePtr::new(counter.cast::<u32>()).write(value.to_le());
                hal.clean_cache(counter, size_of::<u32>());
            }
        }
    }
}
