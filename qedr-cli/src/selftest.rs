//! `qedr selftest`: loopback traffic of every kind, and a report to send to the maintainers.

mod faults;
mod loopback;
mod queues;
mod transfers;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use qedr_os_linux::{Attributes, Context, Device, Protocol, Route};

use self::loopback::Loopback;

#[derive(clap::Args)]
pub struct Options {
    /// The RDMA device [default: the first FastLinQ one]
    #[arg(short, long)]
    device: Option<String>,
    /// The index of the GID to loop back on [default: the most routable]
    #[arg(short, long)]
    gid_index: Option<u8>,
    /// How long to wait for each completion or event
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    timeout: u64,
}

/// What a check needs beyond a RoCE port.
#[derive(Clone, Copy)]
enum Need {
    Nothing,
    Atomics,
    Xrc,
}

/// It runs on a new connection, and says what it verified.
type Check = fn(&mut Loopback) -> Result<String>;

const CHECKS: &[(&str, Need, Check)] = &[
    ("send", Need::Nothing, transfers::send),
    (
        "send with immediate",
        Need::Nothing,
        transfers::send_with_immediate,
    ),
    ("write", Need::Nothing, transfers::write),
    (
        "write with immediate",
        Need::Nothing,
        transfers::write_with_immediate,
    ),
    ("read", Need::Nothing, transfers::read),
    ("inline data", Need::Nothing, transfers::inline),
    (
        "gather and scatter",
        Need::Nothing,
        transfers::gather_and_scatter,
    ),
    ("fence", Need::Nothing, transfers::fence),
    ("compare-and-swap", Need::Atomics, transfers::compare_swap),
    ("fetch-and-add", Need::Atomics, transfers::fetch_add),
    ("unsignaled batches", Need::Nothing, queues::batches),
    ("shared receive queue", Need::Nothing, queues::shared),
    ("SRQ limit event", Need::Nothing, queues::limit_event),
    ("XRC", Need::Xrc, queues::xrc),
    (
        "completion events",
        Need::Nothing,
        queues::completion_events,
    ),
    ("flush", Need::Nothing, faults::flush),
    ("receiver not ready", Need::Nothing, faults::not_ready),
    ("remote protection", Need::Nothing, faults::protection),
];

/// What no loopback from a user program can exercise, on any card.
const OUT_OF_REACH: &[(&str, &str)] = &[
    (
        "send with invalidate",
        "only the kernel has keys that can be invalidated",
    ),
    ("enhanced DPM", "it needs a peer on another port"),
];

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Passed,
    Failed,
    Unavailable,
}

/// Each line is written as soon as it is known, so that a hang leaves a report too.
#[derive(Default)]
struct Report {
    verdicts: Vec<Verdict>,
}

impl Report {
    fn fact(&self, name: &str, value: &str) -> io::Result<()> {
        writeln!(io::stdout(), "{name:<22}{value}")
    }

    fn row(&mut self, name: &str, verdict: Verdict, detail: &str) -> io::Result<()> {
        self.verdicts.push(verdict);
        let word = match verdict {
            Verdict::Passed => "ok",
            Verdict::Failed => "FAILED",
            Verdict::Unavailable => "unavailable",
        };
        self.fact(name, &format!("{word:<13}{detail}"))
    }

    fn finish(self) -> io::Result<ExitCode> {
        let [passed, failed, unavailable] =
            [Verdict::Passed, Verdict::Failed, Verdict::Unavailable].map(|wanted| {
                self.verdicts
                    .iter()
                    .filter(|&&verdict| verdict == wanted)
                    .count()
            });
        writeln!(
            io::stdout(),
            "\n{passed} passed, {failed} failed, {unavailable} unavailable"
        )?;
        Ok(if failed == 0 {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let mut report = Report::default();
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    report.fact("qedr selftest", env!("CARGO_PKG_VERSION"))?;
    report.fact(
        "host",
        &format!("Linux {} on {}", release.trim(), std::env::consts::ARCH),
    )?;

    let context = Device::find(options.device.as_deref())?.open()?;
    let attributes = context.attributes()?;
    describe_device(&report, &context, &attributes)?;
    let route = context.route(options.gid_index)?;
    report.fact("GID", &describe_gid(&route))?;
    writeln!(io::stdout())?;

    let timeout = Duration::from_secs(options.timeout);
    for &(name, need, check) in CHECKS {
        let (verdict, detail) = match lack(need, &attributes) {
            Some(reason) => (Verdict::Unavailable, reason.into()),
            None => {
                match Loopback::new(&context, route, timeout).and_then(|mut new| check(&mut new)) {
                    Ok(detail) => (Verdict::Passed, detail),
                    Err(error) => (Verdict::Failed, format!("{error:#}")),
                }
            }
        };
        report.row(name, verdict, &detail)?;
    }
    for (name, reason) in OUT_OF_REACH {
        report.row(name, Verdict::Unavailable, reason)?;
    }
    Ok(report.finish()?)
}

fn lack(need: Need, device: &Attributes) -> Option<&'static str> {
    match need {
        Need::Atomics if !device.has_atomics => {
            Some("the device reports no atomics, which its PCIe path must carry")
        }
        Need::Xrc if !device.has_xrc => Some("the kernel's driver offers no XRC"),
        _ => None,
    }
}

fn describe_device(report: &Report, context: &Context, attributes: &Attributes) -> Result<()> {
    let Attributes {
        vendor_id,
        part_id,
        max_qps,
        max_queue_depth,
        max_reads,
        completion_vectors,
        ..
    } = attributes;
    let unknown = "unknown";
    let name = context.device().name();
    let description = attributes.description.as_deref().unwrap_or(unknown);
    report.fact(
        "device",
        &format!("{name}, PCI {vendor_id:04x}:{part_id:04x}, {description}"),
    )?;
    report.fact(
        "firmware",
        attributes.firmware.as_deref().unwrap_or(unknown),
    )?;
    report.fact(
        "limits",
        &format!("{max_qps} QPs, depth {max_queue_depth}, {max_reads} reads, {completion_vectors} vectors"),
    )?;
    let port = context.port()?;
    let protocol = if attributes.protocol == Protocol::Roce {
        "RoCE"
    } else {
        "iWARP"
    };
    let state = if port.is_active { "active" } else { "DOWN" };
    Ok(report.fact(
        "port",
        &format!("{protocol}, {state}, MTU {}", port.mtu.bytes()),
    )?)
}

/// The address itself is left out, so that the report can be made public.
fn describe_gid(Route { gid, .. }: &Route) -> String {
    let version = if gid.is_roce_v2 { 2 } else { 1 };
    let family = if gid.address.to_ipv4_mapped().is_some() {
        4
    } else {
        6
    };
    format!("index {}, RoCEv{version}, IPv{family}", gid.index)
}
