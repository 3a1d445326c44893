//! Posting to a queue pair's own receive queue.

use qedr_ring::{PostError, Protocol, QpHandle, QpState, ReceiveShape, Sge};

use crate::support::bus::Event::{Clean, Flush, Start, Store32};
use crate::support::cqe::Cqe;
use crate::support::rig::Rig;
use crate::support::wire;
use crate::{SGE, hex};

#[test]
fn the_first_element_holds_the_count_above_its_key() {
    let rig = Rig::new();
    let mut rq = rig.receiver(&mut rig.cq(1), 4);
    let widest = Sge {
        key: 0x3ff_ffff,
        ..SGE
    };
    rq.post(1, &[SGE, SGE, widest]).unwrap();
    let rows = [
        "a8a7a6a5a4a3a2a1 02010000 c4c3c20c",
        "a8a7a6a5a4a3a2a1 02010000 c4c3c200",
        "a8a7a6a5a4a3a2a1 02010000 ffffff03",
    ];
    assert_eq!(rq.ring.elements(0, 3), hex(&rows));
    assert_eq!(
        rig.bus.events(),
        [Clean(48), Start, Store32(0x2c8, 0x0001_0a0a), Flush]
    );
    assert_eq!(rq.record.get(), 0x0001_0a0a);
}

#[test]
fn a_receive_without_sges_is_one_empty_sge() {
    let rig = Rig::new();
    let mut rq = rig.receiver(&mut rig.cq(1), 4);
    rq.post(1, &[]).unwrap();
    assert_eq!(
        rq.ring.elements(0, 1),
        hex(&["0000000000000000 00000000 00000004"])
    );
}

#[test]
fn iwarp_follows_each_doorbell_with_a_second_in_any_state() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let handle = QpHandle::new(None, Some(cq.reserve()));
    let mut rq = rig.rq(
        &mut cq,
        handle,
        ReceiveShape::new(4, 1).unwrap(),
        Protocol::Iwarp,
    );
    rq.queue.set_state(QpState::Reset);
    rq.post(1, &[SGE]).unwrap();
    rq.queue.set_state(QpState::ReadyToReceive);
    let expected = [
        Start,
        Store32(0x2d8, 0x0001_0a0a),
        Flush,
        Store32(0x358, 0x0002_0a0a),
        Flush,
    ];
    assert_eq!(rig.bus.doorbells(), expected);
    rq.queue.replay_doorbell();
    assert_eq!(rig.bus.doorbells(), expected);
}

#[test]
fn roce_rings_again_when_firmware_learns_of_the_queue() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let [mut used, mut empty] = [4, 4].map(|depth| rig.receiver(&mut cq, depth));
    used.post(1, &[SGE]).unwrap();
    used.stage(2, &[SGE]).unwrap();
    rig.bus.events();
    for state in [QpState::ReadyToReceive, QpState::ReadyToSend] {
        used.queue.set_state(state);
        empty.queue.set_state(state);
    }
    assert_eq!(rig.bus.events(), wire::rq_doorbell(1));
}

#[test]
fn a_batch_rings_one_doorbell_and_discard_takes_one_back() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut rq = rig.receiver(&mut cq, 2);
    (1..=2).for_each(|id| rq.stage(id, &[SGE; 4]).unwrap());
    rq.queue.discard();
    rq.queue.publish();
    (3..=4).for_each(|id| rq.stage(id, &[SGE]).unwrap());
    rq.queue.publish();
    assert_eq!(rig.bus.doorbells(), wire::rq_doorbell(2));
    assert_eq!(rq.ring.elements(0, 2), wire::receive_wqe(&[SGE]).repeat(2));
    (0..2).for_each(|_| cq.write(Cqe::received(rq.handle)));
    assert_eq!(cq.ids(), Ok(vec![3, 4]));
}

#[test]
fn a_refused_receive_leaves_no_trace() {
    let rig = Rig::new();
    let mut rq = rig.receiver(&mut rig.cq(1), 1);
    assert_eq!(rq.post(1, &[SGE; 5]), Err(PostError::TooManySges(5)));
    assert_eq!(
        rq.post(
            1,
            &[
                SGE,
                Sge {
                    key: 1 << 26,
                    ..SGE
                }
            ]
        ),
        Err(PostError::KeyTooWide(1 << 26))
    );
    rq.queue.set_state(QpState::Reset);
    assert_eq!(
        rq.post(1, &[SGE]),
        Err(PostError::WrongState(QpState::Reset))
    );
    assert_eq!(rig.bus.events(), []);

    rq.queue.set_state(QpState::Error);
    rq.post(1, &[SGE]).unwrap();
    assert_eq!(rq.post(2, &[SGE]), Err(PostError::QueueFull { depth: 1 }));
    assert_eq!(rig.bus.doorbells(), wire::rq_doorbell(1));
    assert_eq!(rq.ring.elements(0, 1), wire::receive_wqe(&[SGE]));
}

#[test]
fn a_receive_queue_that_closes_in_mid_use_refuses_each_time() {
    let rig = Rig::new();
    let mut rq = rig.receiver(&mut rig.cq(1), 8);
    rq.post(1, &[SGE]).unwrap();
    rq.queue.set_state(QpState::Reset);
    let refusal = Err(PostError::WrongState(QpState::Reset));
    assert_eq!([2, 3].map(|id| rq.post(id, &[SGE])), [refusal; 2]);
}

#[test]
fn oversized_receives_are_taken_while_the_ring_has_room() {
    let rig = Rig::new();
    let mut rq = rig.receiver(&mut rig.cq(1), 256);
    (0..85).for_each(|id| rq.post(id, &[SGE; 3]).unwrap());
    assert_eq!(
        rq.post(85, &[SGE; 2]),
        Err(PostError::RingFull { needed: 2, free: 1 })
    );
    rq.post(85, &[SGE]).unwrap();
    assert_eq!(rq.ring.elements(0, 3), wire::receive_wqe(&[SGE; 3]));
}
