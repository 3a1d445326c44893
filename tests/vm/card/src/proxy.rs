//! The protocol of QEMU's `x-pci-proxy-dev`, which hands each access to a PCI function to another
//! process, and holds the guest's CPU until that answers.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

const SYNC_MEMORY: u32 = 0;
const ANSWER: u32 = 1;
const CONFIG_WRITE: u32 = 2;
const CONFIG_READ: u32 = 3;
const BAR_WRITE: u32 = 4;
const BAR_READ: u32 = 5;
const SET_IRQFD: u32 = 6;
const RESET: u32 = 7;

const LARGEST_BODY: usize = 256;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    command: u32,
    padding: u32,
    size: usize,
}

#[derive(FromBytes)]
#[repr(C)]
pub struct ConfigAccess {
    pub offset: u32,
    pub value: u32,
    pub size: u32,
}

#[derive(FromBytes)]
#[repr(C)]
pub struct Store {
    pub address: u64,
    pub value: u64,
    pub size: u32,
}

/// Something that waits for an [answer](Proxy::answer).
pub enum Request {
    ConfigRead(ConfigAccess),
    ConfigWrite(ConfigAccess),
    Store(Store),
    Load,
    Reset,
}

pub enum Arrival {
    Request(Request),
    Nothing,
    Hangup,
}

pub struct Proxy(UnixStream);

impl Proxy {
    pub fn new(socket: UnixStream) -> Self {
        Self(socket)
    }

    /// Waits for QEMU, for ever if there is no limit.
    pub fn receive(&mut self, limit: Option<Duration>) -> Result<Arrival> {
        if let Some(limit) = limit {
            let mut socket = [PollFd::new(&self.0, PollFlags::IN)];
            if poll(&mut socket, Some(&Timespec::try_from(limit)?))? == 0 {
                return Ok(Arrival::Nothing);
            }
        }
        let mut header = Header::new_zeroed();
        match self.0.read_exact(header.as_mut_bytes()) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(Arrival::Hangup),
            outcome => outcome?,
        }
        let mut body = [0; LARGEST_BODY];
        let body = body
            .get_mut(..header.size)
            .context("QEMU's message is too long")?;
        self.0.read_exact(body)?;
        Ok(Arrival::Request(match header.command {
            CONFIG_READ => Request::ConfigRead(parse(body)?),
            CONFIG_WRITE => Request::ConfigWrite(parse(body)?),
            BAR_WRITE => Request::Store(parse(body)?),
            BAR_READ => Request::Load,
            RESET => Request::Reset,
            // Memory and interrupts come by other ways.
            SYNC_MEMORY | SET_IRQFD => return Ok(Arrival::Nothing),
            unknown => bail!("QEMU sent the unknown command {unknown}"),
        }))
    }

    pub fn answer(&mut self, value: u64) -> Result<()> {
        let header = Header {
            command: ANSWER,
            padding: 0,
            size: size_of_val(&value),
        };
        Ok(self
            .0
            .write_all(&[header.as_bytes(), value.as_bytes()].concat())?)
    }
}

fn parse<T: FromBytes>(body: &[u8]) -> Result<T> {
    let parsed = T::read_from_prefix(body).ok();
    Ok(parsed.context("QEMU's message is too short")?.0)
}
