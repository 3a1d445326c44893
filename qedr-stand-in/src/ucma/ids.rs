//! Makes, moves and destroys ids, sets their options, and hands out their events.

use std::mem::offset_of;

use qedr_cm::PortSpace;
use qedr_preload_wire::channel_name;
use qedr_uverbs_abi::cm::{
    CreateId, CreateIdResp, DestroyId, DestroyIdResp, EventResp, GetEvent, MigrateId, MigrateResp,
    SetOption, option, port_space,
};
use qedr_uverbs_abi::qp_type::{RC, XRC_INI, XRC_TGT};
use rustix::io::{Errno, Result};
use zerocopy::FromBytes;

use super::call::Call;
use crate::errno::require;
use crate::kernel::cm::{CmId, Stage};

pub fn create(call: &Call<'_>, request: CreateId) -> Result<()> {
    call.require_room(size_of::<CreateIdResp>())?;
    let (space, qp_type) = match (request.ps, request.qp_type) {
        (port_space::TCP, _) => (PortSpace::Tcp, RC),
        (port_space::IB, 0) => (PortSpace::Ib, RC),
        (port_space::IB, kind @ (RC | XRC_INI | XRC_TGT)) => (PortSpace::Ib, kind),
        // Linux would make the id, and qedr would then refuse its QP.
        (port_space::IB | port_space::UDP | port_space::IPOIB, _) => return Err(Errno::OPNOTSUPP),
        _ => return Err(Errno::INVAL),
    };
    let mut connections = call.connections()?;
    let id = connections.add(CmId::new(call.channel, request.uid, space, qp_type))?;
    call.respond(request.response, &CreateIdResp { id })
        .inspect_err(|_| connections.destroy(id))
}

pub fn destroy(call: &Call<'_>, request: DestroyId) -> Result<()> {
    call.require_room(size_of::<DestroyIdResp>())?;
    let mut connections = call.connections()?;
    let events_reported = connections.id(call.channel, request.id)?.events_reported;
    connections.prepare_to_leave(request.id)?;
    connections.destroy(request.id);
    call.respond(request.response, &DestroyIdResp { events_reported })
}

pub fn migrate(call: &Call<'_>, request: MigrateId) -> Result<()> {
    let former = call.caller.fetch(request.fd).map_err(|errno| match errno {
        Errno::BADF => Errno::NOENT,
        other => other,
    })?;
    let former = channel_name(former).ok_or(Errno::INVAL)?;
    let mut connections = call.connections()?;
    let events_reported = connections.id(former, request.id)?.events_reported;
    connections.prepare_to_leave(request.id)?;
    connections.migrate(request.id, call.channel);
    call.respond(request.response, &MigrateResp { events_reported })
}

pub fn get_event(call: &Call<'_>, request: GetEvent) -> Result<()> {
    call.require_room(offset_of!(EventResp, reserved))?;
    let deliver = |event: &EventResp| call.respond(request.response, event);
    call.connections()?.take_event(call.channel, deliver)
}

pub fn set_option(call: &Call<'_>, request: SetOption) -> Result<()> {
    let mut connections = call.connections()?;
    let id = connections.id(call.channel, request.id)?;
    match (request.level, request.optname) {
        (option::ID, option::ID_TOS) => id.traffic_class = value(call, &request)?,
        (option::ID, option::ID_REUSEADDR) => {
            let reuses = value::<u32>(call, &request)? != 0;
            let is_in_time = match id.stage {
                Stage::Idle => true,
                Stage::Listening(..) => false,
                _ => reuses,
            };
            require(is_in_time, Errno::INVAL)?;
            id.reuses_address = reuses;
        }
        (option::ID, option::ID_AFONLY) => {
            let af_only = value::<u32>(call, &request)? != 0;
            let is_in_time = matches!(id.stage, Stage::Idle | Stage::Bound(_));
            require(is_in_time, Errno::INVAL)?;
            id.af_only = Some(af_only);
        }
        (option::ID, option::ID_ACK_TIMEOUT) => {
            require(id.qp_type != XRC_TGT, Errno::INVAL)?;
            id.ack_timeout = Some(value(call, &request)?);
        }
        _ => return Err(Errno::NOSYS),
    }
    Ok(())
}

fn value<T: FromBytes>(call: &Call<'_>, request: &SetOption) -> Result<T> {
    require(request.optlen as usize == size_of::<T>(), Errno::INVAL)?;
    call.caller.read(request.optval)
}
