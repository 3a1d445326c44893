//! Reaching a ring through its pages.

use crate::control::in_range;
use crate::layout::PAGE;
use crate::{Bus, BusError, ControlError, Ring};

const MAX_PAGES: u64 = 1 << 16;

/// Reads entry `index` of a table of bus addresses.
pub(super) fn read_address(bus: &mut impl Bus, table: u64, index: u64) -> Result<u64, BusError> {
    let mut entry = [0; size_of::<u64>()];
    let offset = index.checked_mul(entry.len() as u64).ok_or(BusError)?;
    bus.read(table.checked_add(offset).ok_or(BusError)?, &mut entry)?;
    Ok(u64::from_le_bytes(entry))
}

/// A ring, addressed by byte offsets below its size.
#[derive(Clone)]
pub(crate) struct RingMemory {
    ring: Ring,
    size: u32,
    /// The number and address of the page last looked up in the table.
    recent: Option<(u32, u64)>,
}

impl RingMemory {
    pub fn new(ring: Ring) -> Result<Self, ControlError> {
        let (Ring::Contiguous { address, pages } | Ring::Table { address, pages }) = ring;
        in_range("the ring's page count", pages.into(), 1..=MAX_PAGES)?;
        let size = pages * PAGE;
        in_range(
            "the ring's address",
            address,
            0..=u64::MAX - u64::from(size),
        )?;
        if matches!(ring, Ring::Contiguous { .. }) && !address.is_multiple_of(PAGE.into()) {
            return Err(ControlError::Invalid(
                "the ring does not start on a 4 KiB boundary",
            ));
        }
        Ok(Self {
            ring,
            size,
            recent: None,
        })
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    /// The offset that lies `bytes`, at most a page, after `offset`.
    #[inline]
    pub fn advance(&self, offset: u32, bytes: usize) -> u32 {
        let next = offset + bytes as u32;
        next.checked_sub(self.size).unwrap_or(next)
    }

    /// The bus address of an offset. The rest of its page does not wrap the bus.
    #[inline]
    pub fn locate(&mut self, bus: &mut impl Bus, offset: u32) -> Result<u64, BusError> {
        let table = match self.ring {
            Ring::Contiguous { address, .. } => return Ok(address + u64::from(offset)),
            Ring::Table { address, .. } => address,
        };
        let page = offset / PAGE;
        let start = match self.recent {
            Some((recent, start)) if recent == page => start,
            _ => read_address(bus, table, page.into())?,
        };
        if !start.is_multiple_of(PAGE.into()) {
            return Err(BusError);
        }
        self.recent = Some((page, start));
        Ok(start + u64::from(offset % PAGE))
    }

    /// Reads across pages and around the ring's end.
    #[inline]
    pub fn read(
        &mut self,
        bus: &mut impl Bus,
        mut offset: u32,
        mut buffer: &mut [u8],
    ) -> Result<(), BusError> {
        while !buffer.is_empty() {
            let room = (PAGE - offset % PAGE) as usize;
            let (part, rest) = buffer.split_at_mut(room.min(buffer.len()));
            let address = self.locate(bus, offset)?;
            bus.read_posted(address, part)?;
            (offset, buffer) = (self.advance(offset, part.len()), rest);
        }
        Ok(())
    }
}
