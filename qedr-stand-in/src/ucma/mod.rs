//! `/dev/infiniband/rdma_cm`: the commands of Linux's `rdma_ucm` module.
//!
//! `dispatch` unwraps a command into a `Call` and finds its handler. The checks and their errnos
//! are those of the function of the same purpose in Linux 6.1's ucma.c and cma.c.

mod addresses;
mod call;
mod connect;
mod dispatch;
mod ids;
mod query;
mod resolve;

pub use dispatch::write;
