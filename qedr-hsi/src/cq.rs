//! Completion queue and completion notification queue entries.

use zerocopy::little_endian::{U16, U32, U64};

/// The kind of queue that a CQE is for (`rdma_cqe_type`). Its two bits leave no
/// room for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[repr(u8)]
pub enum CqeType {
    /// A send queue.
    Requester = 0,
    /// A queue pair's own receive queue.
    Rq = 1,
    /// A shared receive queue.
    Srq = 2,
    /// An XRC shared receive queue.
    XrcSrq = 3,
}

impl CqeType {
    const fn into_bits(self) -> u8 {
        self as u8
    }

    const fn from_bits(bits: u8) -> Self {
        match bits {
            0 => Self::Requester,
            1 => Self::Rq,
            2 => Self::Srq,
            _ => Self::XrcSrq,
        }
    }
}

bits! {
    /// Byte 30 of a CQE.
    pub struct CqeFlags(u8) {
        /// Set in the entries of the first lap of the ring, and flipped on each lap.
        pub toggle: bool,
        /// The kind of queue.
        #[bits(2)]
        pub kind: CqeType,
        /// The message invalidated a key.
        pub invalidate: bool,
        /// The message carried an immediate value.
        pub immediate: bool,
        /// The message was an RDMA write.
        pub rdma_write: bool,
        #[bits(2)]
        __: u8,
    }
}

codes! {
    /// How a send queue's request ended (`rdma_cqe_requester_status_enum`).
    pub struct RequesterStatus {
        /// It succeeded.
        OK = 0,
        /// The peer's response made no sense.
        BAD_RESPONSE = 1,
        /// The message did not fit its buffers.
        LOCAL_LENGTH = 2,
        /// The queue pair could not run it.
        LOCAL_QP_OPERATION = 3,
        /// A local key, range or access right was wrong.
        LOCAL_PROTECTION = 4,
        /// A registration, bind or invalidation failed.
        MEMORY_MANAGEMENT = 5,
        /// The peer found the request invalid.
        REMOTE_INVALID_REQUEST = 6,
        /// A remote key, range or access right was wrong.
        REMOTE_ACCESS = 7,
        /// The peer could not run it.
        REMOTE_OPERATION = 8,
        /// The peer had no receive posted, too many times.
        RNR_RETRY_EXCEEDED = 9,
        /// The peer did not answer, too many times.
        RETRY_EXCEEDED = 10,
        /// The queue pair was in the error state.
        FLUSHED = 11,
        /// The peer's XRC domain or SRQ number was wrong.
        XRC_VIOLATION = 12,
        /// A DIF signature was wrong.
        SIGNATURE = 13,
    }
}

codes! {
    /// How a receive ended (`rdma_cqe_responder_status_enum`).
    pub struct ResponderStatus {
        /// It succeeded.
        OK = 0,
        /// A write with an immediate value lacked access.
        LOCAL_ACCESS = 1,
        /// The message did not fit the buffers.
        LOCAL_LENGTH = 2,
        /// The queue pair could not run it.
        LOCAL_QP_OPERATION = 3,
        /// A local key, range or access right was wrong.
        LOCAL_PROTECTION = 4,
        /// An invalidation failed.
        MEMORY_MANAGEMENT = 5,
        /// The peer's request was invalid.
        REMOTE_INVALID_REQUEST = 6,
        /// The queue pair was in the error state.
        FLUSHED = 7,
    }
}

layout! {
    /// The fields that all CQEs share (`rdma_cqe_common`).
    pub struct Cqe: 32 bytes {
        /// Depends on the type.
        0 => head: [u8; 8],
        /// The value that the host gave when it created the queue pair.
        8 => qp_handle: U64,
        /// Depends on the type.
        16 => body: [u8; 14],
        /// Toggle and type.
        30 => flags: CqeFlags,
        /// A [`RequesterStatus`] or a [`ResponderStatus`].
        31 => status: u8,
    }
}

impl Cqe {
    /// Whether the entry is for a queue of this `kind`, and has no error. It is one comparison.
    #[inline]
    #[doc(hidden)]
    pub const fn is_success_of(&self, kind: CqeType) -> bool {
        const KIND: u8 = CqeFlags::new().with_kind(CqeType::XrcSrq).into_bits();
        let tail = u16::from_le_bytes([self.flags.0, self.status]);
        tail & u16::from_le_bytes([KIND, u8::MAX]) == (kind as u16) << CqeFlags::KIND_OFFSET
    }

    /// The entry as a send queue's.
    #[inline]
    pub fn requester(self) -> RequesterCqe {
        zerocopy::transmute!(self)
    }

    /// The entry as a receive queue's, shared or not.
    #[inline]
    pub fn responder(self) -> ResponderCqe {
        zerocopy::transmute!(self)
    }
}

layout! {
    /// A send queue's CQE (`rdma_cqe_requester`). It finishes every request up
    /// to `sq_consumer`. An error belongs to the last of them, and a flush to all.
    pub struct RequesterCqe: 32 bytes {
        /// Requests finished since the queue started, modulo 2¹⁶.
        0 => sq_consumer: U16,
        /// Unused.
        2 => reserved: [u8; 6],
        /// The value that the host gave when it created the queue pair.
        8 => qp_handle: U64,
        /// Unused.
        16 => reserved_tail: [u8; 14],
        /// Toggle and type.
        30 => flags: CqeFlags,
        /// The outcome.
        31 => status: RequesterStatus,
    }
}

layout! {
    /// A receive's CQE (`rdma_cqe_responder`). It finishes one request, unless
    /// it flushes a queue pair's own receive queue.
    pub struct ResponderCqe: 32 bytes {
        /// The id from the [`SrqHeader`](crate::SrqHeader) of a shared receive.
        0 => srq_id_echo: U64,
        /// The value that the host gave when it created the queue pair.
        8 => qp_handle: U64,
        /// The immediate value as a number, or the invalidated key.
        16 => immediate_or_key: U32,
        /// Bytes in the message.
        20 => length: U32,
        /// The upper half of a 64-bit immediate value, which verbs never sends.
        24 => immediate_high: U32,
        /// In a flush, receives finished modulo 2¹⁶. For XRC, the SRQ's number.
        28 => rq_consumer_or_srq: U16,
        /// Toggle, type, and what the message carried.
        30 => flags: CqeFlags,
        /// The outcome.
        31 => status: ResponderStatus,
    }
}

layout! {
    /// An entry of a completion notification queue (`rdma_cnqe`): an armed CQ
    /// has a new entry.
    pub struct CnqEntry: 8 bytes {
        /// The value that the host gave when it created the CQ.
        0 => cq_handle: U64,
    }
}
