//! Taking a queue pair from the reset state to ready-to-send.

use std::hash::{BuildHasher, RandomState};

use qedr_ring::Protocol;
use qedr_uverbs_abi::{ModifyQp, QpDest, access, qp_attr, qp_state};

use super::context::PORT;
use super::endpoint::MAX_NUMBER;
use crate::{Context, Endpoint, Error, Gid, Mtu, Result, raw};

const OPERATION: &str = "connect the QP";

/// The retry counts have 3 bits, and the timers 5.
const MAX_RETRIES: u8 = 7;
const MAX_TIMER: u8 = 31;

/// This end's terms for a connection. [`Context::route`] fills in usable ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// The local address.
    pub gid: Gid,
    /// The largest packet. It starts as the port's.
    pub mtu: Mtu,
    /// The sequence number of the first packet. It starts as a random one.
    pub first_psn: u32,
    /// Reads and atomics under way in each direction. It starts as the device's limit.
    pub reads: u8,
    /// An acknowledgement is awaited for 4.096 µs × 2 to this power, or for ever if it is 0. It starts as 16, about 270 ms.
    pub timeout: u8,
    /// How often an unacknowledged packet is sent again: 0 to 7. It starts as 7.
    pub retries: u8,
    /// How often a message is sent again to a peer that has no receive. It starts as 7, which means for ever.
    pub rnr_retries: u8,
    /// InfiniBand's code for how long the peer should pause before that. It starts as 12, 0.64 ms.
    pub rnr_timer: u8,
    /// The IP hop limit. It starts as 64.
    pub hop_limit: u8,
    /// The IP traffic class, with the DSCP in its upper six bits. It starts as 0.
    pub traffic_class: u8,
    /// The device's limit for `reads`.
    max_reads: u8,
}

impl Context {
    /// The usual terms for connections from the [GID](Self::gids) at `gid_index`.
    ///
    /// For `None` it is the one most likely to reach a peer: RoCEv2 before
    /// RoCEv1, and then IPv4 before IPv6 before link-local.
    pub fn route(&self, gid_index: Option<u8>) -> Result<Route> {
        let attributes = self.attributes()?;
        if attributes.protocol != Protocol::Roce {
            let reason = "iWARP connects only through the kernel's connection manager";
            return Err(Error::refused("make a route", libc::EOPNOTSUPP, reason));
        }
        let max_reads = attributes.max_reads.try_into().unwrap_or(u8::MAX);
        Ok(Route {
            gid: self.gid(gid_index)?,
            mtu: self.port()?.mtu,
            first_psn: RandomState::new().hash_one(()) as u32 & MAX_NUMBER,
            reads: max_reads,
            timeout: 16,
            retries: MAX_RETRIES,
            rnr_retries: MAX_RETRIES,
            rnr_timer: 12,
            hop_limit: 64,
            traffic_class: 0,
            max_reads,
        })
    }
}

impl Route {
    /// The endpoint of the local queue pair that has `qp_number`.
    pub fn endpoint(&self, qp_number: u32) -> Endpoint {
        Endpoint {
            mtu: self.mtu,
            reads: self.reads,
            ..Endpoint::new(self.gid.address, qp_number, self.first_psn)
        }
    }

    /// As [`Qp::connect`](crate::Qp::connect), for a new queue pair of the [raw] layer.
    pub fn connect_raw(&self, qp: &raw::Qp, peer: &Endpoint) -> Result<()> {
        initialise(qp)?;
        self.start(peer, &mut true, |change| qp.modify(change))
    }

    /// Has `modify` take a queue pair that `is_new` to ready-to-send. The kernel
    /// leaves out the attributes that an XRC queue pair has no use for.
    pub(crate) fn start(
        &self,
        peer: &Endpoint,
        is_new: &mut bool,
        modify: impl Fn(&ModifyQp) -> Result<()>,
    ) -> Result<()> {
        if !*is_new {
            let reason = "it has been connected, at least in part, or disconnected before";
            return Err(Error::refused(OPERATION, libc::EISCONN, reason));
        }
        self.check(peer)?;
        modify(&ModifyQp {
            attr_mask: qp_attr::STATE
                | qp_attr::AV
                | qp_attr::PATH_MTU
                | qp_attr::DEST_QPN
                | qp_attr::RQ_PSN
                | qp_attr::MAX_DEST_RD_ATOMIC
                | qp_attr::MIN_RNR_TIMER,
            qp_state: qp_state::RTR,
            dest: QpDest {
                dgid: peer.gid.octets(),
                sgid_index: self.gid.index,
                hop_limit: self.hop_limit,
                traffic_class: self.traffic_class,
                is_global: 1,
                port_num: PORT,
                ..Default::default()
            },
            path_mtu: self.mtu.min(peer.mtu) as u8,
            dest_qp_num: peer.qp_number,
            rq_psn: peer.first_psn,
            max_dest_rd_atomic: self.reads,
            min_rnr_timer: self.rnr_timer,
            ..Default::default()
        })?;
        // Only a reset leads back from here.
        *is_new = false;
        modify(&ModifyQp {
            attr_mask: qp_attr::STATE
                | qp_attr::TIMEOUT
                | qp_attr::RETRY_CNT
                | qp_attr::RNR_RETRY
                | qp_attr::SQ_PSN
                | qp_attr::MAX_QP_RD_ATOMIC,
            qp_state: qp_state::RTS,
            timeout: self.timeout,
            retry_cnt: self.retries,
            rnr_retry: self.rnr_retries,
            sq_psn: self.first_psn,
            max_rd_atomic: self.reads.min(peer.reads),
            ..Default::default()
        })
    }

    /// The kernel would cut some of these short, and say only `EINVAL` of the others.
    fn check(&self, peer: &Endpoint) -> Result<()> {
        let limits = [
            ("the peer's qp_number", peer.qp_number, MAX_NUMBER),
            ("the peer's first_psn", peer.first_psn, MAX_NUMBER),
            ("first_psn", self.first_psn, MAX_NUMBER),
            ("reads", self.reads.into(), self.max_reads.into()),
            ("timeout", self.timeout.into(), MAX_TIMER.into()),
            ("rnr_timer", self.rnr_timer.into(), MAX_TIMER.into()),
            ("retries", self.retries.into(), MAX_RETRIES.into()),
            ("rnr_retries", self.rnr_retries.into(), MAX_RETRIES.into()),
        ];
        match limits.into_iter().find(|(_, value, limit)| value > limit) {
            Some((name, value, limit)) => Err(Error::invalid(
                OPERATION,
                format!("{name} is {value}, and the limit is {limit}"),
            )),
            None => Ok(()),
        }
    }
}

/// Lets the queue pair take receives. What peers may do is left to each region.
pub(crate) fn initialise(qp: &raw::Qp) -> Result<()> {
    qp.modify(&ModifyQp {
        attr_mask: qp_attr::STATE | qp_attr::PKEY_INDEX | qp_attr::PORT | qp_attr::ACCESS_FLAGS,
        qp_state: qp_state::INIT,
        port_num: PORT,
        qp_access_flags: access::REMOTE_READ | access::REMOTE_WRITE | access::REMOTE_ATOMIC,
        ..Default::default()
    })
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use super::*;

    const ROUTE: Route = Route {
        gid: Gid {
            index: 0,
            address: Ipv6Addr::LOCALHOST,
            is_roce_v2: true,
        },
        mtu: Mtu::Bytes1024,
        first_psn: 0,
        reads: 1,
        timeout: 0,
        retries: 0,
        rnr_retries: 0,
        rnr_timer: 0,
        hop_limit: 1,
        traffic_class: 0,
        max_reads: 1,
    };

    /// The outcome of a second try, after the kernel has refused the move to `state`.
    fn retry_after_refusal_of(state: u8) -> Result<(), i32> {
        let (peer, mut is_new) = (ROUTE.endpoint(1), true);
        let refuse = |change: &ModifyQp| match change.qp_state == state {
            true => Err(Error::invalid("modify the QP", "refused")),
            false => Ok(()),
        };
        ROUTE.start(&peer, &mut is_new, refuse).unwrap_err();
        ROUTE
            .start(&peer, &mut is_new, |_| Ok(()))
            .map_err(|error| error.errno())
    }

    #[test]
    fn only_a_qp_that_never_moved_is_tried_again() {
        assert_eq!(retry_after_refusal_of(qp_state::RTR), Ok(()));
        assert_eq!(retry_after_refusal_of(qp_state::RTS), Err(libc::EISCONN));
    }
}
