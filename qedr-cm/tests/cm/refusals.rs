//! Connections that are rejected.

use crate::rig::*;

#[test]
fn a_rejection_carries_data_and_is_repeated_after_its_id_has_gone() {
    let mut pair = Pair::requested();
    pair.server
        .reject(pair.passive, RejectReason(35), &[7; 148])
        .unwrap();
    pair.server.destroy(pair.passive).unwrap();
    let rej = pair.server.sends(REJ);
    assert_eq!(pair.server.take(&pair.req), Some(rej));
    assert_eq!(pair.server.events(), []);

    pair.client.absorb(&rej);
    pair.client.absorb(&rej);
    assert_eq!(pair.client.events(), [rejected(35, &[7; 148])]);
    assert_eq!(pair.client.state(pair.active), Ok(State::Closed));
}

#[test]
fn a_client_can_reject_the_response() {
    let mut pair = Pair::requested();
    let rep = pair.accept();
    pair.respond(&rep);
    pair.client
        .reject(pair.active, RejectReason::CONSUMER_DEFINED, b"no")
        .unwrap();
    let rej = pair.client.sends(REJ);
    assert_eq!(rej.mad[BODY + 8] >> 6, 1, "it is about the REP");
    assert_eq!(pair.client.take(&rep), Some(rej));
    pair.server.absorb(&rej);
    assert_eq!(pair.server.events(), [rejected(28, b"no")]);
}

#[test]
fn an_acceptance_can_be_taken_back() {
    let mut pair = Pair::requested();
    let rep = pair.accept();
    let rtu = pair.establish(&rep);
    pair.server.destroy(pair.passive).unwrap();
    let lost = pair.server.sends(REJ);
    assert_eq!(pair.server.take(&rtu), Some(lost));
    pair.client.absorb(&lost);
    assert_eq!(pair.client.events(), [rejected(28, &[])]);
}

#[test]
fn an_acceptance_that_never_left_is_a_rejection_of_the_request() {
    let mut pair = Pair::requested();
    pair.server
        .accept(pair.passive, Params::new(1), b"secret")
        .unwrap();
    pair.server.destroy(pair.passive).unwrap();
    let rej = pair.server.sends(REJ);
    assert_eq!(rej.mad[BODY + 8] >> 6, 0);
    pair.client.absorb(&rej);
    assert_eq!(pair.client.events(), [rejected(28, &[])]);
}

#[test]
fn an_offer_that_is_withdrawn_unseen_is_not_reported() {
    let mut pair = Pair::new();
    pair.server.absorb(&pair.req);
    pair.client.destroy(pair.active).unwrap();
    pair.exchange();
    assert_eq!(reason(&pair.server.take(&pair.req).unwrap()), 10);
    assert_eq!(
        (pair.server.events(), pair.server.slots_in_use()),
        (vec![], 1)
    );

    let mut pair = Pair::requested();
    let rep = pair.accept();
    pair.client.absorb(&rep);
    pair.server
        .reject(pair.passive, RejectReason::CONSUMER_DEFINED, b"oops")
        .unwrap();
    pair.exchange();
    assert_eq!(pair.client.events(), [rejected(28, b"oops")]);
}

#[test]
fn unsuitable_requests_are_refused_with_no_slot() {
    let mut pair = Pair::new();
    let faults: [(usize, &[u8], u16); 12] = [
        (15, &[0x30], 8),                                        // another port
        (13, &[0x11], 8),                                        // the UDP port space
        (8, &[1], 8),                                            // no port space
        (140, &[1], 8),                                          // the IP header's version
        (141, &[0x50], 8),                                       // the IP version
        (43, &[0xa2], 9),                                        // UC
        (43, &[0xa6], 9),                                        // an unknown extended transport
        (43, &[0xa6, 0, 0, 0, 0xa7, 0xff, 0xff, 0x37, 0xf1], 9), // XRC, to an RC listener
        (71, &[9], 12),                                          // a third host as the sender
        (87, &[9], 12),                                          // or as the receiver
        (50, &[0x07], 26),                                       // MTU 128
        (50, &[0x67], 26),                                       // MTU 8192
    ];
    for (offset, bytes, expected) in faults {
        let rej = pair.server.take(&altered(pair.req, offset, bytes)).unwrap();
        assert_eq!(reason(&rej), expected, "offset {offset}");
        let mut client = Pair::new().client;
        client.absorb(&rej);
        assert_eq!(client.events(), [rejected(expected, &[])]);
    }
    assert_eq!(pair.server.counters().refused, 12);
    assert_eq!(
        (pair.server.slots_in_use(), pair.server.slots_lingering()),
        (1, 0)
    );
}

#[test]
fn another_host_cannot_reach_a_listener_on_loopback() {
    let mut server = host(2, 4);
    server
        .listen(Service::new(address("127.0.0.1:7471")), 1)
        .unwrap();
    let rej = server.take(&altered(Pair::new().req, 172, &[127, 0, 0, 1]));
    assert_eq!(reason(&rej.unwrap()), 8);
}

#[test]
fn a_late_refusal_of_the_request_leaves_the_connection_alone() {
    let mut pair = Pair::established();
    let rej = host(SERVER_GUID, 1).take(&pair.req).unwrap();
    // Linux puts 0 there, and a server that remembers the request puts its id.
    let named = every_message(route())[2];
    pair.client.absorb(&rej);
    pair.client.absorb(&named);
    assert_eq!(pair.client.state(pair.active), Ok(State::Established));
    assert_eq!(
        (
            pair.client.counters().stray,
            pair.client.counters().repeated
        ),
        (1, 1)
    );
}

fn restarted(guid: u64) -> Host {
    Manager::new(Config::new(guid, 99), vec![Slot::EMPTY; 4]).unwrap()
}

#[test]
fn a_restarted_client_clears_its_stale_connection() {
    let mut pair = Pair::established();
    pair.client = restarted(CLIENT_GUID);
    pair.client
        .connect(route(), Params::new(CLIENT_QP), &[])
        .unwrap();
    pair.exchange();
    assert_eq!(pair.client.events(), [rejected(10, &[])]);
    assert_eq!(pair.server.events(), [DISCONNECTED]);

    pair.client
        .connect(route(), Params::new(CLIENT_QP), &[])
        .unwrap();
    pair.exchange();
    assert!(matches!(
        pair.server.events()[..],
        [EventKind::ConnectRequest { .. }]
    ));
}

#[test]
fn a_restarted_server_clears_its_stale_connection() {
    let mut pair = Pair::established();
    pair.server = restarted(SERVER_GUID);
    pair.server.listen(Service::new(route().remote), 1).unwrap();
    pair.client.connect(route(), Params::new(7), &[]).unwrap();
    pair.req = pair.client.sends(REQ);
    pair.request();
    let rep = pair.accept();
    assert_eq!(pair.respond(&rep), rejected(10, &[]));
    pair.exchange();
    assert_eq!(pair.server.events(), [rejected(10, &[])]);
    assert_eq!(pair.client.events(), [DISCONNECTED]);
}

#[test]
fn a_reply_to_a_forgotten_request_is_rejected() {
    let mut pair = Pair::requested();
    let rep = pair.accept();
    let rej = restarted(CLIENT_GUID).take(&rep).unwrap();
    pair.server.absorb(&rej);
    assert_eq!(pair.server.events(), [rejected(6, &[])]);
}
