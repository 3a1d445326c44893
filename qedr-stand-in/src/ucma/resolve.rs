//! Gives ids their addresses, ports and routes, and makes listeners of them.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use qedr_cm::Route;
use qedr_uverbs_abi::cm::{Address, BindIp, EventResp, Listen, ResolveIp, ResolveRoute, event};
use rustix::io::{Errno, Result};

use super::addresses;
use super::call::{Call, refused};
use crate::card::mtu_bytes;
use crate::errno::require;
use crate::kernel::cm::{CmId, Connections, Stage};

/// Linux's default for `net.rdma_ucm.max_backlog`.
const MAX_BACKLOG: u32 = 1024;
const MAX_ACK_TIMEOUT: u8 = 31;

pub fn bind(call: &Call<'_>, request: BindIp) -> Result<()> {
    let address = own_address(request.addr, call.engine.address)?;
    // A process that has died must not keep its port from the next.
    call.engine.lock().release_closed_files();
    let mut connections = call.connections()?;
    take_port(&mut connections, call.channel, request.id, address)?;
    // On Linux a loopback address has no device. libfabric binds to one, with no port, and looks
    // for an address that its peers can use only if it finds none.
    let is_probe = address.port() == 0
        && addresses::is_localhost(address.ip())
        && address.ip() != call.engine.address;
    connections.id(call.channel, request.id)?.defers_device = is_probe;
    Ok(())
}

pub fn listen(call: &Call<'_>, request: Listen) -> Result<()> {
    let (mut connections, number) = (call.connections()?, request.id);
    let id = *connections.id(call.channel, number)?;
    let address = match id.stage {
        Stage::Bound(address) => address,
        _ => {
            let anywhere = (Ipv4Addr::UNSPECIFIED, 0).into();
            take_port(&mut connections, call.channel, number, anywhere)?
        }
    };
    // A listener shares its port with nobody.
    let alone = CmId {
        reuses_address: false,
        ..id
    };
    check_port(&connections, number, &alone, address)?;
    let backlog = match request.backlog {
        backlog @ 1..MAX_BACKLOG => backlog,
        _ => MAX_BACKLOG,
    };
    let handle = connections.manager.listen(id.service(address), backlog);
    let stage = Stage::Listening(address, handle.map_err(refused)?);
    *connections.id(call.channel, number)? = alone;
    connections.advance(number, stage);
    connections.expect_datagrams();
    Ok(())
}

pub fn address(call: &Call<'_>, request: ResolveIp) -> Result<()> {
    let (card, number) = (call.engine.address, request.id);
    let mut remote = socket_address(request.dst_addr)?;
    remote.set_ip(addresses::specific(remote.ip()));
    let gid = addresses::destination(remote.ip(), card);
    let source = match request.src_addr.sin6_family {
        0 => Address {
            sin6_family: request.dst_addr.sin6_family,
            ..Address::default()
        },
        _ => request.src_addr,
    };
    let source = own_address(source, card);

    let mut connections = call.connections()?;
    let mut local = match connections.id(call.channel, number)?.stage {
        Stage::Bound(local) => local,
        _ => take_port(&mut connections, call.channel, number, source?)?,
    };
    require(local.is_ipv4() == remote.is_ipv4(), Errno::INVAL)?;
    let gid = gid?;
    if local.ip().is_unspecified() {
        local.set_ip(match card {
            _ if gid == card => remote.ip(),
            IpAddr::V4(card) if remote.is_ipv6() => card.to_ipv6_mapped().into(),
            _ => card,
        });
    }
    connections.advance(number, Stage::Resolved(local, remote, gid));
    announce(&mut connections, number, event::ADDR_RESOLVED);
    Ok(())
}

pub fn route(call: &Call<'_>, request: ResolveRoute) -> Result<()> {
    let mtu = mtu_bytes(call.engine.lock().port.mtu());
    let mut connections = call.connections()?;
    let id = *connections.id(call.channel, request.id)?;
    let (Stage::Resolved(local, remote, gid), 1..) = (id.stage, request.timeout_ms) else {
        return Err(Errno::INVAL);
    };
    let mut route = Route::new(local, remote);
    (route.local_gid, route.remote_gid) = (call.engine.address, gid);
    (route.port_space, route.transport) = (id.port_space, id.transport());
    (route.mtu, route.traffic_class) = (mtu, id.traffic_class);
    if let Some(timeout @ 1..) = id.ack_timeout {
        route.ack_timeout = timeout.min(MAX_ACK_TIMEOUT);
    }
    connections.advance(request.id, Stage::Routed(route));
    announce(&mut connections, request.id, event::ROUTE_RESOLVED);
    Ok(())
}

fn announce(connections: &mut Connections, id: u32, event: u32) {
    let response = EventResp {
        id,
        event,
        ..EventResp::default()
    };
    connections.raise(id, response);
}

fn socket_address(address: Address) -> Result<SocketAddr> {
    match address.to_socket_addr().ok_or(Errno::INVAL)? {
        SocketAddr::V6(address) if address.ip().is_unicast_link_local() => {
            require(address.scope_id() != 0, Errno::INVAL).map(|()| address.into())
        }
        address => Ok(address),
    }
}

fn own_address(address: Address, card: IpAddr) -> Result<SocketAddr> {
    let address = socket_address(address)?;
    require(addresses::is_own(address.ip(), card), Errno::ADDRNOTAVAIL).map(|()| address)
}

/// Binds an idle id, and returns its address with the port filled in.
fn take_port(
    connections: &mut Connections,
    channel: u64,
    number: u32,
    mut address: SocketAddr,
) -> Result<SocketAddr> {
    let id = *connections.id(channel, number)?;
    require(matches!(id.stage, Stage::Idle), Errno::INVAL)?;
    if address.port() == 0 {
        let port = connections.ports.find_free(id.port_space);
        address.set_port(port.ok_or(Errno::ADDRNOTAVAIL)?);
    }
    check_port(connections, number, &id, address)?;
    connections
        .ports
        .hold(id.port_space, address.port(), number);
    connections.advance(number, Stage::Bound(address));
    Ok(address)
}

/// Ref: cma.c, `cma_check_port`.
fn check_port(
    connections: &Connections,
    number: u32,
    id: &CmId,
    address: SocketAddr,
) -> Result<()> {
    for (other_number, other) in connections.holders(id.port_space, address.port()) {
        let Some(taken) = other.local().filter(|_| other_number != number) else {
            continue;
        };
        let both_af_only = id.service(address).af_only && other.service(taken).af_only;
        if id.reuses_address && other.reuses_address
            || both_af_only && address.is_ipv4() != taken.is_ipv4()
        {
            continue;
        }
        let has_wildcard = address.ip().is_unspecified() || taken.ip().is_unspecified();
        require(!has_wildcard, Errno::ADDRNOTAVAIL)?;
        require(address.ip() != taken.ip(), Errno::ADDRINUSE)?;
    }
    Ok(())
}
