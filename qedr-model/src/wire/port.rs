//! The card's port: it seals and checks packets, loops them back, and mistreats them on demand.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec;
use alloc::vec::Vec;

use super::headers::padded;
use super::{Datagram, Headers, MAX_PACKET, Packet, UD_SEND_ONLY, Wire, icrc};
use crate::faults::{Fate, Injector};
use crate::{Counters, Path};

/// With this many packets held back, further ones escape delay and reordering.
const MAX_HELD: usize = 256;
/// How long, in nanoseconds, a reordered packet waits for another to overtake it.
const REORDER_WAIT: u64 = 20_000;

/// A packet in the port's keeping.
pub(crate) struct Stored {
    path: Path,
    bytes: Vec<u8>,
}

struct Held {
    packet: Stored,
    until: u64,
    /// Whether the next packet to leave frees this one.
    until_overtaken: bool,
}

/// The part of the port that sealed packets pass through.
struct Outlet {
    source_port: u16,
    looped: VecDeque<Stored>,
    held: Vec<Held>,
    /// Buffers of stored packets that have left, to save allocating.
    spare: Vec<Vec<u8>>,
}

impl Outlet {
    fn packet<'a>(&self, path: Path, payload: &'a [u8]) -> Packet<'a> {
        let Path {
            source,
            destination,
        } = path;
        Packet {
            source,
            destination,
            source_port: self.source_port,
            ipv4_id: Some(0),
            payload,
        }
    }

    fn store(&mut self, path: Path, payload: &[u8]) -> Stored {
        let mut bytes = self.spare.pop().unwrap_or_default();
        bytes.clear();
        bytes.extend_from_slice(payload);
        Stored { path, bytes }
    }

    #[inline]
    fn emit(&mut self, path: Path, payload: &[u8], wire: &mut dyn Wire) {
        let packet = self.packet(path, payload);
        if path.source == path.destination {
            wire.looped_back(&packet);
            let stored = self.store(path, payload);
            self.looped.push_back(stored);
        } else {
            wire.send(&packet);
        }
    }

    fn hold(&mut self, path: Path, payload: &[u8], until: u64, until_overtaken: bool) {
        let packet = self.store(path, payload);
        self.held.push(Held {
            packet,
            until,
            until_overtaken,
        });
    }

    fn release(&mut self, wire: &mut dyn Wire, due: impl Fn(&Held) -> bool) {
        while let Some(index) = self.held.iter().position(&due) {
            let Stored { path, bytes } = self.held.remove(index).packet;
            self.emit(path, &bytes, wire);
            self.spare.push(bytes);
        }
    }
}

pub(crate) struct Port {
    buffer: Box<[u8]>,
    outlet: Outlet,
}

impl Port {
    pub fn new(source_port: u16) -> Self {
        let outlet = Outlet {
            source_port,
            looped: VecDeque::new(),
            held: Vec::new(),
            spare: Vec::new(),
        };
        Self {
            buffer: vec![0; MAX_PACKET].into(),
            outlet,
        }
    }

    /// Checks and parses a packet that has arrived, and counts it either way.
    #[inline]
    pub fn accept<'a>(packet: &Packet<'a>, counters: &mut Counters) -> Option<(Headers, &'a [u8])> {
        let fits = packet.payload.len() <= MAX_PACKET;
        let Some((headers, data)) = Headers::parse(packet.payload).filter(|_| fits) else {
            counters.malformed += 1;
            return None;
        };
        if icrc::verify(packet).is_none() {
            counters.bad_icrc += 1;
            return None;
        }
        counters
            .received
            .count(headers.opcode, packet.payload.len());
        Some((headers, data))
    }

    /// The same for a UD send, which must be for QP 1.
    pub fn accept_datagram(packet: &Packet<'_>, counters: &mut Counters) -> Option<Datagram> {
        let Some(datagram) = Datagram::parse(Self::path_back(packet), packet.payload) else {
            counters.malformed += 1;
            return None;
        };
        if icrc::verify(packet).is_none() {
            counters.bad_icrc += 1;
            return None;
        }
        counters.received.count_datagram(packet.payload.len());
        Some(datagram)
    }

    /// The path of an answer to a packet.
    #[inline]
    pub fn path_back(packet: &Packet<'_>) -> Path {
        Path {
            source: packet.destination,
            destination: packet.source,
        }
    }

    /// When the port next has a packet to pass on.
    pub fn next_deadline(&self) -> Option<u64> {
        self.outlet.held.iter().map(|held| held.until).min()
    }

    /// Takes a packet that the card has sent to itself. Give it back through `recycle`.
    pub fn take_looped(&mut self) -> Option<Stored> {
        self.outlet.looped.pop_front()
    }

    pub fn view<'a>(&self, stored: &'a Stored) -> Packet<'a> {
        self.outlet.packet(stored.path, &stored.bytes)
    }

    pub fn recycle(&mut self, stored: Stored) {
        self.outlet.spare.push(stored.bytes);
    }

    /// Opens the port for one step, and passes on the held packets that are due.
    pub fn open<'a>(&'a mut self, now: u64, wire: &'a mut dyn Wire) -> Sender<'a> {
        self.outlet.release(wire, |held| held.until <= now);
        Sender {
            port: self,
            wire,
            now,
        }
    }
}

/// The port during a step.
pub(crate) struct Sender<'a> {
    port: &'a mut Port,
    wire: &'a mut dyn Wire,
    /// The time of the step, in nanoseconds.
    pub now: u64,
}

/// A packet whose headers are written, and whose data is not.
pub(crate) struct Draft<'a, 'b> {
    sender: &'a mut Sender<'b>,
    headers: &'a Headers,
    data_start: usize,
    data_length: usize,
}

impl<'b> Sender<'b> {
    /// Starts a packet with at most an MTU of data.
    #[inline]
    pub fn draft<'a>(&'a mut self, headers: &'a Headers, data_length: usize) -> Draft<'a, 'b> {
        let data_start = headers.write(&mut self.port.buffer, data_length);
        Draft {
            sender: self,
            headers,
            data_start,
            data_length,
        }
    }

    pub fn send_datagram(
        &mut self,
        datagram: &Datagram,
        faults: &mut Injector,
        counters: &mut Counters,
    ) {
        let psn = counters.sent.with_opcode(UD_SEND_ONLY) as u32;
        datagram.write(psn, &mut self.port.buffer);
        counters.sent.count_datagram(Datagram::SIZE + icrc::SIZE);
        self.seal(Datagram::SIZE, datagram.path, faults, counters);
    }

    /// Adds the ICRC to the first `end` bytes of the buffer, and sends them.
    #[inline]
    fn seal(&mut self, end: usize, path: Path, faults: &mut Injector, counters: &mut Counters) {
        let Self {
            port: Port { buffer, outlet },
            wire,
            now,
        } = self;
        let payload = &mut buffer[..end + icrc::SIZE];
        let icrc = outlet.packet(path, payload).icrc();
        payload[end..].copy_from_slice(&icrc);

        let may_hold = outlet.held.len() < MAX_HELD;
        match faults.mistreat(payload, may_hold, counters) {
            Fate::Drop => {}
            Fate::Delay(wait) => outlet.hold(path, payload, now.saturating_add(wait), false),
            Fate::Reorder => outlet.hold(path, payload, now.saturating_add(REORDER_WAIT), true),
            Fate::Send { copies } => {
                for _ in 0..copies {
                    outlet.emit(path, payload, *wire);
                }
                outlet.release(*wire, |held| held.until_overtaken);
            }
        }
    }
}

impl Draft<'_, '_> {
    #[inline]
    pub fn data(&mut self) -> &mut [u8] {
        &mut self.sender.port.buffer[self.data_start..][..self.data_length]
    }

    pub fn send(self, path: Path, faults: &mut Injector, counters: &mut Counters) {
        let (data_end, end) = (
            self.data_start + self.data_length,
            self.data_start + padded(self.data_length),
        );
        self.sender.port.buffer[data_end..][..icrc::SIZE].fill(0);
        counters.sent.count(self.headers.opcode, end + icrc::SIZE);
        self.sender.seal(end, path, faults, counters);
    }
}
