//! The faults and tools of `qedr run`.

use qedr_tests::{Outcome, RUST, STOCK, expect_pair, qedr, qedr_run, run, run_pair};

/// The sum of a row in the table that `--stats` prints.
fn counter(outcome: &Outcome, name: &str) -> u64 {
    let rows = outcome
        .stderr
        .lines()
        .filter_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    rows.flat_map(str::split_whitespace)
        .map(|value| value.parse::<u64>().unwrap())
        .sum()
}

fn survives(fault: &str, program: &str, evidence: &str) {
    let [server, client] = [STOCK, RUST].map(|provider| format!("{provider} --stats {fault}"));
    let sides = expect_pair(&server, &client, program);
    assert!(
        sides.iter().any(|side| counter(side, evidence) > 0),
        "{}",
        sides[1]
    );
}

#[test]
fn programs_finish_under_loss() {
    for program in [
        "transfer.c",
        "ib_write_bw -F -n 100",
        "ib_read_bw -F -n 100",
    ] {
        survives("--drop 0.02", program, "packets_dropped");
    }
}

#[test]
fn bytes_survive_each_fault() {
    for (fault, evidence) in [
        ("--drop-incoming 0.02", "packets_dropped"),
        ("--duplicate 0.1", "packets_duplicated"),
        ("--reorder 0.05", "packets_reordered"),
        ("--delay 0.05 --max-delay 2", "packets_delayed"),
        ("--corrupt 0.02", "packets_corrupted"),
        ("--lose-doorbell 0.3", "doorbells_lost"),
    ] {
        survives(&format!("{fault} --seed 7"), "transfer.c -e", evidence);
    }
}

#[test]
fn a_dead_link_ends_in_retry_exceeded() {
    let flags = format!("{RUST} --drop 1");
    let [_, client] = run_pair(
        qedr_run(&flags, "transfer.c"),
        qedr_run(&flags, "transfer.c"),
    );
    client.expect_failure(1, "transport retry counter exceeded");
}

#[test]
fn a_forced_status_reaches_the_program() {
    for (fault, message) in [
        ("--requester-status 7@3", "remote access error"),
        ("--responder-status 2@3", "local length error"),
    ] {
        let [_, client] = run_pair(qedr_run(RUST, "transfer.c"), qedr_run(fault, "transfer.c"));
        client.expect_failure(1, message);
    }
}

#[test]
fn our_provider_outlives_damaged_cqes() {
    let outcome = run(&mut qedr_run(
        "--stats --corrupt-cqe 0.5",
        "cases.c damaged_cqes",
    ));
    assert!(
        outcome.status.success() && counter(&outcome, "cqes_corrupted") > 0,
        "{outcome}"
    );
}

/// The peak resident size of the `qedr` process on each side of one RDMA write, in KiB.
fn peak_memory(bytes: u32) -> [u64; 2] {
    let side = || {
        let mut command = qedr("run -- sh -c");
        command.arg(r#""$0" "$@" && grep VmHWM /proc/$PPID/status"#);
        command
            .arg(qedr_tests::c_program("transfer"))
            .args(["-w", &bytes.to_string()]);
        command
    };
    run_pair(side(), side()).map(|outcome| {
        let outcome = outcome.expect_success();
        outcome
            .stdout
            .split_whitespace()
            .nth_back(1)
            .unwrap()
            .parse()
            .unwrap()
    })
}

fn check_long_write(bytes: u32) {
    const SLACK_KIB: u64 = 4 << 10;
    let (short, long) = (peak_memory(1 << 16), peak_memory(bytes));
    println!("peak KiB: {short:?} for 64 KiB, {long:?} for {bytes} bytes");
    assert!((0..2).all(|side| long[side] < short[side] + SLACK_KIB));
}

#[test]
fn a_long_write_arrives_and_the_card_does_not_grow() {
    check_long_write(64 << 20);
}

#[test]
#[ignore = "needs 2 GiB of memory"]
fn a_gibibyte_write_arrives_and_the_card_does_not_grow() {
    check_long_write(1 << 30);
}

#[test]
fn tshark_reads_the_capture() {
    let directory = tempfile::tempdir().unwrap();
    let mut client = qedr("run --stats --pcap capture --");
    client
        .arg(qedr_tests::c_program("transfer"))
        .current_dir(&directory);
    let [_, client] = run_pair(qedr_run(RUST, "transfer.c"), client).map(Outcome::expect_success);
    let mut tshark = std::process::Command::new("tshark");
    tshark.args("-n -r capture -T fields -e infiniband.bth.opcode".split(' '));
    let opcodes = run(tshark.current_dir(&directory)).expect_success().stdout;
    let decoded = opcodes
        .lines()
        .filter(|opcode| opcode.parse::<u8>().is_ok())
        .count();
    assert_eq!(decoded as u64, counter(&client, "packets"));
}
