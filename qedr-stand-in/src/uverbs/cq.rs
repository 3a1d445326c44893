//! Completion queues and their channels.

use qedr_hsi::doorbell_offset;
use qedr_hsi::limits::{CQE_SIZE, MAX_CQ_DEPTH};
use qedr_model::{CqParams, Queue};
use qedr_uverbs_abi::qedr::{CreateCqUreq, CreateCqUresp};
use qedr_uverbs_abi::{
    CreateCompChannel, CreateCompChannelResp, CreateCq, CreateCqResp, DestroyCq, DestroyCqResp,
    ExCreateCq, ExCreateCqResp,
};
use rustix::io::{Errno, Result};

use super::call::Call;
use super::device::{COMPLETION_VECTORS, MAX_CQS};
use crate::errno::require;
use crate::kernel::events::{Kind, Source};
use crate::kernel::objects::{Context, Object};

pub fn create_channel(call: &Call<'_>, _: CreateCompChannel) -> Result<CreateCompChannelResp> {
    let (_, reader) = call.kernel()?.events.open(call.file, Kind::Completion)?;
    Ok(CreateCompChannelResp {
        fd: call.caller.install(reader)?,
    })
}

pub fn create(call: &Call<'_>, request: CreateCq) -> Result<CreateCqResp> {
    let CreateCq {
        user_handle,
        cqe,
        comp_vector,
        comp_channel,
        ..
    } = request;
    let request = ExCreateCq {
        user_handle,
        cqe,
        comp_vector,
        comp_channel,
        ..Default::default()
    };
    Ok(create_extended(call, request)?.base)
}

pub fn create_extended(call: &Call<'_>, request: ExCreateCq) -> Result<ExCreateCqResp> {
    require(
        request.comp_mask == 0 && request.reserved == 0,
        Errno::INVAL,
    )?;
    require(request.comp_vector < COMPLETION_VECTORS, Errno::INVAL)?;
    let channel = u32::try_from(request.comp_channel).ok();
    let channel = channel.map(|fd| call.caller.fetch(fd)).transpose()?;
    require(request.flags == 0, Errno::OPNOTSUPP)?;
    require(request.cqe <= MAX_CQ_DEPTH, Errno::INVAL)?;
    // Whatever goes wrong from here on, qedr says EINVAL.
    let CreateCqUreq { addr, len } = call.driver_request();
    require(len > 0, Errno::INVAL)?;
    call.caller.pin(addr, len, true).map_err(|_| Errno::INVAL)?;

    let mut kernel = call.kernel()?;
    let channel = channel
        .map(|fd| kernel.events.completion_channel(call.file, &fd))
        .transpose()?;
    require(kernel.cqs < MAX_CQS, Errno::INVAL)?;
    let ring = kernel
        .ring(call.file, call.caller, addr, len)
        .map_err(|_| Errno::INVAL)?;
    let cq = kernel
        .card
        .create_cq(&CqParams::new(ring, 0))
        .map_err(|_| Errno::INVAL)?;
    kernel.cqs += 1;
    let handle = kernel.adopt(call.file, Object::Cq(cq), request.user_handle)?;
    if let Some(channel) = channel {
        kernel
            .events
            .listen(Source::Completion(cq), handle, channel, request.user_handle);
    }
    call.driver_respond(&CreateCqUresp {
        db_offset: doorbell_offset::CQ,
        icid: cq.0,
        reserved: 0,
        db_rec_addr: kernel
            .card
            .bus_mut()
            .records
            .add(Queue::Completion(cq), call.file)?,
    })?;
    let entries_per_page = (rustix::param::page_size() / CQE_SIZE) as u32;
    let cqe = (request.cqe + 1)
        .next_multiple_of(entries_per_page)
        .min(MAX_CQ_DEPTH);
    Ok(ExCreateCqResp {
        base: CreateCqResp {
            cq_handle: handle.number,
            cqe,
        },
        comp_mask: 0,
        response_length: call.response_length::<ExCreateCqResp>(),
    })
}

pub fn destroy(call: &Call<'_>, request: DestroyCq) -> Result<DestroyCqResp> {
    let reported = call.destroy(request.cq_handle, Context::cq)?;
    Ok(DestroyCqResp {
        comp_events_reported: reported.completion_events,
        async_events_reported: reported.async_events,
    })
}
