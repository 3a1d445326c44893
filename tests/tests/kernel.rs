//! What `qedr run` answers in the kernel's place. The checks are in `programs/cases.c`,
//! `programs/hardship.c` and `programs/hooked.c`.

use qedr_tests::{RUST, STOCK, qedr_run, run};

macro_rules! cases {
    ($flags:ident, $program:literal: $($name:ident)*) => {$(
        #[test]
        fn $name() {
            run(&mut qedr_run($flags, concat!($program, " ", stringify!($name)))).expect_success();
        }
    )*};
}

macro_rules! on_both_providers {
    ($($name:ident)*) => {
        mod rust {
            use super::*;
            cases!(RUST, "cases.c": $($name)* opened_qp queried_gid limits);
            cases!(RUST, "hooked.c": hooked_mmap);
        }
        mod stock {
            use super::*;
            cases!(STOCK, "cases.c": $($name)*);
            cases!(STOCK, "hooked.c": hooked_mmap);
        }
    };
}

on_both_providers! {
    transitions objects_in_use unpinnable_memory unmapped_region bad_keys doorbell_order reset
    unread_events written_commands shared_domains fork_and_exec empty_region refused_immediate
    arm_before_flush receive_count_wraps
}

cases! {
    RUST, "hardship.c":
    undumpable no_free_descriptor foreign_descriptors stopped_neighbours no_memory pending_cancel
    small_file_limit fixed_sysfs_path
}

#[test]
fn other_user() {
    if !rustix::process::geteuid().is_root() {
        // Past the test harness, which would hide it.
        let notice = b"other_user is left out: only root can change its user\n";
        return std::io::Write::write_all(&mut std::io::stderr(), notice).unwrap();
    }
    let mut command = std::process::Command::new("sh");
    command.args(["-c", r#"umask 077 && exec "$0" "$@""#]);
    let inner = qedr_run(RUST, "hardship.c other_user");
    command.arg(inner.get_program()).args(inner.get_args());
    run(command.env("TMPDIR", "/tmp")).expect_success();
}
