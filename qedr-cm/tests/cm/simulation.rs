//! Three hosts connect to each other and to themselves, over a network that loses, repeats and
//! reorders, while their users drop ids at every step.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::rig::*;

const HOSTS: usize = 3;
const CONNECTIONS: u32 = 300;
/// A server's QP number is its client's plus this.
const PASSIVE: u32 = 1 << 20;

fn endpoint(host: usize) -> SocketAddr {
    ([192, 0, 2, host as u8], 7471).into()
}

/// What a user knows of an id.
struct End {
    qp_num: u32,
    has_ended: bool,
}

struct World {
    rng: Rng,
    loss: u8,
    now: Duration,
    hosts: Vec<Host>,
    ends: BTreeMap<(usize, Id), End>,
    in_flight: BTreeMap<(Duration, u64), Datagram>,
    /// The QP numbers of the clients that have sent an RTU.
    ready: BTreeSet<u32>,
    requests: Vec<u32>,
    seen: BTreeSet<String>,
}

impl World {
    fn send(&mut self, datagram: Datagram) {
        while self.rng.u8(..100) >= self.loss {
            // A few packets are later than their retransmissions.
            let longest = if self.rng.u8(..10) == 0 { 10_000 } else { 50 };
            let arrival = self.now + Duration::from_millis(self.rng.u64(..longest));
            self.in_flight.insert((arrival, self.rng.u64(..)), datagram);
            if self.rng.u8(..4) > 0 {
                break;
            }
        }
    }

    fn step(&mut self, time: Duration) {
        self.now += time;
        while let Some(entry) = self
            .in_flight
            .first_entry()
            .filter(|entry| entry.key().0 <= self.now)
        {
            let datagram = entry.remove();
            let host = (0..HOSTS).find(|&host| endpoint(host).ip() == datagram.destination);
            if let Some(answer) = self.hosts[host.unwrap()].take(&datagram) {
                self.send(answer);
            }
        }
        for host in 0..HOSTS {
            self.hosts[host].handle_timeout(self.now);
            // Users fall behind, with events and with datagrams.
            while self.rng.u8(..4) > 0
                && let Some(event) = self.hosts[host].poll_event()
            {
                self.note(host, event);
            }
            while self.rng.u8(..4) > 0
                && let Some(datagram) = self.hosts[host].poll_transmit(self.now)
            {
                self.send(datagram);
            }
        }
    }

    fn note(&mut self, host: usize, event: Event) {
        let name = format!("{:?}", event.kind);
        self.seen.insert(name.split(' ').next().unwrap().into());
        if let EventKind::ConnectRequest {
            params,
            private_data,
            ..
        } = event.kind
        {
            assert_eq!(private_data, padded(&params.qp_num.to_be_bytes()));
            self.requests.push(params.qp_num);
            let end = End {
                qp_num: params.qp_num + PASSIVE,
                has_ended: false,
            };
            assert!(self.ends.insert((host, event.id), end).is_none());
            return;
        }
        let end = self
            .ends
            .get_mut(&(host, event.id))
            .expect("the id is held");
        assert_eq!(
            end.has_ended,
            event.kind == EventKind::TimewaitExit,
            "{event:?}"
        );
        match event.kind {
            EventKind::ConnectResponse {
                params,
                private_data,
            } => {
                assert_eq!(params.qp_num, end.qp_num + PASSIVE);
                assert_eq!(private_data, padded(&params.qp_num.to_be_bytes()));
            }
            EventKind::Established => assert!(self.ready.contains(&(end.qp_num - PASSIVE))),
            _ => end.has_ended = true,
        }
    }

    fn connect(&mut self, qp_num: u32) -> bool {
        let (from, to) = (self.rng.usize(..HOSTS), self.rng.usize(..HOSTS));
        let route = Route::new(endpoint(from), endpoint(to));
        let id = self.hosts[from].connect(route, Params::new(qp_num), &qp_num.to_be_bytes());
        id.map(|id| {
            self.ends.insert(
                (from, id),
                End {
                    qp_num,
                    has_ended: false,
                },
            )
        })
        .is_ok()
    }

    /// A user does something to one id.
    fn act(&mut self) {
        let chosen = self.rng.usize(..self.ends.len().max(1));
        let Some((&(host, id), &End { qp_num, .. })) = self.ends.iter().nth(chosen) else {
            return;
        };
        let cm = &mut self.hosts[host];
        let state = cm.state(id).unwrap();
        let result = match (state, self.rng.u8(..24)) {
            (_, 0) | (State::Closed, _) => {
                self.seen.insert(format!("destroyed in {state:?}"));
                self.ends.remove(&(host, id));
                cm.destroy(id)
            }
            (State::ReqReceived | State::RepSent | State::RepReceived, 1) => {
                cm.reject(id, RejectReason::CONSUMER_DEFINED, b"no")
            }
            (State::ReqReceived, 2) => cm.claim(id),
            (State::ReqReceived, 8..) => cm.accept(id, Params::new(qp_num), &qp_num.to_be_bytes()),
            (State::RepReceived, 8..) => {
                self.ready.insert(qp_num);
                cm.establish(id)
            }
            (State::RepSent, 2..5) if self.ready.contains(&(qp_num - PASSIVE)) => cm.notify(id),
            (State::Established, 2..6) | (State::DreqReceived, 8..) => cm.disconnect(id),
            _ => Ok(()),
        };
        result.unwrap();
    }
}

/// Returns the kinds of event and of destruction that took place, and the requests reported.
fn simulate(seed: u64, slots: usize, loss: u8) -> (BTreeSet<String>, Vec<u32>) {
    let mut hosts: Vec<Host> = (0..HOSTS)
        .map(|index| host(seed << 8 | index as u64, slots))
        .collect();
    let listeners: Vec<Id> = (hosts.iter_mut().enumerate())
        .map(|(index, host)| host.listen(Service::new(endpoint(index)), 4).unwrap())
        .collect();
    let mut world = World {
        rng: Rng::with_seed(seed),
        loss,
        now: Duration::ZERO,
        hosts,
        ends: BTreeMap::new(),
        in_flight: BTreeMap::new(),
        ready: BTreeSet::new(),
        requests: Vec::new(),
        seen: BTreeSet::new(),
    };
    let mut made = 0;
    while made < CONNECTIONS {
        made += u32::from(world.rng.u8(..8) == 0 && world.connect(made));
        (0..2).for_each(|_| world.act());
        let longest = if world.rng.u8(..8) == 0 { 10_000 } else { 20 };
        let time = Duration::from_millis(world.rng.u64(..longest));
        world.step(time);
    }
    for (host, listener) in world.hosts.iter_mut().zip(listeners) {
        host.destroy(listener).unwrap();
    }
    for _ in 0..3000 {
        (0..4).for_each(|_| world.act());
        world.step(Duration::from_secs(2));
    }
    assert!(
        world.ends.is_empty() && world.in_flight.is_empty(),
        "seed {seed}"
    );
    for host in &world.hosts {
        let left = (
            host.slots_in_use(),
            host.slots_lingering(),
            host.next_deadline(),
        );
        assert_eq!(left, (0, 0, None), "seed {seed}");
    }
    (world.seen, world.requests)
}

#[test]
fn no_request_is_reported_twice_and_the_tables_end_empty() {
    let mut seen = BTreeSet::new();
    for seed in 0..40 {
        let (kinds, requests) = simulate(seed, 256, [0, 5, 30, 80][seed as usize % 4]);
        let distinct: BTreeSet<_> = requests.iter().collect();
        assert_eq!(distinct.len(), requests.len(), "seed {seed}");
        assert!(requests.len() > 50, "seed {seed}");
        seen.extend(kinds);
    }
    assert_eq!(seen.len(), 7 + 9, "every event, and every state: {seen:?}");
}

#[test]
fn tables_that_are_too_small_end_empty_too() {
    for seed in 0..40 {
        let (_, requests) = simulate(seed, 4 + seed as usize % 5, 20);
        assert!(requests.len() > 10, "seed {seed}");
    }
}
