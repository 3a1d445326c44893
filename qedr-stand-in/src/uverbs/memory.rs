//! Protection domains and memory regions.

use qedr_model::{Access, Mapping, RegionParams};
use qedr_uverbs_abi::qedr::AllocPdUresp;
use qedr_uverbs_abi::{AllocPd, AllocPdResp, DeallocPd, DeregMr, RegMr, RegMrResp, access};
use rustix::io::{Errno, Result};

use super::call::Call;
use crate::errno::{refused, require};
use crate::kernel::objects::{Context, Object};

const REMOTE_CHANGES: u32 = access::REMOTE_WRITE | access::REMOTE_ATOMIC;
const REMOTE: u32 = REMOTE_CHANGES | access::REMOTE_READ;
const WRITABLE: u32 = access::LOCAL_WRITE | access::MW_BIND;
/// `ON_DEMAND` is missing, since the card has no paging.
const KNOWN: u32 =
    REMOTE | WRITABLE | access::ZERO_BASED | access::HUGETLB | access::OPTIONAL_RANGE;

pub fn alloc_pd(call: &Call<'_>, _: AllocPd) -> Result<AllocPdResp> {
    let mut kernel = call.kernel()?;
    let pd = kernel.card.alloc_pd().map_err(refused)?;
    let pd_handle = kernel.adopt(call.file, Object::Pd(pd), 0)?.number;
    call.driver_respond(&AllocPdUresp {
        pd_id: pd.0.into(),
        reserved: 0,
    })?;
    Ok(AllocPdResp { pd_handle })
}

pub fn dealloc_pd(call: &Call<'_>, request: DeallocPd) -> Result<()> {
    call.destroy(request.pd_handle, Context::pd).map(drop)
}

pub fn register(call: &Call<'_>, request: RegMr) -> Result<RegMrResp> {
    let RegMr {
        start,
        length,
        hca_va: iova,
        access_flags: flags,
        ..
    } = request;
    let page = rustix::param::page_size() as u64;
    require(
        start % page == iova % page && flags & !KNOWN == 0,
        Errno::INVAL,
    )?;
    require(
        flags & REMOTE_CHANGES == 0 || flags & access::LOCAL_WRITE != 0,
        Errno::INVAL,
    )?;
    let pinned = call.caller.pin(start, length, flags & WRITABLE != 0);

    let mut kernel = call.kernel()?;
    let pd = *kernel.context(call.file)?.pd(request.pd_handle)?;
    pinned.map_err(|_| Errno::FAULT)?;
    let mapping = Mapping::Contiguous {
        address: kernel.bus_address(call.file, call.caller, start, length)?,
    };
    let region = RegionParams::new(pd, iova, length, mapping, Access::from_verbs(flags));
    let tid = kernel.card.alloc_tid().map_err(refused)?;
    let lkey = kernel
        .card
        .register_tid(tid, &region)
        .or_else(|error| kernel.card.free_tid(tid).and(Err(error)).map_err(refused))?;
    Ok(RegMrResp {
        mr_handle: kernel.adopt(call.file, Object::Mr(tid), 0)?.number,
        lkey,
        rkey: if flags & REMOTE == 0 { 0 } else { lkey },
    })
}

pub fn deregister(call: &Call<'_>, request: DeregMr) -> Result<()> {
    call.destroy(request.mr_handle, Context::mr).map(drop)
}
