//! What only the text as a whole can show.

use anyhow::{Context, Result, bail, ensure};

use super::groups::TextColumn;
use super::head::{Offset, Place};
use super::line::{Line, Lines, Row};
use super::{FirstColumn, GroupOrder, Hints, Radix};

pub struct Survey {
    /// The radices that the offsets may have. There is at least one.
    pub radices: Vec<Radix>,
    /// The order that the user gave.
    pub given_order: Option<GroupOrder>,
    /// The order that the text columns show, if none shows the other.
    pub shown_order: Option<GroupOrder>,
    /// It may be from `$writememh`, whose words are numbers however they are laid out.
    pub looks_like_words: bool,
}

/// What has been seen so far.
#[derive(Default)]
struct Tally<'t> {
    rows: usize,
    first_row: Option<(usize, Row<'t>)>,
    shown: Vec<GroupOrder>,
    is_verilog: bool,
    /// Rows with no offset, and one group that is as large as the first row's.
    lone_words: usize,
    /// The first group of the last row, and the bytes after it.
    last_lead: Option<(&'t str, usize)>,
    /// Rows whose first group is what an offset would be.
    counting_rows: usize,
}

impl Survey {
    pub fn new(lines: Lines, hints: Hints) -> Result<Self> {
        let mut tally = Tally::default();
        for (number, line) in lines {
            match line.with_context(|| format!("line {number}"))? {
                Line::Data(row) => tally.add(number, row),
                Line::Verilog => tally.is_verilog = true,
                _ => {}
            }
        }
        let Some((number, first)) = &tally.first_row else {
            bail!("the input holds no bytes");
        };
        let offset = match first.head.place {
            Place::Offset(offset) => Some(offset),
            _ => None,
        };
        ensure!(
            hints.first_column.is_some() || !tally.is_first_column_in_doubt(first, offset),
            "line {number}: the first column is ambiguous: give `--offsets hex` (or `octal` or \
             `decimal`) if it holds offsets, or `--offsets none` if it holds data"
        );
        let is_column_of_words = tally.rows > 1 && tally.lone_words == tally.rows;
        Ok(Self {
            radices: match (hints.first_column, offset) {
                (Some(FirstColumn::Offsets(radix)), _) => vec![radix],
                (_, Some(offset)) => offset.radices.to_vec(),
                (_, None) => vec![Radix::Hex],
            },
            given_order: hints.order,
            shown_order: tally.shown.pop().filter(|_| tally.shown.is_empty()),
            looks_like_words: tally.is_verilog
                || (is_column_of_words && [2, 4, 8].contains(&first.len())),
        })
    }
}

impl<'t> Tally<'t> {
    fn add(&mut self, number: usize, row: Row<'t>) {
        self.rows += 1;
        self.is_verilog |= row.word_address.is_some();
        if let TextColumn::Shows(order) = row.text
            && !self.shown.contains(&order)
        {
            self.shown.push(order);
        }
        if let (Place::Unstated, [lead, others @ ..]) = (row.head.place, &row.groups[..]) {
            let first_len = self.first_row.as_ref().map(|(_, first)| first.len());
            let is_lone = others.is_empty() && first_len.is_none_or(|len| len == row.len());
            self.lone_words += usize::from(is_lone);
            let last = self
                .last_lead
                .replace((lead.digits, row.len() - lead.size()));
            self.counting_rows += usize::from(last.is_some_and(|last| follows(last, lead.digits)));
        }
        self.first_row.get_or_insert((number, row));
    }

    fn is_first_column_in_doubt(&self, first: &Row, offset: Option<Offset>) -> bool {
        match offset {
            // A word of data would look the same, and no other line bears the offset out.
            Some(Offset {
                digits, has_colon, ..
            }) => {
                self.rows == 1
                    && !has_colon
                    && first.text == TextColumn::Absent
                    && digits.len().is_multiple_of(2 * size_of::<u32>())
                    && Radix::Hex.parse(digits) != Some(0)
            }
            None => self.counting_rows > 0 && 2 * self.counting_rows >= self.rows - 1,
        }
    }
}

/// Whether `next` is the offset that would come after a row with this one and so many bytes.
fn follows((last, bytes): (&str, usize), next: &str) -> bool {
    let step = |radix: &Radix| radix.parse(next)?.checked_sub(radix.parse(last)?);
    bytes >= size_of::<u32>()
        && Radix::ALL
            .iter()
            .any(|radix| step(radix) == Some(bytes as u64))
}
