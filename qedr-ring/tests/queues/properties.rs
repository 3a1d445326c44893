//! Seeded runs against the reference.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::reference::{Card, play};

/// Requests after which a 16-bit counter is about to wrap.
const NEAR_WRAP: usize = (1 << 16) - 10;

/// Bytes from SplitMix64, which no new release of a crate can change.
fn script(mut seed: u64, length: usize) -> Vec<u8> {
    let next = || {
        seed = seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (seed ^ seed >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed >> 56) as u8
    };
    std::iter::repeat_with(next).take(length).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn queues_agree_with_the_reference(script in vec(any::<u8>(), 0..6000)) {
        prop_assert_eq!(play(&script, Card::Sound, 0).bad_cqes, 0);
    }

    #[test]
    fn queues_agree_with_the_reference_on_corrupt_cqes(script in vec(any::<u8>(), 0..6000)) {
        play(&script, Card::Broken, 0);
    }
}

#[test]
fn queues_agree_with_the_reference_across_the_16_bit_wrap() {
    for (seed, card) in [(1, Card::Sound), (2, Card::Sound), (3, Card::Broken)] {
        let summary = play(&script(seed, 10_000), card, NEAR_WRAP);
        assert!(summary.completions > 50, "{summary:?}");
        assert_eq!(summary.bad_cqes > 0, card == Card::Broken, "{summary:?}");
    }
}

/// The reference vouches for each byte, and the digest shows that every host
/// makes the same ones. A change to the reference's choices changes it too.
#[test]
fn seeded_runs_put_the_same_bytes_on_the_bus_on_every_host() {
    let digests = [1, 2, 3, 4].map(|seed| play(&script(seed, 20_000), Card::Sound, 0).digest);
    let pinned = [
        0xb735_5532_6a0f_0486,
        0x3fb1_141a_7805_bfc2,
        0xfcd4_35f6_f670_86b1,
        0xb3f4_1683_2d41_1a73,
    ];
    assert_eq!(digests, pinned, "{digests:#018x?}");
}
