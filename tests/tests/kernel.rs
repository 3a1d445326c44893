//! What `qedr run` answers in the kernel's place. The checks are in `programs/cases.c`.

use qedr_tests::{RUST, STOCK, qedr_run, run};

macro_rules! cases {
    ($flags:ident: $($name:ident)*) => {$(
        #[test]
        fn $name() {
            run(&mut qedr_run($flags, concat!("cases.c ", stringify!($name)))).expect_success();
        }
    )*};
}

macro_rules! on_both_providers {
    ($($name:ident)*) => {
        mod rust {
            use super::*;
            cases!(RUST: $($name)* opened_qp queried_gid);
        }
        mod stock {
            use super::*;
            cases!(STOCK: $($name)*);
        }
    };
}

on_both_providers! {
    transitions objects_in_use unpinnable_memory unmapped_region bad_keys doorbell_order reset
    unread_events written_commands shared_domains fork_and_exec
}
