//! What the tests and the fuzz targets share.
//!
//! Nothing here uses `qedr-hsi`'s layouts: expected bytes are spelled out, so
//! that a mistake in a layout or a builder cannot agree with itself.

#![allow(
    missing_docs,
    clippy::new_without_default,
    reason = "only tests use it"
)]

pub mod bus;
pub mod cqe;
pub mod reference;
pub mod rig;
pub mod wire;
