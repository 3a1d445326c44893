//! The software card's surroundings: the programs' memory, their doorbells and the network.

mod host;
mod port;
mod read_ahead;
mod records;
mod sockets;
mod trains;

pub use host::{Host, Space};
pub use port::{Port, gid, mtu_bytes, mtu_code};
pub use records::Records;

/// The model, plugged into the programs of one run.
pub type Card = qedr_model::Card<Host>;

/// The one port's number.
pub const PORT: u8 = 1;
/// The size of its GID table. Only the first entry is filled.
pub const GID_TABLE_LEN: u32 = 128;

/// The PCI identity of a FastLinQ 41000.
pub const VENDOR_ID: u32 = qedr_hsi::pci::VENDOR as u32;
pub const DEVICE_ID: u32 = 0x8070;
