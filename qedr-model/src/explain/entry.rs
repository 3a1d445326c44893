//! The account of one structure: a title, and a line for each field.

use alloc::format;
use alloc::string::String;
use core::fmt::{self, Write};

use crate::layout::Field;

const NAME_WIDTH: usize = 30;
const BYTES_IN_A_LINE: usize = 16;

#[derive(Clone, Debug)]
pub(super) struct Entry(String);

impl Entry {
    pub fn new(title: fmt::Arguments<'_>) -> Self {
        Self(format!("{title}\n"))
    }

    pub fn line(&mut self, offset: usize, name: &str, value: fmt::Arguments<'_>) {
        // Writing to a string cannot fail.
        let _ = writeln!(self.0, "  {offset:>3}  {name:NAME_WIDTH$}{value}");
    }

    /// Adds fields of the structure that starts `base` bytes into `bytes`.
    pub fn fields(&mut self, bytes: &[u8], base: usize, fields: &[Field]) {
        for field in fields {
            let (offset, value) = (base + field.byte, field.get(&bytes[base..]));
            match (field.width, value) {
                (1, 0) => self.line(offset, field.name, format_args!("no")),
                (1, _) => self.line(offset, field.name, format_args!("yes")),
                (_, 0..10) => self.line(offset, field.name, format_args!("{value}")),
                (u64::BITS, _) => self.line(offset, field.name, format_args!("{value:#x}")),
                _ => self.line(offset, field.name, format_args!("{value} ({value:#x})")),
            }
        }
    }

    /// Adds a field whose values have names.
    pub fn named(&mut self, bytes: &[u8], field: Field, names: &[&str]) {
        let value = field.get(bytes);
        self.line(
            field.byte,
            field.name,
            format_args!("{value} ({})", name_of(value, names)),
        );
    }

    pub fn data(&mut self, offset: usize, name: &str, data: &[u8]) {
        for (index, row) in data.chunks(BYTES_IN_A_LINE).enumerate() {
            let hex: String = row.iter().map(|byte| format!("{byte:02x} ")).collect();
            let name = if index == 0 { name } else { "" };
            self.line(
                offset + index * BYTES_IN_A_LINE,
                name,
                format_args!("{}", hex.trim_end()),
            );
        }
    }

    pub fn problem(&mut self, problem: impl fmt::Display) {
        let _ = writeln!(self.0, "  problem: {problem}");
    }
}

pub(super) fn name_of<'a>(value: u64, names: &[&'a str]) -> &'a str {
    names.get(value as usize).copied().unwrap_or("unknown")
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The size of the run of zeroed units that `bytes` starts with.
pub(super) fn zeros(bytes: &[u8], unit: usize) -> usize {
    bytes.iter().take_while(|&&byte| byte == 0).count() / unit * unit
}
