//! The connection manager, and the channels, ids and ports through which programs use it.

mod channel;
mod id;
mod ports;
mod state;
mod traffic;

pub use id::{CmId, Stage};
pub use state::{Connections, RESPONSE_WAIT};
