//! What the manager tells its user.

use crate::wire::{REJ_DATA, REP_DATA, REQ_DATA};
use crate::{Id, Params};

/// Something that happened to a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[non_exhaustive]
pub struct Event {
    /// The connection. It is the user's to [destroy](crate::Manager::destroy), however it ends.
    pub id: Id,
    /// What happened.
    pub kind: EventKind,
}

/// The events of `rdma_cm` that come from the wire. Private data is padded with zeros, because no
/// message carries its length.
///
/// A connection reports at most one of `Rejected`, `Unreachable` and `Disconnected`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[non_exhaustive]
pub enum EventKind {
    /// A peer asks for a connection, whose id is new. [Accept](crate::Manager::accept) or
    /// [reject](crate::Manager::reject) it.
    ConnectRequest {
        /// The listener that took it.
        listener: Id,
        /// The peer's terms.
        params: Params,
        /// The peer's data.
        private_data: [u8; REQ_DATA],
    },
    /// The peer accepted. [Establish](crate::Manager::establish) or
    /// [reject](crate::Manager::reject) the connection.
    ConnectResponse {
        /// The peer's terms.
        params: Params,
        /// The peer's data.
        private_data: [u8; REP_DATA],
    },
    /// A connection that this side accepted is ready at both ends.
    Established,
    /// The connection was refused, or the peer gave up on it. This can follow
    /// [`establish`](crate::Manager::establish), if the two crossed.
    Rejected {
        /// Why.
        reason: RejectReason,
        /// The peer's data.
        private_data: [u8; REJ_DATA],
    },
    /// The handshake ran out of retries.
    Unreachable,
    /// The connection is over. If the peer ended it, stop the queue pair and answer with
    /// [`disconnect`](crate::Manager::disconnect) or [`destroy`](crate::Manager::destroy).
    Disconnected {
        /// Whether this side ended it and the peer never answered.
        timed_out: bool,
    },
    /// A disconnected queue pair's packets have left the network, so it can be used again.
    TimewaitExit,
}

/// Why a connection was refused: a value of Linux's `enum ib_cm_rej_reason`, or any other that a
/// peer sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
pub struct RejectReason(pub u16);

impl RejectReason {
    /// The sender stopped waiting.
    pub const TIMEOUT: Self = Self(4);
    /// The sender knows no such connection.
    pub const INVALID_COMM_ID: Self = Self(6);
    /// Nothing listens there.
    pub const INVALID_SERVICE_ID: Self = Self(8);
    /// The listener has another transport.
    pub const INVALID_TRANSPORT_TYPE: Self = Self(9);
    /// The queue pair is in another connection, or this one is over.
    pub const STALE_CONNECTION: Self = Self(10);
    /// The request's GIDs are not the addresses that it travelled between.
    pub const INVALID_GID: Self = Self(12);
    /// The path MTU will not do.
    pub const INVALID_MTU: Self = Self(26);
    /// The program refused.
    pub const CONSUMER_DEFINED: Self = Self(28);
}

/// How far an id has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[non_exhaustive]
pub enum State {
    /// It is a listener.
    Listening,
    /// It waits for the peer to accept.
    ReqSent,
    /// It waits for the user to accept.
    ReqReceived,
    /// It waits for the peer to establish.
    RepSent,
    /// It waits for the user to establish.
    RepReceived,
    /// It is connected.
    Established,
    /// It waits for the peer to agree to disconnect.
    DreqSent,
    /// It waits for the user to agree to disconnect.
    DreqReceived,
    /// It waits for the queue pairs' packets to leave the network.
    Timewait,
    /// It is over.
    Closed,
}
