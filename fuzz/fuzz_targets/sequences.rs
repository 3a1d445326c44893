//! Posts, polls, discards, resets and destroys in any order, against the
//! reference. The card is sound, so no CQE may be reported as bad.

#![no_main]

use qedr_ring_rig::reference::{Card, play};

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    assert_eq!(play(script, Card::Sound, 0).bad_cqes, 0);
});
