//! Carries datagrams between the manager and QP 1, and the manager's events to the channels.

use std::time::Duration;

use qedr_cm::{EventKind, Id, Params};
use qedr_model::{Datagram, Path};
use qedr_uverbs_abi::cm::{ConnParam, EventResp, event};

use super::id::{CmId, Stage};
use super::state::Connections;
use crate::card::Card;

/// Datagrams have no send window. When a process dies with thousands of connections, these keep its
/// farewells from overflowing the peer's socket.
const BURST: usize = 32;
const PAUSE_BETWEEN_BURSTS: Duration = Duration::from_micros(500);
/// Some servers tell a client their port before they listen on it. On Linux the `listen` wins that
/// race, and here it is much slower, so this many requests may wait this long for one.
const MAX_EARLY: usize = 1024;
const WAIT_FOR_LISTENER: Duration = Duration::from_millis(250);

impl Connections {
    /// When the next step is due.
    pub fn next_deadline(&self) -> Option<Duration> {
        let early = self.early.front().map(|&(deadline, _)| deadline);
        let deadlines = [self.manager.next_deadline(), self.next_burst, early];
        deadlines.into_iter().flatten().min()
    }

    /// Runs the timers, and gives the card what is due.
    pub fn send(&mut self, now: Duration, card: &mut Card) {
        if self.next_deadline().is_none_or(|deadline| deadline > now) {
            return;
        }
        for (deadline, request) in std::mem::take(&mut self.early) {
            if now < deadline && self.is_early(&request) {
                self.early.push_back((deadline, request));
            } else if let Some(answer) = self.deliver(&request) {
                card.send_datagram(answer);
            }
        }
        self.manager.handle_timeout(now);
        self.pass_events_on();
        let due = std::iter::from_fn(|| self.manager.poll_transmit(now));
        let sent = due
            .take(BURST)
            .map(|each| card.send_datagram(for_the_card(each)))
            .count();
        self.next_burst = (sent == BURST).then_some(now + PAUSE_BETWEEN_BURSTS);
    }

    pub fn has_more_to_send(&self) -> bool {
        self.next_burst.is_some()
    }

    /// May return an answer to send.
    pub fn receive(&mut self, now: Duration, datagram: Datagram) -> Option<Datagram> {
        if self.early.len() < MAX_EARLY && self.is_early(&datagram) {
            self.early.push_back((now + WAIT_FOR_LISTENER, datagram));
            return None;
        }
        let answer = self.deliver(&datagram);
        self.pass_events_on();
        self.next_burst.get_or_insert(Duration::ZERO);
        answer
    }

    fn is_early(&self, datagram: &Datagram) -> bool {
        qedr_cm::requested_port(&datagram.mad).is_some_and(|(space, port)| {
            let stages = || self.holders(space, port).map(|(_, id)| id.stage);
            stages().any(|stage| matches!(stage, Stage::Bound(_)))
                && !stages().any(|stage| matches!(stage, Stage::Listening(..)))
        })
    }

    fn deliver(&mut self, Datagram { path, mad, .. }: &Datagram) -> Option<Datagram> {
        let answer = self.manager.receive(path.destination, path.source, mad);
        answer.map(for_the_card)
    }

    /// Ref: cma.c, `cma_ib_handler`.
    fn pass_events_on(&mut self) {
        const TIMED_OUT: u32 = -libc::ETIMEDOUT as u32;
        while let Some(qedr_cm::Event { id, kind, .. }) = self.manager.poll_event() {
            let mut owner = None;
            let (event, status, conn) = match kind {
                EventKind::ConnectRequest {
                    listener,
                    params,
                    private_data,
                } => {
                    owner = self.adopt(listener, id);
                    (event::CONNECT_REQUEST, 0, offer(params, &private_data))
                }
                EventKind::ConnectResponse {
                    params,
                    private_data,
                } => (event::CONNECT_RESPONSE, 0, offer(params, &private_data)),
                EventKind::Established => (event::ESTABLISHED, 0, carrying(&[])),
                EventKind::Rejected {
                    reason,
                    private_data,
                } => (event::REJECTED, reason.0.into(), carrying(&private_data)),
                EventKind::Unreachable => (event::UNREACHABLE, TIMED_OUT, carrying(&[])),
                EventKind::Disconnected { timed_out } => {
                    let status = if timed_out { TIMED_OUT } else { 0 };
                    (event::DISCONNECTED, status, carrying(&[]))
                }
                EventKind::TimewaitExit => (event::TIMEWAIT_EXIT, 0, carrying(&[])),
                _ => continue,
            };
            let Some(&number) = self.numbers.get(&id) else {
                // There was no room for the request's id, so this rejects it.
                let _ = self.manager.destroy(id);
                continue;
            };
            let mut response = EventResp::default();
            (response.id, response.event, response.status) = (number, event, status);
            response.param.conn = conn;
            self.raise(owner.unwrap_or(number), response);
        }
    }

    /// Makes an id for a request, and returns its listener's number.
    fn adopt(&mut self, listener: Id, request: Id) -> Option<u32> {
        let number = *self.numbers.get(&listener)?;
        let listener = &self.ids[number as usize];
        let mut id = CmId::new(listener.channel, 0, listener.port_space, listener.qp_type);
        id.stage = Stage::Connected(self.manager.route(request).ok()?, request);
        self.add(id).ok().and(Some(number))
    }
}

fn for_the_card(datagram: qedr_cm::Datagram) -> Datagram {
    let path = Path {
        source: datagram.source,
        destination: datagram.destination,
    };
    Datagram::new(path, datagram.mad)
}

fn carrying(private_data: &[u8]) -> ConnParam {
    let mut conn = ConnParam::default();
    conn.private_data[..private_data.len()].copy_from_slice(private_data);
    conn.private_data_len = private_data.len() as u8;
    conn
}

fn offer(params: Params, private_data: &[u8]) -> ConnParam {
    ConnParam {
        qp_num: params.qp_num,
        srq: params.srq.into(),
        responder_resources: params.responder_resources,
        initiator_depth: params.initiator_depth,
        flow_control: params.flow_control.into(),
        retry_count: params.retry_count,
        rnr_retry_count: params.rnr_retry_count,
        ..carrying(private_data)
    }
}
