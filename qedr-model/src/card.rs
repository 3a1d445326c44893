//! The card, and its side towards the network and the clock.

use alloc::boxed::Box;
use alloc::collections::{BTreeSet, VecDeque};
use core::time::Duration;
use core::{fmt, mem};

use crate::check::dpm::Burst;
use crate::faults::Injector;
use crate::host::Host;
use crate::qp::{Failure, Qp};
use crate::table::Table;
use crate::wire::Port;
use crate::{
    Bus, Config, ControlError, Counters, Event, Faults, Finding, Packet, Path, QpEvent, QpId,
    Resource, Wire,
};

/// However many QPs share the send window, each may have this many packets in flight.
const MIN_WINDOW: u32 = 2;

/// The card keeps time in nanoseconds, which last for five centuries.
pub(crate) fn nanoseconds(time: Duration) -> u64 {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
}

/// Which QPs need attention, and when. A step looks at no others.
#[derive(Default)]
pub(crate) struct Schedule {
    ready: VecDeque<QpId>,
    timers: BTreeSet<(u64, QpId)>,
    /// The number of QPs with unfinished requests.
    busy: u32,
}

impl Schedule {
    #[inline]
    pub fn wake(&mut self, qp: &mut Qp) {
        if !mem::replace(&mut qp.scheduled, true) {
            self.ready.push_back(qp.id);
        }
    }

    /// Files a QP under its deadline, and counts it if it is busy.
    #[inline]
    pub fn file(&mut self, qp: &mut Qp, deadline: Option<u64>, busy: bool) {
        let filed = mem::replace(&mut qp.filed_deadline, deadline);
        if filed != deadline {
            if let Some(filed) = filed {
                self.timers.remove(&(filed, qp.id));
            }
            self.timers
                .extend(deadline.map(|deadline| (deadline, qp.id)));
        }
        self.busy += u32::from(busy);
        self.busy -= u32::from(mem::replace(&mut qp.shares_window, busy));
    }
}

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
            schedule: Schedule::default(),
            barriers: 0,
            flushes: 0,
            port: Port::new(config.source_port),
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
        let Some((headers, data)) = Port::accept(packet, &mut host.counters) else {
            return;
        };
        let qp =
            QpId::from_number(headers.destination_qp).and_then(|id| self.qps.get_mut(id.slot()));
        let Some(qp) = qp else {
            return host.counters.unknown_qp += 1;
        };
        let back = Path {
            source: packet.destination,
            destination: packet.source,
        };
        if qp
            .connection
            .as_ref()
            .is_some_and(|connection| connection.path != back)
        {
            host.counters.wrong_peer += 1;
        } else if qp.receive(host, &headers, data) {
            self.schedule.wake(qp);
        } else {
            host.counters.unknown_qp += 1;
        }
    }

    /// Does the work that is due at `now`: runs the timers, sends packets, flushes the wire, and
    /// only then writes CQEs.
    ///
    /// A step sends at most a window of requests and one of replies for each busy QP, and spends
    /// nothing on idle ones. `now` may count from any fixed moment; it never runs backwards.
    pub fn step(&mut self, now: Duration, wire: &mut impl Wire) {
        self.now = self.now.max(nanoseconds(now));
        let schedule = &mut self.schedule;
        while let Some(&(_, id)) = schedule.timers.first().filter(|timer| timer.0 <= self.now) {
            schedule.timers.pop_first();
            if let Some(qp) = self.qps.get_mut(id.slot()) {
                qp.filed_deadline = None;
                schedule.wake(qp);
            }
        }

        let ready = schedule.ready.len();
        let sharers = schedule.busy.max(ready as u32).max(1);
        let window = (u32::from(self.config.send_window) / sharers).max(MIN_WINDOW);
        let mut sender = self.port.open(self.now, wire);
        for _ in 0..ready {
            let Some(qp) = schedule
                .ready
                .pop_front()
                .and_then(|id| self.qps.get_mut(id.slot()))
            else {
                continue;
            };
            qp.scheduled = false;
            if qp.serve(&mut self.host, &mut sender, window) {
                schedule.wake(qp);
            }
            schedule.file(qp, qp.deadline(), qp.has_requests());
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
                self.schedule.wake(qp);
            }
        }
        self.host.due = due;
    }

    /// When the card next needs a step, if nothing reaches it before. `None` means that it is
    /// idle, and zero that it has work now.
    pub fn next_deadline(&self) -> Option<Duration> {
        if !self.schedule.ready.is_empty() {
            return Some(Duration::ZERO);
        }
        let timer = self.schedule.timers.first().map(|&(deadline, _)| deadline);
        let deadline = timer.into_iter().chain(self.port.next_deadline()).min();
        deadline.map(Duration::from_nanos)
    }

    /// Takes the oldest event. Any call that changes the card may add some, and they are kept
    /// until they are taken.
    pub fn next_event(&mut self) -> Option<Event> {
        self.host.events.pop_front()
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
