//! The RDMA datapath of FastLinQ cards on bare metal, with no heap and no panic.
//!
//! A port supplies three things:
//!
//! - memory, which it gives to an [`Arena`];
//! - a [`Platform`], if DMA is not cache-coherent or the CPU has 32 bits;
//! - a [`ControlPlane`], which passes commands to the card's core driver.
//!   Loading the firmware and bringing it up is that driver's job.
//!
//! A [`Device`] then creates [`Cq`]s, [`Qp`]s, [`Srq`]s and [`Region`]s. A
//! creation that fails gives back all that it took.
//!
//! # Teardown
//!
//! The card may use an object's memory until it has confirmed the object's end,
//! and that command can fail. So each object has a `destroy` method, which hands
//! the object back if it is [refused](Refused). One that is merely dropped keeps
//! its memory for good, which is wasteful but safe.

#![no_std]
#![cfg_attr(
    not(test),
    deny(
        clippy::indexing_slicing,
        clippy::unwrap_used,
        clippy::expect_used,
        clippy::panic,
        clippy::unreachable
    )
)]
#![allow(
    clippy::result_large_err,
    reason = "a refusal hands its object back, and there is no heap to box it in"
)]

/// Logs through defmt where that is on, and otherwise compiles to nothing.
macro_rules! log {
    ($level:ident, $($arguments:tt)+) => {
        #[cfg(all(feature = "defmt", target_os = "none"))]
        defmt::$level!($($arguments)+);
    };
}

/// Implements `Debug`, and defmt's `Format`, by the one number that names an object.
macro_rules! describe {
    ($name:ident<$($extra:ident)?>, $label:ident: $($field:ident).+) => {
        impl<C: ControlPlane, $($extra)?> core::fmt::Debug for $name<'_, C, $($extra)?> {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                let mut object = f.debug_struct(stringify!($name));
                object.field(stringify!($label), &self.$($field).+).finish_non_exhaustive()
            }
        }

        #[cfg(all(feature = "defmt", target_os = "none"))]
        impl<C: ControlPlane, $($extra)?> defmt::Format for $name<'_, C, $($extra)?> {
            fn format(&self, f: defmt::Formatter<'_>) {
                defmt::write!(f, "{=str}({})", stringify!($name), self.$($field).+);
            }
        }
    };
}

mod bar;
mod buffer;
#[cfg(feature = "c-api")]
pub mod capi;
pub mod control;
mod cq;
mod device;
mod error;
mod generations;
mod memory;
mod notify;
mod qp;
mod region;
mod srq;
mod users;

pub use bar::{Bar, BarError, Coherent, Platform};
pub use buffer::Buffer;
pub use control::{Access, Connection, ControlPlane, Event, Pd, XrcDomain};
pub use cq::{Cq, CqSettings};
pub use device::{Device, DeviceSettings};
pub use error::{Error, MemoryError, Refused};
pub use memory::{Arena, BusAddress, Page, RingPages, Usage};
pub use qedr_hsi::pci;
pub use qedr_ring as ring;
pub use qp::{Qp, QpSettings};
pub use region::{FastRegion, Region, Span};
pub use srq::{Srq, SrqSettings};
