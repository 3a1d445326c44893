//! Each kind of message, judged by tshark.

use std::path::PathBuf;
use std::process::Command;

use qedr_model::{Packet, ROCE_PORT, pcap};

use crate::rig::*;

/// The BTH of a UD send to QP 1.
const BTH: [u8; 12] = [0x64, 0, 0xff, 0xff, 0, 0, 0, 1, 0, 0, 0, 0];

/// Checks fields of datagrams. The text beside each lists them as `name=value`.
fn judge(name: &str, expected: &[(Datagram, String)]) {
    let mut capture = pcap::file_header().to_vec();
    for (datagram, _) in expected {
        let deth = [Datagram::Q_KEY, 1].map(u32::to_be_bytes);
        let payload = [&BTH[..], deth.as_flattened(), &datagram.mad, &[0; 4]].concat();
        let packet = Packet::new(
            (datagram.source, ROCE_PORT).into(),
            datagram.destination,
            &payload,
        );
        pcap::append(&mut capture, Duration::ZERO, &packet);
    }
    let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::write(&path, capture).unwrap();

    let hint = "install Debian's tshark, as `make test` does";
    let output = Command::new("tshark")
        .args(["-T", "pdml", "-r"])
        .arg(path)
        .output();
    let output = output.unwrap_or_else(|error| panic!("tshark: {error}; {hint}"));
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(!text.contains("_ws.malformed"));

    let packets: Vec<&str> = text.split("<packet>").skip(1).collect();
    assert_eq!(packets.len(), expected.len());
    for (packet, (_, fields)) in packets.into_iter().zip(expected) {
        for (field, value) in fields
            .split_whitespace()
            .map(|pair| pair.split_once('=').unwrap())
        {
            let line = packet
                .lines()
                .find(|line| line.contains(&format!("name=\"infiniband.{field}\"")));
            let shown = line.and_then(|line| line.split(" show=\"").nth(1)?.split('"').next());
            // Private data is compared as far as it is given.
            let shown = shown.map(|shown| {
                if field.ends_with("private") {
                    &shown[..value.len()]
                } else {
                    shown
                }
            });
            assert_eq!(shown, Some(value), "{field}");
        }
    }
}

fn word(datagram: &Datagram, offset: usize) -> u32 {
    u32::from_be_bytes(datagram.mad[BODY + offset..][..4].try_into().unwrap())
}

#[test]
fn tshark_reads_every_message() {
    let [req, mra, rej, rep, rtu, dreq, drep] = every_message(route());
    let [client, server] = [req, rep].map(|datagram| format!("{:#010x}", word(&datagram, 0)));
    let mut pair = Pair::requested();
    let qp = pair.server.qp_attributes(pair.passive).unwrap();
    pair.client.destroy(pair.active).unwrap();
    let gave_up = pair.client.sends(REJ);

    // The flow label is left out: tshark 4.0 applies a mask for four bytes to three.
    let req_fields = format!(
        "mad.baseversion=0x01 mad.mgmtclass=0x07 mad.classversion=0x02 mad.method=0x03
         cm.req={client} cm.req.serviceid.protocol=0x06 cm.req.serviceid.dport=0x1d2f
         cm.req.localcaguid=0x0102030405060708 cm.req.localqpn=0xa1a2a3
         cm.req.responderres=0x0a cm.req.initdepth=0x0b cm.req.remoteresptout=0x14
         cm.req.transpsvctype=0x00 cm.req.e2eflowctrl=0x01 cm.req.startpsn={:#08x}
         cm.req.localresptout=0x14 cm.req.retrcount=0x02 cm.req.pkey=0xffff cm.req.pppmtu=0x05
         cm.req.rnrretrcount=0x03 cm.req.maxcmretr=0x0f cm.req.srq=0x01
         cm.req.prim_localgid_ipv4=192.0.2.1 cm.req.prim_remotegid_ipv4=192.0.2.2
         cm.req.prim_tfcclass=0x68 cm.req.prim_hoplim=0x21
         cm.req.prim_localacktout=0x0e cm.req.ip_cm.ipv=0x04 cm.req.ip_cm.sport=0xc350
         cm.req.ip_cm.sip4=192.0.2.1 cm.req.ip_cm.dip4=192.0.2.2
         cm.req.ip_cm.private=68:65:6c:6c:6f:00",
        qp.sq_psn
    );
    let rep_fields = format!(
        "cm.rep={server} cm.rep.remotecommid={client} cm.rep.localqpn=0xb1b2b3
         cm.rep.startpsn={:#08x} cm.rep.respres=0x0c cm.rep.initdepth=0x0d
         cm.rep.e2eflowctrl=0x01 cm.rep.rnrretrcount=0x05 cm.rep.srq=0x01
         cm.rep.localcaguid=0x1112131415161718 cm.rep.private=77:65:6c:63:6f:6d:65:00",
        qp.rq_psn
    );
    let rej_fields = format!(
        "cm.rej.localcommid={server} cm.rej.remotecommid={client} cm.rej.msgrej=0x00
         cm.rej.reason=0x001c cm.rej.private=73:6f:72:72:79:00"
    );
    let dreq_fields = format!(
        "cm.dreq.localcommid={client} cm.dreq.remotecommid={server}
         cm.req.remoteqpneecn=0xb1b2b3"
    );
    let expected = [
        (req, req_fields),
        // tshark knows an MRA's name, and not its fields.
        (mra, "mad.attributeid=0x0011".into()),
        (rep, rep_fields),
        (
            rtu,
            format!("cm.rtu.localcommid={client} cm.rtu.remotecommid={server}"),
        ),
        (dreq, dreq_fields),
        (
            drep,
            format!("cm.drsp.localcommid={server} cm.drsp.remotecommid={client}"),
        ),
        (rej, rej_fields),
        (
            gave_up,
            "cm.rej.msgrej=0x02 cm.rej.rejinfolen=0x08 cm.rej.reason=0x0004".into(),
        ),
    ];
    judge("cm.pcap", &expected);
}

#[test]
fn tshark_reads_xrc_over_ipv6() {
    let mut route = Route::new(
        address("[2001:db8::1]:50000"),
        address("[2001:db8::2]:7471"),
    );
    route.transport = Transport::Xrc;
    let [req, _, _, rep, ..] = every_message(route);
    let req_fields = "cm.req.transpsvctype=0x03 cm.req.ext_transport=0x01 cm.req.ip_cm.ipv=0x06
        cm.req.prim_localgid=2001:db8::1 cm.req.prim_remotegid=2001:db8::2
        cm.req.ip_cm.sip6=2001:db8::1 cm.req.ip_cm.dip6=2001:db8::2";
    let rep_fields = "cm.rep.localqpn=0x000000 cm.rep.localeecn=0xb1b2b3 cm.rep.srq=0x01";
    judge(
        "cm-xrc.pcap",
        &[(req, req_fields.into()), (rep, rep_fields.into())],
    );
}
