//! QP 1, whose datagrams pass between the wire and the host.

use std::net::SocketAddr;
use std::time::Duration;

use qedr_model::{Card, Config, Datagram, Faults, Link, Packet, Path, Ram};

const UD_SEND_ONLY: u8 = 0x64;

fn card() -> Card<Ram> {
    Card::new(Config::default(), Ram::new(0, 0))
}

fn datagram(source: &str, destination: &str) -> Datagram {
    let path = Path {
        source: source.parse().unwrap(),
        destination: destination.parse().unwrap(),
    };
    Datagram::new(path, std::array::from_fn(|index| index as u8))
}

#[test]
fn a_datagram_reaches_the_peers_host_or_its_own() {
    let (mut a, mut b) = (card(), card());
    a.send_datagram(datagram("2001:db8::1", "2001:db8::2"));
    a.send_datagram(datagram("192.0.2.1", "192.0.2.1"));
    Link::new().settle(&mut a, &mut b);
    assert_eq!(
        [b.next_datagram(), b.next_datagram()],
        [Some(datagram("2001:db8::2", "2001:db8::1")), None]
    );
    assert_eq!(a.next_datagram(), Some(datagram("192.0.2.1", "192.0.2.1")));
    let sent = &a.counters().sent;
    assert_eq!(
        (sent.with_opcode(UD_SEND_ONLY), sent.packets(), sent.bytes()),
        (2, 2, 560)
    );
}

#[test]
fn datagrams_suffer_faults() {
    let (mut a, mut b, mut faults) = (card(), card(), Faults::default());
    (faults.drop, faults.corrupt) = (0.3, 0.3);
    a.set_faults(&faults).unwrap();
    (0..100).for_each(|_| a.send_datagram(datagram("192.0.2.1", "192.0.2.2")));
    Link::new().settle(&mut a, &mut b);
    let arrived = std::iter::from_fn(|| b.next_datagram()).count() as u64;
    let (dropped, received) = (a.counters().packets_dropped, b.counters());
    assert!(dropped != 0 && received.bad_icrc != 0);
    let damaged = received.bad_icrc + received.malformed;
    assert_eq!(arrived + dropped + damaged, 100);
}

#[test]
fn other_ud_sends_are_malformed() {
    let (mut card, mut good) = (card(), Vec::new());
    let sent = datagram("192.0.2.1", "192.0.2.2");
    card.send_datagram(sent);
    card.step(Duration::ZERO, &mut |packet: &Packet<'_>| {
        good = packet.payload.into();
    });
    let mut accepts = |change: fn(&mut Vec<u8>)| {
        let mut bytes = good.clone();
        change(&mut bytes);
        let (source, here) = (SocketAddr::new(sent.path.source, 1), sent.path.destination);
        let icrc = Packet::new(source, here, &bytes).icrc();
        *bytes.last_chunk_mut().unwrap() = icrc;
        card.receive(&Packet::new(source, here, &bytes));
        card.next_datagram().is_some()
    };
    assert!(accepts(|_| ()));
    assert!(!accepts(|bytes| bytes[7] = 2), "another QP");
    assert!(!accepts(|bytes| bytes[15] = 1), "another Q_Key");
    assert!(!accepts(|bytes| bytes.truncate(276)));
    assert!(!accepts(|bytes| bytes.extend([0; 4])));
    assert_eq!(card.counters().malformed, 4);
}

#[test]
fn a_host_that_takes_none_holds_a_bounded_number() {
    let (mut a, mut b) = (card(), card());
    for _ in 0..2 {
        (0..1030).for_each(|_| a.send_datagram(datagram("192.0.2.1", "192.0.2.2")));
        Link::new().settle(&mut a, &mut b);
    }
    assert_eq!(std::iter::from_fn(|| b.next_datagram()).count(), 1024);
    let overflows = [a, b].map(|card| card.counters().datagrams_overflowed);
    assert_eq!(overflows, [12, 1024]);
}
