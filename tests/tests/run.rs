//! `qedr run` as a launcher, and `qedr info`.

use std::process::Command;

use qedr_tests::{Process, RUST, STOCK, artifacts, c_program, free_port, qedr, qedr_run, run};
use rustix::process::Signal;

const RUN_FAILED: i32 = 125;

fn shell(script: &str) -> Command {
    let mut command = qedr("run -- sh -c");
    command.arg(script);
    command
}

#[test]
fn the_status_is_the_programs() {
    run(&mut shell("echo oh >&2; exit 7")).expect_failure(7, "oh");
    run(&mut shell("kill -KILL $$")).expect_failure(128 + 9, "");
    run(&mut qedr("run -- no-such-program")).expect_failure(127, "cannot run no-such-program");
    run(&mut qedr("run -- /dev/null")).expect_failure(126, "Permission denied");
}

#[test]
fn the_program_gives_way_to_the_card_unless_told_otherwise() {
    let niceness = |command: &mut Command| {
        let printed = String::from_utf8(command.output().unwrap().stdout).unwrap();
        printed.trim().parse::<i32>().unwrap()
    };
    let own = niceness(&mut Command::new("nice"));
    assert_eq!(niceness(&mut qedr("run -- nice")), 19.min(own + 7));
    assert_eq!(niceness(&mut qedr("run --nice 0 -- nice")), own);
}

#[test]
fn signals_reach_the_program_and_nothing_is_left_behind() {
    let directory = tempfile::tempdir().unwrap();
    let ready = directory.path().join("ready");
    let mut command =
        shell("trap 'rm ready; exit 9' TERM; : > ready; while :; do sleep 0.05; done");
    let mut process = Process::start(
        command
            .current_dir(&directory)
            .env("TMPDIR", directory.path()),
    );
    process.wait_until(|| ready.exists());
    process.signal(Signal::TERM);
    process.finish().expect_failure(9, "");
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}

#[test]
fn the_next_run_removes_the_directory_of_a_killed_one_and_no_other() {
    let directory = tempfile::tempdir().unwrap();
    let start = |script| Process::start(shell(script).env("TMPDIR", directory.path()));
    let count = || directory.path().read_dir().unwrap().count();
    std::fs::create_dir(directory.path().join("qedr-source")).unwrap();
    let mut living = start(r#": > "$TMPDIR"/ready; exec sleep 120"#);
    living.wait_until(|| directory.path().join("ready").exists());
    start("kill -KILL $PPID").finish();
    assert_eq!(count(), 4);
    start("true").finish().expect_success();
    assert_eq!(count(), 3);
    living.signal(Signal::TERM);
    living.finish();
    assert_eq!(count(), 2);
}

#[test]
fn the_processes_of_a_run_share_its_card() {
    let port = free_port();
    let mut command = shell(&format!(
        r#""$0" -m xrc -p {port} &
        until grep -q ':{port:04X} 00000000:0000 0A' /proc/net/tcp; do sleep 0.01; done
        "$0" -m xrc -p {port} 127.0.0.1 && wait $!"#
    ));
    let outcome = run(command.arg(c_program("transfer"))).expect_success();
    assert_eq!(outcome.stdout.matches("every byte arrived").count(), 2);
}

#[test]
fn an_awkward_temporary_directory_is_no_obstacle() {
    run(qedr_run(RUST, "cases.c reset").env("TMPDIR", "/no such: place")).expect_success();
}

#[test]
fn another_provider_than_the_one_asked_for_is_refused() {
    let mut usurped = qedr_run(RUST, "env RDMAV_DRIVERS=qedr ibv_devinfo");
    run(&mut usurped).expect_failure(RUN_FAILED, "to the stock provider");
    let mut usurped = qedr_run(STOCK, "ibv_devinfo");
    usurped
        .current_dir(artifacts())
        .env("LD_PRELOAD", "./libqedr_provider.so");
    run(&mut usurped).expect_failure(RUN_FAILED, "to the Rust provider");
}

#[test]
fn a_missing_library_is_named() {
    let directory = tempfile::tempdir_in(artifacts()).unwrap();
    for (present, missing) in [
        ("qedr", "libqedr_preload.so"),
        ("libqedr_preload.so", "libqedr_provider.so"),
    ] {
        std::fs::hard_link(artifacts().join(present), directory.path().join(present)).unwrap();
        let mut command = Command::new(directory.path().join("qedr"));
        run(command.args(["run", "true"]))
            .expect_failure(RUN_FAILED, &format!("{missing} is in neither"));
    }
}

#[test]
fn bad_flags_are_explained() {
    run(&mut qedr("run --drop 2% -- true")).expect_failure(2, "from 0 to 1");
    run(&mut qedr("run --requester-status 300 -- true")).expect_failure(2, "from 0 to 255");
    run(&mut qedr("run --nice 20 -- true")).expect_failure(2, "0..=19");
    run(&mut qedr("run --address 224.0.0.1 -- true")).expect_failure(RUN_FAILED, "cannot be a GID");
    run(&mut qedr("run --pcap /no/such/file -- true")).expect_failure(RUN_FAILED, "/no/such/file");
    run(&mut qedr("run --pcap /dev/full -- true"))
        .expect_failure(RUN_FAILED, "cannot write the capture");
}

#[test]
fn the_address_is_the_gid_and_belongs_to_one_run() {
    let [.., high, low] = std::process::id().to_be_bytes();
    let flags = format!("--address 127.1.{high}.{low}");
    let outcome = run(&mut qedr_run(&flags, "ibv_devinfo -v")).expect_success();
    assert!(
        outcome
            .stdout
            .contains(&format!("::ffff:127.1.{high}.{low},")),
        "{outcome}"
    );
    let mut nested = qedr_run(&flags, "");
    nested
        .arg(artifacts().join("qedr"))
        .args(qedr_run(&flags, "true").get_args());
    run(&mut nested).expect_failure(RUN_FAILED, "already in use");
}

#[test]
fn info_names_the_provider_and_the_reason() {
    for (flags, name) in [(RUST, "Rust"), (STOCK, "stock")] {
        let outcome = run(qedr_run(flags, "")
            .arg(artifacts().join("qedr"))
            .arg("info"))
        .expect_success();
        for fact in [
            "FastLinQ 1077:8070",
            &format!("provider:     {name}"),
            "RDMAV_DRIVERS names it",
        ] {
            assert!(outcome.stdout.contains(fact), "no {fact} in {outcome}");
        }
    }
}

#[test]
fn info_says_what_is_wrong() {
    let sysfs = tempfile::tempdir().unwrap();
    let info = || run(qedr("info").env("SYSFS_PATH", sysfs.path()));
    let add = |path: &str, text: &str| {
        let path = sysfs.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    };
    info().expect_failure(1, "no FastLinQ device");
    add("bus/pci/devices/0000:03:00.0/vendor", "0x1077\n");
    add("bus/pci/devices/0000:03:00.0/device", "0x8070\n");
    info().expect_failure(1, "0000:03:00.0 has no RDMA device");
    add("class/infiniband_verbs/uverbs-absent/ibdev", "qedr9\n");
    info().expect_failure(1, "cannot open /dev/infiniband/uverbs-absent");

    let mut command =
        shell(r#"echo 7 > "$SYSFS_PATH"/class/infiniband_verbs/uverbs0/abi_version; "$0" info"#);
    run(command.arg(artifacts().join("qedr"))).expect_failure(RUN_FAILED, "has ABI 7");
}
