//! Appending WQEs to a ring whose pages may be scattered.
//!
//! Nearly every WQE fits before the next gap in memory, so the usual append is one
//! comparison and plain stores. A WQE that crosses a gap is built aside and copied in.

use core::mem::MaybeUninit;
use core::ptr::NonNull;

use qedr_hsi::limits::{ELEMENT_SIZE, MAX_WQE_ELEMENTS};

use crate::dma::{Element, ElementRing, ElementWriter};
use crate::{Hal, Pages, PostError};

/// Each builder is compiled twice. The caller inlines the first copy, which has
/// no calls and few registers to save, and falls back on the second.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Path {
    /// Takes only the usual request, and only if it is known to fit in one piece.
    Quick,
    /// Takes any request, or finds the true reason to refuse it.
    Full,
}

impl Path {
    /// Leaves the quick path. The error stands in for the one that the full path may find.
    #[inline(always)]
    pub(crate) fn require_full(self) -> Result<(), PostError> {
        match self {
            Self::Quick => Err(PostError::QueueFull { depth: 0 }),
            Self::Full => Ok(()),
        }
    }
}

pub(crate) struct Chain<P> {
    ring: ElementRing<P>,
    /// The next element to write; at most the ring's length.
    head: u32,
    /// The elements from `head` up to here are consecutive in memory, and within the last claim.
    stop: u32,
}

impl<P: Pages> Chain<P> {
    pub(crate) fn new(ring: ElementRing<P>) -> Self {
        Self {
            ring,
            head: 0,
            stop: 0,
        }
    }

    #[inline(always)]
    pub(crate) fn ring(&self) -> &ElementRing<P> {
        &self.ring
    }

    /// Whether `size` elements are consecutive, and within the last claim.
    #[inline(always)]
    pub(crate) fn fits(&self, size: u32) -> bool {
        self.head.wrapping_add(size) <= self.stop
    }

    /// The elements before the unfinished WQE that starts at `oldest`.
    pub(crate) fn free_before(&self, oldest: u32) -> u32 {
        let head = self.ring.wrap(self.head);
        self.ring
            .wrap(oldest.wrapping_add(self.ring.len()).wrapping_sub(head))
    }

    /// Allows appends of up to `free` elements, and checks that `size` is within that.
    pub(crate) fn claim(&mut self, size: u32, free: u32) -> Result<(), PostError> {
        self.head = self.ring.wrap(self.head);
        self.stop = self
            .head
            .saturating_add(free)
            .min(self.ring.end_of_run(self.head));
        if size > free {
            return Err(PostError::RingFull { needed: size, free });
        }
        Ok(())
    }

    /// Has `fill` write a WQE of `size` elements, and returns where it starts.
    ///
    /// # Safety
    ///
    /// `size` is from 1 to [`MAX_WQE_ELEMENTS`]; it [`fits`](Self::fits), or on the
    /// full path was just [claimed](Self::claim); and `fill` writes exactly that many.
    #[inline(always)]
    pub(crate) unsafe fn append(
        &mut self,
        path: Path,
        hal: &impl Hal,
        size: u32,
        fill: impl FnOnce(ElementWriter),
    ) -> u32 {
        debug_assert!((1..=MAX_WQE_ELEMENTS as u32).contains(&size));
        debug_assert!(self.head <= self.stop && self.stop <= self.ring.len());
        let start = self.head;
        let in_place = path == Path::Quick || self.fits(size);
        debug_assert!(!in_place || self.fits(size));
        let mut aside = MaybeUninit::<[Element; MAX_WQE_ELEMENTS]>::uninit();
        let first = if in_place {
            // SAFETY: `head` is below `stop`, which is at most the length.
            unsafe { self.ring.element(start) }
        } else {
            NonNull::from(&mut aside).cast()
        };
        fill(ElementWriter::new(first));
        if in_place {
            // SAFETY: the WQE fits in the ring from `first` on.
            unsafe { hal.clean_cache(first.cast(), (size as usize).wrapping_mul(ELEMENT_SIZE)) };
            self.head = start.wrapping_add(size);
        } else {
            // SAFETY: `fill` wrote `size` elements there, and as many are free.
            unsafe { self.scatter(hal, first, size) };
        }
        start
    }

    /// # Safety
    ///
    /// `wqe` points to `size` initialised elements.
    #[cold]
    #[inline(never)]
    unsafe fn scatter(&mut self, hal: &impl Hal, wqe: NonNull<Element>, size: u32) {
        for i in 0..size as usize {
            let index = self.ring.wrap(self.head);
            // SAFETY: the index was wrapped, and the caller vouched for the source.
            unsafe {
                let element = self.ring.element(index);
                element.write(wqe.add(i).read());
                hal.clean_cache(element.cast(), ELEMENT_SIZE);
            }
            self.head = index.wrapping_add(1);
        }
        self.stop = self.head;
    }

    /// Goes back to where an earlier WQE starts.
    pub(crate) fn rewind(&mut self, start: u32) {
        debug_assert!(start < self.ring.len());
        self.head = start;
        self.stop = start;
    }
}
