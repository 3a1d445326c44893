//! Memory regions, and the checks on their keys.

use core::ops::RangeInclusive;

use super::span::{MemoryError, Span, low_bits};
use crate::control::in_range;
use crate::table::Table;
use crate::{Access, ControlError, Mapping, PdId, RegionParams, Resource, Tid};

/// The local key that stands for the whole bus.
const RESERVED_KEY: u32 = 0;
const PAGE_SIZE_LOGS: RangeInclusive<u64> = 12..=43;
const TABLE_SIZE_LOGS: RangeInclusive<u64> = 3..=30;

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
}
