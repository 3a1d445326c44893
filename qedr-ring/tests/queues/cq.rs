//! A completion queue's ring, doorbell and arming.

use std::panic::{AssertUnwindSafe, catch_unwind};

use qedr_ring::{Arm, BadCqe, CqWatch};

use crate::SGE;
use crate::support::bus::Event::{Flush, Invalidate, ReadBarrier, Start, Store64};
use crate::support::cqe::{self, Cqe};
use crate::support::rig::{Cq, Layout, Rig, Rq, Scattered};
use crate::support::wire::{self, ARM_ANY, ARM_SOLICITED};

/// Posts a receive, and has the card complete it.
fn arrive<L: Layout>(cq: &mut Cq<'_, L>, rq: &mut Rq<'_, L>, id: u64) {
    rq.post(id, &[SGE]).unwrap();
    cq.write(Cqe::received(rq.handle));
}

#[test]
fn a_barrier_follows_the_toggle_and_another_precedes_the_doorbell() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut rq = rig.receiver(&mut cq, 4);
    arrive(&mut cq, &mut rq, 1);
    rig.bus.events();
    cq.poll(1).unwrap();
    let read = [Invalidate(32), ReadBarrier, Invalidate(32)];
    let ring = [
        ReadBarrier,
        Start,
        Store64(0x260, 0x0000_0001_0100_0c0d),
        Flush,
    ];
    assert_eq!(rig.bus.events(), [&read[..], &ring].concat());
    assert_eq!(cq.record.get(), 0x0000_0001_0100_0c0d);
}

#[test]
fn a_poll_rings_once_and_an_empty_one_not_at_all() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut rq = rig.receiver(&mut cq, 4);
    (1..=3).for_each(|id| arrive(&mut cq, &mut rq, id));
    rig.bus.events();
    assert_eq!(cq.poll(0), Ok(vec![]));
    assert_eq!(cq.ids(), Ok(vec![1, 2, 3]));
    assert_eq!(cq.ids(), Ok(vec![]));
    assert_eq!(rig.bus.doorbells(), wire::cq_doorbell(3, 0));
}

#[test]
fn spare_entries_save_doorbells_while_more_completions_wait() {
    for (required, spare) in [(127, 0), (120, 7), (1, 32)] {
        let rig = Rig::new();
        let mut cq = rig.cq(1);
        cq.queue.require_depth(required).unwrap();
        assert_eq!(cq.queue.depth(), 127 - spare);
        let mut rq = rig.receiver(&mut cq, 90);
        (0..90).for_each(|id| arrive(&mut cq, &mut rq, id));
        rig.bus.events();
        for consumed in 1..=90 {
            assert_eq!(cq.poll(1).unwrap().len(), 1);
            let due = consumed % (spare + 1) == 0 || consumed == 90;
            let expected = if due {
                wire::cq_doorbell(consumed, 0)
            } else {
                vec![]
            };
            assert_eq!(
                rig.bus.doorbells(),
                expected,
                "{spare} spare, {consumed} consumed"
            );
        }
    }
}

#[test]
fn a_greater_depth_rings_the_doorbell_that_was_saved() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    cq.queue.require_depth(1).unwrap();
    let mut rq = rig.receiver(&mut cq, 4);
    (1..=2).for_each(|id| arrive(&mut cq, &mut rq, id));
    cq.poll(1).unwrap();
    rig.bus.events();
    assert!(cq.queue.require_depth(128).is_err());
    assert_eq!(rig.bus.doorbells(), []);
    cq.queue.require_depth(127).unwrap();
    assert_eq!(rig.bus.doorbells(), wire::cq_doorbell(1, 0));
}

#[test]
fn quiet_polls_share_a_doorbell() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut rq = rig.receiver(&mut cq, 4);
    (1..=2).for_each(|id| arrive(&mut cq, &mut rq, id));
    rig.bus.events();
    (0..2).for_each(|_| assert_eq!(cq.queue.poll_quietly(1, drop), Ok(1)));
    assert_eq!(rig.bus.doorbells(), []);
    cq.queue.acknowledge();
    cq.queue.acknowledge();
    assert_eq!(rig.bus.doorbells(), wire::cq_doorbell(2, 0));
}

#[test]
fn the_doorbell_counts_from_zero_and_carries_the_arm_flag() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    cq.queue.arm(Arm::Solicited);
    assert_eq!(
        rig.bus.doorbells(),
        [Start, Store64(0x260, 0x0108_0c0d), Flush]
    );
    cq.queue.arm(Arm::Any);
    assert_eq!(
        rig.bus.doorbells(),
        [Start, Store64(0x260, 0x0110_0c0d), Flush]
    );
    assert_eq!(cq.record.get(), 0x0110_0c0d);
}

#[test]
fn the_arm_flag_is_repeated_until_the_event_arrives() {
    for (arm, flag) in [(Arm::Any, ARM_ANY), (Arm::Solicited, ARM_SOLICITED)] {
        let rig = Rig::new();
        let mut cq = rig.cq(1);
        let mut rq = rig.receiver(&mut cq, 4);
        cq.queue.arm(arm);
        (1..=2).for_each(|id| arrive(&mut cq, &mut rq, id));
        rig.bus.events();
        cq.poll(1).unwrap();
        cq.queue.replay_doorbell();
        cq.queue.event_arrived();
        cq.poll(1).unwrap();
        let expected =
            [(1, flag), (1, flag), (2, 0)].map(|(count, flag)| wire::cq_doorbell(count, flag));
        assert_eq!(rig.bus.doorbells(), expected.concat());
    }
}

#[test]
fn a_narrower_arm_leaves_a_wider_one_in_force() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    cq.queue.arm(Arm::Any);
    cq.queue.arm(Arm::Solicited);
    assert_eq!(cq.record.get(), wire::cq_word(0, ARM_ANY));
    cq.queue.disarm();
    cq.queue.arm(Arm::Solicited);
    assert_eq!(cq.record.get(), wire::cq_word(0, ARM_SOLICITED));
}

#[test]
fn an_older_event_does_not_end_an_arm() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut rq = rig.receiver(&mut cq, 4);
    cq.queue.arm(Arm::Any);
    for (id, flag) in [(1, ARM_ANY), (2, 0)] {
        arrive(&mut cq, &mut rq, id);
        if id == 1 {
            cq.queue.arm(Arm::Any);
        }
        cq.queue.event_arrived();
        cq.poll(1).unwrap();
        assert_eq!(cq.record.get(), wire::cq_word(id as u32, flag));
    }
}

#[test]
fn an_older_event_and_an_unsolicited_cqe_do_not_end_a_solicited_arm() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut rq = rig.receiver(&mut cq, 4);
    for id in 1..=2 {
        cq.queue.arm(Arm::Solicited);
        arrive(&mut cq, &mut rq, id);
    }
    for (consumed, flag) in [(1, ARM_SOLICITED), (2, 0)] {
        cq.queue.event_arrived();
        cq.poll(1).unwrap();
        assert_eq!(cq.record.get(), wire::cq_word(consumed, flag));
    }
}

/// Each completion is answered with a new request, which the card finishes at once.
#[test]
fn a_cq_as_deep_as_its_queue_has_room_as_soon_as_a_request_is_polled() {
    for depth in [1, 64, 95, 96, 126, 127] {
        for limit in [1, 2, 33, 64, 500] {
            let rig = Rig::new();
            let mut cq = rig.cq(1);
            cq.queue.require_depth(depth).unwrap();
            let mut rq = rig.receiver(&mut cq, depth);
            (0..depth).for_each(|_| arrive(&mut cq, &mut rq, 0));
            for _ in 0..300 / limit + 2 {
                let mut due = cq.produced();
                let repost = |_| {
                    rq.post(0, &[SGE]).unwrap();
                    due += 1;
                    assert!(due - rig.bus.acknowledged() <= 127, "{depth} by {limit}");
                };
                let polled = cq.queue.poll(limit, repost).unwrap();
                (0..polled).for_each(|_| cq.write(Cqe::received(rq.handle)));
            }
        }
    }
}

#[test]
fn the_quick_poll_leaves_wraps_and_due_doorbells_to_the_other() {
    for depth in [1, 95, 120, 127] {
        let rig = Rig::new();
        let mut cq = rig.cq(1);
        cq.queue.require_depth(depth).unwrap();
        let mut rq = rig.receiver(&mut cq, depth);
        (0..depth).for_each(|id| arrive(&mut cq, &mut rq, id.into()));
        let mut quick = 0;
        for id in 0..400 {
            let mut found = Vec::new();
            rig.bus.events();
            if cq.queue.try_next(|next| found.push(next.id())) {
                assert_eq!(rig.bus.doorbells(), []);
                quick += 1;
            } else {
                (cq.queue.poll_quietly(1, |next| found.push(next.id()))).unwrap();
            }
            assert_eq!(found, [id]);
            arrive(&mut cq, &mut rq, id + u64::from(depth));
            assert!(cq.produced() - rig.bus.acknowledged() <= 127, "{depth}");
        }
        assert!(if depth == 127 {
            quick == 0
        } else {
            quick > 340
        });
    }
}

#[test]
fn the_quick_poll_leaves_failures_and_bad_cqes_to_the_other() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut sq = rig.sender(&mut cq, 4);
    sq.send(1).unwrap();
    cq.write(Cqe::sent(sq.handle, 2));
    cq.write(Cqe::sent(sq.handle, 1).with_status(cqe::SEND_FLUSHED));
    for expected in [Err(BadCqe::NotOutstanding), Ok(vec![1]), Ok(vec![])] {
        assert!(!cq.queue.try_next(|next| panic!("{next:?}")));
        assert_eq!(cq.ids(), expected);
    }
}

#[test]
fn the_toggle_tells_each_lap_from_the_last() {
    let rig = Rig::<Scattered>::with_layout();
    let mut cq = rig.cq(3);
    assert_eq!(cq.queue.depth(), 383);
    let mut rq = rig.receiver(&mut cq, 383);
    for lap in 0..5 {
        let ids = lap * 383..(lap + 1) * 383;
        ids.clone().for_each(|id| arrive(&mut cq, &mut rq, id));
        assert_eq!(cq.ids(), Ok(ids.collect()));
    }
}

#[test]
fn a_panic_in_the_caller_does_not_apply_a_cqe_twice() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut rq = rig.receiver(&mut cq, 4);
    arrive(&mut cq, &mut rq, 1);
    rq.post(2, &[SGE]).unwrap();
    catch_unwind(AssertUnwindSafe(|| {
        cq.queue.poll(1, |_| panic!("on purpose"))
    }))
    .unwrap_err();
    assert_eq!(cq.ids(), Ok(vec![]));
    assert_eq!(rq.queue.outstanding(), 1);
}

#[test]
fn a_watch_sees_whether_a_poll_would_find_anything_on_every_lap() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut rq = rig.receiver(&mut cq, 4);
    let watch = CqWatch::new(&cq.queue);
    // SAFETY: the queue outlives every call.
    let is_empty = || unsafe { watch.is_empty() };

    for id in 0..300 {
        watch.follow(&cq.queue);
        assert!(is_empty());
        arrive(&mut cq, &mut rq, id);
        cq.ring.snoop();
        assert!(!is_empty());
        assert_eq!(cq.ids(), Ok(vec![id]));
    }
}
