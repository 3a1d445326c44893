//! Access to memory that the card shares. No reference ever points to what it can write.

use core::mem::{MaybeUninit, offset_of};
use core::ptr::NonNull;
use core::slice;

use qedr_hsi::limits::{CQE_SIZE, ELEMENT_SIZE, MAX_WQE_ELEMENTS, PAGE_SIZE};
use qedr_hsi::{Cqe, CqeFlags, CqeType, RequesterCqe, ResponderCqe, SrqProducers, WqeHeader};
use volatile::VolatilePtr;
use zerocopy::{FromBytes, IntoBytes};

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
    #[inline(always)]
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

/// A place in a completion ring, and the toggle that marks it valid on this lap.
#[derive(Clone, Copy)]
pub(crate) struct CqeCursor {
    pub(crate) index: u32,
    pub(crate) toggle: bool,
}

impl CqeCursor {
    // The toggle is 1 on the first lap, and flips at each wrap. Ref: qelr `consume_cqe`.
    pub(crate) const START: Self = Self {
        index: 0,
        toggle: true,
    };
}

/// The ring of a completion queue, which the card writes at any time.
pub(crate) struct CqeRing<P> {
    pages: P,
    len: u32,
}

impl<P: Pages> CqeRing<P> {
    pub(crate) fn new(pages: P) -> Result<Self, SetupError> {
        let len = page_count(&pages, 1)?.wrapping_mul(CQES_PER_PAGE);
        Ok(Self { pages, len })
    }

    pub(crate) fn len(&self) -> u32 {
        self.len
    }

    /// The place that is `distance` after `cursor`, if that is less than a lap.
    pub(crate) fn ahead(&self, cursor: CqeCursor, distance: u32) -> Option<CqeCursor> {
        let index = cursor.index.wrapping_add(distance);
        let wrapped = index.checked_sub(self.len);
        (distance < self.len).then(|| CqeCursor {
            index: wrapped.unwrap_or(index),
            toggle: cursor.toggle != wrapped.is_some(),
        })
    }

    /// # Safety
    ///
    /// The index of `cursor` is less than the length.
    #[inline]
    pub(crate) unsafe fn entry(&self, cursor: CqeCursor) -> NonNull<u8> {
        debug_assert!(cursor.index < self.len);
        // SAFETY: by the caller's promise.
        unsafe {
            self.pages
                .byte((cursor.index as usize).wrapping_mul(CQE_SIZE))
        }
    }

    /// # Safety
    ///
    /// As for [`entry`](Self::entry).
    #[inline]
    pub(crate) unsafe fn is_written(&self, hal: &impl Hal, cursor: CqeCursor) -> bool {
        // SAFETY: by the caller's promise, this is a whole CQE in live pages.
        unsafe {
            let entry = self.entry(cursor);
            hal.invalidate_cache(entry, CQE_SIZE);
            toggle_of(entry) == cursor.toggle
        }
    }

    /// The entry at `cursor`, if the card has written it.
    ///
    /// # Safety
    ///
    /// As for [`entry`](Self::entry). The result must not outlive the ring.
    #[inline]
    pub(crate) unsafe fn read(&self, hal: &impl Hal, cursor: CqeCursor) -> Option<WrittenCqe> {
        // SAFETY: passed on to the caller.
        let entry = unsafe { self.is_written(hal, cursor).then(|| self.entry(cursor)) }?;
        // The rest may not be read, nor cached, before the toggle that vouches for it.
        // Ref: qelr `qelr_poll_cq`.
        hal.read_barrier();
        // SAFETY: the entry is in the ring.
        unsafe { hal.invalidate_cache(entry, CQE_SIZE) };
        // SAFETY: by the caller's promise, the entry lives as long as the result.
        Some(unsafe { WrittenCqe::new(entry) })
    }

    /// Puts `cqe` in the place of an entry that the card has written, and does not have back.
    ///
    /// # Safety
    ///
    /// As for [`entry`](Self::entry).
    pub(crate) unsafe fn write(&self, hal: &impl Hal, cursor: CqeCursor, mut cqe: Cqe) {
        cqe.flags = cqe.flags.with_toggle(cursor.toggle);
        let words: [u64; 4] = zerocopy::transmute!(cqe);
        // SAFETY: by the caller's promise, this is a whole and aligned CQE in live pages.
        unsafe {
            let entry = self.entry(cursor);
            VolatilePtr::new(entry.cast()).write(words);
            hal.clean_cache(entry, CQE_SIZE);
        }
    }
}

/// An entry that the card has written. It is copied out in two steps, so that the rest takes no
/// registers while its queue is looked up. Each kind reads only its own fields, and none twice.
#[derive(Clone, Copy)]
pub(crate) struct WrittenCqe {
    entry: NonNull<u8>,
    handle: u64,
    /// The last four bytes, as a little-endian number.
    tail: u32,
}

impl WrittenCqe {
    const TAIL: usize = CQE_SIZE - size_of::<u32>();
    const FLAGS_SHIFT: u32 = (offset_of!(Cqe, flags) - Self::TAIL) as u32 * u8::BITS;
    const STATUS: u32 = 0xff << ((offset_of!(Cqe, status) - Self::TAIL) as u32 * u8::BITS);

    /// # Safety
    ///
    /// `entry` points to a CQE whose pages outlive the result.
    #[inline]
    unsafe fn new(entry: NonNull<u8>) -> Self {
        let mut written = Self {
            entry,
            handle: 0,
            tail: 0,
        };
        written.handle = u64::from_le(written.field::<u64, { offset_of!(Cqe, qp_handle) }>());
        written.tail = u32::from_le(written.field::<u32, { Self::TAIL }>());
        written
    }

    #[inline]
    fn field<T: Copy + FromBytes, const OFFSET: usize>(self) -> T {
        const { assert!(OFFSET + size_of::<T>() <= CQE_SIZE && OFFSET.is_multiple_of(align_of::<T>())) };
        // SAFETY: the field is aligned and inside the entry, which is alive, and any bytes are a `T`.
        unsafe { VolatilePtr::new_read_only(self.entry.add(OFFSET).cast()) }.read()
    }

    #[inline]
    pub(crate) fn handle(self) -> u64 {
        self.handle
    }

    /// Whether the number of its kind shares a bit with that of `kind`.
    #[inline]
    pub(crate) fn has_bit_of(self, kind: CqeType) -> bool {
        const ONE: u32 = CqeFlags::new().with_kind(CqeType::Rq).into_bits() as u32;
        self.tail & (kind as u32).wrapping_mul(ONE << Self::FLAGS_SHIFT) != 0
    }

    /// The same entry if its status is 0, which the compiler then knows wherever it is used.
    #[inline]
    pub(crate) fn succeeded(self) -> Option<Self> {
        let tail = self.tail & !Self::STATUS;
        (self.tail & Self::STATUS == 0).then_some(Self { tail, ..self })
    }

    /// The entry with these words of its first, third and fourth quarter.
    #[inline]
    fn with(self, head: u64, body: u64, before_tail: u32) -> Cqe {
        let last: u64 = zerocopy::transmute!([before_tail, self.tail.to_le()]);
        zerocopy::transmute!([head, self.handle.to_le(), body, last])
    }

    #[inline]
    pub(crate) fn requester(self) -> RequesterCqe {
        self.with(self.field::<_, 0>(), 0, 0).requester()
    }

    /// For a queue pair's own receive queue, whose WQEs have no id to echo.
    #[inline]
    pub(crate) fn responder(self) -> ResponderCqe {
        self.with(0, self.field::<_, 16>(), 0).responder()
    }

    #[inline]
    pub(crate) fn shared_responder(self) -> ResponderCqe {
        (self.with(self.field::<_, 0>(), self.field::<_, 16>(), 0)).responder()
    }

    pub(crate) fn whole(self) -> Cqe {
        let (head, body) = (self.field::<_, 0>(), self.field::<_, 16>());
        self.with(head, body, self.field::<_, 24>())
    }
}

/// # Safety
///
/// `entry` points to a CQE in live pages.
#[inline]
pub(crate) unsafe fn toggle_of(entry: NonNull<u8>) -> bool {
    // SAFETY: the flags are inside the entry. The card may be writing them, hence volatile.
    let flags = unsafe { VolatilePtr::new_read_only(entry.add(offset_of!(Cqe, flags))) };
    CqeFlags::from_bits(flags.read()).toggle()
}
