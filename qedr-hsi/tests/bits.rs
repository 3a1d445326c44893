//! Bit positions, which the compile-time size and offset checks cannot see.

use qedr_hsi::*;
use zerocopy::{IntoBytes, transmute};

#[test]
fn wqe_flags_sit_where_firmware_reads_them() {
    let none = WqeFlags::new();
    let flags = [
        none.with_signaled(true),
        none.with_read_fence(true),
        none.with_invalidate_fence(true),
        none.with_solicited(true),
        none.with_inline(true),
        none.with_dif_on_host(true),
        none.with_read_invalidate(true),
    ];
    assert_eq!(flags.as_bytes(), [1, 2, 4, 8, 16, 32, 64]);
}

#[test]
fn wide_bit_fields_are_little_endian() {
    let sge = RqSgeFlags::new().with_key(0x0123_4567).with_sge_count(4);
    assert_eq!(sge, RqSgeFlags::of(0xfd23_4567, 4));
    assert_eq!(sge.as_bytes(), [0x67, 0x45, 0x23, 0x11]);

    let burst = DpmParameters::new()
        .with_words(35)
        .with_mode(DpmMode::ENHANCED)
        .with_opcode(DpmOpcode::WRITE_ONLY)
        .with_body_length(0x110)
        .with_acknowledge(true)
        .with_signaled(true);
    assert_eq!(
        burst,
        DpmParameters::enhanced(DpmOpcode::WRITE_ONLY, 0x110, WqeFlags::SIGNALED, true)
    );
    assert_eq!(DpmParameters::legacy(48).as_bytes(), [7, 0, 0, 0]);
    assert_eq!(burst.as_bytes(), [0x63, 0x0a, 0x10, 0x51]);
}

#[test]
fn a_cq_doorbell_arms_and_sets() {
    let doorbell = CqDoorbell {
        icid: 0x0102.into(),
        arm: ArmFlags::new().with_any(true),
        command: CqCommand::new().with_aggregation(Aggregation::Set),
        consumed: 7.into(),
    };
    assert_eq!(doorbell.as_bytes(), [2, 1, 0x10, 1, 7, 0, 0, 0]);
    assert_eq!(ArmFlags::new().with_solicited(true).into_bits(), 0x08);
}

#[test]
fn every_cqe_flag_byte_and_status_survives_parsing() {
    for byte in 0..=u8::MAX {
        let bytes = [byte; 32];
        let cqe: Cqe = transmute!(bytes);
        assert_eq!(cqe.flags.kind() as u8, (byte >> 1) & 3);
        let kind = cqe.flags.kind();
        assert_eq!(cqe.is_success_of(kind), byte == 0);
        assert!(Cqe { status: 0, ..cqe }.is_success_of(kind));
        assert_eq!(
            Cqe { status: 0, ..cqe }.is_success_of(CqeType::Rq),
            kind == CqeType::Rq
        );
        assert_eq!(cqe.responder().status.0, byte);
        assert_eq!(cqe.requester().as_bytes(), bytes);
    }
}

#[test]
fn unknown_codes_print_their_value() {
    assert_eq!(format!("{:?}", WqeType::READ), "READ");
    assert_eq!(format!("{:?}", WqeType(0x55)), "WqeType(0x55)");
}

#[test]
fn only_fastlinq_functions_match() {
    assert!(pci::is_fastlinq(0x1077, 0x8070));
    assert!(!pci::is_fastlinq(0x1077, 0x2031));
    assert!(!pci::is_fastlinq(0x15b3, 0x8070));
}
