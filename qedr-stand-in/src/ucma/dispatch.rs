//! Unwraps a command, and finds its handler.

use qedr_uverbs_abi::cm::{Ece, Header, command};
use rustix::io::{Errno, Result};

use super::call::Call;
use super::{connect, ids, query, resolve};
use crate::caller::Caller;
use crate::engine::Engine;
use crate::errno::require;

/// Never waits. `EAGAIN` tells the preloaded library that there is no event yet.
pub fn write(engine: &Engine, caller: &Caller, channel: u64, buffer: u64, len: u64) -> Result<()> {
    const HEADER_SIZE: u64 = size_of::<Header>() as u64;
    require(len >= HEADER_SIZE, Errno::INVAL)?;
    let header: Header = caller.read(buffer)?;
    require(u64::from(header.r#in) + HEADER_SIZE <= len, Errno::INVAL)?;
    let result = dispatch(&Call {
        engine,
        caller,
        channel,
        header,
        body: buffer + HEADER_SIZE,
    });
    engine.step_if_due();
    result
}

fn dispatch(call: &Call<'_>) -> Result<()> {
    match call.header.cmd {
        command::CREATE_ID => ids::create(call, call.request()?),
        command::DESTROY_ID => ids::destroy(call, call.request()?),
        command::MIGRATE_ID => ids::migrate(call, call.request()?),
        command::SET_OPTION => ids::set_option(call, call.request()?),
        command::GET_EVENT => ids::get_event(call, call.request()?),
        command::BIND_IP => resolve::bind(call, call.request()?),
        command::LISTEN => resolve::listen(call, call.request()?),
        command::RESOLVE_IP => resolve::address(call, call.request()?),
        command::RESOLVE_ROUTE => resolve::route(call, call.request()?),
        command::CONNECT => connect::connect(call, call.grown_request(size_of::<Ece>())?),
        command::ACCEPT => connect::accept(call, call.grown_request(size_of::<Ece>())?),
        command::REJECT => connect::reject(call, call.request()?),
        command::DISCONNECT => connect::disconnect(call, call.request()?),
        command::NOTIFY => connect::notify(call, call.request()?),
        command::QUERY_ROUTE => query::route(call, call.request()?),
        command::INIT_QP_ATTR => query::qp_attributes(call, call.request()?),
        // librdmacm tries `BIND` with `AF_IB` as it starts, and uses none of these if that fails.
        command::BIND | command::RESOLVE_ADDR | command::QUERY => Err(Errno::AFNOSUPPORT),
        command::JOIN_IP_MCAST | command::JOIN_MCAST => Err(Errno::OPNOTSUPP),
        command::LEAVE_MCAST => Err(Errno::NOENT),
        command::GET_OPTION => Err(Errno::NOSYS),
        _ => Err(Errno::INVAL),
    }
}
