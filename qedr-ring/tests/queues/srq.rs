//! Shared receive queues, basic and XRC.

use std::collections::VecDeque;

use qedr_ring::{BadCqe, Completion, Failure, PostError, SetupError, Sge, SrqIdentity, SrqShape};

use crate::support::bus::Event::{Clean, ToDeviceBarrier};
use crate::support::cqe::{self, Cqe};
use crate::support::rig::{QP_NUMBER, Rig, Srq};
use crate::{SGE, hex};

fn basic(rig: &Rig, depth: u32, serial: u32) -> Srq<'_> {
    rig.srq(SrqShape::new(depth, 1).unwrap(), SrqIdentity::basic(serial))
}

#[test]
fn a_wqe_is_a_header_and_its_sges_with_whole_keys() {
    let rig = Rig::new();
    let mut srq = basic(&rig, 4, 1);
    srq.post(
        1,
        &[
            SGE,
            Sge {
                key: u32::MAX,
                ..SGE
            },
        ],
    )
    .unwrap();
    let rows = [
        "02 00000000000000",
        "a8a7a6a5a4a3a2a1 02010000 c4c3c200",
        "a8a7a6a5a4a3a2a1 02010000 ffffffff",
    ];
    assert_eq!(srq.ring.elements(0, 3)[8..], hex(&rows));
}

#[test]
fn a_batch_is_published_by_two_ordered_counters_and_no_doorbell() {
    let rig = Rig::new();
    let mut srq = basic(&rig, 4, 1);
    rig.bus.events();
    srq.stage(1, &[SGE; 2]).unwrap();
    srq.stage(2, &[]).unwrap();
    assert_eq!(srq.producers(), [0, 0]);
    srq.queue.publish();
    assert_eq!(srq.producers(), [4, 2]);
    assert_eq!(
        rig.bus.events(),
        [
            Clean(48),
            Clean(16),
            ToDeviceBarrier,
            Clean(4),
            ToDeviceBarrier,
            Clean(4)
        ]
    );
}

#[test]
fn a_refused_request_leaves_no_trace() {
    let rig = Rig::new();
    let mut shallow = basic(&rig, 1, 1);
    // A ring without the margin is accepted, and can be filled by long requests.
    let mut deep = rig.srq_in(1, SrqShape::new(128, 1).unwrap(), SrqIdentity::basic(2));
    shallow.post(0, &[SGE]).unwrap();
    for id in 0..51 {
        deep.post(id, &[SGE; 4]).unwrap();
    }
    rig.bus.events();
    assert_eq!(
        shallow.post(1, &[SGE]),
        Err(PostError::QueueFull { depth: 1 })
    );
    assert_eq!(deep.post(1, &[SGE; 5]), Err(PostError::TooManySges(5)));
    assert_eq!(
        deep.post(1, &[SGE]),
        Err(PostError::RingFull { needed: 2, free: 1 })
    );
    assert_eq!(rig.bus.events(), []);
    deep.post(1, &[]).unwrap();
    assert_eq!(deep.producers(), [256, 52]);
}

#[test]
fn a_ring_without_margin_takes_exactly_what_fits_on_every_lap() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut srq = rig.srq_in(1, SrqShape::new(128, 1).unwrap(), SrqIdentity::basic(1));
    let key = cq.attach_srq(&mut srq);
    let user = cq.srq_user(key);
    let (mut posted, mut free) = (VecDeque::new(), 256);
    for count in [4, 0, 3, 1, 4, 2, 4].into_iter().cycle().take(2000) {
        let needed = count + 1;
        match srq.post(0, &[SGE; 4][..count as usize]) {
            Ok(echo) => {
                posted.push_back((echo, needed));
                free = u32::checked_sub(free, needed).unwrap();
            }
            Err(refusal) => {
                assert_eq!(refusal, PostError::RingFull { needed, free });
                for (echo, size) in posted.drain(..9) {
                    cq.write(Cqe::shared(user, echo));
                    free += size;
                }
                assert_eq!(cq.ids().unwrap().len(), 9);
            }
        }
    }
}

#[test]
fn requests_complete_in_any_order_on_any_cq_and_only_once() {
    let rig = Rig::new();
    let mut srq = basic(&rig, 3, 1);
    let [(mut a, on_a), (mut b, on_b)] = [1, 1].map(|pages| {
        let mut cq = rig.cq(pages);
        let key = cq.attach_srq(&mut srq);
        let user = cq.srq_user(key);
        (cq, user)
    });
    let echoes = [10, 11, u64::MAX].map(|id| srq.post(id, &[SGE]).unwrap());
    b.write(Cqe::shared(on_b, echoes[2]).with_length(5));
    b.write(Cqe::shared(on_b, echoes[0]).with_status(cqe::RECEIVE_FLUSHED));
    a.write(Cqe::shared(on_a, echoes[1]));
    let done = b.poll(1).unwrap()[0];
    assert_eq!(
        (done.id(), done.length(), done.qp_number()),
        (u64::MAX, 5, QP_NUMBER)
    );
    assert_eq!(done.xrc_srq_number(), None);
    assert_eq!((a.ids(), b.ids()), (Ok(vec![11]), Ok(vec![10])));

    srq.post(12, &[SGE]).unwrap();
    a.write(Cqe::shared(on_a, echoes[2]));
    assert_eq!(a.ids(), Err(BadCqe::NotOutstanding));
    assert_eq!(srq.queue.outstanding(), 1);
}

#[test]
fn a_slow_request_keeps_its_slot_while_others_come_and_go() {
    let rig = Rig::new();
    let (mut cq, mut srq) = (rig.cq(1), basic(&rig, 2, 1));
    let key = cq.attach_srq(&mut srq);
    let user = cq.srq_user(key);
    let slow = srq.post(0, &[SGE]).unwrap();
    for id in 1..70_000 {
        cq.write(Cqe::shared(user, srq.post(id, &[SGE]).unwrap()));
        assert_eq!(cq.ids(), Ok(vec![id]));
    }
    assert_eq!(srq.producers(), [140_000, 70_000]);
    cq.write(Cqe::shared(user, slow));
    assert_eq!(cq.ids(), Ok(vec![0]));
}

#[test]
fn a_wqe_in_use_is_left_alone_for_as_long_as_the_vendors() {
    for (sges, reposts) in [(1, 384), (2, 170), (3, 64)] {
        let rig = Rig::new();
        let shape = SrqShape::new(256, sges).unwrap();
        let (mut cq, mut srq) = (rig.cq(1), rig.srq(shape, SrqIdentity::basic(1)));
        let key = cq.attach_srq(&mut srq);
        let (user, sges) = (cq.srq_user(key), &[SGE; 3][..sges as usize]);
        let mut echoes: VecDeque<_> = (0..256).map(|id| srq.post(id, sges).unwrap()).collect();
        let (_in_use, wqe) = (echoes.pop_front(), srq.ring.elements(0, 1 + sges.len()));
        for id in 0..reposts {
            cq.write(Cqe::shared(user, echoes.pop_front().unwrap()));
            cq.poll(1).unwrap();
            echoes.push_back(srq.post(id, sges).unwrap());
        }
        assert_eq!(srq.ring.elements(0, 1 + sges.len()), wqe);
    }
}

#[test]
fn the_deepest_queue_holds_its_depth_of_the_longest_requests() {
    let rig = Rig::new();
    let mut srq = rig.srq(SrqShape::new(32_767, 4).unwrap(), SrqIdentity::basic(1));
    for id in 0..32_767 {
        srq.stage(id, &[SGE; 4]).unwrap();
    }
    assert_eq!(srq.queue.outstanding(), 32_767);
    assert_eq!(
        srq.stage(0, &[]),
        Err(PostError::QueueFull { depth: 32_767 })
    );
}

#[test]
fn slots_come_back_at_once_when_their_queue_pair_is_reset_or_destroyed() {
    let rig = Rig::new();
    let (mut cq, mut srq) = (rig.cq(1), basic(&rig, 3, 1));
    let key = cq.attach_srq(&mut srq);
    let users = [(); 3].map(|()| cq.srq_user(key));
    for (id, user) in (1..).zip(users) {
        cq.write(Cqe::shared(user, srq.post(id, &[SGE]).unwrap()));
    }
    cq.queue
        .discard_pending(users[1].receive().unwrap())
        .unwrap();
    assert_eq!(srq.queue.outstanding(), 2);
    cq.queue.detach(users[2].receive().unwrap()).unwrap();
    assert_eq!(srq.queue.outstanding(), 1);

    cq.write(Cqe::shared(users[1], srq.post(4, &[SGE]).unwrap()));
    srq.post(5, &[SGE]).unwrap();
    assert_eq!(cq.ids(), Ok(vec![1, 4]));
    assert_eq!(srq.queue.outstanding(), 1);
}

#[test]
fn orphans_come_back_flushed_and_under_no_number() {
    let rig = Rig::new();
    let (mut cq, mut srq) = (rig.cq(1), basic(&rig, 8, 1));
    cq.queue.report_orphans();
    let key = cq.attach_srq(&mut srq);
    let [destroyed, reset, live] = [(); 3].map(|()| cq.srq_user(key));
    let passing = rig.sender(&mut cq, 1);
    for (id, user) in (1..).zip([destroyed, reset, live]) {
        cq.write(Cqe::shared(user, srq.post(id, &[SGE]).unwrap()).with_length(9));
    }
    cq.queue.detach(destroyed.receive().unwrap()).unwrap();
    cq.queue.discard_pending(reset.receive().unwrap()).unwrap();
    // Taking these out moves the orphans past the place where the reset was.
    (0..5).for_each(|_| cq.write(Cqe::sent(passing.handle, 0)));
    cq.queue.detach(passing.key()).unwrap();
    cq.write(Cqe::shared(destroyed, srq.post(4, &[SGE]).unwrap()));

    let polled = cq.poll(9).unwrap().into_iter();
    let flushed = |done: &Completion| done.result().is_err_and(Failure::is_flush);
    let seen = polled.map(|done| (done.id(), done.qp_number(), flushed(&done), done.length()));
    let orphan = |id| (id, 0, true, 0);
    assert_eq!(
        seen.collect::<Vec<_>>(),
        [orphan(1), orphan(2), (3, QP_NUMBER, false, 9), orphan(4)]
    );
    assert_eq!(srq.queue.outstanding(), 0);
}

#[test]
fn an_orphan_is_still_reported_when_its_seat_has_come_round() {
    let rig = Rig::new();
    let (mut cq, mut srq) = (rig.cq(1), basic(&rig, 1, 1));
    cq.queue.report_orphans();
    let key = cq.attach_srq(&mut srq);
    let old = cq.srq_user(key);
    cq.write(Cqe::shared(old, srq.post(1, &[SGE]).unwrap()));
    let mut seat = old.receive().unwrap();
    for _ in 0..u16::MAX {
        cq.queue.detach(seat).unwrap();
        seat = cq.reserve();
    }
    assert_eq!(Some(seat), old.receive());
    assert_eq!(cq.ids(), Ok(vec![1]));
}

#[test]
fn orphans_can_be_taken_from_behind_other_completions() {
    let rig = Rig::new();
    let (mut cq, mut srq) = (rig.cq(1), basic(&rig, 8, 1));
    cq.queue.report_orphans();
    let key = cq.attach_srq(&mut srq);
    let [live, destroyed] = [(); 2].map(|()| cq.srq_user(key));
    for (id, user) in (1..).zip([live, destroyed, live, destroyed]) {
        cq.write(Cqe::shared(user, srq.post(id, &[SGE]).unwrap()));
    }
    cq.queue.detach(destroyed.receive().unwrap()).unwrap();
    let mut orphans = Vec::new();
    cq.queue.take_orphans(|id| orphans.push(id));
    assert_eq!((orphans, srq.queue.outstanding()), (vec![2, 4], 2));
    assert_eq!(cq.ids(), Ok(vec![1, 3]));
}

#[test]
fn a_late_cqe_gives_its_slot_back_to_the_right_queue() {
    for detached in 0..3 {
        let rig = Rig::new();
        let mut cq = rig.cq(1);
        let mut srqs = [1, 2, 3].map(|serial| basic(&rig, 1, serial));
        let keys = srqs.each_mut().map(|srq| cq.attach_srq(srq));
        let users = keys.map(|key| cq.srq_user(key));
        let echoes = srqs.each_mut().map(|srq| srq.post(0, &[SGE]).unwrap());
        users
            .iter()
            .for_each(|user| cq.queue.detach(user.receive().unwrap()).unwrap());
        cq.queue.detach(keys[detached]).unwrap();
        for index in 0..3 {
            assert_eq!(srqs[index].queue.outstanding(), 1);
            cq.write(Cqe::shared(users[index], echoes[index]));
            assert_eq!(cq.ids(), Ok(vec![]));
            assert_eq!(
                srqs[index].queue.outstanding(),
                u32::from(index == detached)
            );
        }
    }
}

#[test]
fn an_xrc_cqe_finds_its_queue_without_a_queue_pair() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let [(mut srq, key), _] = [7, 8].map(|number| {
        let key = cq.reserve();
        let mut srq = rig.srq(SrqShape::new(4, 1).unwrap(), SrqIdentity::xrc(key, number));
        cq.queue.attach_srq(key, srq.queue.completer()).unwrap();
        (srq, key)
    });
    let echoes = [1, 2].map(|id| srq.post(id, &[SGE]).unwrap());
    cq.write(Cqe::xrc(8, echoes[1]));
    assert_eq!(cq.ids(), Err(BadCqe::UnknownQueue));

    cq.write(Cqe::xrc(7, echoes[1]).with_handle(0xaaaa_aaaa_00ff_0002));
    assert_eq!(cq.queue.discard_pending(key), Err(SetupError::WrongKey));
    let done = cq.poll(1).unwrap()[0];
    assert_eq!(
        (done.id(), done.xrc_srq_number(), done.qp_number()),
        (2, Some(7), 0xff_0002)
    );

    cq.queue.detach(key).unwrap();
    cq.write(Cqe::xrc(7, echoes[0]));
    assert_eq!(cq.ids(), Ok(vec![]));
}
