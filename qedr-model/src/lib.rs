//! A software FastLinQ RDMA card: firmware behaviour towards the host, RoCEv2 towards the network.
//!
//! A [`Card`] has no I/O, clock or thread of its own. Its owner connects it on four sides:
//!
//! | Side | Interface |
//! |---|---|
//! | Host memory | The [`Bus`] trait |
//! | Control | Commands such as [`Card::create_qp`], shaped like Linux's `qed_rdma_ops`; [`Card::next_event`] |
//! | Doorbells | [`Card::store32`], [`Card::store64`] and [`Card::barrier`], or [`Card::doorbell`] |
//! | Network and time | [`Card::receive`], [`Card::step`] and [`Card::next_deadline`], or a [`Link`] |
//!
//! The card shares no code with any driver, not even the layouts, so that a driver's misreading
//! of the interface shows as a disagreement. It names the mistakes that it sees
//! ([`Card::next_finding`]), and misbehaves when told to ([`Faults`]).

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod bus;
mod card;
mod check;
mod clock;
mod config;
mod control;
mod counters;
mod doorbell;
mod event;
pub mod explain;
mod faults;
mod host;
mod layout;
mod link;
mod qp;
mod schedule;
mod table;
mod wire;

pub use bus::{Bus, BusError, Doorbell, Ram};
pub use card::Card;
pub use check::{Finding, Mistake};
pub use config::{Checks, Config};
pub use control::{
    Access, CnqId, CnqParams, ControlError, CqId, CqParams, Dpi, MAX_OUTSTANDING_READS, Mapping,
    Path, PdId, QpAttributes, QpId, QpKind, QpParams, QpState, Queue, Receives, RegionParams,
    Resource, Ring, SrqId, SrqParams, Tid, XrcdId,
};
pub use counters::{Counters, Traffic};
pub use doorbell::Barrier;
pub use event::{Event, QpEvent};
pub use faults::{Faults, ForcedStatus};
pub use link::Link;
pub use wire::{MAX_PACKET, Packet, ROCE_PORT, Wire, pcap};

/// Runs the manual's example as a test.
#[cfg(doctest)]
#[doc = include_str!("../../docs/model.md")]
struct Manual;
