//! Measures the host's share of each request: the stock provider, our provider
//! through both verbs interfaces, and the Rust API. docs/performance.md has the method.

mod card;
mod chart;
mod contenders;
mod kernel;
mod meter;
mod report;
mod rows;
mod scaling;
mod stepper;

use std::path::Path;

use anyhow::{Result, bail};

use crate::contenders::Name;
use crate::meter::{Counted, Timed};

const USAGE: &str = "usage: qedr-bench compare PROVIDER [CHART.svg] | scaling PROVIDER";

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["compare", provider] => report::compare(Path::new(provider), None),
        ["compare", provider, chart] => {
            report::compare(Path::new(provider), Some(Path::new(chart)))
        }
        ["scaling", provider] => report::scaling(Path::new(provider)),
        // libibverbs picks a provider once, so each contender runs in a process of its own.
        ["child", job, name] => {
            let name = Name::parse(name)?;
            match job {
                "time" => rows::print_all::<Timed>(name),
                "count" => rows::print_all::<Counted>(name),
                "pinned" => rows::print_pinned(name),
                "scaling" => scaling::print_all(name),
                _ => bail!(USAGE),
            }
            Ok(())
        }
        _ => bail!(USAGE),
    }
}
