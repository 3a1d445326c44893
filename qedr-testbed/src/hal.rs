//! The HAL through which a card sees each store and barrier of the driver, in order.

use core::cell::RefCell;
use core::ptr::NonNull;

use qedr_model::{Barrier, Card, Dpi};
use qedr_os_bare::ring::Hal;
use qedr_os_bare::{Page, Platform, RingPages};

use crate::bus::ScatteredBus;

/// The cache of a [`Host`](crate::Host).
#[derive(Clone, Copy)]
pub struct Cache<'h>(pub(crate) &'h RefCell<Card<ScatteredBus>>);

// SAFETY: both hooks move whole lines at once, and no store goes through the platform.
// They ignore bytes outside the host's DMA memory, so the safe ones can serve for all.
unsafe impl Platform for Cache<'_> {
    fn cache_line_size(&self) -> usize {
        self.0.borrow().bus().cache_line_size()
    }

    fn clean(&self, start: NonNull<u8>, length: usize) {
        if let Some((lines, memory)) = self.0.borrow_mut().bus_mut().lines(start, length) {
            memory.copy_from_slice(lines);
        }
    }

    fn invalidate(&self, start: NonNull<u8>, length: usize) {
        if let Some((lines, memory)) = self.0.borrow_mut().bus_mut().lines(start, length) {
            lines.copy_from_slice(memory);
        }
    }
}

/// A doorbell page of a [`Host`](crate::Host)'s card.
#[derive(Clone, Copy)]
pub struct Doorbells<'h> {
    pub(crate) card: &'h RefCell<Card<ScatteredBus>>,
    pub(crate) page: Dpi,
}

// SAFETY: card and driver take turns on one thread, so program order is all the order there is.
unsafe impl Hal for Doorbells<'_> {
    type Pages = RingPages;

    fn doorbell_size(&self) -> usize {
        size_of::<Page>()
    }

    unsafe fn store32(&self, offset: u32, value: u32) {
        self.card
            .borrow_mut()
            .store32(self.page, offset as usize, value);
    }

    unsafe fn store64(&self, offset: u32, value: u64) {
        self.card
            .borrow_mut()
            .store64(self.page, offset as usize, value);
    }

    fn doorbell_start(&self) {
        self.to_device_barrier();
    }

    fn doorbell_flush(&self) {
        self.card.borrow_mut().barrier(Barrier::Flush);
    }

    fn to_device_barrier(&self) {
        self.card.borrow_mut().barrier(Barrier::ToDevice);
    }

    fn cache_line_size(&self) -> usize {
        Cache(self.card).cache_line_size()
    }

    #[expect(deprecated, reason = "these hooks are safe for any address")]
    fn sync_for_device(&self, start: NonNull<u8>, length: usize) {
        Cache(self.card).clean(start, length);
    }

    #[expect(deprecated, reason = "these hooks are safe for any address")]
    fn sync_for_cpu(&self, start: NonNull<u8>, length: usize) {
        Cache(self.card).invalidate(start, length);
    }
}
