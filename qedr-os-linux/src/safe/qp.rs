//! Queue pairs of every kind.

use std::fmt::{self, Debug, Formatter};
use std::sync::Arc;

use qedr_uverbs_abi::qp_attr;

use super::ledger::Ledger;
use super::route;
use super::srq::SharedSrq;
use crate::raw::{self, Capacity, QpKind};
use crate::{
    Buffers, Connection, Context, CqHandle, Endpoint, EventSource, Pd, QpCounters, QpState,
    ReceiveBatch, Rejected, Request, Result, Route, SendBatch, XrcDomain,
};

/// One end of a connection.
///
/// It takes receives from the start, and other requests once it is
/// [connected](Self::connect_to). Dropping it stops the card, and then frees the
/// buffers that had not come back; [`destroy`](Self::destroy) returns them.
pub struct Qp {
    // Fields drop in order: this lets go of a shared receive queue before the parent does.
    pub(super) raw: raw::Qp,
    sends: Ledger,
    receives: Ledger,
    source: EventSource,
    pub(super) is_new: bool,
    pub(super) connection: Option<Connection>,
    pub(super) parent: Parent,
}

/// What the kernel would refuse to destroy before the queue pair.
#[expect(dead_code, reason = "most fields are only kept alive")]
pub(super) enum Parent {
    Pd(Pd),
    /// With the completion queue of the receives.
    Srq(Pd, Arc<SharedSrq>, CqHandle),
    Initiator(Pd),
    Xrc(XrcDomain),
}

impl Qp {
    pub(super) fn create(context: &Context, kind: QpKind<'_>, parent: Parent) -> Result<Self> {
        let (source, options) = context.shared().new_source();
        let qp = Self::new(
            raw::Qp::create(&context.shared().raw, kind, options)?,
            source,
            parent,
        );
        route::initialise(&qp.raw)?;
        Ok(qp)
    }

    pub(super) fn new(raw: raw::Qp, source: EventSource, parent: Parent) -> Self {
        Self {
            sends: Ledger::ordered(raw.capacity().send_depth),
            receives: Ledger::ordered(raw.capacity().receive_depth),
            raw,
            source,
            is_new: true,
            connection: None,
            parent,
        }
    }

    /// The number by which the peer, and each completion, names this queue pair.
    #[doc(alias = "qp_num")]
    pub fn number(&self) -> u32 {
        self.raw.number()
    }

    /// What names it in an [`Event`](crate::Event).
    pub fn event_source(&self) -> EventSource {
        self.source
    }

    /// What the queues have room for, which is at least what was asked.
    pub fn capacity(&self) -> Capacity {
        self.raw.capacity()
    }

    /// The state that the card has it in now. After a failure that is [`QpState::Error`].
    #[doc(alias = "ibv_query_qp")]
    pub fn state(&self) -> Result<QpState> {
        Ok(raw::state_of(self.raw.query(qp_attr::STATE)?.qp_state))
    }

    /// What has been done on its queues so far.
    pub fn counters(&self) -> QpCounters {
        let (sends, receives) = self.raw.outstanding();
        QpCounters {
            sends: self.sends.counters(sends),
            receives: self.receives.counters(receives),
        }
    }

    /// What the peer needs in order to connect to this queue pair over `route`.
    pub fn endpoint(&self, route: &Route) -> Endpoint {
        route.endpoint(self.number())
    }

    /// Makes it ready to exchange messages with `peer`. Give it the same
    /// `route` as [`endpoint`](Self::endpoint) had. A queue pair connects once.
    ///
    /// After an error it may be tried again, unless the kernel had already taken
    /// the peer's address: then the next try fails with `EISCONN`.
    #[doc(alias = "ibv_modify_qp")]
    pub fn connect(&mut self, route: &Route, peer: &Endpoint) -> Result<()> {
        route.start(peer, &mut self.is_new, |change| self.raw.modify(change))
    }

    /// Puts it in the error state, for good. Each outstanding request then
    /// completes as flushed, and brings its buffers back.
    ///
    /// A peer that it met by IP address is told, and [`wait_disconnect`](Self::wait_disconnect)
    /// waits for the answer. On iWARP the flush may wait for that too.
    ///
    /// The card flushes nothing from a queue pair that was never connected.
    pub fn disconnect(&mut self) -> Result<()> {
        self.is_new = false;
        match &mut self.connection {
            Some(connection) => connection.disconnect(&self.raw),
            None => route::fail(&self.raw),
        }
    }

    /// Posts one request.
    #[inline(always)]
    #[doc(alias = "ibv_post_send")]
    pub fn post(&mut self, request: Request<'_>) -> Result<(), Rejected> {
        let mut batch = self.batch();
        batch.push(request)?;
        batch.publish();
        Ok(())
    }

    /// Posts one receive into up to four buffers, whose completion will carry `id`.
    #[inline]
    #[doc(alias = "ibv_post_recv")]
    pub fn receive(&mut self, id: u64, buffers: impl Into<Buffers>) -> Result<(), Rejected> {
        let mut batch = self.receive_batch();
        batch.push(id, buffers)?;
        batch.publish();
        Ok(())
    }

    /// Starts a list of requests that will share one doorbell.
    #[inline]
    #[doc(alias = "ibv_wr_start")]
    pub fn batch(&mut self) -> SendBatch<'_> {
        // SAFETY: this is the send queue's ledger. A batch neither moves a queue nor changes its state.
        unsafe { SendBatch::new(self.raw.queues_mut().0, &mut self.sends) }
    }

    /// Starts a list of receives that will share one doorbell.
    #[inline]
    pub fn receive_batch(&mut self) -> ReceiveBatch<'_> {
        // SAFETY: as in `batch`, for the receive queue.
        unsafe { ReceiveBatch::new(self.raw.queues_mut().1, &mut self.receives) }
    }

    /// Destroys it, and returns the buffers that no completion will bring back:
    /// those of the send queue, then those of the receive queue, oldest first.
    /// Those that it took from a shared receive queue [come back there](crate::Srq).
    ///
    /// If the kernel refuses, the buffers are leaked, since the card may still use them.
    #[doc(alias = "ibv_destroy_qp")]
    pub fn destroy(mut self) -> Result<Buffers> {
        self.release(&mut Buffers::default())
    }

    /// As [`destroy`](Self::destroy). Nothing may be posted afterwards. Memory that
    /// only a request's slice was keeping goes to `spent`.
    pub(super) fn release(&mut self, spent: &mut Buffers) -> Result<Buffers> {
        self.stop()?;
        let mut buffers = self.receives.take_released(spent);
        buffers.prepend(self.sends.take_released(spent));
        Ok(buffers)
    }

    fn stop(&mut self) -> Result<()> {
        // As with librdmacm, the peer is told first, and the connection's id goes last.
        let connection = self.connection.take();
        connection
            .as_ref()
            .inspect(|connection| connection.say_goodbye());
        self.raw.destroy()?;
        // SAFETY: the card has let go, and so have the completion queues.
        unsafe {
            self.sends.release();
            self.receives.release();
        }
        if let Parent::Srq(.., cq) = &self.parent {
            cq.return_orphans();
        }
        Ok(())
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        // After a failure the ledgers leak their buffers.
        let _ = self.stop();
    }
}

impl Debug for Qp {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "Qp({:#x})", self.number())
    }
}
