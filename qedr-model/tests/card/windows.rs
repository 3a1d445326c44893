//! Many QPs, and the one send window that they have towards each peer.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use crate::rig::status::*;
use crate::rig::*;

const WINDOW: usize = 16;
const QPS: usize = 200;
const LENGTH: usize = 20_000;
const ABSENT: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 3));

fn cards() -> Pair {
    let mut config = Config::default();
    config.send_window = WINDOW as u16;
    Pair::unconnected(config)
}

/// Makes another connection, which becomes the one that the nodes work on.
fn add_qp(mut pair: Pair, adjust: impl FnOnce(&mut QpAttributes)) -> Pair {
    pair.a.sq = pair.a.chain(1);
    pair.rc(false, adjust)
}

/// Posts on a new QP that will never get an answer, and waits for one for ever.
fn add_unheard_qp(pair: Pair, destination: IpAddr) -> Pair {
    let mut pair = add_qp(pair, |qp| {
        qp.ack_timeout = Some(Duration::ZERO);
        qp.path.as_mut().unwrap().destination = destination;
    });
    pair.b.card.destroy_qp(pair.b.qp).unwrap();
    let source = pair.a.empty(4096);
    pair.a.post(Wqe::send(&[source]));
    pair
}

fn statuses(node: &mut Node) -> Vec<u8> {
    node.poll().iter().map(Cqe::status).collect()
}

#[test]
fn writes_and_reads_of_many_qps_never_exceed_the_window() {
    let mut pair = cards();
    let data = pattern(1, LENGTH);
    let (source, target) = (pair.a.holding(&data), pair.b.empty(LENGTH));
    let (local, remote) = (pair.a.empty(LENGTH), pair.b.holding(&data));
    for qp in 0..QPS {
        pair = add_qp(pair, |_| ());
        pair.a.post(match qp % 2 {
            0 => Wqe::read(remote, &[local]),
            _ => Wqe::write(&[source], target),
        });
        if qp == 0 {
            // Having begun alone, this read goes on in parts of half the window.
            pair.link.step(&mut pair.a.card, &mut pair.b.card);
        }
    }
    let exchange = |from: &mut Node, to: &mut Node, [source, destination]: [IpAddr; 2]| {
        let mut packets = Vec::new();
        while from.card.next_deadline() == Some(Duration::ZERO) {
            packets.extend(from.packets(Duration::ZERO));
        }
        assert!(packets.len() <= WINDOW, "a burst of {}", packets.len());
        for packet in &packets {
            to.deliver(source, destination, packet);
        }
        !packets.is_empty()
    };
    while exchange(&mut pair.a, &mut pair.b, [A, B]) | exchange(&mut pair.b, &mut pair.a, [B, A]) {}
    assert_eq!(statuses(&mut pair.a), [OK; QPS]);
    assert!(pair.b.bytes(target) == data && pair.a.bytes(local) == data);
}

#[test]
fn a_retry_that_waits_for_its_turn_costs_no_further_retries() {
    let mut pair = cards();
    let (source, target) = (pair.a.empty(8), pair.b.empty(8));
    for _ in 0..QPS {
        pair = add_qp(pair, |qp| qp.retry_count = Some(1));
        pair.a.post(Wqe::write(&[source], target));
    }
    pair.b.faults(|faults| faults.drop_incoming = 1.0);
    // One window is lost in each timeout, until nearly every QP has had its first try.
    pair.run_for(TIMEOUT * (QPS / WINDOW - 1) as u32);
    pair.b.faults(|_| ());
    pair.run();
    assert_eq!(statuses(&mut pair.a), [OK; QPS]);
}

#[test]
fn a_dead_peer_fails_all_its_qps_soon() {
    const TIMEOUT: Duration = Duration::from_millis(100);
    let mut pair = cards();
    let (source, target) = (pair.a.empty(LENGTH), pair.b.empty(LENGTH));
    for _ in 0..QPS {
        pair = add_qp(pair, |qp| qp.ack_timeout = Some(TIMEOUT));
        pair.a.post(Wqe::write(&[source], target));
    }
    pair.b.faults(|faults| faults.drop_incoming = 1.0);
    pair.run_for(Duration::from_millis(500) + 8 * TIMEOUT);
    assert_eq!(statuses(&mut pair.a), [RETRY_EXCEEDED; QPS]);
}

#[test]
fn a_silent_peer_holds_up_no_other_and_silent_qps_do_so_only_for_a_while() {
    for (destination, wait) in [(ABSENT, Duration::ZERO), (B, Duration::from_millis(500))] {
        let mut pair = cards();
        for _ in 0..WINDOW {
            pair = add_unheard_qp(pair, destination);
        }
        pair = add_qp(pair, |_| ());
        let target = pair.b.empty(0);
        pair.a.post(Wqe::write(&[], target));
        pair.run_for(wait);
        assert_eq!(statuses(&mut pair.a), [OK]);
    }
}

#[test]
fn a_qp_that_stops_or_changes_its_path_gives_up_its_room_and_its_place() {
    let leavings: [fn(&mut Node); 4] = [
        |node| node.card.destroy_qp(node.qp).unwrap(),
        |node| node.enter(QpState::Reset),
        |node| node.enter(QpState::Error),
        |node| {
            let (source, destination) = (A, ABSENT);
            node.modify(|qp| {
                qp.path = Some(Path {
                    source,
                    destination,
                })
            });
        },
    ];
    for leave in leavings {
        let (mut pair, mut unheard) = (cards(), Vec::new());
        for _ in 0..WINDOW {
            pair = add_unheard_qp(pair, B);
            unheard.push(pair.a.qp);
        }
        pair = add_qp(pair, |_| ());
        let target = pair.b.empty(0);
        pair.a.post(Wqe::write(&[], target));
        pair.settle();
        assert_eq!(statuses(&mut pair.a), []);
        for qp in unheard {
            pair.a.qp = qp;
            leave(&mut pair.a);
        }
        pair.settle();
        assert!(statuses(&mut pair.a).contains(&OK));
    }
}
