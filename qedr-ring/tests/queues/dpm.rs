//! Direct packet mode: what a burst holds, and when one is sent.

use qedr_ring::{Dpm, QpState, SendConfig, SendShape, Sge};

use crate::support::bus::Event::{self, Clean, Flush, Start, Store64};
use crate::support::cqe::Cqe;
use crate::support::rig::{Rig, Sq};
use crate::support::wire::{self, Kind, Work};
use crate::{SGE, hex, inline_work, iwarp, roce, work};

const BOTH: Dpm = Dpm::OFF.with_legacy(8192).with_enhanced(256, true);

fn sender(rig: &Rig, shape: SendShape, configure: impl FnOnce(&mut SendConfig)) -> Sq<'_> {
    rig.sender_with(&mut rig.cq(1), shape, |config| {
        config.dpm = BOTH;
        configure(config);
    })
}

/// What posting `work` on an idle queue does to the doorbell page.
fn pushed(dpm: Dpm, work: &Work) -> Vec<Event> {
    let rig = Rig::new();
    sender(&rig, roce(4), |config| config.dpm = dpm)
        .post(work)
        .unwrap();
    rig.bus.doorbells()
}

/// The bytes that the stores leave in the page.
fn page(events: &[Event]) -> Vec<u8> {
    let mut page = Vec::new();
    for event in events {
        if let Store64(offset, word) = *event {
            assert_eq!(offset as usize, page.len(), "stores ascend");
            page.extend(word.to_le_bytes());
        }
    }
    page
}

#[test]
fn an_enhanced_burst_is_the_packet_after_its_base_header() {
    let write = Work {
        signaled: true,
        solicited: true,
        ..inline_work(Kind::WriteImmediate, 5)
    };
    let rows = [
        "0b0a 0100 450b1970",
        "b1b2b3b4b5b6b7b8",
        "d1d2d3d4 00000005",
        "e1e2e3e4 01020304",
        "05 00000000000000",
    ];
    assert_eq!(page(&pushed(BOTH, &write)), hex(&rows));
}

#[test]
fn a_legacy_burst_is_the_wqe_with_each_eight_bytes_reversed() {
    let rows = [
        "0b0a 0100 07000000",
        "00000102 00000000",
        "00 03 00 05 00000000",
        "b1b2b3b4b5b6b7b8",
        "00000000 d1d2d3d4",
        "a5a6a7a8 00000102",
        "00c2c3c4 a1a2a3a4",
    ];
    assert_eq!(page(&pushed(BOTH, &work(Kind::Read))), hex(&rows));
}

#[test]
fn every_inline_request_has_an_enhanced_burst() {
    for kind in [
        Kind::Send,
        Kind::SendImmediate,
        Kind::SendInvalidate,
        Kind::Write,
        Kind::WriteImmediate,
    ] {
        for work in (0..=256).map(|length| inline_work(kind, length)) {
            assert_eq!(
                pushed(BOTH, &work),
                work.enhanced_burst(1, true),
                "{work:?}"
            );
        }
    }
}

#[test]
fn every_other_request_has_a_legacy_burst() {
    for work in Kind::ALL.map(work) {
        assert_eq!(
            pushed(BOTH, &work),
            wire::legacy_burst(1, &work.wqe(0)),
            "{work:?}"
        );
    }
}

#[test]
fn older_firmware_is_asked_to_acknowledge_only_signaled_packets() {
    let flags = |always, signaled| {
        let work = Work {
            signaled,
            ..inline_work(Kind::Send, 1)
        };
        page(&pushed(Dpm::OFF.with_enhanced(256, always), &work))[7]
    };
    assert_eq!([flags(false, false), flags(false, true)], [0x00, 0x50]);
    assert_eq!([flags(true, false), flags(true, true)], [0x10, 0x50]);
}

#[test]
fn a_burst_is_flushed_at_each_interval_and_at_its_end() {
    let stores_between_flushes = |dpm| {
        let events = pushed(dpm, &inline_work(Kind::Send, 136));
        events[1..]
            .split(|&event| event == Flush)
            .map(<[_]>::len)
            .collect::<Vec<_>>()
    };
    assert_eq!(stores_between_flushes(BOTH), [8, 8, 2, 0]);
    assert_eq!(
        stores_between_flushes(BOTH.with_flush_interval(128)),
        [16, 2, 0]
    );
}

#[test]
fn the_ring_and_the_record_are_kept_in_case_the_card_drops_the_burst() {
    let rig = Rig::new();
    let mut sq = sender(&rig, roce(4), |_| {});
    let work = inline_work(Kind::Send, 8);
    sq.post(&work).unwrap();
    assert!(matches!(
        rig.bus.events()[..],
        [Clean(48), Start, Store64(..), Store64(..), Flush]
    ));
    assert_eq!(sq.ring.elements(0, 3), work.wqe(0));
    assert_eq!(sq.record.get(), 0x0001_0a0b);
}

#[test]
fn each_mode_stops_at_its_limit() {
    let dpm = Dpm::OFF.with_legacy(8192).with_enhanced(64, true);
    let of_length = |length| Work {
        sges: vec![Sge { length, ..SGE }],
        ..work(Kind::Write)
    };
    assert_ne!(pushed(dpm, &of_length(8192)), wire::sq_doorbell(1));
    assert_eq!(pushed(dpm, &of_length(8193)), wire::sq_doorbell(1));
    assert_ne!(
        pushed(dpm, &inline_work(Kind::Send, 64)),
        wire::sq_doorbell(1)
    );
    assert_eq!(
        pushed(dpm, &inline_work(Kind::Send, 65)),
        wire::sq_doorbell(1)
    );
}

#[test]
fn neither_mode_stands_in_for_the_other() {
    assert_eq!(
        pushed(Dpm::OFF.with_legacy(8192), &inline_work(Kind::Send, 8)),
        wire::sq_doorbell(1)
    );
    assert_eq!(
        pushed(Dpm::OFF.with_enhanced(256, true), &Work::default()),
        wire::sq_doorbell(1)
    );
}

#[test]
fn a_burst_waits_until_every_earlier_request_is_reaped() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut sq = rig.sender_with(&mut cq, roce(4), |config| config.dpm = BOTH);
    let work = inline_work(Kind::Send, 8);
    sq.stage(&work).unwrap();
    sq.post(&work).unwrap();
    cq.write(Cqe::sent(sq.handle, 2));
    sq.send(3).unwrap();
    assert_eq!(rig.bus.doorbells(), [2, 3].map(wire::sq_doorbell).concat());

    cq.write(Cqe::sent(sq.handle, 3));
    assert_eq!(cq.ids(), Ok(vec![3]));
    rig.bus.events();
    sq.post(&work).unwrap();
    assert_eq!(rig.bus.doorbells(), work.enhanced_burst(4, true));
}

#[test]
fn enhanced_mode_is_not_for_iwarp_xrc_or_a_local_peer() {
    let rig = Rig::new();
    let mut local = sender(&rig, roce(4), |_| {});
    local.queue.set_peer_is_local(true);
    for mut sq in [
        local,
        sender(&rig, iwarp(4), |_| {}),
        sender(&rig, roce(4), |config| config.xrc = true),
    ] {
        sq.post(&inline_work(Kind::Send, 8)).unwrap();
        assert_eq!(rig.bus.doorbells(), wire::sq_doorbell(1));
    }
}

#[test]
fn a_queue_that_is_not_running_sends_no_burst() {
    let rig = Rig::new();
    for state in [
        QpState::SendQueueDrain,
        QpState::SendQueueError,
        QpState::Error,
    ] {
        let mut sq = sender(&rig, roce(4), |_| {});
        sq.queue.set_state(state);
        sq.send(1).unwrap();
        assert_eq!(rig.bus.doorbells(), wire::sq_doorbell(1));
    }
}
