//! The safe API, which owns every buffer while the card may use it. It stands on [`raw`](crate::raw).

mod batch;
mod buffer;
mod channel;
mod completion;
mod context;
mod cq;
mod device;
mod domain;
mod endpoint;
mod event;
mod exposed;
mod ledger;
mod qp;
mod region;
mod request;
mod route;
mod srq;

pub use batch::{ReceiveBatch, SendBatch};
pub use buffer::{Buffer, Buffers};
pub use completion::Completion;
pub use context::{Attributes, Context, Gid, Port};
pub use cq::{Cq, CqHandle};
pub use device::Device;
pub use domain::{Pd, XrcDomain};
pub use endpoint::Endpoint;
pub use event::{Event, EventKind, EventSource};
pub use exposed::ExposedMemory;
pub use qp::{Qp, QpBuilder};
pub use request::{Rejected, Request};
pub use route::Route;
pub use srq::Srq;
