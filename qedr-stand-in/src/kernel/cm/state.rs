//! How channels and ids come and go. Ref: ucma.c.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::os::fd::OwnedFd;
use std::time::Duration;

use qedr_cm::{Config, Id, Manager, PortSpace, Slot};
use qedr_model::Datagram;
use qedr_preload_wire::channel_name;
use qedr_uverbs_abi::cm::EventResp;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::{Errno, Result};
use rustix::process::Pid;
use slab::Slab;

use super::channel::{Channel, Event};
use super::id::{CmId, Stage};
use super::ports::Ports;
use crate::errno::require;

/// librdmacm cannot look up a higher number.
const MAX_IDS: usize = 1 << 16;
/// For listeners and ends of connections: nearly two for each QP that the card offers.
const SLOTS: usize = 1 << 14;
/// About 1.07 s, a quarter of Linux's. A run that has ended answers nothing, where a host would
/// still reject or disconnect, so its peers should not wait for over a minute.
const RESPONSE_TIMEOUT: u8 = 18;
pub const RESPONSE_WAIT: Duration = Duration::from_nanos(4096 << RESPONSE_TIMEOUT);

pub struct Connections {
    pub manager: Manager<Vec<Slot>>,
    pub ports: Ports,
    pub(super) channels: HashMap<u64, Channel>,
    pub(super) ids: Slab<CmId>,
    /// The number of each id that the manager knows.
    pub(super) numbers: HashMap<Id, u32>,
    /// Requests for ports that are bound but have no listener, and how long each waits for one.
    pub(super) early: VecDeque<(Duration, Datagram)>,
    /// When to look for datagrams to send, if there may be any.
    pub(super) next_burst: Option<Duration>,
}

impl Connections {
    pub fn new(guid: u64) -> Self {
        let seed = RandomState::new().hash_one(guid);
        let mut config = Config::new(guid, seed);
        config.response_timeout = RESPONSE_TIMEOUT;
        let manager = Manager::new(config, vec![Slot::EMPTY; SLOTS]);
        Self {
            manager: manager.expect("the constants are in range"),
            ports: Ports::new(seed),
            channels: HashMap::new(),
            ids: Slab::new(),
            numbers: HashMap::new(),
            early: VecDeque::new(),
            next_burst: None,
        }
    }

    /// Makes a channel, whose closing `hangups` will report, and returns the program's end.
    pub fn open(&mut self, opener: Pid, hangups: &OwnedFd) -> Result<OwnedFd> {
        let (channel, reader) = Channel::new(opener)?;
        let name = channel_name(&reader).ok_or(Errno::IO)?;
        let data = EventData::new_u64(name);
        epoll::add(hangups, &channel, data, EventFlags::ONESHOT)?;
        self.channels.insert(name, channel);
        Ok(reader)
    }

    /// Destroys a channel with its ids, if there is one of that name.
    pub fn close(&mut self, name: u64) {
        if self.channels.remove(&name).is_some() {
            let ids = self.ids.iter().filter(|(_, id)| id.channel == name);
            let numbers: Vec<_> = ids.map(|(number, _)| number as u32).collect();
            numbers.into_iter().for_each(|number| self.destroy(number));
        }
    }

    pub fn close_all(&mut self) {
        let names: Vec<_> = self.channels.keys().copied().collect();
        names.into_iter().for_each(|name| self.close(name));
    }

    pub fn has_channel(&self, name: u64) -> bool {
        self.channels.contains_key(&name)
    }

    pub fn has_channels_of(&self, opener: Pid) -> bool {
        self.channels.values().any(|each| each.opener == opener)
    }

    pub fn add(&mut self, id: CmId) -> Result<u32> {
        require(self.ids.len() < MAX_IDS, Errno::NOMEM)?;
        let number = self.ids.insert(id) as u32;
        self.numbers.extend(id.handle().zip(Some(number)));
        Ok(number)
    }

    /// An id, as a command on `channel` names it.
    pub fn id(&mut self, channel: u64, number: u32) -> Result<&mut CmId> {
        let id = self.ids.get_mut(number as usize).ok_or(Errno::NOENT)?;
        require(id.channel == channel, Errno::INVAL).map(|()| id)
    }

    /// The ids that hold a port, with their numbers.
    pub fn holders(&self, space: PortSpace, port: u16) -> impl Iterator<Item = (u32, &CmId)> {
        let numbers = self.ports.holders(space, port).iter();
        numbers.map(|&number| (number, &self.ids[number as usize]))
    }

    pub fn advance(&mut self, number: u32, stage: Stage) {
        let id = &mut self.ids[number as usize];
        id.stage = stage;
        self.numbers.extend(id.handle().zip(Some(number)));
    }

    /// Fails if an id cannot leave its channel just yet. Another thread may have found the channel
    /// readable for this id's sake, and would then wait for ever, so its call must go first.
    pub fn prepare_to_leave(&self, number: u32) -> Result<()> {
        let channel = self.channels.get(&self.ids[number as usize].channel);
        require(
            !channel.is_some_and(|channel| channel.hush(number)),
            Errno::RESTART,
        )
    }

    /// A listener takes its unread requests with it.
    pub fn destroy(&mut self, number: u32) {
        let Some(id) = self.ids.try_remove(number as usize) else {
            return;
        };
        if let Some(local) = id.local() {
            self.ports.release(id.port_space, local.port(), number);
        }
        if let Some(handle) = id.handle() {
            self.numbers.remove(&handle);
            // The manager keeps what it has reported until this call, so this cannot fail.
            let _ = self.manager.destroy(handle);
            self.expect_datagrams();
        }
        for event in self.withdraw(id.channel, number) {
            self.destroy(event.response.id);
        }
    }

    /// A listener's unread requests move with it.
    pub fn migrate(&mut self, number: u32, to: u64) {
        let from = std::mem::replace(&mut self.ids[number as usize].channel, to);
        for event in self.withdraw(from, number) {
            self.ids[event.response.id as usize].channel = to;
            self.queue(to, event);
        }
    }

    /// Has the manager asked for datagrams at the next step.
    pub fn expect_datagrams(&mut self) {
        self.next_burst = Some(Duration::ZERO);
    }

    /// Tells the program of an event, which counts against `owner`.
    pub fn raise(&mut self, owner: u32, response: EventResp) {
        let CmId { channel, uid, .. } = self.ids[owner as usize];
        let response = EventResp { uid, ..response };
        if uid != 0 || response.id != owner {
            self.queue(channel, Event { owner, response });
        }
    }

    /// Takes a channel's next event, unless `deliver` fails.
    pub fn take_event(
        &mut self,
        name: u64,
        deliver: impl FnOnce(&EventResp) -> Result<()>,
    ) -> Result<()> {
        let channel = self.channels.get_mut(&name).ok_or(Errno::BADF)?;
        let &Event { owner, response } = channel.first().ok_or(Errno::AGAIN)?;
        deliver(&response)?;
        channel.pop();
        let reported = &mut self.ids[owner as usize].events_reported;
        *reported = reported.wrapping_add(1);
        if response.id != owner
            && let Some(request) = self.ids[response.id as usize].handle()
        {
            let _ = self.manager.claim(request);
        }
        Ok(())
    }

    /// What the manager has counted, and what programs hold.
    pub fn counters(&self) -> [(&'static str, u64); 11] {
        let counted = self.manager.counters();
        [
            ("cm_malformed", counted.malformed),
            ("cm_unsupported", counted.unsupported),
            ("cm_repeated", counted.repeated),
            ("cm_stray", counted.stray),
            ("cm_refused", counted.refused),
            ("cm_overflowed", counted.overflowed),
            ("cm_retransmitted", counted.retransmitted),
            ("cm_channels_held", self.channels.len() as u64),
            ("cm_ids_held", self.ids.len() as u64),
            ("cm_ports_held", self.ports.len() as u64),
            ("cm_slots_held", self.manager.slots_in_use() as u64),
        ]
    }

    fn queue(&mut self, name: u64, event: Event) {
        if let Some(channel) = self.channels.get_mut(&name) {
            channel.push(event);
        }
    }

    fn withdraw(&mut self, name: u64, number: u32) -> impl Iterator<Item = Event> + use<> {
        let channel = self.channels.get_mut(&name);
        channel
            .map(|channel| channel.withdraw(number))
            .into_iter()
            .flatten()
    }
}
