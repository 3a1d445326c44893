//! `qedr decode` as a command. Its many spellings of hex are tested beside the parser.

use qedr_tests::{qedr, run};

/// A requester CQE that finishes five requests, the last with a remote access error.
const CQE: [u8; 32] = {
    let mut bytes = [0; 32];
    (bytes[0], bytes[30], bytes[31]) = (5, 1, 7);
    bytes
};

#[test]
fn binary_and_hex_give_one_explanation() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, CQE).unwrap();
    let binary = run(qedr("decode cqe").arg(file.path())).expect_success();
    assert!(
        binary.stdout.to_lowercase().contains("remote access"),
        "{binary}"
    );
    let hex = run(qedr("decode cq --hex").arg(format!("{CQE:02X?}"))).expect_success();
    assert_eq!(hex.stdout, binary.stdout);
}

#[test]
fn a_doorbell_may_be_given_as_a_number() {
    run(&mut qedr("decode doorbell --hex 0x00050003")).expect_failure(1, "ambiguous");
    let number = run(&mut qedr("decode doorbell --groups words --hex 0x00050003")).expect_success();
    let bytes = run(&mut qedr("decode doorbell --hex 03000500")).expect_success();
    assert_eq!(number.stdout, bytes.stdout);
}

#[test]
fn bad_input_names_its_cause() {
    run(&mut qedr("decode sq --hex 0102")).expect_failure(1, "truncated");
    run(&mut qedr("decode sq")).expect_failure(1, "no bytes");
    run(&mut qedr("decode sq /no/such/file")).expect_failure(1, "cannot read /no/such/file");
    run(&mut qedr("decode sq /dev/zero")).expect_failure(1, "limit of 128 MiB");
}

#[test]
fn the_offsets_of_od_are_not_data() {
    let decode = |flags: &str, text: &str| run(qedr(&format!("decode cq {flags} --hex")).arg(text));
    let expected = decode("", &format!("{CQE:02x?}")).expect_success();
    let od = "000000 00000005 00000000 00000000 00000000\n\
              000010 00000000 00000000 00000000 07010000\n000020\n";
    assert_eq!(
        decode("--groups words", od).expect_success().stdout,
        expected.stdout
    );

    let zeros = "0000000 00000000 00000000 00000000 00000000\n*\n0000100\n";
    decode("", zeros).expect_failure(1, "`--offsets octal` (64 bytes)");
    let expected = decode("", &"00".repeat(64)).expect_success();
    assert_eq!(
        decode("--offsets octal", zeros).expect_success().stdout,
        expected.stdout
    );
}
