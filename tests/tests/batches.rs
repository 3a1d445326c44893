//! Requests that the card of `qedr run` reads together.

use qedr_tests::{RUST, qedr_run, run};

fn check(case: &str) {
    let outcome = run(&mut qedr_run(RUST, &format!("batches.c {case}")));
    assert!(outcome.is_clean(), "{outcome}");
}

#[test]
fn a_reused_buffer_is_read_anew() {
    check("reused_buffers");
}

#[test]
fn a_page_that_vanishes_in_mid_batch_fails_the_right_request() {
    check("vanished_page");
}

#[test]
fn a_qp_can_go_with_a_batch_in_flight() {
    check("teardown_in_flight");
}
