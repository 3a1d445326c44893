//! Posting to a send queue: doorbells, batches, limits and refusals.

use qedr_ring::hsi::WqeType;
use qedr_ring::{PostError, Protocol, QpState, SendShape, Sge};

use crate::support::bus::Event::{Clean, Flush, Start, Store32};
use crate::support::cqe::Cqe;
use crate::support::rig::{Rig, Sq};
use crate::support::wire::{self, Kind, Work};
use crate::{SGE, inline_work, iwarp, roce, work};

/// Checks that `work` is refused, and that this touches nothing.
#[track_caller]
fn assert_refused(rig: &Rig, sq: &mut Sq<'_>, work: &Work, error: PostError) {
    rig.bus.events();
    let before = (sq.queue.outstanding(), sq.record.get());
    assert_eq!(sq.post(work), Err(error));
    assert_eq!(rig.bus.events(), []);
    assert_eq!((sq.queue.outstanding(), sq.record.get()), before);
}

#[test]
fn the_wqe_reaches_memory_before_the_barrier_and_the_doorbell() {
    let rig = Rig::new();
    let mut sq = rig.sender(&mut rig.cq(1), 4);
    sq.post(&work(Kind::Send)).unwrap();
    assert_eq!(
        rig.bus.events(),
        [Clean(48), Start, Store32(0x210, 0x0001_0a0b), Flush]
    );
    assert_eq!(sq.record.get(), 0x0001_0a0b);
}

#[test]
fn a_batch_rings_one_doorbell_and_an_empty_one_none() {
    let rig = Rig::new();
    let mut sq = rig.sender(&mut rig.cq(1), 4);
    (0..3).for_each(|_| sq.stage(&work(Kind::Send)).unwrap());
    assert_eq!(rig.bus.doorbells(), []);
    assert_eq!(sq.record.get(), 0x0000_0a0b);
    sq.queue.publish();
    sq.queue.publish();
    assert_eq!(rig.bus.doorbells(), wire::sq_doorbell(3));
}

#[test]
fn a_replay_leaves_out_what_is_only_staged() {
    let rig = Rig::new();
    let mut sq = rig.sender(&mut rig.cq(1), 4);
    sq.send(1).unwrap();
    sq.stage(&work(Kind::Send)).unwrap();
    rig.bus.events();
    sq.queue.replay_doorbell();
    assert_eq!(rig.bus.events(), wire::sq_doorbell(1));
}

#[test]
fn discard_takes_back_a_batch_whole() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut sq = rig.sender(&mut cq, 3);
    sq.send(1).unwrap();
    (0..2).for_each(|_| sq.stage(&work(Kind::FetchAdd)).unwrap());
    sq.queue.discard();
    assert_eq!(sq.queue.outstanding(), 1);

    let next = Work {
        id: 2,
        signaled: true,
        ..work(Kind::Write)
    };
    sq.post(&next).unwrap();
    assert_eq!(sq.ring.elements(2, 3), next.wqe(2));
    cq.write(Cqe::sent(sq.handle, 2));
    assert_eq!(cq.ids(), Ok(vec![1, 2]));
}

#[test]
fn the_depth_is_enforced_until_a_completion_is_polled() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut sq = rig.sender(&mut cq, 3);
    (1..=3).for_each(|id| sq.send(id).unwrap());
    cq.write(Cqe::sent(sq.handle, 1));
    assert_refused(
        &rig,
        &mut sq,
        &Work::default(),
        PostError::QueueFull { depth: 3 },
    );
    assert_eq!(cq.ids(), Ok(vec![1]));
    sq.send(4).unwrap();
    assert_refused(
        &rig,
        &mut sq,
        &Work::default(),
        PostError::QueueFull { depth: 3 },
    );
}

#[test]
fn a_queue_holds_its_depth_of_the_largest_requests_it_was_sized_for() {
    for (depth, sges, inline) in [(64, 1, 0), (43, 4, 0), (57, 1, 100), (128, 4, 256)] {
        let rig = Rig::new();
        let shape = SendShape::new(Protocol::Roce, depth, sges, inline).unwrap();
        let mut sq = rig.sender_with(&mut rig.cq(1), shape, |_| {});
        assert!(shape.sges() >= sges && shape.inline() >= inline);
        let largest = inline_work(Kind::Send, shape.inline() as usize);
        (0..depth).for_each(|_| sq.post(&largest).unwrap());
        assert_refused(&rig, &mut sq, &largest, PostError::QueueFull { depth });
    }
}

#[test]
fn oversized_requests_are_taken_while_the_ring_has_room() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut sq = rig.sender(&mut cq, 64);
    let oversized = Work {
        signaled: true,
        ..inline_work(Kind::Send, 256)
    };
    (0..14).for_each(|_| sq.post(&oversized).unwrap());
    assert_refused(
        &rig,
        &mut sq,
        &oversized,
        PostError::RingFull {
            needed: 18,
            free: 4,
        },
    );
    sq.post(&work(Kind::FetchAdd)).unwrap();
    assert_refused(
        &rig,
        &mut sq,
        &Work::default(),
        PostError::RingFull { needed: 2, free: 0 },
    );
    cq.write(Cqe::sent(sq.handle, 1));
    cq.ids().unwrap();
    sq.post(&oversized).unwrap();
}

#[test]
fn a_malformed_request_is_refused_and_leaves_no_trace() {
    let rig = Rig::new();
    let mut sq = rig.sender(&mut rig.cq(1), 4);
    sq.stage(&work(Kind::Send)).unwrap();
    let with = |kind, lengths: &[u32]| Work {
        sges: lengths
            .iter()
            .map(|&length| Sge { length, ..SGE })
            .collect(),
        ..work(kind)
    };
    for (bad, error) in [
        (with(Kind::Send, &[1; 5]), PostError::TooManySges(5)),
        (
            with(Kind::Read, &[1 << 31, 1]),
            PostError::MessageTooLong((1 << 31) + 1),
        ),
        (
            with(Kind::Write, &[u32::MAX, 2]),
            PostError::MessageTooLong((1 << 32) + 1),
        ),
        (
            inline_work(Kind::Send, 257),
            PostError::InlineTooLong {
                length: 257,
                limit: 256,
            },
        ),
        (inline_work(Kind::Read, 8), PostError::InlineRead),
        (inline_work(Kind::FetchAdd, 8), PostError::BadAtomicBuffer),
        (with(Kind::FetchAdd, &[]), PostError::BadAtomicBuffer),
        (with(Kind::CompareSwap, &[7]), PostError::BadAtomicBuffer),
        (with(Kind::CompareSwap, &[8, 8]), PostError::BadAtomicBuffer),
        (
            Work {
                srq: 1 << 24,
                ..Work::default()
            },
            PostError::SrqNumberTooWide(1 << 24),
        ),
    ] {
        assert!(!error.is_full());
        assert_refused(&rig, &mut sq, &bad, error);
    }
    sq.post(&work(Kind::Write)).unwrap();
    assert_eq!(
        sq.ring.elements(0, 6),
        [work(Kind::Send).wqe(0), work(Kind::Write).wqe(3)].concat()
    );
    assert_eq!(rig.bus.doorbells(), wire::sq_doorbell(2));
}

#[test]
fn atomics_are_refused_on_a_host_without_them() {
    let rig = Rig::new();
    let mut sq = rig.sender_with(&mut rig.cq(1), roce(4), |config| config.atomics = false);
    assert_refused(
        &rig,
        &mut sq,
        &work(Kind::CompareSwap),
        PostError::Unsupported(WqeType::COMPARE_SWAP),
    );
    assert_refused(
        &rig,
        &mut sq,
        &work(Kind::FetchAdd),
        PostError::Unsupported(WqeType::FETCH_ADD),
    );
}

#[test]
fn iwarp_has_no_immediates_and_less_inline_data() {
    let rig = Rig::new();
    let mut sq = rig.sender_with(&mut rig.cq(1), iwarp(4), |_| {});
    for (bad, error) in [
        (
            work(Kind::SendImmediate),
            PostError::Unsupported(WqeType::SEND_WITH_IMMEDIATE),
        ),
        (
            work(Kind::WriteImmediate),
            PostError::Unsupported(WqeType::WRITE_WITH_IMMEDIATE),
        ),
        (
            inline_work(Kind::Send, 129),
            PostError::InlineTooLong {
                length: 129,
                limit: 128,
            },
        ),
    ] {
        assert_refused(&rig, &mut sq, &bad, error);
    }
    sq.post(&inline_work(Kind::SendInvalidate, 128)).unwrap();
}

#[test]
fn roce_takes_sends_only_from_ready_to_send_on_and_iwarp_always() {
    use QpState::*;
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let [mut roce, mut iwarp] =
        [roce(8), iwarp(8)].map(|shape| rig.sender_with(&mut cq, shape, |_| {}));
    for state in [Reset, Init, ReadyToReceive] {
        roce.queue.set_state(state);
        assert_refused(
            &rig,
            &mut roce,
            &Work::default(),
            PostError::WrongState(state),
        );
        iwarp.queue.set_state(state);
        iwarp.send(0).unwrap();
    }
    for state in [ReadyToSend, SendQueueDrain, SendQueueError, Error] {
        roce.queue.set_state(state);
        roce.send(0).unwrap();
    }
}

/// The quick path does not ask the state for the basic types, so it must find no room.
#[test]
fn a_send_queue_that_closes_in_mid_use_refuses_every_request_each_time() {
    let rig = Rig::new();
    let mut sq = rig.sender(&mut rig.cq(1), 16);
    for kind in [Kind::Send, Kind::Write, Kind::Read, Kind::FetchAdd] {
        sq.queue.set_state(QpState::ReadyToSend);
        sq.post(&work(kind)).unwrap();
        sq.stage(&work(kind)).unwrap();
        sq.queue.set_state(QpState::Init);
        for _ in 0..2 {
            let refusal = PostError::WrongState(QpState::Init);
            assert_refused(&rig, &mut sq, &work(kind), refusal);
            sq.queue.discard();
        }
    }
}

#[test]
fn the_quick_path_stages_a_request_whole_or_changes_nothing() {
    let rig = Rig::new();
    let mut sq = rig.sender(&mut rig.cq(1), 2);
    let (usual, long) = (
        work(Kind::Send),
        Work {
            sges: vec![SGE; 5],
            ..work(Kind::Send)
        },
    );
    sq.stage(&usual).unwrap();
    rig.bus.events();
    // SAFETY: no card touches the buffers.
    let mut try_stage = |work: &Work| unsafe { sq.queue.try_stage(&work.request()) };
    assert!(!try_stage(&long));
    assert!(try_stage(&usual));
    assert!(!try_stage(&usual), "the queue is full");
    assert_eq!(rig.bus.events(), [Clean(48)]);
    assert_eq!(sq.ring.elements(3, 3), usual.wqe(3));
    assert_eq!(sq.queue.outstanding(), 2);
}
