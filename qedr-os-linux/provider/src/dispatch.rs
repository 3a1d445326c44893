//! The tables through which libibverbs reaches the verbs.

pub mod device;
pub mod ops;
