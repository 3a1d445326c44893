//! Each rule of the checker, with a driver that breaks it. Those for DPM are in `dpm`.

use crate::rig::status::*;
use crate::rig::*;

/// The mistakes that A is found to have made.
pub fn found(pair: &mut Pair) -> Vec<(Mistake, Option<u16>)> {
    pair.settle();
    pair.a.mistakes()
}

/// A request that needs nothing of the peer.
pub fn empty_write() -> Wqe {
    Wqe::write(
        &[],
        Buffer {
            address: 0x1122_3344_5566_7788,
            length: 0,
            key: 0xaabb_ccdd,
        },
    )
}

#[test]
fn a_doorbell_before_its_barrier() {
    let mut pair = Pair::new();
    pair.execute(empty_write());
    pair.a.write_wqe(empty_write());
    pair.a
        .card
        .store32(pair.a.page, SEND_DOORBELL, pair.a.send_doorbell());
    pair.a.card.barrier(Barrier::ToDevice);
    let finding = pair.a.card.next_finding().unwrap().to_string();
    assert_eq!(
        finding,
        "send queue of QP 0xff0000, WQE 1: the doorbell came before its barrier"
    );
}

#[test]
fn a_wqe_written_after_its_barrier() {
    let mut config = Config::default();
    config.checks = Checks::Snapshots;
    let mut pair = Pair::unconnected(config).rc(false, |_| ());
    pair.a.write_wqe(empty_write());
    pair.a.card.barrier(Barrier::ToDevice);
    pair.a.write_wqe(empty_write());
    pair.a
        .card
        .store32(pair.a.page, SEND_DOORBELL, pair.a.send_doorbell());
    assert_eq!(found(&mut pair), [(Mistake::WrittenAfterBarrier, Some(1))]);
}

#[test]
fn malformed_wqes() {
    use Mistake::*;
    let some = Buffer {
        address: BASE,
        length: 4,
        key: 0,
    };
    let cases = [
        (
            empty_write().put(14, &[1]),
            WrongSize {
                found: 1,
                min: 2,
                max: 6,
            },
            LOCAL_OPERATION,
        ),
        (
            Wqe::send(&[some; 5]),
            WrongSize {
                found: 7,
                min: 2,
                max: 6,
            },
            LOCAL_OPERATION,
        ),
        (
            Wqe::send(&[]).inline(&[0; 17]).put(14, &[3]),
            WrongSize {
                found: 3,
                min: 4,
                max: 4,
            },
            LOCAL_OPERATION,
        ),
        (
            Wqe::send(&[some]).put(4, &[5]),
            WrongLength {
                found: 5,
                in_sges: 4,
            },
            LOCAL_LENGTH,
        ),
        (
            Wqe::fetch_add(some, 1, some),
            WrongLength {
                found: 8,
                in_sges: 4,
            },
            LOCAL_LENGTH,
        ),
        (
            empty_write().put(12, &[10]),
            UnsupportedType(10),
            LOCAL_OPERATION,
        ),
        (
            Wqe::send(&[]).inline(&[0; 257]),
            WrongInline,
            LOCAL_OPERATION,
        ),
        (
            Wqe::read(some, &[]).flag(INLINE),
            WrongInline,
            LOCAL_OPERATION,
        ),
        (Wqe::invalidate(0x100), Unprivileged, LOCAL_OPERATION),
    ];
    for (wqe, mistake, status) in cases {
        let mut pair = Pair::new();
        pair.a.post(empty_write());
        pair.a.post(wqe);
        assert_eq!(found(&mut pair), [(mistake, Some(1))]);
        assert_eq!(pair.a.outcomes(), [(2, status)]);
    }
}

#[test]
fn a_wrong_previous_size() {
    let mut pair = Pair::new();
    pair.a.post(empty_write());
    pair.a
        .sq
        .push(pair.a.card.bus_mut(), &empty_write().put(15, &[3]).0);
    pair.a.ring_send();
    assert_eq!(
        found(&mut pair),
        [(
            Mistake::WrongPreviousSize {
                found: 3,
                expected: 2
            },
            Some(1)
        )]
    );
}

#[test]
fn producers_that_overrun_their_rings() {
    let mut pair = Pair::new();
    (0..512).for_each(|_| pair.a.post(empty_write()));
    assert_eq!(pair.a.mistakes(), []);
    pair.a.post(empty_write());
    assert_eq!(pair.a.mistakes(), [(Mistake::RingOverrun, Some(512))]);
    assert_eq!(pair.a.events(), [pair.a.qp_event(QpEvent::Catastrophic)]);

    (0..1025).for_each(|_| pair.b.write_receive(&[]));
    pair.b.ring_receive();
    assert_eq!(pair.b.mistakes(), [(Mistake::RingOverrun, Some(1024))]);
}

#[test]
fn a_producer_that_goes_back() {
    let mut pair = Pair::new();
    let old = pair.a.send_doorbell();
    pair.execute(empty_write());
    pair.a.card.doorbell(Doorbell::Send(old));
    assert_eq!(found(&mut pair), [(Mistake::ProducerWentBack, Some(0))]);
}

#[test]
fn a_receive_without_an_sge_count() {
    let mut pair = Pair::new();
    pair.a.rq.push(pair.a.card.bus_mut(), &[0; 16]);
    pair.a.ring_receive();
    pair.b.post(Wqe::send(&[]));
    assert_eq!(found(&mut pair), [(Mistake::WrongSgeCount(0), Some(0))]);
    assert_eq!(pair.b.outcomes(), [(1, REMOTE_OPERATION)]);
}

#[test]
fn srq_producers_that_are_wrong() {
    for (elements, mistake) in [
        (1u32, Mistake::SrqProducersDisagree),
        (513, Mistake::RingOverrun),
    ] {
        let mut pair = Pair::unconnected(Config::default());
        let (mut srq, target) = (pair.xrc(|_| ()), pair.b.empty(8));
        pair.b.post_shared(&mut srq, 1, &[target]);
        pair.b
            .card
            .bus_mut()
            .write(srq.producers, &elements.to_le_bytes())
            .unwrap();
        pair.a.post(Wqe::send(&[]).xrc(srq.id.0));
        pair.settle();
        assert_eq!(pair.b.mistakes(), [(mistake, Some(0))]);
    }
}

#[test]
fn stray_doorbells() {
    type Case = (fn(&mut Node), Mistake);
    let cases: [Case; 7] = [
        (
            |a| {
                a.card
                    .store64(a.page, CQ_DOORBELL, a.cq_doorbell(0) + (1 << 32))
            },
            Mistake::ConsumerOutOfRange,
        ),
        (
            |a| a.card.store32(a.page, CQ_DOORBELL, 0),
            Mistake::TornDoorbell,
        ),
        (
            |a| a.card.store32(a.page, 0x2d8, 0),
            Mistake::UnknownOffset(0x2d8),
        ),
        (
            |a| a.card.store32(a.page, SEND_DOORBELL, a.receive_doorbell()),
            Mistake::UnknownIcid(0),
        ),
        (
            |a| a.card.doorbell(Doorbell::Completion(9)),
            Mistake::UnknownIcid(9),
        ),
        (
            |a| a.card.store32(Dpi(1), SEND_DOORBELL, a.send_doorbell()),
            Mistake::WrongPage,
        ),
        (
            |a| {
                a.enter(QpState::Reset);
                a.post(empty_write());
            },
            Mistake::NotReady,
        ),
    ];
    for (blunder, mistake) in cases {
        let mut pair = Pair::new();
        blunder(&mut pair.a);
        assert_eq!(
            found(&mut pair)
                .iter()
                .map(|found| found.0)
                .collect::<Vec<_>>(),
            [mistake]
        );
    }
}
