//! The two ways to measure a piece of work.

use std::ops::Range;
use std::time::Instant;

use crate::contenders::BATCH;
use crate::stepper::{self, Counts};

/// Measures each round of a row, and gives figures for one request.
pub trait Meter: Default + Send {
    const ROUNDS: usize;
    /// The requests in a round.
    const BATCH: u32;
    /// Whether threads run each round one after the other, and not together.
    const TAKES_TURNS: bool = false;

    fn measure(&mut self, work: impl FnOnce());

    /// Joins the measurements of two threads that shared each round.
    fn beside(self, other: Self) -> Self;

    fn figures(self, requests: u32) -> Vec<f64>;
}

pub fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    Some(values[last / 2].midpoint(values[last.div_ceil(2)]))
}

/// The median round's nanoseconds. Rounds are short, so most escape interruption.
#[derive(Default)]
pub struct Timed(Vec<Range<Instant>>);

impl Meter for Timed {
    const ROUNDS: usize = 300;
    const BATCH: u32 = BATCH;

    fn measure(&mut self, work: impl FnOnce()) {
        let start = Instant::now();
        work();
        self.0.push(start..Instant::now());
    }

    /// A round lasts from the first thread's start to the last one's end.
    fn beside(mut self, other: Self) -> Self {
        for (ours, theirs) in self.0.iter_mut().zip(other.0) {
            *ours = ours.start.min(theirs.start)..ours.end.max(theirs.end);
        }
        self
    }

    fn figures(self, requests: u32) -> Vec<f64> {
        let each = |round: &Range<Instant>| {
            (round.end - round.start).as_secs_f64() * 1e9 / f64::from(requests)
        };
        median(self.0.iter().map(each)).into_iter().collect()
    }
}

/// Instructions, doorbell stores, allocations and system calls in the last round.
/// Earlier rounds bind symbols, touch pages and let the locks settle.
#[derive(Default)]
pub struct Counted {
    rounds: usize,
    counts: Counts,
}

impl Meter for Counted {
    const ROUNDS: usize = 7;
    /// Each instruction costs a signal, and a longer batch would only repeat itself.
    const BATCH: u32 = BATCH / 4;
    /// They share the counters. Turns in every round also keep a lock from finding its first
    /// owner, and then losing it, in the last.
    const TAKES_TURNS: bool = true;

    fn measure(&mut self, work: impl FnOnce()) {
        self.rounds += 1;
        if self.rounds == Self::ROUNDS {
            self.counts = stepper::count(work);
        } else {
            work();
        }
    }

    /// The threads are counted in turn, so no waiting for a lock is included.
    fn beside(mut self, other: Self) -> Self {
        self.counts.instructions += other.counts.instructions;
        self.counts.doorbell_stores += other.counts.doorbell_stores;
        self.counts.allocations += other.counts.allocations;
        self.counts.system_calls += other.counts.system_calls;
        self
    }

    fn figures(self, requests: u32) -> Vec<f64> {
        let Counts {
            instructions,
            doorbell_stores,
            allocations,
            system_calls,
        } = self.counts;
        [instructions, doorbell_stores, allocations, system_calls]
            .map(|count| count as f64 / f64::from(requests))
            .into()
    }
}
