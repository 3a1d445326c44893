//! Fields that are not whole integers. Their constructors cut values to size, and so cannot panic.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// A QP number or a PSN.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(transparent)]
pub(crate) struct U24([u8; 3]);

impl U24 {
    pub(crate) const MAX: u32 = 0xff_ffff;

    pub(crate) const fn new(value: u32) -> Self {
        let [_, low @ ..] = value.to_be_bytes();
        Self(low)
    }

    pub(crate) const fn get(self) -> u32 {
        let [high, middle, low] = self.0;
        u32::from_be_bytes([0, high, middle, low])
    }
}

/// A byte of three fields, from the top bit down: `A` bits, `B` bits, and the rest.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(transparent)]
pub(crate) struct Packed<const A: u32, const B: u32>(u8);

impl<const A: u32, const B: u32> Packed<A, B> {
    const C: u32 = u8::BITS - A - B;
    const B_MASK: u8 = (1 << B) - 1;
    const C_MASK: u8 = (1 << Self::C) - 1;

    pub(crate) const fn new(a: u8, b: u8, c: u8) -> Self {
        Self(a << (B + Self::C) | (b & Self::B_MASK) << Self::C | c & Self::C_MASK)
    }

    pub(crate) const fn get(self) -> [u8; 3] {
        [
            self.0 >> (B + Self::C),
            self.0 >> Self::C & Self::B_MASK,
            self.0 & Self::C_MASK,
        ]
    }
}

/// A field in the top `BITS` of a byte whose other bits are reserved.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(transparent)]
pub(crate) struct Top<const BITS: u32>(u8);

impl<const BITS: u32> Top<BITS> {
    pub(crate) const fn new(value: u8) -> Self {
        Self(value << (u8::BITS - BITS))
    }

    pub(crate) const fn get(self) -> u8 {
        self.0 >> (u8::BITS - BITS)
    }
}

/// An IP address. An IPv4 one takes the last four bytes.
#[derive(Clone, Copy, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(transparent)]
pub(crate) struct Address([u8; 16]);

impl Address {
    /// In a GID, IPv4 follows `::ffff`.
    pub(crate) const fn gid(address: IpAddr) -> Self {
        Self(match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        })
    }

    /// In a request's IP header, it follows zeros.
    pub(crate) const fn plain(address: IpAddr) -> Self {
        Self(match address {
            IpAddr::V4(address) => address.to_ipv6_compatible().octets(),
            IpAddr::V6(address) => address.octets(),
        })
    }

    pub(crate) fn of_version(self, version: u8) -> Option<IpAddr> {
        let [.., a, b, c, d] = self.0;
        match version {
            4 => Some(Ipv4Addr::new(a, b, c, d).into()),
            6 => Some(Ipv6Addr::from(self.0).into()),
            _ => None,
        }
    }
}
