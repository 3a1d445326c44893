//! What our provider promises beyond the stock one. Most checks are in `programs/provider.c`.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use qedr_tests::{Outcome, RUST, artifacts, qedr_run, run};

macro_rules! cases {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            let outcome = run_case(stringify!($name), &[]);
            assert_eq!(outcome.stderr, "", "the provider is silent by default");
        }
    )*};
}

cases! {
    refused_sends refused_receives absent_features true_limits batches_roll_back inside_a_session
    thread_domain closed_with_objects fork_safety wrong_handles stale_cqes_make_room
    arms_are_kept cq_grows_only_if_its_queues_fit grown_cq_is_armed_and_polled_as_one
    cq_grows_under_a_poller address_handles destroy_waits_for_an_earlier_event
    destroy_outlasts_the_event_of_a_flush inline_lists
}

#[test]
fn each_allocation_of_each_verb_may_fail() {
    for variables in [
        &[][..],
        &[("QELR_DP_LEVEL", "0"), ("QELR_DEBUG_FILE", "/dev/null")],
    ] {
        let mut command = qedr_run(RUST, "scarcity.c");
        print!(
            "{}",
            run(command.envs(variables.iter().copied()))
                .expect_success()
                .stdout
        );
    }
}

#[test]
fn a_pending_cancellation_waits_for_a_verb_that_logs() {
    let log = run_case("pending_cancellation", &[("QELR_DP_LEVEL", "0")]).stderr;
    assert!(
        log.contains("cannot post") && log.contains("freed PD"),
        "{log}"
    );
}

fn run_case(name: &str, variables: &[(&str, &str)]) -> Outcome {
    let mut command = qedr_run(RUST, &format!("provider.c {name}"));
    run(command.envs(variables.iter().copied())).expect_success()
}

#[test]
fn the_log_says_why_a_request_was_refused() {
    for variable in [("QELR_DP_LEVEL", "3"), ("VERBS_LOG_LEVEL", "1")] {
        let log = run_case("refused_sends", &[variable]).stderr;
        assert!(log.contains("5 SGEs exceed the limit of 4"), "{log}");
        assert!(!log.contains("created"), "{log}");
    }
}

#[test]
fn the_log_can_go_to_a_file_and_keep_to_one_module() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("log");
    let variables = [
        ("QELR_DP_LEVEL", "0"),
        ("QELR_DP_MODULE", "0x10000"),
        ("QELR_DEBUG_FILE", path.to_str().unwrap()),
    ];
    assert_eq!(run_case("true_limits", &variables).stderr, "");
    let log = fs::read_to_string(path).unwrap();
    assert!(
        log.contains("created CQ") && !log.contains("created QP"),
        "{log}"
    );
}

#[test]
fn an_unknown_release_of_libibverbs_is_refused_with_a_message() {
    let installed = run(Command::new("cc").arg("-print-file-name=libibverbs.so.1"))
        .expect_success()
        .stdout;
    let folder = tempfile::tempdir().unwrap();
    let future = folder.path().join("libibverbs.so.1.19.66.0");
    fs::copy(installed.trim(), &future).unwrap();
    symlink(future, folder.path().join("libibverbs.so.1")).unwrap();

    let mut program = Command::new("true");
    program.env("LD_LIBRARY_PATH", folder.path());
    let message = run(program.env("LD_PRELOAD", artifacts().join("libqedr_provider.so")))
        .expect_success()
        .stderr;
    assert!(
        message.contains("release 66 of libibverbs is unknown"),
        "{message}"
    );
}
