//! `qedr demo`: the driver on two software cards in this process.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use qedr_os_bare::Page;
use qedr_testbed::{Fault, Settings, Step, TOUR_PAGES, Testbed};

pub(crate) fn run() -> Result<ExitCode> {
    let (steps, result) = tour();
    match print(&mut io::stdout().lock(), &steps, result.is_ok()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => result
            .map(|()| ExitCode::SUCCESS)
            .with_context(|| format!("step {} of the demo failed", steps.len() + 1)),
    }
}

/// The steps that succeeded, and how the tour ended.
fn tour() -> (Vec<Step>, Result<(), Fault>) {
    let mut memory = vec![Page::ZERO; TOUR_PAGES];
    let mut steps = Vec::new();
    let result = Testbed::new(&mut memory, &Settings::default())
        .and_then(|testbed| testbed.tour(|step| steps.push(step)));
    (steps, result)
}

fn print(out: &mut impl Write, steps: &[Step], finished: bool) -> io::Result<()> {
    writeln!(
        out,
        "The driver on two SOFTWARE FastLinQ cards, which exchange RoCEv2 packets\n\
         inside this process. No hardware is involved.\n"
    )?;
    let width = steps
        .iter()
        .map(|step| step.request.len())
        .max()
        .unwrap_or(0);
    writeln!(
        out,
        "{:width$}  bytes checked  packets  posted by",
        "request"
    )?;
    for Step {
        request,
        bytes,
        packets,
        dpm_bursts,
        ..
    } in steps
    {
        let way = if *dpm_bursts > 0 {
            "direct push"
        } else {
            "doorbell"
        };
        writeln!(out, "{request:width$}  {bytes:>13}  {packets:>7}  {way}")?;
    }
    if finished {
        writeln!(
            out,
            "\nEvery byte arrived intact, and the cards' checker found no mistake in the driver."
        )?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_report_names_the_cards_as_software_and_claims_only_a_finished_tour() {
        let (steps, result) = tour();
        result.unwrap();
        let report = |finished| {
            let mut text = Vec::new();
            print(&mut text, &steps, finished).unwrap();
            String::from_utf8(text).unwrap()
        };
        for word in ["SOFTWARE", "inline", "XRC SRQ", "direct push", "intact"] {
            assert!(report(true).contains(word), "{word}");
        }
        assert!(!report(false).contains("intact"));
    }
}
