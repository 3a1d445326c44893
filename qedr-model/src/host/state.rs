//! What the QPs of a card share.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use super::{Cnq, Completion, Cq, Regions, Srq};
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
