//! Scatter-gather lists.

use core::ops::Range;

use super::{Domain, MemoryError, Regions};
use crate::layout::{ELEMENT, MAX_SGES, SgeLayout};
use crate::{Access, Bus};

#[derive(Clone, Copy, Debug, Default)]
struct Sge {
    address: u64,
    length: u32,
    key: u32,
}

/// The buffers of one WQE.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SgList([Sge; MAX_SGES]);

impl SgList {
    /// Reads up to four elements.
    #[inline(always)]
    pub fn decode(layout: &SgeLayout, elements: &[u8]) -> Self {
        let mut list = Self::default();
        let elements = elements.as_chunks::<ELEMENT>().0;
        for (sge, element) in list.0.iter_mut().zip(elements) {
            *sge = Sge {
                address: layout.address.get(element),
                length: layout.length.get(element) as u32,
                key: layout.key.get(element) as u32,
            };
        }
        list
    }

    pub fn length(&self) -> u64 {
        self.0.iter().map(|sge| u64::from(sge.length)).sum()
    }

    pub fn first_key(&self) -> u32 {
        self.0[0].key
    }

    /// Gives the key and address of each piece of `length` bytes from `offset`, with its place
    /// among those bytes.
    #[inline]
    fn for_each_piece(
        &self,
        mut offset: u32,
        length: usize,
        mut visit: impl FnMut(u32, u64, Range<usize>) -> Result<(), MemoryError>,
    ) -> Result<(), MemoryError> {
        let mut done = 0;
        for sge in &self.0 {
            let skipped = offset.min(sge.length);
            let count = ((sge.length - skipped) as usize).min(length - done);
            offset -= skipped;
            if count != 0 {
                let address = sge.address.checked_add(skipped.into()).ok_or(MemoryError)?;
                visit(sge.key, address, done..done + count)?;
                done += count;
            }
            if done == length {
                return Ok(());
            }
        }
        Err(MemoryError)
    }
}

impl Regions {
    /// Checks every buffer of a list, whole.
    #[inline]
    pub fn check(&self, domain: Domain, list: &SgList, rights: Access) -> Result<(), MemoryError> {
        list.0.iter().try_for_each(|sge| {
            self.resolve(domain, sge.key, sge.address, sge.length.into(), rights)
                .map(drop)
        })
    }

    /// Fills `buffer` from a list's buffers, starting `offset` bytes in.
    #[inline]
    pub fn gather(
        &self,
        bus: &mut impl Bus,
        domain: Domain,
        list: &SgList,
        offset: u32,
        buffer: &mut [u8],
    ) -> Result<(), MemoryError> {
        list.for_each_piece(offset, buffer.len(), |key, address, part| {
            let span = self.resolve(domain, key, address, part.len() as u64, Access::NONE)?;
            span.read_posted(bus, &mut buffer[part])
        })
    }

    /// Copies `data` to a list's buffers, starting `offset` bytes in.
    #[inline]
    pub fn scatter(
        &self,
        bus: &mut impl Bus,
        domain: Domain,
        list: &SgList,
        offset: u32,
        data: &[u8],
    ) -> Result<(), MemoryError> {
        list.for_each_piece(offset, data.len(), |key, address, part| {
            let span =
                self.resolve(domain, key, address, part.len() as u64, Access::LOCAL_WRITE)?;
            span.write(bus, &data[part])
        })
    }
}
