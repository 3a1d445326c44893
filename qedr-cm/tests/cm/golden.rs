//! Whole datagrams, written out from the tables in Linux's `ibta_vol1_c12.h`.

use crate::rig::*;

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A datagram that is zero but for its header, and for these digits at these offsets in the
/// message.
fn mad(attribute: u8, transaction: &str, fields: &[(usize, &str)]) -> [u8; MAD_SIZE] {
    let mut mad = [0; MAD_SIZE];
    let header = format!("01070203 00000000 {transaction} 00{attribute:02x}");
    let fields = fields
        .iter()
        .map(|&(offset, digits)| (BODY + offset, digits));
    for (offset, digits) in fields.chain([(0, header.as_str())]) {
        let digits = digits.replace(' ', "");
        for at in 0..digits.len() / 2 {
            mad[offset + at] = u8::from_str_radix(&digits[2 * at..][..2], 16).unwrap();
        }
    }
    mad
}

/// The digits of a field that the manager chooses freely.
fn chosen(datagram: &Datagram, offset: usize, length: usize) -> String {
    hex(&datagram.mad[BODY + offset..][..length])
}

fn transaction(datagram: &Datagram) -> String {
    hex(&datagram.mad[8..16])
}

#[track_caller]
fn assert_bytes(found: &Datagram, attribute: u8, transaction: &str, fields: &[(usize, &str)]) {
    assert_eq!(hex(&found.mad), hex(&mad(attribute, transaction, fields)));
}

#[test]
fn every_message_has_the_right_bytes() {
    let [req, mra, rej, rep, rtu, dreq, drep] = every_message(route());
    let (client, server) = (&chosen(&req, 0, 4), &chosen(&rep, 0, 4));
    let (connecting, disconnecting) = (&transaction(&req), &transaction(&dreq));
    assert_ne!(connecting, disconnecting);

    let fields = [
        (0, client.as_str()),
        (8, "0000000001061d2f 0102030405060708"),
        (32, "a1a2a3 0a 000000 0b 000000 a1"),
        (44, &chosen(&req, 44, 3)),
        (47, "a2 ffff 53 f8 ffff ffff"),
        (66, "ffff c0000201"),
        (82, "ffff c0000202 abcde000 68 21 00 70"),
        (140, "00 40 c350"),
        (156, "c0000201"),
        (172, "c0000202 68656c6c6f"),
    ];
    assert_bytes(&req, REQ, connecting, &fields);
    assert_bytes(
        &mra,
        MRA,
        connecting,
        &[(0, server), (4, client), (8, "00 c0")],
    );
    assert_bytes(
        &rej,
        REJ,
        connecting,
        &[
            (0, server),
            (4, client),
            (8, "00 00 001c"),
            (84, "736f727279"),
        ],
    );
    let fields = [
        (0, server.as_str()),
        (4, client),
        (12, "b1b2b3"),
        (20, &chosen(&rep, 20, 3)),
        (24, "0c 0d 01 b0 1112131415161718 77656c636f6d65"),
    ];
    assert_bytes(&rep, REP, connecting, &fields);
    assert_bytes(&rtu, RTU, connecting, &[(0, client), (4, server)]);
    assert_bytes(
        &dreq,
        DREQ,
        disconnecting,
        &[(0, client), (4, server), (8, "b1b2b3")],
    );
    assert_bytes(&drep, DREP, disconnecting, &[(0, server), (4, client)]);
}

#[test]
fn xrc_over_ipv6_has_the_right_bytes() {
    let mut route = Route::new(
        address("[2001:db8::1]:50000"),
        address("[2001:db8::2]:7471"),
    );
    (route.port_space, route.transport) = (PortSpace::Ib, Transport::Xrc);
    let [req, _, _, rep, _, dreq, _] = every_message(route);
    let addresses = "20010db8000000000000000000000001 20010db8000000000000000000000002";
    let fields = [
        (0, &*chosen(&req, 0, 4)),
        (8, "00000000013f1d2f 0102030405060708"),
        (32, "a1a2a3 00 000000 0b 000000 a7"),
        (44, &chosen(&req, 44, 3)),
        (47, "a0 ffff 50 f1 ffff ffff"),
        (56, addresses),
        (88, "abcde000 68 21 00 70"),
        (140, "00 60 c350"),
        (144, addresses),
        (176, "68656c6c6f"),
    ];
    assert_bytes(&req, REQ, &transaction(&req), &fields);
    let fields = [
        (0, &*chosen(&rep, 0, 8)),
        (16, "b1b2b3"),
        (20, &chosen(&rep, 20, 3)),
        (24, "0c 00 00 b0 1112131415161718 77656c636f6d65"),
    ];
    assert_bytes(&rep, REP, &transaction(&req), &fields);
    assert_eq!(chosen(&dreq, 8, 3), "b1b2b3");
}

#[test]
fn giving_up_names_the_guid() {
    let mut pair = Pair::new();
    pair.client.destroy(pair.active).unwrap();
    let fields = [
        (0, &*chosen(&pair.req, 0, 4)),
        (8, "80 10 0004 0102030405060708"),
    ];
    assert_bytes(
        &pair.client.sends(REJ),
        REJ,
        &transaction(&pair.req),
        &fields,
    );
}

#[test]
fn a_request_in_the_manner_of_linux_is_understood() {
    let fields = [
        (0, "0000004d 0002c9ff 0000000001061d2f 0000000000000005"),
        (
            32,
            "000011 03 000000 02 000000 a1 123456 a6 ffff 35 f0 ffff ffff",
        ),
        (66, "ffff c0000201"),
        (82, "ffff c0000202 54321003 20 40 00 98"),
        (140, "00 40 61a7"),
        (156, "c0000201"),
        (172, "c0000202 beef"),
        (231, "ee"),
    ];
    let mut pair = Pair::new();
    pair.req.mad = mad(REQ, "000000070000004d", &fields);

    let mut params = Params::new(0x11);
    (params.responder_resources, params.initiator_depth) = (2, 3);
    (
        params.retry_count,
        params.rnr_retry_count,
        params.flow_control,
    ) = (6, 5, true);
    let mut private_data = padded(&[0xbe, 0xef]);
    private_data[55] = 0xee;
    let listener = pair.listener;
    assert_eq!(
        pair.request(),
        EventKind::ConnectRequest {
            listener,
            params,
            private_data
        }
    );

    let mut route = Route::new(address("192.0.2.2:7471"), address("192.0.2.1:24999"));
    (route.traffic_class, route.flow_label) = (0x20, 0x54321);
    assert_eq!(pair.server.route(pair.passive), Ok(route));
    let attributes = pair.server.qp_attributes(pair.passive).unwrap();
    assert_eq!(attributes.sq_psn, 0x12_3456);

    let rep = pair.accept();
    assert_eq!(transaction(&rep), "000000070000004d");
    assert_eq!(chosen(&rep, 4, 4), "0000004d");
    assert_eq!(chosen(&rep, 20, 3), format!("{:06x}", attributes.rq_psn));
}

#[test]
fn a_reply_in_the_manner_of_linux_is_understood() {
    let mut pair = Pair::new();
    let fields = [
        (0, "0000004e"),
        (4, &chosen(&pair.req, 0, 4)),
        (
            12,
            "000012 00 000000 02 654321 c9 04 05 98 d0 0000000000000006 cafe",
        ),
        (231, "ee"),
    ];
    let mut rep = pair.req;
    (rep.source, rep.destination) = (rep.destination, rep.source);
    rep.mad = mad(REP, &transaction(&pair.req), &fields);

    let mut params = Params::new(0x12);
    (params.responder_resources, params.initiator_depth) = (5, 4);
    (params.retry_count, params.rnr_retry_count, params.srq) = (0, 6, true);
    let mut private_data = padded(&[0xca, 0xfe]);
    private_data[195] = 0xee;
    assert_eq!(
        pair.respond(&rep),
        EventKind::ConnectResponse {
            params,
            private_data
        }
    );
    let attributes = pair.client.qp_attributes(pair.active).unwrap();
    assert_eq!(attributes.sq_psn, 0x65_4321);
    assert_eq!(
        attributes.ack_timeout, 20,
        "an ack delay of 19 doubles a timeout of 19"
    );
}

#[test]
fn ud_ports_are_refused_and_alternate_paths_ignored() {
    let mut pair = Pair::established();
    let (tid, mut datagram) = ("0000000100000002", pair.req);
    datagram.mad = mad(0x17, tid, &[(0, "0000004d ffff0000 0000000001111d2f")]);
    let answer = pair.server.take(&datagram).unwrap();
    assert_bytes(
        &answer,
        0x18,
        tid,
        &[(0, "0000004d 01"), (12, "0000000001111d2f")],
    );
    pair.client.absorb(&answer);

    for attribute in [0x19, 0x1a] {
        datagram.mad = mad(attribute, tid, &[]);
        pair.server.absorb(&datagram);
    }
    assert_eq!(pair.server.counters().unsupported, 3);
    assert_eq!(pair.server.events(), []);
}
