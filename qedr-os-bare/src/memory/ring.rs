//! The memory of one queue.

use qedr_hsi::limits::PAGE_SIZE;

use super::{DmaPages, PageList, Stored};
use crate::control::RingTable;
use crate::{Arena, MemoryError, Platform, RingPages};

/// Scattered pages, and the table that makes a ring of them.
pub(crate) struct Ring<'a> {
    pub(crate) pages: DmaPages<'a>,
    list: PageList<'a>,
}

impl<'a> Ring<'a> {
    pub(crate) fn new(
        arena: &'a Arena<'a>,
        platform: &impl Platform,
        count: u32,
    ) -> Result<Self, MemoryError> {
        // The table goes first, while a contiguous run is easiest to find.
        let mut list = PageList::for_ring(arena, platform, count as usize)?;
        let pages = DmaPages::new(arena, platform, count as usize, 1)?;
        list.fill(
            platform,
            pages.bus_addresses().iter().copied(),
            count.into(),
            PAGE_SIZE as u32,
        )?;
        Ok(Self { pages, list })
    }

    pub(crate) fn table(&self) -> RingTable {
        RingTable {
            address: self.list.address(),
            pages: self.pages.bus_addresses().len() as u32,
        }
    }
}

/// A ring, and the driver's private record of what is in it.
pub(crate) struct QueueMemory<'a, T = u64> {
    ring: Ring<'a>,
    record: Stored<'a, T>,
}

impl<'a, T> QueueMemory<'a, T> {
    pub(crate) fn new(
        arena: &'a Arena<'a>,
        platform: &impl Platform,
        pages: u32,
        record_len: usize,
        empty: fn() -> T,
    ) -> Result<Self, MemoryError> {
        Ok(Self {
            ring: Ring::new(arena, platform, pages)?,
            record: arena.place(record_len, empty)?,
        })
    }

    pub(crate) fn table(&self) -> RingTable {
        self.ring.table()
    }

    /// Lends both to a queue.
    ///
    /// # Safety
    ///
    /// It is called once, and no half of the queue is used once this value is dropped.
    pub(crate) unsafe fn lend(&self) -> (RingPages, &'static mut [T]) {
        // SAFETY: by the caller's promise; this value itself never reads or writes either.
        unsafe { (self.ring.pages.lend(), self.record.as_non_null().as_mut()) }
    }
}
