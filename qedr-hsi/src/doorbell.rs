//! Words that the host stores to the doorbell page.

use zerocopy::little_endian::{U16, U32};

/// Byte offsets in the doorbell page. Under Linux the kernel reports them.
pub mod doorbell_offset {
    /// The start of a direct packet mode burst.
    pub const DPM: u32 = 0;
    /// A send queue's [`QueueDoorbell`](super::QueueDoorbell).
    pub const SQ: u32 = 0x210;
    /// A [`CqDoorbell`](super::CqDoorbell).
    pub const CQ: u32 = 0x260;
    /// A RoCE receive queue's [`QueueDoorbell`](super::QueueDoorbell).
    pub const ROCE_RQ: u32 = 0x2c8;
    /// An iWARP receive queue's [`QueueDoorbell`](super::QueueDoorbell).
    pub const IWARP_RQ: u32 = 0x2d8;
    /// The [`FlagsDoorbell`](super::FlagsDoorbell) that follows an iWARP receive queue's.
    pub const IWARP_RQ_FLAGS: u32 = 0x358;
}

layout! {
    /// A send or receive queue's doorbell (`rdma_pwm_val16_data`): one 32-bit store.
    pub struct QueueDoorbell: 4 bytes {
        /// The queue's connection id.
        0 => icid: U16,
        /// Requests posted since the queue started, modulo 2¹⁶.
        2 => producer: U16,
    }
}

layout! {
    /// A doorbell that only raises flags (`rdma_pwm_flags_data`): one 32-bit store.
    pub struct FlagsDoorbell: 4 bytes {
        /// The queue's connection id.
        0 => icid: U16,
        /// The flags to raise.
        2 => flags: u8,
        /// Zero.
        3 => reserved: u8,
    }
}

impl FlagsDoorbell {
    /// Tells iWARP firmware that receives were posted.
    pub const IWARP_POST_RQ: u8 = 1 << 1;
}

bits! {
    /// Which completions raise an event.
    pub struct ArmFlags(u8) {
        #[bits(3)]
        __: u8,
        /// The next solicited receive, or error.
        pub solicited: bool,
        /// The next completion of any kind.
        pub any: bool,
        #[bits(3)]
        __: u8,
    }
}

/// How the card merges a doorbell's value with the one it holds (`db_agg_cmd_sel`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[repr(u8)]
pub enum Aggregation {
    /// Keep the old value.
    Keep = 0,
    /// Take the new value. User programs use this.
    Set = 1,
    /// Add the two.
    Add = 2,
    /// Take the greater. Linux's in-kernel queues use this.
    Max = 3,
}

impl Aggregation {
    const fn into_bits(self) -> u8 {
        self as u8
    }

    const fn from_bits(bits: u8) -> Self {
        match bits {
            0 => Self::Keep,
            1 => Self::Set,
            2 => Self::Add,
            _ => Self::Max,
        }
    }
}

bits! {
    /// The command byte of a [`CqDoorbell`].
    pub struct CqCommand(u8) {
        /// How to merge the consumer.
        #[bits(2)]
        pub aggregation: Aggregation,
        /// Bypass the queue manager. No host driver sets it.
        pub bypass: bool,
        /// The connection is iWARP. No host driver sets it.
        pub iwarp: bool,
        /// Only 16 bits of the value count. No host driver sets it.
        pub narrow_value: bool,
        #[bits(3)]
        __: u8,
    }
}

layout! {
    /// A completion queue's doorbell (`rdma_pwm_val32_data`): one 64-bit store.
    pub struct CqDoorbell: 8 bytes {
        /// The queue's connection id.
        0 => icid: U16,
        /// Repeated in each doorbell until the event arrives.
        2 => arm: ArmFlags,
        /// What to do with `consumed`.
        3 => command: CqCommand,
        /// Entries consumed since the queue started, modulo 2³².
        4 => consumed: U32,
    }
}
