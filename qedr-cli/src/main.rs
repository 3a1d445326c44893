//! The `qedr` command.

mod demo;
mod info;
mod run;
mod selftest;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use qedr_cli::decode;
use qedr_stand_in::report;

/// Tools for the Rust driver of QLogic and Marvell FastLinQ RDMA cards
#[derive(Parser)]
#[command(name = "qedr", version)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run each kind of request between two software cards (the default)
    Demo,
    /// Run a verbs program on a software card
    Run(Box<run::Options>),
    /// List the RDMA devices and the provider that serves each, or say what is wrong
    Info(info::Options),
    /// Run loopback traffic of every kind on a card, check it, and print a report
    Selftest(selftest::Options),
    /// Explain a WQE, CQE, doorbell or ring field by field
    Decode(decode::Options),
}

fn main() -> ExitCode {
    let (result, failure) = match Arguments::parse().command.unwrap_or(Command::Demo) {
        Command::Demo => (demo::run(), ExitCode::FAILURE),
        Command::Run(options) => (run::run(&options), run::FAILURE.into()),
        Command::Info(options) => (info::run(&options), ExitCode::FAILURE),
        Command::Selftest(options) => (selftest::run(&options), ExitCode::FAILURE),
        Command::Decode(options) => (decode::run(&options), ExitCode::FAILURE),
    };
    result.unwrap_or_else(|error| {
        report!("{error:#}");
        failure
    })
}
