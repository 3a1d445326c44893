//! Shared receive queues, basic and XRC.

use std::cell::UnsafeCell;
use std::fmt::{self, Debug, Formatter};
use std::sync::Arc;

use super::buffers::Extent;
use super::ledger::Ledger;
use super::rejected::Side;
use crate::raw::{self, Guard, SharedReceiveQueue, Threading, XrcBinding};
use crate::{
    Buffers, CqHandle, Error, EventSource, Pd, QueueCounters, Rejected, Result, XrcDomain,
};

/// Receives that several queue pairs draw on.
///
/// The queue and its buffers last until this handle and those queue pairs have
/// all been dropped.
///
/// A queue pair may be dropped in mid-message, or before its messages are polled. Each
/// receive that it took then completes on its completion queue as flushed, with the
/// queue pair number 0. If that queue has been dropped too, [`reclaim`](Self::reclaim) has them.
pub struct Srq(Arc<SharedSrq>);

/// The part that queue pairs keep alive.
pub(crate) struct SharedSrq {
    pub(crate) raw: Arc<raw::Srq>,
    ledger: UnsafeCell<Ledger>,
    source: EventSource,
    _parents: (Pd, Option<XrcDomain>),
}

// SAFETY: while it is shared, only the one `Srq` touches the ledger, through an exclusive borrow.
unsafe impl Sync for SharedSrq {}

impl Pd {
    /// Creates a queue for `depth` receives of `sges` buffers each. They
    /// complete on the completion queue of whichever queue pair takes them.
    #[doc(alias = "ibv_create_srq")]
    pub fn create_srq(&self, depth: u32, sges: u32) -> Result<Srq> {
        Srq::create(self, depth, sges, None)
    }

    /// Creates a queue that the targets of `domain` deliver to, and that completes on `cq`.
    #[doc(alias = "ibv_create_srq_ex")]
    pub fn create_xrc_srq(
        &self,
        domain: &XrcDomain,
        cq: &impl AsRef<CqHandle>,
        depth: u32,
        sges: u32,
    ) -> Result<Srq> {
        if !Arc::ptr_eq(&self.context().shared().raw, &domain.context().shared().raw) {
            return Err(Error::invalid(
                "create an SRQ",
                "its XRC domain belongs to another context",
            ));
        }
        Srq::create(self, depth, sges, Some((domain, cq.as_ref())))
    }
}

impl Srq {
    fn create(
        pd: &Pd,
        depth: u32,
        sges: u32,
        xrc: Option<(&XrcDomain, &CqHandle)>,
    ) -> Result<Self> {
        let context = pd.context().shared();
        let (source, mut options) = context.new_source();
        // SAFETY: posting borrows the one `Srq` exclusively.
        options.threading = unsafe { Threading::single() };
        let target = xrc.map(|(domain, cq)| XrcBinding {
            domain: domain.handle(),
            cq: &cq.raw,
        });
        let raw = raw::Srq::create(&context.raw, pd.handle(), depth, sges, target, options)?;
        xrc.inspect(|(_, cq)| cq.check_room());
        Ok(Self(Arc::new(SharedSrq {
            ledger: UnsafeCell::new(Ledger::unordered(raw.shape().depth())),
            raw,
            source,
            _parents: (pd.clone(), xrc.map(|(domain, _)| domain.clone())),
        })))
    }

    pub(crate) fn shared(&self) -> &Arc<SharedSrq> {
        &self.0
    }

    /// The number by which an XRC initiator [names](crate::Request::via_srq) the queue.
    #[doc(alias = "ibv_get_srq_num")]
    pub fn number(&self) -> u32 {
        self.0.raw.number()
    }

    /// What names it in an [`Event`](crate::Event).
    pub fn event_source(&self) -> EventSource {
        self.0.source
    }

    /// Receives that the queue holds.
    pub fn depth(&self) -> u32 {
        self.0.raw.shape().depth()
    }

    /// What has been done on it so far.
    pub fn counters(&mut self) -> QueueCounters {
        // SAFETY: this is the one `Srq`, and it is borrowed exclusively. The queue stays where it is.
        unsafe { (*self.0.ledger.get()).counters(self.0.raw.queue().outstanding()) }
    }

    /// Asks for one [event](crate::EventKind::SrqLimitReached) when fewer than `limit` receives are left.
    #[doc(alias = "ibv_modify_srq")]
    pub fn set_limit(&self, limit: u32) -> Result<()> {
        self.0.raw.set_limit(limit)
    }

    /// Posts one receive into up to four buffers, whose completion will carry `id`.
    #[inline]
    #[doc(alias = "ibv_post_srq_recv")]
    pub fn receive(&mut self, id: u64, buffers: impl Into<Buffers>) -> Result<(), Rejected> {
        self.receive_all(&mut std::iter::once((id, buffers)))
    }

    /// Posts each id and its buffers, and tells the card once. If one is
    /// rejected, those before it are posted and those after it stay in `receives`.
    #[inline]
    pub fn receive_all(
        &mut self,
        receives: &mut impl Iterator<Item = (u64, impl Into<Buffers>)>,
    ) -> Result<(), Rejected> {
        // SAFETY: this is the one `Srq`, and it is borrowed exclusively. The queue stays where it is.
        let (ledger, queue) = unsafe { (&mut *self.0.ledger.get(), self.0.raw.queue()) };
        let mut queue = PublishOnDrop(queue);
        for (id, buffers) in receives {
            ledger.seek();
            let lent = ledger.lend(
                id,
                buffers.into(),
                (Extent::Capacity, None),
                false,
                #[inline(always)]
                |raw_id, sges| {
                    // SAFETY: the ledger keeps the buffers until the card has let go of them.
                    unsafe { queue.0.stage(raw_id, sges) }
                },
            );
            lent.map_err(|refusal| Rejected::new(Side::Receive, refusal))?;
        }
        Ok(())
    }

    /// The ids and buffers of the receives that were taken by queue pairs which have
    /// been dropped, and whose [`Cq`](crate::Cq) was dropped without polling them.
    pub fn reclaim(&mut self) -> Vec<(u64, Buffers)> {
        // SAFETY: this is the one `Srq`, and it is borrowed exclusively.
        unsafe { &mut *self.0.ledger.get() }.take_returned()
    }

    /// Destroys it, and returns the buffers that no completion will bring back.
    ///
    /// While queue pairs use the queue this is an error, and has the effect of a drop.
    #[doc(alias = "ibv_destroy_srq")]
    pub fn destroy(self) -> Result<Buffers> {
        let users = Arc::strong_count(&self.0) - 1;
        let mut shared = Arc::into_inner(self.0).ok_or_else(|| {
            let reason =
                format!("{users} queue pairs use it, and it will go with the last of them");
            Error::refused("destroy the SRQ", libc::EBUSY, reason)
        })?;
        shared.stop()?;
        Ok(shared
            .ledger
            .get_mut()
            .take_released(&mut Buffers::default()))
    }
}

/// A staged receive cannot be taken back, so the card must hear of it even if the caller's iterator panics.
struct PublishOnDrop<'a>(Guard<'a, SharedReceiveQueue>);

impl Drop for PublishOnDrop<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.publish();
    }
}

impl SharedSrq {
    fn stop(&mut self) -> Result<()> {
        self.raw.destroy()?;
        // SAFETY: the card has let go, and so have the completion queues.
        unsafe { self.ledger.get_mut().release() };
        Ok(())
    }
}

impl Drop for SharedSrq {
    fn drop(&mut self) {
        // After a failure the ledger leaks its buffers.
        let _ = self.stop();
    }
}

impl Debug for Srq {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Debug for SharedSrq {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "Srq({})", self.raw.number())
    }
}
