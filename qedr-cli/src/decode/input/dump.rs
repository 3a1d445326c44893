//! Joins the rows of a dump, and checks that none is missing.

use anyhow::{Context, Result, bail, ensure};

use super::groups::{self, TextColumn, quoted};
use super::head::{Offset, Place};
use super::line::{Line, Lines, Row};
use super::survey::Survey;
use super::{GroupOrder, MAX_BYTES, Radix, TOO_LONG};

/// One reading of a text, with its offsets in one radix.
pub struct Dump<'t> {
    survey: &'t Survey,
    pub radix: Radix,
    pub bytes: Vec<u8>,
    /// The line that the reading has reached.
    pub line: usize,
    /// The line whose offset ended the first `*`.
    pub first_repeat: Option<usize>,
    /// The offset of the first byte, if the lines have offsets.
    origin: Option<u64>,
    /// The same for Verilog's addresses, and the one that the next word must have.
    word_origin: Option<u64>,
    word_address: Option<u64>,
    /// The label of the first row.
    label: Option<&'t str>,
    last_row_len: usize,
    last_group_size: usize,
    /// A `*` has said that the last row repeats up to the next offset.
    repeating: bool,
    /// The line of a title, and where it says that the bytes end.
    announced_end: Option<(usize, usize)>,
}

impl<'t> Dump<'t> {
    pub fn new(survey: &'t Survey, radix: Radix) -> Self {
        Self {
            survey,
            radix,
            bytes: Vec::new(),
            line: 0,
            first_repeat: None,
            origin: None,
            word_origin: None,
            word_address: None,
            label: None,
            last_row_len: 0,
            last_group_size: 0,
            repeating: false,
            announced_end: None,
        }
    }

    pub fn read(&mut self, lines: Lines<'t>) -> Result<()> {
        for (number, line) in lines {
            self.line = number;
            line.and_then(|line| self.add(line))
                .with_context(|| format!("line {number}"))?;
        }
        ensure!(
            !self.repeating,
            "the dump is cut short: after its last `*`, no offset says where it ends"
        );
        ensure!(!self.bytes.is_empty(), "the input holds no bytes");
        self.check_announced_end()
    }

    fn add(&mut self, line: Line<'t>) -> Result<()> {
        match line {
            Line::Blank | Line::Verilog => {}
            Line::Repeat => {
                ensure!(
                    self.origin.is_some(),
                    "`*` repeats a line, but only offsets say how often: dump again with -v"
                );
                self.repeating = true;
            }
            Line::Length(length) => {
                self.check_announced_end()?;
                self.announced_end = Some((self.line, self.bytes.len().saturating_add(length)));
            }
            Line::Data(row) => self.add_row(&row)?,
        }
        Ok(())
    }

    fn add_row(&mut self, row: &Row<'t>) -> Result<()> {
        let order = self.order_of(row)?;
        match row.head.place {
            Place::Offset(offset) => self.advance_to(offset, row)?,
            _ => self.check_belongs(row)?,
        }
        ensure!(self.bytes.len() + row.len() <= MAX_BYTES, TOO_LONG);
        self.bytes.extend(groups::bytes(&row.groups, order));
        self.last_row_len = row.len();
        self.last_group_size = row.groups.last().map_or(0, |group| group.size());
        Ok(())
    }

    fn order_of(&self, row: &Row) -> Result<GroupOrder> {
        let given = self.survey.given_order;
        if let TextColumn::Shows(shown) = row.text {
            ensure!(
                given.is_none_or(|given| given == shown),
                "its text column shows the other byte order: leave --groups out"
            );
            return Ok(shown);
        }
        if let Some(order) = given.or(self.survey.shown_order) {
            return Ok(order);
        }
        let bytes = |order| groups::bytes(&row.groups, order);
        ensure!(
            !(row.looks_like_words || self.survey.looks_like_words)
                || bytes(GroupOrder::Bytes).eq(bytes(GroupOrder::Words)),
            "the byte order is ambiguous: give `--groups words` if these are numbers, as from gdb, \
             od, plain hexdump, `xxd -e`, the kernel or $writememh, or `--groups bytes` if they \
             are in the order of memory"
        );
        Ok(GroupOrder::Bytes)
    }

    /// Checks what can be checked of a row with no offset.
    fn check_belongs(&mut self, row: &Row<'t>) -> Result<()> {
        ensure!(
            self.origin.is_none(),
            "it has no offset, unlike those before"
        );
        let label = row.head.label;
        let first = *self.label.get_or_insert(label);
        ensure!(
            label.is_empty() || label == first,
            "its label `{}` is not that of the first line: keep the lines of one dump only",
            quoted(label)
        );
        self.word_address = row.word_address.or(self.word_address);
        if let Some(word) = row.groups.first()
            && let Some(address) = self.word_address.take()
        {
            let words = (self.bytes.len() / word.size()) as u64;
            let origin = self
                .word_origin
                .get_or_insert(address.saturating_sub(words));
            let expected = origin.saturating_add(words);
            ensure!(
                address == expected,
                "its address is @{address:x}, but the words before it end at @{expected:x}; \
                 something is missing or repeated"
            );
        }
        Ok(())
    }

    fn advance_to(&mut self, offset: Offset, row: &Row) -> Result<()> {
        ensure!(
            self.bytes.is_empty() || self.origin.is_some(),
            "it has an offset, unlike those before"
        );
        ensure!(
            offset.has_colon || row.groups.iter().all(|group| group.size() != 3),
            "these are od's octal words: dump again with `od -tx1`"
        );
        let Some(offset) = self.radix.parse(offset.digits) else {
            bail!(
                "`{}` is no offset for {}",
                quoted(offset.digits),
                self.radix.flag()
            );
        };
        let origin = *self.origin.get_or_insert(offset);
        let expected = origin.saturating_add(self.bytes.len() as u64);
        let repeating = std::mem::take(&mut self.repeating);
        match offset.checked_sub(expected) {
            Some(0) => {}
            Some(gap) if repeating && gap.is_multiple_of(self.last_row_len as u64) => {
                self.repeat(gap)?
            }
            None if row.groups.is_empty() && self.is_padding(expected - offset) => {
                self.bytes.truncate((offset - origin) as usize);
            }
            _ => bail!(
                "its offset is {}, but the lines before it end at {}; something is missing or \
                 repeated (if these are not offsets, give `--offsets ignore` or `--offsets none`)",
                self.radix.show(offset),
                self.radix.show(expected)
            ),
        }
        Ok(())
    }

    fn repeat(&mut self, gap: u64) -> Result<()> {
        ensure!(gap <= (MAX_BYTES - self.bytes.len()) as u64, TOO_LONG);
        let last_row = self.bytes.len() - self.last_row_len..self.bytes.len();
        for _ in 0..gap as usize / self.last_row_len {
            self.bytes.extend_from_within(last_row.clone());
        }
        self.first_repeat.get_or_insert(self.line);
        Ok(())
    }

    /// od fills its last word up with zeros, and its last offset says how many are real.
    fn is_padding(&self, count: u64) -> bool {
        let mut last = self.bytes.iter().rev().take(count as usize);
        count < self.last_group_size as u64 && last.all(|&byte| byte == 0)
    }

    fn check_announced_end(&self) -> Result<()> {
        match self.announced_end {
            Some((line, end)) if end != self.bytes.len() => bail!(
                "the title on line {line} says that the bytes end at {end}, but they end at {}; \
                 for a part of a dump, leave the title out",
                self.bytes.len()
            ),
            _ => Ok(()),
        }
    }
}
