mod tools;

use super::*;

const NONE: Hints = Hints {
    order: None,
    first_column: None,
};
const WORDS: Hints = Hints {
    order: Some(GroupOrder::Words),
    ..NONE
};

const BYTES: &[u8] = b"\x01\x00\x00\x00ab cafe\x00\xff\x7c\x02\x03beef";

fn error(text: &str) -> String {
    format!("{:#}", parse(text.as_bytes(), NONE).unwrap_err())
}

#[test]
fn every_spelling_gives_the_same_bytes() {
    let spellings = [
        "01 00 00 00 61 62 20 63 61 66 65 00 ff 7c 02 03\n62 65 65 66\n",
        "010000006162206361666500ff7c0203\n62656566",
        "0100 0000 6162 2063 6166 6500 ff7c 0203 6265 6566 # a note",
        "01:00:00:00:61:62:20:63:61:66:65:00:ff:7c:02:03:62:65:65:66",
        "unsigned char x[] = {\n 0x1, 0x0, 0x0, 0x0, 0x61, 0x62, 0x20, 0x63, 0x61, 0x66, 0x65,\n\
         0x00, 0xff, 0x7c, 0x02, 0x03, 0x62, 0x65, 0x65, 0x66\n};\nunsigned int x_len = 20;\n",
        "$ xxd x\n00000000: 0100 0000 6162 2063 6166 6500 ff7c 0203  ....ab cafe..|..\n\
         00000010: 6265 6566                                beef\n",
        "00000000: 00000001 63206261 00656661 03027cff  ....ab cafe..|..\n\
         00000010: 66656562                             beef\n",
        "00000000  01 00 00 00 61 62 20 63  61 66 65 00 ff 7c 02 03  |....ab cafe..|..|\n\
         00000010  62 65 65 66                                       |beef|\n00000014\n",
        "0x7f00 <ring>:\t0x01\t0x00\t0x00\t0x00\t0x61\t0x62\t0x20\t0x63\t0x61\t0x66\n\
         0x7f0a <ring+10>:\t0x65\t0x00\t0xff\t0x7c\t0x02\t0x03\t0x62\t0x65\t0x65\t0x66\n",
    ];
    for spelling in spellings {
        let squeezed: Vec<_> = spelling
            .split(' ')
            .filter(|word| !word.is_empty())
            .collect();
        let utf16 = format!("\u{feff}{spelling}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        let files: [Vec<u8>; 8] = [
            spelling.into(),
            spelling
                .to_uppercase()
                .replace("UNSIGNED", "unsigned")
                .into(),
            spelling.replace('\n', "\r\n").into(),
            spelling.replace('\n', "\r").into(),
            format!("\u{feff}\n  {spelling}\n\n").into(),
            squeezed.join(" ").into(),
            spelling.replace("61", "\x1b[1;32m61\x1b[0m").into(),
            utf16,
        ];
        for file in files {
            let parsed = parse(&file, NONE).map_err(|error| format!("{error:#}"));
            assert_eq!(parsed.as_deref(), Ok(BYTES), "{}", file.escape_ascii());
        }
    }
    assert_eq!(parse(BYTES, NONE).unwrap(), BYTES);
}

#[test]
fn a_star_repeats_its_line() {
    let dump = "00000000  01 02 03 04  |....|\n*\n0000000c  05  |.|\n0000000d\n";
    assert_eq!(
        parse_hex(dump, NONE).unwrap(),
        [1, 2, 3, 4, 1, 2, 3, 4, 1, 2, 3, 4, 5]
    );
}

#[test]
fn words_need_an_order() {
    for words in [
        "0x00050003 0x00000000",
        "00050003 00000000",
        "0000000 0003 0005 0000 0000\n0000008",
        "000000 00050003 00000000",
        " 0003 0005 0000 0000",
        "00050003\n00000000",
        "@10 0000000000050003",
        "[ 1.5] 00000000: 0003 0005 0000 0000",
    ] {
        assert!(error(words).contains("--groups"), "{words}");
        assert_eq!(parse_hex(words, WORDS).unwrap(), [3, 0, 5, 0, 0, 0, 0, 0]);
    }
    assert_eq!(
        parse_hex(
            "0x00050003",
            Hints {
                order: Some(GroupOrder::Bytes),
                ..NONE
            }
        )
        .unwrap(),
        [0, 5, 0, 3]
    );
}

#[test]
fn bad_input_names_its_cause() {
    let cases = [
        (" \n", "no bytes"),
        (
            "00 01 02 03 04 05 06 07 08 09 0a 0b\0 0c",
            "`0b\\0` is not hex",
        ),
        ("00 01\n02 0", "line 2: `0` has an odd number"),
        ("00 0g", "line 1: `0g` is not hex"),
        ("0000: 0001 0203 04g5", "`04g5` is not hex"),
        (
            "0000: 0001 0203\n0008: 0405",
            "offset is 0x8, but the lines before it end at 0x4",
        ),
        ("0000: 0001 0203\n*\n", "cut short"),
        (
            "0000: 0001 0203\n*\nffffffffffffff00: 00",
            "limit of 16 MiB",
        ),
        ("0000:\n*\n0010: 00", "missing or repeated"),
        ("0000: 00 01\n02 03", "no offset"),
        (
            " 00 01\n*\n 02 03",
            "line 2: `*` repeats a line, but only offsets",
        ),
        (
            "0000000 010000 000000\n0000004",
            "line 1: these are od's octal words",
        ),
        (
            "0000000 00 01 02 03 04 05 06 07\n0000010 08 09\n0000014",
            "line 3: its offset is 0o14, but the lines before it end at 0o12",
        ),
        ("0000000 00 01 02 03\n0000003", "line 2: its offset is 0x3"),
        ("@0 00 01\n@3 02", "line 2: its address is @3"),
        ("// 0x00000000\n00\nxx", "line 3: `xx` is not hex"),
        (
            "db at [0x1], len=8\n00000000: 03 00 05 00 | ....",
            "title on line 1",
        ),
        ("sq: 00 01\ncq: 02 03", "line 2: its label `cq`"),
        ("cq: 00 01 02 0.", "`0.` is not hex"),
        (
            "[ 1.5] qedr: bad CQE\n[ 1.6] 00 01",
            "line 1: leave out the log's",
        ),
        (
            "[ 1.5] 00000000: 00 01\n[ 1.6] 00000002: 0g",
            "line 2: `0g` is not hex",
        ),
        (
            "[ 1.5] 00000000: 00\n[ 1.6] 0000000g: 01 02 03 04",
            "line 2: it has no offset",
        ),
    ];
    for (text, cause) in cases {
        assert!(error(text).contains(cause), "{text}: {}", error(text));
    }
}

fn with(first_column: FirstColumn, hints: Hints) -> Hints {
    Hints {
        first_column: Some(first_column),
        ..hints
    }
}

#[test]
fn wide_text_needs_no_mark_and_binary_is_not_taken_for_it() {
    for text in [
        "03000500",
        "# Größe\r\n03 00 05 00\r\n",
        "\u{feff}03 00 05 00\n\0\0\0",
    ] {
        let (utf16, utf32) = (text.encode_utf16(), text.chars().map(u32::from));
        let files: [Vec<u8>; 5] = [
            text.into(),
            utf16.clone().flat_map(u16::to_le_bytes).collect(),
            utf16.flat_map(u16::to_be_bytes).collect(),
            utf32.clone().flat_map(u32::to_le_bytes).collect(),
            utf32.flat_map(u32::to_be_bytes).collect(),
        ];
        for file in &files {
            assert_eq!(parse(file, NONE).unwrap(), [3, 0, 5, 0], "{file:x?}");
        }
    }
    let cut = parse(b"0\x003\0 \x000\x000\0 \x000\x005", NONE).unwrap_err();
    assert!(format!("{cut:#}").contains("line 1: `0\u{fffd}` is not hex"));
    let binaries: [&[u8]; 4] = [b"A\0B\0", b"A\0\n\0", b"0\0A\0B\0\0\0", b"\xff\xfe\0\0"];
    for binary in binaries {
        assert_eq!(parse(binary, NONE).unwrap(), binary);
    }
}

#[test]
fn a_star_whose_radix_is_unknown_is_refused() {
    let zeros = format!("0000000{}\n*\n0000400\n", " 00".repeat(16));
    let complaint = error(&zeros);
    assert!(complaint.starts_with("line 3: "), "{complaint}");
    for (radix, length) in [
        (Radix::Hex, 1024),
        (Radix::Octal, 256),
        (Radix::Decimal, 400),
    ] {
        assert!(complaint.contains(&format!("{} ({length} bytes)", radix.flag())));
        let hints = with(FirstColumn::Offsets(radix), NONE);
        assert_eq!(parse_hex(&zeros, hints).unwrap(), vec![0; length]);
    }
}

#[test]
fn a_first_column_that_could_be_either_is_refused() {
    for (text, as_offsets, as_data) in [
        ("00000000 00050003\n00000004 00060003", 8, 16),
        (
            "0x1000 0x03 0x00 0x05 0x00\n0x1004 0x03 0x00 0x05 0x00",
            8,
            12,
        ),
        ("00 03 00 05 00\n04 03 00 05 00\n08", 8, 11),
        ("03000500 01 00 00 00", 4, 8),
    ] {
        let complaint = parse_hex(text, WORDS).unwrap_err().to_string();
        assert!(
            complaint.starts_with("line 1: the first column"),
            "{complaint}"
        );
        let length = |column| parse_hex(text, with(column, WORDS)).unwrap().len();
        assert_eq!(length(FirstColumn::Offsets(Radix::Hex)), as_offsets);
        assert_eq!(length(FirstColumn::Data), as_data);
    }
}

#[test]
fn neither_a_label_nor_a_short_offset_is_data() {
    for text in [
        "db: 03:00:05:00",
        "db: 03:00:\n05:00",
        "cafe: 03:00:05:00",
        "db: 00000000: 03 00 05 00",
        "00: 03 00\n02: 05 00",
        "03: 00: 05: 00",
        "03:00: 05:00",
        "03000500 # icid: 03",
        "[12:00:01] 03 00 05 00",
        "[03:00:05:00]",
    ] {
        assert_eq!(parse_hex(text, NONE).unwrap(), [3, 0, 5, 0], "{text}");
    }
}

#[test]
fn a_text_column_settles_the_order_of_every_line() {
    let dump = "00000000: 0003 0005  ....\n00000004: 6261 6463  abcd";
    assert_eq!(parse_hex(dump, NONE).unwrap(), b"\x03\0\x05\0abcd");
    let complaint = parse_hex("00000000: 6162 6364  abcd", WORDS).unwrap_err();
    assert!(format!("{complaint:#}").contains("leave --groups out"));
}
