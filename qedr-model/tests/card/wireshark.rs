//! A capture of every opcode, judged by tshark and scapy.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use crate::rig::status::*;
use crate::rig::*;

const IMMEDIATE: u32 = 0x0102_0304;
const ADDEND: u64 = 0x0a0b_0c0d_0e0f;

/// Uses every opcode of one transport, and then each kind of NAK. Returns the capture's records.
fn every_opcode(path: Path, xrc: bool) -> Vec<u8> {
    let adjust = |qp: &mut QpAttributes| (qp.path, qp.mtu) = (Some(path), Some(256));
    let mut pair = Pair::unconnected(Config::default());
    let mut srq = xrc.then(|| pair.xrc(adjust));
    let mut pair = if xrc { pair } else { pair.rc(false, adjust) };
    pair.link.start_capture();

    let (local, remote) = (pair.a.holding(&pattern(1, 701)), pair.b.empty(701));
    let fast = RegionParams::new(pair.b.pd, 0, 0, Mapping::FastRegister, Access::NONE);
    let (fast, word) = (pair.b.register(&fast).key, local.part(0, 8));
    let mut requests = vec![
        Wqe::fetch_add(remote, ADDEND, word),
        Wqe::compare_swap(remote, 1, 2, word),
    ];
    for local in [[local], [local.part(0, 61)]] {
        let (send, write) = (Wqe::send(&local), Wqe::write(&local, remote));
        requests.extend([
            send.clone().immediate(IMMEDIATE),
            send.clone().invalidating(fast),
            send,
        ]);
        requests.extend([
            write.clone().immediate(IMMEDIATE),
            write,
            Wqe::read(remote, &local),
        ]);
    }
    requests.into_iter().for_each(|wqe| pair.a.post(wqe.xrc(0)));
    pair.run_for(Duration::from_micros(100));
    for _ in 0..8 {
        match &mut srq {
            Some(srq) => pair.b.post_shared(srq, 0, &[remote]),
            None => pair.b.post_receive(&[remote]),
        }
    }
    pair.a.faults(|faults| faults.drop = 0.2);
    pair.run();
    pair.a.faults(|_| ());
    let outcomes = pair.execute(Wqe::read(remote.with_key(0), &[local]).xrc(0));
    assert_eq!(outcomes.last(), Some(&(15, REMOTE_ACCESS)));
    pair.link
        .take_capture()
        .split_off(pcap::file_header().len())
}

/// Writes the capture, and returns its path.
fn capture(name: &str) -> PathBuf {
    let mut bytes = pcap::file_header().to_vec();
    for ends in [["192.0.2.1", "192.0.2.2"], ["2001:db8::1", "2001:db8::2"]] {
        let [source, destination] = ends.map(|text| text.parse().unwrap());
        bytes.extend(
            [false, true]
                .map(|xrc| {
                    every_opcode(
                        Path {
                            source,
                            destination,
                        },
                        xrc,
                    )
                })
                .concat(),
        );
    }
    let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::write(&path, bytes).unwrap();
    path
}

fn output(command: &mut Command) -> String {
    let hint = "install Debian's tshark and python3-scapy, as `make test` does";
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}; {hint}"));
    assert!(
        output.status.success(),
        "{}\n{hint}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn tshark_decodes_every_opcode() {
    let mut tshark = Command::new("tshark");
    tshark
        .args(["-o", "ip.check_checksum:TRUE", "-T", "fields", "-r"])
        .arg(capture("tshark.pcap"));
    for field in [
        "eth.type",
        "infiniband.bth.opcode",
        "_ws.malformed",
        "ip.checksum.status",
        "infiniband.bth.destqp",
        "infiniband.reth.dmalen",
        "infiniband.immdt",
        "infiniband.atomiceth.swapdt",
        "infiniband.aeth.syndrome",
    ] {
        tshark.args(["-E", "occurrence=f", "-e", field]);
    }
    let text = output(&mut tshark);
    let rows: Vec<Vec<&str>> = text
        .lines()
        .map(|line| line.split('\t').collect())
        .collect();
    let column = |index: usize| -> Vec<&str> {
        let values = rows
            .iter()
            .map(|row| row[index])
            .filter(|value| !value.is_empty());
        values.collect::<BTreeSet<_>>().into_iter().collect()
    };

    let kinds: BTreeSet<_> = rows
        .iter()
        .map(|row| (row[0], row[1].parse::<u8>().unwrap()))
        .collect();
    assert_eq!(
        kinds.len(),
        2 * 2 * 23,
        "two IP versions, two transports, 23 opcodes"
    );
    assert_eq!(column(2), [""; 0], "nothing is malformed");
    assert_eq!(column(3), ["1"], "the IPv4 checksums are good");
    assert_eq!(column(4), ["0xff0000"]);
    assert!(
        ["61", "701"]
            .iter()
            .all(|length| column(5).contains(length))
    );
    assert_eq!(column(6), [format!("{IMMEDIATE:08x}")]);
    assert_eq!(column(7), [ADDEND.to_string(), 2.to_string()]);
    let (rnr, sequence, access) = ("44", "96", "98");
    assert!(
        [rnr, sequence, access]
            .iter()
            .all(|nak| column(8).contains(nak))
    );
}

#[test]
fn scapy_computes_the_same_icrcs() {
    // Debian's scapy is installed for Debian's Python, which need not be first on the path.
    let mut python = Command::new("/usr/bin/python3");
    let text = output(
        python
            .args(["-c", include_str!("icrc.py")])
            .arg(capture("scapy.pcap")),
    );
    let (agreed, differed) = text.trim().split_once(' ').unwrap();
    assert!(
        agreed.parse::<u32>().unwrap() > 2 * 2 * 23 && differed == "0",
        "{text}"
    );
}
