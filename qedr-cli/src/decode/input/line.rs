//! The lines of a text, each sorted by what it is.

use anyhow::{Context, Result};

use super::groups::{self, Group, TextColumn, is_hex, split_text_column, split_word, without_0x};
use super::head::{Head, Place, is_data, without_stamp};
use super::{FirstColumn, Radix};

/// Comments, a pasted shell prompt, Markdown's fences, and the declarations of `xxd -i`.
const SKIPPED: [&str; 6] = ["#", "//", "$ ", "(gdb)", "```", "unsigned "];
/// A logged line with so many groups in a row is no mere message.
const GROUPS_OF_DATA: usize = 4;

pub enum Line<'t> {
    Blank,
    /// `*`: the line before repeats.
    Repeat,
    /// The title of DPDK's `rte_hexdump`, which says how many bytes follow.
    Length(usize),
    /// A comment that only Verilog's `$writememh` would write.
    Verilog,
    Data(Row<'t>),
}

pub struct Row<'t> {
    pub head: Head<'t>,
    /// Verilog's `@`, which counts words.
    pub word_address: Option<u64>,
    pub groups: Vec<Group<'t>>,
    pub text: TextColumn,
    /// Tools that write numbers lay their lines out so.
    pub looks_like_words: bool,
}

impl Row<'_> {
    pub fn len(&self) -> usize {
        self.groups.iter().map(|group| group.size()).sum()
    }
}

/// Gives each line with its number.
#[derive(Clone)]
pub struct Lines<'t> {
    lines: std::iter::Zip<std::ops::RangeFrom<usize>, std::str::Split<'t, [char; 2]>>,
    first_column: Option<FirstColumn>,
    /// The text is a log, in which offsets tell the dump from the messages around it.
    skips_messages: bool,
    in_dump: bool,
}

impl<'t> Lines<'t> {
    pub fn new(text: &'t str, first_column: Option<FirstColumn>) -> Self {
        let lines = text.split(['\n', '\r']);
        let mut logged = lines.clone().filter_map(|line| without_stamp(line.trim()));
        let has_place = |line| {
            let (head, rest) = Head::split(line, first_column, true, false);
            !matches!(head.place, Place::Unstated) && is_data(split_word(rest).0)
        };
        Self {
            skips_messages: logged.any(has_place),
            lines: (1..).zip(lines),
            first_column,
            in_dump: false,
        }
    }

    fn parse(&mut self, whole: &'t str) -> Result<Line<'t>> {
        let unstamped = without_stamp(whole.trim());
        let (line, is_logged) = (unstamped.unwrap_or(whole.trim()), unstamped.is_some());
        if line == "*" {
            return Ok(Line::Repeat);
        } else if is_verilog_comment(line) {
            return Ok(Line::Verilog);
        } else if line.is_empty() || SKIPPED.iter().any(|start| line.starts_with(start)) {
            return Ok(Line::Blank);
        } else if let Some(length) = announced_length(line) {
            return Ok(Line::Length(length));
        }
        let (first, after_first) = split_word(line);
        let word_address = first
            .strip_prefix('@')
            .and_then(|hex| Radix::Hex.parse(hex));
        let (head, rest) = match word_address {
            Some(_) => (Head::default(), after_first),
            None => Head::split(line, self.first_column, is_logged, self.in_dump),
        };
        let has_place = !matches!(head.place, Place::Unstated);
        if is_logged && self.skips_messages && !has_place && !has_run_of_groups(line) {
            return Ok(Line::Blank);
        }
        self.in_dump |= matches!(head.place, Place::Offset(_)) && !is_logged;

        let is_prefixed = is_logged || !head.label.is_empty();
        let (groups, text) = match has_place {
            true => split_text_column(rest)?,
            false if is_logged => {
                plain(rest, true).context("leave out the log's other messages")?
            }
            false => plain(rest, is_prefixed)?,
        };
        // `od -An` starts each line with one space.
        let is_like_od = whole
            .strip_prefix(' ')
            .is_some_and(|rest| rest.starts_with(first));
        let word_sizes: &[usize] = match head.place {
            // xxd's pairs of bytes are in the order of memory.
            Place::Offset(offset) if offset.has_colon && !is_prefixed => &[4, 8],
            _ if has_place || is_prefixed || is_like_od => &[2, 4, 8],
            _ if groups.len() > 1 => &[4, 8],
            _ => &[],
        };
        let are_sized = |&size: &usize| groups.iter().all(|group| group.size() == size);
        Ok(Line::Data(Row {
            looks_like_words: word_sizes.iter().any(are_sized)
                || groups.iter().any(|group| group.is_number),
            head,
            word_address,
            groups,
            text,
        }))
    }
}

impl<'t> Iterator for Lines<'t> {
    type Item = (usize, Result<Line<'t>>);

    fn next(&mut self) -> Option<Self::Item> {
        let (number, line) = self.lines.next()?;
        Some((number, self.parse(line)))
    }
}

/// A line without an offset. Nothing would show a lost byte, so a text column must agree.
fn plain(line: &str, expects_text: bool) -> Result<(Vec<Group<'_>>, TextColumn)> {
    let code = line.split('#').next().unwrap_or(line);
    let code = code.split("//").next().unwrap_or(code);
    let with_text = || {
        let split = split_text_column(line).ok();
        split.filter(|(groups, text)| !groups.is_empty() && *text != TextColumn::Differs)
    };
    if let Some(split) = expects_text.then(with_text).flatten() {
        return Ok(split);
    }
    match groups::parse(code) {
        Ok(groups) => Ok((groups, TextColumn::Absent)),
        Err(error) => with_text().ok_or(error),
    }
}

/// Icarus writes `// 0x00000010` among the words, and ModelSim a title.
fn is_verilog_comment(line: &str) -> bool {
    line.strip_prefix("// ").is_some_and(|comment| {
        let address = without_0x(comment).filter(|digits| digits.len() == 8);
        address.is_some_and(is_hex) || comment.starts_with("memory data file")
    })
}

/// `cqe at [0x7f00], len=32`
fn announced_length(line: &str) -> Option<usize> {
    let (title, length) = line.rsplit_once("], len=")?;
    let (title, _) = title.rsplit_once("at [")?;
    // The text column of a dump can say anything.
    length.parse().ok().filter(|_| !has_run_of_groups(title))
}

fn has_run_of_groups(line: &str) -> bool {
    let mut run = 0;
    line.split_whitespace().any(|word| {
        run = if is_data(word) { run + 1 } else { 0 };
        run == GROUPS_OF_DATA
    })
}
