//! The steps of a handshake, and of a disconnection.

use qedr_cm::{Error, Id, Params, RejectReason, Route, State};
use qedr_uverbs_abi::cm::{Accept, ConnParam, Connect, Disconnect, Notify, Reject};
use qedr_uverbs_abi::event;
use rustix::io::{Errno, Result};

use super::addresses;
use super::call::{Call, refused};
use crate::errno::require;
use crate::kernel::cm::{Connections, Stage};

const QP_NUMBER_MASK: u32 = 0xff_ffff;
/// The one other reason that a program may give: it dislikes the peer's vendor options.
const VENDOR_OPTION_NOT_SUPPORTED: RejectReason = RejectReason(35);

pub fn connect(call: &Call<'_>, request: Connect) -> Result<()> {
    require(request.conn_param.valid != 0, Errno::INVAL)?;
    let mut connections = call.connections()?;
    let Stage::Routed(route) = connections.id(call.channel, request.id)?.stage else {
        return Err(Errno::INVAL);
    };
    let (params, private_data) = terms(&request.conn_param);
    let named = named_for_the_listener(&connections, route);
    let handle = connections.manager.connect(named, params, private_data);
    connections.advance(
        request.id,
        Stage::Connected(route, handle.map_err(refused)?),
    );
    let id = connections.id(call.channel, request.id)?;
    id.responder_resources = params.responder_resources;
    connections.expect_datagrams();
    Ok(())
}

pub fn accept(call: &Call<'_>, request: Accept) -> Result<()> {
    let mut connections = call.connections()?;
    let handle = connection(&mut connections, call.channel, request.id)?;
    let is_request = request.conn_param.valid != 0;
    let (params, private_data) = terms(&request.conn_param);
    let manager = &mut connections.manager;
    let accepted = if is_request {
        manager.accept(handle, params, private_data)
    } else {
        manager.establish(handle)
    };
    if let Err(error) = accepted {
        // As on Linux, the peer is not left waiting. One that has gone needs no rejection.
        let _ = manager.reject(handle, RejectReason::CONSUMER_DEFINED, &[]);
        return Err(refused(error));
    }
    if is_request {
        connections.id(call.channel, request.id)?.uid = request.uid;
    }
    Ok(())
}

pub fn reject(call: &Call<'_>, request: Reject) -> Result<()> {
    let reason = match RejectReason(request.reason.into()) {
        RejectReason(0) => RejectReason::CONSUMER_DEFINED,
        reason @ (RejectReason::CONSUMER_DEFINED | VENDOR_OPTION_NOT_SUPPORTED) => reason,
        _ => return Err(Errno::INVAL),
    };
    let mut connections = call.connections()?;
    let handle = connection(&mut connections, call.channel, request.id)?;
    let private_data = &request.private_data[..request.private_data_len.into()];
    let rejected = connections.manager.reject(handle, reason, private_data);
    rejected.map_err(refused)
}

pub fn disconnect(call: &Call<'_>, request: Disconnect) -> Result<()> {
    let mut connections = call.connections()?;
    let handle = connection(&mut connections, call.channel, request.id)?;
    // During the handshake Linux does nothing, and reports success.
    let _ = connections.manager.disconnect(handle);
    Ok(())
}

pub fn notify(call: &Call<'_>, request: Notify) -> Result<()> {
    let mut connections = call.connections()?;
    let handle = connection(&mut connections, call.channel, request.id)?;
    require(request.event == event::COMM_EST, Errno::INVAL)?;
    match connections.manager.notify(handle) {
        Err(Error::WrongState(State::Established)) => Err(Errno::ISCONN),
        result => result.map_err(refused),
    }
}

/// The manager's name for a connection that is about to change.
fn connection(connections: &mut Connections, channel: u64, number: u32) -> Result<Id> {
    let Stage::Connected(_, handle) = connections.id(channel, number)?.stage else {
        return Err(Errno::INVAL);
    };
    connections.expect_datagrams();
    Ok(handle)
}

fn terms(conn: &ConnParam) -> (Params, &[u8]) {
    let mut params = Params::new(conn.qp_num & QP_NUMBER_MASK);
    params.responder_resources = conn.responder_resources;
    params.initiator_depth = conn.initiator_depth;
    (params.retry_count, params.rnr_retry_count) = (conn.retry_count, conn.rnr_retry_count);
    (params.flow_control, params.srq) = (conn.flow_control != 0, conn.srq != 0);
    (params, &conn.private_data[..conn.private_data_len.into()])
}

/// The route with the addresses that its request will carry.
///
/// A peer knows this run only by its card's address. Within the run the card has many names, so a
/// request that no listener takes under the program's own goes to one that has the port.
fn named_for_the_listener(connections: &Connections, mut route: Route) -> Route {
    if route.remote_gid != route.local_gid {
        route.local.set_ip(route.local_gid);
        route.remote.set_ip(route.remote_gid);
        return route;
    }
    let holders = connections.holders(route.port_space, route.remote.port());
    let listeners = holders.filter_map(|(_, other)| match other.stage {
        Stage::Listening(address, _) => Some(other.service(address)),
        _ => None,
    });
    let best = listeners.max_by_key(|service| service.covers(route.remote.ip()));
    if let Some(service) = best.filter(|service| !service.covers(route.remote.ip())) {
        let name = addresses::specific(service.address.ip());
        route.remote.set_ip(name);
        if route.local.is_ipv4() != name.is_ipv4() {
            route.local.set_ip(name);
        }
    }
    route
}
