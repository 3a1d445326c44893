//! Full tables, floods, and arguments out of range.

use crate::rig::*;

/// The REQ of another connection, from another queue pair.
fn numbered(req: Datagram, number: u32) -> Datagram {
    let bytes = number.to_be_bytes();
    altered(altered(req, 0, &bytes), 32, &bytes[1..])
}

/// Makes connections all at once, and returns their ids.
fn connect(client: &mut Host, server: &mut Host, qp_nums: std::ops::Range<u32>) -> Vec<[Id; 2]> {
    let connect = |qp_num| client.connect(route(), Params::new(qp_num), &[]).unwrap();
    let active: Vec<Id> = qp_nums.clone().map(connect).collect();
    exchange(client, server);
    let accept = |qp_num| {
        let id = server.poll_event().unwrap().id;
        server.accept(id, Params::new(qp_num), &[]).unwrap();
        id
    };
    let passive: Vec<Id> = qp_nums.map(accept).collect();
    exchange(client, server);
    while let Some(event) = client.poll_event() {
        client.establish(event.id).unwrap();
    }
    exchange(client, server);
    assert_eq!(server.events(), vec![EventKind::Established; active.len()]);
    active
        .into_iter()
        .zip(passive)
        .map(<[Id; 2]>::from)
        .collect()
}

fn listening(slots: usize) -> (Host, Id) {
    let mut server = host(SERVER_GUID, slots);
    let listener = server
        .listen(Service::new(route().remote), u32::MAX)
        .unwrap();
    (server, listener)
}

#[test]
fn ten_thousand_connections_in_no_time_leave_nothing() {
    for (slots, at_once) in [(3, 1), (16_384, 1), (16_384, 5000)] {
        let (mut client, (mut server, listener)) = (host(CLIENT_GUID, slots), listening(slots));
        for _ in 0..10_000 / at_once {
            // The same QP numbers come round at once, as they do on a card.
            for [active, passive] in connect(&mut client, &mut server, 0..at_once) {
                client.destroy(active).unwrap();
                exchange(&mut client, &mut server);
                assert_eq!(server.events(), [DISCONNECTED]);
                server.destroy(passive).unwrap();
                exchange(&mut client, &mut server);
            }
        }
        server.destroy(listener).unwrap();
        assert_eq!((client.slots_in_use(), server.slots_in_use()), (0, 0));
        assert_eq!(client.slots_lingering(), slots.min(10_000));
        client.assert_empties();
        server.assert_empties();
    }
}

#[test]
fn four_connections_need_six_slots() {
    let (mut client, (mut server, _)) = (host(CLIENT_GUID, 5), listening(6));
    for qp_num in 0..4 {
        connect(&mut client, &mut server, qp_num..qp_num + 1);
    }
    client.connect(route(), Params::new(4), &[]).unwrap();
    exchange(&mut client, &mut server);
    assert_eq!((server.events(), server.counters().overflowed), (vec![], 1));
    assert_eq!(
        client.connect(route(), Params::new(5), &[]),
        Err(Error::TableFull)
    );
    assert_eq!(
        client.listen(Service::new(route().local), 1),
        Err(Error::TableFull)
    );
}

#[test]
fn the_oldest_memory_goes_first() {
    let (req, (mut server, _)) = (Pair::new().req, listening(5));
    for number in 0..6 {
        server.absorb(&numbered(req, number));
        let id = server.poll_event().unwrap().id;
        server.destroy(id).unwrap();
        let _lost = server.sends(REJ);
    }
    for number in 2..6 {
        assert_eq!(reason(&server.take(&numbered(req, number)).unwrap()), 28);
    }
}

#[test]
fn a_backlog_holds_requests_until_they_are_answered_or_claimed() {
    let req = Pair::new().req;
    let offer = |server: &mut Host, number| {
        server.absorb(&numbered(req, number));
        server.poll_event().map(|event| event.id)
    };
    let server = &mut host(SERVER_GUID, 32);
    server.listen(Service::new(route().remote), 3).unwrap();
    let ids = [0, 1, 2].map(|number| offer(server, number).unwrap());
    assert_eq!(offer(server, 3), None);

    server.claim(ids[0]).unwrap();
    server.accept(ids[1], Params::new(1), &[]).unwrap();
    server.destroy(ids[2]).unwrap();
    assert_eq!(
        [3, 4, 5, 6].map(|number| offer(server, number).is_some()),
        [true, true, true, false]
    );
    assert_eq!(server.counters().overflowed, 2);
}

#[test]
fn a_flood_takes_half_of_the_room_at_most() {
    for accepting in [false, true] {
        let (mut client, (mut server, listener)) = (host(CLIENT_GUID, 64), listening(66));
        let [active, passive] = connect(&mut client, &mut server, 0..1)[0];
        let (req, mut ids) = (Pair::new().req, vec![listener, passive]);
        for number in 1..=100_000 {
            server.absorb(&numbered(req, number));
            while accepting && let Some(event) = server.poll_event() {
                server.accept(event.id, Params::new(number), &[]).unwrap();
                ids.push(event.id);
            }
        }
        assert_eq!(
            (server.slots_in_use(), server.counters().overflowed),
            (2 + 32, 100_000 - 32)
        );
        server.sent(Duration::ZERO);

        client.listen(Service::new(route().local), 32).unwrap();
        let outward = Route::new(route().remote, route().local);
        ids.extend(
            (1..=32).map(|qp_num| server.connect(outward, Params::new(qp_num), &[]).unwrap()),
        );
        server.disconnect(passive).unwrap();
        exchange(&mut client, &mut server);
        assert_eq!(client.state(active), Ok(State::DreqReceived));
        assert_eq!(
            client.events().len(),
            31 + 1,
            "the client's own table takes 31"
        );

        ids.into_iter().for_each(|id| server.destroy(id).unwrap());
        server.assert_empties();
    }
}

#[test]
fn bad_arguments_are_named_and_change_nothing() {
    let mut pair = Pair::requested();
    let mut refusal = |change: fn(&mut Route, &mut Params), data: &[u8]| {
        let (mut route, mut params) = (route(), Params::new(1));
        change(&mut route, &mut params);
        pair.client
            .connect(route, params, data)
            .unwrap_err()
            .to_string()
    };
    let found = [
        refusal(|_, _| (), &[0; 57]),
        refusal(|_, params| params.qp_num = 1 << 24, &[]),
        refusal(|route, _| route.mtu = 1500, &[]),
        refusal(|route, _| route.flow_label = 1 << 20, &[]),
        refusal(|route, _| route.ack_timeout = 0, &[]),
        refusal(|route, _| route.local_gid = [0; 4].into(), &[]),
        refusal(|route, _| route.remote = address("[::1]:1"), &[]),
    ];
    let expected = [
        "57 bytes of private data exceed the limit of 56",
        "qp_num is 16777216, and must be from 0 to 16777215",
        "MTU 1500 is not a power of two from 256 to 4096",
        "flow_label is 1048576, and must be from 0 to 1048575",
        "ack_timeout is 0, and must be from 1 to 31",
        "0.0.0.0 is not the address of one host",
        "the route mixes IPv4 and IPv6",
    ];
    assert_eq!(found, expected);
    assert_eq!(pair.client.slots_in_use(), 1);

    let (server, id) = (&mut pair.server, pair.passive);
    let too_long = |limit| {
        Err(Error::PrivateDataTooLong {
            length: limit + 1,
            limit,
        })
    };
    assert_eq!(server.accept(id, Params::new(1), &[0; 197]), too_long(196));
    assert_eq!(
        server.reject(id, RejectReason(28), &[0; 149]),
        too_long(148)
    );
    assert_eq!(
        server.disconnect(id),
        Err(Error::WrongState(State::ReqReceived))
    );
    assert_eq!(
        server.establish(pair.listener),
        Err(Error::WrongState(State::Listening))
    );
    assert_eq!(
        server.destroy(Id::from_bits(id.to_bits() + (1 << 16))),
        Err(Error::UnknownId)
    );
    assert_eq!(
        server.destroy(Id::from_bits(u32::MAX)),
        Err(Error::UnknownId)
    );
    assert!(
        server
            .listen(Service::new(address("0.0.0.0:0")), 1)
            .is_err()
    );
    assert!(
        server
            .listen(Service::new(address("0.0.0.0:1")), 0)
            .is_err()
    );
    pair.finish_handshake();
}

#[test]
fn a_manager_takes_1_to_65535_slots_of_any_storage() {
    let mut config = Config::new(1, 1);
    for (slots, fits) in [(0, false), (65_535, true), (65_536, false)] {
        assert_eq!(Manager::new(config, vec![Slot::EMPTY; slots]).is_ok(), fits);
    }
    let mut slots = [Slot::EMPTY; 1];
    for _ in 0..2 {
        let mut host = Manager::new(config, &mut slots[..]).unwrap();
        assert_eq!(
            host.listen(Service::new(route().remote), 1).map(Id::index),
            Ok(0)
        );
    }
    config.response_timeout = 25;
    assert!(Manager::new(config, slots).is_err());
}
