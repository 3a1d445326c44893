//! The state of a queue pair, and the attributes that can be changed and queried.

use core::net::{IpAddr, Ipv6Addr};
use core::time::Duration;

use super::Access;
use super::error::{ControlError, in_range};
use crate::wire::{MAX_MTU, MIN_MTU, PSN_MASK};

/// The most reads and atomics that a QP can have outstanding in each direction.
pub const MAX_OUTSTANDING_READS: u8 = 32;

const MAX_RETRY_COUNT: u64 = 7;
const MAX_RNR_TIMER: u64 = 31;

/// The states of a reliable QP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum QpState {
    /// Empty, with its rings at their start.
    #[default]
    Reset,
    /// Receives may be posted.
    Init,
    /// The responder runs.
    ReadyToReceive,
    /// The requester runs too.
    ReadyToSend,
    /// Requests that have begun finish, and no other begins.
    SendQueueDrain,
    /// Every WQE is flushed.
    Error,
}

impl QpState {
    pub(crate) fn may_become(self, next: Self) -> bool {
        use QpState::*;
        matches!(
            (self, next),
            (_, Reset | Error)
                | (Reset | Init, Init)
                | (Init, ReadyToReceive)
                | (ReadyToReceive | ReadyToSend | SendQueueDrain, ReadyToSend)
                | (ReadyToSend | SendQueueDrain, SendQueueDrain)
        )
    }

    pub(crate) fn is_connected(self) -> bool {
        self == Self::ReadyToReceive || self.is_sending()
    }

    pub(crate) fn is_sending(self) -> bool {
        matches!(self, Self::ReadyToSend | Self::SendQueueDrain)
    }
}

/// The two ends of a connection. Where they are equal, packets loop back inside the card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    /// This card's address.
    pub source: IpAddr,
    /// The peer's address.
    pub destination: IpAddr,
}

impl Path {
    /// The path between two RoCEv2 GIDs. An IPv4-mapped GID stands for its IPv4 address.
    pub fn from_gids(source: [u8; 16], destination: [u8; 16]) -> Self {
        Self {
            source: Ipv6Addr::from(source).to_canonical(),
            destination: Ipv6Addr::from(destination).to_canonical(),
        }
    }
}

/// The attributes of a QP.
///
/// [`Card::modify_qp`](crate::Card::modify_qp) changes those that are `Some`.
/// [`Card::query_qp`](crate::Card::query_qp) gives the state, the current sequence numbers, and
/// whatever else has been set since the last reset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QpAttributes {
    /// The state.
    pub state: Option<QpState>,
    /// The remote operations that the responder accepts. Unset: none.
    pub access: Option<Access>,
    /// The addresses. Needed to become ready to receive.
    pub path: Option<Path>,
    /// The peer's QP number. Needed to become ready to receive.
    pub peer_qp: Option<u32>,
    /// The path MTU in bytes: a power of two from 256 to 4096. Unset: 1024.
    pub mtu: Option<u16>,
    /// The sequence number that the responder expects. Unset: 0.
    pub receive_psn: Option<u32>,
    /// The sequence number that the requester uses next. Unset: 0.
    pub send_psn: Option<u32>,
    /// How many reads and atomics the requester may have outstanding. Unset: 0.
    pub max_reads_out: Option<u8>,
    /// How many reads and atomics the responder accepts at once. Unset: 0.
    pub max_reads_in: Option<u8>,
    /// How long the requester waits for an answer. Zero or unset: for ever.
    pub ack_timeout: Option<Duration>,
    /// Retries after a timeout or a sequence error, up to 7. Unset: 0.
    pub retry_count: Option<u8>,
    /// Retries after an RNR NAK, where 7 is for ever. Unset: 0.
    pub rnr_retry_count: Option<u8>,
    /// The InfiniBand code, up to 31, of the wait that RNR NAKs ask for. Unset: 0, or 655 ms.
    pub min_rnr_timer: Option<u8>,
    /// Whether a drain ends with [`QpEvent::Drained`](crate::QpEvent::Drained). Unset: no.
    pub notify_drained: Option<bool>,
    /// Whether a drain is still under way. Only a query sets it, and a change ignores it.
    pub draining: bool,
}

impl QpAttributes {
    /// A change of state and nothing else.
    pub fn to_state(state: QpState) -> Self {
        Self {
            state: Some(state),
            ..Self::default()
        }
    }

    pub(crate) fn validate(&self) -> Result<(), ControlError> {
        let reads = MAX_OUTSTANDING_READS.into();
        let limits = [
            ("peer_qp", self.peer_qp, PSN_MASK.into()),
            ("max_reads_out", self.max_reads_out.map(u32::from), reads),
            ("max_reads_in", self.max_reads_in.map(u32::from), reads),
            (
                "retry_count",
                self.retry_count.map(u32::from),
                MAX_RETRY_COUNT,
            ),
            (
                "rnr_retry_count",
                self.rnr_retry_count.map(u32::from),
                MAX_RETRY_COUNT,
            ),
            (
                "min_rnr_timer",
                self.min_rnr_timer.map(u32::from),
                MAX_RNR_TIMER,
            ),
        ];
        for (name, value, max) in limits {
            in_range(name, value.unwrap_or(0).into(), 0..=max)?;
        }
        if let Some(mtu) = self.mtu {
            in_range("mtu", mtu.into(), MIN_MTU as u64..=MAX_MTU as u64)?;
            if !mtu.is_power_of_two() {
                return Err(ControlError::Invalid("the MTU is not a power of two"));
            }
        }
        match self.path {
            Some(path) if path.source.is_ipv4() != path.destination.is_ipv4() => {
                Err(ControlError::Invalid("the path mixes IPv4 and IPv6"))
            }
            _ => Ok(()),
        }
    }

    /// These attributes, with `older` filling the gaps.
    pub(crate) fn or(&self, older: &Self) -> Self {
        Self {
            state: self.state.or(older.state),
            access: self.access.or(older.access),
            path: self.path.or(older.path),
            peer_qp: self.peer_qp.or(older.peer_qp),
            mtu: self.mtu.or(older.mtu),
            receive_psn: self.receive_psn.or(older.receive_psn),
            send_psn: self.send_psn.or(older.send_psn),
            max_reads_out: self.max_reads_out.or(older.max_reads_out),
            max_reads_in: self.max_reads_in.or(older.max_reads_in),
            ack_timeout: self.ack_timeout.or(older.ack_timeout),
            retry_count: self.retry_count.or(older.retry_count),
            rnr_retry_count: self.rnr_retry_count.or(older.rnr_retry_count),
            min_rnr_timer: self.min_rnr_timer.or(older.min_rnr_timer),
            notify_drained: self.notify_drained.or(older.notify_drained),
            draining: false,
        }
    }
}
