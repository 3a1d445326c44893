//! Sizing queues, making them, and the table of those that a completion queue serves.

use std::collections::HashSet;

use qedr_ring::Protocol::{Iwarp, Roce};
use qedr_ring::Resource::{self, Depth, InlineBytes, RingPages, Sges, ShadowWords};
use qedr_ring::{
    CompletionQueue, CqShape, Doorbell, Entry, PostError, QpHandle, ReceiveConfig, ReceiveQueue,
    ReceiveShape, SendConfig, SendQueue, SendShape, SetupError, SharedReceiveQueue, SrqIdentity,
    SrqShape,
};

use crate::roce;
use crate::support::cqe::Cqe;
use crate::support::rig::Rig;

fn too_many(resource: Resource, given: u32, limit: u32) -> Option<SetupError> {
    Some(SetupError::TooMany {
        resource,
        given,
        limit,
    })
}

fn too_few(resource: Resource, given: usize, needed: usize) -> Option<SetupError> {
    Some(SetupError::TooFew {
        resource,
        given: given as u32,
        needed: needed as u32,
    })
}

#[test]
fn rings_are_sized_from_what_is_asked() {
    let send = |depth, sges, inline| SendShape::new(Roce, depth, sges, inline).unwrap().pages();
    // Any request may be an atomic, of four elements.
    assert_eq!(
        [
            send(64, 1, 0),
            send(65, 1, 0),
            send(64, 4, 0),
            send(64, 1, 256)
        ],
        [1, 2, 2, 5]
    );
    let receive = |depth, sges| ReceiveShape::new(depth, sges).unwrap().pages();
    assert_eq!(
        [receive(256, 1), receive(257, 1), receive(256, 4)],
        [1, 2, 4]
    );
    let shared = |depth, sges| SrqShape::new(depth, sges).unwrap().pages();
    assert_eq!([shared(51, 1), shared(52, 1), shared(256, 4)], [1, 2, 5]);
    let cq = |depth| {
        CqShape::new(depth)
            .map(|shape| (shape.pages(), shape.depth()))
            .unwrap()
    };
    assert_eq!([cq(0), cq(127), cq(128)], [(1, 127), (1, 127), (2, 255)]);
}

#[test]
fn asking_for_nothing_gives_a_queue_of_one() {
    assert_eq!(SendShape::new(Roce, 0, 0, 0).unwrap().depth(), 1);
    assert_eq!(ReceiveShape::new(0, 0), ReceiveShape::new(1, 1));
    assert_eq!(SrqShape::new(0, 0), SrqShape::new(1, 1));
}

#[test]
fn shapes_stop_at_the_cards_limits() {
    assert_eq!(
        SendShape::new(Roce, 32_768, 1, 0).err(),
        too_many(Depth, 32_768, 32_767)
    );
    assert_eq!(SendShape::new(Roce, 1, 5, 0).err(), too_many(Sges, 5, 4));
    assert_eq!(
        SendShape::new(Roce, 1, 1, 257).err(),
        too_many(InlineBytes, 257, 256)
    );
    assert_eq!(
        SendShape::new(Iwarp, 1, 1, 129).err(),
        too_many(InlineBytes, 129, 128)
    );
    assert_eq!(
        ReceiveShape::new(u32::MAX, 1).err(),
        too_many(Depth, u32::MAX, 32_767)
    );
    assert_eq!(SrqShape::new(1, 5).err(), too_many(Sges, 5, 4));
    assert_eq!(
        CqShape::new(8_388_480).err(),
        too_many(Depth, 8_388_480, 8_388_479)
    );
    assert!(SendShape::new(Iwarp, 32_767, 4, 128).unwrap().pages() <= 1536);
    assert!(ReceiveShape::new(32_767, 4).unwrap().pages() <= 512);
}

#[test]
fn a_send_queue_checks_its_storage_and_doorbell() {
    let (rig, shape) = (Rig::new(), roce(65));
    let words = shape.shadow_words();
    let make = |pages, words, offset| {
        let config = SendConfig::new(shape, Doorbell::new(offset, 0));
        SendQueue::new(rig.hal(), rig.pages(pages, 0).0, rig.shadow(words), config).err()
    };
    assert_eq!(make(2, words, 4092), None);
    assert_eq!(make(1, words, 0), too_few(RingPages, 1, 2));
    assert_eq!(
        make(2, words - 1, 0),
        too_few(ShadowWords, words - 1, words)
    );
    for offset in [2, 4096, u32::MAX - 3] {
        assert_eq!(
            make(2, words, offset),
            Some(SetupError::BadDoorbell { offset })
        );
    }
    assert_eq!(rig.bus.events(), []);
}

#[test]
fn the_other_queues_check_theirs() {
    let rig = Rig::new();
    let pages = |count| rig.pages(count, 0).0;
    let cq = |count, offset| {
        CompletionQueue::new(
            rig.hal(),
            pages(count),
            [Entry::EMPTY],
            Doorbell::new(offset, 0),
        )
        .err()
    };
    assert_eq!(cq(0, 0), too_few(RingPages, 0, 1));
    assert_eq!(cq(1, 4), Some(SetupError::BadDoorbell { offset: 4 }));

    let shape = ReceiveShape::new(1, 1).unwrap();
    let config = ReceiveConfig::iwarp(shape, Doorbell::new(0, 0), 4096);
    let rq = ReceiveQueue::new(
        rig.hal(),
        pages(1),
        rig.shadow(shape.shadow_words()),
        config,
    );
    assert_eq!(rq.err(), Some(SetupError::BadDoorbell { offset: 4096 }));

    let shape = SrqShape::new(1, 1).unwrap();
    let srq = |counters, words| {
        SharedReceiveQueue::new(
            rig.hal(),
            pages(1),
            pages(counters),
            rig.shadow(words),
            shape,
            SrqIdentity::basic(1),
        )
        .err()
    };
    assert_eq!(srq(0, shape.shadow_words()), too_few(RingPages, 0, 1));
    assert_eq!(srq(1, 0), too_few(ShadowWords, 0, shape.shadow_words()));
}

#[test]
fn a_fixed_table_fills_and_a_freed_place_gets_a_new_key() {
    let rig = Rig::new();
    let mut entries = [Entry::EMPTY; 2];
    let mut cq = CompletionQueue::new(
        rig.hal(),
        rig.pages(1, 0).0,
        &mut entries[..],
        Doorbell::new(0, 0),
    )
    .unwrap();
    let keys = [cq.reserve().unwrap(), cq.reserve().unwrap()];
    assert_eq!(cq.reserve(), Err(SetupError::TableFull));
    cq.detach(keys[0]).unwrap();
    assert!(!keys.contains(&cq.reserve().unwrap()));
    assert_eq!(cq.reserve(), Err(SetupError::TableFull));
}

#[test]
fn a_heapless_table_grows_to_its_capacity() {
    let rig = Rig::new();
    let (table, doorbell) = (heapless::Vec::<Entry, 3>::new(), Doorbell::new(0x260, 1));
    let mut cq = CompletionQueue::new(rig.hal(), rig.pages(1, 0).0, table, doorbell).unwrap();
    let seats = [(); 3].map(|()| cq.reserve().unwrap());
    assert_eq!(cq.reserve(), Err(SetupError::TableFull));
    cq.detach(seats[1]).unwrap();
    assert!(!seats.contains(&cq.reserve().unwrap()));
}

#[test]
fn a_table_grows_under_live_queues_to_65_536_entries() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut sq = rig.sender(&mut cq, 1);
    sq.send(1).unwrap();
    let handles: HashSet<_> = (1..1 << 16)
        .map(|_| QpHandle::new(Some(cq.reserve()), None).to_bits())
        .collect();
    assert_eq!(handles.len(), 65_535);
    assert_eq!(cq.queue.reserve(), Err(SetupError::TableFull));
    cq.write(Cqe::sent(sq.handle, 1));
    assert_eq!(cq.ids(), Ok(vec![1]));
}

#[test]
fn only_a_reserved_key_can_be_attached() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut sq = rig.sender(&mut cq, 1);
    let mut srq = rig.srq(SrqShape::new(1, 1).unwrap(), SrqIdentity::basic(1));
    let (srq_key, reserved, freed) = (cq.attach_srq(&mut srq), cq.reserve(), cq.reserve());
    cq.queue.detach(freed).unwrap();
    let receiving = |key| QpHandle::new(None, key);
    for refused in [
        cq.queue.attach_srq(sq.key(), srq.queue.completer()),
        cq.queue.attach_srq(freed, srq.queue.completer()),
        cq.queue.attach_srq_user(receiving(None), 0, srq_key),
        cq.queue
            .attach_srq_user(receiving(Some(reserved)), 0, sq.key()),
    ] {
        assert_eq!(refused, Err(SetupError::WrongKey));
    }
    cq.queue
        .attach_srq_user(receiving(Some(reserved)), 0, srq_key)
        .unwrap();
    sq.send(1).unwrap();
    cq.write(Cqe::sent(sq.handle, 1));
    assert_eq!(cq.ids(), Ok(vec![1]));
}

#[test]
fn errors_name_the_value_and_the_limit() {
    let setup = SendShape::new(Roce, 1, 1, 300).unwrap_err();
    assert_eq!(
        setup.to_string(),
        "300 inline bytes exceed the limit of 256"
    );
    assert_eq!(
        PostError::TooManySges(7).to_string(),
        "7 SGEs exceed the limit of 4"
    );
}
