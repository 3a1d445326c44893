//! Shared receive queues.

use qedr_hsi::SrqProducers;
use qedr_hsi::limits::MAX_QUEUE_DEPTH;
use qedr_model::SrqParams;
use qedr_uverbs_abi::qedr::{CreateSrqUreq, CreateSrqUresp};
use qedr_uverbs_abi::{
    CreateSrq, CreateSrqResp, CreateXsrq, DestroySrq, DestroySrqResp, ModifySrq, QuerySrq,
    QuerySrqResp, srq_attr, srq_type,
};
use rustix::io::{Errno, Result};

use super::call::Call;
use super::device::MAX_SGES;
use crate::errno::{refused, require};
use crate::kernel::objects::{Context, Object, SrqObject};

const PRODUCERS_SIZE: u64 = size_of::<SrqProducers>() as u64;

pub fn create_basic(call: &Call<'_>, request: CreateSrq) -> Result<CreateSrqResp> {
    let CreateSrq {
        user_handle,
        pd_handle,
        max_wr,
        max_sge,
        ..
    } = request;
    let srq_type = srq_type::BASIC;
    create(
        call,
        CreateXsrq {
            user_handle,
            srq_type,
            pd_handle,
            max_wr,
            max_sge,
            ..Default::default()
        },
    )
}

/// Like qedr, this checks no SGE count and ignores the limit.
pub fn create(call: &Call<'_>, request: CreateXsrq) -> Result<CreateSrqResp> {
    let CreateXsrq {
        max_wr, max_sge, ..
    } = request;
    let is_xrc = request.srq_type == srq_type::XRC;
    require(
        is_xrc || request.srq_type == srq_type::BASIC,
        Errno::OPNOTSUPP,
    )?;
    require(max_wr <= MAX_QUEUE_DEPTH, Errno::INVAL)?;
    let CreateSrqUreq {
        prod_pair_addr,
        srq_addr,
        srq_len,
    } = call.driver_request();
    for (address, len) in [(srq_addr, srq_len), (prod_pair_addr, PRODUCERS_SIZE)] {
        call.caller
            .pin(address, len, false)
            .map_err(|_| Errno::FAULT)?;
    }

    let mut kernel = call.kernel()?;
    let ring = kernel.ring(call.file, call.caller, srq_addr, srq_len)?;
    let producers = kernel.bus_address(call.file, call.caller, prod_pair_addr, PRODUCERS_SIZE)?;
    let context = kernel.context(call.file)?;
    let mut params = SrqParams::new(*context.pd(request.pd_handle)?, ring, producers);
    if is_xrc {
        let xrcd = *context
            .xrcd(request.xrcd_handle)
            .map_err(|_| Errno::INVAL)?;
        params.xrc = Some((xrcd, *context.cq(request.cq_handle)?));
    }
    // qedr says EFAULT even when the card has no SRQ left, which would blame the program.
    let id = kernel.card.create_srq(&params).map_err(refused)?;
    let srq = SrqObject {
        id,
        xrcd_handle: is_xrc.then_some(request.xrcd_handle),
        max_wr,
        limit: 0,
    };
    let srq_handle = kernel
        .adopt(call.file, Object::Srq(srq), request.user_handle)?
        .number;
    call.driver_respond(&CreateSrqUresp {
        srq_id: id.0,
        ..Default::default()
    })?;
    Ok(CreateSrqResp {
        srq_handle,
        max_wr,
        max_sge,
        srqn: 0,
    })
}

pub fn modify(call: &Call<'_>, request: ModifySrq) -> Result<()> {
    let mut kernel = call.kernel()?;
    let srq = *kernel.context(call.file)?.srq(request.srq_handle)?;
    require(request.attr_mask & srq_attr::MAX_WR == 0, Errno::INVAL)?;
    if request.attr_mask & srq_attr::LIMIT != 0 {
        require(request.srq_limit < srq.max_wr, Errno::INVAL)?;
        kernel
            .card
            .modify_srq(srq.id, request.srq_limit)
            .map_err(refused)?;
    }
    kernel.context(call.file)?.srq(request.srq_handle)?.limit = request.srq_limit;
    Ok(())
}

/// qedr answers with the device's maxima, and the last limit set even after it has been reached.
pub fn query(call: &Call<'_>, request: QuerySrq) -> Result<QuerySrqResp> {
    let srq_limit = call
        .kernel()?
        .context(call.file)?
        .srq(request.srq_handle)?
        .limit;
    Ok(QuerySrqResp {
        max_wr: MAX_QUEUE_DEPTH,
        max_sge: MAX_SGES,
        srq_limit,
        reserved: 0,
    })
}

pub fn destroy(call: &Call<'_>, request: DestroySrq) -> Result<DestroySrqResp> {
    let events_reported = call.destroy(request.srq_handle, Context::srq)?.async_events;
    Ok(DestroySrqResp { events_reported })
}
