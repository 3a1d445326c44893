//! The RDMA datapath of FastLinQ cards: send, receive, shared receive and
//! completion queues, with no allocation, no locks and no panics.
//!
//! The crate touches the world only through a [`Hal`], and takes all its
//! storage from the caller. Creating the card's side of a queue is the job of
//! an adapter, such as `qedr-os-linux` or `qedr-os-bare`.
//!
//! # Setting up a queue pair
//!
//! 1. Work out sizes with [`SendShape`] and [`ReceiveShape`], and allocate
//!    that many [`Pages`] and shadow words.
//! 2. [Reserve](CompletionQueue::reserve) a [seat](SeatId) for each queue on its
//!    completion queue. The two seats make the [`QpHandle`].
//! 3. Create the queue pair on the card, with the pages and the handle.
//! 4. [`SendQueue::new`] and [`ReceiveQueue::new`] each give a posting half and
//!    a completing half. [Attach](CompletionQueue::attach_send) the completing
//!    halves, and keep the others. The two may live on different threads.
//! 5. Tell the queues of each change of [state](SendQueue::set_state).
//!
//! # Posting and polling
//!
//! [`stage`](SendQueue::stage) checks a request and writes it into the ring,
//! and [`publish`](SendQueue::publish) hands all that is staged to the card
//! with one doorbell. A refused request leaves the queue as it was.
//!
//! [`poll`](CompletionQueue::poll) checks each CQE against the driver's own
//! record of what was posted, so no CQE can corrupt it.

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

mod access;
pub mod barrier;
mod chain;
mod completion;
mod cq;
mod dma;
mod doorbell;
mod error;
mod hal;
mod receive;
mod request;
mod send;
mod shadow;
mod shape;
mod srq;
mod sync;
mod terms;
mod work_queue;

pub use access::Access;
pub use completion::{Completion, Failure, Opcode};
pub use cq::{Arm, CompletionQueue, CqWatch, Entry, QpHandle, SeatId, Table};
pub use doorbell::{Doorbell, DoorbellRecord};
pub use error::{BadCqe, PostError, Resource, SetupError};
pub use hal::{ContiguousPages, Hal, Pages, ScatteredPages};
pub use qedr_hsi as hsi;
pub use receive::{ReceiveCompleter, ReceiveConfig, ReceiveQueue};
pub use request::{FastRegistration, KeyRequest, Operation, Payload, Remote, SendRequest, Sge};
pub use send::{Dpm, SendCompleter, SendConfig, SendQueue, Simd};
pub use shape::{CqShape, Protocol, ReceiveShape, SendShape, SrqShape};
pub use srq::{SharedReceiveQueue, SrqCompleter, SrqIdentity};
pub use terms::{Mtu, Term};
pub use work_queue::QpState;

/// The former name of [`SeatId`]. It has nothing to do with memory keys.
#[deprecated(note = "it is now `SeatId`")]
pub type Key = SeatId;
