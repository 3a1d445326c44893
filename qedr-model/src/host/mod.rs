//! The card's side of host memory: rings, regions, and the queues that QPs share.

mod completion;
mod cq;
mod receive;
mod regions;
mod ring;
mod send_wqe;
mod sg_list;
mod span;
mod work_queue;

use alloc::collections::VecDeque;
use alloc::vec::Vec;

pub(crate) use completion::{Completion, Finished, ReceiveStatus, Received, SendStatus};
pub(crate) use cq::{Cnq, Cq};
pub(crate) use receive::{Origin, ReceiveWqe, Srq, TakeError, receive_wqe_size};
pub(crate) use regions::{Domain, FastRegion, Regions};
pub(crate) use ring::RingMemory;
pub(crate) use send_wqe::{Data, Request, SendWqe, Transfer, WqeError, WqeType};
pub(crate) use sg_list::SgList;
pub(crate) use span::MemoryError;
pub(crate) use work_queue::WorkQueue;

use crate::faults::Injector;
use crate::table::Table;
use crate::{Counters, Event, Finding, Mistake, Queue, Resource};

/// Findings beyond this many unread ones are only counted.
const MAX_FINDINGS: usize = 64;

/// Everything on a card that a QP works with, besides itself and the port.
pub(crate) struct Host<B> {
    pub bus: B,
    pub regions: Regions,
    pub cqs: Table<Cq>,
    pub cnqs: Table<Cnq>,
    pub srqs: Table<Srq>,
    /// CQEs that wait for the packets of this step to leave.
    pub due: Vec<Completion>,
    pub events: VecDeque<Event>,
    pub findings: VecDeque<Finding>,
    pub counters: Counters,
    pub faults: Injector,
}

impl<B> Host<B> {
    pub fn new(bus: B) -> Self {
        Self {
            bus,
            regions: Regions::new(),
            cqs: Table::new(Resource::Cq),
            cnqs: Table::new(Resource::Cnq),
            srqs: Table::new(Resource::Srq),
            due: Vec::new(),
            events: VecDeque::new(),
            findings: VecDeque::new(),
            counters: Counters::default(),
            faults: Injector::faultless(),
        }
    }

    #[cold]
    pub fn report(&mut self, mistake: Mistake, queue: Option<Queue>, wqe: Option<u16>) {
        self.counters.findings += 1;
        if self.findings.len() < MAX_FINDINGS {
            self.findings.push_back(Finding {
                mistake,
                queue,
                wqe,
            });
        }
    }
}
