//! The provider under many threads. `make test-threads` and `make soak` are the long forms.

use qedr_tests::{RUST, qedr_run, run, soak_settings};

#[test]
fn rust_provider_loses_and_repeats_nothing_among_threads() {
    // Past the wrap of each queue's 16-bit counters.
    let outcome = run(&mut qedr_run(RUST, "threads.c 150000")).expect_success();
    assert!(
        outcome
            .stdout
            .starts_with("150000 sends and 150000 receives completed once each"),
        "{outcome}"
    );
}

#[test]
fn a_soak_on_exact_queues_loses_and_misplaces_nothing() {
    let (seconds, seed) = soak_settings();
    let outcome = run(&mut qedr_run(RUST, &format!("soak.c {seconds} {seed}"))).expect_success();
    print!("{}", outcome.stdout);
}
