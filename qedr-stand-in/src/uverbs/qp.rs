//! Creates and destroys queue pairs.

use qedr_hsi::doorbell_offset;
use qedr_hsi::limits::MAX_QUEUE_DEPTH;
use qedr_model::{QpId, QpKind, QpParams, Queue, Receives};
use qedr_uverbs_abi::qedr::{CreateQpUreq, CreateQpUresp};
use qedr_uverbs_abi::{
    CreateQp, CreateQpResp, DestroyQp, DestroyQpResp, ExCreateQp, ExCreateQpResp, qp_state, qp_type,
};
use rustix::io::{Errno, Result};

use super::call::Call;
use super::device::{MAX_INLINE, MAX_QPS, MAX_SGES};
use crate::errno::{refused, require};
use crate::kernel::Kernel;
use crate::kernel::objects::{Context, Object, Qp, QpObject};

pub fn has_send_queue(request: &ExCreateQp) -> bool {
    request.qp_type != qp_type::XRC_TGT
}

pub fn has_receive_queue(request: &ExCreateQp) -> bool {
    request.qp_type == qp_type::RC && request.is_srq == 0
}

pub fn create(call: &Call<'_>, request: CreateQp) -> Result<CreateQpResp> {
    let request = ExCreateQp {
        user_handle: request.user_handle,
        pd_handle: request.pd_handle,
        send_cq_handle: request.send_cq_handle,
        recv_cq_handle: request.recv_cq_handle,
        srq_handle: request.srq_handle,
        max_send_wr: request.max_send_wr,
        max_recv_wr: request.max_recv_wr,
        max_send_sge: request.max_send_sge,
        max_recv_sge: request.max_recv_sge,
        max_inline_data: request.max_inline_data,
        sq_sig_all: request.sq_sig_all,
        qp_type: request.qp_type,
        is_srq: request.is_srq,
        ..Default::default()
    };
    Ok(create_extended(call, request)?.base)
}

pub fn create_extended(call: &Call<'_>, mut request: ExCreateQp) -> Result<ExCreateQpResp> {
    if request.qp_type == qp_type::XRC_INI {
        (request.max_recv_wr, request.max_recv_sge) = (0, 0);
    }
    check(&request)?;
    // An XRC receive QP gets no driver data, in either direction.
    let mut rings = CreateQpUreq::default();
    if has_send_queue(&request) {
        rings = call.driver_request();
        call.caller.pin(rings.sq_addr, rings.sq_len, false)?;
    }
    if has_receive_queue(&request) {
        call.caller.pin(rings.rq_addr, rings.rq_len, false)?;
    }

    let mut kernel = call.kernel()?;
    require(kernel.qps.len() < MAX_QPS as usize, Errno::NOMEM)?;
    let kind = kind(&mut kernel, call, &request, &rings)?;
    let cqe_handle = u64::from(rings.qp_handle_hi) << u32::BITS | u64::from(rings.qp_handle_lo);
    let mut params = QpParams::new(kind, cqe_handle);
    params.signal_all = request.sq_sig_all != 0;
    let id = kernel.card.create_qp(&params).map_err(refused)?;
    let xrcd = match kind {
        QpKind::XrcTarget { xrcd } => Some(xrcd),
        _ => None,
    };
    let qp = Qp {
        created_as: request,
        xrcd,
        references: 1,
        state: qp_state::RESET,
        path: Default::default(),
        timeout: 0,
    };
    kernel.qps.insert(id, qp);
    let object = Object::Qp(QpObject {
        id,
        xrcd_handle: xrcd.and(Some(request.pd_handle)),
    });
    let qp_handle = kernel.adopt(call.file, object, request.user_handle)?.number;
    if has_send_queue(&request) {
        call.driver_respond(&doorbells(
            &mut kernel,
            call.file,
            id,
            has_receive_queue(&request),
        )?)?;
    }
    let base = CreateQpResp {
        qp_handle,
        qpn: id.number(),
        max_send_wr: request.max_send_wr,
        max_recv_wr: request.max_recv_wr,
        max_send_sge: request.max_send_sge,
        max_recv_sge: request.max_recv_sge,
        max_inline_data: request.max_inline_data,
        reserved: 0,
    };
    Ok(ExCreateQpResp {
        base,
        comp_mask: 0,
        response_length: call.response_length::<ExCreateQpResp>(),
    })
}

/// Like qedr, this leaves `max_recv_wr` unchecked.
fn check(request: &ExCreateQp) -> Result<()> {
    require(
        request.comp_mask == 0 && request.reserved == 0,
        Errno::INVAL,
    )?;
    match request.qp_type {
        qp_type::RC | qp_type::XRC_INI | qp_type::XRC_TGT => {}
        qp_type::UC | qp_type::UD | qp_type::RAW_PACKET => return Err(Errno::OPNOTSUPP),
        _ => return Err(Errno::INVAL),
    }
    require(request.create_flags == 0, Errno::OPNOTSUPP)?;
    let fits = request.max_send_wr <= MAX_QUEUE_DEPTH
        && request.max_inline_data <= MAX_INLINE
        && request.max_send_sge.max(request.max_recv_sge) <= MAX_SGES;
    require(fits, Errno::INVAL)
}

fn kind(
    kernel: &mut Kernel,
    call: &Call<'_>,
    request: &ExCreateQp,
    rings: &CreateQpUreq,
) -> Result<QpKind> {
    let context = kernel.context(call.file)?;
    if request.qp_type == qp_type::XRC_TGT {
        let xrcd = *context.xrcd(request.pd_handle).map_err(|_| Errno::INVAL)?;
        return Ok(QpKind::XrcTarget { xrcd });
    }
    let (pd, send_cq) = (
        *context.pd(request.pd_handle)?,
        *context.cq(request.send_cq_handle)?,
    );
    let send_ring = kernel.ring(call.file, call.caller, rings.sq_addr, rings.sq_len)?;
    if request.qp_type == qp_type::XRC_INI {
        return Ok(QpKind::XrcInitiator {
            pd,
            send_ring,
            send_cq,
        });
    }
    let receives = if has_receive_queue(request) {
        Receives::Own(kernel.ring(call.file, call.caller, rings.rq_addr, rings.rq_len)?)
    } else {
        let srq = kernel.context(call.file)?.srq(request.srq_handle)?;
        require(srq.xrcd_handle.is_none(), Errno::INVAL)?;
        Receives::Shared(srq.id)
    };
    let receive_cq = *kernel.context(call.file)?.cq(request.recv_cq_handle)?;
    Ok(QpKind::Rc {
        pd,
        send_ring,
        send_cq,
        receives,
        receive_cq,
    })
}

fn doorbells(kernel: &mut Kernel, file: u64, id: QpId, receives: bool) -> Result<CreateQpUresp> {
    let records = &mut kernel.card.bus_mut().records;
    let mut response = CreateQpUresp {
        qp_id: id.number(),
        atomic_supported: 1,
        sq_db_offset: doorbell_offset::SQ,
        sq_icid: id.send_icid(),
        sq_db_rec_addr: records.add(Queue::Send(id), file)?,
        ..Default::default()
    };
    if receives {
        response.rq_db_offset = doorbell_offset::ROCE_RQ;
        response.rq_icid = id.receive_icid();
        response.rq_db_rec_addr = records.add(Queue::Receive(id), file)?;
    }
    Ok(response)
}

pub fn destroy(call: &Call<'_>, request: DestroyQp) -> Result<DestroyQpResp> {
    let events_reported = call.destroy(request.qp_handle, Context::qp)?.async_events;
    Ok(DestroyQpResp { events_reported })
}
