//! The host-firmware interface of QLogic/Marvell FastLinQ RDMA cards: every
//! layout and constant that both sides must agree on.
//!
//! The card has no public data sheet. The facts here come from Linux 6.1's
//! `qedr_hsi_rdma.h`, `rdma_common.h`, `roce_common.h`, `iwarp_common.h` and
//! `common_hsi.h`; each layout names its counterpart there.
//!
//! Layouts are plain little-endian bytes with no alignment, and their sizes and
//! offsets are asserted at compile time. Codes such as [`WqeType`] are open
//! sets, so a value that this crate has no name for survives parsing.
//!
//! ```
//! use qedr_hsi::{Cqe, CqeType, RequesterStatus};
//!
//! let mut bytes = [0u8; 32];
//! bytes[0] = 5; // five requests have finished
//! bytes[30] = 1; // the toggle
//! bytes[31] = 0x55; // a status that has no name
//!
//! let cqe: Cqe = zerocopy::transmute!(bytes);
//! assert_eq!(cqe.flags.kind(), CqeType::Requester);
//! assert_eq!(cqe.requester().sq_consumer.get(), 5);
//! assert_eq!(cqe.requester().status, RequesterStatus(0x55));
//! ```

#![no_std]
#![forbid(unsafe_code)]

#[macro_use]
mod macros;

mod cq;
mod dif;
mod doorbell;
mod dpm;
mod event;
pub mod limits;
mod memory_wqe;
pub mod pci;
mod rq;
mod sq;

pub use cq::*;
pub use dif::*;
pub use doorbell::*;
pub use dpm::*;
pub use event::*;
pub use memory_wqe::*;
pub use rq::*;
pub use sq::*;
