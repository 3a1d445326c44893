//! The terms of a connection, and their ranges, which every adapter checks.

use core::fmt::{self, Display, Formatter};

/// The most payload bytes in a packet. The numbers are those of `enum ibv_mtu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[doc(alias = "ibv_mtu", alias = "path_mtu")]
#[repr(u8)]
pub enum Mtu {
    /// 256 bytes.
    Bytes256 = 1,
    /// 512 bytes.
    Bytes512 = 2,
    /// 1,024 bytes.
    Bytes1024 = 3,
    /// 2,048 bytes.
    Bytes2048 = 4,
    /// 4,096 bytes.
    Bytes4096 = 5,
}

impl Mtu {
    const ALL: [Self; 5] = [
        Self::Bytes256,
        Self::Bytes512,
        Self::Bytes1024,
        Self::Bytes2048,
        Self::Bytes4096,
    ];

    /// The size as a number.
    pub const fn bytes(self) -> usize {
        128usize.wrapping_shl(self as u32)
    }

    /// The MTU of this size, if there is one.
    pub fn from_bytes(bytes: usize) -> Option<Self> {
        Self::ALL.into_iter().find(|mtu| mtu.bytes() == bytes)
    }

    /// The MTU that has this number in verbs, if there is one.
    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|&mtu| mtu as u8 == code)
    }
}

/// One number of a connection, with its limit. The card's core driver would cut a
/// larger one short in silence, so an adapter [checks](Self::check) them first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
pub struct Term {
    name: &'static str,
    value: u32,
    limit: u32,
}

impl Term {
    /// Queue pair numbers and packet sequence numbers have 24 bits.
    pub const MAX_NUMBER: u32 = (1 << 24) - 1;
    /// Retry counts have 3 bits. After an RNR, this many means for ever.
    pub const MAX_RETRY_COUNT: u8 = 7;
    /// InfiniBand's code for 0.64 ms.
    pub const DEFAULT_MIN_RNR_TIMER: u8 = 12;
    /// As in Linux's IP.
    pub const DEFAULT_HOP_LIMIT: u8 = 64;

    /// A `value` that may be at most `limit`.
    pub const fn new(name: &'static str, value: u32, limit: u32) -> Self {
        Self { name, value, limit }
    }

    /// A queue pair number, or a packet sequence number.
    pub const fn number(name: &'static str, value: u32) -> Self {
        Self::new(name, value, Self::MAX_NUMBER)
    }

    /// A retry count.
    pub const fn retries(name: &'static str, value: u8) -> Self {
        Self::new(name, value as u32, Self::MAX_RETRY_COUNT as u32)
    }

    /// InfiniBand's code for a time, which has 5 bits.
    pub const fn timer(name: &'static str, value: u8) -> Self {
        Self::new(name, value as u32, 31)
    }

    /// Fails with the first of `terms` that is past its limit.
    pub fn check(terms: &[Self]) -> Result<(), Self> {
        let excess = terms.iter().find(|term| term.value > term.limit);
        excess.map_or(Ok(()), |&term| Err(term))
    }

    /// What the adapter calls it.
    pub const fn name(self) -> &'static str {
        self.name
    }

    /// What it was given as.
    pub const fn value(self) -> u32 {
        self.value
    }
}

impl Display for Term {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { name, value, limit } = self;
        write!(f, "{name} is {value}, and the limit is {limit}")
    }
}
