//! Telling a completion queue that has overflowed from one that is only empty.
//!
//! The ring does not show it, and asking the kernel at every empty poll would be slow. But a ring
//! that overflowed was full, so a long run of completions comes before the next empty poll.

use std::time::{Duration, Instant};

use qedr_ring::BadCqe;

use crate::{Context, EventSource};

/// How long after such a run the kernel's event is still looked for.
const EVENT_DELAY: Duration = Duration::from_secs(1);
const LOOK_INTERVAL: Duration = Duration::from_millis(10);
/// No count of completions reaches this.
const NOT_AT_REST: u64 = u64::MAX;

pub(super) struct OverflowWatch {
    /// `run_start`, while an empty poll there has nothing to look for.
    rest: u64,
    /// The count of completions at the last empty poll.
    run_start: u64,
    suspect_since: Option<Instant>,
    has_overflowed: bool,
    context: Context,
    source: EventSource,
}

impl OverflowWatch {
    pub(super) fn new(context: &Context, source: EventSource) -> Self {
        Self {
            rest: 0,
            run_start: 0,
            suspect_since: None,
            has_overflowed: false,
            context: context.clone(),
            source,
        }
    }

    pub(super) fn source(&self) -> EventSource {
        self.source
    }

    #[inline]
    pub(super) fn is_at_rest(&self, completions: u64) -> bool {
        self.rest == completions
    }

    /// Judges an empty poll. `depth` is `None` if the queue has always been deep enough. A caller
    /// that is about to sleep `insists`, since a lost doorbell or a destroyed queue can shorten the run.
    pub(super) fn look(
        &mut self,
        completions: u64,
        depth: Option<u32>,
        insists: bool,
    ) -> Result<(), BadCqe> {
        let run = completions - self.run_start;
        self.run_start = completions;
        if run > 0 {
            // Half leaves a margin for doorbells that the card had not yet seen.
            let was_long = depth.is_some_and(|depth| run >= u64::from(depth / 2));
            self.suspect_since = was_long.then(Instant::now).or(self.suspect_since);
        }
        if self.suspect_since.is_some() || (insists && depth.is_some()) {
            self.has_overflowed |= self.context.shared().events.has_overflowed(self.source);
            self.suspect_since
                .take_if(|since| since.elapsed() > EVENT_DELAY);
        }
        self.rest = match self.has_overflowed || self.suspect_since.is_some() {
            true => NOT_AT_REST,
            false => completions,
        };
        match self.has_overflowed {
            true => Err(BadCqe::Overflow),
            false => Ok(()),
        }
    }

    pub(super) fn longest_sleep(&self) -> Option<Duration> {
        self.suspect_since.map(|_| LOOK_INTERVAL)
    }
}

impl Drop for OverflowWatch {
    fn drop(&mut self) {
        self.context.shared().events.forget(self.source);
    }
}
