//! `qedr run`: gives a program a software card for as long as it runs.

mod faults;
mod program;

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum, value_parser};
use qedr_stand_in::{Provider, Service, Settings, StandIn, report};

use program::Supervisor;

/// The status when `qedr run` itself fails, as with `env` and `timeout`.
pub const FAILURE: u8 = 125;

#[derive(Args)]
pub struct Options {
    /// The libibverbs provider that must serve the device
    #[arg(long, value_enum, default_value_t = Choice::Rust)]
    provider: Choice,
    /// The card's IPv4 or IPv6 address [default: a loopback address of its own]
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,
    /// Write the card's packets to a capture that Wireshark reads
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// Print the card's counters to standard error at exit
    #[arg(long)]
    stats: bool,
    /// How much to lower the program's priority, so that its polling does not hold up the card
    #[arg(long, value_name = "N", default_value_t = 7, value_parser = value_parser!(u8).range(..=19))]
    nice: u8,
    /// The buffer size to ask for on each UDP socket. Tests stand in for a machine that grants less
    #[arg(long, value_name = "BYTES", hide = true)]
    socket_buffer: Option<usize>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    program: Vec<OsString>,
    #[command(flatten)]
    faults: faults::Options,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Choice {
    /// This project's
    Rust,
    /// rdma-core's
    Stock,
}

impl From<Choice> for Provider {
    fn from(choice: Choice) -> Self {
        match choice {
            Choice::Rust => Self::Rust,
            Choice::Stock => Self::Stock,
        }
    }
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let provider = options.provider.into();
    let mut settings = Settings::default();
    settings.provider = provider;
    settings.address = options.address;
    settings.capture = options.pcap.clone();
    settings.faults = options.faults.to_model();
    settings.socket_buffer = options.socket_buffer.unwrap_or(settings.socket_buffer);

    let supervisor = Supervisor::new()?;
    exit_on_panic();
    let stand_in = StandIn::start(&settings)?;
    let mut command = stand_in.command(&options.program[0]);
    let status = supervisor.run(command.args(&options.program[1..]), options.nice)?;
    if options.stats {
        print_counters(&stand_in);
    }
    stand_in.finish()?;
    check_service(&stand_in, provider)?;
    Ok(status.into())
}

fn print_counters(stand_in: &StandIn) {
    let manager = stand_in.connection_counters().into_iter();
    let rows = manager.filter(|&(_, value)| value != 0);
    let rows: String = rows
        .map(|(name, value)| format!("{name:32}{value:>14}\n"))
        .collect();
    report!("the card's counters\n{}{rows}", stand_in.counters());
}

/// Without one of its threads the card would leave the program waiting for ever.
fn exit_on_panic() {
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        std::process::exit(FAILURE.into());
    }));
}

/// libibverbs falls back to another provider, or to no device, without a word.
fn check_service(stand_in: &StandIn, asked: Provider) -> Result<()> {
    match stand_in.service() {
        Service::AsAsked => Ok(()),
        Service::Usurped(Provider::Stock) => bail!(
            "libibverbs gave qedr0 to the stock provider, not to the Rust one. Either the program \
             loads the stock provider first or drops RDMAV_DRIVERS, or its libibverbs is of a \
             release that the Rust provider does not know; `qedr run -- qedr info` says more"
        ),
        Service::Usurped(Provider::Rust) => bail!(
            "libibverbs gave qedr0 to the Rust provider, not to the stock one. Either the program \
             loads the Rust provider first, or the stock one (ibverbs-providers) is not installed"
        ),
        // The program may not have wanted the device. See whether it could have had it.
        Service::Unused => {
            let mut probe = stand_in.command(std::env::current_exe()?.as_os_str());
            let probe = probe
                .args(["info", "--probe"])
                .stdin(Stdio::null())
                .output()?;
            if stand_in.service() != Service::Unused {
                return check_service(stand_in, asked);
            }
            let name = if asked == Provider::Rust {
                "Rust"
            } else {
                "stock"
            };
            let why = String::from_utf8_lossy(&probe.stderr);
            ensure!(
                probe.status.success(),
                "the {name} provider does not serve qedr0:\n{}",
                why.trim_end()
            );
            Ok(())
        }
    }
}
