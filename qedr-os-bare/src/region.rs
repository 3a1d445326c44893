//! Memory regions: what a key opens to the card.

use core::mem::ManuallyDrop;
use core::ops::Deref;

use qedr_hsi::limits::PAGE_SIZE;
use qedr_ring::{FastRegistration, KeyRequest, Remote, Sge};

use crate::control::TidCommand;
use crate::error::failed;
use crate::generations::Generation;
use crate::memory::PageList;
use crate::{Access, Buffer, BusAddress, ControlPlane, Device, Error, MemoryError, Pd, Refused};

/// The card keeps a region's length in 40 bits.
const MAX_LENGTH: u64 = (1 << 40) - 1;

/// The addresses that a region has in requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[repr(C)]
pub struct Span {
    /// The address of the first byte. Its offset in a page is that byte's offset in the first page.
    pub address: u64,
    /// Bytes in the region, below 2⁴⁰.
    pub length: u64,
    /// Bytes in each page: a power of two from 4,096 up.
    pub page_size: u32,
}

impl Span {
    const EMPTY: Self = Self {
        address: 0,
        length: 0,
        page_size: PAGE_SIZE as u32,
    };

    /// How many pages the region touches.
    pub fn pages(&self) -> Result<u64, MemoryError> {
        if !self.page_size.is_power_of_two() || (self.page_size as usize) < PAGE_SIZE {
            return Err(MemoryError::BadPageSize(self.page_size));
        }
        let last = self
            .length
            .checked_sub(1)
            .and_then(|rest| self.address.checked_add(rest));
        let last = last
            .filter(|_| self.length <= MAX_LENGTH)
            .ok_or(MemoryError::BadLength(self.length))?;
        let page_of = |address: u64| address.wrapping_shr(self.page_size.trailing_zeros());
        Ok(page_of(last)
            .wrapping_sub(page_of(self.address))
            .wrapping_add(1))
    }
}

/// A registered region. `M` is the memory that it owns: a [`Buffer`], or nothing.
#[must_use = "a region that is dropped stays registered, and keeps its memory"]
#[doc(alias("MR", "ibv_mr"))]
pub struct Region<'a, C: ControlPlane, M = Buffer<'a, C>> {
    pub(crate) device: &'a Device<'a, C>,
    key: u32,
    /// The low byte of the key, where the next region in the slot will find it.
    generation: &'a Generation,
    /// The low byte that a fast region's last `map` replaced.
    before_map: u8,
    address: u64,
    list: ManuallyDrop<PageList<'a>>,
    memory: ManuallyDrop<M>,
}

describe!(Region<M>, key: key);

impl<C: ControlPlane> Device<'_, C> {
    /// Takes a buffer of `size` bytes from the arena, and registers it.
    #[doc(alias = "ibv_reg_mr")]
    pub fn create_region(
        &self,
        pd: Pd,
        size: usize,
        access: Access,
    ) -> Result<Region<'_, C>, Error<C::Error>> {
        let buffer = self.create_buffer(size)?;
        let span = buffer.span();
        let list = self.list_pages(span, buffer.pages())?;
        Region::new(self, pd, Some((span, access)), list, buffer)
    }

    /// Registers memory of the caller's, which lies in `pages`. Past 512 pages the
    /// list has two levels, and it holds at most 2²⁶.
    ///
    /// # Safety
    ///
    /// Until the region is destroyed, the card may use the memory as `access` allows.
    #[doc(alias = "ibv_reg_mr")]
    pub unsafe fn register(
        &self,
        pd: Pd,
        span: Span,
        pages: impl IntoIterator<Item = BusAddress>,
        access: Access,
    ) -> Result<Region<'_, C, ()>, Error<C::Error>> {
        Region::new(
            self,
            pd,
            Some((span, access)),
            self.list_pages(span, pages)?,
            (),
        )
    }

    /// Takes a key that requests can point at up to `max_pages` pages, which is at most 8,192.
    pub fn create_fast_region(
        &self,
        pd: Pd,
        max_pages: u32,
    ) -> Result<FastRegion<'_, C>, Error<C::Error>> {
        let list = PageList::one_level(self.arena, &self.platform, max_pages.into())?;
        Region::new(self, pd, None, list, ()).map(FastRegion)
    }

    fn list_pages(
        &self,
        span: Span,
        pages: impl IntoIterator<Item = BusAddress>,
    ) -> Result<PageList<'_>, MemoryError> {
        let count = span.pages()?;
        let mut list = PageList::for_region(self.arena, &self.platform, count)?;
        list.fill(&self.platform, pages, count, span.page_size)?;
        Ok(list)
    }
}

impl<'a, C: ControlPlane, M> Region<'a, C, M> {
    /// With no `contents`, the region is one for fast registration.
    fn new(
        device: &'a Device<'a, C>,
        pd: Pd,
        contents: Option<(Span, Access)>,
        list: PageList<'a>,
        memory: M,
    ) -> Result<Self, Error<C::Error>> {
        let (span, access) = contents.unwrap_or((Span::EMPTY, Access::LOCAL_READ));
        let tid = device.control.alloc_tid().map_err(failed("alloc_tid"))?;
        let generation = device.generations.of(tid, device.arena);
        let generation = generation.inspect_err(|_| device.control.free_tid(tid))?;
        let command = TidCommand {
            tid,
            // A fast region has no valid key until it is mapped, so it spends none here.
            generation: generation.get().wrapping_add(contents.is_some().into()),
            pd,
            fast_register: contents.is_none(),
            access,
            address: span.address,
            length: span.length,
            page_size_log: span.page_size.trailing_zeros() as u8,
            page_list: list.address(),
            two_level: list.is_two_level(),
            table_size_log: list.table_size_log(),
        };
        // SAFETY: from here on the list and the memory are freed only after `deregister_tid`.
        if let Err(cause) = unsafe { device.control.register_tid(&command) } {
            device.control.free_tid(tid);
            return Err(failed("register_tid")(cause));
        }
        log!(debug, "registered {:?}", command);
        generation.set(command.generation);
        Ok(Self {
            device,
            key: tid << u8::BITS | u32::from(command.generation),
            generation,
            before_map: command.generation,
            address: span.address,
            list: ManuallyDrop::new(list),
            memory: ManuallyDrop::new(memory),
        })
    }

    fn set_generation(&mut self, generation: u8) {
        self.generation.set(generation);
        self.key = self.key & !u32::from(u8::MAX) | u32::from(generation);
    }

    /// Takes the region from the card, and returns its memory.
    #[doc(alias = "ibv_dereg_mr")]
    pub fn destroy(self) -> Result<M, Refused<Self, C::Error>> {
        let (control, tid) = (&self.device.control, self.key >> u8::BITS);
        let region = Refused::unless(self, |_| {
            control
                .deregister_tid(tid)
                .map_err(failed("deregister_tid"))
        })?;
        control.free_tid(tid);
        drop(ManuallyDrop::into_inner(region.list));
        Ok(ManuallyDrop::into_inner(region.memory))
    }

    /// The key, which serves both as the local and as the remote one.
    #[doc(alias("lkey", "rkey"))]
    pub fn key(&self) -> u32 {
        self.key
    }

    /// The `length` bytes at `offset`, for a local request. The card checks the bounds.
    pub fn sge(&self, offset: u64, length: u32) -> Sge {
        Sge {
            address: self.address.wrapping_add(offset),
            length,
            key: self.key,
        }
    }

    /// The place at `offset`, for the peer's requests.
    pub fn remote(&self, offset: u64) -> Remote {
        Remote {
            address: self.address.wrapping_add(offset),
            key: self.key,
        }
    }
}

impl<C: ControlPlane> Region<'_, C> {
    /// See [`Buffer::read`].
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<(), MemoryError> {
        self.memory.read(offset, bytes)
    }

    /// See [`Buffer::write`].
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), MemoryError> {
        self.memory.write(offset, bytes)
    }
}

/// A region that requests on a send queue register and invalidate, with no
/// control command. Its key and addresses are those of the last [`map`](Self::map).
#[must_use = "a region that is dropped keeps its key and its page list"]
#[doc(alias = "FRWR")]
pub struct FastRegion<'a, C: ControlPlane>(Region<'a, C, ()>);

describe!(FastRegion<>, key: key);

impl<C: ControlPlane> FastRegion<'_, C> {
    /// Lists `pages` under a new key, and returns the request that makes that key
    /// valid. Give it to [`Qp::stage_key`](crate::Qp::stage_key).
    ///
    /// The region goes through all 256 keys of its slot in turn. A request that is
    /// never published spends its key too, unless you [undo](Self::undo_map) it.
    ///
    /// # Safety
    ///
    /// The card is not using the list: the last registration was never posted, or
    /// its invalidation has completed.
    pub unsafe fn map(
        &mut self,
        id: u64,
        span: Span,
        pages: impl IntoIterator<Item = BusAddress>,
        access: Access,
    ) -> Result<KeyRequest, MemoryError> {
        let region = &mut self.0;
        // First, so that undoing a call that has failed takes nothing back.
        region.before_map = region.key as u8;
        let platform = &region.device.platform;
        region
            .list
            .fill(platform, pages, span.pages()?, span.page_size)?;
        region.set_generation(region.before_map.wrapping_add(1));
        region.address = span.address;
        let registration = FastRegistration {
            address: span.address,
            length: span.length,
            page_list: region.list.address().0,
            page_size: span.page_size,
            access: access.to_control(),
        };
        Ok(KeyRequest::fast_register(id, region.key, registration))
    }

    /// Takes back the key of the last [`map`](Self::map), whose request was refused
    /// or [discarded](crate::Qp::discard_sends) and will not be staged again.
    /// The next `map` then uses that key, and no stale one comes round early.
    pub fn undo_map(&mut self) {
        self.0.set_generation(self.0.before_map);
    }

    /// The request that makes the key invalid again.
    pub fn invalidate(&self, id: u64) -> KeyRequest {
        KeyRequest::invalidate(id, self.key)
    }

    /// Takes the key from the card, whether it is valid or not.
    pub fn destroy(self) -> Result<(), Refused<Self, C::Error>> {
        self.0
            .destroy()
            .map_err(|Refused { object, error }| Refused {
                object: Self(object),
                error,
            })
    }
}

impl<'a, C: ControlPlane> Deref for FastRegion<'a, C> {
    type Target = Region<'a, C, ()>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
