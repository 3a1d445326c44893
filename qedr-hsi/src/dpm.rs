//! Direct packet mode: a request pushed through the doorbell page, which saves
//! the card from fetching it.
//!
//! A burst is a [`DpmHeader`] and a body, in ascending 64-bit stores.

use zerocopy::little_endian::{U16, U32};

use crate::WqeFlags;
use crate::macros::field;

/// Bytes of a burst after which the host must flush its write-combining buffer.
pub const DPM_FLUSH_INTERVAL: u32 = 64;
/// Bytes in the longest message that legacy DPM may start.
pub const LEGACY_DPM_MAX_MESSAGE: u32 = 8192;

codes! {
    /// What the body of a burst holds (`db_dpm_type`).
    pub struct DpmMode {
        /// The WQE, with each 8 bytes reversed.
        LEGACY = 0,
        /// A RoCE packet as it is on the wire after the base transport header.
        ENHANCED = 1,
    }
}

impl DpmMode {
    const fn into_bits(self) -> u8 {
        self.0
    }

    const fn from_bits(bits: u8) -> Self {
        Self(bits)
    }
}

codes! {
    /// The base transport header opcodes that enhanced DPM can send.
    pub struct DpmOpcode {
        /// Body: payload.
        SEND_ONLY = 0x04,
        /// Body: immediate value, payload.
        SEND_ONLY_WITH_IMMEDIATE = 0x05,
        /// Body: RDMA extended transport header, payload.
        WRITE_ONLY = 0x0a,
        /// Body: RDMA extended transport header, immediate value, payload.
        WRITE_ONLY_WITH_IMMEDIATE = 0x0b,
        /// Body: key, payload.
        SEND_ONLY_WITH_INVALIDATE = 0x17,
    }
}

impl DpmOpcode {
    const fn into_bits(self) -> u8 {
        self.0
    }

    const fn from_bits(bits: u8) -> Self {
        Self(bits)
    }
}

bits! {
    /// Describes a burst (`db_rdma_dpm_params`). Legacy DPM sets only the first two fields.
    pub struct DpmParameters(u32, repr = U32, from = U32::new, into = U32::get) {
        /// 8-byte words in the burst, the header included.
        #[bits(6)]
        pub words: u8,
        /// What the body holds.
        #[bits(2)]
        pub mode: DpmMode,
        /// The packet's opcode.
        #[bits(8)]
        pub opcode: DpmOpcode,
        /// Bytes in the body.
        #[bits(11)]
        pub body_length: u16,
        __: bool,
        /// The packet's acknowledge-request bit. Older firmware reads it as `signaled`.
        pub acknowledge: bool,
        /// The packet's solicited-event bit.
        pub solicited: bool,
        /// Write a CQE when the request finishes.
        pub signaled: bool,
        /// The connection is iWARP. No host driver sets it.
        pub iwarp: bool,
    }
}

impl DpmParameters {
    #[inline]
    const fn sized(mode: DpmMode, body_length: u32) -> u32 {
        let words = body_length
            .div_ceil(size_of::<u64>() as u32)
            .wrapping_add(1);
        field(words, Self::WORDS_OFFSET, Self::WORDS_BITS)
            | field(mode.0 as u32, Self::MODE_OFFSET, Self::MODE_BITS)
    }

    /// A legacy burst whose WQE has `body_length` bytes.
    #[inline]
    pub const fn legacy(body_length: u32) -> Self {
        Self(U32::new(Self::sized(DpmMode::LEGACY, body_length)))
    }

    /// An enhanced burst of `body_length` bytes, for a WQE that has `flags`.
    #[inline]
    pub const fn enhanced(
        opcode: DpmOpcode,
        body_length: u32,
        flags: WqeFlags,
        acknowledge: bool,
    ) -> Self {
        Self(U32::new(
            Self::sized(DpmMode::ENHANCED, body_length)
                | field(opcode.0 as u32, Self::OPCODE_OFFSET, Self::OPCODE_BITS)
                | field(
                    body_length,
                    Self::BODY_LENGTH_OFFSET,
                    Self::BODY_LENGTH_BITS,
                )
                | (acknowledge as u32) << Self::ACKNOWLEDGE_OFFSET
                | (flags.solicited() as u32) << Self::SOLICITED_OFFSET
                | (flags.signaled() as u32) << Self::SIGNALED_OFFSET,
        ))
    }
}

layout! {
    /// The first word of a burst (`db_rdma_dpm_data`).
    pub struct DpmHeader: 8 bytes {
        /// The send queue's connection id.
        0 => icid: U16,
        /// Requests posted, this one included, modulo 2¹⁶.
        2 => producer: U16,
        /// What follows.
        4 => parameters: DpmParameters,
    }
}
