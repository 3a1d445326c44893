//! What the two Rust contenders make their requests from.
//!
//! Addresses, keys and lengths pass through `black_box`, so that the compiler
//! cannot check or build the WQEs ahead of time.

use std::hint::black_box;

use qedr_ring::hsi::limits::MAX_SGES;
use qedr_ring::{Operation, Remote};

use crate::shape::{Opcode, PIECE_STRIDE, Shape};

const PAYLOAD_SIZE: usize = MAX_SGES * PIECE_STRIDE;
static PAYLOAD: [u8; PAYLOAD_SIZE] = [0; PAYLOAD_SIZE];
const REMOTE: Remote = Remote {
    address: 0x1000,
    key: 0x100,
};

/// Where inline pieces become the one slice that the Rust APIs take. It is aligned
/// so that no contender's figure depends on where it happens to lie.
#[repr(align(256))]
pub struct Joined([u8; PAYLOAD_SIZE]);

impl Joined {
    pub const EMPTY: Self = Self([0; _]);
}

#[derive(Clone, Copy)]
pub struct Parts {
    payload: &'static [u8; PAYLOAD_SIZE],
    remote: &'static Remote,
    /// Stands for any immediate value, operand or SRQ number.
    number: u32,
}

impl Parts {
    #[inline(always)]
    pub fn new() -> Self {
        black_box(Self {
            payload: &PAYLOAD,
            remote: &REMOTE,
            number: 1,
        })
    }

    #[inline(always)]
    pub fn operation(self, shape: Shape) -> Operation {
        let (remote, number) = (*self.remote, self.number);
        match shape.opcode {
            Opcode::Write => Operation::write(remote),
            Opcode::WriteWithImmediate => Operation::write_with_immediate(remote, number),
            Opcode::Send => Operation::send(),
            Opcode::SendWithImmediate => Operation::send_with_immediate(number),
            Opcode::Read => Operation::read(remote),
            Opcode::CompareSwap => Operation::compare_swap(remote, number.into(), number.into()),
            Opcode::FetchAdd => Operation::fetch_add(remote, number.into()),
            Opcode::SendWithInvalidate => Operation::send_with_invalidate(number),
        }
    }

    #[inline(always)]
    pub fn srq_number(self, shape: Shape) -> u32 {
        if shape.xrc { self.number } else { 0 }
    }

    #[inline(always)]
    pub fn inline_bytes(self, shape: Shape, Joined(joined): &mut Joined) -> &[u8] {
        if shape.pieces == 1 {
            return &self.payload[..shape.lengths[0].into()];
        }
        let mut end = 0;
        for index in 0..shape.pieces.into() {
            let piece = &self.payload[index * PIECE_STRIDE..][..shape.lengths[index].into()];
            joined[end..][..piece.len()].copy_from_slice(piece);
            end += piece.len();
        }
        &joined[..end]
    }
}
