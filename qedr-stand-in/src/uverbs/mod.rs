//! `/dev/infiniband/uverbs0`: the commands of Linux's `ib_uverbs` and `qedr` modules.
//!
//! `framing` unwraps a command into a `Call`, and `dispatch` finds its handler, in the file of the
//! object that it is about.

mod call;
mod cq;
mod device;
mod dispatch;
mod framing;
mod memory;
mod qp;
mod qp_attributes;
mod srq;
mod transitions;
mod xrc;

pub use framing::{ioctl, write};
