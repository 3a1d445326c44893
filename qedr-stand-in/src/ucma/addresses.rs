//! Which addresses mean this run's card, and which mean a peer.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use qedr_model::ROCE_PORT;
use rustix::io::{Errno, Result};

use crate::errno::require;

/// Whether a program may bind to `address`.
pub fn is_own(address: IpAddr, card: IpAddr) -> bool {
    is_always_own(address, card) || is_on_an_interface(address)
}

/// The address that packets for `address` go to.
pub fn destination(address: IpAddr, card: IpAddr) -> Result<IpAddr> {
    let address = address.to_canonical();
    if is_always_own(address, card) {
        return Ok(card);
    }
    let is_on_interface = is_on_an_interface(address);
    if is_on_interface && !has_a_card(address) {
        return Ok(card);
    }
    // Nothing leaves the machine from a loopback address.
    let is_in_reach = !card.is_loopback() || address.is_loopback() || is_on_interface;
    let is_unicast = !address.is_multicast() && address != Ipv4Addr::BROADCAST;
    let is_routable = is_in_reach && is_unicast && address.is_ipv4() == card.is_ipv4();
    require(is_routable, Errno::NETUNREACH).map(|()| address)
}

/// `address`, or for a wildcard the loopback address of its IP version.
pub fn specific(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        _ => address,
    }
}

pub fn is_localhost(address: IpAddr) -> bool {
    address == Ipv4Addr::LOCALHOST || address == Ipv6Addr::LOCALHOST
}

fn is_always_own(address: IpAddr, card: IpAddr) -> bool {
    let address = specific(address.to_canonical());
    address == card || is_localhost(address)
}

fn is_on_an_interface(address: IpAddr) -> bool {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    interfaces
        .iter()
        .any(|each| each.ip() == address.to_canonical())
}

/// Whether another run has taken one of the machine's addresses. A bind would tell too, but could
/// make a run that is just starting fail.
fn has_a_card(address: IpAddr) -> bool {
    let (table, octets) = match address {
        IpAddr::V4(address) => ("/proc/net/udp", address.octets().to_vec()),
        IpAddr::V6(address) => ("/proc/net/udp6", address.octets().to_vec()),
    };
    // The tables print an address as native 32-bit words.
    let words = octets.as_chunks().0.iter();
    let words = words.map(|&word| format!("{:08X}", u32::from_ne_bytes(word)));
    let socket = format!(": {}:{ROCE_PORT:04X} ", words.collect::<String>());
    std::fs::read_to_string(table).is_ok_and(|table| table.contains(&socket))
}

#[test]
fn a_loopback_card_reaches_itself_and_other_runs_only() {
    let address = |text: &str| text.parse::<IpAddr>().unwrap();
    let card = address("127.64.0.1");
    for own in ["0.0.0.0", "::", "127.0.0.1", "::1", "::ffff:127.64.0.1"] {
        assert_eq!(destination(address(own), card), Ok(card));
    }
    let peer = address("127.64.0.2");
    assert_eq!(destination(peer, card), Ok(peer));
    assert!(!is_own(peer, card));
    for far in ["203.0.113.1", "2001:db8::1", "224.0.0.1", "255.255.255.255"] {
        assert_eq!(destination(address(far), card), Err(Errno::NETUNREACH));
    }
}

#[test]
fn an_address_has_a_card_while_its_port_is_taken() {
    // No run chooses an address in 127.128.0.0/10.
    let address = Ipv4Addr::from_bits(0x7f80_0000 + std::process::id());
    let socket = std::net::UdpSocket::bind((address, ROCE_PORT)).unwrap();
    assert!(has_a_card(address.into()));
    drop(socket);
    assert!(!has_a_card(address.into()));
}
