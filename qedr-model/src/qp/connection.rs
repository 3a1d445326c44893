//! What a QP and its two halves have in common.

use crate::host::{Completion, Finished};
use crate::{Access, Checks, CqId, Path, QpEvent, QpId};

/// What a QP's two halves need to know, from its parameters and attributes.
#[derive(Clone, Copy)]
pub(crate) struct Connection {
    pub id: QpId,
    pub path: Path,
    pub xrc: bool,
    pub iwarp: bool,
    pub(super) handle: u64,
    pub(super) peer_qp: u32,
    pub(super) mtu_log: u32,
    pub(super) access: Access,
    pub(super) max_reads_out: usize,
    pub(super) max_reads_in: usize,
    /// In nanoseconds; 0 is for ever.
    pub(super) ack_timeout: u64,
    pub(super) retry_count: u8,
    pub(super) rnr_retry_count: u8,
    pub(super) min_rnr_timer: u8,
    pub(super) checks: Checks,
}

impl Connection {
    pub(super) fn mtu(&self) -> usize {
        1 << self.mtu_log
    }

    /// How many packets carry a message of this length.
    pub(super) fn packets(&self, length: u32) -> u32 {
        (length.saturating_sub(1) >> self.mtu_log) + 1
    }

    pub(super) fn completion(&self, cq: CqId, status: u8, finished: Finished) -> Completion {
        Completion {
            cq,
            qp: self.id,
            handle: self.handle,
            status,
            finished,
        }
    }
}

/// The QP must enter the error state, with this event if no CQE tells the program why.
pub(crate) struct Failure(pub Option<QpEvent>);
