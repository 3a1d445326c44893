//! What the programs of a run share: the card, the objects on it, and who owns each.
//!
//! It knows nothing of commands or threads. A device node's folder, such as `uverbs`, builds on it.

pub mod cm;
mod description;
pub mod events;
mod files;
pub mod objects;
mod pipes;
mod state;
mod stepping;

pub use state::{Kernel, Service};
