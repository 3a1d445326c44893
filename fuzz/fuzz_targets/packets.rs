//! The packet path: two cards talk through a network that the input controls. Changed packets are
//! given a good ICRC, so that they reach the transport.

#![no_main]

use std::net::IpAddr;
use std::time::Duration;

use arbitrary::Arbitrary;
use qedr_fuzz::{Bench, Request, Transport, mutate};
use qedr_model_rig::*;

const MAX_ACTIONS: usize = 100;

#[derive(Arbitrary, Debug)]
enum Action<'a> {
    Post {
        on_b: bool,
        request: Request,
    },
    PostReceive(Request),
    Step {
        milliseconds: u8,
    },
    /// Delivers, in order, the packets that `Step` has collected since the last time.
    DeliverAll,
    DropAll,
    /// Delivers any packet that was ever sent, changed.
    Replay {
        index: u8,
        flips: Vec<(u8, u8)>,
        length: Option<u16>,
    },
    Forge {
        to_b: bool,
        sealed: bool,
        payload: &'a [u8],
    },
}

fn ends(to_b: bool) -> (IpAddr, IpAddr) {
    if to_b { (A, B) } else { (B, A) }
}

fn deliver(bench: &mut Bench, to_b: bool, sealed: bool, mut payload: Vec<u8>) {
    let (from, to) = ends(to_b);
    if sealed {
        reseal(from, to, &mut payload);
    }
    let packet = Packet::new((from, ROCE_PORT).into(), to, &payload);
    pcap::append(&mut Vec::new(), Duration::ZERO, &packet);
    if to_b {
        &mut bench.pair.b
    } else {
        &mut bench.pair.a
    }
    .card
    .receive(&packet);
}

libfuzzer_sys::fuzz_target!(|input: (Transport, Vec<Action<'_>>)| {
    let mut bench = Bench::new(input.0);
    let (mut sent, mut delivered, mut now) = (Vec::<(bool, Vec<u8>)>::new(), 0, Duration::ZERO);
    for action in input.1.into_iter().take(MAX_ACTIONS) {
        match action {
            Action::Post { on_b, request } => {
                let wqe = request.wqe(&bench);
                if on_b {
                    &mut bench.pair.b
                } else {
                    &mut bench.pair.a
                }
                .post(wqe);
            }
            Action::PostReceive(request) => bench.post_receive(&[request.buffer(&bench)]),
            Action::Step { milliseconds } => {
                now += Duration::from_millis(milliseconds.into());
                sent.extend(
                    bench
                        .pair
                        .a
                        .packets(now)
                        .into_iter()
                        .map(|packet| (true, packet)),
                );
                sent.extend(
                    bench
                        .pair
                        .b
                        .packets(now)
                        .into_iter()
                        .map(|packet| (false, packet)),
                );
            }
            Action::DeliverAll => {
                for (to_b, payload) in sent[delivered..].iter().cloned() {
                    deliver(&mut bench, to_b, false, payload);
                }
                delivered = sent.len();
            }
            Action::DropAll => delivered = sent.len(),
            Action::Replay {
                index,
                flips,
                length,
            } => {
                let Some((to_b, mut payload)) = sent.iter().nth_back(index.into()).cloned() else {
                    continue;
                };
                payload.resize(
                    length.map_or(payload.len(), |length| usize::from(length) % 512),
                    0,
                );
                mutate(&mut payload, &flips);
                deliver(&mut bench, to_b, true, payload);
            }
            Action::Forge {
                to_b,
                sealed,
                payload,
            } => deliver(&mut bench, to_b, sealed, payload.into()),
        }
    }
    bench.finish();
});
