//! Datagrams that are not what they should be.

use fastrand::Rng;

use crate::rig::*;

#[test]
fn malformed_datagrams_are_counted_and_dropped() {
    let Pair {
        mut server, req, ..
    } = Pair::new();
    let long = [req.mad; 2].concat();
    for length in [0, 24, 255, 257] {
        assert_eq!(
            server.receive(req.source, req.destination, &long[..length]),
            None
        );
    }
    for offset in [0, 1, 2, 3, 16, 17] {
        let mut datagram = req;
        datagram.mad[offset] ^= 0x80;
        server.absorb(&datagram);
    }
    for text in ["0.0.0.0", "224.0.0.1", "255.255.255.255", "ff02::1"] {
        let bad = text.parse().unwrap();
        assert_eq!(server.receive(bad, req.destination, &req.mad), None);
        assert_eq!(server.receive(req.source, bad, &req.mad), None);
    }
    assert_eq!(
        (server.counters().malformed, server.slots_in_use()),
        (4 + 6 + 8, 1)
    );
}

/// The messages are those of the pair's own connection, so that damaged ones still reach it.
#[test]
fn damaged_and_arbitrary_messages_leave_nothing_behind() {
    let messages = every_message(route());
    let mut rng = Rng::with_seed(1);
    let mut events = 0;
    for _ in 0..3000 {
        let mut pair = Pair::new();
        let mut ends = [
            (&mut pair.client, vec![pair.active]),
            (&mut pair.server, vec![pair.listener]),
        ];
        let mut now = Duration::ZERO;
        for _ in 0..40 {
            let mut datagram = messages[rng.usize(..messages.len())];
            match rng.u8(..8) {
                0 => {
                    let start = [0, 18, BODY + 8][rng.usize(..3)];
                    rng.fill(&mut datagram.mad[start..]);
                }
                1 => datagram.mad[17] = rng.u8(REQ..0x1c),
                2..5 => (0..rng.u8(1..4))
                    .for_each(|_| datagram.mad[rng.usize(..BODY + 176)] = rng.u8(..)),
                _ => {}
            }
            let (host, ids) = &mut ends[usize::from(datagram.destination == route().remote_gid)];
            let _ = host.take(&datagram);
            while let Some(event) = host.poll_event() {
                events += 1;
                match event.kind {
                    EventKind::ConnectRequest { .. } => {
                        host.accept(event.id, Params::new(SERVER_QP), &[]).unwrap();
                        ids.push(event.id);
                    }
                    EventKind::ConnectResponse { .. } => host.establish(event.id).unwrap(),
                    _ => host.disconnect(event.id).unwrap(),
                }
            }
            now += Duration::from_millis(rng.u64(..2000));
            host.handle_timeout(now);
            host.sent(now);
        }
        for (host, ids) in ends {
            ids.into_iter().for_each(|id| host.destroy(id).unwrap());
            host.assert_empties();
        }
    }
    assert!(
        events > 10_000,
        "only {events} events: the messages are not getting through"
    );
}
