//! One end of a connection, and what its user and its timer do to it.
//!
//! It knows nothing of the table, which reads from it what lists it belongs on.

mod incoming;
mod outgoing;
mod request;
mod status;

use core::mem::take;
use core::net::IpAddr;
use core::time::Duration;

pub(crate) use incoming::Outcome;
pub(crate) use request::Request;

use crate::timeout::Timeout;
use crate::wire::{PrivateData, Subject};
use crate::{
    Config, Error, EventKind, Id, Params, QpAttributes, RejectReason, Route, State, Transport,
};

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// It sent the REQ.
    Active,
    Passive,
}

/// A message that waits to be sent.
#[derive(Clone, Copy, PartialEq)]
enum Due {
    Req,
    Rep,
    Rej(Subject, RejectReason),
    Dreq,
    Drep,
}

#[derive(Clone, Copy)]
enum Ending {
    Rejected(RejectReason),
    Unreachable,
    Disconnected { timed_out: bool },
}

/// The events that the user has yet to take, in their order. Each happens at most once, so no
/// queue of them can overflow.
#[derive(Clone, Copy, Default)]
struct Unreported {
    /// A REQ or a REP has arrived.
    offer: bool,
    established: bool,
    ending: Option<Ending>,
    timewait_exit: bool,
}

/// A queue pair on another host: its address, its card's GUID, and its number.
pub(crate) type PeerQp = (IpAddr, u64, u32);

/// What the peer's REQ or REP said.
#[derive(Clone, Copy)]
struct Peer {
    comm_id: u32,
    guid: u64,
    starting_psn: u32,
    /// As an event shows them.
    params: Params,
}

#[derive(Clone)]
pub(crate) struct Connection {
    role: Role,
    state: State,
    route: Route,
    comm_id: u32,
    /// That of the REQ, and later that of a DREQ.
    transaction: u64,
    starting_psn: u32,
    /// A passive side has none until it accepts.
    params: Option<Params>,
    peer: Option<Peer>,
    ack_timeout: u8,
    /// That of the latest REQ, REP or REJ, in either direction. Each makes the one before useless.
    private_data: PrivateData,
    /// The listener whose backlog this is in.
    listener: Option<Id>,
    was_established: bool,
    /// Why this side sent a REJ.
    refusal: Option<RejectReason>,
    /// The user has let go, or never knew of it.
    destroyed: bool,
    unreported: Unreported,

    due: Option<Due>,
    /// Kept apart from `due`, so that a DREQ follows the RTU and does not replace it.
    rtu_due: bool,
    response_timeout: Timeout,
    /// What an MRA put in the place of `response_timeout`, for this state.
    service_timeout: Option<Timeout>,
    /// How long to remember the connection once it is closed. None when that has passed.
    linger: Option<Timeout>,
    max_retries: u8,
    retries: u8,
    /// None until `transmit` starts the state's timer.
    deadline: Option<Duration>,
}

impl Connection {
    /// Ref: cm.c, `ib_send_cm_req`.
    pub(crate) fn connect(
        config: &Config,
        comm_id: u32,
        starting_psn: u32,
        route: Route,
        params: Params,
        private_data: PrivateData,
    ) -> Self {
        let timeout = Timeout::clamped(config.response_timeout);
        Self {
            params: Some(params),
            private_data,
            due: Some(Due::Req),
            ..Self::new(comm_id, starting_psn, route, timeout, config.max_retries)
        }
    }

    fn new(
        comm_id: u32,
        starting_psn: u32,
        route: Route,
        timeout: Timeout,
        max_retries: u8,
    ) -> Self {
        Self {
            role: Role::Active,
            state: State::ReqSent,
            route,
            comm_id,
            transaction: comm_id.into(),
            starting_psn,
            params: None,
            peer: None,
            ack_timeout: route.ack_timeout,
            private_data: PrivateData::NONE,
            listener: None,
            was_established: false,
            refusal: None,
            destroyed: false,
            unreported: Unreported::default(),
            due: None,
            rtu_due: false,
            response_timeout: timeout,
            service_timeout: None,
            linger: Some(timeout.of_all_retries()),
            max_retries,
            retries: 0,
            deadline: None,
        }
    }

    fn enter(&mut self, state: State, due: Option<Due>) {
        (self.state, self.due) = (state, due);
        (self.deadline, self.service_timeout, self.retries) = (None, None, 0);
        self.was_established |= state == State::Established;
        self.listener = None;
    }

    fn require(&self, state: State) -> Result<(), Error> {
        if self.state == state {
            Ok(())
        } else {
            Err(Error::WrongState(self.state))
        }
    }

    pub(crate) fn claim(&mut self) {
        self.listener = None;
    }

    /// Ref: cm.c, `ib_send_cm_rep`.
    pub(crate) fn accept(
        &mut self,
        params: Params,
        private_data: PrivateData,
    ) -> Result<(), Error> {
        self.require(State::ReqReceived)?;
        (self.params, self.private_data) = (Some(params), private_data);
        self.enter(State::RepSent, Some(Due::Rep));
        Ok(())
    }

    /// Ref: cm.c, `ib_send_cm_rtu`.
    pub(crate) fn establish(&mut self) -> Result<(), Error> {
        self.require(State::RepReceived)?;
        self.enter(State::Established, None);
        self.rtu_due = true;
        Ok(())
    }

    /// Ref: cm.c, `cm_establish` and `cm_rtu_handler`.
    pub(crate) fn notify(&mut self) -> Result<(), Error> {
        self.require(State::RepSent)?;
        self.enter(State::Established, None);
        self.unreported.established = true;
        Ok(())
    }

    pub(crate) fn reject(
        &mut self,
        reason: RejectReason,
        private_data: PrivateData,
    ) -> Result<(), Error> {
        match self.state {
            State::ReqReceived | State::RepSent | State::RepReceived => {
                self.refuse(reason, private_data);
                Ok(())
            }
            state => Err(Error::WrongState(state)),
        }
    }

    /// Ref: cm.c, `cm_format_rej`.
    fn refuse(&mut self, reason: RejectReason, private_data: PrivateData) {
        let subject = match self.state {
            State::ReqReceived => Subject::Req,
            // The REP never left, and a peer that has seen none heeds only a REJ of its REQ.
            State::RepSent if self.due.is_some() && self.retries == 0 => Subject::Req,
            State::RepReceived => Subject::Rep,
            _ => Subject::Other,
        };
        (self.refusal, self.private_data) = (Some(reason), private_data);
        self.unreported.offer = false;
        self.enter(State::Closed, Some(Due::Rej(subject, reason)));
    }

    /// Ref: cma.c, `rdma_disconnect`.
    pub(crate) fn disconnect(&mut self) -> Result<(), Error> {
        match self.state {
            State::Established => self.enter(State::DreqSent, Some(Due::Dreq)),
            State::DreqReceived => self.enter(State::Timewait, Some(Due::Drep)),
            State::DreqSent | State::Timewait | State::Closed => {}
            state => return Err(Error::WrongState(state)),
        }
        Ok(())
    }

    /// Ref: cm.c, `cm_destroy_id`. That sends a DREQ only once, and this goes on repeating it.
    pub(crate) fn destroy(&mut self) {
        self.destroyed = true;
        let xrc_target = (self.role, self.route.transport) == (Role::Passive, Transport::Xrc);
        if self.state == State::ReqSent {
            self.refuse(RejectReason::TIMEOUT, PrivateData::NONE);
        } else if self.state == State::Established && xrc_target {
            self.enter(State::Closed, None);
        } else if self.disconnect().is_err() {
            self.refuse(RejectReason::CONSUMER_DEFINED, PrivateData::NONE);
        }
    }

    /// The state's timer has run out. Returns whether a message is to be repeated.
    /// Ref: cm.c, `cm_process_send_error` and `cm_timewait_handler`.
    pub(crate) fn expire(&mut self) -> bool {
        self.deadline = None;
        let unanswered = match self.state {
            State::ReqSent => Due::Req,
            State::RepSent => Due::Rep,
            State::DreqSent => Due::Dreq,
            State::Timewait => {
                self.enter(State::Closed, None);
                self.unreported.timewait_exit = true;
                return false;
            }
            _ => {
                self.linger = None;
                return false;
            }
        };
        if self.retries < self.max_retries {
            self.retries += 1;
            self.due = Some(unanswered);
            return true;
        }
        if unanswered == Due::Dreq {
            self.finish_disconnecting(true);
        } else {
            // Linux gives up in silence. A REJ frees a peer that is only slow.
            self.refuse(RejectReason::TIMEOUT, PrivateData::NONE);
            self.unreported.ending = Some(Ending::Unreachable);
        }
        false
    }

    fn finish_disconnecting(&mut self, timed_out: bool) {
        self.enter(State::Timewait, None);
        self.unreported.ending = Some(Ending::Disconnected { timed_out });
    }

    pub(crate) fn take_event(&mut self) -> Option<EventKind> {
        let (unreported, data) = (&mut self.unreported, &self.private_data);
        if take(&mut unreported.offer) {
            let params = self.peer?.params;
            return Some(match self.listener {
                Some(listener) => EventKind::ConnectRequest {
                    listener,
                    params,
                    private_data: data.get(),
                },
                None => EventKind::ConnectResponse {
                    params,
                    private_data: data.get(),
                },
            });
        }
        if take(&mut unreported.established) {
            return Some(EventKind::Established);
        }
        match unreported.ending.take() {
            Some(Ending::Rejected(reason)) => Some(EventKind::Rejected {
                reason,
                private_data: data.get(),
            }),
            Some(Ending::Unreachable) => Some(EventKind::Unreachable),
            Some(Ending::Disconnected { timed_out }) => Some(EventKind::Disconnected { timed_out }),
            None => take(&mut unreported.timewait_exit).then_some(EventKind::TimewaitExit),
        }
    }

    /// Ref: cm.c, `ib_cm_init_qp_attr`.
    pub(crate) fn qp_attributes(&self) -> Result<QpAttributes, Error> {
        let peer = self.live_peer().ok_or(Error::WrongState(self.state))?;
        // The REQ sets the retry count for both sides, and the REP has the last word on reads.
        let own = self.params.unwrap_or(peer.params);
        let (request, reply) = match self.role {
            Role::Active => (own, peer.params),
            Role::Passive => (peer.params, own),
        };
        Ok(QpAttributes {
            dest_qp_num: peer.params.qp_num,
            // A message's starting PSN is the one that its sender expects to receive.
            rq_psn: self.starting_psn,
            sq_psn: peer.starting_psn,
            responder_resources: reply.responder_resources,
            initiator_depth: reply.initiator_depth,
            retry_count: request.retry_count,
            rnr_retry_count: peer.params.rnr_retry_count,
            ack_timeout: self.ack_timeout,
        })
    }

    /// The peer, from when it is known until either side begins to end the connection.
    fn live_peer(&self) -> Option<Peer> {
        use State::{Established, RepReceived, RepSent, ReqReceived};
        self.peer.filter(|_| {
            matches!(
                self.state,
                ReqReceived | RepSent | RepReceived | Established
            )
        })
    }
}
