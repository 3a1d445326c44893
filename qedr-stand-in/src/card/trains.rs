//! Trains: packets of one size that cross the kernel as one, by UDP's segmentation offload.
//!
//! They are for loopback only. Where Linux cuts a train up, it numbers the packets in their IPv4
//! identification, which the ICRC covers. A peer on loopback is a UDP socket, which cannot see it.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::sys::socket::{
    self, ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, sockopt,
};

/// The most that every kernel with trains takes.
const MAX_PACKETS: usize = 64;
/// The largest UDP payload under IPv4.
const MAX_BYTES: usize = 65_507;

/// Sends an ordinary datagram. A full buffer loses it, as a network may, and is no failure.
pub fn send_alone(
    socket: &UdpSocket,
    payload: &[u8],
    to: SocketAddr,
    mut fail: impl FnMut(SocketAddr, io::Error),
) {
    match socket.send_to(payload, to) {
        Err(error) if error.kind() != io::ErrorKind::WouldBlock => fail(to, error),
        _ => {}
    }
}

/// Packets for one peer that have yet to leave. Only the last may be shorter than the first.
pub struct Train {
    to: SocketAddr,
    packet_size: usize,
    bytes: Vec<u8>,
}

impl Train {
    /// `None` if the kernel knows no trains. It would send one as a single datagram.
    pub fn new(socket: &UdpSocket) -> Option<Self> {
        socket::getsockopt(socket, sockopt::UdpGsoSegment).ok()?;
        Some(Self {
            to: (Ipv4Addr::LOCALHOST, 0).into(),
            packet_size: 1,
            bytes: Vec::new(),
        })
    }

    /// Adds a packet, which is not empty. If it cannot join those that wait, they leave first.
    pub fn add(
        &mut self,
        socket: &UdpSocket,
        payload: &[u8],
        to: SocketAddr,
        fail: impl FnMut(SocketAddr, io::Error),
    ) {
        let room = MAX_BYTES.min(MAX_PACKETS * self.packet_size) - self.bytes.len();
        let is_open = to == self.to && self.bytes.len().is_multiple_of(self.packet_size);
        if !is_open || payload.len() > self.packet_size.min(room) {
            self.send(socket, fail);
        }
        if self.bytes.is_empty() {
            (self.to, self.packet_size) = (to, payload.len().max(1));
        }
        self.bytes.extend_from_slice(payload);
    }

    /// Sends the packets that wait: one by one, if the kernel refuses them together.
    pub fn send(&mut self, socket: &UdpSocket, mut fail: impl FnMut(SocketAddr, io::Error)) {
        if self.bytes.len() <= self.packet_size || self.send_together(socket).is_err() {
            for packet in self.bytes.chunks(self.packet_size) {
                send_alone(socket, packet, self.to, &mut fail);
            }
        }
        self.bytes.clear();
    }

    fn send_together(&self, socket: &UdpSocket) -> Result<usize, Errno> {
        socket::sendmsg(
            socket.as_raw_fd(),
            &[IoSlice::new(&self.bytes)],
            &[ControlMessage::UdpGsoSegments(&(self.packet_size as u16))],
            MsgFlags::empty(),
            Some(&SockaddrStorage::from(self.to)),
        )
    }
}

/// Lets a socket on loopback take trains whole. Otherwise the kernel cuts them up.
pub fn welcome(socket: &UdpSocket) {
    if socket.local_addr().is_ok_and(|own| own.ip().is_loopback()) {
        let _ = socket::setsockopt(socket, sockopt::UdpGroSegment, &true);
    }
}

/// Room for a train that has arrived.
pub struct Arrivals {
    bytes: Vec<u8>,
    control: Vec<u8>,
}

impl Arrivals {
    pub fn new() -> Self {
        Self {
            bytes: vec![0; u16::MAX.into()],
            control: nix::cmsg_space!(libc::c_int),
        }
    }

    /// The sender and the packets of the next train or datagram. There is at least one.
    pub fn receive(
        &mut self,
        socket: &UdpSocket,
    ) -> Option<(SocketAddr, impl Iterator<Item = &[u8]>)> {
        let room = &mut [IoSliceMut::new(&mut self.bytes)];
        let (control, flags) = (Some(&mut self.control[..]), MsgFlags::empty());
        let message = socket::recvmsg(socket.as_raw_fd(), room, control, flags).ok()?;
        let (source, len): (SockaddrStorage, _) = (message.address?, message.bytes);
        let source = match source.as_sockaddr_in() {
            Some(&source) => source.into(),
            None => (*source.as_sockaddr_in6()?).into(),
        };
        let size = match message.cmsgs().ok()?.next() {
            Some(ControlMessageOwned::UdpGroSegments(size)) => size as usize,
            _ => len,
        };
        let packets = self.bytes[..len].chunks(size.max(1));
        Some((source, packets.chain((len == 0).then_some(&[][..]))))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn bind() -> (UdpSocket, SocketAddr) {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let patience = Duration::from_secs(20);
        socket.set_read_timeout(Some(patience)).unwrap();
        let address = socket.local_addr().unwrap();
        (socket, address)
    }

    fn packets(sizes: &[usize]) -> Vec<Vec<u8>> {
        let packet = |(n, &size)| vec![n as u8; size];
        sizes.iter().enumerate().map(packet).collect()
    }

    fn send<'a>(socket: &UdpSocket, packets: impl Iterator<Item = (&'a Vec<u8>, SocketAddr)>) {
        let mut train = Train::new(socket).unwrap();
        let fail = |to, error| panic!("{to}: {error}");
        packets.for_each(|(packet, to)| train.add(socket, packet, to, fail));
        train.send(socket, fail);
    }

    /// Expects these packets next, and returns how many came in each call.
    fn expect(socket: &UdpSocket, expected: &[Vec<u8>]) -> Vec<usize> {
        let (mut arrivals, mut found, mut counts) = (Arrivals::new(), Vec::new(), Vec::new());
        while found.len() < expected.len() {
            let (before, (_, packets)) = (found.len(), arrivals.receive(socket).unwrap());
            found.extend(packets.map(<[u8]>::to_vec));
            counts.push(found.len() - before);
        }
        assert!(found == expected, "{counts:?}");
        counts
    }

    #[test]
    fn a_train_ends_at_its_limits_and_where_the_size_changes() {
        for (sizes, trains) in [
            (&[20][..], &[1][..]),
            (&[20, 96, 96, 20, 20, 96], &[1, 3, 1, 1]),
            (&[96, 48, 48, 48], &[2, 2]),
            (&[96; 130], &[64, 64, 2]),
            (&[4128; 17], &[15, 2]),
        ] {
            let [(sender, _), (whole, to_whole), (plain, to_plain)] = [(); 3].map(|()| bind());
            welcome(&whole);
            let packets = packets(sizes);
            for to in [to_whole, to_plain] {
                send(&sender, packets.iter().map(|packet| (packet, to)));
            }
            assert_eq!(expect(&whole, &packets), trains);
            assert_eq!(expect(&plain, &packets).len(), sizes.len());
        }
    }

    #[test]
    fn a_peer_gets_its_own_packets_though_another_has_gone() {
        let [(sender, _), (peer, here), (_, gone)] = [(); 3].map(|()| bind());
        let packets = packets(&[96; 6]);
        let peers = [gone, gone, here, here, gone, here];
        send(&sender, packets.iter().zip(peers));
        expect(&peer, &[2, 3, 5].map(|n| packets[n].clone()));
    }

    #[test]
    fn a_refused_train_leaves_as_single_packets() {
        let [(sender, _), (peer, to)] = [(); 2].map(|()| bind());
        welcome(&peer);
        // Linux segments nothing for a socket that sends no checksums.
        let (fd, on) = (sender.as_raw_fd(), &1 as *const libc::c_int);
        // SAFETY: the option's value is the `int` that we point at.
        unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_NO_CHECK, on.cast(), 4) };
        let packets = packets(&[96, 96, 20]);
        send(&sender, packets.iter().map(|packet| (packet, to)));
        assert_eq!(expect(&peer, &packets), [1, 1, 1]);
    }

    #[test]
    fn a_full_buffer_loses_whole_packets_and_then_recovers() {
        let [(sender, _), (peer, to)] = [(); 2].map(|()| bind());
        welcome(&peer);
        socket::setsockopt(&peer, sockopt::RcvBuf, &MAX_BYTES).unwrap();
        let packets = packets(&[4128; 150]);
        send(&sender, packets.iter().map(|packet| (packet, to)));
        expect(&peer, &packets[..15]);

        // An empty datagram, which counts as a packet too, marks the end.
        let (mut arrivals, mut kept) = (Arrivals::new(), 15);
        'drain: loop {
            sender.send_to(&[], to).unwrap();
            for packet in arrivals.receive(&peer).unwrap().1 {
                let Some(&n) = packet.first() else {
                    break 'drain;
                };
                assert!(packet == packets[usize::from(n)]);
                kept += 1;
            }
        }
        assert!(kept < packets.len());
    }
}
