//! Like `cqe_wraps`, but with many steps, after which sound CQEs must finish every request.
//! Each run crosses the ring's end, and the wrap of each counter that it has not reset.

#![no_main]

mod books;
mod card;
mod ledger;
mod queues;
mod script;
mod snapshot;

libfuzzer_sys::fuzz_target!(init: script::prepare(), |input: &[u8]| {
    script::play(input, |queues, input| {
        script::steps(queues, input, 24);
        queues.finish();
    });
});
