//! Peers that are silent or slow.

use crate::rig::*;

/// Follows a host's deadlines until it has an event. Returns what it sent, the event, and the time.
fn until_event(host: &mut Host) -> (Vec<Datagram>, EventKind, Duration) {
    let mut sent = host.sent(Duration::ZERO);
    loop {
        let now = host.next_deadline().unwrap();
        host.handle_timeout(now - Duration::from_nanos(1));
        assert_eq!(
            (host.sent(now), host.poll_event()),
            (vec![], None),
            "it was early"
        );
        host.handle_timeout(now);
        sent.extend(host.sent(now));
        if let Some(event) = host.poll_event() {
            return (sent, event.kind, now);
        }
    }
}

#[test]
fn a_req_is_tried_16_times() {
    let mut pair = Pair::requested();
    let (mut sent, event, time) = until_event(&mut pair.client);
    assert_eq!((event, time), (EventKind::Unreachable, 16 * wait(20)));
    let rej = sent.pop().unwrap();
    assert_eq!(sent, [pair.req; 15]);
    assert_eq!(pair.client.counters().retransmitted, 15);

    let late = pair.accept();
    assert_eq!(reason(&pair.client.take(&late).unwrap()), 4);
    pair.server.absorb(&rej);
    assert_eq!(pair.server.events(), [rejected(4, &[])]);
}

#[test]
fn a_rep_is_tried_as_the_req_says() {
    for (stated, used) in [(12, 12), (0, 8), (31, 24)] {
        let mut pair = Pair::new();
        pair.req = altered(altered(pair.req, 47, &[stated << 3]), 51, &[3 << 4]);
        pair.request();
        let rep = pair.accept();
        let (mut sent, event, time) = until_event(&mut pair.server);
        assert_eq!((event, time), (EventKind::Unreachable, 4 * wait(used)));
        assert_eq!(reason(&sent.pop().unwrap()), 4);
        assert_eq!(sent, [rep; 3]);
        assert_eq!(reason(&pair.server.take(&pair.req).unwrap()), 10);
    }
}

#[test]
fn an_unanswered_dreq_still_disconnects() {
    let mut pair = Pair::established();
    pair.server.disconnect(pair.passive).unwrap();
    let (sent, event, time) = until_event(&mut pair.server);
    assert_eq!(
        (event, time),
        (EventKind::Disconnected { timed_out: true }, 16 * wait(20))
    );
    assert_eq!(sent.iter().map(kind).collect::<Vec<_>>(), [DREQ; 16]);
    assert_eq!(
        until_event(&mut pair.server),
        (vec![], EventKind::TimewaitExit, time + wait(19))
    );
}

#[test]
fn the_first_mra_lengthens_the_waits_of_its_state() {
    let mut pair = Pair::requested();
    let mra = pair.server.take(&pair.req).unwrap();
    pair.client.absorb(&altered(mra, 8, &[1 << 6]));
    assert_eq!(
        pair.client.next_deadline(),
        Some(wait(20)),
        "that one was about a REP"
    );
    for now in [wait(10), wait(11)] {
        pair.client.absorb(&mra);
        assert_eq!(pair.client.sent(now), []);
        assert_eq!(pair.client.next_deadline(), Some(wait(10) + wait(24)));
    }

    let rep = pair.accept();
    pair.respond(&rep);
    assert_eq!(pair.client.next_deadline(), None);
    pair.server.absorb(&pair.client.take(&rep).unwrap());
    assert_eq!(until_event(&mut pair.server).2, 16 * wait(24));

    pair.client.establish(pair.active).unwrap();
    pair.client.disconnect(pair.active).unwrap();
    pair.client.sent(wait(11));
    assert_eq!(pair.client.next_deadline(), Some(wait(11) + wait(20)));
}

#[test]
fn a_request_that_had_an_mra_is_remembered_through_its_slower_retries() {
    let mut pair = Pair::requested();
    assert_eq!(kind(&pair.server.take(&pair.req).unwrap()), MRA);
    pair.server.destroy(pair.passive).unwrap();
    let lost = pair.server.sends(REJ);
    pair.server.handle_timeout(16 * wait(24));
    assert_eq!(pair.server.take(&pair.req), Some(lost));
}

#[test]
fn the_configured_timeout_and_retries_bind_both_ends() {
    let mut config = Config::new(CLIENT_GUID, 1);
    (config.response_timeout, config.max_retries) = (14, 2);
    let mut pair = Pair::new();
    pair.client = Manager::new(config, vec![Slot::EMPTY]).unwrap();
    pair.client.connect(route(), Params::new(1), &[]).unwrap();
    pair.req = pair.client.sends(REQ);
    pair.request();
    let _lost = pair.accept();
    assert_eq!(until_event(&mut pair.client).2, 3 * wait(14));
    assert_eq!(until_event(&mut pair.server).2, 3 * wait(14));
}

#[test]
fn timers_start_when_messages_leave_and_survive_any_clock() {
    let mut host = host(1, 4);
    host.connect(route(), Params::new(1), &[]).unwrap();
    host.handle_timeout(wait(30));
    assert_eq!(host.sent(wait(30)).len(), 1);
    host.connect(route(), Params::new(2), &[]).unwrap();
    host.sent(Duration::ZERO);
    assert_eq!(host.next_deadline(), Some(wait(30) + wait(20)));
    for _ in 0..16 {
        host.handle_timeout(Duration::MAX);
        assert_eq!(host.sent(Duration::MAX).len(), 2);
    }
    assert_eq!(host.events(), [EventKind::Unreachable; 2]);
}
