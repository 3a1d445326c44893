//! Captures in the pcap format, which Wireshark and tcpdump read.
//!
//! A file is [`file_header`], then what [`append`] gives for each packet. The Ethernet, IP and UDP
//! headers are made up from the packet's addresses.

use alloc::vec::Vec;
use core::net::IpAddr;
use core::time::Duration;

use super::Packet;
use super::icrc::{self, IPV4_HEADER, MAX_NETWORK_HEADERS, Variant};

const MAGIC_FOR_NANOSECONDS: u32 = 0xa1b2_3c4d;
const VERSION_2_4: u32 = 4 << 16 | 2;
const MAX_FRAME: u32 = 256 << 10;
const LINK_ETHERNET: u32 = 1;

const ETHERNET_HEADER: usize = 14;
const ETHERTYPE_IPV4: u16 = 0x0800;
const ETHERTYPE_IPV6: u16 = 0x86dd;
const LOCAL_MAC_PREFIX: [u8; 2] = [0x02, 0];
const IPV4_CHECKSUM_OFFSET: usize = 10;

/// The bytes that start a capture file.
pub fn file_header() -> [u8; 24] {
    let words = [
        MAGIC_FOR_NANOSECONDS,
        VERSION_2_4,
        0,
        0,
        MAX_FRAME,
        LINK_ETHERNET,
    ];
    let mut header = [0; 24];
    header.copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
    header
}

/// Appends the record of one packet. Readers take `time` to count from 1970.
pub fn append(out: &mut Vec<u8>, time: Duration, packet: &Packet<'_>) {
    let packet = Packet {
        ipv4_id: packet.ipv4_id.or_else(|| icrc::verify(packet)),
        ..*packet
    };
    let mut headers = [0; MAX_NETWORK_HEADERS];
    let size = icrc::write_network_headers(&packet, Variant::Plain, &mut headers);
    let ethertype = if icrc::is_ipv4(&packet) {
        let checksum = internet_checksum(&headers[..IPV4_HEADER]).to_be_bytes();
        headers[IPV4_CHECKSUM_OFFSET..][..checksum.len()].copy_from_slice(&checksum);
        ETHERTYPE_IPV4
    } else {
        ETHERTYPE_IPV6
    };

    let frame = (ETHERNET_HEADER + size + packet.payload.len()) as u32;
    let record = [time.as_secs() as u32, time.subsec_nanos(), frame, frame];
    out.extend(record.map(u32::to_le_bytes).as_flattened());
    for address in [packet.destination, packet.source] {
        let low_bits = match address {
            IpAddr::V4(address) => address.to_bits(),
            IpAddr::V6(address) => address.to_bits() as u32,
        };
        out.extend(LOCAL_MAC_PREFIX);
        out.extend(low_bits.to_be_bytes());
    }
    out.extend(ethertype.to_be_bytes());
    out.extend(&headers[..size]);
    out.extend(packet.payload);
}

fn internet_checksum(header: &[u8]) -> u16 {
    !header.as_chunks().0.iter().fold(0, |sum: u16, word| {
        let (sum, carry) = sum.overflowing_add(u16::from_be_bytes(*word));
        sum + u16::from(carry)
    })
}
