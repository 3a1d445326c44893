//! FastLinQ RDMA cards on Linux, straight on uverbs.

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("this crate needs 64-bit Linux: a CQ doorbell is one 64-bit store");

mod error;
pub mod raw;

pub use error::{Error, Result};
