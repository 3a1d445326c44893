//! Faults on demand. The simulation covers their mixtures.

use crate::rig::status::*;
use crate::rig::*;

fn write_under(set: impl FnOnce(&mut Faults)) -> (Counters, Vec<u8>) {
    let mut pair = Pair::new();
    let data = pattern(1, 100_000);
    let (source, target) = (pair.a.holding(&data), pair.b.empty(data.len()));
    pair.a.faults(set);
    pair.link.start_capture();
    assert_eq!(pair.execute(Wqe::write(&[source], target)), [(1, OK)]);
    assert!(pair.b.bytes(target) == data);
    (pair.b.card.counters().clone(), pair.link.take_capture())
}

#[test]
fn each_packet_fault_shows_at_the_peer_and_is_survived() {
    assert_ne!(write_under(|faults| faults.drop = 0.1).0.out_of_sequence, 0);
    assert_ne!(
        write_under(|faults| faults.reorder = 0.1).0.out_of_sequence,
        0
    );
    assert_ne!(
        write_under(|faults| faults.delay = 0.1).0.out_of_sequence,
        0
    );
    assert_ne!(
        write_under(|faults| faults.duplicate = 0.1)
            .0
            .duplicate_requests,
        0
    );
    assert_ne!(write_under(|faults| faults.corrupt = 0.1).0.bad_icrc, 0);
    assert_ne!(
        write_under(|faults| faults.drop_incoming = 0.7)
            .0
            .duplicate_requests,
        0
    );
}

#[test]
fn a_seed_replays() {
    let capture =
        |seed| write_under(|faults| (faults.seed, faults.drop, faults.delay) = (seed, 0.1, 0.1)).1;
    assert!(capture(5) == capture(5) && capture(5) != capture(6));
}

#[test]
fn a_probability_must_be_one() {
    for bad in [-0.1, 1.1, f64::NAN] {
        let mut faults = Faults::default();
        faults.reorder = bad;
        let error = Pair::new().a.card.set_faults(&faults).unwrap_err();
        assert_eq!(
            error.to_string(),
            "the probability `reorder` must be from 0 to 1"
        );
    }
}

#[test]
fn a_lost_doorbell_is_reported_and_can_be_replayed() {
    let mut pair = Pair::new();
    let target = pair.b.empty(0);
    pair.a.faults(|faults| faults.lose_doorbell = 1.0);
    assert_eq!(pair.execute(Wqe::write(&[], target)), []);
    assert_eq!(pair.a.events(), [Event::DoorbellOverflow]);
    pair.a.faults(|_| ());
    pair.a.ring_send();
    pair.a.ring_send();
    pair.run();
    assert_eq!(pair.a.outcomes(), [(1, OK)]);
}

#[test]
fn any_status_can_be_forced_and_fails_the_qp() {
    for status in [1, 6, 13, 200] {
        let mut pair = Pair::new();
        let forced = Some(ForcedStatus { status, after: 1 });
        pair.a.faults(|faults| faults.requester_status = forced);
        pair.b.faults(|faults| faults.responder_status = forced);
        (0..4).for_each(|_| pair.b.post_receive(&[]));
        assert_eq!(pair.execute(Wqe::send(&[])), [(1, OK)]);
        pair.a.post(Wqe::send(&[]));
        assert_eq!(pair.execute(Wqe::send(&[])), [(3, status)]);
        let flushed = RECEIVE_FLUSHED;
        assert_eq!(
            pair.b.outcomes(),
            [(1, OK), (2, status), (3, flushed), (4, flushed)]
        );
        assert_eq!(
            (pair.a.state(), pair.b.state()),
            (QpState::Error, QpState::Error)
        );
    }
}

#[test]
fn a_corrupt_cqe_differs_in_one_bit_and_is_still_seen() {
    let (mut good, mut bad) = (Pair::new(), Pair::new());
    bad.b.faults(|faults| faults.corrupt_cqe = 1.0);
    for _ in 0..2000 {
        let [good, bad] = [&mut good, &mut bad].map(|pair| {
            pair.b.post_receive(&[]);
            pair.execute(Wqe::send(&[]));
            pair.b.poll()[0].0
        });
        assert_eq!(
            good.iter()
                .zip(bad)
                .map(|(good, bad)| (good ^ bad).count_ones())
                .sum::<u32>(),
            1
        );
    }
}

#[test]
fn the_counters_print_by_opcode() {
    let counters = write_under(|_| ()).0;
    assert_eq!(
        (
            counters.received.with_opcode(7),
            counters.received.packets()
        ),
        (96, 98)
    );
    let table = counters.to_string();
    let row = table
        .lines()
        .find(|line| line.starts_with("RC write middle"))
        .unwrap();
    assert_eq!(
        row.split_whitespace().skip(3).collect::<Vec<_>>(),
        ["0", "96"]
    );
    assert!(!table.contains("timeouts"));
}
