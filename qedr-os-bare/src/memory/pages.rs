//! DMA pages that have an owner. No reference ever points into them.

use core::ptr::NonNull;

use qedr_hsi::limits::PAGE_SIZE;
use qedr_ring::{ScatteredPages, barrier};

use super::Stored;
use super::volatile::{copy_in, copy_out};
use crate::{Arena, BusAddress, MemoryError, Platform, RingPages};

/// Pages of an arena, addressed as one range of bytes. They go back when this is dropped.
pub(crate) struct DmaPages<'a> {
    arena: &'a Arena<'a>,
    cpu: Stored<'a, NonNull<u8>>,
    bus: Stored<'a, BusAddress>,
    /// Pages taken. It is short of the lists' length only while they are being filled.
    taken: usize,
}

// SAFETY: no other CPU user has the pages, so they may move to any thread.
unsafe impl Send for DmaPages<'_> {}
// SAFETY: writing the pages takes an exclusive borrow.
unsafe impl Sync for DmaPages<'_> {}

impl<'a> DmaPages<'a> {
    /// Takes `runs` runs of `run` pages each, and zeroes them. Each run is contiguous on the bus.
    pub(crate) fn new(
        arena: &'a Arena<'a>,
        platform: &impl Platform,
        runs: usize,
        run: usize,
    ) -> Result<Self, MemoryError> {
        let count = runs.saturating_mul(run);
        let mut pages = Self {
            arena,
            cpu: arena.place(count, NonNull::dangling)?,
            bus: arena.place(count, BusAddress::default)?,
            taken: 0,
        };
        for _ in 0..runs {
            let (cpu, bus) = arena
                .take_run(run)
                .ok_or(MemoryError::OutOfPages { pages: count, run })?;
            let length = run.wrapping_mul(PAGE_SIZE);
            // SAFETY: the run is ours, and the card has not been told of it.
            unsafe {
                cpu.write_bytes(0, length);
                platform.clean_cache(cpu, length);
            }
            for offset in (0..run).map(|page| page.wrapping_mul(PAGE_SIZE)) {
                // SAFETY: the page is inside the run.
                pages.push(unsafe { cpu.add(offset) }, bus.add(offset));
            }
        }
        barrier::to_device();
        Ok(pages)
    }

    fn push(&mut self, cpu: NonNull<u8>, bus: BusAddress) {
        if let Some(entries) = self
            .cpu
            .get_mut(self.taken)
            .zip(self.bus.get_mut(self.taken))
        {
            (*entries.0, *entries.1) = (cpu, bus);
            self.taken = self.taken.wrapping_add(1);
        }
    }

    pub(crate) fn bus_addresses(&self) -> &[BusAddress] {
        &self.bus
    }

    /// The bus address of the first byte.
    pub(crate) fn start(&self) -> BusAddress {
        self.bus.first().copied().unwrap_or_default()
    }

    /// Copies bytes out, as far as the pages go.
    pub(crate) fn read(&self, platform: &impl Platform, offset: usize, bytes: &mut [u8]) {
        barrier::from_device();
        let (length, copy) = (bytes.len(), NonNull::from(bytes).cast::<u8>());
        self.for_each_piece(offset, length, |piece, done, length| {
            // SAFETY: the piece is inside a page of ours, and `done + length` inside
            // `bytes`. No line is dirty, since each write cleans its own.
            unsafe {
                platform.invalidate_cache(piece, length);
                copy_out(piece, copy.add(done), length);
            }
        });
    }

    /// Copies bytes in, as far as the pages go.
    pub(crate) fn write(&mut self, platform: &impl Platform, offset: usize, bytes: &[u8]) {
        let source = NonNull::from(bytes).cast::<u8>();
        self.for_each_piece(offset, bytes.len(), |piece, done, length| {
            // SAFETY: as for `read`.
            unsafe {
                // Cleaning a stale line would undo what the card wrote beside these bytes.
                platform.invalidate_cache(piece, length);
                copy_in(piece, source.add(done), length);
                platform.clean_cache(piece, length);
            }
        });
        barrier::to_device();
    }

    /// Gives `visit` each page's share of a range: its start, the bytes before it, and its length.
    fn for_each_piece(
        &self,
        offset: usize,
        length: usize,
        mut visit: impl FnMut(NonNull<u8>, usize, usize),
    ) {
        let (mut skip, mut done) = (offset % PAGE_SIZE, 0);
        for page in self.cpu.get(offset / PAGE_SIZE..).unwrap_or_default() {
            let share = length.wrapping_sub(done).min(PAGE_SIZE.wrapping_sub(skip));
            if share == 0 {
                break;
            }
            // SAFETY: `skip` is less than a page.
            visit(unsafe { page.add(skip) }, done, share);
            (skip, done) = (0, done.wrapping_add(share));
        }
    }

    /// Lends the pages to a queue.
    ///
    /// # Safety
    ///
    /// The queue is their only user from now on, and is not used once this value is dropped.
    pub(crate) unsafe fn lend(&self) -> RingPages {
        // SAFETY: the list stays where it is, and the pages are aligned and zeroed.
        unsafe { ScatteredPages::new(self.cpu.as_non_null().as_ref()) }
    }
}

impl Drop for DmaPages<'_> {
    fn drop(&mut self) {
        for &page in self.cpu.iter().take(self.taken) {
            self.arena.release_page(page);
        }
    }
}
