//! The two ways to measure a piece of work.

use std::time::Instant;

use crate::stepper::{self, Counts};

/// Measures each round of a row, and gives figures for one request.
pub trait Meter: Default {
    const ROUNDS: usize;

    fn measure(&mut self, work: impl FnOnce());

    fn figures(self, requests: u32) -> Vec<f64>;
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The median round's nanoseconds. Rounds are short, so most escape interruption.
#[derive(Default)]
pub struct Timed(Vec<f64>);

impl Meter for Timed {
    const ROUNDS: usize = 300;

    fn measure(&mut self, work: impl FnOnce()) {
        let start = Instant::now();
        work();
        self.0.push(start.elapsed().as_secs_f64() * 1e9);
    }

    fn figures(self, requests: u32) -> Vec<f64> {
        vec![median(self.0) / f64::from(requests)]
    }
}

/// Instructions, doorbell stores, allocations and system calls in the last round.
/// Earlier rounds bind symbols and touch pages.
#[derive(Default)]
pub struct Counted {
    rounds: usize,
    counts: Counts,
}

impl Meter for Counted {
    const ROUNDS: usize = 3;

    fn measure(&mut self, work: impl FnOnce()) {
        self.rounds += 1;
        if self.rounds == Self::ROUNDS {
            self.counts = stepper::count(work);
        } else {
            work();
        }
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
