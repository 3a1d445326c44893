//! The connection manager: two hosts talk through a network that the input controls, which also
//! forges and changes their messages. Whatever arrives, each must be empty once its user has let go.

#![no_main]

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use arbitrary::Arbitrary;
use qedr_cm::{
    Config, Datagram, EventKind, Id, Manager, Params, RejectReason, Route, Service, Slot,
};

const MAX_ACTIONS: usize = 100;
/// Few enough for the input to fill.
const SLOTS: usize = 6;
const PORT: u16 = 7471;
const ADDRESSES: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)),
    IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2)),
];
/// More than any connection needs to run out of retries, linger and go.
const MAX_TIMEOUTS: usize = 64 * SLOTS;

#[derive(Arbitrary, Debug)]
enum Action<'a> {
    Connect {
        qp: u8,
    },
    Call {
        id: u8,
        call: Call,
    },
    Wait {
        seconds: u8,
    },
    /// Delivers, in order, what has been sent since the last time.
    DeliverAll,
    DropAll,
    /// Delivers any message that was ever sent, changed.
    Replay {
        index: u8,
        flips: Vec<(u8, u8)>,
    },
    Forge {
        mad: &'a [u8],
    },
}

#[derive(Arbitrary, Debug)]
enum Call {
    Claim,
    Accept { qp: u8 },
    Reject,
    Establish,
    Notify,
    Disconnect,
    Destroy,
}

struct Host {
    manager: Manager<[Slot; SLOTS]>,
    held: Vec<Id>,
}

impl Host {
    fn new(side: usize) -> Self {
        let config = Config::new(side as u64, side as u64);
        let mut manager = Manager::new(config, [Slot::EMPTY; SLOTS]).unwrap();
        let listener = manager.listen(Service::new((ADDRESSES[side], PORT).into()), 2);
        let held = vec![listener.unwrap()];
        Self { manager, held }
    }

    fn call(&mut self, index: usize, call: &Call) {
        let (manager, id) = (&mut self.manager, self.held[index]);
        // A call may not suit the state, but the id stays good until it is destroyed.
        manager.state(id).unwrap();
        let _ = manager.qp_attributes(id);
        let _ = match *call {
            Call::Claim => manager.claim(id),
            Call::Accept { qp } => manager.accept(id, Params::new(qp.into()), b"yes"),
            Call::Reject => manager.reject(id, RejectReason::CONSUMER_DEFINED, b"no"),
            Call::Establish => manager.establish(id),
            Call::Notify => manager.notify(id),
            Call::Disconnect => manager.disconnect(id),
            Call::Destroy => return manager.destroy(self.held.remove(index)).unwrap(),
        };
    }

    fn poll(&mut self, now: Duration, sent: &mut Vec<Datagram>) {
        self.manager.handle_timeout(now);
        while let Some(event) = self.manager.poll_event() {
            let is_new = matches!(event.kind, EventKind::ConnectRequest { .. });
            assert_eq!(is_new, !self.held.contains(&event.id), "{event:?}");
            self.held.extend(is_new.then_some(event.id));
        }
        sent.extend(std::iter::from_fn(|| self.manager.poll_transmit(now)));
        assert!(self.manager.slots_in_use() >= self.held.len());
    }

    fn assert_empties(mut self, mut now: Duration) {
        while !self.held.is_empty() {
            self.call(0, &Call::Destroy);
        }
        for _ in 0..MAX_TIMEOUTS {
            self.poll(now, &mut Vec::new());
            let Some(deadline) = self.manager.next_deadline() else {
                break;
            };
            now = deadline;
        }
        let left = self.manager.slots_in_use() + self.manager.slots_lingering();
        assert_eq!((left, self.manager.next_deadline()), (0, None));
    }
}

fn deliver(hosts: &mut [Host; 2], to: IpAddr, mad: &[u8]) -> Option<Datagram> {
    qedr_cm::requested_port(mad);
    let side = usize::from(to == ADDRESSES[1]);
    hosts[side].manager.receive(ADDRESSES[1 - side], to, mad)
}

libfuzzer_sys::fuzz_target!(|actions: Vec<(bool, Action<'_>)>| {
    let mut hosts = [0, 1].map(Host::new);
    let (mut now, mut sent, mut delivered) = (Duration::ZERO, Vec::<Datagram>::new(), 0);
    for (side, action) in actions.iter().take(MAX_ACTIONS) {
        let side = usize::from(*side);
        let host = &mut hosts[side];
        match action {
            Action::Connect { qp } => {
                let [local, remote] = [side, 1 - side].map(|end| (ADDRESSES[end], PORT).into());
                let (route, params) = (Route::new(local, remote), Params::new((*qp).into()));
                host.held.extend(host.manager.connect(route, params, b"hi"));
            }
            Action::Call { id, call } if !host.held.is_empty() => {
                host.call(usize::from(*id) % host.held.len(), call);
            }
            Action::Wait { seconds } => now += Duration::from_secs((*seconds).into()),
            Action::DeliverAll => {
                for index in std::mem::replace(&mut delivered, sent.len())..delivered {
                    let datagram = sent[index];
                    sent.extend(deliver(&mut hosts, datagram.destination, &datagram.mad));
                }
            }
            Action::DropAll => delivered = sent.len(),
            Action::Replay { index, flips } if !sent.is_empty() => {
                let mut datagram = sent[usize::from(*index) % sent.len()];
                for &(offset, bits) in flips {
                    datagram.mad[usize::from(offset)] ^= bits;
                }
                sent.extend(deliver(&mut hosts, datagram.destination, &datagram.mad));
            }
            Action::Forge { mad } => sent.extend(deliver(&mut hosts, ADDRESSES[side], mad)),
            Action::Call { .. } | Action::Replay { .. } => {}
        }
        hosts.iter_mut().for_each(|host| host.poll(now, &mut sent));
    }
    hosts.into_iter().for_each(|host| host.assert_empties(now));
});
