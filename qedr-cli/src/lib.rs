//! The part of the `qedr` command that a fuzz target calls. It is no API: any release may change it.

#[doc(hidden)]
pub mod decode;
