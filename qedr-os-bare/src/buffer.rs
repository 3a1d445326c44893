//! Buffers for the data that requests move.

use qedr_hsi::limits::PAGE_SIZE;

use crate::memory::DmaPages;
use crate::{BusAddress, ControlPlane, Device, MemoryError, Span};

/// Zeroed DMA memory from the arena, which goes back when it is dropped.
///
/// The card may write it at any time, so it has copying accessors and no
/// slices. They do the cache maintenance.
pub struct Buffer<'a, C: ControlPlane> {
    pages: DmaPages<'a>,
    platform: C::Platform,
    size: usize,
}

describe!(Buffer<>, size: size);

impl<C: ControlPlane> Device<'_, C> {
    /// Takes a buffer whose pages may lie anywhere.
    pub fn create_buffer(&self, size: usize) -> Result<Buffer<'_, C>, MemoryError> {
        self.buffer_in_runs(size, size.div_ceil(PAGE_SIZE), 1)
    }

    /// Takes a buffer that is contiguous on the bus.
    pub fn create_contiguous_buffer(&self, size: usize) -> Result<Buffer<'_, C>, MemoryError> {
        self.buffer_in_runs(size, 1, size.div_ceil(PAGE_SIZE))
    }

    fn buffer_in_runs(
        &self,
        size: usize,
        runs: usize,
        run: usize,
    ) -> Result<Buffer<'_, C>, MemoryError> {
        if size == 0 {
            return Err(MemoryError::BadLength(0));
        }
        let pages = DmaPages::new(self.arena, &self.platform, runs, run)?;
        Ok(Buffer {
            pages,
            platform: self.platform.clone(),
            size,
        })
    }
}

impl<C: ControlPlane> Buffer<'_, C> {
    /// Bytes in the buffer.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The bus address of the first byte.
    pub fn bus_address(&self) -> BusAddress {
        self.pages.start()
    }

    /// The bus address of each 4 KiB page.
    pub fn pages(&self) -> impl Iterator<Item = BusAddress> {
        self.pages.bus_addresses().iter().copied()
    }

    /// The whole buffer as a region, which starts at its bus address.
    pub fn span(&self) -> Span {
        Span {
            address: self.bus_address().0,
            length: self.size as u64,
            page_size: PAGE_SIZE as u32,
        }
    }

    /// Fills `bytes` from `offset` on. Those that the card is still writing may be old or new.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<(), MemoryError> {
        self.check(offset, bytes.len())?;
        self.pages.read(&self.platform, offset, bytes);
        Ok(())
    }

    /// Stores `bytes` from `offset` on. Where DMA is not coherent, the card must
    /// not be writing the same cache lines.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), MemoryError> {
        self.check(offset, bytes.len())?;
        self.pages.write(&self.platform, offset, bytes);
        Ok(())
    }

    fn check(&self, offset: usize, length: usize) -> Result<(), MemoryError> {
        match offset.checked_add(length) {
            Some(end) if end <= self.size => Ok(()),
            _ => Err(MemoryError::OutOfBounds {
                offset,
                length,
                size: self.size,
            }),
        }
    }
}
