//! `rdma_cm` under `qedr run`. Most of the checks are in `programs/cm_*.c`.

use std::net::Ipv4Addr;
use std::process::Command;

use qedr_tests::{Outcome, Process, RUST, STOCK, qedr, qedr_run, run};

macro_rules! cases {
    ($program:literal: $($name:ident)*) => {$(
        #[test]
        fn $name() {
            run(&mut qedr_run(RUST, concat!($program, " ", stringify!($name)))).expect_success();
        }
    )*};
}

cases! {
    "cm_calls.c":
    handshake own_qps rejections backlog late_listener own_addresses named_listener ports
    no_ud migration bad_commands
}
cases! {
    "cm_waiting.c":
    readiness signals cancellation many_waiters no_memory fetch_before_destroy closed_while_waiting
    waiting_after_close
}
cases!("cm_crowd.c": killed_server);

/// The last number in a row of `--stats`, which leaves out those that are 0.
fn counter(outcome: &Outcome, name: &str) -> u64 {
    let row = outcome.stderr.lines().find(|row| row.starts_with(name));
    row.map_or(0, |row| row.rsplit(' ').next().unwrap().parse().unwrap())
}

/// An address for a server's run, which no other run or test takes.
fn server_address() -> Ipv4Addr {
    Ipv4Addr::from_bits(0x7fc0_0000 + std::process::id())
}

/// The program leaves its two channels open, so what it destroyed must have gone by itself.
fn expect_nothing_left(case: &str, messages: u64) {
    let outcome = run(&mut qedr_run("--stats", &format!("cm_crowd.c {case}"))).expect_success();
    let held = ["channels", "ids", "ports", "slots"];
    let held = held.map(|what| counter(&outcome, &format!("cm_{what}_held")));
    assert_eq!(held, [2, 0, 0, 0], "{outcome}");
    assert!(counter(&outcome, "RC send") >= messages, "{outcome}");
}

#[test]
fn a_thousand_connections_at_once_leave_nothing_behind() {
    expect_nothing_left("at_once", 1000);
}

#[test]
fn ten_thousand_connections_in_turn_leave_nothing_behind() {
    expect_nothing_left("in_turn", 1000);
}

#[test]
fn a_client_killed_at_each_step_leaves_the_server_serving() {
    expect_nothing_left("killed_clients", 21);
}

#[test]
fn a_run_that_ends_disconnects_its_peers_in_spite_of_loss() {
    let (address, folder) = (server_address(), tempfile::tempdir().unwrap());
    let ready = folder.path().join("ready");
    let flags = format!("--address {address} --drop 0.1");
    let mut server = Process::start(qedr_run(&flags, "cm_crowd.c deserted 200").arg(&ready));
    server.wait_until(|| ready.exists());
    let client = format!("cm_crowd.c deserter 200 {address}");
    let client = run(&mut qedr_run("--stats --drop 0.1", &client)).expect_success();
    assert_ne!(counter(&client, "cm_retransmitted"), 0, "{client}");
    server.finish().expect_success();
}

/// The client tries until the server listens.
const RPING: &str =
    "rping -s -V -C 3 & until rping -c -V -C 3 -a 127.0.0.1; do sleep 0.1; done; wait $!";

#[test]
fn rping_runs_on_both_providers() {
    for provider in [RUST, STOCK] {
        let outcome = run(qedr(&format!("run --stats {provider} -- sh -c")).arg(RPING));
        assert_eq!(counter(&outcome.expect_success(), "RC read request"), 3);
    }
}

#[test]
fn tshark_reads_a_runs_handshake() {
    let capture = tempfile::NamedTempFile::new().unwrap();
    let mut command = qedr("run --pcap");
    command.arg(capture.path()).arg("--");
    run(command
        .arg(qedr_tests::c_program("cm_calls"))
        .arg("handshake"))
    .expect_success();
    let tshark = |filter: &str, fields: &str| {
        let mut tshark = Command::new("tshark");
        tshark.arg("-r").arg(capture.path());
        tshark.args(["-Y", filter, "-T", "fields"]);
        tshark.args(fields.split(' ').flat_map(|field| ["-e", field]));
        run(&mut tshark).expect_success().stdout
    };
    assert_eq!(tshark("_ws.malformed", "frame.number"), "");
    // A busy machine adds repeats, and the MRAs that answer them.
    let on_qp_1 = "infiniband.bth.destqp == 1 && infiniband.deth.q_key == 0x80010000";
    let messages = tshark(on_qp_1, "_ws.col.Info");
    let mut messages = messages.lines();
    for name in [
        "ConnectRequest",
        "ConnectReply",
        "ReadyToUse",
        "DisconnectRequest",
        "DisconnectReply",
    ] {
        let expected = format!("CM: {name}");
        assert!(messages.any(|line| line == expected), "no {name} in turn");
    }
    let fields = "infiniband.cm.req.serviceid.dport infiniband.cm.req.ip_cm.dip4";
    let request = tshark("infiniband.cm.req", fields);
    assert_eq!(request.lines().next(), Some("0x1d2f\t127.0.0.1"));
    // The first packet of data goes to the QP, and has the PSN, that the reply named.
    let fields = "infiniband.cm.rep.localqpn infiniband.cm.rep.startpsn";
    let reply = tshark("infiniband.cm.rep", fields);
    let (qp, psn) = reply.lines().next().unwrap().split_once('\t').unwrap();
    let data = format!("infiniband.bth.destqp == {qp} && infiniband.bth.psn == {psn}");
    assert!(tshark(&data, "_ws.col.Info").starts_with("RC Send Only"));
}
