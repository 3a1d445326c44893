//! The software card's surroundings: the programs' memory, their doorbells and the network.

mod host;
mod port;
mod records;
mod sockets;

pub use host::{Host, Space};
pub use port::Port;
pub use records::Records;
pub use sockets::SEND_WINDOW;

/// The model, plugged into the programs of one run.
pub type Card = qedr_model::Card<Host>;

/// The PCI identity of a FastLinQ 41000.
pub const VENDOR_ID: u32 = qedr_hsi::pci::VENDOR as u32;
pub const DEVICE_ID: u32 = 0x8070;
