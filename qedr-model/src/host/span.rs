//! DMA to and from a checked range of a region, through its page lists.

use core::ops::Range;

use super::ring::read_address;
use crate::{Bus, BusError, Mapping};

const TABLE_ENTRY_LOG: u8 = size_of::<u64>().ilog2() as u8;

/// An access failed its checks, or found no memory behind the region.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MemoryError;

impl From<BusError> for MemoryError {
    fn from(_: BusError) -> Self {
        Self
    }
}

/// A range that has passed its checks, by its offset into a mapping.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub(super) mapping: Mapping,
    pub(super) offset: u64,
}

impl Span {
    /// The bus address `done` bytes in, and how many bytes are contiguous from there.
    #[inline]
    fn locate(self, bus: &mut impl Bus, done: usize) -> Result<(u64, u64), BusError> {
        let offset = self.offset.checked_add(done as u64).ok_or(BusError)?;
        let (page, page_size_log) = match self.mapping {
            Mapping::Physical => return Ok((offset, u64::MAX)),
            Mapping::Contiguous { address } => return Ok((address + offset, u64::MAX)),
            Mapping::OneLevel {
                table,
                page_size_log,
            } => (
                read_address(bus, table, offset >> page_size_log)?,
                page_size_log,
            ),
            Mapping::TwoLevel {
                table,
                page_size_log,
                table_size_log,
            } => {
                let (index, entries_log) =
                    (offset >> page_size_log, table_size_log - TABLE_ENTRY_LOG);
                let lower = read_address(bus, table, index >> entries_log)?;
                (
                    read_address(bus, lower, low_bits(index, entries_log))?,
                    page_size_log,
                )
            }
            Mapping::FastRegister => return Err(BusError),
        };
        let within = low_bits(offset, page_size_log);
        Ok((
            page.checked_add(within).ok_or(BusError)?,
            (1 << page_size_log) - within,
        ))
    }

    #[inline]
    fn for_each_run<B: Bus>(
        self,
        bus: &mut B,
        length: usize,
        mut visit: impl FnMut(&mut B, u64, Range<usize>) -> Result<(), BusError>,
    ) -> Result<(), MemoryError> {
        let mut done = 0;
        while done < length {
            let (address, room) = self.locate(bus, done)?;
            let count = room.min((length - done) as u64) as usize;
            visit(bus, address, done..done + count)?;
            done += count;
        }
        Ok(())
    }

    #[inline]
    pub fn read(self, bus: &mut impl Bus, buffer: &mut [u8]) -> Result<(), MemoryError> {
        self.for_each_run(bus, buffer.len(), |bus, at, part| {
            bus.read(at, &mut buffer[part])
        })
    }

    #[inline]
    pub fn read_posted(self, bus: &mut impl Bus, buffer: &mut [u8]) -> Result<(), MemoryError> {
        self.for_each_run(bus, buffer.len(), |bus, at, part| {
            bus.read_posted(at, &mut buffer[part])
        })
    }

    #[inline]
    pub fn write(self, bus: &mut impl Bus, data: &[u8]) -> Result<(), MemoryError> {
        self.for_each_run(bus, data.len(), |bus, at, part| bus.write(at, &data[part]))
    }
}

pub(super) fn low_bits(value: u64, count: u8) -> u64 {
    value & ((1 << count) - 1)
}
