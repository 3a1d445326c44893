//! What comes before the hex of a line: a log's stamp, a label, and an offset.

use super::groups::{are_groups, is_hex, split_word, without_0x};
use super::{FirstColumn, Radix};

const SHORTEST_OFFSET: usize = 4;
/// The digits of an offset from the kernel, DPDK or xxd, and of a 32-bit address.
const FULL_OFFSET: usize = 8;
const ADDRESS: usize = 16;
/// What the kernel prints for an address until it can hash one.
const UNHASHED: [&str; 2] = ["(____ptrval____)", "(ptrval)"];

#[derive(Clone, Copy)]
pub struct Offset<'t> {
    pub digits: &'t str,
    pub has_colon: bool,
    /// The radices in which some tool writes such an offset.
    pub radices: &'static [Radix],
}

/// Where a line says that its bytes belong.
#[derive(Clone, Copy, Default)]
pub enum Place<'t> {
    #[default]
    Unstated,
    Offset(Offset<'t>),
    /// An address that says nothing of the next line's.
    Opaque,
}

#[derive(Default)]
pub struct Head<'t> {
    pub label: &'t str,
    pub place: Place<'t>,
}

/// What follows the stamp of dmesg or syslog, if the line has one.
pub fn without_stamp(line: &str) -> Option<&str> {
    // The text column of a dump can say anything, but a month has fewer digits than an offset.
    if line.bytes().take_while(u8::is_ascii_hexdigit).count() > SHORTEST_OFFSET {
        return None;
    }
    let mut rest = line;
    if let Some((_, message)) = line
        .split_once(" kernel: ")
        .filter(|(stamp, _)| has_time(stamp))
    {
        rest = message;
    } else if let Some(level) = line.strip_prefix("kern  :").or(line.strip_prefix("kern :")) {
        rest = level.split_once(':')?.1;
    } else if let [b'<', b'0'..=b'7', b'>', ..] = line.as_bytes() {
        rest = &line["<7>".len()..];
    }
    let (first, after) = split_word(rest);
    if first.contains('T') && has_time(first) {
        rest = after;
    }
    rest = rest.trim_start();
    if let Some((stamp, after)) = bracketed(rest) {
        let is_clock = stamp.len() == "12:00:00".len() && has_time(stamp) && !after.is_empty();
        if is_clock || stamp.contains('.') || (stamp.contains(':') && stamp.contains(' ')) {
            // The id of the thread or CPU may follow at once.
            rest = bracketed(after).map_or(after, |(_, after)| after);
        }
    }
    (rest.len() < line.len()).then(|| rest.trim_start())
}

fn bracketed(text: &str) -> Option<(&str, &str)> {
    text.strip_prefix('[')?.split_once(']')
}

fn has_time(text: &str) -> bool {
    let shape = |byte: &u8| if byte.is_ascii_digit() { b'0' } else { *byte };
    let mut windows = text.as_bytes().windows("00:00:00".len());
    windows.any(|window| window.iter().map(shape).eq(*b"00:00:00"))
}

impl<'t> Head<'t> {
    /// Parts the head from the rest of a line. `in_dump` says that earlier lines had offsets.
    pub fn split(
        line: &'t str,
        first_column: Option<FirstColumn>,
        is_logged: bool,
        in_dump: bool,
    ) -> (Self, &'t str) {
        if first_column == Some(FirstColumn::Data) {
            return Self::with_label(line).unwrap_or((Self::default(), line));
        }
        let (mut head, rest) = Self::with_leading_offset(line, in_dump)
            .or_else(|| Self::with_label_and_offset(line))
            .or_else(|| Self::with_bare_offset(line, first_column.is_some(), in_dump))
            .or_else(|| Self::with_label(line))
            .unwrap_or((Self::default(), line));
        if let Place::Offset(Offset { digits, .. }) = head.place {
            // The kernel hashes each address that it prints, to 32 bits.
            let is_hashed = (is_logged || !head.label.is_empty())
                && digits.len() == ADDRESS
                && digits.starts_with("00000000");
            if first_column.map_or(is_hashed, |column| column == FirstColumn::Ignored) {
                head.place = Place::Opaque;
            }
        }
        (head, rest)
    }

    fn at(label: &'t str, token: &'t str, has_colon: bool) -> Option<Self> {
        let digits = without_0x(token).unwrap_or(token);
        // od pads to six digits of hex, or to seven of octal or decimal. hexdump's hex has seven.
        let is_like_od = digits.len() == 7 || (digits.len() > 7 && !digits.starts_with('0'));
        let radices = match has_colon {
            _ if digits.len() < token.len() || !label.is_empty() => &[Radix::Hex],
            false if is_like_od => Radix::ALL,
            // `xxd -d`
            true if digits.len() == FULL_OFFSET => &[Radix::Hex, Radix::Decimal],
            _ => &[Radix::Hex],
        };
        let offset = Offset {
            digits,
            has_colon,
            radices,
        };
        (is_hex(digits) && Radix::Hex.parse(digits).is_some()).then_some(Self {
            label,
            place: Place::Offset(offset),
        })
    }

    /// `00000010: …`, `10: …`, or gdb's `0x7f00 <ring+16>: …`.
    fn with_leading_offset(line: &'t str, in_dump: bool) -> Option<(Self, &'t str)> {
        let (first, rest) = split_word(line);
        let Some(token) = first.strip_suffix(':') else {
            let (_, rest) = rest.trim_start().strip_prefix('<')?.split_once(">:")?;
            return Some((Self::at("", first, true)?, rest));
        };
        let (next, _) = split_word(rest);
        let is_offset = match token.len() {
            // Neither the first of bytes that colons part, nor a label such as `db`.
            ..SHORTEST_OFFSET => {
                let is_even = Radix::Hex
                    .parse(token)
                    .is_some_and(|offset| offset % 2 == 0);
                is_data(next) && !next.contains(':') && (is_even || in_dump)
            }
            SHORTEST_OFFSET..FULL_OFFSET => is_data(next) || next.is_empty(),
            _ => !is_hex_with_colon(next),
        };
        Some((Self::at("", token, true).filter(|_| is_offset)?, rest))
    }

    /// `cqe: 00000010: …`, as from `print_hex_dump`, which puts no space after its prefix.
    fn with_label_and_offset(line: &'t str) -> Option<(Self, &'t str)> {
        colons(line).find_map(|(before, rest)| {
            if let Some(label) = UNHASHED.iter().find_map(|text| before.strip_suffix(text)) {
                let place = Place::Opaque;
                return Some((Self { label, place }, rest));
            }
            let digits = before
                .bytes()
                .rev()
                .take_while(u8::is_ascii_hexdigit)
                .count();
            let width = [ADDRESS, FULL_OFFSET]
                .into_iter()
                .find(|&width| width <= digits)?;
            let (label, token) = before.split_at(before.len() - width);
            let is_last = !is_hex_with_colon(split_word(rest).0);
            Some((Self::at(label, token, true).filter(|_| is_last)?, rest))
        })
    }

    /// `0000020 …`. Without a colon, an offset stands out from the data by its length.
    fn with_bare_offset(line: &'t str, is_told: bool, in_dump: bool) -> Option<(Self, &'t str)> {
        const OD_HEX: usize = 6;
        let (first, rest) = split_word(line);
        let width = without_0x(first).unwrap_or(first).len();
        let (next, _) = split_word(rest);
        let stands_out = is_hex(next)
            && (next.len() < width || width % 2 == 1 || (width == OD_HEX && next.len() > width));
        let is_offset = is_told || (width >= SHORTEST_OFFSET && (in_dump || stands_out));
        Some((Self::at("", first, false).filter(|_| is_offset)?, rest))
    }

    /// `cqe: …`. A label of hex digits, such as `db`, must be one word.
    fn with_label(line: &'t str) -> Option<(Self, &'t str)> {
        let (label, rest) = colons(line).find(|(_, rest)| is_data(split_word(rest).0))?;
        let place = Place::Unstated;
        (is_hex(label) || !are_groups(label)).then_some((Self { label, place }, rest))
    }
}

fn is_hex_with_colon(word: &str) -> bool {
    word.strip_suffix(':').is_some_and(is_hex)
}

pub fn is_data(word: &str) -> bool {
    are_groups(word) && !is_hex_with_colon(word)
}

/// What lies before and after each colon that ends a word, up to where the data plainly starts.
fn colons(line: &str) -> impl Iterator<Item = (&str, &str)> {
    let words = std::iter::successors(Some(split_word(line)), |(_, rest)| Some(split_word(rest)));
    let starts_data = |word: &str, rest: &str| {
        let (next, _) = split_word(rest);
        is_data(word) && (is_data(next) || next.starts_with(['#', '/']))
    };
    words
        .take_while(move |(word, rest)| !word.is_empty() && !starts_data(word, rest))
        .filter(|(word, _)| word.ends_with(':'))
        .filter_map(|(_, rest)| {
            let before = line[..line.len() - rest.len()].trim_end();
            Some((before.strip_suffix(':')?, rest))
        })
}
