//! Unmodified verbs programs, and our byte-checking one, between two runs on each provider.

use qedr_tests::{RUST, STOCK, expect_pair, qedr_run, run};

/// Makes a module of tests for each program, which must print the given text on both sides.
macro_rules! pairs {
    ($($name:ident: $program:literal => $sign:literal,)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn rust() {
                check(RUST, RUST, $program, $sign);
            }

            #[test]
            fn stock() {
                check(STOCK, STOCK, $program, $sign);
            }
        }
    )*};
}

fn check(server: &str, client: &str, program: &str, sign: &str) {
    for side in expect_pair(server, client, program) {
        assert!(side.stdout.contains(sign), "{side}");
    }
}

pairs! {
    rc_pingpong: "ibv_rc_pingpong -g 0 -n 200" => "200 iters",
    rc_pingpong_events: "ibv_rc_pingpong -g 0 -n 200 -e" => "200 iters",
    srq_pingpong: "ibv_srq_pingpong -g 0 -n 200" => "200 iters",
    xsrq_pingpong: "ibv_xsrq_pingpong -g 0 -n 200" => "success",
    send_bw: "ib_send_bw -F -n 200" => " 65536 ",
    write_bw: "ib_write_bw -F -n 200" => " 65536 ",
    read_bw: "ib_read_bw -F -n 200" => " 65536 ",
    atomic_bw: "ib_atomic_bw -F -n 200" => " 200 ",
    send_lat: "ib_send_lat -F -n 200" => " 200 ",
    write_lat: "ib_write_lat -F -n 200" => " 200 ",
    bytes_rc: "transfer.c" => "every byte arrived\n",
    bytes_srq: "transfer.c -m srq" => "every byte arrived\n",
    bytes_xrc: "transfer.c -m xrc" => "every byte arrived\n",
    bytes_events: "transfer.c -e" => "every byte arrived\n",
}

#[test]
fn bytes_between_providers() {
    for mode in ["rc", "srq", "xrc"] {
        check(
            RUST,
            STOCK,
            &format!("transfer.c -m {mode}"),
            "every byte arrived\n",
        );
        check(
            STOCK,
            RUST,
            &format!("transfer.c -e -m {mode}"),
            "every byte arrived\n",
        );
    }
}

#[test]
fn rust_pingpong_with_the_extended_verbs() {
    check(RUST, RUST, "ibv_rc_pingpong -g 0 -n 200 -N", "200 iters");
}

#[test]
fn devinfo_shows_an_active_port() {
    for provider in [STOCK, RUST] {
        let outcome = run(&mut qedr_run(provider, "ibv_devinfo -v")).expect_success();
        for fact in ["qedr0", "8.37.7.0", "PORT_ACTIVE", "::ffff:127.", "RoCE v2"] {
            assert!(outcome.stdout.contains(fact), "no {fact} in {outcome}");
        }
    }
}

#[test]
fn rust_provider_is_clean_under_memcheck() {
    for mode in ["-m rc", "-m srq -e", "-m xrc"] {
        let checks = "--quiet --error-exitcode=1 --leak-check=full --errors-for-leak-kinds=definite --show-leak-kinds=definite";
        check(
            RUST,
            RUST,
            &format!("valgrind {checks} transfer.c -n 28 {mode}"),
            "every byte arrived\n",
        );
    }
}
