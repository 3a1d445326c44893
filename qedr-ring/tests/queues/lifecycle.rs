//! Resetting and destroying queue pairs, and the CQEs that they leave behind.

use qedr_ring::{BadCqe, PostError, Protocol, QpHandle, QpState, ReceiveShape, SeatId, SetupError};

use crate::support::cqe::{self, Cqe};
use crate::support::rig::{Cq, Rig};
use crate::support::wire::{self, Kind};
use crate::{SGE, iwarp, work};

/// Reserves and frees a place `times` times, and returns its keys.
fn churn(cq: &mut Cq<'_>, times: u16) -> Vec<SeatId> {
    let once = |_| {
        let key = cq.reserve();
        cq.queue.detach(key).unwrap();
        key
    };
    (0..times).map(once).collect()
}

#[test]
fn a_reset_send_queue_starts_again_from_nothing() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut sq = rig.sender(&mut cq, 2);
    sq.send(1).unwrap();
    sq.stage(&work(Kind::FetchAdd)).unwrap();
    sq.queue.reset(&mut cq.queue, sq.key()).unwrap();
    assert_eq!((sq.queue.outstanding(), sq.record.get()), (0, 0x0a0b));
    assert_eq!(sq.send(2), Err(PostError::WrongState(QpState::Reset)));

    sq.queue.set_state(QpState::ReadyToSend);
    rig.bus.events();
    sq.post(&work(Kind::Write)).unwrap();
    assert_eq!(sq.ring.elements(0, 3), work(Kind::Write).wqe(0));
    assert_eq!(rig.bus.doorbells(), wire::sq_doorbell(1));
}

#[test]
fn a_reset_receive_queue_starts_again_from_nothing() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut rq = rig.receiver(&mut cq, 2);
    (1..=2).for_each(|id| rq.post(id, &[]).unwrap());
    cq.write(Cqe::received(rq.handle));
    rq.queue.reset(&mut cq.queue, rq.key()).unwrap();
    assert_eq!((rq.queue.outstanding(), rq.record.get()), (0, 0x0a0a));
    assert_eq!(
        rq.post(3, &[SGE]),
        Err(PostError::WrongState(QpState::Reset))
    );

    rq.queue.set_state(QpState::Init);
    rq.post(3, &[SGE]).unwrap();
    assert_eq!(rq.ring.elements(0, 1), wire::receive_wqe(&[SGE]));
    assert_eq!(cq.ids(), Ok(vec![]));
    cq.write(Cqe::received(rq.handle));
    assert_eq!(cq.ids(), Ok(vec![3]));
}

#[test]
fn a_reset_takes_only_its_own_cqes_even_one_half_read() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let [mut sq, mut other] = [4, 4].map(|depth| rig.sender(&mut cq, depth));
    (1..=3).for_each(|id| sq.send(id).unwrap());
    other.send(10).unwrap();
    for (handle, consumer) in [(sq.handle, 2), (other.handle, 1), (sq.handle, 3)] {
        cq.write(Cqe::sent(handle, consumer));
    }
    assert_eq!(cq.poll(1).unwrap()[0].id(), 1);

    sq.queue.reset(&mut cq.queue, sq.key()).unwrap();
    sq.queue.set_state(QpState::ReadyToSend);
    (4..=6).for_each(|id| sq.send(id).unwrap());
    cq.write(Cqe::sent(sq.handle, 1));
    assert_eq!(cq.ids(), Ok(vec![10, 4]));
}

#[test]
fn a_late_cqe_is_forgiven_until_the_reset_queue_completes_something() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut sq = rig.sender(&mut cq, 4);
    (1..=3).for_each(|id| sq.send(id).unwrap());
    sq.queue.reset(&mut cq.queue, sq.key()).unwrap();
    sq.queue.set_state(QpState::ReadyToSend);
    sq.send(4).unwrap();
    let late = Cqe::sent(sq.handle, 3).with_status(cqe::SEND_FLUSHED);
    for cqe in [late, Cqe::sent(sq.handle, 1), late] {
        cq.write(cqe);
    }
    assert_eq!(cq.ids(), Ok(vec![4]));
    assert_eq!(cq.ids(), Err(BadCqe::NotOutstanding));
}

#[test]
fn iwarp_queues_keep_their_place_through_a_reset() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let handle = QpHandle::new(Some(cq.reserve()), Some(cq.reserve()));
    let mut sq = rig.sq(&mut cq, handle, iwarp(4), |_| {});
    let mut rq = rig.rq(
        &mut cq,
        handle,
        ReceiveShape::new(4, 1).unwrap(),
        Protocol::Iwarp,
    );
    sq.send(1).unwrap();
    rq.post(2, &[SGE]).unwrap();
    sq.queue.reset(&mut cq.queue, sq.key()).unwrap();
    rq.queue.reset(&mut cq.queue, rq.key()).unwrap();
    sq.send(3).unwrap();
    cq.write(Cqe::received(handle));
    cq.write(Cqe::sent(handle, 2));
    assert_eq!(cq.ids(), Ok(vec![2, 1, 3]));
}

#[test]
fn a_reset_or_discard_with_the_wrong_key_changes_nothing() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let (mut sq, mut rq, other) = (
        rig.sender(&mut cq, 4),
        rig.receiver(&mut cq, 4),
        rig.sender(&mut cq, 4),
    );
    sq.send(1).unwrap();
    rq.post(2, &[SGE]).unwrap();
    cq.write(Cqe::sent(sq.handle, 1));
    cq.write(Cqe::received(rq.handle));
    for refused in [
        sq.queue.reset(&mut cq.queue, rq.key()),
        sq.queue.reset(&mut cq.queue, other.key()),
        rq.queue.reset(&mut cq.queue, sq.key()),
        cq.queue.discard_pending(sq.key()),
        cq.queue.discard_pending(rq.key()),
    ] {
        assert_eq!(refused, Err(SetupError::WrongKey));
    }
    assert_eq!(cq.ids(), Ok(vec![1, 2]));
    sq.send(3).unwrap();
}

#[test]
fn a_destroyed_queues_cqes_never_reach_the_next_user_of_its_place() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let [mut old, mut other] = [4, 4].map(|depth| rig.sender(&mut cq, depth));
    other.send(10).unwrap();
    old.send(1).unwrap();
    cq.write(Cqe::sent(other.handle, 1));
    cq.write(Cqe::sent(old.handle, 1));
    cq.queue.detach(old.key()).unwrap();
    assert_eq!(cq.queue.detach(old.key()), Err(SetupError::WrongKey));

    let mut new = rig.sender(&mut cq, 4);
    new.send(2).unwrap();
    cq.write(Cqe::sent(old.handle, 1).with_status(cqe::SEND_FLUSHED));
    assert_eq!(cq.ids(), Ok(vec![10]));
    assert_eq!((new.queue.outstanding(), cq.queue.bad_cqes()), (1, 0));
}

#[test]
fn destroying_queues_does_not_fill_a_cq_that_no_one_polls() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    for count in 1..300 {
        let sq = rig.sender(&mut cq, 1);
        cq.write(Cqe::sent(sq.handle, 0).with_status(cqe::SEND_FLUSHED));
        cq.queue.detach(sq.key()).unwrap();
        assert_eq!(rig.bus.doorbells(), wire::cq_doorbell(count, 0));
    }
}

#[test]
fn stale_cqes_do_not_pile_up_behind_one_that_is_never_polled() {
    for (cache_line, most_left) in [(1, 0), (64, 2), (128, 6)] {
        let mut rig = Rig::new();
        rig.bus.cache_line = Some(cache_line);
        let mut cq = rig.cq(1);
        let mut rq = rig.receiver(&mut cq, 64);
        let mut live = 0;
        for round in 0..1000 {
            if round % 50 == 0 {
                rq.post(live.into(), &[SGE]).unwrap();
                cq.write(Cqe::received(rq.handle).with_length(live));
                live += 1;
            }
            let sq = rig.sender(&mut cq, 4);
            (0..=round % 3).for_each(|_| cq.write(Cqe::sent(sq.handle, 0)));
            let (held, before) = (rig.bus.acknowledged()..cq.produced(), cq.ring.contents());
            cq.queue.detach(sq.key()).unwrap();
            assert!(cq.produced() - rig.bus.acknowledged() <= live + most_left);

            // The driver writes only in lines that the card has filled, and does not have back.
            let (line, after) = (cache_line.max(cqe::SIZE), cq.ring.contents());
            let lines = before.chunks(line).zip(after.chunks(line)).enumerate();
            for (index, _) in lines.filter(|(_, (before, after))| before != after) {
                let in_line = |position: &u32| *position as usize % 128 * cqe::SIZE / line == index;
                assert_eq!(held.clone().filter(in_line).count(), line / cqe::SIZE);
            }
        }
        let polled = cq.poll(usize::MAX).unwrap().into_iter();
        let expected = (0..live).map(|id| (id.into(), id));
        assert!(polled.map(|done| (done.id(), done.length())).eq(expected));
    }
}

#[test]
fn a_muted_queue_shows_nothing_and_stays_in_step() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let (mut sq, mut rq) = (rig.sender(&mut cq, 4), rig.receiver(&mut cq, 4));
    (1..=2).for_each(|id| sq.send(id).unwrap());
    (3..=5).for_each(|id| rq.post(id, &[SGE]).unwrap());
    for key in [sq.key(), rq.key()] {
        cq.queue.mute(key, true).unwrap();
    }
    cq.write(Cqe::sent(sq.handle, 2).with_status(cqe::SEND_FLUSHED));
    (0..2).for_each(|_| cq.write(Cqe::received(rq.handle)));
    assert_eq!((cq.ids(), cq.queue.bad_cqes()), (Ok(vec![]), 0));

    cq.queue.mute(rq.key(), false).unwrap();
    cq.write(Cqe::received(rq.handle));
    assert_eq!(cq.ids(), Ok(vec![5]));
}

/// The key may be the one at which generations start over, or a later one.
#[test]
fn a_waiting_cqe_stays_stale_when_its_key_comes_round_again() {
    for earlier_users in 0..2 {
        let rig = Rig::new();
        let mut cq = rig.cq(1);
        let mut other = rig.sender(&mut cq, 4);
        churn(&mut cq, earlier_users);
        let old = rig.sender(&mut cq, 4);
        other.send(10).unwrap();
        cq.write(Cqe::sent(other.handle, 1));
        cq.write(Cqe::sent(old.handle, 1));
        cq.queue.detach(old.key()).unwrap();
        assert!(!churn(&mut cq, u16::MAX - 1).contains(&old.key()));

        let mut new = rig.sender(&mut cq, 4);
        assert_eq!(new.handle, old.handle);
        new.send(2).unwrap();
        assert_eq!(cq.ids(), Ok(vec![10]));
        cq.write(Cqe::sent(new.handle, 1));
        assert_eq!(cq.ids(), Ok(vec![2]));
    }
}
