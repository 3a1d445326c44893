//! The provider under five threads. `make test-threads` is the long form.

use qedr_tests::{RUST, qedr_run, run};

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
