//! Memory regions: key checks, address translation, and the DMA behind every request.

use core::ops::{Range, RangeInclusive};

use super::ring::read_address;
use crate::control::in_range;
use crate::layout::{MAX_SGES, SgeLayout};
use crate::table::Table;
use crate::{Access, Bus, BusError, ControlError, Mapping, PdId, RegionParams, Resource, Tid};

/// The local key that stands for the whole bus.
const RESERVED_KEY: u32 = 0;
const PAGE_SIZE_LOGS: RangeInclusive<u64> = 12..=43;
const TABLE_SIZE_LOGS: RangeInclusive<u64> = 3..=30;
const TABLE_ENTRY_LOG: u8 = 3;

/// On whose behalf memory is reached.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Domain {
    pub pd: PdId,
    /// Whether the reserved key may be used.
    pub privileged: bool,
}

impl Domain {
    /// The domain as a peer has it.
    pub fn remote(self) -> Self {
        Self {
            privileged: false,
            ..self
        }
    }
}

/// An access failed its checks, or found no memory behind the region.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MemoryError;

impl From<BusError> for MemoryError {
    fn from(_: BusError) -> Self {
        Self
    }
}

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
        let elements = elements.as_chunks::<{ crate::layout::ELEMENT }>().0;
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

/// What a fast-register request says.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FastRegion {
    pub key: u32,
    pub iova: u64,
    pub length: u64,
    pub page_list: u64,
    pub page_size_log: u8,
    pub zero_based: bool,
    pub access: Access,
}

struct Region {
    params: RegionParams,
    /// How far into its mapping the region starts.
    start: u64,
    /// Whether requests may fill the region in, and invalidate it.
    fast: bool,
}

/// A range that has passed its checks, by its offset into a mapping.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    mapping: Mapping,
    offset: u64,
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
    pub fn write(self, bus: &mut impl Bus, data: &[u8]) -> Result<(), MemoryError> {
        self.for_each_run(bus, data.len(), |bus, at, part| bus.write(at, &data[part]))
    }
}

fn low_bits(value: u64, count: u8) -> u64 {
    value & ((1 << count) - 1)
}

/// The card's table of regions.
pub(crate) struct Regions(Table<Option<Region>>);

impl Regions {
    pub fn new() -> Self {
        let mut table = Table::new(Resource::Tid);
        // The first slot stands for the reserved key, and is its own user so that it stays.
        if let Ok(reserved) = table.insert(None) {
            table.add_users(reserved, 1);
        }
        Self(table)
    }

    pub fn allocate(&mut self) -> Result<Tid, ControlError> {
        self.0.insert(None).map(Tid)
    }

    /// Frees a slot, and returns the domain of the region that was in it.
    pub fn free(&mut self, tid: Tid) -> Result<Option<PdId>, ControlError> {
        Ok(self.0.remove(tid.0)?.map(|region| region.params.pd))
    }

    pub fn register(&mut self, tid: Tid, params: &RegionParams) -> Result<(), ControlError> {
        let slot = self.0.find_mut(tid.0)?;
        if slot.is_some() || tid.key(0) == RESERVED_KEY {
            return Err(ControlError::Busy(Resource::Tid, tid.0));
        }
        in_range(
            "the region's length",
            params.length,
            0..=u64::MAX - params.iova,
        )?;
        if let Mapping::TwoLevel { table_size_log, .. } = params.mapping {
            in_range("table_size_log", table_size_log.into(), TABLE_SIZE_LOGS)?;
        }
        let start = match params.mapping {
            Mapping::OneLevel { page_size_log, .. } | Mapping::TwoLevel { page_size_log, .. } => {
                in_range("page_size_log", page_size_log.into(), PAGE_SIZE_LOGS)?;
                low_bits(params.iova, page_size_log)
            }
            Mapping::Contiguous { address } => {
                in_range("the region's length", params.length, 0..=u64::MAX - address)?;
                0
            }
            Mapping::Physical | Mapping::FastRegister => 0,
        };
        let fast = params.mapping == Mapping::FastRegister;
        *slot = Some(Region {
            params: *params,
            start,
            fast,
        });
        Ok(())
    }

    /// Empties a slot, and returns the domain of the region that was in it.
    pub fn deregister(&mut self, tid: Tid) -> Result<PdId, ControlError> {
        let region = self.0.find_mut(tid.0)?.take();
        Ok(region
            .ok_or(ControlError::NotFound(Resource::Tid, tid.0))?
            .params
            .pd)
    }

    fn fast_region(&mut self, pd: PdId, tid: Tid) -> Result<&mut Region, MemoryError> {
        let region = self.0.get_mut(tid.0).and_then(Option::as_mut);
        region
            .filter(|region| region.fast && region.params.pd == pd)
            .ok_or(MemoryError)
    }

    pub fn fast_register(&mut self, pd: PdId, request: &FastRegion) -> Result<(), MemoryError> {
        let &FastRegion {
            iova,
            length,
            page_size_log,
            access,
            ..
        } = request;
        let (tid, generation) = Tid::from_key(request.key);
        let region = self.fast_region(pd, tid)?;
        if region.params.mapping != Mapping::FastRegister || iova.checked_add(length).is_none() {
            return Err(MemoryError);
        }
        let mapping = Mapping::OneLevel {
            table: request.page_list,
            page_size_log,
        };
        region.start = low_bits(iova, page_size_log);
        let iova = if request.zero_based { 0 } else { iova };
        region.params = RegionParams {
            pd,
            iova,
            length,
            mapping,
            access,
            generation,
        };
        Ok(())
    }

    pub fn invalidate(&mut self, pd: PdId, key: u32) -> Result<(), MemoryError> {
        let (tid, generation) = Tid::from_key(key);
        let params = &mut self.fast_region(pd, tid)?.params;
        if params.generation != generation {
            return Err(MemoryError);
        }
        params.mapping = Mapping::FastRegister;
        Ok(())
    }

    /// Checks a key against the domain, the bounds and the rights. An empty range always passes.
    #[inline]
    pub fn resolve(
        &self,
        domain: Domain,
        key: u32,
        address: u64,
        length: u64,
        rights: Access,
    ) -> Result<Span, MemoryError> {
        let physical = Span {
            mapping: Mapping::Physical,
            offset: address,
        };
        if length == 0 {
            return Ok(physical);
        }
        let end = address.checked_add(length).ok_or(MemoryError)?;
        if key == RESERVED_KEY && domain.privileged {
            return Ok(physical);
        }
        let (tid, generation) = Tid::from_key(key);
        let Region { params, start, .. } = self
            .0
            .get(tid.0)
            .and_then(Option::as_ref)
            .ok_or(MemoryError)?;
        if params.generation != generation
            || params.pd != domain.pd
            || !params.access.contains(rights)
        {
            return Err(MemoryError);
        }
        match params.mapping {
            Mapping::Physical => Ok(physical),
            Mapping::FastRegister => Err(MemoryError),
            _ if address < params.iova || end > params.iova + params.length => Err(MemoryError),
            mapping => Ok(Span {
                mapping,
                offset: start + (address - params.iova),
            }),
        }
    }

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
            span.read(bus, &mut buffer[part])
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
