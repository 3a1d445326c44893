//! The card's network port: a UDP socket that carries RoCEv2, and its capture file.

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use qedr_model::{MAX_PACKET, Packet, ROCE_PORT, Wire, pcap};
use qedr_uverbs_abi::mtu;
use rustix::net::sockopt;

/// What we ask for. Linux grants at most `net.core.rmem_max`.
const SOCKET_BUFFER: usize = 4 << 20;
/// What Linux charges a socket's buffer for the largest packet, with room to spare.
const PACKET_CHARGE: usize = 3 * MAX_PACKET;
const SEND_WINDOWS: (usize, usize) = (8, 64);
/// How many packets the card takes in before it next acts.
const RECEIVE_BATCH: usize = 64;
/// The room that Linux leaves for headers when it derives a RoCE MTU from an interface's.
const HEADER_ROOM: usize = 96;
/// Runs take addresses in 127.64.0.0/10, which has one for every process id.
const LOOPBACK_BASE: Ipv4Addr = Ipv4Addr::new(127, 64, 0, 0);
const LOOPBACK_ATTEMPTS: u32 = 256;

pub struct Port {
    socket: UdpSocket,
    address: IpAddr,
    mtu: u8,
    capture: Option<io::Result<BufWriter<File>>>,
    has_warned: bool,
}

impl Port {
    /// Listens on `address`, or on a loopback address that no other run has.
    pub fn open(address: Option<IpAddr>) -> Result<Self> {
        let socket = match address {
            Some(address) => bind(address.to_canonical())?,
            None => bind_loopback()?,
        };
        let address = socket.local_addr()?.ip();
        sockopt::set_socket_recv_buffer_size(&socket, SOCKET_BUFFER)?;
        socket.set_nonblocking(true)?;
        match address {
            // The ICRC covers the IPv4 identification, which this option makes zero.
            IpAddr::V4(_) => {
                sockopt::set_ip_mtu_discover(&socket, sockopt::Ipv4PathMtuDiscovery::DO)?
            }
            IpAddr::V6(_) => accept_zero_checksums(&socket)?,
        }
        let mtu = interface_mtu(&socket, address).map_or(mtu::MTU_4096, roce_mtu);
        Ok(Self {
            socket,
            address,
            mtu,
            capture: None,
            has_warned: false,
        })
    }

    pub fn start_capture(&mut self, path: &Path) -> Result<()> {
        let create = || {
            let mut file = BufWriter::new(File::create(path)?);
            file.write_all(&pcap::file_header()).map(|()| file)
        };
        let file = create().with_context(|| format!("cannot create {}", path.display()))?;
        self.capture = Some(Ok(file));
        Ok(())
    }

    pub fn finish_capture(&mut self) -> Result<()> {
        let written = self.capture.take().map_or(Ok(()), |file| file?.flush());
        written.context("cannot write the capture")
    }

    /// The RoCEv2 GID.
    pub fn gid(&self) -> Ipv6Addr {
        match self.address {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        }
    }

    /// A locally administered GUID, as distinct as the address.
    pub fn guid(&self) -> u64 {
        const LOCAL_PREFIX: u64 = 0x0200_00ff << u32::BITS;
        LOCAL_PREFIX | u64::from(self.gid().to_bits() as u32)
    }

    /// The code of the largest path MTU.
    pub fn mtu(&self) -> u8 {
        self.mtu
    }

    /// How many packets a peer whose socket is like ours can take at once.
    pub fn send_window(&self) -> u16 {
        let buffer = sockopt::socket_recv_buffer_size(&self.socket).unwrap_or(0);
        (buffer / PACKET_CHARGE).clamp(SEND_WINDOWS.0, SEND_WINDOWS.1) as u16
    }

    /// Hands over a batch of the packets that have arrived, and says whether there were any.
    pub fn receive(&mut self, mut deliver: impl FnMut(&Packet<'_>)) -> bool {
        // The extra byte lets the card see that a packet is too long.
        let mut buffer = [0; MAX_PACKET + 1];
        for received in 0..RECEIVE_BATCH {
            let Ok((len, source)) = self.socket.recv_from(&mut buffer) else {
                return received > 0;
            };
            let packet = Packet::new(source, self.address, &buffer[..len]);
            self.record(&packet);
            deliver(&packet);
        }
        true
    }

    fn record(&mut self, packet: &Packet<'_>) {
        if let Some(Ok(file)) = &mut self.capture {
            let mut entry = Vec::new();
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            pcap::append(&mut entry, now, packet);
            if let Err(error) = file.write_all(&entry) {
                self.capture = Some(Err(error));
            }
        }
    }
}

impl AsFd for Port {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Wire for Port {
    fn send(&mut self, packet: &Packet<'_>) {
        self.record(packet);
        let peer = packet.destination;
        // The transport deals with a packet that cannot be sent as with any that is lost.
        if let Err(error) = self.socket.send_to(packet.payload, (peer, ROCE_PORT))
            && error.kind() != io::ErrorKind::WouldBlock
            && !std::mem::replace(&mut self.has_warned, true)
        {
            let address = self.address;
            report!("cannot send from {address} to {peer}: {error} (see --address)");
        }
    }

    fn looped_back(&mut self, packet: &Packet<'_>) {
        self.record(packet);
    }
}

fn bind(address: IpAddr) -> Result<UdpSocket> {
    let is_unicast = !address.is_unspecified() && !address.is_multicast();
    ensure!(
        is_unicast,
        "--address {address} cannot be a GID: give one address of this machine"
    );
    let address = SocketAddr::new(address, ROCE_PORT);
    UdpSocket::bind(address).with_context(|| format!("cannot listen on UDP {address}"))
}

fn bind_loopback() -> Result<UdpSocket> {
    let first = LOOPBACK_BASE.to_bits() + std::process::id();
    for address in (first..first + LOOPBACK_ATTEMPTS).map(Ipv4Addr::from_bits) {
        match UdpSocket::bind((address, ROCE_PORT)) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            bound => return bound.with_context(|| format!("cannot listen on {address}")),
        }
    }
    bail!("UDP port {ROCE_PORT} is taken on every address, perhaps by Soft-RoCE (rdma_rxe)")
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

fn roce_mtu(interface_mtu: usize) -> u8 {
    let fits =
        |&code: &u8| usize::from(crate::kernel::mtu_bytes(code)) + HEADER_ROOM <= interface_mtu;
    (mtu::MTU_256..=mtu::MTU_4096)
        .rfind(fits)
        .unwrap_or(mtu::MTU_256)
}

/// The MTU of the interface that has `address`. Most of 127.0.0.0/8 is on none.
fn interface_mtu(socket: &UdpSocket, address: IpAddr) -> Option<usize> {
    let interface = if_addrs::get_if_addrs()
        .ok()?
        .into_iter()
        .find(|each| each.ip() == address)?;
    // SAFETY: `ifreq` is plain data. The name stays terminated, and the ioctl fills in the MTU.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        let room = &mut request.ifr_name[..libc::IFNAMSIZ - 1];
        room.iter_mut()
            .zip(interface.name.bytes())
            .for_each(|(to, from)| *to = from as _);
        let found = libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFMTU as _, &mut request) == 0;
        found.then_some(request.ifr_ifru.ifru_mtu as usize)
    }
}

#[test]
fn the_path_mtu_leaves_room_for_headers() {
    assert_eq!([1500, 4191, 4192, 65536].map(roce_mtu), [3, 4, 5, 5]);
}
