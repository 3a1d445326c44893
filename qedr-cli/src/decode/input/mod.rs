//! Turns a binary file, or hex as people paste it, into bytes. Nothing here guesses in silence.

mod dump;
mod encoding;
mod groups;
mod head;
mod line;
mod survey;
#[cfg(test)]
mod tests;

use anyhow::{Result, bail};

use dump::Dump;
use line::Lines;
use survey::Survey;

/// More than the longest work queue.
pub const MAX_BYTES: usize = 16 << 20;
pub const TOO_LONG: &str = "the input holds more than the limit of 16 MiB";

/// How the digits of a group of several bytes are ordered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupOrder {
    /// As in memory.
    Bytes,
    /// As a number that was read from little-endian memory.
    Words,
}

/// What the first column is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FirstColumn {
    Offsets(Radix),
    /// Neither data, nor offsets that can be checked.
    Ignored,
    Data,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Radix {
    Hex = 16,
    Octal = 8,
    Decimal = 10,
}

impl Radix {
    const ALL: &[Self] = &[Self::Hex, Self::Octal, Self::Decimal];

    fn parse(self, digits: &str) -> Option<u64> {
        u64::from_str_radix(digits, self as u32).ok()
    }

    fn show(self, offset: u64) -> String {
        match self {
            Self::Hex => format!("{offset:#x}"),
            Self::Octal => format!("{offset:#o}"),
            Self::Decimal => offset.to_string(),
        }
    }

    fn flag(self) -> String {
        format!("`--offsets {self:?}`").to_lowercase()
    }
}

/// What the user has said of the text.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hints {
    pub order: Option<GroupOrder>,
    pub first_column: Option<FirstColumn>,
}

/// The bytes that a file holds or spells out.
pub fn parse(file: &[u8], hints: Hints) -> Result<Vec<u8>> {
    match encoding::as_text(file) {
        Some(text) => parse_hex(&text, hints),
        None => Ok(file.to_vec()),
    }
}

/// The bytes that text spells out.
pub fn parse_hex(text: &str, hints: Hints) -> Result<Vec<u8>> {
    const INVISIBLE: [char; 2] = ['\u{feff}', '\u{200b}'];
    let text = text.replace("\r\n", "\n").replace(INVISIBLE, "");
    let lines = Lines::new(&text, hints.first_column);
    let survey = Survey::new(lines.clone(), hints)?;

    // Nothing marks the radix of the offsets, so each is tried, and those that add up must agree.
    let (mut fitting, mut failures) = (Vec::new(), Vec::new());
    for &radix in &survey.radices {
        let mut dump = Dump::new(&survey, radix);
        match dump.read(lines.clone()) {
            Ok(()) => fitting.push(dump),
            Err(error) => failures.push((dump.line, error)),
        }
    }
    if let Some(other) = fitting.iter().find(|dump| dump.bytes != fitting[0].bytes) {
        let choice = |dump: &Dump| format!("{} ({} bytes)", dump.radix.flag(), dump.bytes.len());
        bail!(
            "line {}: the offsets do not show their radix, so the length of the `*` is \
             ambiguous: give {}. Unless told otherwise, od writes octal, and hexdump and xxd hex",
            other.first_repeat.unwrap_or(other.line),
            fitting.iter().map(choice).collect::<Vec<_>>().join(" or ")
        );
    }
    // The radix that lasted longest is the likeliest, and so is its complaint.
    let furthest = failures.into_iter().rev().max_by_key(|(line, _)| *line);
    match (fitting.pop(), furthest) {
        (None, Some((_, error))) => Err(error),
        (dump, _) => Ok(dump.map(|dump| dump.bytes).unwrap_or_default()),
    }
}
