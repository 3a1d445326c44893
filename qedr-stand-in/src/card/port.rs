//! The card's network port: its address, the RoCEv2 packets that pass it, and their capture.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use qedr_model::{Packet, ROCE_PORT, Wire, pcap};
use qedr_uverbs_abi::mtu;

use super::sockets::Sockets;

/// The room that Linux leaves for headers when it derives a RoCE MTU from an interface's.
const HEADER_ROOM: usize = 96;
/// Runs take addresses in 127.64.0.0/10, which has one for every process id.
const LOOPBACK_BASE: Ipv4Addr = Ipv4Addr::new(127, 64, 0, 0);
const LOOPBACK_ATTEMPTS: u32 = 256;

pub struct Port {
    sockets: Sockets,
    address: IpAddr,
    /// The network interface that carries its packets.
    pub interface: String,
    /// The first peer that is known to be on this machine.
    pub first_neighbour: Option<IpAddr>,
    mtu: u8,
    capture: Capture,
    has_warned: bool,
}

impl Port {
    /// Listens on `address`, or on a loopback address that no other run has.
    pub fn open(address: Option<IpAddr>, buffer_size: usize) -> Result<Self> {
        let socket = match address {
            Some(address) => bind(address.to_canonical())?,
            None => bind_loopback()?,
        };
        let address = socket.local_addr()?.ip();
        let interface = interface_with(address).unwrap_or_else(|| "lo".into());
        let mtu = interface_mtu(&socket, &interface).map_or(mtu::MTU_4096, roce_mtu);
        Ok(Self {
            sockets: Sockets::new(socket, buffer_size)?,
            address,
            interface,
            first_neighbour: None,
            mtu,
            capture: Capture(None),
            has_warned: false,
        })
    }

    pub fn start_capture(&mut self, path: &Path) -> Result<()> {
        let create = || {
            let mut file = BufWriter::new(File::create(path)?);
            file.write_all(&pcap::file_header()).map(|()| file)
        };
        let file = create().with_context(|| format!("cannot create {}", path.display()))?;
        self.capture.0 = Some(Ok(file));
        Ok(())
    }

    pub fn finish_capture(&mut self) -> Result<()> {
        let written = self.capture.0.take().map_or(Ok(()), |file| file?.flush());
        written.context("cannot write the capture")
    }

    /// The RoCEv2 GID.
    pub fn gid(&self) -> Ipv6Addr {
        gid(self.address)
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

    pub fn send_window(&self) -> io::Result<u16> {
        self.sockets.send_window()
    }

    /// Prepares for the packets of a peer.
    pub fn expect(&mut self, peer: IpAddr) {
        if peer != self.address {
            self.sockets.expect(peer);
            self.first_neighbour = self.first_neighbour.or(peer.is_loopback().then_some(peer));
        }
    }

    /// Hands over a batch of the packets that have arrived, and says whether there were any.
    pub fn receive(&mut self, mut deliver: impl FnMut(&Packet<'_>)) -> bool {
        let mut has_received = false;
        self.sockets.receive(|source, payload| {
            let packet = Packet::new(source, self.address, payload);
            self.capture.record(&packet);
            deliver(&packet);
            has_received = true;
        });
        has_received
    }
}

/// The capture file, if there is one, or the error that ended it.
struct Capture(Option<io::Result<BufWriter<File>>>);

impl Capture {
    fn record(&mut self, packet: &Packet<'_>) {
        if let Some(Ok(file)) = &mut self.0 {
            let mut entry = Vec::new();
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            pcap::append(&mut entry, now, packet);
            if let Err(error) = file.write_all(&entry) {
                self.0 = Some(Err(error));
            }
        }
    }
}

impl AsFd for Port {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.sockets.as_fd()
    }
}

impl Wire for Port {
    fn send(&mut self, packet: &Packet<'_>) {
        self.capture.record(packet);
        self.sockets.send(packet.payload, packet.destination);
    }

    fn flush(&mut self) {
        // The transport deals with a packet that cannot be sent as with any that is lost.
        if let Err((peer, error)) = self.sockets.flush()
            && !std::mem::replace(&mut self.has_warned, true)
        {
            let address = self.address;
            report!("cannot send from {address} to {peer}: {error} (see --address)");
        }
    }

    fn looped_back(&mut self, packet: &Packet<'_>) {
        self.capture.record(packet);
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

/// The size that an MTU's code stands for.
pub fn mtu_bytes(code: u8) -> u16 {
    256 << (code - mtu::MTU_256)
}

/// The code for a size from 256 to 4096.
pub fn mtu_code(bytes: u16) -> u8 {
    mtu::MTU_256 + (bytes / 256).trailing_zeros() as u8
}

/// The RoCEv2 GID of an address.
pub fn gid(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
}

fn roce_mtu(interface_mtu: usize) -> u8 {
    let fits = |&code: &u8| usize::from(mtu_bytes(code)) + HEADER_ROOM <= interface_mtu;
    (mtu::MTU_256..=mtu::MTU_4096)
        .rfind(fits)
        .unwrap_or(mtu::MTU_256)
}

/// The name of the interface that has `address`. Most of 127.0.0.0/8 is on none.
fn interface_with(address: IpAddr) -> Option<String> {
    let mut interfaces = if_addrs::get_if_addrs().ok()?.into_iter();
    Some(interfaces.find(|each| each.ip() == address)?.name)
}

fn interface_mtu(socket: &UdpSocket, interface: &str) -> Option<usize> {
    // SAFETY: `ifreq` is plain data. The name stays terminated, and the ioctl fills in the MTU.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        let room = &mut request.ifr_name[..libc::IFNAMSIZ - 1];
        room.iter_mut()
            .zip(interface.bytes())
            .for_each(|(to, from)| *to = from as _);
        let found = libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFMTU as _, &mut request) == 0;
        found.then_some(request.ifr_ifru.ifru_mtu as usize)
    }
}

#[test]
fn the_path_mtu_leaves_room_for_headers() {
    assert_eq!([1500, 4191, 4192, 65536].map(roce_mtu), [3, 4, 5, 5]);
}
