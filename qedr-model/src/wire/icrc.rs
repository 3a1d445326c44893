//! The invariant CRC, and the IP and UDP headers that it covers.

use core::net::{IpAddr, Ipv6Addr};

use super::{Packet, ROCE_PORT};

pub(super) const SIZE: usize = 4;

pub(super) const IPV4_HEADER: usize = 20;
const IPV6_HEADER: usize = 40;
const UDP_HEADER: usize = 8;
pub(super) const MAX_NETWORK_HEADERS: usize = IPV6_HEADER + UDP_HEADER;

const PROTOCOL_UDP: u8 = 17;
const HOP_LIMIT: u8 = 64;
const IPV4_WITHOUT_OPTIONS: u8 = 0x45;
const IPV6_VERSION: u8 = 0x60;
const DONT_FRAGMENT: u8 = 0x40;
const IPV4_ID_OFFSET: usize = 4;

/// The ICRC starts with ones in the place of InfiniBand's local route header.
const ROUTE_HEADER: usize = 8;
/// The byte of the BTH in which switches mark congestion.
const BTH_VARIANT_BYTE: usize = 4;

/// What to put in the fields that routers change.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Variant {
    /// All ones, as the ICRC sees them.
    Masked,
    /// Ordinary values, and zero checksums.
    Plain,
}

/// Writes the IP and UDP headers of a packet, and returns their size.
#[inline]
pub(super) fn write_network_headers(
    packet: &Packet<'_>,
    variant: Variant,
    out: &mut [u8],
) -> usize {
    let mask = if variant == Variant::Masked {
        u8::MAX
    } else {
        0
    };
    let udp_length = (UDP_HEADER + packet.payload.len()) as u16;
    let mut size = 0;
    let mut put = |bytes: &[u8]| {
        out[size..][..bytes.len()].copy_from_slice(bytes);
        size += bytes.len();
    };
    if let (IpAddr::V4(source), IpAddr::V4(destination)) = (packet.source, packet.destination) {
        put(&[IPV4_WITHOUT_OPTIONS, mask]);
        put(&udp_length.wrapping_add(IPV4_HEADER as u16).to_be_bytes());
        put(&packet.ipv4_id.unwrap_or(0).to_be_bytes());
        put(&[DONT_FRAGMENT, 0, HOP_LIMIT | mask, PROTOCOL_UDP, mask, mask]);
        put(&source.octets());
        put(&destination.octets());
    } else {
        put(&[IPV6_VERSION | mask >> 4, mask, mask, mask]);
        put(&udp_length.to_be_bytes());
        put(&[PROTOCOL_UDP, HOP_LIMIT | mask]);
        put(&as_ipv6(packet.source).octets());
        put(&as_ipv6(packet.destination).octets());
    }
    put(&packet.source_port.to_be_bytes());
    put(&ROCE_PORT.to_be_bytes());
    put(&udp_length.to_be_bytes());
    put(&[mask, mask]);
    size
}

fn as_ipv6(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
}

pub(super) fn is_ipv4(packet: &Packet<'_>) -> bool {
    packet.source.is_ipv4() && packet.destination.is_ipv4()
}

/// The ICRC of a packet whose last four bytes are its place.
pub(super) fn compute(packet: &Packet<'_>) -> u32 {
    // The CRC is fast only on whole blocks. So the masked headers and the odd bytes of the body
    // are laid at the end of one, after zeros, which leave a register of zeros as it is.
    const BLOCK: usize = 128;
    const STRIDE: usize = 16;
    let body = &packet.payload[..packet.payload.len().saturating_sub(SIZE)];
    let (head, rest) = body.split_at(body.len().min(STRIDE + body.len() % STRIDE));
    let network = UDP_HEADER
        + if is_ipv4(packet) {
            IPV4_HEADER
        } else {
            IPV6_HEADER
        };

    let mut block = [0; BLOCK];
    let (before, transport) = block.split_at_mut(BLOCK - head.len());
    transport.copy_from_slice(head);
    if let Some(byte) = transport.get_mut(BTH_VARIANT_BYTE) {
        *byte = u8::MAX;
    }
    let (before, headers) = before.split_at_mut(before.len() - network);
    write_network_headers(packet, Variant::Masked, headers);
    // The usual register of ones would cancel the first half of the route header.
    let start = before.len() - ROUTE_HEADER / 2;
    before[start..].fill(u8::MAX);

    let mut crc = crc32fast::Hasher::new_with_initial(!0);
    crc.update(&block);
    crc.update(rest);
    crc.finalize()
}

/// Checks the ICRC, and returns the IPv4 identification under which it holds.
#[inline]
pub(super) fn verify(packet: &Packet<'_>) -> Option<u16> {
    let (body, found) = packet.payload.split_last_chunk::<SIZE>()?;
    match u32::from_le_bytes(*found) ^ compute(packet) {
        0 => Some(packet.ipv4_id.unwrap_or(0)),
        _ if packet.ipv4_id.is_some() || !is_ipv4(packet) => None,
        difference => {
            // A CRC is linear: the difference is the identification, carried forward through
            // every byte from its own first one. Carry it back.
            let distance = IPV4_HEADER - IPV4_ID_OFFSET + UDP_HEADER + body.len();
            let id = u16::try_from(unshift(difference, u16::try_from(distance).ok()?)).ok()?;
            Some(id.swap_bytes())
        }
    }
}

/// The CRC-32 polynomial. As in the CRC's register, the top bit is the constant term.
const POLYNOMIAL: u32 = 0xedb8_8320;
const ONE: u32 = 1 << 31;

const fn multiply(mut a: u32, mut b: u32) -> u32 {
    let mut product = 0;
    while a != 0 {
        product ^= b * (a / ONE);
        a <<= 1;
        b = (b >> 1) ^ (POLYNOMIAL * (b & 1));
    }
    product
}

/// Entry `n` undoes the shift by 2ⁿ bytes.
const INVERSE_SHIFTS: [u32; u16::BITS as usize] = {
    const INVERSE_OF_X: u32 = POLYNOMIAL << 1 | 1;
    let two_bits = multiply(INVERSE_OF_X, INVERSE_OF_X);
    let four_bits = multiply(two_bits, two_bits);
    let mut table = [multiply(four_bits, four_bits); u16::BITS as usize];
    let mut n = 1;
    while n < table.len() {
        table[n] = multiply(table[n - 1], table[n - 1]);
        n += 1;
    }
    table
};

fn unshift(register: u32, bytes: u16) -> u32 {
    let factors = INVERSE_SHIFTS
        .iter()
        .enumerate()
        .filter(|(n, _)| bytes >> n & 1 == 1);
    factors.fold(register, |register, (_, &factor)| {
        multiply(register, factor)
    })
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;
    use core::net::Ipv4Addr;

    use super::*;
    use crate::MAX_PACKET;

    fn packet(ipv4_id: Option<u16>, payload: &[u8]) -> Packet<'_> {
        let (source, destination) = (Ipv4Addr::new(10, 0, 0, 1), Ipv4Addr::new(10, 0, 0, 2));
        Packet {
            ipv4_id,
            ..Packet::new((source, 49152).into(), destination.into(), payload)
        }
    }

    fn sealed(id: u16, length: usize) -> Vec<u8> {
        let mut payload: Vec<u8> = (0..length).map(|n| (n * 7) as u8).collect();
        let icrc = packet(Some(id), &payload).icrc();
        payload[length - SIZE..].copy_from_slice(&icrc);
        payload
    }

    #[test]
    fn an_unknown_identification_is_solved() {
        for (id, length) in [
            (0, 16),
            (1, 20),
            (0x1234, 84),
            (0xffff, 1040),
            (0x8000, MAX_PACKET),
        ] {
            let payload = sealed(id, length);
            assert_eq!(verify(&packet(None, &payload)), Some(id));
            assert_eq!(verify(&packet(Some(id), &payload)), Some(id));
            assert_eq!(verify(&packet(Some(id ^ 1), &payload)), None);
        }
    }

    /// The corruption fault flips one bit, and must never pass for another identification.
    #[test]
    fn no_flipped_bit_passes_for_an_identification() {
        let nearest = IPV4_HEADER - IPV4_ID_OFFSET + UDP_HEADER;
        for distance in nearest..nearest + MAX_PACKET {
            for bit in 0..u8::BITS {
                assert!(
                    unshift(1 << bit, distance as u16) > u16::MAX.into(),
                    "{distance}.{bit}"
                );
            }
        }
    }
}
