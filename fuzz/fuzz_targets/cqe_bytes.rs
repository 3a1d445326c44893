//! Corrupt and arbitrary CQEs against live queues. The reference says which
//! must complete a request, which are stale, and which are bad.

#![no_main]

use qedr_ring_rig::reference::{Card, play};

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    play(script, Card::Broken, 0);
});
