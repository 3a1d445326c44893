use super::*;

const BYTES: &[u8] = b"\x01\x00\x00\x00ab cafe\x00\xff\x7c\x02\x03beef";

fn error(text: &str) -> String {
    format!("{:#}", parse(text.as_bytes(), None).unwrap_err())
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
            let parsed = parse(&file, None).map_err(|error| format!("{error:#}"));
            assert_eq!(parsed.as_deref(), Ok(BYTES), "{}", file.escape_ascii());
        }
    }
    assert_eq!(parse(BYTES, None).unwrap(), BYTES);
}

#[test]
fn a_star_repeats_its_line() {
    let dump = "00000000  01 02 03 04  |....|\n*\n0000000c  05  |.|\n0000000d\n";
    assert_eq!(
        parse_hex(dump, None).unwrap(),
        [1, 2, 3, 4, 1, 2, 3, 4, 1, 2, 3, 4, 5]
    );
}

#[test]
fn words_need_an_order() {
    for words in [
        "0x00050003 0x00000000",
        "00050003 00000000",
        "0000000 0003 0005 0000 0000\n0000008",
    ] {
        assert!(error(words).contains("--groups"), "{words}");
        assert_eq!(
            parse_hex(words, Some(GroupOrder::Words)).unwrap(),
            [3, 0, 5, 0, 0, 0, 0, 0]
        );
    }
    assert_eq!(
        parse_hex("0x00050003", Some(GroupOrder::Bytes)).unwrap(),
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
    ];
    for (text, cause) in cases {
        assert!(error(text).contains(cause), "{text}: {}", error(text));
    }
}
