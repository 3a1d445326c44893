//! What crosses the boundary between a program and Linux's `ib_uverbs`, `rdma_ucm` and `qedr` modules.
//!
//! Fields have the kernel's names and the host's byte order. Each type and constant says which
//! item of the kernel's `include/uapi/rdma` headers it mirrors, and a test checks it against them.
//! Padding that C leaves implicit is a field named `pad_*`.
//!
//! ```
//! use qedr_uverbs_abi::{Command, DeallocPd};
//! use zerocopy::IntoBytes;
//!
//! let request = DeallocPd { pd_handle: 7 };
//! assert_eq!((DeallocPd::NUMBER, request.as_bytes()), (4, &7u32.to_ne_bytes()[..]));
//! ```
#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

#[macro_use]
mod mirror;

pub mod cm;
pub mod command;
mod context;
pub mod ioctl;
pub mod qedr;
mod queues;
mod values;

pub use command::Command;
pub use context::*;
pub use queues::*;
pub use values::*;
