//! Random traffic in both directions over a bad network. Every message must arrive once, in order
//! and intact, or its connection must end in retry-exceeded.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use crate::rig::status::*;
use crate::rig::*;

const REQUESTS: u16 = 40;

/// A request, and what must be true once it has succeeded.
enum Expected {
    /// The peer's buffer holds the data. With an immediate, a receive has completed too.
    Remote {
        buffer: Buffer,
        data: Vec<u8>,
        receive: bool,
    },
    Local {
        buffer: Buffer,
        data: Vec<u8>,
    },
}

/// The traffic in one direction.
struct Flow {
    requests: Vec<Expected>,
    /// The receives that the peer has yet to post, last first.
    receives: Vec<Buffer>,
    counter: Buffer,
    additions: u64,
}

impl Flow {
    fn post(rng: &mut Rng, from: &mut Node, to: &mut Node, xrc: u16) -> Self {
        let mut flow = Self {
            requests: vec![],
            receives: vec![],
            counter: to.empty(8),
            additions: 0,
        };
        for number in 0..REQUESTS {
            let limit = [0, 200, 3000, 40_000][usize::from(rng.u8(..4))];
            let data = pattern(rng.u64(..), rng.u32(..=limit) as usize);
            let (wqe, expected) = flow.request(rng.u8(..5), number.into(), data, from, to);
            let wqe = if number + 1 < REQUESTS && rng.bool() {
                wqe.unsignaled()
            } else {
                wqe
            };
            from.post(wqe.xrc(xrc).flag(if rng.u8(..8) == 0 { FENCE } else { 0 }));
            flow.requests.push(expected);
        }
        flow.receives.reverse();
        flow
    }

    fn request(
        &mut self,
        kind: u8,
        number: u32,
        data: Vec<u8>,
        from: &mut Node,
        to: &mut Node,
    ) -> (Wqe, Expected) {
        if kind == 0 {
            let (buffer, data) = (
                from.holding(&[0xff; 8]),
                self.additions.to_ne_bytes().into(),
            );
            self.additions += 1;
            return (
                Wqe::fetch_add(self.counter, 1, buffer),
                Expected::Local { buffer, data },
            );
        }
        if kind == 1 {
            let buffer = from.empty(data.len());
            return (
                Wqe::read(to.holding(&data), &[buffer]),
                Expected::Local { buffer, data },
            );
        }
        let (buffer, inline) = (to.empty(data.len()), data.len() <= 100);
        let source = if inline {
            vec![]
        } else {
            vec![from.holding(&data)]
        };
        let wqe = if kind == 2 {
            Wqe::send(&source)
        } else {
            Wqe::write(&source, buffer)
        };
        let wqe = if inline { wqe.inline(&data) } else { wqe };
        let receive = kind != 4;
        self.receives.extend(receive.then_some(buffer));
        (
            if receive { wqe.immediate(number) } else { wqe },
            Expected::Remote {
                buffer,
                data,
                receive,
            },
        )
    }

    /// Checks the flow against both ends' CQEs. Returns whether all of it succeeded.
    fn check(&self, from: &mut Node, sent: &[Cqe], to: &mut Node, received: &[Cqe]) -> bool {
        let sent: Vec<_> = sent.iter().filter(|cqe| cqe.kind() == 0).collect();
        assert!(sent.is_sorted_by(|a, b| a.counter() < b.counter()));
        assert_eq!(
            sent.last().map(|cqe| cqe.counter()),
            Some(REQUESTS),
            "every request ends"
        );
        let good = sent.iter().take_while(|cqe| cqe.status() == OK).count();
        let succeeded = match sent.get(good) {
            None => REQUESTS,
            Some(failure) => {
                assert_eq!(failure.status(), RETRY_EXCEEDED);
                assert!(
                    sent[good + 1..]
                        .iter()
                        .all(|cqe| cqe.status() == SEND_FLUSHED)
                );
                failure.counter() - 1
            }
        };

        let mut receives = received.iter().filter(|cqe| cqe.kind() != 0).filter(|cqe| {
            assert!([OK, RECEIVE_FLUSHED].contains(&cqe.status()));
            cqe.status() == OK
        });
        for (number, request) in (0..).zip(&self.requests) {
            let mut arrived = number < succeeded;
            let (node, buffer, data) = match request {
                Expected::Local { buffer, data } => (&mut *from, buffer, data),
                Expected::Remote {
                    buffer,
                    data,
                    receive,
                } => {
                    if *receive && let Some(cqe) = receives.next() {
                        assert_eq!(
                            (cqe.immediate(), cqe.length()),
                            (number.into(), buffer.length)
                        );
                        arrived = true;
                    } else {
                        assert!(
                            !(*receive && arrived),
                            "request {number} has no receive CQE"
                        );
                    }
                    (&mut *to, buffer, data)
                }
            };
            assert!(
                !arrived || node.bytes(*buffer) == *data,
                "request {number} is not intact"
            );
        }
        assert!(receives.next().is_none(), "a message arrived twice");
        let counted = to.word(self.counter);
        assert!(counted == self.additions || succeeded < REQUESTS && counted < self.additions);
        succeeded == REQUESTS
    }
}

fn random_attributes(rng: &mut Rng, qp: &mut QpAttributes) {
    let psn = Some(0xff_ffff - rng.u32(..600));
    let reads = Some(rng.u8(1..=16));
    (
        qp.send_psn,
        qp.receive_psn,
        qp.max_reads_out,
        qp.max_reads_in,
    ) = (psn, psn, reads, reads);
    qp.mtu = Some(256 << rng.u8(..5));
    if rng.bool() {
        let [source, destination] =
            ["2001:db8::1", "2001:db8::2"].map(|text| text.parse().unwrap());
        qp.path = Some(Path {
            source,
            destination,
        });
    }
}

#[derive(Debug, Default)]
struct Tally {
    delivered: u32,
    gave_up: u32,
    dead_peers: u32,
}

fn simulate(seed: u64, tally: &mut Tally) {
    let rng = &mut Rng::with_seed(seed);
    let mut config = Config::default();
    config.send_window = rng.u16(2..=128);
    let mut pair = Pair::unconnected(config);
    let mut srq = None;
    if rng.u8(..4) == 0 {
        srq = Some(pair.xrc(|qp| random_attributes(rng, qp)));
    } else {
        pair = pair.rc(false, |qp| random_attributes(rng, qp));
    }
    let loss = 0.05 * f64::from(rng.u8(..=4));
    for node in [&mut pair.a, &mut pair.b] {
        node.faults(|faults| {
            (faults.seed, faults.drop) = (rng.u64(..), loss);
            (faults.duplicate, faults.reorder) = (0.1 * rng.f64(), 0.1 * rng.f64());
            (faults.delay, faults.corrupt) = (0.02 * rng.f64(), 0.01 * rng.f64());
            faults.max_delay = 2 * TIMEOUT;
        });
    }

    let mut forth = Flow::post(
        rng,
        &mut pair.a,
        &mut pair.b,
        srq.as_ref().map_or(0, |srq| srq.id.0),
    );
    let mut back = srq
        .is_none()
        .then(|| Flow::post(rng, &mut pair.b, &mut pair.a, 0));
    let dead_peer = seed % 10 == 9;
    // Receives trickle in, so that senders meet RNR NAKs and run out of credit.
    for round in 0..REQUESTS {
        if dead_peer && round == 1 {
            pair.b
                .faults(|faults| (faults.drop, faults.drop_incoming) = (1.0, 1.0));
        }
        match (forth.receives.pop(), &mut srq) {
            (Some(buffer), Some(srq)) => pair.b.post_shared(srq, round.into(), &[buffer]),
            (Some(buffer), None) => pair.b.post_receive(&[buffer]),
            (None, _) => {}
        }
        if let Some(buffer) = back.as_mut().and_then(|back| back.receives.pop()) {
            pair.a.post_receive(&[buffer]);
        }
        pair.run_for(Duration::from_micros(rng.u64(..3000)));
    }
    pair.run();

    let (at_a, at_b) = (pair.a.poll(), pair.b.poll());
    let forth = forth.check(&mut pair.a, &at_a, &mut pair.b, &at_b);
    let back = back.is_none_or(|back| back.check(&mut pair.b, &at_b, &mut pair.a, &at_a));
    assert_eq!((pair.a.events(), pair.b.events()), (vec![], vec![]));
    match (dead_peer, forth && back) {
        (true, _) => {
            assert!(!forth, "a dead peer cannot have answered");
            tally.dead_peers += 1;
        }
        (false, true) => tally.delivered += 1,
        (false, false) => {
            assert!(loss > 0.05, "gave up at a loss of {loss}");
            tally.gave_up += 1;
        }
    }
}

fn simulate_all(seeds: Range<u64>) {
    let mut tally = Tally::default();
    for seed in seeds {
        let outcome =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| simulate(seed, &mut tally)));
        assert!(outcome.is_ok(), "seed {seed} failed");
    }
    println!("{tally:?}");
    assert!(tally.gave_up < tally.delivered / 4, "{tally:?}");
}

#[test]
fn a_hundred_seeds() {
    simulate_all(0..100);
}

#[test]
#[ignore = "`make model-simulation` runs it"]
fn a_thousand_seeds() {
    simulate_all(0..1000);
}
