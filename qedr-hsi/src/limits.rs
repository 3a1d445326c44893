//! Sizes and limits that are built into the firmware.

/// Bytes in a page of a ring, whatever the host's page size.
pub const PAGE_SIZE: usize = 4096;
/// Bytes in an element of a send, receive or shared receive queue.
pub const ELEMENT_SIZE: usize = 16;
/// Bytes in an entry of a completion queue.
pub const CQE_SIZE: usize = 32;

/// Scatter-gather entries in one request, on any queue.
pub const MAX_SGES: usize = 4;
/// Bytes in one message.
pub const MAX_MESSAGE_SIZE: u32 = 1 << 31;
/// Bytes that an atomic operation reads and writes.
pub const ATOMIC_SIZE: u32 = 8;
/// Inline bytes in one RoCE request.
pub const ROCE_MAX_INLINE: usize = 256;
/// Inline bytes in one iWARP request.
pub const IWARP_MAX_INLINE: usize = 128;
/// Elements in the longest send WQE: two of header, and a full inline payload.
pub const MAX_WQE_ELEMENTS: usize = 2 + ROCE_MAX_INLINE / ELEMENT_SIZE;

/// Requests that one work queue holds. The counters are 16 bits wide, and
/// must tell ahead from behind.
pub const MAX_QUEUE_DEPTH: u32 = 32_767;
/// Completions that one completion queue holds.
pub const MAX_CQ_DEPTH: u32 = 8_388_480;
/// Pages in an iWARP send queue.
pub const IWARP_MAX_SQ_PAGES: u32 = 1536;
/// Pages in an iWARP receive queue.
pub const IWARP_MAX_RQ_PAGES: u32 = 512;

/// The highest key that fits a receive queue's SGE.
pub const MAX_RQ_KEY: u32 = (1 << 26) - 1;
/// The local key under which a privileged QP uses bus addresses as they are.
pub const RESERVED_LOCAL_KEY: u32 = 0;

/// RoCE queue pairs on a card.
pub const ROCE_MAX_QPS: u32 = 32 * 1024;
/// iWARP queue pairs on a card.
pub const IWARP_MAX_QPS: u32 = 64 * 1024;
/// Completion queues on a card.
pub const MAX_CQS: u32 = 64 * 1024;
/// Shared receive queues on a card.
pub const MAX_SRQS: u32 = 32 * 1024;
/// Protection domains on a card.
pub const MAX_PDS: u32 = 64 * 1024;
/// Memory regions and windows on a card.
pub const MAX_KEYS: u32 = 128 * 1024 - 1;
