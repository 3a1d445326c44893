//! The UDP sockets on the port's address.
//!
//! Linux drops a datagram that finds its socket's buffer full. A peer keeps to one send window,
//! which fits in the buffer that any user may have, but it knows nothing of the other peers. So
//! each peer gets a socket, and with it a buffer, of its own.

use std::collections::HashSet;
use std::ffi::c_int;
use std::io;
use std::mem::MaybeUninit;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use qedr_model::{MAX_PACKET, ROCE_PORT};
use rustix::event::{Timespec, epoll};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::trains::{self, Arrivals, Train};

/// What a packet of the send window needs of a socket's buffer.
///
/// A buffer must hold two windows: the peer's requests, and its responses to our reads. A packet of
/// 4 KiB is charged a little over 8, and a quarter of the buffer may be waiting to be freed.
const BUFFER_PER_PACKET: usize = 26 << 10;
/// The largest buffer that Linux allows by default.
const DEFAULT_BUFFER: usize = 416 << 10;
const MAX_WINDOW: usize = 64;
/// Further peers share the first socket.
const MAX_PEERS: usize = 1024;
/// How many sockets are read, and how many packets from each, before the card next acts.
const BATCH: usize = 64;

pub struct Sockets {
    /// The first sends every packet, and receives for the peers that have no socket.
    all: Vec<UdpSocket>,
    peers: HashSet<IpAddr>,
    /// Reports those that have packets, by index.
    readable: OwnedFd,
    buffer_size: usize,
    /// The packets that wait for a flush, if the kernel takes trains.
    train: Option<Train>,
    arrivals: Arrivals,
    /// The first peer that could not be sent to since the last flush, and why.
    failure: Option<(IpAddr, io::Error)>,
}

impl Sockets {
    /// Linux grants at most `net.core.rmem_max` of `buffer_size`, and doubles that.
    pub fn new(first: UdpSocket, buffer_size: usize) -> io::Result<Self> {
        sockopt::set_socket_send_buffer_size(&first, buffer_size)?;
        if first.local_addr()?.is_ipv4() {
            // The ICRC covers the IPv4 identification, which this option makes zero.
            sockopt::set_ip_mtu_discover(&first, sockopt::Ipv4PathMtuDiscovery::DO)?;
        }
        let mut sockets = Self {
            all: Vec::new(),
            peers: HashSet::new(),
            readable: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            buffer_size,
            train: Train::new(&first),
            arrivals: Arrivals::new(),
            failure: None,
        };
        sockets.add(first).map(|()| sockets)
    }

    fn add(&mut self, socket: UdpSocket) -> io::Result<()> {
        sockopt::set_socket_recv_buffer_size(&socket, self.buffer_size)?;
        socket.set_nonblocking(true)?;
        if socket.local_addr()?.is_ipv6() {
            accept_zero_checksums(&socket)?;
        }
        trains::welcome(&socket);
        let index = epoll::EventData::new_u64(self.all.len() as u64);
        epoll::add(&self.readable, &socket, index, epoll::EventFlags::IN)?;
        self.all.push(socket);
        Ok(())
    }

    /// How many packets may await an answer from one peer. Only on this machine do we know that a
    /// peer's buffer is as large as ours.
    pub fn send_window(&self) -> io::Result<u16> {
        let mut buffer = sockopt::socket_recv_buffer_size(&self.all[0])?;
        if !self.all[0].local_addr()?.ip().is_loopback() {
            buffer = buffer.min(DEFAULT_BUFFER);
        }
        Ok(MAX_WINDOW.min(buffer / BUFFER_PER_PACKET) as u16)
    }

    /// Gives a peer a socket, if it has none and one can be had.
    pub fn expect(&mut self, peer: IpAddr) {
        let is_due = self.peers.len() < MAX_PEERS && !self.peers.contains(&peer);
        if is_due && self.connect(peer).and_then(|new| self.add(new)).is_ok() {
            self.peers.insert(peer);
        }
    }

    fn connect(&self, peer: IpAddr) -> io::Result<UdpSocket> {
        let first = &self.all[0];
        let family = match peer {
            IpAddr::V4(_) => AddressFamily::INET,
            IpAddr::V6(_) => AddressFamily::INET6,
        };
        let socket = net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
        let address = first.local_addr()?;
        sockopt::set_socket_reuseaddr(&socket, true)?;
        // The first socket shares its address only for this moment, so that it stays ours.
        sockopt::set_socket_reuseaddr(first, true)?;
        let bound = net::bind(&socket, &address);
        sockopt::set_socket_reuseaddr(first, false)?;
        // Port 0 stands for any. RoCEv2 peers vary theirs, to spread traffic over routes.
        bound.and_then(|()| net::connect(&socket, &SocketAddr::new(peer, 0)))?;
        Ok(socket.into())
    }

    /// Sends a packet, at the latest in the next [`flush`](Self::flush).
    pub fn send(&mut self, payload: &[u8], peer: IpAddr) {
        let (socket, to) = (&self.all[0], SocketAddr::new(peer, ROCE_PORT));
        let mut note = |to: SocketAddr, error| {
            self.failure.get_or_insert((to.ip(), error));
        };
        match &mut self.train {
            Some(train) if peer.is_loopback() => train.add(socket, payload, to, note),
            _ => trains::send_alone(socket, payload, to, &mut note),
        }
    }

    /// Sends the packets that wait. A failure names the peer. A full buffer is none.
    pub fn flush(&mut self) -> Result<(), (IpAddr, io::Error)> {
        if let Some(train) = &mut self.train {
            train.send(&self.all[0], |to, error| {
                self.failure.get_or_insert((to.ip(), error));
            });
        }
        self.failure.take().map_or(Ok(()), Err)
    }

    /// Hands over a batch of the datagrams that have arrived.
    pub fn receive(&mut self, mut deliver: impl FnMut(SocketAddr, &[u8])) {
        let mut room = [MaybeUninit::uninit(); BATCH];
        let now = Some(&Timespec::default());
        let Ok((events, _)) = epoll::wait(&self.readable, &mut room, now) else {
            return;
        };
        for event in events {
            let socket = &self.all[event.data.u64() as usize];
            let mut count = 0;
            while count < BATCH
                && let Some((source, packets)) = self.arrivals.receive(socket)
            {
                for packet in packets {
                    // The extra byte lets the card see that a packet is too long.
                    deliver(source, &packet[..packet.len().min(MAX_PACKET + 1)]);
                    count += 1;
                }
            }
        }
    }
}

/// Readable while any socket is.
impl AsFd for Sockets {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.readable.as_fd()
    }
}

/// RoCEv2 peers send no UDP checksum, which IPv6 sockets refuse by default.
fn accept_zero_checksums(socket: &UdpSocket) -> io::Result<()> {
    let (on, len): (c_int, _) = (1, size_of::<c_int>() as libc::socklen_t);
    let (level, name) = (libc::IPPROTO_UDP, libc::UDP_NO_CHECK6_RX);
    // SAFETY: the option's value is the `int` that we point at.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const on).cast(), len) }
    {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[test]
fn the_default_buffer_limit_holds_two_windows_from_each_of_many_peers() {
    let bind = |host| UdpSocket::bind((std::net::Ipv4Addr::new(127, 2, 0, host), 0)).unwrap();
    let first = bind(1);
    let address = first.local_addr().unwrap();
    let mut sockets = Sockets::new(first, DEFAULT_BUFFER / 2).unwrap();
    let window = sockets.send_window().unwrap();
    assert_eq!(window, 16);
    let peers: Vec<_> = (2..10).map(bind).collect();
    // The last is left to the first socket.
    for peer in &peers[..peers.len() - 1] {
        sockets.expect(peer.local_addr().unwrap().ip());
    }
    let mut missing = 0;
    for peer in &peers {
        for _ in 0..2 * window {
            peer.send_to(&[0; MAX_PACKET], address).unwrap();
            missing += 1;
        }
    }
    for _ in 0..10_000 {
        sockets.receive(|_, _| missing -= 1);
        if missing == 0 {
            return assert!(UdpSocket::bind(address).is_err());
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    panic!("{missing} packets were dropped");
}
