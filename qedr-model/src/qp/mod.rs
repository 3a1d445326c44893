//! A queue pair: the RC and XRC transports.
//!
//! Sequence numbers are kept in 64 bits, where they never wrap, and are cut to 24 on the wire.

mod answers;
mod connection;
mod execute;
mod requester;
mod responder;
mod responses;
mod transmit;

use core::net::IpAddr;

use connection::Connection;
pub(crate) use connection::Failure;
use requester::Requester;
use responder::{Responder, Source};

use crate::clock::nanoseconds;
use crate::host::{Domain, Host, RingMemory, WorkQueue};
use crate::schedule::{Allowance, Load};
use crate::wire::{Headers, PSN_MASK, Sender};
use crate::{
    Bus, Config, ControlError, Event, Path, QpAttributes, QpEvent, QpId, QpKind, QpParams, QpState,
    Queue, Receives, SrqId,
};

const DEFAULT_MTU: u16 = 1024;

pub(crate) struct Qp {
    pub id: QpId,
    pub params: QpParams,
    pub state: QpState,
    /// Present from ready-to-receive until a reset: while firmware would hold the QP.
    pub connection: Option<Connection>,
    /// An iWARP receive doorbell that awaits its second.
    pub first_doorbell: Option<u32>,
    attributes: QpAttributes,
    requester: Option<Requester>,
    responder: Option<Responder>,
    draining: bool,
}

impl Qp {
    /// A QP in the reset state. `barriers` is the card's count so far.
    pub fn new(id: QpId, params: &QpParams, barriers: u64) -> Result<Self, ControlError> {
        let domain = |pd| Domain {
            pd,
            privileged: params.privileged,
        };
        let queue = |name, ring| Ok(WorkQueue::new(name, RingMemory::new(ring)?, barriers));
        let requester = match params.kind {
            QpKind::Rc {
                pd,
                send_ring,
                send_cq,
                ..
            }
            | QpKind::XrcInitiator {
                pd,
                send_ring,
                send_cq,
            } => {
                let queue = queue(Queue::Send(id), send_ring)?;
                Some(Requester::new(
                    queue,
                    send_cq,
                    domain(pd),
                    params.signal_all,
                ))
            }
            QpKind::XrcTarget { .. } => None,
        };
        let source = match params.kind {
            QpKind::Rc {
                pd,
                receives: Receives::Own(ring),
                receive_cq: cq,
                ..
            } => Some(Source::Own {
                queue: queue(Queue::Receive(id), ring)?,
                domain: domain(pd),
                cq,
            }),
            QpKind::Rc {
                pd,
                receives: Receives::Shared(srq),
                receive_cq: cq,
                ..
            } => Some(Source::Shared {
                srq,
                domain: domain(pd),
                cq,
            }),
            QpKind::XrcTarget { xrcd } => Some(Source::Xrc(xrcd)),
            QpKind::XrcInitiator { .. } => None,
        };
        Ok(Self {
            id,
            params: *params,
            state: QpState::Reset,
            connection: None,
            first_doorbell: None,
            attributes: QpAttributes::default(),
            requester,
            responder: source.map(Responder::new),
            draining: false,
        })
    }

    /// Applies any valid change but a reset.
    pub fn modify(&mut self, change: &QpAttributes, config: &Config) -> Result<(), ControlError> {
        let (from, to) = (self.state, change.state.unwrap_or(self.state));
        if change.state.is_some() && !from.may_become(to) {
            return Err(ControlError::Transition(from, to));
        }
        let mut attributes = change.or(&self.attributes);
        if self.connection.is_some() {
            // Packets in flight were cut to this size.
            attributes.mtu = self.attributes.mtu;
        }
        // iWARP's firmware holds a QP from its creation, and so flushes one that never had a peer.
        let is_stillborn = config.iwarp && to == QpState::Error && self.connection.is_none();
        if is_stillborn {
            (attributes.path, attributes.peer_qp) =
                (Some(Path::from_gids([0; _], [0; _])), Some(0));
        }
        if to.is_connected() || is_stillborn {
            self.connection = Some(self.connect(&attributes, config)?);
        }
        let psn = |psn: Option<u32>| psn.unwrap_or(0) & PSN_MASK;
        match (from, to, &mut self.requester, &mut self.responder) {
            (QpState::Init, QpState::ReadyToReceive, _, Some(responder)) => {
                responder.start(psn(attributes.receive_psn));
            }
            (QpState::ReadyToReceive, QpState::ReadyToSend, Some(requester), _) => {
                requester.start(psn(attributes.send_psn));
            }
            (_, QpState::Error, _, Some(responder)) => responder.cancel_replies(),
            _ => {}
        }
        self.draining = to == QpState::SendQueueDrain && (self.draining || from != to);
        (self.state, self.attributes) = (to, attributes);
        Ok(())
    }

    fn connect(&self, given: &QpAttributes, config: &Config) -> Result<Connection, ControlError> {
        Ok(Connection {
            id: self.id,
            handle: self.params.handle,
            xrc: !matches!(self.params.kind, QpKind::Rc { .. }),
            path: given
                .path
                .ok_or(ControlError::Invalid("the QP has no path"))?,
            peer_qp: given
                .peer_qp
                .ok_or(ControlError::Invalid("the QP has no peer QP"))?,
            mtu_log: given.mtu.unwrap_or(DEFAULT_MTU).ilog2(),
            access: given.access.unwrap_or_default(),
            max_reads_out: given.max_reads_out.unwrap_or(0).into(),
            max_reads_in: given.max_reads_in.unwrap_or(0).into(),
            ack_timeout: nanoseconds(given.ack_timeout.unwrap_or_default()),
            retry_count: given.retry_count.unwrap_or(0),
            rnr_retry_count: given.rnr_retry_count.unwrap_or(0),
            min_rnr_timer: given.min_rnr_timer.unwrap_or(0),
            iwarp: config.iwarp,
            checks: config.checks,
        })
    }

    pub fn query(&self) -> QpAttributes {
        let requester = self.requester.as_ref().filter(|_| self.state.is_sending());
        let responder = self
            .responder
            .as_ref()
            .filter(|_| self.connection.is_some());
        let on_wire = |psn: u64| psn as u32 & PSN_MASK;
        QpAttributes {
            state: Some(self.state),
            send_psn: requester
                .map(|half| on_wire(half.next_psn))
                .or(self.attributes.send_psn),
            receive_psn: responder
                .map(|half| on_wire(half.expected))
                .or(self.attributes.receive_psn),
            draining: self.draining,
            ..self.attributes
        }
    }

    pub fn send_queue(&mut self) -> Option<&mut WorkQueue> {
        self.requester
            .as_mut()
            .map(|requester| &mut requester.queue)
    }

    pub fn receive_queue(&mut self) -> Option<&mut WorkQueue> {
        self.responder.as_mut()?.source.queue()
    }

    /// Whether any announced request is unfinished.
    pub fn has_requests(&self) -> bool {
        self.requester.as_ref().is_some_and(Requester::has_requests)
    }

    pub fn has_answers(&self) -> bool {
        self.responder.as_ref().is_some_and(Responder::has_answers)
    }

    pub fn peer(&self) -> Option<IpAddr> {
        Some(self.connection.as_ref()?.path.destination)
    }

    /// `None` until the QP is connected.
    #[inline]
    pub fn load(&self) -> Option<Load> {
        let requester = self.requester.as_ref().filter(|_| self.state.is_sending());
        Some(Load {
            peer: self.peer()?,
            in_flight: requester.map_or(0, Requester::in_flight),
            has_requests: self.has_requests(),
            deadline: requester.and_then(Requester::deadline),
        })
    }

    /// Drops what an XRC target holds of an SRQ that is going away.
    pub fn forget_srq(&mut self, srq: SrqId) {
        if let Some(responder) = &mut self.responder {
            responder.forget_srq(srq);
        }
    }

    pub fn fail<B>(&mut self, host: &mut Host<B>, Failure(event): Failure) {
        if self.state != QpState::Error {
            (self.state, self.draining) = (QpState::Error, false);
            // iWARP's connection is the host's to end, so it must hear of every failure.
            let is_iwarp = self.connection.is_some_and(|connection| connection.iwarp);
            if let Some(event) = event.or(is_iwarp.then_some(QpEvent::Catastrophic)) {
                self.raise(host, event);
            }
        }
    }

    fn raise<B>(&self, host: &mut Host<B>, event: QpEvent) {
        host.events.push_back(Event::Qp {
            qp: self.id,
            handle: self.params.event_handle,
            event,
        });
    }

    /// Takes a packet that has come along the QP's path. Returns whether the QP is of a kind, and
    /// in a state, to take it.
    #[inline]
    pub fn receive(&mut self, host: &mut Host<impl Bus>, headers: &Headers, data: &[u8]) -> bool {
        let Some(connection) = &self.connection else {
            return false;
        };
        let request = headers.opcode.operation.is_request();
        let outcome = match (&mut self.requester, &mut self.responder) {
            _ if headers.opcode.xrc != connection.xrc => return false,
            (_, Some(responder)) if request && self.state.is_connected() => {
                responder.receive(host, connection, headers, data)
            }
            (Some(requester), _) if !request && self.state.is_sending() => {
                requester.receive(host, connection, headers, data)
            }
            _ => return false,
        };
        if let Err(failure) = outcome {
            self.fail(host, failure);
        }
        true
    }

    /// Sends what is due and queues the CQEs.
    pub fn serve(
        &mut self,
        host: &mut Host<impl Bus>,
        sender: &mut Sender<'_>,
        allowance: &mut Allowance,
    ) {
        let Some(connection) = self.connection else {
            return;
        };
        if let Some(responder) = &mut self.responder
            && let Err(failure) = responder.answer(host, &connection, sender, allowance.share)
        {
            self.fail(host, failure);
        }
        let may_begin = self.state == QpState::ReadyToSend;
        if let Some(requester) = self.requester.as_mut().filter(|_| self.state.is_sending())
            && let Err(failure) =
                requester.transmit(host, &connection, sender, allowance, may_begin)
        {
            self.fail(host, failure);
        }
        self.complete(host);
        if self.draining && self.requester.as_ref().is_none_or(Requester::is_drained) {
            self.draining = false;
            if self.attributes.notify_drained == Some(true) {
                self.raise(host, QpEvent::Drained);
            }
        }
    }

    /// Stops the QP for good, and queues its last CQEs.
    pub fn abandon(&mut self, host: &mut Host<impl Bus>) {
        (self.state, self.draining) = (QpState::Error, false);
        if let Some(responder) = &mut self.responder {
            responder.fall_silent();
        }
        self.complete(host);
    }

    fn complete(&mut self, host: &mut Host<impl Bus>) {
        let Some(connection) = &self.connection else {
            return;
        };
        let mut failed = self.state == QpState::Error;
        if let Some(requester) = &mut self.requester {
            failed |= requester.complete(host, connection);
        }
        if let Some(responder) = &mut self.responder {
            failed |= responder.complete(host);
        }
        if !failed {
            return;
        }
        if let Some(requester) = &mut self.requester {
            requester.flush(host, connection);
        }
        if let Some(responder) = &mut self.responder {
            responder.flush(host, connection);
        }
        self.fail(host, Failure(None));
    }
}
