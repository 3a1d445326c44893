//! Runs the contenders, and prints their figures as Markdown tables.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::contenders::Name;
use crate::meter::median;
use crate::{chart, kernel};

/// How often each contender is timed. They take turns, so that drift hits all alike.
const TURNS: usize = 9;
/// How far the instructions for a request may grow with the number or depth of queue pairs.
const SCALING_TOLERANCE: f64 = 1.1;
/// The same for creating and destroying one, where the C library's allocator varies.
const CHURN_TOLERANCE: f64 = 1.25;

/// A child's lines: each row's name and figures.
type Lines = Vec<(String, Vec<f64>)>;
/// One figure for each row and contender.
pub type Table = BTreeMap<Name, Vec<f64>>;

fn run(job: &str, name: Name, provider: &Path) -> Result<Lines> {
    let sysfs = tempfile::tempdir()?;
    kernel::write_sysfs(sysfs.path())?;
    let mut child = Command::new(std::env::current_exe()?);
    child
        .args(["child", job, &format!("{name:?}")])
        .env("SYSFS_PATH", sysfs.path());
    if name.needs_our_provider() {
        child.env(
            "LD_PRELOAD",
            provider
                .canonicalize()
                .with_context(|| format!("no provider at {provider:?}"))?,
        );
    }
    let output = child.stderr(Stdio::inherit()).output()?;
    ensure!(
        output.status.success(),
        "{name:?} failed: {}",
        output.status
    );
    let parse = |line: &str| {
        let mut fields = line.split('\t');
        let row = fields.next().unwrap_or_default().to_owned();
        Ok((row, fields.map(str::parse).collect::<Result<_, _>>()?))
    };
    String::from_utf8(output.stdout)?
        .lines()
        .map(parse)
        .collect()
}

fn run_each(job: &str, names: &[Name], provider: &Path) -> Result<BTreeMap<Name, Lines>> {
    names
        .iter()
        .map(|&name| Ok((name, run(job, name, provider)?)))
        .collect()
}

fn rows_of(runs: &BTreeMap<Name, Lines>) -> Vec<String> {
    runs.values()
        .take(1)
        .flatten()
        .map(|(row, _)| row.clone())
        .collect()
}

fn column(runs: &BTreeMap<Name, Lines>, index: usize) -> Table {
    runs.iter()
        .map(|(&name, lines)| (name, lines.iter().map(|line| line.1[index]).collect()))
        .collect()
}

fn print_table(title: &str, rows: &[String], table: &Table, decimals: usize) {
    print!("\n| {title:32} |");
    table
        .keys()
        .for_each(|name| print!(" {:>8} |", format!("{name:?}")));
    println!(
        "\n|{}|{}",
        "-".repeat(34),
        "---------:|".repeat(table.len())
    );
    for (index, row) in rows.iter().enumerate() {
        print!("| {row:32} |");
        table
            .values()
            .for_each(|figures| print!(" {:8.decimals$} |", figures[index]));
        println!();
    }
}

fn ratios(above: &[f64], below: &[f64]) -> Vec<f64> {
    above
        .iter()
        .zip(below)
        .map(|(above, below)| above / below)
        .collect()
}

pub fn compare(provider: &Path, chart: Option<&Path>) -> Result<()> {
    let turns: Vec<_> = (0..TURNS)
        .map(|_| run_each("time", &Name::ALL, provider))
        .collect::<Result<_>>()?;
    let rows = rows_of(&turns[0]);
    let typical =
        |name: Name, row: usize| median(turns.iter().map(|turn| turn[&name][row].1[0]).collect());
    let times: Table = Name::ALL
        .map(|name| {
            (
                name,
                (0..rows.len()).map(|row| typical(name, row)).collect(),
            )
        })
        .into();
    print_table("Nanoseconds for each request", &rows, &times, 1);

    let summarise = |(&name, own): (&Name, &Vec<f64>)| {
        let speed_ups = ratios(&times[&Name::Stock], own);
        let worst = speed_ups.iter().copied().fold(f64::INFINITY, f64::min);
        (
            name,
            vec![
                median(speed_ups),
                worst,
                median(ratios(own, &times[&Name::Floor])),
            ],
        )
    };
    let labels = [
        "speed over stock, median row",
        "speed over stock, worst row",
        "time over the floor, median row",
    ];
    print_table(
        "Ratios",
        &labels.map(String::from),
        &times.iter().map(summarise).collect(),
        2,
    );

    let counts = run_each("count", &Name::ALL, provider)?;
    print_table(
        "Instructions for each request",
        &rows,
        &column(&counts, 0),
        1,
    );
    print_table(
        "Doorbell stores for each request",
        &rows,
        &column(&counts, 1),
        3,
    );
    let pinned = run_each("pinned", &[Name::Stock, Name::Classic], provider)?;
    print_table(
        "KiB pinned for each QP",
        &rows_of(&pinned),
        &column(&pinned, 0),
        0,
    );
    require_self_contained(&counts)?;
    chart.map_or(Ok(()), |path| {
        Ok(std::fs::write(path, chart::draw(&rows, &times))?)
    })
}

fn require_self_contained(counts: &BTreeMap<Name, Lines>) -> Result<()> {
    for (index, what) in [(2, "allocates"), (3, "makes a system call")] {
        for (name, figures) in column(counts, index) {
            ensure!(
                figures.iter().all(|&count| count == 0.0),
                "{name:?} {what} while posting or polling"
            );
        }
    }
    println!("\nNo post or poll allocated memory or made a system call.");
    Ok(())
}

/// Fails on a count that grows. It prints a time too, but does not judge by it.
pub fn scaling(provider: &Path) -> Result<()> {
    let runs = run_each(
        "scaling",
        &[Name::Classic, Name::Extended, Name::Safe, Name::Native],
        provider,
    )?;
    let rows = rows_of(&runs);
    let checks = [
        ("Instructions to post and poll", 0, SCALING_TOLERANCE),
        ("Instructions to make and end a QP", 4, CHURN_TOLERANCE),
    ];
    for (title, index, tolerance) in checks {
        let table = column(&runs, index);
        print_table(title, &rows, &table, 1);
        for (name, counts) in table {
            let (least, most) = counts
                .iter()
                .fold((f64::INFINITY, 0.0), |(least, most), &count| {
                    (count.min(least), count.max(most))
                });
            ensure!(
                most <= least * tolerance,
                "{title}: {name:?} ranges from {least} to {most}"
            );
        }
    }
    print_table(
        "Microseconds to make and end a QP",
        &rows,
        &column(&runs, 5),
        1,
    );
    require_self_contained(&runs)
}
