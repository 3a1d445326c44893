//! The card's side of host memory: rings, regions, and the queues that QPs share.

mod completion;
mod cq;
mod receive;
mod regions;
mod ring;
mod send_wqe;
mod sg_list;
mod span;
mod srq;
mod state;
mod work_queue;

pub(crate) use completion::{Completion, Finished, Origin, ReceiveStatus, Received, SendStatus};
pub(crate) use cq::{Cnq, Cq};
pub(crate) use receive::{ReceiveWqe, TakeError};
pub(crate) use regions::{Domain, FastRegion, Regions};
pub(crate) use ring::RingMemory;
pub(crate) use send_wqe::{Data, Request, SendWqe, Transfer, WqeError, WqeType};
pub(crate) use sg_list::SgList;
pub(crate) use span::MemoryError;
pub(crate) use srq::Srq;
pub(crate) use state::Host;
pub(crate) use work_queue::{WorkQueue, receive_wqe_size};
