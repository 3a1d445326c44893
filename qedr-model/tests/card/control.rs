//! Control commands.

use crate::rig::status::*;
use crate::rig::*;

#[test]
fn an_object_outlives_those_that_depend_on_it() {
    let mut node = Node::new(Config::default());
    let (srq, region) = (node.create_srq(None).id, node.empty(8));
    node.create_qp(node.rc(Receives::Shared(srq)), false);
    let card = &mut node.card;
    assert_eq!(
        card.destroy_cq(node.cq),
        Err(ControlError::Busy(Resource::Cq, 0))
    );
    assert_eq!(
        card.destroy_srq(srq),
        Err(ControlError::Busy(Resource::Srq, 0))
    );
    card.destroy_qp(node.qp).unwrap();
    card.destroy_srq(srq).unwrap();
    card.destroy_cq(node.cq).unwrap();
    assert_eq!(
        card.dealloc_pd(node.pd),
        Err(ControlError::Busy(Resource::Pd, 0))
    );
    card.deregister_tid(Tid::from_key(region.key).0).unwrap();
    card.dealloc_pd(node.pd).unwrap();
    assert_eq!(
        card.destroy_qp(node.qp),
        Err(ControlError::NotFound(Resource::Qp, 0))
    );
}

#[test]
fn keys_fit_26_bits_and_the_reserved_one_stays() {
    let mut card = Card::new(Config::default(), Ram::new(0, 0));
    let last = std::iter::from_fn(|| card.alloc_tid().ok()).last().unwrap();
    assert!(last.key(u8::MAX) < 1 << 26);
    assert_eq!(
        card.alloc_tid(),
        Err(ControlError::Exhausted(Resource::Tid))
    );
    assert!(card.free_tid(Tid(0)).is_err());
    card.free_tid(Tid(7)).unwrap();
    assert_eq!(card.alloc_tid(), Ok(Tid(7)));
}

#[test]
fn a_refused_change_names_its_cause_and_changes_nothing() {
    type Case = (fn(&mut QpAttributes), &'static str);
    let cases: [Case; 5] = [
        (
            |qp| qp.state = Some(QpState::ReadyToSend),
            "a QP cannot go from Init to ReadyToSend",
        ),
        (
            |qp| qp.state = Some(QpState::ReadyToReceive),
            "the QP has no peer QP",
        ),
        (
            |qp| qp.mtu = Some(8192),
            "mtu is 8192, but must be from 256 to 4096",
        ),
        (|qp| qp.mtu = Some(1000), "the MTU is not a power of two"),
        (
            |qp| qp.max_reads_in = Some(33),
            "max_reads_in is 33, but must be from 0 to 32",
        ),
    ];
    let mut node = Node::new(Config::default());
    node.create_qp(node.plain_rc(), false);
    node.enter(QpState::Init);
    for (spoil, message) in cases {
        let mut change = attributes();
        spoil(&mut change);
        assert_eq!(
            node.card
                .modify_qp(node.qp, &change)
                .unwrap_err()
                .to_string(),
            message
        );
        assert_eq!(
            node.card.query_qp(node.qp),
            Ok(QpAttributes::to_state(QpState::Init))
        );
    }
}

#[test]
fn a_query_follows_the_sequence_numbers_across_their_wrap() {
    let mut pair = Pair::new();
    let (source, target) = (pair.a.empty(5000), pair.b.empty(5000));
    pair.execute(Wqe::write(&[source], target));
    assert_eq!(pair.a.card.query_qp(pair.a.qp).unwrap().send_psn, Some(2));
    assert_eq!(
        pair.b.card.query_qp(pair.b.qp).unwrap().receive_psn,
        Some(2)
    );
}

#[test]
fn a_receive_doorbell_in_init_counts_only_as_a_record() {
    for (as_record, status) in [(true, OK), (false, RNR_EXCEEDED)] {
        let mut pair = Pair::unconnected(Config::default());
        pair.a.create_qp(pair.a.plain_rc(), false);
        pair.b.create_qp(pair.b.plain_rc(), false);
        pair.b.enter(QpState::Init);
        pair.b.post_receive(&[]);
        if as_record {
            pair.b
                .card
                .doorbell(Doorbell::Receive(pair.b.receive_doorbell()));
        }
        pair.connect(|qp| qp.rnr_retry_count = Some(0));
        assert_eq!(pair.execute(Wqe::send(&[])), [(1, status)]);
    }
}

#[test]
fn a_destroyed_qp_leaves_flush_cqes_unless_told_not_to() {
    for (flush, outcomes) in [(true, vec![(1, RECEIVE_FLUSHED)]), (false, vec![])] {
        let mut config = Config::default();
        config.flush_on_destroy = flush;
        let mut pair = Pair::unconnected(config).rc(false, |_| ());
        pair.a.post_receive(&[]);
        pair.a.card.destroy_qp(pair.a.qp).unwrap();
        assert_eq!(pair.a.outcomes(), outcomes);
    }
}

#[test]
fn thousands_of_connected_qps_leave_the_card_idle() {
    let mut node = Node::new(Config::default());
    for _ in 0..5000 {
        node.create_qp(node.plain_rc(), false);
        node.connect(node.qp, attributes());
    }
    assert_eq!(
        (node.qp.number(), node.card.next_deadline()),
        (0xff_0000 + 2 * 4999, None)
    );
}
