//! DPM bursts, right and wrong.

use crate::checker::{empty_write, found};
use crate::rig::status::*;
use crate::rig::*;

fn burst(node: &Node, parameters: u32, body: &[u8]) -> Vec<u8> {
    let words = 1 + body.len().div_ceil(8);
    let parameters = parameters | words as u32;
    let mut burst = [
        &node.send_doorbell().to_le_bytes(),
        &parameters.to_le_bytes(),
        body,
    ]
    .concat();
    burst.resize(8 * words, 0xee);
    burst
}

/// Writes a WQE to the ring, and returns its legacy burst.
pub fn legacy(node: &mut Node, wqe: Wqe) -> Vec<u8> {
    let mut body = node.write_wqe(wqe).0;
    body.chunks_mut(8).for_each(<[u8]>::reverse);
    burst(node, 0, &body)
}

/// Writes an inline write with immediate to the ring, and returns its enhanced burst.
pub fn enhanced(node: &mut Node, target: Buffer, data: &[u8]) -> Vec<u8> {
    node.write_wqe(Wqe::write(&[], target).immediate(0x0102_0304).inline(data));
    let (address, key) = (target.address.to_be_bytes(), target.key.to_be_bytes());
    let body = [
        &address[..],
        &key,
        &(data.len() as u32).to_be_bytes(),
        &[1, 2, 3, 4],
        data,
    ]
    .concat();
    burst(
        node,
        1 << 6 | 0x0b << 8 | (body.len() as u32) << 16 | 1 << 28 | 1 << 30,
        &body,
    )
}

fn push(node: &mut Node, burst: &[u8], flush: bool) {
    node.card.barrier(Barrier::ToDevice);
    for (index, word) in burst.as_chunks().0.iter().enumerate() {
        node.card
            .store64(node.page, 8 * index, u64::from_le_bytes(*word));
        if flush && index % 8 == 7 {
            node.card.barrier(Barrier::Flush);
        }
    }
}

#[test]
fn right_bursts_pass_and_ring_the_doorbell() {
    let mut pair = Pair::new();
    let (source, target) = (pair.a.empty(8), pair.b.empty(256));
    for length in 1..=256 {
        let data = pattern(1, length);
        pair.b.post_receive(&[]);
        let burst = enhanced(&mut pair.a, target, &data);
        push(&mut pair.a, &burst, true);
        pair.run();
        assert_eq!((pair.a.poll().len(), pair.b.poll().len()), (1, 1));
        assert_eq!(pair.b.bytes(target.part(0, length as u32)), data);
    }
    let burst = legacy(&mut pair.a, Wqe::write(&[source; 4], target));
    push(&mut pair.a, &burst, true);
    pair.run();
    assert_eq!(
        (pair.a.outcomes(), pair.a.card.counters().dpm_bursts),
        (vec![(257, OK)], 257)
    );
}

#[test]
fn a_burst_that_differs_from_its_wqe() {
    for (is_legacy, offset) in [
        (true, 8),
        (true, 39),
        (false, 5),
        (false, 6),
        (false, 24),
        (false, 30),
    ] {
        let mut pair = Pair::new();
        let target = pair.b.empty(8);
        let mut burst = match is_legacy {
            true => legacy(&mut pair.a, empty_write()),
            false => enhanced(&mut pair.a, target, b"abc"),
        };
        burst[offset] ^= 1;
        push(&mut pair.a, &burst, true);
        assert_eq!(found(&mut pair), [(Mistake::DpmDiffers(offset), Some(0))]);
    }
}

#[test]
fn bursts_where_none_is_allowed() {
    type Case = (fn(&mut Node) -> Vec<u8>, &'static str);
    let cases: [Case; 4] = [
        (
            |a| legacy(a, Wqe::send(&[]).inline(b"x")),
            "a legacy burst cannot be inline",
        ),
        (
            |a| {
                let source = a.empty(8193);
                legacy(a, Wqe::send(&[source]))
            },
            "a legacy burst covers at most 8,192 bytes",
        ),
        (
            |a| {
                a.post(empty_write());
                legacy(a, empty_write())
            },
            "the send queue holds other requests",
        ),
        (
            |a| {
                a.modify(|qp| {
                    qp.path = Some(Path {
                        source: A,
                        destination: A,
                    })
                });
                let target = a.empty(8);
                enhanced(a, target, b"x")
            },
            "an enhanced burst cannot loop back",
        ),
    ];
    for (prepare, reason) in cases {
        let mut pair = Pair::new();
        let burst = prepare(&mut pair.a);
        push(&mut pair.a, &burst, true);
        assert_eq!(found(&mut pair)[0].0, Mistake::DpmNotAllowed(reason));
    }
}

#[test]
fn bursts_that_are_cut_short_or_not_flushed() {
    let mut pair = Pair::new();
    let target = pair.b.empty(64);
    let burst = enhanced(&mut pair.a, target, &[0; 64]);
    push(&mut pair.a, &burst[..16], true);
    push(&mut pair.a, &burst, false);
    assert_eq!(
        found(&mut pair),
        [(Mistake::DpmBroken, None), (Mistake::DpmNotFlushed, None)]
    );
}
