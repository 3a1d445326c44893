//! One line of hex: an offset perhaps, groups of digits, and perhaps the same bytes as text.

use anyhow::{Result, bail, ensure};

use super::GroupOrder;

/// Comments, a pasted shell prompt, Markdown's fences, and the declarations of `xxd -i`.
const SKIPPED: [&str; 6] = ["#", "//", "$ ", "(gdb)", "```", "unsigned "];
/// `xxd` shows at most this many bytes on a line.
const WIDEST_DUMP: usize = 256;
const QUOTED_CHARS: usize = 24;

pub enum Line {
    Blank,
    /// `*`: the line before repeats.
    Repeat,
    Data {
        offset: Option<u64>,
        bytes: Vec<u8>,
    },
}

/// Digits that stand together.
struct Group {
    bytes: Vec<u8>,
    /// It starts with `0x`.
    is_number: bool,
}

impl Line {
    pub fn parse(line: &str, order: Option<GroupOrder>, in_dump: bool) -> Result<Self> {
        let line = line.trim();
        if line == "*" {
            return Ok(Self::Repeat);
        }
        if line.is_empty() || SKIPPED.iter().any(|start| line.starts_with(start)) {
            return Ok(Self::Blank);
        }
        let Some((offset, has_colon, rest)) = split_offset(line, in_dump) else {
            let code = line
                .split('#')
                .next()
                .and_then(|code| code.split("//").next());
            let groups = groups(code.unwrap_or(line))?;
            let looks_like_words = groups.len() > 1 && are_all_sized(&groups, &[4, 8]);
            return Ok(Self::Data {
                offset: None,
                bytes: join(&groups, order, looks_like_words)?,
            });
        };
        let (groups, shown) = split_text_column(rest)?;
        // Plain `hexdump` and `od -x` show 16-bit words. `xxd`, with its colon, shows bytes.
        let word_sizes: &[usize] = if has_colon { &[4, 8] } else { &[2, 4, 8] };
        let bytes = join(&groups, order.or(shown), are_all_sized(&groups, word_sizes))?;
        Ok(Self::Data {
            offset: Some(offset),
            bytes,
        })
    }
}

fn without_prefix(token: &str) -> Option<&str> {
    token
        .strip_prefix("0x")
        .or_else(|| token.strip_prefix("0X"))
}

fn is_hex(digits: &str) -> bool {
    !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// The offset that starts a line, whether a colon follows it, and the rest of the line.
fn split_offset(line: &str, in_dump: bool) -> Option<(u64, bool, &str)> {
    const SHORTEST_OFFSET: usize = 4;
    let (first, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    // gdb puts a symbol between the address and the colon.
    let after_symbol = rest
        .trim_start()
        .strip_prefix('<')
        .and_then(|rest| rest.split_once(">:"));
    let (first, has_colon, rest) = match (first.strip_suffix(':'), after_symbol) {
        (Some(first), _) => (first, true, rest),
        (None, Some((_, rest))) => (first, true, rest),
        (None, None) => (first, false, rest),
    };
    let digits = without_prefix(first).unwrap_or(first);
    let offset = u64::from_str_radix(digits, 16).ok()?;
    // Without a colon, an offset stands out from the data by its length.
    let next = rest.split_whitespace().next().unwrap_or_default();
    let stands_out = is_hex(next) && (next.len() < digits.len() || digits.len() % 2 == 1);
    let is_offset = digits.len() >= SHORTEST_OFFSET && (has_colon || in_dump || stands_out);
    is_offset.then_some((offset, has_colon, rest))
}

fn groups(text: &str) -> Result<Vec<Group>> {
    let is_separator = |each: char| each.is_whitespace() || ",;:-{}[]\"'".contains(each);
    let tokens = text
        .split(is_separator)
        .flat_map(|token| token.split("\\x"));
    tokens
        .filter(|token| !token.is_empty())
        .map(group)
        .collect()
}

fn group(token: &str) -> Result<Group> {
    let number = without_prefix(token);
    let digits = number.unwrap_or(token);
    let quoted = || {
        token
            .chars()
            .take(QUOTED_CHARS)
            .flat_map(char::escape_debug)
            .collect::<String>()
    };
    ensure!(
        is_hex(digits),
        "`{}` is not hex (for a binary file, give --binary)",
        quoted()
    );
    let is_short_byte = number.is_some() && digits.len() == 1;
    ensure!(
        digits.len().is_multiple_of(2) || is_short_byte,
        "`{}` has an odd number of digits ({}), so a digit is missing",
        quoted(),
        digits.len()
    );
    let value = |digit: &u8| char::from(*digit).to_digit(16).unwrap_or(0) as u8;
    let pairs = digits.as_bytes().chunks(2);
    let bytes = pairs.map(|pair| pair.iter().fold(0, |high, digit| high << 4 | value(digit)));
    Ok(Group {
        bytes: bytes.collect(),
        is_number: number.is_some(),
    })
}

fn are_all_sized(groups: &[Group], sizes: &[usize]) -> bool {
    sizes
        .iter()
        .any(|&size| groups.iter().all(|group| group.bytes.len() == size))
}

fn in_order(groups: &[Group], order: GroupOrder) -> Vec<u8> {
    let mut bytes = Vec::new();
    for group in groups {
        match order {
            GroupOrder::Bytes => bytes.extend(&group.bytes),
            GroupOrder::Words => bytes.extend(group.bytes.iter().rev()),
        }
    }
    bytes
}

fn join(groups: &[Group], order: Option<GroupOrder>, look_like_words: bool) -> Result<Vec<u8>> {
    let bytes = in_order(groups, order.unwrap_or(GroupOrder::Bytes));
    let has_number = groups
        .iter()
        .any(|group| group.is_number && group.bytes.len() > 1);
    if order.is_none()
        && (look_like_words || has_number)
        && bytes != in_order(groups, GroupOrder::Words)
    {
        bail!(
            "the byte order is ambiguous: give `--groups words` if these are numbers, as from gdb, \
             `xxd -e` or plain `hexdump`, or `--groups bytes` if they are in the order of memory"
        );
    }
    Ok(bytes)
}

/// Parts the groups from the column that shows them as text, and says which order only that column
/// bears out. The text can look like hex, and its spacing may be lost, so it is known by what it says.
fn split_text_column(line: &str) -> Result<(Vec<Group>, Option<GroupOrder>)> {
    // `hexdump -C` and `od -z` fence the column in. In xxd's, these are only characters.
    let fences = [('|', '|'), ('>', '<')];
    let mut found = Vec::new();
    let mut rest = line.trim_start();
    let mut len = 0;
    while !rest.is_empty() {
        let (token, after) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        let is_fenced = fences
            .iter()
            .any(|&(open, close)| rest.starts_with(open) && rest.ends_with(close));
        if len <= WIDEST_DUMP && rest.len() <= 2 * len {
            let agrees = |&order: &GroupOrder| shows(rest, &in_order(&found, order));
            let orders: Vec<_> = [GroupOrder::Bytes, GroupOrder::Words]
                .into_iter()
                .filter(agrees)
                .collect();
            match orders[..] {
                [] => {}
                [order] => return Ok((found, Some(order))),
                _ => return Ok((found, None)),
            }
        }
        match groups(token) {
            Ok(more) if !is_fenced => {
                len += more.iter().map(|group| group.bytes.len()).sum::<usize>();
                found.extend(more);
            }
            // Someone has changed the hex or the text. A column that is too long is neither.
            Err(error) if !is_fenced && (rest.chars().count() > len || !rest.contains('.')) => {
                return Err(error);
            }
            _ => break,
        }
        rest = after.trim_start();
    }
    Ok((found, None))
}

fn shows(column: &str, bytes: &[u8]) -> bool {
    let shown = bytes.iter().filter(|&&byte| byte != b' ');
    let shown = shown.map(|&byte| {
        if byte.is_ascii_graphic() {
            char::from(byte)
        } else {
            '.'
        }
    });
    let column = column.chars().filter(|each| !each.is_whitespace());
    shown
        .map(|each| each.to_ascii_lowercase())
        .eq(column.map(|each| each.to_ascii_lowercase()))
}
