//! Requests that succeed.

use std::time::Duration;

use crate::rig::status::*;
use crate::rig::*;

const LENGTHS: [usize; 10] = [0, 1, 255, 256, 257, 1023, 4096, 4097, 70_001, 300_000];

/// Cuts a buffer into four uneven SGEs, one of them empty.
fn pieces(buffer: Buffer) -> [Buffer; 4] {
    let (third, half) = (buffer.length / 3, buffer.length / 2);
    let nothing = buffer.part(0, 0).with_key(0x7777);
    [
        buffer.part(0, third),
        nothing,
        buffer.part(third, half - third),
        buffer.part(half, buffer.length - half),
    ]
}

#[test]
fn sends_writes_and_reads_carry_every_length_at_every_mtu() {
    for mtu in [256, 512, 1024, 2048, 4096] {
        let mut pair = Pair::with(|attributes| attributes.mtu = Some(mtu));
        for length in LENGTHS {
            let data = pattern(length as u64, length);
            let (source, read) = (pair.a.holding(&data), pair.a.empty(length));
            let (received, written) = (pair.b.empty(length), pair.b.empty(length));
            pair.b.post_receive(&pieces(received));
            pair.a.post(Wqe::send(&pieces(source)));
            pair.a.post(Wqe::write(&pieces(source), written));
            let outcomes = pair.execute(Wqe::read(written, &pieces(read)));

            assert_eq!(outcomes.last(), Some(&(pair.a.sq.wqes, OK)));
            let [cqe] = pair.b.poll()[..] else {
                panic!("one receive completes")
            };
            assert_eq!((cqe.kind(), cqe.status(), cqe.flags()), (1, OK, 0));
            assert_eq!(
                (cqe.length(), cqe.counter()),
                (length as u32, pair.b.rq.wqes)
            );
            assert_eq!(cqe.handle(), QP_HANDLE);
            assert!(
                pair.b.bytes(received) == data && pair.a.bytes(read) == data,
                "{mtu} {length}"
            );
        }
        assert_eq!(pair.a.card.counters().retransmissions, 0);
    }
}

#[test]
fn inline_data_of_every_length_crosses_pages_and_the_ring_end() {
    let mut pair = Pair::with(|attributes| attributes.mtu = Some(256));
    let target = pair.b.empty(256);
    for length in 0..=256 {
        let data = pattern(length as u64, length);
        pair.b.post_receive(&[target]);
        assert_eq!(
            pair.execute(Wqe::send(&[]).inline(&data)),
            [(pair.a.sq.wqes, OK)]
        );
        assert_eq!(pair.b.poll()[0].length(), length as u32);
        assert_eq!(pair.b.bytes(target.part(0, length as u32)), data);
    }
}

#[test]
fn immediates_arrive_as_numbers() {
    let mut pair = Pair::new();
    let (source, target) = (pair.a.holding(&pattern(1, 3000)), pair.b.empty(3000));
    pair.b.post_receive(&[target]);
    pair.b.post_receive(&[]);
    pair.a.post(Wqe::send(&[source]).immediate(0x0102_0304));
    pair.execute(Wqe::write(&[source], target).immediate(0x0a0b_0c0d));
    let seen: Vec<_> = pair
        .b
        .poll()
        .iter()
        .map(|c| (c.flags(), c.immediate(), c.length()))
        .collect();
    assert_eq!(seen, [(2, 0x0102_0304, 3000), (6, 0x0a0b_0c0d, 3000)]);
}

#[test]
fn atomics_return_the_original_value() {
    let mut pair = Pair::new();
    let (target, results) = (pair.b.holding(&u64::MAX.to_ne_bytes()), pair.a.empty(24));
    let result = |index: u32| results.part(8 * index, 8);
    pair.a.post(Wqe::fetch_add(target, 6, result(0)));
    pair.a.post(Wqe::compare_swap(target, 4, 100, result(1)));
    assert_eq!(
        pair.execute(Wqe::compare_swap(target, 5, 200, result(2))),
        [(3, OK)]
    );
    assert_eq!(
        [0, 1, 2].map(|index| pair.a.word(result(index))),
        [u64::MAX, 5, 5]
    );
    assert_eq!(pair.b.word(target), 200);
}

#[test]
fn a_batch_shares_one_ack_and_one_cqe_which_ends_at_the_last_signaled() {
    let mut pair = Pair::new();
    let (source, target) = (pair.a.empty(8), pair.b.empty(8));
    for _ in 0..5 {
        pair.a.post(Wqe::write(&[source], target));
    }
    assert_eq!(
        pair.execute(Wqe::write(&[source], target).unsignaled()),
        [(5, OK)]
    );
    assert_eq!(pair.b.card.counters().sent.packets(), 1);
}

#[test]
fn counters_wrap_at_16_bits() {
    let mut pair = Pair::new();
    for _ in 0..700 {
        for _ in 0..100 {
            pair.b.write_receive(&[]);
            pair.a.write_wqe(Wqe::send(&[]));
        }
        pair.b.ring_receive();
        pair.a.ring_send();
        pair.run();
        assert_eq!(pair.a.outcomes().last(), Some(&(pair.a.sq.wqes, OK)));
        let received = pair.b.outcomes();
        assert_eq!((received.len(), received[99]), (100, (pair.b.rq.wqes, OK)));
    }
}

#[test]
fn an_srq_returns_ids_and_raises_its_limit_once() {
    let mut pair = Pair::unconnected(Config::default());
    let mut srq = pair.b.create_srq(None);
    pair.a.create_qp(pair.a.plain_rc(), false);
    pair.b.create_qp(pair.b.rc(Receives::Shared(srq.id)), false);
    pair.connect(|_| ());
    let target = pair.b.empty(16);
    pair.b.post_shared(&mut srq, 70, &[]);
    for id in 71..74 {
        pair.b.post_shared(&mut srq, id, &pieces(target));
    }
    pair.b.card.modify_srq(srq.id, 3).unwrap();

    pair.execute(Wqe::send(&[]));
    assert_eq!(pair.b.events(), []);
    for _ in 0..3 {
        pair.execute(Wqe::send(&[]).inline(b"sixteen bytes..."));
    }
    assert_eq!(pair.b.events(), [Event::SrqLimit { srq: srq.id }]);
    assert_eq!(pair.b.card.query_srq(srq.id), Ok(0));
    let seen: Vec<_> = pair
        .b
        .poll()
        .iter()
        .map(|cqe| (cqe.kind(), cqe.request_id()))
        .collect();
    assert_eq!(seen, [(2, 70), (2, 71), (2, 72), (2, 73)]);
    assert_eq!(pair.b.bytes(target), b"sixteen bytes...");
}

#[test]
fn xrc_requests_reach_the_srq_that_they_name() {
    let mut pair = Pair::unconnected(Config::default());
    pair.b.create_srq(None);
    let mut srq = pair.xrc(|_| ());
    let data = pattern(2, 5000);
    let (source, back, target) = (
        pair.a.holding(&data),
        pair.a.empty(5000),
        pair.b.empty(5000),
    );
    pair.b.post_shared(&mut srq, 9, &[target]);
    pair.a.post(Wqe::send(&[source]).xrc(srq.id.0));
    assert_eq!(
        pair.execute(Wqe::read(target, &[back]).xrc(srq.id.0)),
        [(2, OK)]
    );
    assert_eq!(pair.a.bytes(back), data);
    let cqe = pair.b.poll()[0];
    assert_eq!(
        (cqe.kind(), cqe.counter(), cqe.request_id(), cqe.length()),
        (3, 1, 9, 5000)
    );
}

#[test]
fn a_qp_connected_to_its_own_card_loops_back() {
    let mut node = Node::new(Config::default());
    node.create_qp(node.plain_rc(), false);
    let mut attributes = attributes();
    attributes.path = Some(Path {
        source: A,
        destination: A,
    });
    node.connect(node.qp, attributes);
    let data = pattern(3, 200_000);
    let (source, target) = (node.holding(&data), node.empty(data.len()));
    node.post_receive(&[target]);
    node.post(Wqe::send(&[source]));
    while node.card.next_deadline().is_some() {
        assert_eq!(node.packets(Duration::ZERO).len(), 0);
    }
    assert_eq!(node.outcomes(), [(1, OK), (1, OK)]);
    assert!(node.bytes(target) == data);
}

#[test]
fn the_window_bounds_writes_and_reads() {
    let mut pair = Pair::new();
    let (local, remote) = (pair.a.empty(500_000), pair.b.empty(500_000));
    pair.a.post(Wqe::write(&[local], remote));
    assert_eq!(pair.a.packets(Duration::ZERO).len(), 64);
    assert_eq!(pair.a.packets(Duration::ZERO).len(), 0);

    pair.b.post(Wqe::read(local, &[remote]));
    for request in pair.b.packets(Duration::ZERO) {
        pair.a.deliver(B, A, &request);
    }
    assert_eq!(pair.a.packets(Duration::ZERO).len(), 64);
    assert_eq!(pair.a.packets(Duration::ZERO).len(), 0);
}

#[test]
fn reads_keep_to_their_limit_and_a_fence_waits_for_them() {
    let mut pair = Pair::new();
    let data = pattern(4, 64);
    let (local, remote, copy) = (pair.a.empty(64), pair.b.holding(&data), pair.b.empty(64));
    for _ in 0..6 {
        pair.a.post(Wqe::read(remote, &[local]));
    }
    assert_eq!(pair.a.packets(Duration::ZERO).len(), 4);
    pair.run();

    let relay = pair.a.empty(64);
    pair.a.post(Wqe::read(remote, &[relay]));
    pair.execute(Wqe::write(&[relay], copy).flag(FENCE));
    assert_eq!(pair.b.bytes(copy), data);
}

#[test]
fn a_sender_without_credit_probes_with_one_packet() {
    let mut pair = Pair::new();
    pair.b.post_receive(&[]);
    pair.execute(Wqe::send(&[]));
    let (source, target) = (pair.a.empty(5000), pair.b.empty(5000));
    pair.a.post(Wqe::send(&[source]));
    let probe = pair.a.packets(Duration::ZERO);
    assert_eq!(probe.len(), 1);

    pair.b.post_receive(&[target]);
    pair.b.deliver(A, B, &probe[0]);
    pair.settle();
    assert_eq!(pair.a.outcomes(), [(2, OK)]);
}

#[test]
fn a_drain_finishes_what_has_begun_and_holds_the_rest() {
    let mut pair = Pair::new();
    let (source, target) = (pair.a.empty(200_000), pair.b.empty(200_000));
    pair.a.post(Wqe::write(&[source], target));
    pair.a.post(Wqe::write(&[source], target));
    pair.link.step(&mut pair.a.card, &mut pair.b.card);
    pair.a.modify(|change| {
        (change.state, change.notify_drained) = (Some(QpState::SendQueueDrain), Some(true));
    });
    assert!(pair.a.card.query_qp(pair.a.qp).unwrap().draining);
    pair.run();
    assert_eq!(pair.a.outcomes(), [(1, OK)]);
    assert_eq!(pair.a.events(), [pair.a.qp_event(QpEvent::Drained)]);

    pair.a.enter(QpState::ReadyToSend);
    pair.run();
    assert_eq!(pair.a.outcomes(), [(2, OK)]);
}
