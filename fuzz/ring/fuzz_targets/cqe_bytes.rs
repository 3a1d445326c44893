//! Corrupt and arbitrary CQEs against live queues. The reference says which
//! must complete a request, which are stale, and which are bad.

#![no_main]

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../../qedr-ring/tests/support/mod.rs"]
mod support;

use support::reference::{Card, play};

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    play(script, Card::Broken, 0);
});
