//! CQEs that make no sense are counted, reported once, and passed over.

use qedr_ring::BadCqe::{NotOutstanding, UnknownQueue, WrongType};
use qedr_ring::{SrqIdentity, SrqShape};

use crate::SGE;
use crate::support::cqe::Cqe;
use crate::support::rig::Rig;
use crate::support::wire::Work;

#[test]
fn each_kind_is_named_and_harms_no_queue() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut srq = rig.srq(SrqShape::new(4, 1).unwrap(), SrqIdentity::basic(1));
    let srq_key = cq.attach_srq(&mut srq);
    let (mut sq, mut rq, user) = (
        rig.sender(&mut cq, 4),
        rig.receiver(&mut cq, 4),
        cq.srq_user(srq_key),
    );
    (1..=2).for_each(|id| sq.send(id).unwrap());
    cq.write(Cqe::sent(sq.handle, 1));
    assert_eq!(cq.ids(), Ok(vec![1]));
    sq.stage(&Work::default()).unwrap();
    rq.stage(3, &[SGE]).unwrap();
    let echo = srq.post(4, &[SGE]).unwrap();

    let next_generation = sq.handle.to_bits() + (1 << 16);
    let cases = [
        (
            "no handle",
            Cqe::sent(sq.handle, 2).with_handle(0),
            UnknownQueue,
        ),
        (
            "wild handle",
            Cqe::sent(sq.handle, 2).with_handle(u64::MAX),
            UnknownQueue,
        ),
        (
            "unused generation",
            Cqe::sent(sq.handle, 2).with_handle(next_generation),
            UnknownQueue,
        ),
        (
            "half a handle",
            Cqe::sent(sq.handle, 2).with_handle(sq.handle.to_bits() | 1 << 50),
            UnknownQueue,
        ),
        ("XRC for a basic queue", Cqe::xrc(0, echo), UnknownQueue),
        (
            "shared for an own queue",
            Cqe::shared(rq.handle, echo),
            WrongType,
        ),
        ("own for a shared queue", Cqe::received(user), WrongType),
        (
            "ahead of the doorbell",
            Cqe::sent(sq.handle, 3),
            NotOutstanding,
        ),
        ("going back", Cqe::sent(sq.handle, 0), NotOutstanding),
        (
            "an error with no request",
            Cqe::sent(sq.handle, 1).with_status(7),
            NotOutstanding,
        ),
        (
            "a receive not published",
            Cqe::received(rq.handle),
            NotOutstanding,
        ),
        (
            "a flush too far",
            Cqe::receives_flushed(rq.handle, 1),
            NotOutstanding,
        ),
        (
            "an echo never posted",
            Cqe::shared(user, echo + 1),
            NotOutstanding,
        ),
        (
            "another queue's echo",
            Cqe::shared(user, echo + (1 << 32)),
            NotOutstanding,
        ),
        ("an empty echo", Cqe::shared(user, 1 << 32), NotOutstanding),
    ];
    for (count, (name, cqe, fault)) in (1..).zip(cases) {
        cq.write(cqe);
        assert_eq!(cq.ids(), Err(fault), "{name}");
        assert_eq!(cq.ids(), Ok(vec![]), "{name}");
        assert_eq!(cq.queue.bad_cqes(), count);
        assert_eq!(
            cq.record.get() >> 32,
            count + 1,
            "the card gets the entry back"
        );
    }

    rq.queue.publish();
    for good in [
        Cqe::sent(sq.handle, 2),
        Cqe::received(rq.handle),
        Cqe::shared(user, echo),
    ] {
        cq.write(good);
    }
    assert_eq!(cq.ids(), Ok(vec![2, 3, 4]));
}

#[test]
fn completions_on_each_side_of_a_bad_cqe_are_kept() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut sq = rig.sender(&mut cq, 4);
    (1..=2).for_each(|id| sq.send(id).unwrap());
    for consumer in [1, 9, 2] {
        cq.write(Cqe::sent(sq.handle, consumer));
    }
    assert_eq!(cq.ids(), Ok(vec![1]));
    assert_eq!(cq.ids(), Err(NotOutstanding));
    assert_eq!(cq.ids(), Ok(vec![2]));
    assert_eq!(cq.queue.bad_cqes(), 1);
}

#[test]
fn a_ring_of_all_ones_is_worked_through_in_one_lap() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    cq.ring.write(0, &[0xff; 4096]);
    (0..128).for_each(|_| assert_eq!(cq.ids(), Err(UnknownQueue)));
    assert_eq!(cq.ids(), Ok(vec![]));
}
