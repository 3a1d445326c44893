//! Where each field of the host interface lies, after Linux's `qedr_hsi_rdma.h` and
//! `common_hsi.h`. The decoder and the explainer both read these tables.

/// The size of a ring's page.
pub(crate) const PAGE: u32 = 4096;
/// The size of a work queue's element.
pub(crate) const ELEMENT: usize = 16;
/// The most SGEs in a WQE.
pub(crate) const MAX_SGES: usize = 4;
/// The most inline bytes in a WQE.
pub(crate) const MAX_INLINE: usize = 256;
/// The most bytes in a message.
pub(crate) const MAX_MESSAGE: u64 = 1 << 31;
/// The size of an atomic's operand.
pub(crate) const ATOMIC_SIZE: usize = 8;
/// Inline data and legacy DPM bursts are reversed in words of this size.
pub(crate) const WORD: usize = 8;

/// A run of at most 64 bits in a little-endian structure.
#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub name: &'static str,
    pub byte: usize,
    pub shift: u32,
    pub width: u32,
}

impl Field {
    const fn bytes(name: &'static str, byte: usize, count: u32) -> Self {
        Self::bits(name, byte, 0, count * u8::BITS)
    }

    const fn bits(name: &'static str, byte: usize, shift: u32, width: u32) -> Self {
        Self {
            name,
            byte,
            shift,
            width,
        }
    }

    const fn flag(name: &'static str, byte: usize, bit: u32) -> Self {
        Self::bits(name, byte, bit, 1)
    }

    const fn span(self) -> usize {
        (self.shift + self.width).div_ceil(u8::BITS) as usize
    }

    const fn mask(self) -> u64 {
        u64::MAX >> (u64::BITS - self.width)
    }

    #[inline(always)]
    pub fn get(self, structure: &[u8]) -> u64 {
        let mut word = [0; WORD];
        word[..self.span()].copy_from_slice(&structure[self.byte..][..self.span()]);
        u64::from_le_bytes(word) >> self.shift & self.mask()
    }

    #[inline(always)]
    pub fn is_set(self, structure: &[u8]) -> bool {
        self.get(structure) != 0
    }

    /// Fills in a field that is still zero.
    #[inline(always)]
    pub fn put(self, structure: &mut [u8], value: impl Into<u64>) {
        let word = ((value.into() & self.mask()) << self.shift).to_le_bytes();
        for (byte, bits) in structure[self.byte..][..self.span()].iter_mut().zip(word) {
            *byte |= bits;
        }
    }
}

/// Undoes, or applies, the reversal of each 8 bytes.
pub(crate) fn reverse_words(bytes: &mut [u8]) {
    for word in bytes.as_chunks_mut::<WORD>().0 {
        word.reverse();
    }
}

/// A send queue's WQE.
pub(crate) mod send {
    use super::Field;

    pub const IMMEDIATE: Field = Field::bytes("immediate", 0, 4);
    pub const INVALIDATE_KEY: Field = Field::bytes("key to invalidate", 0, 4);
    pub const LENGTH: Field = Field::bytes("length", 4, 4);
    pub const XRC_SRQ: Field = Field::bytes("XRC SRQ", 8, 4);
    pub const TYPE: Field = Field::bytes("type", 12, 1);
    pub const SIGNALED: Field = Field::flag("signaled", 13, 0);
    pub const READ_FENCE: Field = Field::flag("read fence", 13, 1);
    pub const INVALIDATE_FENCE: Field = Field::flag("invalidate fence", 13, 2);
    pub const SOLICITED: Field = Field::flag("solicited", 13, 3);
    pub const INLINE: Field = Field::flag("inline", 13, 4);
    pub const READ_INVALIDATE: Field = Field::flag("invalidate after read", 13, 6);
    pub const SIZE: Field = Field::bytes("size in elements", 14, 1);
    pub const PREVIOUS_SIZE: Field = Field::bytes("previous size", 15, 1);

    pub const REMOTE_ADDRESS: Field = Field::bytes("remote address", 16, 8);
    pub const REMOTE_KEY: Field = Field::bytes("remote key", 24, 4);
    pub const COMPARE: Field = Field::bytes("compare", 32, 8);
    pub const SWAP_OR_ADD: Field = Field::bytes("swap or add", 40, 8);

    pub const REGION_IOVA: Field = Field::bytes("region address", 0, 8);
    pub const REGION_KEY: Field = Field::bytes("region key", 8, 4);
    pub const PAGE_SIZE_LOG: Field = Field::bits("log2 of page size in 4 KiB", 16, 0, 5);
    pub const ZERO_BASED: Field = Field::flag("zero-based", 16, 5);
    pub const REMOTE_READ: Field = Field::flag("remote read", 17, 0);
    pub const REMOTE_WRITE: Field = Field::flag("remote write", 17, 1);
    pub const REMOTE_ATOMIC: Field = Field::flag("remote atomic", 17, 2);
    pub const LOCAL_READ: Field = Field::flag("local read", 17, 3);
    pub const LOCAL_WRITE: Field = Field::flag("local write", 17, 4);
    pub const REGION_LENGTH_HIGH: Field = Field::bytes("region length, high", 19, 1);
    pub const REGION_LENGTH_LOW: Field = Field::bytes("region length, low", 20, 4);
    pub const PAGE_LIST: Field = Field::bytes("page list", 24, 8);
}

/// The three fields of a scatter-gather element, which each kind of queue places differently.
pub(crate) struct SgeLayout {
    pub address: Field,
    pub length: Field,
    pub key: Field,
}

pub(crate) const SEND_SGE: SgeLayout = SgeLayout {
    length: Field::bytes("SGE length", 0, 4),
    address: Field::bytes("SGE address", 4, 8),
    key: Field::bytes("SGE key", 12, 4),
};

pub(crate) const SHARED_SGE: SgeLayout = SgeLayout {
    address: Field::bytes("SGE address", 0, 8),
    length: Field::bytes("SGE length", 8, 4),
    key: Field::bytes("SGE key", 12, 4),
};

pub(crate) const RECEIVE_SGE: SgeLayout = SgeLayout {
    key: Field::bits("SGE key", 12, 0, 26),
    ..SHARED_SGE
};

/// The number of SGEs, in the first element of a receive queue's WQE.
pub(crate) const RECEIVE_SGE_COUNT: Field = Field::bits("SGE count", 12, 26, 3);

/// The header element of a shared receive queue's WQE.
pub(crate) mod shared {
    use super::Field;

    pub const ID: Field = Field::bytes("request id", 0, 8);
    pub const SGE_COUNT: Field = Field::bytes("SGE count", 8, 1);
}

/// A completion queue's entry.
pub(crate) mod cqe {
    use super::Field;

    pub const SIZE: usize = 32;

    pub const SQ_CONSUMER: Field = Field::bytes("send WQEs finished", 0, 2);
    pub const SRQ_REQUEST_ID: Field = Field::bytes("SRQ request id", 0, 8);
    pub const QP_HANDLE: Field = Field::bytes("QP handle", 8, 8);
    pub const IMMEDIATE_OR_KEY: Field = Field::bytes("immediate or invalidated key", 16, 4);
    pub const LENGTH: Field = Field::bytes("length", 20, 4);
    pub const RQ_CONSUMER: Field = Field::bytes("receive WQEs finished", 28, 2);
    pub const SRQ_ID: Field = Field::bytes("SRQ id", 28, 2);
    pub const TOGGLE: Field = Field::flag("toggle", 30, 0);
    pub const TYPE: Field = Field::bits("type", 30, 1, 2);
    pub const INVALIDATED: Field = Field::flag("with invalidate", 30, 3);
    pub const WITH_IMMEDIATE: Field = Field::flag("with immediate", 30, 4);
    pub const RDMA_WRITE: Field = Field::flag("RDMA write", 30, 5);
    pub const STATUS: Field = Field::bytes("status", 31, 1);

    pub const TYPE_REQUESTER: u8 = 0;
    pub const TYPE_RQ: u8 = 1;
    pub const TYPE_SRQ: u8 = 2;
    pub const TYPE_XRC_SRQ: u8 = 3;
}

/// The doorbells, and the header of a DPM burst.
pub(crate) mod doorbell {
    use super::Field;

    pub const SEND_OFFSET: usize = 0x210;
    pub const RECEIVE_OFFSET: usize = 0x2c8;
    pub const IWARP_RECEIVE_OFFSET: usize = 0x2d8;
    /// iWARP's second receive doorbell, which has this value in place of a producer.
    pub const IWARP_FLAGS_OFFSET: usize = 0x358;
    pub const IWARP_POST_RQ: u16 = 2;
    pub const CQ_OFFSET: usize = 0x260;
    /// A DPM burst lies below this offset.
    pub const DPM_END: usize = 0x200;

    pub const ICID: Field = Field::bytes("icid", 0, 2);
    pub const PRODUCER: Field = Field::bytes("WQEs posted", 2, 2);

    pub const ARM_SOLICITED: Field = Field::flag("arm for solicited", 2, 3);
    pub const ARM_ANY: Field = Field::flag("arm for any", 2, 4);
    pub const COMMAND: Field = Field::bits("command", 3, 0, 2);
    pub const CONSUMER: Field = Field::bytes("CQEs consumed", 4, 4);

    pub const COMMAND_SET: u64 = 1;
    pub const COMMAND_ADD: u64 = 2;
    pub const COMMAND_MAX: u64 = 3;

    pub const DPM_WORDS: Field = Field::bits("size in words", 4, 0, 6);
    pub const DPM_MODE: Field = Field::bits("mode", 4, 6, 2);
    pub const DPM_OPCODE: Field = Field::bytes("BTH opcode", 5, 1);
    pub const DPM_LENGTH: Field = Field::bits("body length", 6, 0, 11);
    pub const DPM_ACK_REQUEST: Field = Field::flag("acknowledge request", 7, 4);
    pub const DPM_SOLICITED: Field = Field::flag("solicited", 7, 5);
    pub const DPM_SIGNALED: Field = Field::flag("signaled", 7, 6);

    pub const MODE_LEGACY: u64 = 0;
    pub const MODE_ENHANCED: u64 = 1;
}
