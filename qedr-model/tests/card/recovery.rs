//! Loss, duplicates and receivers that are not ready.

use std::time::Duration;

use crate::rig::status::*;
use crate::rig::*;

#[test]
fn a_dead_peer_ends_in_retry_exceeded_after_the_retries() {
    let mut pair = Pair::with(|qp| qp.retry_count = Some(3));
    pair.b.enter(QpState::Reset);
    pair.a.post(Wqe::send(&[]).unsignaled());
    assert_eq!(
        pair.execute(Wqe::send(&[])),
        [(1, RETRY_EXCEEDED), (2, SEND_FLUSHED)]
    );
    assert_eq!(
        (pair.link.now(), pair.a.card.counters().sent.packets()),
        (4 * TIMEOUT, 8)
    );
}

#[test]
fn rnr_retries_wait_as_asked_and_run_out() {
    let mut pair = Pair::with(|qp| qp.rnr_retry_count = Some(2));
    assert_eq!(pair.execute(Wqe::send(&[])), [(1, RNR_EXCEEDED)]);
    assert_eq!(pair.link.now(), 2 * Duration::from_micros(640));
    assert_eq!(
        (pair.b.card.counters().rnr_naks_sent, pair.b.state()),
        (3, QpState::ReadyToSend)
    );
}

#[test]
fn seven_rnr_retries_last_until_a_receive_comes() {
    let mut pair = Pair::new();
    let data = pattern(1, 3000);
    let (source, target) = (pair.a.holding(&data), pair.b.empty(3000));
    pair.a.post(Wqe::write(&[source], target).immediate(1));
    assert!(!pair.run_for(Duration::from_secs(1)));
    pair.b.post_receive(&[]);
    pair.run();
    assert_eq!(
        (pair.a.outcomes(), pair.b.outcomes()),
        (vec![(1, OK)], vec![(1, OK)])
    );
    assert_eq!(pair.b.bytes(target), data);
}

#[test]
fn a_gap_in_requests_gets_one_nak_and_needs_no_timeout() {
    let mut pair = Pair::new();
    let data = pattern(2, 8192);
    let (source, target) = (pair.a.holding(&data), pair.b.empty(8192));
    pair.a.post(Wqe::write(&[source], target));
    let mut packets = pair.a.packets(Duration::ZERO);
    packets.remove(2);
    packets
        .iter()
        .for_each(|packet| pair.b.deliver(A, B, packet));
    pair.settle();
    assert_eq!(
        (pair.a.outcomes(), pair.b.bytes(target)),
        (vec![(1, OK)], data)
    );
    assert_eq!(pair.b.card.counters().sequence_naks_sent, 1);
    assert_eq!(pair.a.card.counters().retransmissions, 6);
}

#[test]
fn a_gap_in_a_read_is_asked_for_again_from_there() {
    let mut pair = Pair::new();
    let data = pattern(3, 8000);
    let (local, remote) = (pair.a.empty(8000), pair.b.holding(&data));
    pair.a.post(Wqe::read(remote, &[local]));
    let request = pair.a.packets(Duration::ZERO).remove(0);
    pair.b.deliver(A, B, &request);
    let mut responses = pair.b.packets(Duration::ZERO);
    responses.remove(5);
    responses
        .iter()
        .for_each(|packet| pair.a.deliver(B, A, packet));
    pair.settle();
    assert_eq!(
        (pair.a.outcomes(), pair.a.bytes(local)),
        (vec![(1, OK)], data)
    );
    assert_eq!(pair.a.card.counters().implied_naks, 1);
    assert_eq!(pair.b.card.counters().sent.packets(), 8 + 3);
}

#[test]
fn a_lost_answer_repeats_neither_an_atomic_nor_a_receive() {
    let mut pair = Pair::new();
    let (result, target) = (pair.a.empty(8), pair.b.holding(&40u64.to_ne_bytes()));
    pair.b.post_receive(&[]);
    pair.b.post_receive(&[]);
    pair.a.post(Wqe::fetch_add(target, 2, result));
    pair.a.post(Wqe::send(&[]));
    pair.b.faults(|faults| faults.drop = 1.0);
    pair.run_for(3 * TIMEOUT);
    pair.b.faults(|_| ());
    pair.run();
    assert_eq!(
        (pair.a.outcomes(), pair.b.outcomes()),
        (vec![(2, OK)], vec![(1, OK)])
    );
    assert_eq!((pair.a.word(result), pair.b.word(target)), (40, 42));
}

#[test]
fn a_region_that_goes_in_mid_read_fails_the_read() {
    let mut pair = Pair::new();
    let (local, remote) = (pair.a.empty(8), pair.b.empty(8));
    pair.a.post(Wqe::read(remote, &[local]));
    let request = pair.a.packets(Duration::ZERO).remove(0);
    pair.b.deliver(A, B, &request);
    pair.b.card.free_tid(Tid::from_key(remote.key).0).unwrap();
    pair.run();
    assert_eq!(pair.a.outcomes(), [(1, REMOTE_ACCESS)]);
}

#[test]
fn a_reset_qp_starts_afresh() {
    let mut pair = Pair::new();
    for _ in 0..2 {
        pair.b.post_receive(&[]);
        pair.b.post_receive(&[]);
        assert_eq!(pair.execute(Wqe::send(&[])), [(1, OK)]);
        for node in [&mut pair.a, &mut pair.b] {
            node.enter(QpState::Reset);
            node.sq.rewind();
            node.rq.rewind();
        }
        assert_eq!(pair.b.outcomes(), [(1, OK), (2, RECEIVE_FLUSHED)]);
        pair.connect(|_| ());
    }
}
