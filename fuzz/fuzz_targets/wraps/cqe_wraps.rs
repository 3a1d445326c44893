//! One raw CQE, and two more steps, on queues that are about to wrap: their 16-bit counters,
//! their seats' generations, and the ring's end with either toggle.
//!
//! libFuzzer's time for a run grows with the code that it covers, so the runs are short, and their
//! variety comes from where they start. `cqe_sweeps` plays long ones.

#![no_main]

mod books;
mod card;
mod ledger;
mod queues;
mod script;
mod snapshot;

use qedr_ring_rig::cqe::Cqe;

libfuzzer_sys::fuzz_target!(init: script::prepare(), |input: &[u8]| {
    script::play(input, |queues, input| {
        if let Some(bytes) = script::take(input) {
            queues.books.write(Cqe(bytes));
            script::steps(queues, input, 2);
        }
    });
});
