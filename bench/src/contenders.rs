//! The ways to drive the card. Each does the same work through its own interface.

mod floor;
mod native;
mod safe;
mod verbs;

use std::ops::Range;

use anyhow::{Context, Result};

/// The most requests in one list.
pub const MAX_LIST: u32 = 32;
/// The most requests outstanding at once.
pub const BATCH: u32 = 512;
const CQ_DEPTH: u32 = 2 * BATCH;

/// A queue pair with one SGE for each request.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct QpSpec {
    pub depth: u32,
    pub inline: u32,
    pub shared: bool,
}

/// A list of sends or writes, of which only the last is signaled.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Sends {
    pub list: u32,
    /// Inline bytes in each, or 0 for one SGE.
    pub inline: u32,
    pub write: bool,
}

/// A context with one CQ. Every method panics if the driver refuses.
pub trait Contender {
    /// Adds a connected queue pair, whose index is the number of those before it.
    fn add_qp(&mut self, spec: QpSpec);
    fn remove_last_qp(&mut self);
    /// Posts `lists` lists on each of the queue pairs.
    fn post_sends(&mut self, qps: Range<usize>, lists: u32, sends: Sends);
    /// Posts `lists` lists of `list` receives on the first queue pair, or on its SRQ.
    fn post_receives(&mut self, lists: u32, list: u32);
    /// Takes `total` completions, up to `at_once` in a poll, and checks the status of each.
    fn poll(&mut self, total: u32, at_once: u32);
    fn poll_empty(&mut self, times: u32);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    /// The vendor's provider.
    Stock,
    /// Our provider, by the classic verbs.
    Classic,
    /// Our provider, by `ibv_wr_*` and `ibv_start_poll` in a thread domain.
    Extended,
    /// The Rust API that owns its buffers.
    Safe,
    /// The Rust API's raw queues.
    Native,
    /// The same stores and fences, with no logic.
    Floor,
}

impl Name {
    pub const ALL: [Self; 6] = [
        Self::Stock,
        Self::Classic,
        Self::Extended,
        Self::Safe,
        Self::Native,
        Self::Floor,
    ];

    pub fn parse(text: &str) -> Result<Self> {
        Self::ALL
            .into_iter()
            .find(|name| format!("{name:?}") == text)
            .context("no such contender")
    }

    pub fn needs_our_provider(self) -> bool {
        matches!(self, Self::Classic | Self::Extended)
    }

    pub fn open(self) -> Box<dyn Contender> {
        match self {
            Self::Stock | Self::Classic | Self::Extended => Box::new(verbs::Verbs::open(self)),
            Self::Safe => Box::new(safe::Safe::open()),
            Self::Native => Box::new(native::Native::open()),
            Self::Floor => Box::new(floor::Floor::open()),
        }
    }
}
