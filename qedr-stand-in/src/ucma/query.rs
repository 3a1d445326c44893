//! Tells a program an id's route, and how to set up its QP.

use std::mem::offset_of;
use std::net::IpAddr;

use qedr_cm::{Id, Route, State};
use qedr_uverbs_abi::cm::{
    AhAttr, GlobalRoute, InitQpAttr, PathRecord, QpAttr, QueryRoute, QueryRouteResp,
};
use qedr_uverbs_abi::qp_type::{XRC_INI, XRC_TGT};
use qedr_uverbs_abi::{access, qp_attr, qp_state};
use rustix::io::{Errno, Result};

use super::call::{Call, refused};
use crate::card::{PORT, gid, mtu_code};
use crate::errno::require;
use crate::kernel::cm::{CmId, Connections, Stage};

const DEFAULT_PARTITION: u16 = 0xffff;
/// The selector that says that a path has exactly the value given.
const EXACTLY: u8 = 2;
const INIT_MASK: u32 = qp_attr::STATE | qp_attr::PKEY_INDEX | qp_attr::PORT | qp_attr::ACCESS_FLAGS;

pub fn route(call: &Call<'_>, request: QueryRoute) -> Result<()> {
    const WITHOUT_INDEX: usize = offset_of!(QueryRouteResp, ibdev_index);
    call.require_room(WITHOUT_INDEX)?;
    let id = *call.connections()?.id(call.channel, request.id)?;
    let mut response = QueryRouteResp::default();
    if let Some(local) = id.local() {
        response.src_addr = local.into();
        response.dst_addr.sin6_family = response.src_addr.sin6_family;
    }
    if id.has_device() {
        response.node_guid = call.engine.lock().port.guid().to_be();
        response.port_num = PORT;
        response.ib_route[0].sgid = octets(call.engine.address);
        response.ib_route[0].pkey = DEFAULT_PARTITION;
    }
    match id.stage {
        Stage::Resolved(_, remote, gid) => {
            response.dst_addr = remote.into();
            response.ib_route[0].dgid = octets(gid);
        }
        Stage::Routed(route) | Stage::Connected(route, _) => {
            response.dst_addr = route.remote.into();
            (response.ib_route[0], response.num_paths) = (path(&route), 1);
        }
        _ => {}
    }
    call.respond(request.response, &response)
}

fn octets(address: IpAddr) -> [u8; 16] {
    gid(address).octets()
}

fn path(route: &Route) -> PathRecord {
    PathRecord {
        dgid: octets(route.remote_gid),
        sgid: octets(route.local_gid),
        flow_label: route.flow_label.to_be(),
        reversible: 1,
        mtu: mtu_code(route.mtu).into(),
        pkey: DEFAULT_PARTITION,
        hop_limit: route.hop_limit,
        traffic_class: route.traffic_class,
        mtu_selector: EXACTLY,
        rate_selector: EXACTLY,
        packet_life_time_selector: EXACTLY,
        packet_life_time: route.ack_timeout - 1,
        ..PathRecord::default()
    }
}

pub fn qp_attributes(call: &Call<'_>, request: InitQpAttr) -> Result<()> {
    call.require_room(size_of::<QpAttr>())?;
    require(request.qp_state <= qp_state::ERR.into(), Errno::INVAL)?;
    let mut connections = call.connections()?;
    let id = *connections.id(call.channel, request.id)?;
    require(id.has_device(), Errno::INVAL)?;
    let mut attributes = match (id.stage, request.qp_state as u8) {
        (Stage::Connected(_, handle), qp_state::INIT) => {
            initial(rights(&connections, &id, handle)?)
        }
        (Stage::Connected(route, handle), qp_state::RTR) => {
            ready_to_receive(&id, &route, &agreed(&connections, handle)?)
        }
        (Stage::Connected(_, handle), qp_state::RTS) => {
            ready_to_send(&id, &agreed(&connections, handle)?)
        }
        (Stage::Connected(..) | Stage::Listening(..), _) => return Err(Errno::INVAL),
        _ => initial(0),
    };
    attributes.qp_state = request.qp_state;
    call.respond(request.response, &attributes)
}

fn agreed(connections: &Connections, handle: Id) -> Result<qedr_cm::QpAttributes> {
    connections.manager.qp_attributes(handle).map_err(refused)
}

fn rights(connections: &Connections, id: &CmId, handle: Id) -> Result<u32> {
    let responder_resources = match connections.manager.state(handle) {
        Ok(State::ReqSent) => id.responder_resources,
        _ => agreed(connections, handle)?.responder_resources,
    };
    Ok(match responder_resources {
        0 => access::REMOTE_WRITE,
        _ => access::REMOTE_WRITE | access::REMOTE_READ | access::REMOTE_ATOMIC,
    })
}

fn initial(qp_access_flags: u32) -> QpAttr {
    QpAttr {
        qp_attr_mask: INIT_MASK,
        qp_access_flags,
        port_num: PORT,
        ..QpAttr::default()
    }
}

/// Ref: cm.c, `cm_init_qp_rtr_attr`.
fn ready_to_receive(id: &CmId, route: &Route, agreed: &qedr_cm::QpAttributes) -> QpAttr {
    use qp_attr::{AV, DEST_QPN, MAX_DEST_RD_ATOMIC, MIN_RNR_TIMER, PATH_MTU, RQ_PSN, STATE};
    let responder = match id.qp_type {
        XRC_INI => 0,
        _ => MAX_DEST_RD_ATOMIC | MIN_RNR_TIMER,
    };
    let grh = GlobalRoute {
        dgid: octets(route.remote_gid),
        flow_label: route.flow_label,
        hop_limit: route.hop_limit,
        traffic_class: route.traffic_class,
        ..GlobalRoute::default()
    };
    QpAttr {
        qp_attr_mask: STATE | AV | PATH_MTU | DEST_QPN | RQ_PSN | responder,
        ah_attr: AhAttr {
            grh,
            is_global: 1,
            port_num: PORT,
            ..AhAttr::default()
        },
        path_mtu: mtu_code(route.mtu).into(),
        dest_qp_num: agreed.dest_qp_num,
        rq_psn: agreed.rq_psn,
        max_dest_rd_atomic: agreed.responder_resources,
        ..QpAttr::default()
    }
}

/// Ref: cm.c, `cm_init_qp_rts_attr`.
fn ready_to_send(id: &CmId, agreed: &qedr_cm::QpAttributes) -> QpAttr {
    use qp_attr::{MAX_QP_RD_ATOMIC, RETRY_CNT, RNR_RETRY, SQ_PSN, STATE, TIMEOUT};
    let requester = match id.qp_type {
        XRC_TGT => 0,
        _ => RETRY_CNT | RNR_RETRY | MAX_QP_RD_ATOMIC,
    };
    QpAttr {
        qp_attr_mask: STATE | SQ_PSN | TIMEOUT | requester,
        sq_psn: agreed.sq_psn,
        timeout: id.ack_timeout.unwrap_or(agreed.ack_timeout),
        retry_cnt: agreed.retry_count,
        rnr_retry: agreed.rnr_retry_count,
        max_rd_atomic: agreed.initiator_depth,
        ..QpAttr::default()
    }
}
