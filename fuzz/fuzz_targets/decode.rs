//! `qedr decode` survives any file, and reads any bytes back from each kind of dump.
#![no_main]

use qedr_cli::decode::input::{self, FirstColumn, GroupOrder, Hints, Radix};
use qedr_model::explain::{Layout, explain};

const LAYOUTS: [Layout; 6] = [
    Layout::SendQueue,
    Layout::ReceiveQueue,
    Layout::SharedReceiveQueue,
    Layout::CompletionQueue,
    Layout::Doorbell,
    Layout::Dpm,
];
const ORDERS: [Option<GroupOrder>; 3] = [None, Some(GroupOrder::Bytes), Some(GroupOrder::Words)];
const FIRST_COLUMNS: [Option<FirstColumn>; 4] = [
    None,
    Some(FirstColumn::Offsets(Radix::Octal)),
    Some(FirstColumn::Ignored),
    Some(FirstColumn::Data),
];
/// A `*` can ask for megabytes, whose explanation would only slow the fuzzer.
const LONGEST_EXPLAINED: usize = 8192;
const BYTES_PER_LINE: usize = 16;

/// Makes a line from an offset, the groups of hex, and the text column.
type Format = fn(usize, &str, &str) -> String;

/// Plain bytes, xxd, hexdump, od, DPDK, and the kernel with and without offsets.
/// Each has the bytes in its groups.
const FORMATS: [(usize, Format); 7] = [
    (1, |_, hex, _| format!("{hex}\n")),
    (2, |at, hex, text| format!("{at:08x}: {hex:39}  {text}\n")),
    (1, |at, hex, text| format!("{at:08x}  {hex:48}  |{text}|\n")),
    (1, |at, hex, text| format!("{at:07o} {hex:47}  >{text}<\n")),
    (1, |at, hex, text| format!("{at:08X}: {hex:47} | {text}\n")),
    (1, |at, hex, text| {
        format!("[ 1.5] cqe: {at:08x}: {hex:47}  {text}\n")
    }),
    (1, |_, hex, text| format!("[ 1.5] cqe: {hex:47}  {text}\n")),
];

fn dump(bytes: &[u8], group: usize, format: Format) -> String {
    let line = |(index, line): (usize, &[u8])| {
        let hex = |group: &[u8]| {
            group
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect::<String>()
        };
        let groups: Vec<_> = line.chunks(group).map(hex).collect();
        let show = |&byte: &u8| {
            if matches!(byte, b' '..=b'~') {
                char::from(byte)
            } else {
                '.'
            }
        };
        format(
            index * BYTES_PER_LINE,
            &groups.join(" "),
            &line.iter().map(show).collect::<String>(),
        )
    };
    bytes.chunks(BYTES_PER_LINE).enumerate().map(line).collect()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [choice, file @ ..] = data else { return };
    let choice = usize::from(*choice);
    let hints = Hints {
        order: ORDERS[choice / LAYOUTS.len() % ORDERS.len()],
        first_column: FIRST_COLUMNS[choice / LAYOUTS.len() / ORDERS.len() % FIRST_COLUMNS.len()],
    };
    if let Ok(bytes) = input::parse(file, hints) {
        let bytes = &bytes[..bytes.len().min(LONGEST_EXPLAINED)];
        match explain(LAYOUTS[choice % LAYOUTS.len()], bytes) {
            Ok(explanation) => drop(explanation.to_string()),
            Err(error) => assert!(!error.to_string().is_empty()),
        }
    }

    // Everything that can be decoded is a whole number of 32-bit words.
    let bytes = &file[..file.len() & !3];
    let (group, format) = FORMATS[choice % FORMATS.len()];
    let text = dump(bytes, group, format);
    let file = match choice < 128 {
        true => text.clone().into_bytes(),
        false => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    };
    match input::parse(&file, Hints::default()) {
        Ok(parsed) => assert_eq!(parsed, bytes, "{text}"),
        // Data can count up as offsets would.
        Err(error) => assert!(
            bytes.is_empty() || error.to_string().contains("first column is ambiguous"),
            "{error:#}\n{text}"
        ),
    }
});
