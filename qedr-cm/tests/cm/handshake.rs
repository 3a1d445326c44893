//! Making connections.

use crate::rig::*;

#[test]
fn both_ends_get_matching_settings() {
    let route = distinct_route(route());
    let mut pair = Pair::with(route, distinct_params(CLIENT_QP, 2));
    pair.request();
    let mut reversed = route;
    (reversed.local, reversed.remote) = (route.remote, route.local);
    (reversed.local_gid, reversed.remote_gid) = (route.remote_gid, route.local_gid);
    assert_eq!(pair.server.route(pair.passive), Ok(reversed));
    assert_eq!(pair.client.route(pair.active), Ok(route));

    let limits = |qp: QpAttributes| {
        [
            qp.responder_resources,
            qp.initiator_depth,
            qp.retry_count,
            qp.rnr_retry_count,
            qp.ack_timeout,
        ]
    };
    let early = pair.server.qp_attributes(pair.passive).unwrap();
    assert_eq!(limits(early), [11, 10, 2, 3, 14]);

    let rep = pair.accept_with(distinct_params(SERVER_QP, 4));
    pair.respond(&rep);
    assert_eq!(
        pair.client.sent(Duration::ZERO),
        [],
        "the RTU is the user's to send"
    );
    let server = pair.server.qp_attributes(pair.passive).unwrap();
    let client = pair.client.qp_attributes(pair.active).unwrap();
    assert_eq!(limits(server), [12, 13, 2, 3, 14]);
    assert_eq!(limits(client), [13, 12, 2, 5, 14]);
    assert_eq!(
        (client.dest_qp_num, server.dest_qp_num),
        (SERVER_QP, CLIENT_QP)
    );
    assert_eq!(
        (client.sq_psn, client.rq_psn),
        (server.rq_psn, server.sq_psn)
    );
    assert_eq!(early.rq_psn, server.rq_psn);
    assert_ne!(client.sq_psn, client.rq_psn);
}

#[test]
fn an_xrc_sender_keeps_its_retry_count() {
    let mut route = route();
    route.transport = Transport::Xrc;
    let mut pair = Pair::with(route, distinct_params(CLIENT_QP, 2));
    pair.request();
    pair.finish_handshake();
    let client = pair.client.qp_attributes(pair.active).unwrap();
    assert_eq!(
        (
            client.dest_qp_num,
            client.retry_count,
            client.responder_resources
        ),
        (SERVER_QP, 2, 0)
    );
    assert_eq!(
        pair.server.route(pair.passive).unwrap().transport,
        Transport::Xrc
    );
}

#[test]
fn a_host_reaches_itself_under_any_name() {
    for [local, remote] in [
        ["127.0.0.1:50000", "127.0.0.1:7471"],
        ["[::1]:50000", "[::1]:7471"],
    ] {
        let mut host = host(1, 4);
        let mut route = Route::new(address(local), address(remote));
        [route.local_gid, route.remote_gid] = ["192.0.2.1".parse().unwrap(); 2];
        host.listen(Service::new(route.remote), 1).unwrap();
        let pass = |host: &mut Host, kind| {
            let datagram = host.sends(kind);
            host.absorb(&datagram);
            host.poll_event().unwrap()
        };

        let active = host.connect(route, Params::new(1), &[]).unwrap();
        let passive = pass(&mut host, REQ).id;
        assert_eq!(host.route(passive).unwrap().remote, route.local);
        host.accept(passive, Params::new(2), &[]).unwrap();
        assert_eq!(pass(&mut host, REP).id, active);
        host.establish(active).unwrap();
        assert_eq!(pass(&mut host, RTU).id, passive);
        host.disconnect(passive).unwrap();
        assert_eq!(pass(&mut host, DREQ).id, active);
        host.disconnect(active).unwrap();
        assert_eq!(pass(&mut host, DREP).kind, DISCONNECTED);
    }
}

#[test]
fn notify_stands_in_for_the_rtu() {
    let mut pair = Pair::requested();
    assert_eq!(
        pair.server.notify(pair.passive),
        Err(Error::WrongState(State::ReqReceived))
    );
    let rep = pair.accept();
    let rtu = pair.establish(&rep);
    pair.server.notify(pair.passive).unwrap();
    assert_eq!(pair.server.next_deadline(), None);
    pair.server.absorb(&rtu);
    assert_eq!(pair.server.events(), [EventKind::Established]);
    assert_eq!(
        pair.server.notify(pair.passive),
        Err(Error::WrongState(State::Established))
    );
}

#[test]
fn repeats_get_the_earlier_answer() {
    let mut pair = Pair::requested();
    assert_eq!(kind(&pair.server.take(&pair.req).unwrap()), MRA);
    let rep = pair.accept();
    assert_eq!(pair.server.take(&pair.req), Some(rep));
    pair.respond(&rep);
    assert_eq!(kind(&pair.client.take(&rep).unwrap()), MRA);
    pair.client.establish(pair.active).unwrap();
    let rtu = pair.client.sends(RTU);
    assert_eq!(pair.client.take(&rep), Some(rtu));
    pair.server.absorb(&rtu);
    pair.server.absorb(&rtu);
    assert_eq!(pair.server.take(&pair.req), Some(rep));

    assert_eq!(pair.server.events(), [EventKind::Established]);
    assert_eq!(pair.client.events(), []);
    assert_eq!(
        (
            pair.server.counters().repeated,
            pair.client.counters().repeated
        ),
        (4, 2)
    );
}

#[test]
fn a_prompt_disconnection_does_not_swallow_the_rtu() {
    let mut pair = Pair::requested();
    let rep = pair.accept();
    pair.respond(&rep);
    pair.client.establish(pair.active).unwrap();
    pair.client.destroy(pair.active).unwrap();
    pair.exchange();
    assert_eq!(pair.server.events(), [EventKind::Established, DISCONNECTED]);
}

#[test]
fn listeners_share_a_port_only_if_no_request_suits_both() {
    let mut host = host(1, 16);
    let mut listen = |text, af_only, port_space| {
        let mut service = Service::new(address(text));
        (service.af_only, service.port_space) = (af_only, port_space);
        host.listen(service, 1).map(drop)
    };
    let (tcp, taken) = (PortSpace::Tcp, Err(Error::AddressInUse));
    assert_eq!(listen("192.0.2.1:1", true, tcp), Ok(()));
    assert_eq!(listen("192.0.2.2:1", true, tcp), Ok(()));
    assert_eq!(listen("192.0.2.1:1", true, tcp), taken);
    assert_eq!(listen("0.0.0.0:1", true, tcp), taken);
    assert_eq!(listen("[::]:1", false, tcp), taken);
    assert_eq!(listen("[::]:1", true, tcp), Ok(()));
    assert_eq!(listen("[::1]:1", true, tcp), taken);
    assert_eq!(listen("[::]:1", false, PortSpace::Ib), Ok(()));
    assert_eq!(listen("0.0.0.0:1", true, PortSpace::Ib), taken);
}

#[test]
fn a_request_finds_the_listener_that_covers_it() {
    let req = Pair::new().req;
    for (text, af_only, found) in [
        ("192.0.2.2:7471", true, true),
        ("0.0.0.0:7471", true, true),
        ("[::]:7471", false, true),
        ("[::]:7471", true, false),
        ("192.0.2.3:7471", false, false),
        ("0.0.0.0:7472", true, false),
    ] {
        // So few buckets make the listeners share them.
        let mut server = host(2, 5);
        server
            .listen(Service::new(address("192.0.2.2:7470")), 1)
            .unwrap();
        let mut service = Service::new(address(text));
        service.af_only = af_only;
        let expected = server.listen(service, 1).unwrap();
        let refusal = server.take(&req).map(|rej| reason(&rej));
        assert_eq!(refusal, (!found).then_some(8), "{text}");
        let reported = matches!(
            server.events()[..],
            [EventKind::ConnectRequest { listener, .. }] if listener == expected
        );
        assert_eq!(reported, found, "{text}");
    }
}

#[test]
fn only_the_peer_can_speak_for_a_connection() {
    let mut pair = Pair::established();
    pair.client.disconnect(pair.active).unwrap();
    let dreq = pair.client.sends(DREQ);
    let mut elsewhere = dreq;
    elsewhere.source = "192.0.2.9".parse().unwrap();
    for wrong in [
        elsewhere,
        altered(dreq, 0, &[9]),
        altered(dreq, 4, &[9]),
        altered(dreq, 8, &[9]),
    ] {
        let _ = pair.server.take(&wrong);
        assert_eq!(pair.server.state(pair.passive), Ok(State::Established));
    }
    assert_eq!(pair.server.counters().stray, 3);
}

#[test]
fn a_mapped_address_covers_its_ipv4_form() {
    let service = Service::new("[::ffff:192.0.2.1]:7471".parse().unwrap());
    let covers = |text: &str| service.covers(text.parse().unwrap());
    assert!(covers("192.0.2.1") && covers("::ffff:192.0.2.1") && !covers("192.0.2.2"));
}

#[test]
fn only_a_request_names_a_port() {
    let [req, others @ ..] = every_message(route());
    let port = Some((route().port_space, route().remote.port()));
    assert_eq!(qedr_cm::requested_port(&req.mad), port);
    assert_eq!(
        others.map(|other| qedr_cm::requested_port(&other.mad)),
        [None; 6]
    );
}
