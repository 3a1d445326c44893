//! RoCEv2 packets.

mod aeth;
mod datagram;
mod headers;
mod icrc;
mod opcode;
mod packet;
pub mod pcap;
mod port;

pub(crate) use aeth::{Nak, Syndrome, rnr_wait};
pub use datagram::Datagram;
pub(crate) use datagram::UD_SEND_ONLY;
pub(crate) use headers::{BTH_SIZE, Headers, MAX_HEADERS};
pub(crate) use opcode::{OPCODES, Opcode, Operation, Trailer};
pub(crate) use packet::{MAX_MTU, MIN_MTU, PSN_MASK};
pub use packet::{MAX_PACKET, Packet, ROCE_PORT, Wire};
pub(crate) use port::{Port, Sender};
