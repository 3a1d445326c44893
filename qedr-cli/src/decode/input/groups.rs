//! Groups of hex digits, and the column that shows the same bytes as text.

use anyhow::{Result, ensure};

use super::GroupOrder;

/// `xxd` shows at most this many bytes on a line.
const WIDEST_DUMP: usize = 256;
const QUOTED_CHARS: usize = 24;
/// What `hexdump -C`, `od -z` and DPDK put around the text. In xxd's, these are only characters.
const FENCES: [char; 3] = ['|', '>', '<'];

/// Digits that stand together.
#[derive(Clone, Copy)]
pub struct Group<'t> {
    pub digits: &'t str,
    /// It starts with `0x`.
    pub is_number: bool,
}

impl<'t> Group<'t> {
    fn parse(token: &'t str) -> Result<Self> {
        let group = Self::unchecked(token);
        ensure!(
            is_hex(group.digits),
            "`{}` is not hex (for a binary file, give --binary)",
            quoted(token)
        );
        ensure!(
            group.is_whole(),
            "`{}` has an odd number of digits ({}), so a digit is missing or they are not hex",
            quoted(token),
            group.digits.len()
        );
        Ok(group)
    }

    fn unchecked(token: &'t str) -> Self {
        let number = without_0x(token);
        Self {
            digits: number.unwrap_or(token),
            is_number: number.is_some(),
        }
    }

    fn is_whole(self) -> bool {
        self.digits.len().is_multiple_of(2) || (self.is_number && self.digits.len() == 1)
    }

    /// In bytes.
    pub fn size(self) -> usize {
        self.digits.len().div_ceil(2)
    }

    fn bytes(self, order: GroupOrder) -> impl Iterator<Item = u8> {
        let value = |digit: &u8| char::from(*digit).to_digit(16).unwrap_or(0) as u8;
        let mut pairs = self.digits.as_bytes().chunks(2);
        std::iter::from_fn(move || match order {
            GroupOrder::Bytes => pairs.next(),
            GroupOrder::Words => pairs.next_back(),
        })
        .map(move |pair| pair.iter().fold(0, |high, digit| high << 4 | value(digit)))
    }
}

/// The start of `text`, fit for a message.
pub fn quoted(text: &str) -> String {
    let start = text.chars().take(QUOTED_CHARS);
    start.flat_map(char::escape_debug).collect()
}

pub fn without_0x(token: &str) -> Option<&str> {
    token
        .strip_prefix("0x")
        .or_else(|| token.strip_prefix("0X"))
}

pub fn is_hex(digits: &str) -> bool {
    !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// The first word of `text`, and what follows it.
pub fn split_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    text.split_once(char::is_whitespace).unwrap_or((text, ""))
}

fn tokens(text: &str) -> impl Iterator<Item = &str> {
    let is_separator = |each: char| each.is_whitespace() || ",;:-{}[]\"'".contains(each);
    text.split(is_separator)
        .flat_map(|token| token.split("\\x"))
        .filter(|token| !token.is_empty())
}

pub fn parse(text: &str) -> Result<Vec<Group<'_>>> {
    tokens(text).map(Group::parse).collect()
}

/// Whether `text` has groups and nothing else.
pub fn are_groups(text: &str) -> bool {
    let mut groups = tokens(text).map(Group::unchecked).peekable();
    groups.peek().is_some() && groups.all(|group| is_hex(group.digits) && group.is_whole())
}

pub fn bytes(groups: &[Group], order: GroupOrder) -> impl Iterator<Item = u8> {
    groups.iter().flat_map(move |group| group.bytes(order))
}

/// What follows the groups of a line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TextColumn {
    Absent,
    /// It agrees with the groups in both orders.
    Agrees,
    /// It agrees with them only in this one.
    Shows(GroupOrder),
    /// Someone has changed the hex or the text.
    Differs,
}

/// Parts the groups from the column that shows them as text. The text can look like hex,
/// and its spacing may be lost, so it is known by what it says.
pub fn split_text_column(line: &str) -> Result<(Vec<Group<'_>>, TextColumn)> {
    let (mut found, mut len) = (Vec::new(), 0);
    let mut rest = line.trim_start();
    while !rest.is_empty() {
        if len <= WIDEST_DUMP && rest.len() <= 4 * WIDEST_DUMP {
            let agrees = |order| shows(rest, bytes(&found, order));
            match [GroupOrder::Bytes, GroupOrder::Words].map(agrees) {
                [true, true] => return Ok((found, TextColumn::Agrees)),
                [true, false] => return Ok((found, TextColumn::Shows(GroupOrder::Bytes))),
                [false, true] => return Ok((found, TextColumn::Shows(GroupOrder::Words))),
                [false, false] => {}
            }
        }
        let (word, after) = split_word(rest);
        match parse(word) {
            Ok(more) => {
                len += more.iter().map(|group| group.size()).sum::<usize>();
                found.extend(more);
            }
            Err(_) if could_be_text(rest, len) => return Ok((found, TextColumn::Differs)),
            Err(error) => return Err(error),
        }
        rest = after.trim_start();
    }
    Ok((found, TextColumn::Absent))
}

fn could_be_text(column: &str, bytes: usize) -> bool {
    let is_fenced = column.starts_with(FENCES) && column.ends_with(FENCES);
    let text = column.trim_start_matches(['|', ' ']);
    is_fenced || (text.chars().count() <= bytes && text.contains('.'))
}

fn shows(column: &str, bytes: impl Iterator<Item = u8>) -> bool {
    let tells = |each: &char| !each.is_whitespace() && !FENCES.contains(each);
    let shown = bytes.map(|byte| match byte {
        b' '..=b'~' => char::from(byte.to_ascii_lowercase()),
        _ => '.',
    });
    let column = column.chars().map(|each| each.to_ascii_lowercase());
    shown.filter(tells).eq(column.filter(tells))
}
