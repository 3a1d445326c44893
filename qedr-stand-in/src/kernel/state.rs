//! The state behind the one lock.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Instant;

use qedr_model::{Config, Faults, QpId, XrcdId};
use qedr_preload_wire::Provider;
use rustix::event::epoll;

use super::cm::Connections;
use super::description::FIRST_POSITION;
use super::events::Events;
use super::objects::{DeviceFile, Domain, Qp};
use crate::card::{Card, Host, Port};

pub struct Kernel {
    pub card: Card,
    pub port: Port,
    /// The card's time 0.
    pub started: Instant,
    pub last_activity: Instant,
    pub findings: usize,
    /// Open device files, by position.
    pub files: HashMap<u64, DeviceFile>,
    pub(super) next_file: u64,
    /// The memory behind every page that programs map.
    pub pages: Arc<OwnedFd>,
    /// Reports the device files and channels whose last descriptor has been closed.
    pub hangups: OwnedFd,
    pub events: Events,
    /// Its table takes megabytes, so it is made when it is first needed.
    pub(super) connections: Option<Connections>,
    pub cqs: u32,
    pub qps: HashMap<QpId, Qp>,
    pub xrcds: HashMap<XrcdId, Domain>,
    pub provider: Provider,
    pub service: Service,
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
        config.send_window = port.send_window()?;
        let mut card = Card::new(config, Host::new()?);
        card.set_faults(faults)?;
        Ok(Self {
            pages: Arc::new(card.bus().records.as_fd().try_clone_to_owned()?),
            card,
            port,
            started: Instant::now(),
            last_activity: Instant::now(),
            findings: 0,
            files: HashMap::new(),
            next_file: FIRST_POSITION,
            hangups: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            events: Events::new()?,
            connections: None,
            cqs: 0,
            qps: HashMap::new(),
            xrcds: HashMap::new(),
            provider,
            service: Service::Unused,
        })
    }

    pub fn connections(&mut self) -> &mut Connections {
        let make = || Connections::new(self.port.guid());
        self.connections.get_or_insert_with(make)
    }

    pub fn connection_counters(&self) -> Vec<(&'static str, u64)> {
        self.connections
            .iter()
            .flat_map(Connections::counters)
            .collect()
    }

    pub fn service(&self) -> Service {
        self.service
    }

    pub fn counters(&self) -> &qedr_model::Counters {
        self.card.counters()
    }
}
