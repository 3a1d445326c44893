//! The card, and its side towards the network and the clock.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use core::time::Duration;
use core::{fmt, mem};

use crate::check::dpm::Burst;
use crate::clock::nanoseconds;
use crate::faults::Injector;
use crate::host::Host;
use crate::qp::{Failure, Qp};
use crate::schedule::Schedule;
use crate::table::Table;
use crate::wire::{Port, UD_SEND_ONLY};
use crate::{
    Bus, Config, ControlError, Counters, Datagram, Event, Faults, Finding, Packet, QpEvent, QpId,
    Resource, Wire,
};

/// How many datagrams of QP 1 may wait, in each direction.
const MAX_DATAGRAMS: usize = 1024;

/// A software FastLinQ card with one RoCEv2 port.
///
/// Nothing happens between calls. A host gives the card doorbells and packets, then calls
/// [`step`](Self::step), and calls it again by [`next_deadline`](Self::next_deadline).
pub struct Card<B> {
    pub(crate) config: Config,
    pub(crate) host: Host<B>,
    pub(crate) qps: Table<Box<Qp>>,
    pub(crate) pds: Table<()>,
    pub(crate) xrcds: Table<()>,
    pub(crate) pages: Table<Burst>,
    pub(crate) schedule: Schedule,
    /// How many barriers towards the device have been reported.
    pub(crate) barriers: u64,
    /// How many write-combining flushes have been reported.
    pub(crate) flushes: u64,
    port: Port,
    datagrams_in: VecDeque<Datagram>,
    datagrams_out: VecDeque<Datagram>,
    now: u64,
}

impl<B> fmt::Debug for Card<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Card")
            .field("config", &self.config)
            .finish_non_exhaustive()
    }
}

impl<B: Bus> Card<B> {
    /// A card with no objects, which reaches memory through `bus`.
    pub fn new(config: Config, bus: B) -> Self {
        Self {
            host: Host::new(bus),
            qps: Table::new(Resource::Qp),
            pds: Table::new(Resource::Pd),
            xrcds: Table::new(Resource::Xrcd),
            pages: Table::new(Resource::Dpi),
            schedule: Schedule::new(config.send_window),
            barriers: 0,
            flushes: 0,
            port: Port::new(config.source_port),
            datagrams_in: VecDeque::new(),
            datagrams_out: VecDeque::new(),
            now: 0,
            config,
        }
    }

    /// The card's bus.
    pub fn bus(&self) -> &B {
        &self.host.bus
    }

    /// The card's bus, to change.
    pub fn bus_mut(&mut self) -> &mut B {
        &mut self.host.bus
    }

    /// Takes a packet from the network. Any bytes are safe: a bad packet is counted and dropped.
    ///
    /// Data moves at once, but answers and CQEs wait for the next step. So the packets given
    /// between two steps share one ACK.
    pub fn receive(&mut self, packet: &Packet<'_>) {
        let host = &mut self.host;
        if host.faults.drops_incoming(&mut host.counters) {
            return;
        }
        if packet.payload.first() == Some(&UD_SEND_ONLY) {
            if let Some(datagram) = Port::accept_datagram(packet, &mut host.counters) {
                enqueue(&mut self.datagrams_in, datagram, &mut host.counters);
            }
            return;
        }
        let Some((headers, data)) = Port::accept(packet, &mut host.counters) else {
            return;
        };
        let qp =
            QpId::from_number(headers.destination_qp).and_then(|id| self.qps.get_mut(id.slot()));
        let Some(qp) = qp else {
            return host.counters.unknown_qp += 1;
        };
        let back = Port::path_back(packet);
        if qp
            .connection
            .as_ref()
            .is_some_and(|connection| connection.path != back)
        {
            host.counters.wrong_peer += 1;
        } else if qp.receive(host, &headers, data) {
            self.schedule.wake(qp.id);
        } else {
            host.counters.unknown_qp += 1;
        }
    }

    /// Does the work that is due at `now`: runs the timers, sends packets, flushes the wire, and
    /// only then writes CQEs.
    ///
    /// A step sends each peer at most a window of requests, and a share of one in replies for each
    /// QP. It spends nothing on idle QPs. `now` may count from any fixed moment; it never runs
    /// backwards.
    pub fn step(&mut self, now: Duration, wire: &mut impl Wire) {
        self.now = self.now.max(nanoseconds(now));
        self.schedule.begin_step(self.now);
        let mut sender = self.port.open(self.now, wire);
        while let Some(id) = self.schedule.next_ready() {
            if let Some(qp) = self.qps.get_mut(id.slot())
                && let Some(load) = qp.load()
            {
                self.schedule.turn(id, load, |allowance| {
                    qp.serve(&mut self.host, &mut sender, allowance);
                    qp.load().unwrap_or(load)
                });
                if qp.has_answers() {
                    self.schedule.defer(id);
                }
            }
        }
        // These go last, so that a request to disconnect overtakes no acknowledgement.
        while let Some(datagram) = self.datagrams_out.pop_front() {
            sender.send_datagram(&datagram, &mut self.host.faults, &mut self.host.counters);
        }
        wire.flush();
        self.write_cqes();

        while let Some(stored) = self.port.take_looped() {
            self.receive(&self.port.view(&stored));
            self.port.recycle(stored);
        }
    }

    pub(crate) fn write_cqes(&mut self) {
        let mut due = mem::take(&mut self.host.due);
        for completion in due.drain(..) {
            if !self.host.write_cqe(&completion)
                && let Some(qp) = self.qps.get_mut(completion.qp.slot())
            {
                qp.fail(&mut self.host, Failure(Some(QpEvent::Catastrophic)));
                self.schedule.wake(qp.id);
            }
        }
        self.host.due = due;
    }

    /// When the card next needs a step, if nothing reaches it before. `None` means that it is
    /// idle, and zero that it has work now.
    pub fn next_deadline(&self) -> Option<Duration> {
        if !self.datagrams_out.is_empty() {
            return Some(Duration::ZERO);
        }
        let deadlines = [self.schedule.next_deadline(), self.port.next_deadline()];
        let deadline = deadlines.into_iter().flatten().min();
        deadline.map(Duration::from_nanos)
    }

    /// Takes the oldest event. Any call that changes the card may add some, and they are kept
    /// until they are taken.
    pub fn next_event(&mut self) -> Option<Event> {
        self.host.events.pop_front()
    }

    /// Has the next step send a datagram from QP 1. Past 1,024 in one step, it is counted and lost.
    pub fn send_datagram(&mut self, datagram: Datagram) {
        enqueue(&mut self.datagrams_out, datagram, &mut self.host.counters);
    }

    /// Takes the oldest datagram that has reached QP 1. The card keeps 1,024, and only counts
    /// further ones.
    pub fn next_datagram(&mut self) -> Option<Datagram> {
        self.datagrams_in.pop_front()
    }

    /// Takes the checker's oldest finding. The card keeps 64, and only counts further ones.
    pub fn next_finding(&mut self) -> Option<Finding> {
        self.host.findings.pop_front()
    }

    /// What the card has counted.
    pub fn counters(&self) -> &Counters {
        &self.host.counters
    }

    /// Replaces the faults that the card commits, and starts again from their seed.
    pub fn set_faults(&mut self, faults: &Faults) -> Result<(), ControlError> {
        self.host.faults = Injector::new(faults)?;
        Ok(())
    }
}

fn enqueue(queue: &mut VecDeque<Datagram>, datagram: Datagram, counters: &mut Counters) {
    if queue.len() < MAX_DATAGRAMS {
        queue.push_back(datagram);
    } else {
        counters.datagrams_overflowed += 1;
    }
}
