//! Reading a completion ring, which the card writes at any time.

use core::mem::offset_of;
use core::ptr::NonNull;

use qedr_hsi::limits::CQE_SIZE;
use qedr_hsi::{Cqe, CqeFlags, CqeType, RequesterCqe, ResponderCqe};
use volatile::VolatilePtr;
use zerocopy::FromBytes;

use super::{CQES_PER_PAGE, page_count};
use crate::{Hal, Pages, SetupError};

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

/// The ring of a completion queue.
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
/// registers while its queue is looked up. Each kind reads only its own fields.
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
