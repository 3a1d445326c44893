//! Receive queue and shared receive queue elements.
//!
//! A receive is one to four [`RqSge`]s. A shared receive is an [`SrqHeader`],
//! then up to four [`SrqSge`]s.

use zerocopy::little_endian::{U32, U64};

use crate::macros::field;

bits! {
    /// The last word of an [`RqSge`].
    pub struct RqSgeFlags(u32, repr = U32, from = U32::new, into = U32::get) {
        /// The region's local key.
        #[bits(26)]
        pub key: u32,
        /// SGEs in the request, in its first element; zero in the others.
        #[bits(3)]
        pub sge_count: u8,
        /// Further key bits on newer firmware. No host driver sets them.
        #[bits(3)]
        pub key_high: u8,
    }
}

impl RqSgeFlags {
    /// The word for a key and a count, each cut to its width.
    #[inline]
    pub const fn of(key: u32, sge_count: u8) -> Self {
        let key = field(key, Self::KEY_OFFSET, Self::KEY_BITS);
        Self(U32::new(
            key | field(
                sge_count as u32,
                Self::SGE_COUNT_OFFSET,
                Self::SGE_COUNT_BITS,
            ),
        ))
    }
}

layout! {
    /// A scatter-gather entry on a receive queue (`rdma_rq_sge`).
    pub struct RqSge: 16 bytes {
        /// The buffer's address in its region.
        0 => address: U64,
        /// Bytes in the buffer.
        8 => length: U32,
        /// The key and the count.
        12 => flags: RqSgeFlags,
    }
}

layout! {
    /// The first element of a shared receive (`rdma_srq_wqe_header`).
    pub struct SrqHeader: 16 bytes {
        /// Any value; firmware hands it back in the CQE.
        0 => id: U64,
        /// SGEs that follow.
        8 => sge_count: u8,
        /// Zero.
        9 => reserved: [u8; 7],
    }
}

layout! {
    /// A scatter-gather entry on a shared receive queue (`rdma_srq_sge`).
    pub struct SrqSge: 16 bytes {
        /// The buffer's address in its region.
        0 => address: U64,
        /// Bytes in the buffer.
        8 => length: U32,
        /// The region's local key.
        12 => key: U32,
    }
}

layout! {
    /// The counters that firmware reads from host memory in place of a shared
    /// receive queue's doorbell (`rdma_srq_producers`).
    pub struct SrqProducers: 8 bytes {
        /// Elements written, headers included.
        0 => elements: U32,
        /// Requests written.
        4 => requests: U32,
    }
}
