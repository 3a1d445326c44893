//! The ways to drive the card. Each does the same work through its own interface.

mod floor;
mod native;
mod parts;
mod safe;
mod verbs;

use std::ops::Range;

use anyhow::{Context, Result};

use crate::card::Finished;
use crate::shape::Shape;

/// The most requests in one list.
pub const MAX_LIST: u32 = 32;
/// The most requests in a round.
pub const BATCH: u32 = 512;
const CQ_DEPTH: u32 = 2 * BATCH;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct QpSpec {
    pub depth: u32,
    pub sges: u32,
    pub inline: u32,
    /// It receives through an SRQ.
    pub shared: bool,
    /// It is an XRC initiator.
    pub xrc: bool,
}

impl QpSpec {
    pub const fn new(depth: u32) -> Self {
        Self {
            depth,
            sges: 1,
            inline: 0,
            shared: false,
            xrc: false,
        }
    }

    /// What a program would ask for, to post only requests of this shape.
    pub fn fitting(depth: u32, shape: Shape) -> Self {
        Self {
            sges: shape.pieces.max(1).into(),
            inline: shape.inline_bytes(),
            xrc: shape.xrc,
            ..Self::new(depth)
        }
    }
}

/// A list of like requests. The last is signaled, whether or not their shape is.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Sends {
    pub list: u32,
    pub shape: Shape,
}

impl Sends {
    pub const fn one(shape: Shape) -> Self {
        Self { list: 1, shape }
    }
}

/// A list of receives, with one SGE each or two.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Receives {
    pub list: u32,
    pub sges: u32,
}

/// A context with one CQ. Every method panics if the driver refuses.
pub trait Contender: Send {
    /// Adds a connected queue pair, whose index is the number of those before it.
    fn add_qp(&mut self, spec: QpSpec);
    fn remove_last_qp(&mut self);
    /// Posts `lists` lists on each of the queue pairs.
    fn post_sends(&mut self, qps: Range<usize>, lists: u32, sends: Sends);
    /// Makes a request from each shape, and posts them on the first queue pair in lists of `list`.
    fn post_mix(&mut self, shapes: &[Shape], list: u32);
    /// Posts `lists` lists on the first queue pair, or on its SRQ.
    fn post_receives(&mut self, lists: u32, receives: Receives);
    /// Takes those completions and no more, up to `at_once` in a poll, and checks the status of each.
    fn poll(&mut self, finished: Finished, at_once: u32);
    fn poll_empty(&mut self, times: u32);
    /// In each turn, polls a receive, posts its buffer again, and sends a signaled header and body.
    fn serve(&mut self, turns: u32);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    /// The vendor's provider.
    Stock,
    /// Our provider, by the classic verbs.
    Classic,
    /// Our provider, by `ibv_wr_*` and `ibv_start_poll` in a thread domain unless threads share it.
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
            .find(|name| format!("{name:?}").eq_ignore_ascii_case(text))
            .with_context(|| format!("{text:?} is none of the contenders, {:?}", Self::ALL))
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

    /// One context for each of `threads` threads to use at once, if the interface allows that.
    pub fn open_shared(self, threads: usize, pollers: usize) -> Option<Vec<Box<dyn Contender>>> {
        matches!(self, Self::Stock | Self::Classic | Self::Extended).then(|| {
            let verbs = verbs::Verbs::open_shared(self, pollers);
            (0..threads).map(|_| Box::new(verbs.clone()) as _).collect()
        })
    }
}
