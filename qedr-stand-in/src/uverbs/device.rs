//! The context, and what the device and its port say of themselves.
//!
//! The limits are those that Linux reports for a FastLinQ 41000, its zeros included.

use qedr_hsi::limits::{self, MAX_CQ_DEPTH, MAX_QUEUE_DEPTH};
use qedr_model::{MAX_OUTSTANDING_READS, Resource};
use qedr_uverbs_abi::qedr::{AllocUcontextReq, AllocUcontextResp, context_flags};
use qedr_uverbs_abi::{
    ExQueryDevice, GetContext, GetContextResp, QueryDevice, QueryDeviceResp, QueryPort,
    QueryPortResp, atomic_cap, device_cap, link_layer, mtu, port_cap, port_state,
};
use rustix::io::{Errno, Result};
use zerocopy::{Immutable, IntoBytes};

use super::call::Call;
use crate::card::{DEVICE_ID, GID_TABLE_LEN, PORT, Records, VENDOR_ID};
use crate::errno::require;
use crate::kernel::Service;
use crate::kernel::events::Kind;
use crate::kernel::objects::Context;

pub const MAX_QPS: u32 = 8568;
pub const MAX_CQS: u32 = 2 * MAX_QPS;
pub const MAX_SGES: u32 = limits::MAX_SGES as u32;
pub const MAX_INLINE: u32 = limits::ROCE_MAX_INLINE as u32;
pub const COMPLETION_VECTORS: u32 = 2;
/// qedr's `sges_per_send_wr` counts the ring elements of the largest request.
const MAX_SEND_ELEMENTS: u32 = limits::MAX_WQE_ELEMENTS as u32;
const MAX_REGION: u64 = 1 << 40;
/// Every size from 4 KiB to 2 GiB.
const PAGE_SIZES: u64 = 0xffff_f000;
/// 8.37.7.0, a byte for each part.
const FIRMWARE: u64 = 0x0825_0700;
/// InfiniBand's codes for one lane at 25 Gb/s, and for a link that is up.
const LINK_WIDTH_1X: u8 = 1;
const LINK_SPEED_EDR: u8 = 32;
const LINK_UP: u8 = 5;
const EIGHT_VIRTUAL_LANES: u8 = 4;

/// The part of `ib_uverbs_ex_query_device_resp` that qedr has anything to put in.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct Extended {
    base: QueryDeviceResp,
    comp_mask: u32,
    response_length: u32,
}

pub fn get_context(call: &Call<'_>, _: GetContext) -> Result<GetContextResp> {
    let provider = call.caller.provider()?;
    let mut kernel = call.engine.lock();
    require(kernel.file(call.file)?.context.is_none(), Errno::INVAL)?;
    if let Some(other) = provider.filter(|&provider| provider != kernel.provider) {
        kernel.service = Service::Usurped(other);
        return Err(Errno::NODEV);
    }
    if call.driver_request::<AllocUcontextReq>().context_flags & context_flags::ALLOC_UCTX_DB_REC
        == 0
    {
        report!("this driver keeps no doorbell records, so the card could not see its doorbells");
        return Err(Errno::OPNOTSUPP);
    }
    if kernel.service == Service::Unused {
        kernel.service = Service::AsAsked;
    }
    // No DPM is offered: in plain memory, its bursts would be lost.
    call.driver_respond(&AllocUcontextResp {
        db_pa: Records::DOORBELL_PAGE,
        db_size: rustix::param::page_size() as u32,
        max_send_wr: MAX_QUEUE_DEPTH,
        max_recv_wr: MAX_QUEUE_DEPTH,
        max_srq_wr: MAX_QUEUE_DEPTH,
        sges_per_send_wr: MAX_SEND_ELEMENTS,
        sges_per_recv_wr: MAX_SGES,
        max_cqes: MAX_CQ_DEPTH,
        wids_enabled: 1,
        wid_count: 1,
        ..Default::default()
    })?;
    let (channel, reader) = kernel.events.open(call.file, Kind::Async)?;
    kernel.file(call.file)?.context = Some(Context::new(channel));
    drop(kernel);
    let async_fd = call.caller.install(reader)?;
    Ok(GetContextResp {
        async_fd,
        num_comp_vectors: COMPLETION_VECTORS,
    })
}

pub fn query(call: &Call<'_>, _: QueryDevice) -> Result<QueryDeviceResp> {
    let guid = call.kernel()?.port.guid().to_be();
    Ok(QueryDeviceResp {
        fw_ver: FIRMWARE,
        node_guid: guid,
        sys_image_guid: guid,
        max_mr_size: MAX_REGION,
        page_size_cap: PAGE_SIZES,
        vendor_id: VENDOR_ID,
        vendor_part_id: DEVICE_ID,
        max_qp: MAX_QPS,
        max_qp_wr: MAX_QUEUE_DEPTH,
        device_cap_flags: device_cap::CURR_QP_STATE_MOD
            | device_cap::RC_RNR_NAK_GEN
            | device_cap::MEM_MGT_EXTENSIONS
            | device_cap::XRC,
        max_sge: MAX_SGES,
        max_sge_rd: MAX_SGES,
        max_cq: MAX_CQS,
        max_cqe: MAX_CQ_DEPTH,
        // One slot is the reserved key's.
        max_mr: Resource::Tid.limit() - 1,
        max_pd: Resource::Pd.limit(),
        max_qp_rd_atom: MAX_OUTSTANDING_READS.into(),
        max_qp_init_rd_atom: MAX_OUTSTANDING_READS.into(),
        // A card says GLOB. Ours reads and then writes, which the program's CPU could come between.
        atomic_cap: atomic_cap::HCA,
        max_srq: Resource::Srq.limit(),
        max_srq_wr: MAX_QUEUE_DEPTH,
        max_pkeys: 1,
        phys_port_cnt: PORT,
        ..Default::default()
    })
}

pub fn query_extended(call: &Call<'_>, request: ExQueryDevice) -> Result<Extended> {
    require(request == ExQueryDevice::default(), Errno::INVAL)?;
    let base = query(call, QueryDevice::default())?;
    Ok(Extended {
        base,
        comp_mask: 0,
        response_length: call.response_length::<Extended>(),
    })
}

pub fn query_port(call: &Call<'_>, request: QueryPort) -> Result<QueryPortResp> {
    require(request.port_num == PORT, Errno::INVAL)?;
    Ok(QueryPortResp {
        port_cap_flags: port_cap::IP_BASED_GIDS,
        max_msg_sz: limits::MAX_MESSAGE_SIZE,
        gid_tbl_len: GID_TABLE_LEN,
        pkey_tbl_len: 1,
        state: port_state::ACTIVE,
        max_mtu: mtu::MTU_4096,
        active_mtu: call.kernel()?.port.mtu(),
        max_vl_num: EIGHT_VIRTUAL_LANES,
        active_width: LINK_WIDTH_1X,
        active_speed: LINK_SPEED_EDR,
        phys_state: LINK_UP,
        link_layer: link_layer::ETHERNET,
        ..Default::default()
    })
}
