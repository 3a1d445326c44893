//! Requests that fail, and packets that are refused.

use std::time::Duration;

use crate::rig::status::*;
use crate::rig::*;

#[test]
fn a_remote_request_is_held_to_key_domain_bounds_and_rights() {
    type Spoil = fn(&mut Node, Buffer) -> Buffer;
    let spoilers: [Spoil; 7] = [
        |_, good| good.with_key(good.key + 1),
        |_, good| good.with_key(0x3ff_ff00),
        |_, good| good.with_key(0),
        |_, good| good.part(8, good.length),
        |_, good| Buffer {
            address: u64::MAX - 7,
            ..good
        },
        |node, _| node.region(&[0; 8], Access::LOCAL_WRITE),
        |node, _| {
            node.pd = node.card.alloc_pd().unwrap();
            node.empty(8)
        },
    ];
    let requests: [fn(Buffer, Buffer) -> Wqe; 3] = [
        |local, remote| Wqe::write(&[local], remote),
        |local, remote| Wqe::read(remote, &[local]),
        |local, remote| Wqe::fetch_add(remote, 1, local),
    ];
    for (spoil, request) in spoilers
        .iter()
        .flat_map(|spoil| requests.map(|request| (spoil, request)))
    {
        // Privilege must not open the reserved key to a peer.
        let mut pair = Pair::unconnected(Config::default()).rc(true, |_| ());
        let (local, good) = (pair.a.holding(&[1; 8]), pair.b.empty(8));
        let bad = spoil(&mut pair.b, good);
        assert_eq!(pair.execute(request(local, bad)), [(1, REMOTE_ACCESS)]);
        assert_eq!(pair.b.bytes(good.part(0, 16)), [0; 16]);
        assert_eq!(pair.b.events(), [pair.b.qp_event(QpEvent::AccessViolation)]);
        assert_eq!(
            (pair.a.state(), pair.b.state()),
            (QpState::Error, QpState::Error)
        );
    }
}

#[test]
fn a_refused_write_with_immediate_fails_the_receive_if_it_reaches_one() {
    // Only the last packet of a write shows that it has an immediate.
    for (length, receives, outcomes) in [
        (8, 2, vec![(1, LOCAL_ACCESS), (2, RECEIVE_FLUSHED)]),
        (8, 0, vec![]),
        (3000, 2, vec![(2, RECEIVE_FLUSHED)]),
    ] {
        let mut pair = Pair::new();
        let (source, target) = (pair.a.holding(&vec![1; length]), pair.b.empty(length));
        (0..receives).for_each(|_| pair.b.post_receive(&[]));
        let write = Wqe::write(&[source], target.with_key(target.key + 1)).immediate(1);
        assert_eq!(pair.execute(write), [(1, REMOTE_ACCESS)]);
        assert_eq!(pair.b.outcomes(), outcomes);
        assert_eq!(pair.b.bytes(target), vec![0; length]);
        let event = pair.b.qp_event(QpEvent::AccessViolation);
        let is_told = outcomes.contains(&(1, LOCAL_ACCESS));
        assert_eq!(pair.b.events(), Vec::from_iter((!is_told).then_some(event)));
    }
}

#[test]
fn invalid_requests_are_refused() {
    type Case = (fn(&mut QpAttributes), fn(Buffer, Buffer) -> Wqe);
    let cases: [Case; 3] = [
        (
            |qp| qp.access = Some(Access::REMOTE_READ),
            |local, remote| Wqe::write(&[local], remote),
        ),
        (
            |qp| qp.max_reads_in = Some(0),
            |local, remote| Wqe::read(remote, &[local]),
        ),
        (
            |_| (),
            |local, remote| Wqe::fetch_add(remote.part(4, 8), 1, local),
        ),
    ];
    for (adjust, request) in cases {
        let mut pair = Pair::with(adjust);
        let (local, remote) = (pair.a.empty(8), pair.b.empty(16));
        assert_eq!(pair.execute(request(local, remote)), [(1, REMOTE_INVALID)]);
        assert_eq!(pair.b.events(), [pair.b.qp_event(QpEvent::InvalidRequest)]);
    }
}

#[test]
fn reads_beyond_the_responders_limit_are_refused_after_the_others_are_answered() {
    let mut pair = Pair::with(|qp| qp.max_reads_in = Some(2));
    let (local, remote) = (pair.a.empty(8), pair.b.empty(8));
    pair.a.post(Wqe::read(remote, &[local]));
    pair.a.post(Wqe::read(remote, &[local]));
    assert_eq!(
        pair.execute(Wqe::read(remote, &[local])),
        [(3, REMOTE_INVALID)]
    );
}

#[test]
fn a_local_error_waits_its_turn_and_the_rest_are_flushed() {
    let mut pair = Pair::new();
    let (source, target) = (pair.a.empty(8), pair.b.empty(8));
    pair.a.post_receive(&[]);
    pair.a.post(Wqe::write(&[source], target).unsignaled());
    pair.a
        .post(Wqe::write(&[source.with_key(0)], target).unsignaled());
    let outcomes = pair.execute(Wqe::write(&[source], target).unsignaled());
    assert_eq!(
        outcomes,
        [
            (2, LOCAL_PROTECTION),
            (3, SEND_FLUSHED),
            (1, RECEIVE_FLUSHED)
        ]
    );

    pair.a.post_receive(&[]);
    assert_eq!(
        pair.execute(Wqe::send(&[])),
        [(4, SEND_FLUSHED), (2, RECEIVE_FLUSHED)]
    );
    assert_eq!(pair.b.state(), QpState::ReadyToSend);
}

#[test]
fn a_read_needs_a_writable_buffer_and_a_read_limit() {
    let mut pair = Pair::new();
    let (local, remote) = (pair.a.region(&[0; 8], Access::NONE), pair.b.empty(8));
    assert_eq!(
        pair.execute(Wqe::read(remote, &[local])),
        [(1, LOCAL_PROTECTION)]
    );
    assert_eq!(pair.a.card.counters().sent.packets(), 0);

    let mut pair = Pair::with(|qp| qp.max_reads_out = Some(0));
    assert_eq!(pair.execute(Wqe::read(remote, &[])), [(1, LOCAL_OPERATION)]);
}

#[test]
fn a_flush_does_not_cover_unsignaled_requests_that_succeeded() {
    let mut pair = Pair::new();
    let target = pair.b.empty(0);
    assert_eq!(pair.execute(Wqe::write(&[], target).unsignaled()), []);
    pair.a.enter(QpState::Error);
    assert_eq!(pair.execute(Wqe::send(&[])), [(1, OK), (2, SEND_FLUSHED)]);
}

#[test]
fn a_receive_that_is_short_or_protected_fails_on_both_sides() {
    for (size, access, sender, receiver) in [
        (2999, Access::ALL, REMOTE_INVALID, LOCAL_LENGTH),
        (3000, Access::NONE, REMOTE_OPERATION, LOCAL_PROTECTION),
    ] {
        let mut pair = Pair::new();
        let (source, target) = (
            pair.a.holding(&[1; 3000]),
            pair.b.region(&vec![0; size], access),
        );
        for _ in 0..3 {
            pair.b.post_receive(&[target]);
        }
        assert_eq!(pair.execute(Wqe::send(&[source])), [(1, sender)]);
        assert_eq!(pair.b.outcomes(), [(1, receiver), (3, RECEIVE_FLUSHED)]);
        assert_eq!(
            (pair.b.bytes(target.part(2999, 1)), pair.b.events()),
            (vec![0], vec![])
        );
    }
}

#[test]
fn xrc_requests_are_held_to_their_domain() {
    for (foreign, event) in [
        (true, QpEvent::XrcDomainViolation),
        (false, QpEvent::InvalidXrcSrq),
    ] {
        let mut pair = Pair::unconnected(Config::default());
        pair.xrc(|_| ());
        let xrcd = pair.b.card.alloc_xrcd().unwrap();
        let mut srq = pair.b.create_srq(foreign.then_some(xrcd));
        pair.b.post_shared(&mut srq, 1, &[]);
        assert_eq!(
            pair.execute(Wqe::send(&[]).xrc(srq.id.0)),
            [(1, REMOTE_INVALID)]
        );
        assert_eq!(pair.b.events(), [pair.b.qp_event(event)]);
    }
}

#[test]
fn bad_packets_are_counted_and_change_nothing() {
    let mut pair = Pair::new();
    let target = pair.b.empty(4);
    pair.a.post(Wqe::write(&[], target).inline(b"data"));
    let good = pair.a.packets(Duration::ZERO).remove(0);
    let changed = |offset: usize, byte: u8| {
        let mut packet = good.clone();
        packet[offset] = byte;
        reseal(A, B, &mut packet);
        packet
    };
    let mut flipped = good.clone();
    flipped[30] ^= 1;
    let stranger = [192, 0, 2, 99].into();
    let mut from_stranger = good.clone();
    reseal(stranger, B, &mut from_stranger);

    let (unreliable, version, partition) = (changed(0, 0x2a), changed(1, 1), changed(3, 0));
    for packet in [
        &good[..0],
        &good[..20],
        &unreliable,
        &version,
        &partition,
        &[0; 5000],
    ] {
        pair.b.deliver(A, B, packet);
    }
    pair.b.deliver(A, B, &flipped);
    pair.b.deliver(A, B, &changed(7, 2));
    pair.b.deliver(stranger, B, &from_stranger);

    let seen = pair.b.card.counters();
    assert_eq!(
        [
            seen.malformed,
            seen.bad_icrc,
            seen.unknown_qp,
            seen.wrong_peer
        ],
        [6, 1, 1, 1]
    );
    assert_eq!(
        (pair.b.bytes(target), pair.b.card.next_deadline()),
        (vec![0; 4], None)
    );
    pair.b.deliver(A, B, &good);
    assert_eq!(pair.b.bytes(target), b"data");
}

#[test]
fn a_packet_out_of_place_in_its_message_is_invalid() {
    const WRITE_MIDDLE: u8 = 7;
    let mut pair = Pair::new();
    let source = pair.a.empty(3000);
    pair.a.post(Wqe::send(&[source]));
    let mut packet = pair.a.packets(Duration::ZERO).remove(0);
    packet[0] = WRITE_MIDDLE;
    reseal(A, B, &mut packet);
    pair.b.deliver(A, B, &packet);
    pair.run();
    assert_eq!(pair.a.outcomes(), [(1, REMOTE_INVALID)]);
}

#[test]
fn a_response_of_the_wrong_size_is_a_bad_response() {
    let mut pair = Pair::new();
    let (local, remote) = (pair.a.empty(8), pair.b.holding(&[1; 8]));
    pair.a.post(Wqe::read(remote, &[local.part(0, 4)]));
    let request = pair.a.packets(Duration::ZERO).remove(0);
    pair.b.deliver(A, B, &request);
    let mut response = pair.b.packets(Duration::ZERO).remove(0);
    response.extend([1; 4]);
    reseal(B, A, &mut response);
    pair.a.deliver(B, A, &response);
    pair.run();
    assert_eq!(
        (pair.a.outcomes(), pair.a.bytes(local)),
        (vec![(1, BAD_RESPONSE)], vec![0; 8])
    );
}
