//! The bytes of each kind of send queue WQE, an element to a row.

use qedr_ring::hsi::{AccessControl, WqeType};
use qedr_ring::{Dpm, FastRegistration, KeyRequest, Opcode, PostError, Sge};

use crate::support::bus::ELEMENT;
use crate::support::cqe::Cqe;
use crate::support::rig::{JUNK, Rig, Scattered, Sq};
use crate::support::wire::{self, Kind, Work};
use crate::{SGE, hex, inline_work, roce, work};

const ZEROS: &str = "0000000000000000 0000000000000000";
const REMOTE_ROW: &str = "b8b7b6b5b4b3b2b1 d4d3d2d1 00000000";
const SGE_ROW: &str = "02010000 a8a7a6a5a4a3a2a1 c4c3c200";
const FLAGS: usize = 13;

const REGION: FastRegistration = FastRegistration {
    address: 0xa1a2_a3a4_a5a6_a7a8,
    length: 0x51_5253_5455,
    page_list: 0xb1b2_b3b4_b5b6_b000,
    page_size: 1 << 21,
    access: AccessControl::new().with_remote_write(true),
};

/// All that a new queue's ring holds after `work`.
fn posted(work: &Work) -> Vec<u8> {
    let rig = Rig::new();
    let mut sq = rig.sender(&mut rig.cq(1), 4);
    sq.post(work).unwrap();
    let mut ring = sq.ring.contents();
    while ring.ends_with(&[JUNK; ELEMENT]) {
        ring.truncate(ring.len() - ELEMENT);
    }
    ring
}

fn stage_key(sq: &mut Sq<'_>, request: KeyRequest) -> Result<(), PostError> {
    // SAFETY: no card reads the page list.
    unsafe { sq.queue.stage_key(&request) }
}

#[test]
fn send() {
    assert_eq!(
        posted(&work(Kind::Send)),
        hex(&["00000000 02010000 00000000 00 00 03 00", ZEROS, SGE_ROW])
    );
}

#[test]
fn send_with_immediate() {
    assert_eq!(
        posted(&work(Kind::SendImmediate)),
        hex(&["e4e3e2e1 02010000 00000000 01 00 03 00", ZEROS, SGE_ROW])
    );
}

#[test]
fn send_with_invalidate() {
    assert_eq!(
        posted(&work(Kind::SendInvalidate)),
        hex(&["e4e3e2e1 02010000 00000000 02 00 03 00", ZEROS, SGE_ROW])
    );
}

#[test]
fn write() {
    assert_eq!(
        posted(&work(Kind::Write)),
        hex(&[
            "00000000 02010000 00000000 03 00 03 00",
            REMOTE_ROW,
            SGE_ROW
        ])
    );
}

#[test]
fn write_with_immediate() {
    assert_eq!(
        posted(&work(Kind::WriteImmediate)),
        hex(&[
            "e4e3e2e1 02010000 00000000 04 00 03 00",
            REMOTE_ROW,
            SGE_ROW
        ])
    );
}

#[test]
fn read() {
    assert_eq!(
        posted(&work(Kind::Read)),
        hex(&[
            "00000000 02010000 00000000 05 00 03 00",
            REMOTE_ROW,
            SGE_ROW
        ])
    );
}

#[test]
fn compare_and_swap() {
    let operands = "1817161514131211 2827262524232221";
    assert_eq!(
        posted(&work(Kind::CompareSwap)),
        hex(&[
            "00000000 08000000 00000000 06 00 04 00",
            REMOTE_ROW,
            operands,
            SGE_ROW
        ])
    );
}

#[test]
fn fetch_and_add() {
    let operands = "0000000000000000 2827262524232221";
    assert_eq!(
        posted(&work(Kind::FetchAdd)),
        hex(&[
            "00000000 08000000 00000000 07 00 04 00",
            REMOTE_ROW,
            operands,
            SGE_ROW
        ])
    );
}

#[test]
fn the_length_is_the_sum_of_the_sges() {
    let four = Work {
        sges: vec![SGE; 4],
        ..work(Kind::Send)
    };
    let header = "00000000 08040000 00000000 00 00 06 00";
    assert_eq!(
        posted(&four),
        hex(&[header, ZEROS, SGE_ROW, SGE_ROW, SGE_ROW, SGE_ROW])
    );
}

#[test]
fn the_longest_message_is_two_gibibytes() {
    let sges = vec![
        Sge {
            length: 1 << 30,
            ..SGE
        };
        2
    ];
    assert_eq!(
        posted(&Work {
            sges,
            ..work(Kind::Write)
        })[4..8],
        hex(&["00000080"])
    );
}

#[test]
fn inline_data_has_each_eight_bytes_reversed() {
    let header = "00000000 13000000 00000000 00 10 04 00";
    let data = [
        "0807060504030201 100f0e0d0c0b0a09",
        "0000000000131211 0000000000000000",
    ];
    assert_eq!(
        posted(&inline_work(Kind::Send, 19)),
        hex(&[header, ZEROS, data[0], data[1]])
    );
}

#[test]
fn an_empty_request_has_no_payload_and_no_inline_flag() {
    let empty = hex(&["00000000 00000000 00000000 00 00 02 00", ZEROS]);
    assert_eq!(posted(&Work::default()), empty);
    assert_eq!(posted(&inline_work(Kind::Send, 0)), empty);
}

#[test]
fn each_flag_has_its_bit() {
    assert_eq!(
        posted(&Work {
            signaled: true,
            ..Work::default()
        })[FLAGS],
        0b0001
    );
    assert_eq!(
        posted(&Work {
            fenced: true,
            ..Work::default()
        })[FLAGS],
        0b0010
    );
    assert_eq!(
        posted(&Work {
            solicited: true,
            ..Work::default()
        })[FLAGS],
        0b1000
    );
}

#[test]
fn each_wqe_gives_the_size_of_the_one_before() {
    let rig = Rig::new();
    let mut sq = rig.sender(&mut rig.cq(1), 4);
    sq.post(&work(Kind::FetchAdd)).unwrap();
    sq.post(&Work::default()).unwrap();
    sq.post(&work(Kind::Send)).unwrap();
    assert_eq!(sq.ring.elements(4, 1)[14..], [2, 4]);
    assert_eq!(sq.ring.elements(6, 1)[14..], [3, 2]);
}

#[test]
fn an_xrc_request_names_the_peers_srq() {
    let rig = Rig::new();
    let mut sq = rig.sender_with(&mut rig.cq(1), roce(4), |config| config.xrc = true);
    sq.stage(&Work {
        srq: 0x12_3456,
        ..Work::default()
    })
    .unwrap();
    sq.stage(&Work::default()).unwrap();
    sq.queue.amend_srq_number(0xab_cdef).unwrap();
    assert_eq!(
        sq.queue.amend_srq_number(1 << 24),
        Err(PostError::SrqNumberTooWide(1 << 24))
    );
    sq.queue.publish();
    sq.queue.amend_srq_number(7).unwrap();
    assert_eq!(sq.ring.elements(0, 1)[8..12], hex(&["56341200"]));
    assert_eq!(
        sq.ring.elements(2, 1)[8..12],
        hex(&["efcdab00"]),
        "the card already has it"
    );
}

#[test]
fn a_wqe_may_cross_a_page_and_the_end_of_the_ring() {
    let rig = Rig::<Scattered>::with_layout();
    let mut cq = rig.cq(1);
    let mut sq = rig.sender(&mut cq, 128);
    assert_eq!(sq.ring.size(), 512 * ELEMENT);
    let long = Work {
        signaled: true,
        ..inline_work(Kind::Write, 240)
    };
    // Seventeen elements each, so in time one is cut at every place.
    for count in 0..512 {
        sq.post(&long).unwrap();
        assert_eq!(
            sq.ring.elements(17 * count, 17),
            long.wqe(if count == 0 { 0 } else { 17 })
        );
        cq.write(Cqe::sent(sq.handle, count as u16 + 1));
        assert_eq!(cq.ids(), Ok(vec![0]));
    }
}

#[test]
fn key_requests_have_their_own_layouts_and_never_go_by_dpm() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let mut sq = rig.sender_with(&mut cq, roce(4), |config| {
        config.privileged = true;
        config.dpm = Dpm::OFF.with_legacy(8192);
    });
    stage_key(
        &mut sq,
        KeyRequest::fast_register(1, 0xc1c2_c3c4, REGION).signaled(true),
    )
    .unwrap();
    sq.queue.amend_srq_number(7).unwrap();
    sq.queue.publish();
    assert_eq!(rig.bus.doorbells(), wire::sq_doorbell(1));
    stage_key(
        &mut sq,
        KeyRequest::invalidate(2, 0xc1c2_c3c4)
            .signaled(true)
            .fenced(true),
    )
    .unwrap();
    sq.queue.publish();
    let rows = [
        "a8a7a6a5a4a3a2a1 c4c3c2c1 09 01 02 00",
        "09 0a 00 51 55545352 00b0b6b5b4b3b2b1",
        "0000000000000000 c4c3c2c1 08 03 01 02",
    ];
    assert_eq!(sq.ring.elements(0, 3), hex(&rows));

    cq.write(Cqe::sent(sq.handle, 2));
    let opcodes: Vec<_> = cq
        .poll(4)
        .unwrap()
        .iter()
        .map(|done| done.opcode())
        .collect();
    assert_eq!(opcodes, [Opcode::FastRegister, Opcode::LocalInvalidate]);
}

#[test]
fn key_requests_need_a_privileged_queue() {
    let rig = Rig::new();
    let mut sq = rig.sender(&mut rig.cq(1), 4);
    assert_eq!(
        stage_key(&mut sq, KeyRequest::invalidate(1, 1)),
        Err(PostError::Unsupported(WqeType::LOCAL_INVALIDATE))
    );
    assert_eq!(
        stage_key(&mut sq, KeyRequest::fast_register(1, 1, REGION)),
        Err(PostError::Unsupported(WqeType::FAST_REGISTER))
    );
}

#[test]
fn a_region_that_the_wqe_cannot_describe_is_refused() {
    let rig = Rig::new();
    let mut sq = rig.sender_with(&mut rig.cq(1), roce(4), |config| config.privileged = true);
    let mut register = |region| stage_key(&mut sq, KeyRequest::fast_register(1, 1, region));
    for page_size in [0, 2048, 4097, 3 << 12] {
        assert_eq!(
            register(FastRegistration {
                page_size,
                ..REGION
            }),
            Err(PostError::BadPageSize(page_size))
        );
    }
    assert_eq!(
        register(FastRegistration {
            length: 1 << 40,
            ..REGION
        }),
        Err(PostError::RegionTooLong(1 << 40))
    );
    assert_eq!(rig.bus.events(), []);
    assert_eq!(sq.queue.outstanding(), 0);
}
