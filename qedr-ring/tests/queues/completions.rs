//! What good CQEs complete, and what the completions say.

use qedr_ring::hsi::{RequesterStatus, ResponderStatus};
use qedr_ring::{Failure, Opcode};

use crate::support::cqe::{self, Cqe};
use crate::support::rig::{Cq, QP_NUMBER, Rig, Sq};
use crate::support::wire::{Kind, Work};
use crate::{SGE, roce, work};

/// Posts a request for each character, with ids from 1. An `S` is signaled.
fn post(sq: &mut Sq<'_>, pattern: &str) {
    for (id, mark) in (1..).zip(pattern.chars()) {
        sq.post(&Work {
            id,
            signaled: mark == 'S',
            ..Work::default()
        })
        .unwrap();
    }
}

fn outcomes(cq: &mut Cq<'_>) -> Vec<(u64, Result<(), Failure>)> {
    cq.poll(usize::MAX)
        .unwrap()
        .iter()
        .map(|done| (done.id(), done.result()))
        .collect()
}

#[test]
fn a_sends_completion_describes_its_request() {
    use Opcode::{CompareSwap, FetchAdd, Read, Send, Write};
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut sq = rig.sender_with(&mut cq, roce(8), |config| config.signal_all = true);
    let opcodes = [Send, Send, Send, Write, Write, Read, CompareSwap, FetchAdd];
    for (count, (kind, opcode)) in (1..).zip(Kind::ALL.into_iter().zip(opcodes)) {
        sq.post(&Work {
            id: u64::MAX,
            ..work(kind)
        })
        .unwrap();
        cq.write(Cqe::sent(sq.handle, count));
        let done = cq.poll(1).unwrap()[0];
        assert_eq!(
            (done.id(), done.opcode(), done.qp_number()),
            (u64::MAX, opcode, QP_NUMBER)
        );
        assert_eq!(done.length(), if kind.is_atomic() { 8 } else { SGE.length });
        assert_eq!(
            (done.result(), done.immediate(), done.invalidated_key()),
            (Ok(()), None, None)
        );
    }
}

#[test]
fn one_cqe_finishes_many_requests_and_reports_the_signaled() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut sq = rig.sender(&mut cq, 16);
    post(&mut sq, "..S.SS...S.");
    cq.write(Cqe::sent(sq.handle, 10));
    assert_eq!(cq.ids(), Ok(vec![3, 5, 6, 10]));
    assert_eq!(sq.queue.outstanding(), 1);
}

#[test]
fn a_poll_may_stop_partway_through_a_cqe() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut sq = rig.sender(&mut cq, 8);
    post(&mut sq, "S.SS");
    cq.write(Cqe::sent(sq.handle, 4));
    rig.bus.events();
    assert_eq!(cq.poll(2).unwrap().len(), 2);
    assert_eq!(rig.bus.doorbells(), [], "the entry is still in use");
    assert_eq!(cq.ids(), Ok(vec![4]));
}

#[test]
fn an_error_belongs_to_the_last_request_signaled_or_not() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut sq = rig.sender(&mut cq, 8);
    post(&mut sq, "S..");
    cq.write(Cqe::sent(sq.handle, 3).with_status(7));
    assert_eq!(
        outcomes(&mut cq),
        [
            (1, Ok(())),
            (3, Err(Failure::Requester(RequesterStatus::REMOTE_ACCESS)))
        ]
    );
}

#[test]
fn a_flush_fails_every_send_signaled_or_not() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut sq = rig.sender(&mut cq, 8);
    post(&mut sq, ".S.");
    cq.write(Cqe::sent(sq.handle, 3).with_status(cqe::SEND_FLUSHED));
    let flushed = Failure::Requester(RequesterStatus::FLUSHED);
    assert!(flushed.is_flush());
    assert_eq!(outcomes(&mut cq), [1, 2, 3].map(|id| (id, Err(flushed))));
}

#[test]
fn a_flush_fails_the_receives_up_to_its_consumer() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut rq = rig.receiver(&mut cq, 8);
    (1..=4).for_each(|id| rq.post(id, &[SGE]).unwrap());
    cq.write(Cqe::received(rq.handle));
    cq.write(Cqe::receives_flushed(rq.handle, 3));
    let flushed = Failure::Responder(ResponderStatus::FLUSHED);
    assert!(flushed.is_flush());
    assert_eq!(
        outcomes(&mut cq),
        [(1, Ok(())), (2, Err(flushed)), (3, Err(flushed))]
    );
    assert_eq!(rq.queue.outstanding(), 1);
}

#[test]
fn a_flush_of_an_empty_queue_completes_nothing() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let (sq, rq) = (rig.sender(&mut cq, 8), rig.receiver(&mut cq, 8));
    cq.write(Cqe::sent(sq.handle, 0).with_status(cqe::SEND_FLUSHED));
    cq.write(Cqe::receives_flushed(rq.handle, 0));
    assert_eq!(cq.ids(), Ok(vec![]));
    assert_eq!(cq.record.get() >> 32, 2);
}

#[test]
fn a_receives_completion_describes_its_message() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut rq = rig.receiver(&mut cq, 8);
    let value = 0x0102_0304;
    for (flags, expected) in [
        (0, (Opcode::Receive, None, None)),
        (cqe::IMMEDIATE, (Opcode::Receive, Some(value), None)),
        (cqe::INVALIDATE, (Opcode::Receive, None, Some(value))),
        (
            cqe::IMMEDIATE | cqe::RDMA_WRITE,
            (Opcode::ReceiveWrite, Some(value), None),
        ),
    ] {
        rq.post(9, &[SGE]).unwrap();
        cq.write(
            Cqe::received(rq.handle)
                .with_length(77)
                .with_value(value)
                .with_flags(flags),
        );
        let done = cq.poll(1).unwrap()[0];
        assert_eq!(
            (done.id(), done.length(), done.qp_number()),
            (9, 77, QP_NUMBER)
        );
        assert_eq!(
            (done.opcode(), done.immediate(), done.invalidated_key()),
            expected
        );
    }
}

#[test]
fn a_status_with_no_name_survives_and_a_failure_carries_no_message() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut rq = rig.receiver(&mut cq, 8);
    rq.post(1, &[SGE]).unwrap();
    cq.write(
        Cqe::received(rq.handle)
            .with_length(77)
            .with_flags(cqe::IMMEDIATE)
            .with_status(0xee),
    );
    let done = cq.poll(1).unwrap()[0];
    assert_eq!(
        done.result(),
        Err(Failure::Responder(ResponderStatus(0xee)))
    );
    assert_eq!((done.length(), done.immediate()), (0, None));
}

#[test]
fn the_deepest_queues_finish_in_one_cqe_across_the_16_bit_wrap() {
    const DEPTH: u64 = 32_767;
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let (mut sq, mut rq) = (
        rig.sender(&mut cq, DEPTH as u32),
        rig.receiver(&mut cq, DEPTH as u32),
    );
    for lap in 0..3 {
        let ids = lap * DEPTH..(lap + 1) * DEPTH;
        for id in ids.clone() {
            sq.send(id).unwrap();
            rq.post(id, &[SGE]).unwrap();
        }
        assert_eq!(
            [sq.record.get() >> 16, rq.record.get() >> 16],
            [ids.end % (1 << 16); 2]
        );
        cq.write(Cqe::sent(sq.handle, ids.end as u16));
        cq.write(Cqe::receives_flushed(rq.handle, ids.end as u16));
        assert!(cq.ids().unwrap().into_iter().eq(ids.clone().chain(ids)));
    }
}
