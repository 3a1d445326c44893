//! The numbers that a manager and its connections are set up with.

use crate::error::{Error, check_range};
use crate::timeout::Timeout;
use crate::wire::U24;

/// A retry count has three bits.
const MAX_RETRY_COUNT: u8 = 7;

/// How a [`Manager`](crate::Manager) presents itself. The defaults are those of cma.c.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[non_exhaustive]
pub struct Config {
    /// The card's node GUID.
    pub guid: u64,
    /// The source of communication ids and starting PSNs. It must differ at each start, or a peer
    /// may take new requests for repeats of old ones.
    pub seed: u64,
    /// On connections that this side begins, each side waits 4.096 µs × 2ⁿ for an answer. From 8 to
    /// 24; the default is 20, about 4.3 s.
    pub response_timeout: u8,
    /// How often they then repeat the message. Up to 15, the default.
    pub max_retries: u8,
    /// The card's `local_ca_ack_delay`, which peers add to their ack timeout. The default is 0.
    pub ack_delay: u8,
}

impl Config {
    /// The defaults.
    pub const fn new(guid: u64, seed: u64) -> Self {
        Self {
            guid,
            seed,
            response_timeout: 20,
            max_retries: 15,
            ack_delay: 0,
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let timeouts = Timeout::SHORTEST.exponent().into()..=Timeout::LONGEST.exponent().into();
        check_range("response_timeout", self.response_timeout, timeouts)?;
        check_range("max_retries", self.max_retries, 0..=15)?;
        check_range("ack_delay", self.ack_delay, 0..=31)
    }
}

/// One side's terms for a connection, as in `rdma_conn_param`.
///
/// In an event they are the peer's, with the two limits on reads swapped, so that those can be
/// given back as they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[non_exhaustive]
pub struct Params {
    /// The queue pair's number.
    pub qp_num: u32,
    /// How many reads and atomics this side serves at once.
    pub responder_resources: u8,
    /// How many it has outstanding at once.
    pub initiator_depth: u8,
    /// How often either side resends a packet. Only a request carries it. More than 7 counts as 7.
    pub retry_count: u8,
    /// How often the other side resends after an RNR NAK. 7 or more means without end.
    pub rnr_retry_count: u8,
    /// Whether the card has end-to-end flow control.
    pub flow_control: bool,
    /// Whether the queue pair takes its receives from an SRQ.
    pub srq: bool,
}

impl Params {
    /// One read in each direction, and the most retries.
    pub const fn new(qp_num: u32) -> Self {
        Self {
            qp_num,
            responder_resources: 1,
            initiator_depth: 1,
            retry_count: MAX_RETRY_COUNT,
            rnr_retry_count: MAX_RETRY_COUNT,
            flow_control: false,
            srq: false,
        }
    }

    /// Ref: cma.c, `cma_connect_ib`, which also lowers the counts and does not refuse them.
    pub(crate) fn checked(self) -> Result<Self, Error> {
        check_range("qp_num", self.qp_num, 0..=U24::MAX)?;
        Ok(Self {
            retry_count: self.retry_count.min(MAX_RETRY_COUNT),
            rnr_retry_count: self.rnr_retry_count.min(MAX_RETRY_COUNT),
            ..self
        })
    }
}

/// What a queue pair needs for RTR and RTS, beside its [`Route`](crate::Route).
///
/// Linux adds an RNR timer of 0, and allows remote writes, and also remote reads and atomics unless
/// `responder_resources` is 0. Ref: cm.c, `ib_cm_init_qp_attr`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[non_exhaustive]
pub struct QpAttributes {
    /// The peer's queue pair.
    pub dest_qp_num: u32,
    /// The first PSN to expect.
    pub rq_psn: u32,
    /// The first PSN to send.
    pub sq_psn: u32,
    /// For `max_dest_rd_atomic`.
    pub responder_resources: u8,
    /// For `max_rd_atomic`.
    pub initiator_depth: u8,
    /// For `retry_cnt`.
    pub retry_count: u8,
    /// For `rnr_retry`.
    pub rnr_retry_count: u8,
    /// For `timeout`.
    pub ack_timeout: u8,
}
