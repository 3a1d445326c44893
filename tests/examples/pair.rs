//! `make pair PROGRAM='...'`: runs any two-process verbs program under `qedr run`, with each
//! provider on each side, and then under packet loss.

use qedr_tests::{RUST, STOCK, expect_pair};

fn main() {
    let program = std::env::args().skip(1).collect::<Vec<_>>().join(" ");
    assert!(
        !program.is_empty(),
        "give a program that takes `-p PORT [SERVER]`"
    );
    let lossy = [RUST, STOCK].map(|provider| format!("{provider} --drop 0.02"));
    let [rust, stock] = lossy.each_ref().map(String::as_str);
    for [server, client] in [
        [RUST; 2],
        [STOCK; 2],
        [RUST, STOCK],
        [STOCK, RUST],
        [rust; 2],
        [stock; 2],
    ] {
        expect_pair(server, client, &program);
        println!("ok: server {server}, client {client}");
    }
}
