//! iWARP's host interface, and the checker's rules for it.

use crate::checker::{empty_write, found};
use crate::rig::status::*;
use crate::rig::*;

const RECEIVE: usize = 0x2d8;
const FLAGS: usize = 0x358;
const POST_RQ: u32 = 2 << 16;

/// The rig's QP has icid 0.
fn idle_pair() -> Pair {
    let mut config = Config::default();
    config.iwarp = true;
    let mut pair = Pair::unconnected(config);
    for node in [&mut pair.a, &mut pair.b] {
        node.create_qp(node.plain_rc(), false);
        node.enter(QpState::Init);
    }
    pair
}

fn connected_pair() -> Pair {
    let mut pair = idle_pair();
    pair.connect(|_| ());
    pair
}

fn store(node: &mut Node, offset: usize, value: u32) {
    node.card.barrier(Barrier::ToDevice);
    node.card.store32(node.page, offset, value);
}

fn post(node: &mut Node, wqe: Wqe) {
    node.write_wqe(wqe);
    store(node, SEND_DOORBELL, u32::from(node.sq.wqes) << 16);
}

fn post_receive(node: &mut Node, buffers: &[Buffer]) {
    node.write_receive(buffers);
    store(node, RECEIVE, node.receive_doorbell());
    store(node, FLAGS, POST_RQ);
}

#[test]
fn a_receive_from_before_the_connection_takes_the_first_message() {
    let mut pair = idle_pair();
    let target = pair.b.empty(128);
    post_receive(&mut pair.b, &[target]);
    pair.connect(|_| ());
    post(&mut pair.a, Wqe::send(&[]).inline(&[7; 128]));
    pair.run();
    assert_eq!(pair.a.outcomes(), [(1, OK)]);
    assert_eq!(pair.b.bytes(target), [7; 128]);
}

#[test]
fn a_qp_that_never_connected_is_flushed() {
    let mut pair = idle_pair();
    post_receive(&mut pair.b, &[]);
    pair.b.enter(QpState::Error);
    pair.run();
    assert_eq!(
        (pair.b.outcomes(), pair.b.events()),
        (vec![(1, RECEIVE_FLUSHED)], vec![])
    );
}

#[test]
fn a_receive_without_its_second_doorbell_is_none_and_that_is_fatal() {
    let mut pair = connected_pair();
    pair.b.write_receive(&[]);
    store(&mut pair.b, RECEIVE, 1 << 16);
    post(&mut pair.a, Wqe::send(&[]));
    pair.run();
    assert_eq!(pair.b.events(), [pair.b.qp_event(QpEvent::NoReceive)]);
    assert_eq!(pair.a.events(), [pair.a.qp_event(QpEvent::Catastrophic)]);
}

#[test]
fn wrong_doorbells() {
    use Mistake::*;
    const ONE: u32 = 1 << 16;
    for (stores, mistake) in [
        (&[(SEND_DOORBELL, ONE | 1)][..], UnknownIcid(1)),
        (&[(RECEIVE, ONE | 1)], UnknownIcid(1)),
        (&[(RECEIVE_DOORBELL, ONE)], UnknownOffset(RECEIVE_DOORBELL)),
        (&[(FLAGS, POST_RQ)], UnpairedDoorbell),
        (&[(RECEIVE, ONE), (RECEIVE, ONE)], UnpairedDoorbell),
        (&[(RECEIVE, ONE), (FLAGS, ONE)], UnpairedDoorbell),
    ] {
        let mut pair = connected_pair();
        for &(offset, value) in stores {
            store(&mut pair.a, offset, value);
        }
        assert_eq!(found(&mut pair), [(mistake, None)], "{stores:x?}");
    }
    let mut roce = Pair::new();
    store(&mut roce.a, RECEIVE, ONE);
    assert_eq!(found(&mut roce), [(UnknownOffset(RECEIVE), None)]);
}

#[test]
fn requests_that_only_roce_has() {
    for (wqe, mistake) in [
        (Wqe::send(&[]).inline(&[0; 129]), Mistake::WrongInline),
        (Wqe::send(&[]).immediate(1), Mistake::UnsupportedType(1)),
        (empty_write().immediate(1), Mistake::UnsupportedType(4)),
    ] {
        let mut pair = connected_pair();
        post(&mut pair.a, wqe);
        assert_eq!(found(&mut pair), [(mistake, Some(0))]);
    }
}

#[test]
fn an_enhanced_burst() {
    const ENHANCED_AND_ONE_WORD: u64 = 0x41 << 32;
    let mut pair = connected_pair();
    pair.a.write_wqe(Wqe::send(&[]));
    pair.a.card.barrier(Barrier::ToDevice);
    pair.a
        .card
        .store64(pair.a.page, 0, ENHANCED_AND_ONE_WORD | 1 << 16);
    let mistake = Mistake::DpmNotAllowed("iWARP has no enhanced mode");
    assert_eq!(found(&mut pair), [(mistake, Some(0))]);
}

#[test]
fn xrc_and_rings_beyond_the_page_lists_are_refused() {
    let Pair { mut a, .. } = idle_pair();
    let xrcd = a.card.alloc_xrcd().unwrap();
    let mut is_made = |kind| a.card.create_qp(&QpParams::new(kind, 0)).is_ok();
    let ring = |pages| Ring::Table {
        address: BASE,
        pages,
    };
    let rc = |send, receive| QpKind::Rc {
        pd: a.pd,
        send_ring: ring(send),
        send_cq: a.cq,
        receives: Receives::Own(ring(receive)),
        receive_cq: a.cq,
    };
    let kinds = [
        rc(1536, 512),
        rc(1537, 1),
        rc(1, 513),
        QpKind::XrcTarget { xrcd },
    ];
    assert_eq!(kinds.map(&mut is_made), [true, false, false, false]);
}
