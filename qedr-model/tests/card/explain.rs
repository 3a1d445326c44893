//! The explainer.

use qedr_model::explain::{ExplainError, Layout, explain};

use crate::dpm::{enhanced, legacy};
use crate::rig::*;

const BUFFER: Buffer = Buffer {
    address: 0x7f00_0000_1000,
    length: 300,
    key: 0x201,
};

/// Asserts that the explanation has these phrases in this order, whatever its spacing.
#[track_caller]
fn says(layout: Layout, bytes: &[u8], phrases: &[&str]) {
    let text = explain(layout, bytes).unwrap().to_string();
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    phrases.iter().fold(&words[..], |rest, phrase| {
        rest.split_once(phrase)
            .unwrap_or_else(|| panic!("no {phrase:?} in:\n{text}"))
            .1
    });
}

#[test]
fn send_wqes() {
    let write = Wqe::write(&[BUFFER], BUFFER.with_key(77)).immediate(5).0;
    let fields = [
        "write with immediate",
        "0 immediate 5",
        "4 length 300",
        "signaled yes",
        "24 remote key 77",
    ];
    says(
        Layout::SendQueue,
        &write,
        &[&fields[..], &["36 SGE address 0x7f0000001000"]].concat(),
    );
    says(
        Layout::SendQueue,
        &Wqe::send(&[]).inline(b"abc").0,
        &["in message order 61 62 63"],
    );
    says(
        Layout::SendQueue,
        &Wqe::compare_swap(BUFFER, 1, 2, BUFFER).0,
        &["compare 1", "add 2"],
    );
    says(
        Layout::SendQueue,
        &Wqe::fast_register(BUFFER, 0x5000).0,
        &["page list 0x5000"],
    );
    says(
        Layout::SendQueue,
        &Wqe::invalidate(3).0,
        &["local invalidate", "region key 3"],
    );
}

#[test]
fn mistakes_in_send_wqes() {
    let wrong_size = Wqe::send(&[]).put(14, &[9]).0;
    says(
        Layout::SendQueue,
        &wrong_size,
        &["problem: the size is 9 elements"],
    );
    let two = [Wqe::send(&[]).0, Wqe::send(&[BUFFER]).put(4, &[0]).0].concat();
    says(
        Layout::SendQueue,
        &two,
        &["WQE at 0x20", "the SGEs hold 300", "previous size is 0"],
    );
}

#[test]
fn a_whole_ring_wraps() {
    let wqe = Wqe::send(&[BUFFER]).0;
    let mut ring = [wqe, vec![0; PAGE - 48]].concat();
    ring.rotate_left(16);
    says(
        Layout::SendQueue,
        &ring,
        &["253 elements of zeros", "WQE at 0xff0", "SGE key 513"],
    );
}

#[test]
fn receives_cqes_and_doorbells() {
    let receive = BUFFER.with_key(1 << 26 | 9).receive_sge();
    says(
        Layout::ReceiveQueue,
        &receive,
        &["SGE count 1", "SGE length 300", "SGE key 9"],
    );
    let shared = [
        &4u64.to_le_bytes()[..],
        &1u64.to_le_bytes(),
        &BUFFER.receive_sge(),
    ]
    .concat();
    says(
        Layout::SharedReceiveQueue,
        &shared,
        &["request id 4", "24 SGE length 300"],
    );

    let mut pair = Pair::new();
    pair.a.post_receive(&[]);
    pair.a.post(Wqe::send(&[BUFFER]));
    pair.run();
    let ring = pair.a.bytes(Buffer {
        address: pair.a.completions.pages[0],
        length: 4096,
        key: 0,
    });
    let cqes = [
        "CQE 0: requester, local protection error",
        "CQE 1: RQ, flushed",
        "126 of zeros",
    ];
    says(Layout::CompletionQueue, &ring, &cqes);

    says(
        Layout::Doorbell,
        &pair.a.send_doorbell().to_le_bytes(),
        &["send queue", "WQEs posted 1"],
    );
    let armed = pair.a.cq_doorbell(ARM_ANY).to_le_bytes();
    says(
        Layout::Doorbell,
        &armed,
        &["arm for any yes", "1 (set)", "CQEs consumed 0"],
    );
}

#[test]
fn dpm_bursts() {
    let mut node = Node::new(Config::default());
    let phrases = [
        "enhanced",
        "RC write only with immediate",
        "key 0x201",
        "0x1020304",
        "28 data 68 69",
    ];
    says(Layout::Dpm, &enhanced(&mut node, BUFFER, b"hi"), &phrases);
    says(
        Layout::Dpm,
        &legacy(&mut node, Wqe::send(&[BUFFER])),
        &["legacy", "SGE length 300"],
    );
}

#[test]
fn bytes_that_stop_short_are_refused_with_the_cause() {
    let refusal = |layout, bytes: &[u8]| explain(layout, bytes).unwrap_err();
    assert_eq!(refusal(Layout::Dpm, &[]), ExplainError::Empty);
    assert_eq!(
        refusal(Layout::Doorbell, &[0; 5]),
        ExplainError::DoorbellSize(5)
    );
    assert_eq!(
        refusal(Layout::SendQueue, &Wqe::send(&[BUFFER]).0[..32]).to_string(),
        "the input is truncated: the WQE at offset 0x0 has 32 of its 48 bytes"
    );
    assert_eq!(
        refusal(Layout::CompletionQueue, &[1; 40]).to_string(),
        "the input is truncated: the CQE at offset 0x20 has 8 of its 32 bytes"
    );
}
