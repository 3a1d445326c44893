//! Appending WQEs to a ring whose pages may be scattered.
//!
//! Nearly every WQE fits before the next gap in memory, so the usual append is one
//! comparison and plain stores. A WQE that crosses a gap is built aside and copied in.

use core::mem::MaybeUninit;
use core::ptr::NonNull;

use qedr_hsi::limits::{ELEMENT_SIZE, MAX_WQE_ELEMENTS};

use crate::dma::{Element, ElementRing, ElementWriter};
use crate::{Hal, Pages, PostError};

/// Free elements at the head of a chain, for its next WQE.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    start: u32,
    size: u32,
    is_consecutive: bool,
}

impl Room {
    #[inline]
    pub(crate) fn start(self) -> u32 {
        self.start
    }

    #[inline]
    pub(crate) fn size(self) -> u32 {
        self.size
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

    #[inline]
    pub(crate) fn ring(&self) -> &ElementRing<P> {
        &self.ring
    }

    /// Room for `size` elements, if they are consecutive, and within the last claim.
    #[inline]
    pub(crate) fn room(&self, size: u32) -> Option<Room> {
        if self.head.wrapping_add(size) > self.stop {
            core::hint::cold_path();
            return None;
        }
        Some(Room {
            start: self.head,
            size,
            is_consecutive: true,
        })
    }

    /// The elements before the unfinished WQE that starts at `oldest`.
    pub(crate) fn free_before(&self, oldest: u32) -> u32 {
        let head = self.ring.wrap(self.head);
        self.ring
            .wrap(oldest.wrapping_add(self.ring.len()).wrapping_sub(head))
    }

    /// Allows appends of up to `free` elements, and checks that `size` is within that.
    pub(crate) fn claim(&mut self, size: u32, free: u32) -> Result<Room, PostError> {
        self.head = self.ring.wrap(self.head);
        self.stop = self
            .head
            .saturating_add(free)
            .min(self.ring.end_of_run(self.head));
        if size > free {
            return Err(PostError::RingFull { needed: size, free });
        }
        Ok(self.room(size).unwrap_or(Room {
            start: self.head,
            size,
            is_consecutive: false,
        }))
    }

    /// Has `fill` write a WQE.
    ///
    /// # Safety
    ///
    /// `room` is this chain's latest, for 1 to [`MAX_WQE_ELEMENTS`] elements, and
    /// `fill` writes exactly that many.
    #[inline(always)]
    pub(crate) unsafe fn append(
        &mut self,
        hal: &impl Hal,
        room: Room,
        fill: impl FnOnce(ElementWriter),
    ) {
        let Room {
            start,
            size,
            is_consecutive,
        } = room;
        debug_assert!((1..=MAX_WQE_ELEMENTS as u32).contains(&size));
        debug_assert!(start == self.head && start <= self.stop && self.stop <= self.ring.len());
        let mut aside = MaybeUninit::<[Element; MAX_WQE_ELEMENTS]>::uninit();
        let first = if is_consecutive {
            // SAFETY: `head` is below `stop`, which is at most the length.
            unsafe { self.ring.element(start) }
        } else {
            NonNull::from(&mut aside).cast()
        };
        fill(ElementWriter::new(first));
        if is_consecutive {
            // SAFETY: the WQE fits in the ring from `first` on.
            unsafe { hal.clean_cache(first.cast(), (size as usize).wrapping_mul(ELEMENT_SIZE)) };
            self.head = start.wrapping_add(size);
        } else {
            // SAFETY: `fill` wrote `size` elements there, and as many are free.
            unsafe { self.scatter(hal, first, size) };
        }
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
        self.end_claim();
    }

    #[inline]
    pub(crate) fn end_claim(&mut self) {
        self.stop = self.head;
    }

    /// Goes back to where an earlier WQE starts.
    pub(crate) fn rewind(&mut self, start: u32) {
        debug_assert!(start < self.ring.len());
        self.head = start;
        self.stop = start;
    }
}
