//! What other tools write. `dumps/` has their output for `ring.bin`, and each file's first
//! line names the command.

use std::io::Write;
use std::process::{Command, Stdio};

use super::*;

const RING: &[u8] = include_bytes!("dumps/ring.bin");

/// Checks that `text` gives `bytes`, and with no hint gives them too or asks for one.
fn assert_reads(text: &str, hints: Hints, bytes: &[u8]) {
    let read = |hints| parse(text.as_bytes(), hints).map_err(|error| format!("{error:#}"));
    assert_eq!(read(hints).as_deref(), Ok(bytes), "{text}");
    match read(NONE) {
        Ok(unhinted) => assert_eq!(unhinted, bytes, "{text}"),
        Err(error) => assert!(error.contains("ambiguous"), "{error}\n{text}"),
    }
}

#[test]
fn saved_dumps_give_their_bytes() {
    for (text, hints) in [
        (include_str!("dumps/hexdump.txt"), WORDS),
        (include_str!("dumps/objcopy.txt"), NONE),
        (include_str!("dumps/rte_hexdump.txt"), NONE),
        (include_str!("dumps/rte_memdump.txt"), NONE),
        (include_str!("dumps/writememh-32.txt"), WORDS),
        (include_str!("dumps/writememh-128.txt"), WORDS),
        (include_str!("dumps/xxd-decimal.txt"), NONE),
        (include_str!("dumps/xxd-words.txt"), NONE),
    ] {
        assert_reads(text, hints, RING);
    }
}

fn od(arguments: &[&str], bytes: &[u8]) -> String {
    let mut od = Command::new("od");
    let od = od
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = od.env("LC_ALL", "C").spawn().unwrap();
    child.stdin.take().unwrap().write_all(bytes).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn od_is_read_in_every_radix_and_size() {
    let radices = [
        ("-Ax", Radix::Hex),
        ("-Ao", Radix::Octal),
        ("-Ad", Radix::Decimal),
    ];
    for format in ["-tx1", "-tx2", "-tx4", "-tx8", "-tx1z", "-tx4z", "-tx8z"] {
        let hints = if format.contains('1') { NONE } else { WORDS };
        let unnumbered = od(&["-An", "-v", "--endian=little", format], RING);
        assert_reads(&unnumbered, hints, RING);
        for bytes in [RING, &RING[..4], &RING[..68], &RING[..240]] {
            for (flag, _) in radices {
                assert_reads(&od(&[flag, "--endian=little", format], bytes), hints, bytes);
            }
        }
        // Where a `*` follows the first line, no other line need show the radix.
        for (flag, radix) in radices {
            for bytes in [&RING[64..], &[0; 4096]] {
                let hints = with(FirstColumn::Offsets(radix), hints);
                assert_reads(&od(&[flag, "--endian=little", format], bytes), hints, bytes);
            }
        }
    }
}

/// Lays `RING` out as the kernel's `print_hex_dump` does, after what `prefix` makes of an offset.
fn print_hex_dump(group: usize, ascii: bool, prefix: impl Fn(usize) -> String) -> String {
    let word = |bytes: &[u8]| {
        bytes
            .iter()
            .rev()
            .map(|byte| format!("{byte:02x}"))
            .collect()
    };
    let show = |&byte: &u8| match byte {
        b' '..=b'~' => char::from(byte),
        _ => '.',
    };
    let row = |(index, row): (usize, &[u8])| {
        let words: Vec<String> = row.chunks(group).map(word).collect();
        let text: String = row.iter().filter(|_| ascii).map(show).collect();
        format!("{}{}  {text}\n", prefix(16 * index), words.join(" "))
    };
    RING.chunks(16).enumerate().map(row).collect()
}

#[test]
fn the_kernels_dumps_are_read_behind_any_prefix() {
    let stamps = [
        "[   12.345678] ",
        "[12345.678901][    C0] ",
        "<7>[   12.345678] ",
        "kern  :debug : [  +0.000012] ",
        "[Mon Dec  2 10:00:00 2024] ",
        "2024-12-02T10:00:00,123456+00:00 ",
        "Dec 02 10:00:00 host kernel: ",
        "2024-12-02T10:00:00.123456+00:00 host kernel: [   12.345678] ",
    ];
    let places: [fn(usize) -> String; 5] = [
        |offset| format!("{offset:08x}: "),
        |offset| format!("{:016x}: ", 0xffff_8881_0000_1000 + offset as u64),
        |offset| format!("{:016x}: ", (offset as u32 + 1).wrapping_mul(0x9e37_79b9)),
        |_| "(____ptrval____): ".into(),
        |_| String::new(),
    ];
    for (kind, place) in places.iter().enumerate() {
        let has_place = kind < places.len() - 1;
        let labels = [
            "",
            "cqe: ",
            "qedr 0000:03:00.0: cq 12: ",
            "db: ",
            "rq ",
            "wqe",
        ];
        for label in labels
            .iter()
            .filter(|label| has_place || label.is_empty() || label.ends_with(": "))
        {
            for stamp in stamps
                .iter()
                .chain(Some(&"").filter(|_| label.len() > "db: ".len()))
            {
                for (group, ascii) in [(1, false), (1, true), (2, false), (4, false), (8, true)] {
                    let mut text =
                        print_hex_dump(group, ascii, |at| format!("{stamp}{label}{}", place(at)));
                    if has_place && !stamp.is_empty() {
                        text = format!("{stamp}qedr0: error on QP 12\n{text}{stamp}status: 05\n");
                    }
                    assert_reads(&text, if group > 1 && !ascii { WORDS } else { NONE }, RING);
                }
            }
        }
    }
    let hashed = print_hex_dump(1, true, |at| format!("{:08x}: ", at * at));
    assert!(error(&hashed).contains("--offsets ignore"));
    assert_eq!(
        parse_hex(&hashed, with(FirstColumn::Ignored, NONE)).unwrap(),
        RING
    );
}
