//! A packet as the card's host sees it, and where packets go.

use core::net::{IpAddr, SocketAddr};

use super::{MAX_HEADERS, icrc};

/// The UDP port that RoCEv2 packets go to.
pub const ROCE_PORT: u16 = 4791;

/// No packet's UDP payload is larger than this.
pub const MAX_PACKET: usize = MAX_HEADERS + MAX_MTU + icrc::SIZE;

pub(crate) const MIN_MTU: usize = 256;
pub(crate) const MAX_MTU: usize = 4096;

/// Sequence numbers and QP numbers have 24 bits on the wire.
pub(crate) const PSN_MASK: u32 = 0xff_ffff;

/// A UDP datagram to port 4791.
///
/// The ICRC covers the IP header, so an IPv4 packet must travel without options and with the
/// don't-fragment flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Packet<'a> {
    /// The sender's address.
    pub source: IpAddr,
    /// The receiver's address.
    pub destination: IpAddr,
    /// The sender's UDP port.
    pub source_port: u16,
    /// The IPv4 identification. A card sends 0. Where it is unknown, a card accepts an ICRC that
    /// any identification explains, which leaves 16 bits of checking.
    pub ipv4_id: Option<u16>,
    /// The UDP payload, from the base transport header to the ICRC.
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    /// A datagram as a UDP socket shows it, without its IPv4 identification.
    pub fn new(source: SocketAddr, destination: IpAddr, payload: &'a [u8]) -> Self {
        Self {
            source: source.ip().to_canonical(),
            destination: destination.to_canonical(),
            source_port: source.port(),
            ipv4_id: None,
            payload,
        }
    }

    /// The ICRC that belongs in the last four bytes, for tests that make packets of their own.
    /// An unknown identification counts as 0.
    pub fn icrc(&self) -> [u8; 4] {
        icrc::compute(self).to_le_bytes()
    }
}

/// Where a card's packets go. A closure that takes a [`Packet`] is one.
pub trait Wire {
    /// Sends a packet, or queues it until [`flush`](Self::flush). Losing it is allowed.
    fn send(&mut self, packet: &Packet<'_>);

    /// Sends what is queued. The card calls this before it writes CQEs, so that a program which
    /// exits on its last completion has acknowledged that message.
    fn flush(&mut self) {}

    /// Shows a packet that the card delivers to itself, for captures.
    fn looped_back(&mut self, packet: &Packet<'_>) {
        let _ = packet;
    }
}

impl<F: FnMut(&Packet<'_>)> Wire for F {
    fn send(&mut self, packet: &Packet<'_>) {
        self(packet);
    }
}
