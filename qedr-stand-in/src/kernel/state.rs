//! A stand-in for Linux's `ib_uverbs` and `qedr` modules, above the software card.
//!
//! The programs of a run share one [`Kernel`]. Their calls arrive on the threads of [`server`], and
//! [`engine`]'s thread keeps the card moving.

mod call;
mod caller;
mod cq;
mod device;
pub mod engine;
mod events;
mod framing;
mod memory;
mod objects;
mod qp;
mod qp_attributes;
pub mod server;
mod srq;
mod transitions;
mod xrc;

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::time::Instant;

use qedr_model::{Config, ControlError, Faults, QpId, XrcdId};
use qedr_preload_wire::Provider;
use rustix::event::epoll;
use rustix::io::Errno;

use crate::card::{Card, Host, Port, SEND_WINDOW};
pub use qp_attributes::mtu_bytes;

/// The one port's number.
pub const PORT: u8 = 1;
/// The size of its GID table. Only the first entry is filled.
pub const GID_TABLE_LEN: u32 = 128;

pub struct Kernel {
    card: Card,
    port: Port,
    /// The card's time 0.
    started: Instant,
    last_activity: Instant,
    findings: usize,
    /// Open device files, by inode.
    files: HashMap<u64, objects::DeviceFile>,
    /// Reports the device files whose last descriptor has been closed.
    hangups: OwnedFd,
    events: events::Events,
    cqs: u32,
    qps: HashMap<QpId, qp::Qp>,
    xrcds: HashMap<XrcdId, xrc::Domain>,
    provider: Provider,
    service: Service,
}

/// Who has served the device so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// No program has made a context.
    Unused,
    /// The provider asked for, or a program that needs none.
    AsAsked,
    /// This other provider tried, and was refused.
    Usurped(Provider),
}

impl Kernel {
    pub fn new(port: Port, provider: Provider, faults: &Faults) -> anyhow::Result<Self> {
        let mut config = Config::default();
        config.send_window = SEND_WINDOW;
        let mut card = Card::new(config, Host::new()?);
        card.set_faults(faults)?;
        Ok(Self {
            card,
            port,
            started: Instant::now(),
            last_activity: Instant::now(),
            findings: 0,
            files: HashMap::new(),
            hangups: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            events: events::Events::new()?,
            cqs: 0,
            qps: HashMap::new(),
            xrcds: HashMap::new(),
            provider,
            service: Service::Unused,
        })
    }

    pub fn service(&self) -> Service {
        self.service
    }

    pub fn counters(&self) -> &qedr_model::Counters {
        self.card.counters()
    }

    /// Sends what is still owed to peers, and completes the capture.
    pub fn finish(&mut self) -> anyhow::Result<()> {
        self.step();
        self.port.finish_capture()
    }
}

/// The errno for a command that the card refused.
fn refused(error: ControlError) -> Errno {
    match error {
        ControlError::Busy(..) => Errno::BUSY,
        ControlError::Exhausted(_) => Errno::NOMEM,
        _ => Errno::INVAL,
    }
}

/// Fails with `errno` unless `condition` holds.
fn require(condition: bool, errno: Errno) -> Result<(), Errno> {
    if condition { Ok(()) } else { Err(errno) }
}
