//! Queue pairs of every kind.

use std::fmt::{self, Debug, Formatter};
use std::sync::Arc;

use qedr_uverbs_abi::{ModifyQp, qp_attr, qp_state};

use super::ledger::Ledger;
use super::route;
use super::srq::SharedSrq;
use crate::raw::{self, Capacity, QpKind, Receiver, Sender};
use crate::{
    Buffers, Context, CqHandle, Endpoint, EventSource, Pd, ReceiveBatch, Rejected, Request, Result,
    Route, SendBatch, Srq, XrcDomain,
};

/// One end of a connection.
///
/// It takes receives from the start, and other requests once it is
/// [connected](Self::connect). Dropping it stops the card, and then frees the
/// buffers that had not come back; [`destroy`](Self::destroy) returns them.
pub struct Qp {
    // Fields drop in order: this lets go of a shared receive queue before the parent does.
    raw: raw::Qp,
    sends: Ledger,
    receives: Ledger,
    source: EventSource,
    is_new: bool,
    parent: Parent,
}

/// What the kernel would refuse to destroy before the queue pair.
#[expect(dead_code, reason = "most fields are only kept alive")]
enum Parent {
    Pd(Pd),
    /// With the completion queue of the receives.
    Srq(Pd, Arc<SharedSrq>, CqHandle),
    Xrc(XrcDomain),
}

/// The choices for a new queue pair. Each queue holds 128 requests unless told otherwise.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct QpBuilder<'a> {
    pd: &'a Pd,
    send_cq: &'a CqHandle,
    receive_cq: &'a CqHandle,
    srq: Option<&'a Srq>,
    send_depth: u32,
    receive_depth: u32,
    sges: u32,
    inline: u32,
}

impl Pd {
    /// Starts on a queue pair whose requests complete on `cq`.
    ///
    /// `cq` must have room for every completion that can be waiting at once.
    #[doc(alias = "ibv_create_qp")]
    pub fn qp<'a>(&'a self, cq: &'a impl AsRef<CqHandle>) -> QpBuilder<'a> {
        const DEPTH: u32 = 128;
        QpBuilder {
            pd: self,
            send_cq: cq.as_ref(),
            receive_cq: cq.as_ref(),
            srq: None,
            send_depth: DEPTH,
            receive_depth: DEPTH,
            sges: 1,
            inline: 0,
        }
    }
}

impl<'a> QpBuilder<'a> {
    /// Requests that the send queue holds.
    pub fn send_depth(self, send_depth: u32) -> Self {
        Self { send_depth, ..self }
    }

    /// Requests that the receive queue holds.
    pub fn receive_depth(self, receive_depth: u32) -> Self {
        Self {
            receive_depth,
            ..self
        }
    }

    /// Buffers in each request that the queues are sized for. Requests with more fill them sooner.
    pub fn sges(self, sges: u32) -> Self {
        Self { sges, ..self }
    }

    /// Inline bytes in each request that the send queue is sized for. Longer ones fill it sooner.
    pub fn inline(self, inline: u32) -> Self {
        Self { inline, ..self }
    }

    /// Completes receives on a queue of their own.
    pub fn receive_cq(self, cq: &'a impl AsRef<CqHandle>) -> Self {
        Self {
            receive_cq: cq.as_ref(),
            ..self
        }
    }

    /// Receives through `srq`, in place of a receive queue.
    pub fn srq(self, srq: &'a Srq) -> Self {
        Self {
            srq: Some(srq),
            ..self
        }
    }

    /// Creates one end of a reliable connection.
    pub fn create(self) -> Result<Qp> {
        let cq = &self.receive_cq.raw;
        let srq = self.srq.map(Srq::shared);
        let receiver = match srq {
            Some(srq) => Receiver::Shared { cq, srq: &srq.raw },
            None => Receiver::Own {
                cq,
                depth: self.receive_depth,
                sges: self.sges,
            },
        };
        let kind = QpKind::Reliable {
            pd: self.pd.handle(),
            sender: self.sender(),
            receiver,
        };
        let parent = match srq {
            Some(srq) => Parent::Srq(self.pd.clone(), srq.clone(), self.receive_cq.clone()),
            None => Parent::Pd(self.pd.clone()),
        };
        Qp::create(self.pd.context(), kind, parent)
    }

    /// Creates the sending end of an XRC connection, which has no use for the choices about receiving.
    pub fn create_xrc_initiator(self) -> Result<Qp> {
        let kind = QpKind::XrcInitiator {
            pd: self.pd.handle(),
            sender: self.sender(),
        };
        Qp::create(self.pd.context(), kind, Parent::Pd(self.pd.clone()))
    }

    /// The former name of [`create_xrc_initiator`](Self::create_xrc_initiator).
    #[deprecated(note = "it is now `create_xrc_initiator`")]
    pub fn create_xrc_sender(self) -> Result<Qp> {
        self.create_xrc_initiator()
    }

    fn sender(self) -> Sender<'a> {
        Sender {
            cq: &self.send_cq.raw,
            depth: self.send_depth,
            sges: self.sges,
            inline: self.inline,
            signal_all: false,
        }
    }
}

impl XrcDomain {
    /// Creates the receiving end of an XRC connection. It has no queues: each
    /// message goes to the SRQ of this domain that its initiator names.
    pub fn create_target(&self) -> Result<Qp> {
        let kind = QpKind::XrcTarget {
            domain: self.handle(),
        };
        Qp::create(self.context(), kind, Parent::Xrc(self.clone()))
    }

    /// Takes a share in the target that has `number`, and may be another
    /// process's. It lasts until every share has been dropped.
    #[doc(alias = "ibv_open_qp")]
    pub fn open_target(&self, number: u32) -> Result<Qp> {
        let context = self.context().shared();
        let (source, options) = context.new_source();
        let raw = raw::Qp::open(&context.raw, self.handle(), number, options)?;
        Ok(Qp::new(raw, source, Parent::Xrc(self.clone())))
    }

    /// The former name of [`create_target`](Self::create_target).
    #[deprecated(note = "it is now `create_target`")]
    pub fn create_receiver(&self) -> Result<Qp> {
        self.create_target()
    }

    /// The former name of [`open_target`](Self::open_target).
    #[deprecated(note = "it is now `open_target`")]
    pub fn open_receiver(&self, number: u32) -> Result<Qp> {
        self.open_target(number)
    }
}

impl Qp {
    fn create(context: &Context, kind: QpKind<'_>, parent: Parent) -> Result<Self> {
        let (source, options) = context.shared().new_source();
        let qp = Self::new(
            raw::Qp::create(&context.shared().raw, kind, options)?,
            source,
            parent,
        );
        route::initialise(&qp.raw)?;
        Ok(qp)
    }

    fn new(raw: raw::Qp, source: EventSource, parent: Parent) -> Self {
        Self {
            sends: Ledger::ordered(raw.capacity().send_depth),
            receives: Ledger::ordered(raw.capacity().receive_depth),
            raw,
            source,
            is_new: true,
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
    /// The card flushes nothing from a queue pair that was never connected.
    pub fn disconnect(&mut self) -> Result<()> {
        self.is_new = false;
        self.raw.modify(&ModifyQp {
            attr_mask: qp_attr::STATE,
            qp_state: qp_state::ERR,
            ..Default::default()
        })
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
    #[inline(always)]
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
    /// Those that it took from a shared receive queue [come back there](Srq).
    ///
    /// If the kernel refuses, the buffers are leaked, since the card may still use them.
    #[doc(alias = "ibv_destroy_qp")]
    pub fn destroy(mut self) -> Result<Buffers> {
        self.stop()?;
        let mut buffers = self.receives.take_released();
        buffers.prepend(self.sends.take_released());
        Ok(buffers)
    }

    fn stop(&mut self) -> Result<()> {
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
