//! Thousands of QPs that post at once, between runs with the socket buffers of an untuned machine.

use std::process::Command;

use qedr_tests::{artifacts, qedr_run, run_pair};

/// Linux's default for `net.core.rmem_max`.
const UNTUNED: &str = "--socket-buffer 212992";
/// Its timeout is half a second, so that a busy machine may keep a card waiting for four.
const PROGRAM: &str = "crowd.c -t 17";

fn crowd(clients: u32, qps: u32, [server_mode, client_mode]: [&str; 2]) {
    let server = format!("{PROGRAM} -c {clients} -n {qps} {server_mode}");
    let client = qedr_run(UNTUNED, &format!("{PROGRAM} -n {qps} {client_mode}"));
    let mut all_clients = Command::new("sh");
    all_clients
        .arg("-c")
        .arg(format!(
            r#"for _ in $(seq {clients}); do "$0" "$@" & done; wait"#
        ))
        .arg(artifacts().join("qedr"))
        .args(client.get_args());
    let [server, all_clients] = run_pair(qedr_run(UNTUNED, &server), all_clients);
    let successes = all_clients
        .stdout
        .matches(&format!("{qps} of {qps} "))
        .count();
    assert!(
        server.is_clean() && all_clients.stderr.is_empty() && successes == clients as usize,
        "server: {server}\nclients: {all_clients}"
    );
}

#[test]
fn eight_thousand_writes() {
    crowd(1, 8000, ["", "-m write"]);
}

#[test]
fn eight_thousand_reads_meet_as_many_writes() {
    crowd(1, 8000, ["-m read", "-m write"]);
}

#[test]
fn eight_peers_write_and_are_read() {
    crowd(8, 250, ["-m read", "-m write"]);
}
