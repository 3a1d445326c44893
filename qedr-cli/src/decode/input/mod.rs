//! Turns a binary file, or hex as people paste it, into bytes. Nothing here guesses in silence.

mod line;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, bail, ensure};

use line::Line;

/// More than the longest work queue.
pub const MAX_BYTES: usize = 16 << 20;
pub const TOO_LONG: &str = "the input holds more than the limit of 16 MiB";

/// Text with so few control characters is damaged text. Even an inline WQE of letters has more.
const CHARS_PER_STRAY_CONTROL: usize = 32;

/// How the digits of a group of several bytes are ordered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupOrder {
    /// As in memory.
    Bytes,
    /// As a number that was read from little-endian memory.
    Words,
}

/// The bytes that a file holds or spells out.
pub fn parse(file: &[u8], order: Option<GroupOrder>) -> Result<Vec<u8>> {
    match as_text(file) {
        Some(text) => parse_hex(&text, order),
        None => Ok(file.to_vec()),
    }
}

/// Rings are full of zeros and small numbers, which text lacks.
fn as_text(file: &[u8]) -> Option<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks();
        let units: Vec<_> = pairs.iter().copied().map(unit).collect();
        String::from_utf16(&units).ok().filter(|_| rest.is_empty())
    };
    // Windows leaves this at the end of some files.
    let unmarked = file
        .strip_suffix(b"\x1a")
        .filter(|rest| rest.ends_with(b"\n"))
        .unwrap_or(file);
    let text = match file {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ => match str::from_utf8(unmarked) {
            Ok(text) => text.to_owned(),
            Err(_) => unmarked.iter().copied().map(char::from).collect(),
        },
    };
    let text = without_colours(&text);
    let count = |test: fn(&char) -> bool| text.chars().filter(test).count();
    let controls = count(|each| each.is_ascii_control() && !each.is_ascii_whitespace());
    let (ascii, all) = (count(char::is_ascii), count(|_| true));
    (controls <= all / CHARS_PER_STRAY_CONTROL && 2 * ascii >= all).then_some(text)
}

/// Removes the terminal's colour codes, which newer releases of `xxd` and gdb write.
fn without_colours(text: &str) -> String {
    const START: &str = "\x1b[";
    let mut parts = text.split(START);
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let after_numbers =
            part.trim_start_matches(|each: char| each.is_ascii_digit() || each == ';');
        match after_numbers.strip_prefix(['m', 'K']) {
            Some(rest) => plain.push_str(rest),
            None => plain.extend([START, part]),
        }
    }
    plain
}

/// The bytes that text spells out.
pub fn parse_hex(text: &str, order: Option<GroupOrder>) -> Result<Vec<u8>> {
    const INVISIBLE: [char; 2] = ['\u{feff}', '\u{200b}'];
    let text = text.replace("\r\n", "\n").replace(INVISIBLE, "");
    let mut dump = Dump::default();
    for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
        let parsed = Line::parse(line, order, dump.origin.is_some());
        parsed
            .and_then(|line| dump.add(line))
            .with_context(|| format!("line {number}"))?;
    }
    ensure!(
        !dump.repeating,
        "the dump is cut short: after its last `*`, no offset says where it ends"
    );
    ensure!(!dump.bytes.is_empty(), "the input holds no bytes");
    Ok(dump.bytes)
}

#[derive(Default)]
struct Dump {
    bytes: Vec<u8>,
    /// The offset of the first byte, if the lines have offsets.
    origin: Option<u64>,
    last_line_len: usize,
    /// A `*` has said that the last line repeats up to the next offset.
    repeating: bool,
}

impl Dump {
    fn add(&mut self, line: Line) -> Result<()> {
        match line {
            Line::Blank => {}
            Line::Repeat => {
                ensure!(
                    self.origin.is_some(),
                    "`*` repeats a line, but only in a dump with offsets"
                );
                self.repeating = true;
            }
            Line::Data { offset, bytes } => {
                match offset {
                    Some(offset) => self.advance_to(offset)?,
                    None => ensure!(
                        self.origin.is_none(),
                        "it has no offset, unlike those before"
                    ),
                }
                ensure!(self.bytes.len() + bytes.len() <= MAX_BYTES, TOO_LONG);
                self.last_line_len = bytes.len();
                self.bytes.extend(bytes);
            }
        }
        Ok(())
    }

    fn advance_to(&mut self, offset: u64) -> Result<()> {
        let is_first = self.bytes.is_empty();
        ensure!(
            is_first || self.origin.is_some(),
            "it has an offset, unlike those before"
        );
        let expected = self
            .origin
            .get_or_insert(offset)
            .saturating_add(self.bytes.len() as u64);
        let repeating = std::mem::take(&mut self.repeating);
        match offset.checked_sub(expected) {
            Some(0) => {}
            Some(gap) if repeating && gap.is_multiple_of(self.last_line_len as u64) => {
                ensure!(gap <= (MAX_BYTES - self.bytes.len()) as u64, TOO_LONG);
                let start = self.bytes.len() - self.last_line_len;
                for _ in 0..gap as usize / self.last_line_len {
                    self.bytes
                        .extend_from_within(start..start + self.last_line_len);
                }
            }
            _ => bail!(
                "its offset is {offset:#x}, but the lines before it end at {expected:#x}; \
                 something is missing or repeated"
            ),
        }
        Ok(())
    }
}
