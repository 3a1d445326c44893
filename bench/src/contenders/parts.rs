//! What the two Rust contenders make their requests from.
//!
//! Addresses, keys and lengths pass through `black_box`, so that the compiler
//! cannot check or build the WQEs ahead of time.

use std::hint::black_box;

use qedr_ring::hsi::limits::MAX_SGES;
use qedr_ring::{Operation, Remote};

use crate::shape::{Opcode, PIECE_STRIDE, Shape};

pub const PAYLOAD_SIZE: usize = MAX_SGES * PIECE_STRIDE;
static PAYLOAD: [u8; PAYLOAD_SIZE] = [0; PAYLOAD_SIZE];
const REMOTE: Remote = Remote {
    address: 0x1000,
    key: 0x100,
};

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
    pub fn piece(self, shape: Shape, index: usize) -> &'static [u8] {
        &self.payload[index * PIECE_STRIDE..][..shape.lengths[index].into()]
    }
}
