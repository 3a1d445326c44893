//! The two ways in which a command arrives: inside an ioctl, or by `write()`.

use std::mem::offset_of;

use qedr_uverbs_abi::ioctl::{self as abi, Attr, Header};
use qedr_uverbs_abi::{CmdHdr, ExCmdHdr, command, qedr};
use rustix::io::{Errno, Result};
use zerocopy::{FromBytes, IntoBytes};

use super::call::{Call, Output};
use super::dispatch::Method;
use crate::caller::Caller;
use crate::engine::Engine;
use crate::errno::require;

/// The units in which the headers of plain and extended commands give lengths.
const WORD: usize = size_of::<u32>();
const EXTENDED_WORD: usize = size_of::<u64>();

/// Serves `INVOKE_WRITE`. libibverbs falls back to it from every other method.
pub fn ioctl(engine: &Engine, caller: &Caller, file: u64, request: u32, at: u64) -> Result<()> {
    require(request == abi::REQUEST, Errno::NOTTY)?;
    let header: Header = caller.read(at)?;
    let len = size_of::<Header>() + usize::from(header.num_attrs) * size_of::<Attr>();
    require(usize::from(header.length) == len, Errno::INVAL)?;
    require(
        header.reserved1 == 0 && header.reserved2 == 0,
        Errno::PROTONOSUPPORT,
    )?;
    require(header.driver_id == qedr::DRIVER_ID, Errno::INVAL)?;
    let method = (header.object_id, header.method_id);
    require(
        method == (abi::OBJECT_DEVICE, abi::METHOD_INVOKE_WRITE),
        Errno::PROTONOSUPPORT,
    )?;

    let (mut number, mut request, mut driver_request) = Default::default();
    let (mut response, mut driver_response) = Default::default();
    for offset in (size_of::<Header>()..len).step_by(size_of::<Attr>()) {
        let at = at + offset as u64;
        let attr: Attr = caller.read(at)?;
        let input = || match usize::from(attr.len) {
            len @ ..=abi::MAX_INLINE => Ok(attr.data.as_bytes()[..len].to_vec()),
            len => caller.read_bytes(attr.data, len),
        };
        let output = || {
            let flags = attr.flags | abi::ATTR_F_VALID_OUTPUT;
            let marked = caller.write(at + offset_of!(Attr, flags) as u64, &flags);
            marked.map(|()| Output {
                address: attr.data,
                len: attr.len.into(),
            })
        };
        match attr.attr_id {
            abi::ATTR_WRITE_CMD => number = input()?,
            abi::ATTR_CORE_IN => request = input()?,
            abi::ATTR_UHW_IN => driver_request = input()?,
            abi::ATTR_CORE_OUT => response = output()?,
            abi::ATTR_UHW_OUT => driver_response = output()?,
            _ => require(
                attr.flags & abi::ATTR_F_MANDATORY == 0,
                Errno::PROTONOSUPPORT,
            )?,
        }
    }
    let number = u64::read_from_bytes(&number).map_err(|_| Errno::INVAL)?;
    let method = Method::find(number.try_into().map_err(|_| Errno::INVAL)?)?;
    let (request, driver_request) = (&request[..], &driver_request[..]);
    invoke(
        &method,
        &Call {
            engine,
            caller,
            file,
            request,
            driver_request,
            response,
            driver_response,
        },
    )
}

pub fn write(engine: &Engine, caller: &Caller, file: u64, at: u64, len: u64) -> Result<()> {
    // Linux refuses once the credentials are not the opener's, and a fork copies them.
    require(
        engine.lock().file(file)?.opener == caller.pid,
        Errno::ACCESS,
    )?;
    let body_len = (len as usize)
        .checked_sub(size_of::<CmdHdr>())
        .ok_or(Errno::INVAL)?;
    let header: CmdHdr = caller.read(at)?;
    let method = Method::find(header.command)?;
    let at = at + size_of::<CmdHdr>() as u64;
    let (in_words, out_words) = (usize::from(header.in_words), usize::from(header.out_words));

    // Either way, the driver's data follows the core's in the request and in the response.
    let (body, request_len, response, driver_response_len);
    if header.command & command::FLAG_EXTENDED == 0 {
        require(in_words * WORD == len as usize, Errno::INVAL)?;
        body = caller.read_bytes(at, body_len)?;
        request_len = method.request_len;
        let address = u64::read_from_prefix(&body).map_or(0, |(address, _)| address);
        response = Output {
            address,
            len: method.response_len,
        };
        driver_response_len = (out_words * WORD)
            .checked_sub(response.len)
            .ok_or(Errno::NOSPC)?;
    } else {
        let body_len = body_len
            .checked_sub(size_of::<ExCmdHdr>())
            .ok_or(Errno::INVAL)?;
        let extended: ExCmdHdr = caller.read(at)?;
        let all_words = in_words + usize::from(extended.provider_in_words);
        let is_sound = all_words * EXTENDED_WORD == body_len && extended.cmd_hdr_reserved == 0;
        require(is_sound, Errno::INVAL)?;
        body = caller.read_bytes(at + size_of::<ExCmdHdr>() as u64, body_len)?;
        request_len = in_words * EXTENDED_WORD;
        response = Output {
            address: extended.response,
            len: out_words * EXTENDED_WORD,
        };
        driver_response_len = usize::from(extended.provider_out_words) * EXTENDED_WORD;
    }
    let (request, driver_request) = body.split_at_checked(request_len).ok_or(Errno::NOSPC)?;
    let driver_response = Output {
        address: response.address.wrapping_add(response.len as u64),
        len: driver_response_len,
    };
    invoke(
        &method,
        &Call {
            engine,
            caller,
            file,
            request,
            driver_request,
            response,
            driver_response,
        },
    )
}

fn invoke(method: &Method, call: &Call<'_>) -> Result<()> {
    let fits = call.request.len() >= method.request_len && call.response.len >= method.response_len;
    require(fits, Errno::NOSPC)?;
    (method.run)(call)
}
