//! Send queue elements that move data.
//!
//! | Request | Elements |
//! |---|---|
//! | Send | [`WqeHeader`], zeros, payload |
//! | Write, read | [`WqeHeader`], [`RemoteElement`], payload |
//! | Atomic | [`WqeHeader`], [`RemoteElement`], [`AtomicOperands`], one [`SqSge`] |
//!
//! A payload is either [`SqSge`]s, or inline data with each 8 bytes reversed.

use zerocopy::little_endian::{U32, U64};

codes! {
    /// What a send queue WQE asks for (`rdma_sq_req_type`).
    pub struct WqeType {
        /// Send.
        SEND = 0,
        /// Send with an immediate value.
        SEND_WITH_IMMEDIATE = 1,
        /// Send that invalidates one of the peer's keys.
        SEND_WITH_INVALIDATE = 2,
        /// RDMA write.
        WRITE = 3,
        /// RDMA write with an immediate value.
        WRITE_WITH_IMMEDIATE = 4,
        /// RDMA read.
        READ = 5,
        /// Atomic compare-and-swap.
        COMPARE_SWAP = 6,
        /// Atomic fetch-and-add.
        FETCH_ADD = 7,
        /// Invalidation of a local key.
        LOCAL_INVALIDATE = 8,
        /// Fast registration of a memory region.
        FAST_REGISTER = 9,
        /// Binding of a memory window.
        BIND = 10,
    }
}

bits! {
    /// The flags of a send queue WQE.
    pub struct WqeFlags(u8) {
        /// Write a CQE when the request finishes.
        pub signaled: bool,
        /// Start only when earlier reads and atomics have finished.
        pub read_fence: bool,
        /// Start only when earlier invalidations have finished.
        pub invalidate_fence: bool,
        /// Ask the peer for a solicited event.
        pub solicited: bool,
        /// The payload is in the WQE.
        pub inline: bool,
        /// Host memory holds T10 DIF protection data.
        pub dif_on_host: bool,
        /// A read invalidates its local key when it finishes.
        pub read_invalidate: bool,
        __: bool,
    }
}

impl WqeFlags {
    /// No flag.
    pub const NONE: Self = Self::new();
    /// Only [`signaled`](Self::signaled).
    pub const SIGNALED: Self = Self::new().with_signaled(true);
    /// Only [`read_fence`](Self::read_fence).
    pub const READ_FENCE: Self = Self::new().with_read_fence(true);
    /// Only [`solicited`](Self::solicited).
    pub const SOLICITED: Self = Self::new().with_solicited(true);
    /// Only [`inline`](Self::inline).
    pub const INLINE: Self = Self::new().with_inline(true);

    /// These flags, with those of `which` turned on or off.
    #[inline]
    #[must_use]
    pub const fn with(self, which: Self, on: bool) -> Self {
        Self(self.0 & !which.0 | if on { which.0 } else { 0 })
    }
}

layout! {
    /// The last four bytes of the first element of every send queue WQE
    /// (`rdma_sq_common_wqe`).
    pub struct WqeControl: 4 bytes {
        /// The request.
        0 => kind: WqeType,
        /// Its flags.
        1 => flags: WqeFlags,
        /// Elements in this WQE.
        2 => size: u8,
        /// Elements in the WQE before it, by which firmware steps back to retransmit.
        3 => previous_size: u8,
    }
}

layout! {
    /// The first element of a send, write, read or atomic (`rdma_sq_send_wqe_1st`).
    pub struct WqeHeader: 16 bytes {
        /// The immediate value as a number, or the key to invalidate.
        0 => immediate_or_key: U32,
        /// Bytes in the message. Firmware ignores it in an atomic.
        4 => length: U32,
        /// The peer's shared receive queue, on an XRC queue pair.
        8 => xrc_srq: U32,
        /// Type, flags and sizes.
        12 => control: WqeControl,
    }
}

layout! {
    /// The second element of a write, read or atomic (`rdma_sq_rdma_wqe_2nd`).
    pub struct RemoteElement: 16 bytes {
        /// The address in the peer's region.
        0 => address: U64,
        /// The region's remote key.
        8 => key: U32,
        /// T10 DIF settings of a write or read.
        12 => dif: crate::DifSegment,
        /// Zero.
        13 => reserved: [u8; 3],
    }
}

layout! {
    /// The third element of an atomic (`rdma_sq_atomic_wqe_3rd`).
    pub struct AtomicOperands: 16 bytes {
        /// The value to compare with. Fetch-and-add ignores it.
        0 => compare: U64,
        /// The value to swap in, or to add.
        8 => swap_or_add: U64,
    }
}

layout! {
    /// A scatter-gather entry on a send queue (`rdma_sq_sge`).
    pub struct SqSge: 16 bytes {
        /// Bytes in the buffer.
        0 => length: U32,
        /// The buffer's address in its region.
        4 => address: U64,
        /// The region's local key.
        12 => key: U32,
    }
}
