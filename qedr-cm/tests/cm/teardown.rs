//! Disconnecting and destroying.

use crate::rig::*;

#[test]
fn a_disconnection_waits_for_the_other_user() {
    let mut pair = Pair::established();
    pair.client.disconnect(pair.active).unwrap();
    let dreq = pair.client.sends(DREQ);
    pair.server.absorb(&dreq);
    pair.server.absorb(&dreq);
    assert_eq!(pair.server.events(), [DISCONNECTED]);
    assert_eq!(pair.server.sent(Duration::ZERO), []);

    pair.server.disconnect(pair.passive).unwrap();
    let drep = pair.server.sends(DREP);
    pair.client.absorb(&drep);
    pair.client.absorb(&drep);
    assert_eq!(pair.client.events(), [DISCONNECTED]);

    for (host, id) in [
        (&mut pair.client, pair.active),
        (&mut pair.server, pair.passive),
    ] {
        host.disconnect(id).unwrap();
        assert_eq!(host.sent(Duration::ZERO), []);
        assert_eq!(host.next_deadline(), Some(wait(19)));
        host.handle_timeout(wait(19));
        assert_eq!(host.events(), [EventKind::TimewaitExit]);
    }
}

#[test]
fn repeats_are_answered_after_the_end() {
    let mut pair = Pair::requested();
    let [rep, rtu] = pair.finish_handshake();
    pair.client.destroy(pair.active).unwrap();
    let dreq = pair.client.sends(DREQ);
    pair.server.absorb(&dreq);
    pair.server.destroy(pair.passive).unwrap();
    let drep = pair.server.sends(DREP);
    pair.client.absorb(&drep);

    // Linux's last try comes after 15 waits of 6.1 s.
    for seconds in [0, 3, 92] {
        let now = Duration::from_secs(seconds);
        for host in [&mut pair.client, &mut pair.server] {
            host.handle_timeout(now);
            assert_eq!(host.sent(now), []);
        }
        assert_eq!(reason(&pair.server.take(&pair.req).unwrap()), 10);
        assert_eq!(pair.client.take(&rep), Some(rtu));
        assert_eq!(pair.server.take(&dreq), Some(drep));
        assert_eq!(pair.server.events(), []);
    }
    pair.server.destroy(pair.listener).unwrap();
    pair.server.assert_empties();
    assert_eq!(pair.server.take(&dreq), Some(drep), "that needs no memory");
}

#[test]
fn simultaneous_disconnections_end_once_each() {
    let mut pair = Pair::established();
    pair.client.disconnect(pair.active).unwrap();
    pair.server.disconnect(pair.passive).unwrap();
    let (ours, theirs) = (pair.client.sends(DREQ), pair.server.sends(DREQ));
    let answers = [
        pair.server.take(&ours).unwrap(),
        pair.client.take(&theirs).unwrap(),
    ];
    assert_eq!(answers.each_ref().map(kind), [DREP; 2]);
    pair.client.absorb(&answers[0]);
    pair.server.absorb(&answers[1]);
    assert_eq!(
        [pair.client.events(), pair.server.events()],
        [[DISCONNECTED]; 2]
    );
}

#[test]
fn a_dreq_may_overtake_the_rtu() {
    let mut pair = Pair::requested();
    let rep = pair.accept();
    let rtu = pair.establish(&rep);
    pair.client.disconnect(pair.active).unwrap();
    pair.exchange();
    pair.server.absorb(&rtu);
    assert_eq!(pair.server.events(), [DISCONNECTED]);
    assert_eq!(pair.server.next_deadline(), None);
}

#[test]
fn a_dreq_that_crosses_a_rej_ends_in_a_disconnection() {
    let mut pair = Pair::requested();
    let rep = pair.accept();
    let _lost = pair.establish(&rep);
    pair.client.disconnect(pair.active).unwrap();
    pair.server.destroy(pair.passive).unwrap();
    pair.client.absorb(&pair.server.sends(REJ));
    assert_eq!(pair.client.events(), [DISCONNECTED]);
}

#[test]
fn destroying_either_end_at_any_step_tells_the_other() {
    let (timeout, consumer) = (rejected(4, &[]), rejected(28, &[]));
    let expected = [
        [timeout, consumer],
        [timeout, consumer],
        [consumer, consumer],
        [DISCONNECTED, consumer],
        [DISCONNECTED; 2],
    ];
    for (step, expected) in expected.into_iter().enumerate() {
        for (victim, expected) in expected.into_iter().enumerate() {
            let mut pair = Pair::requested();
            let rep = (step >= 1).then(|| pair.accept());
            if step >= 2 {
                pair.respond(&rep.unwrap());
            }
            if step >= 3 {
                pair.client.establish(pair.active).unwrap();
                let rtu = pair.client.sends(RTU);
                if step >= 4 {
                    pair.server.absorb(&rtu);
                    pair.server.events();
                }
            }
            pair.server.destroy(pair.listener).unwrap();
            let mut ends = [(pair.client, pair.active), (pair.server, pair.passive)];
            ends.rotate_left(victim);
            let [(mut dying, dead), (mut other, id)] = ends;
            dying.destroy(dead).unwrap();
            assert_eq!(dying.destroy(dead), Err(Error::UnknownId));
            exchange(&mut dying, &mut other);
            assert_eq!(other.events(), [expected], "step {step}, end {victim}");
            other.destroy(id).unwrap();
            dying.assert_empties();
            other.assert_empties();
        }
    }
}

#[test]
fn a_destroyed_connection_repeats_its_dreq() {
    let mut pair = Pair::established();
    pair.client.destroy(pair.active).unwrap();
    let lost = pair.client.sends(DREQ);
    pair.client.handle_timeout(wait(20));
    assert_eq!(pair.client.sends(DREQ), lost);
    assert_eq!(pair.client.slots_in_use(), 0);
}

#[test]
fn an_xrc_receiver_outlives_its_id() {
    let mut route = route();
    route.transport = Transport::Xrc;
    let mut pair = Pair::with(route, Params::new(CLIENT_QP));
    pair.request();
    pair.finish_handshake();
    pair.server.destroy(pair.passive).unwrap();
    assert_eq!(pair.server.sent(Duration::ZERO), []);
    pair.client.disconnect(pair.active).unwrap();
    pair.exchange();
    assert_eq!(pair.client.events(), [DISCONNECTED]);
}

#[test]
fn a_listener_takes_only_its_unreported_requests_with_it() {
    let mut pair = Pair::requested();
    let unreported = pair.client.connect(route(), Params::new(7), &[]).unwrap();
    pair.exchange();
    pair.server.destroy(pair.listener).unwrap();
    pair.exchange();
    assert_eq!(pair.server.events(), []);
    let event = pair.client.poll_event().unwrap();
    assert_eq!((event.id, event.kind), (unreported, rejected(28, &[])));
    pair.finish_handshake();
}
