//! Tells text from binary, whatever its encoding.

/// Text with so few control characters is damaged text. Even an inline WQE of letters has more.
const CHARS_PER_STRAY_CONTROL: usize = 32;
/// With fewer characters, wide text without a mark could well be a binary doorbell.
const SHORTEST_UNMARKED: usize = 4;

type Decoder = fn(&[u8]) -> String;

/// UTF-32 comes first, since its mark begins like UTF-16's.
const WIDE_ENCODINGS: [(&[u8], Decoder); 4] = [
    (b"\xff\xfe\0\0", |file| utf32(file, u32::from_le_bytes)),
    (b"\0\0\xfe\xff", |file| utf32(file, u32::from_be_bytes)),
    (b"\xff\xfe", |file| utf16(file, u16::from_le_bytes)),
    (b"\xfe\xff", |file| utf16(file, u16::from_be_bytes)),
];

/// The file as text, if it is that in any encoding.
pub fn as_text(file: &[u8]) -> Option<String> {
    let marked = |(mark, decode): &(&[u8], Decoder)| Some(decode(file.strip_prefix(*mark)?));
    if let Some(text) = WIDE_ENCODINGS.iter().find_map(marked) {
        return plausible(&text, 1);
    }
    let narrow = match str::from_utf8(file) {
        Ok(text) => plausible(text, 0),
        Err(_) => plausible(&file.iter().copied().map(char::from).collect::<String>(), 0),
    };
    let unmarked = |(_, decode): &(_, Decoder)| plausible(&decode(file), SHORTEST_UNMARKED);
    narrow.or_else(|| WIDE_ENCODINGS.iter().find_map(unmarked))
}

/// A unit that is broken or cut short stays in the text, to be complained of with its line.
fn utf16(file: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    let (units, rest) = file.as_chunks();
    let chars = char::decode_utf16(units.iter().copied().map(unit)).map(Result::ok);
    lossy(chars, rest)
}

fn utf32(file: &[u8], unit: fn([u8; 4]) -> u32) -> String {
    let (units, rest) = file.as_chunks();
    lossy(units.iter().copied().map(unit).map(char::from_u32), rest)
}

fn lossy(chars: impl Iterator<Item = Option<char>>, rest: &[u8]) -> String {
    let chars = chars.chain(rest.first().map(|_| None));
    chars
        .map(|each| each.unwrap_or(char::REPLACEMENT_CHARACTER))
        .collect()
}

/// Rings are full of zeros and small numbers, which text lacks.
fn plausible(text: &str, least_ascii: usize) -> Option<String> {
    // Windows leaves a ^Z at the end of some files, and a saved buffer has zeros there.
    let unpadded = text.trim_end_matches(['\x1a', '\0']);
    let is_padded = unpadded.ends_with('\n') && unpadded.len() > size_of::<u64>();
    let text = without_colours(if is_padded { unpadded } else { text });
    let count = |test: fn(&char) -> bool| text.chars().filter(test).count();
    let controls = count(|each| each.is_ascii_control() && !each.is_ascii_whitespace());
    let (ascii, all) = (count(char::is_ascii), count(|_| true));
    (controls <= all / CHARS_PER_STRAY_CONTROL && 2 * ascii >= all && ascii >= least_ascii)
        .then_some(text)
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
