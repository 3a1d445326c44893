//! Several requests behind one doorbell.

use std::fmt::{self, Debug, Formatter};
use std::mem::ManuallyDrop;

use super::buffers::Extent;
use super::ledger::Ledger;
use super::rejected::Side;
use crate::raw::{ReceiveQueue, SendQueue};
use crate::{Buffers, PostError, Rejected, Request};

/// What a batch asks of either kind of queue.
trait Staging {
    fn publish(&mut self);
    fn discard(&mut self);
}

macro_rules! impl_staging {
    ($($queue:ty),*) => {$(
        impl Staging for $queue {
            #[inline]
            fn publish(&mut self) {
                Self::publish(self);
            }

            fn discard(&mut self) {
                Self::discard(self);
            }
        }
    )*};
}

impl_staging!(SendQueue, ReceiveQueue);

/// A queue, if the queue pair has it, and that queue's ledger.
struct Batch<'a, Q: Staging> {
    queue: Option<&'a mut Q>,
    ledger: &'a mut Ledger,
}

impl<'a, Q: Staging> Batch<'a, Q> {
    /// Throws away what a forgotten batch has left staged.
    #[inline]
    fn new(queue: Option<&'a mut Q>, ledger: &'a mut Ledger) -> Self {
        let mut batch = Self { queue, ledger };
        drop(batch.discard());
        batch
    }

    #[inline]
    fn publish(self) {
        let Self { queue, ledger } = &mut *ManuallyDrop::new(self);
        if let Some(queue) = queue {
            ledger.publish();
            queue.publish();
        }
    }

    #[inline]
    fn discard(&mut self) -> Buffers {
        match &mut self.queue {
            Some(queue) if self.ledger.has_unpublished() => {
                std::hint::cold_path();
                queue.discard();
                // SAFETY: the queue has discarded all that came since the last `publish`.
                unsafe { self.ledger.roll_back() }
            }
            _ => Buffers::default(),
        }
    }
}

impl<Q: Staging> Drop for Batch<'_, Q> {
    #[inline]
    fn drop(&mut self) {
        drop(self.discard());
    }
}

impl<Q: Staging> Debug for Batch<'_, Q> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// Requests that are in the send queue, unknown to the card until they are
/// [published](Self::publish). Dropping the batch takes them back and frees their buffers.
///
/// Nothing else can use the queue pair meanwhile:
///
/// ```compile_fail,E0499
/// # use qedr_os_linux::*;
/// # fn f(qp: &mut Qp) -> Result<()> {
/// let batch = qp.batch();
/// qp.post(Request::inline(1, Operation::send(), b"out of turn"))?;
/// batch.publish();
/// # Ok(()) }
/// ```
///
/// What has been published cannot be taken back:
///
/// ```compile_fail,E0382
/// # fn f(batch: qedr_os_linux::SendBatch<'_>) {
/// batch.publish();
/// let buffers = batch.discard();
/// # }
/// ```
#[derive(Debug)]
#[must_use = "a batch reaches the card only by `publish`"]
pub struct SendBatch<'a>(Batch<'a, SendQueue>);

impl<'a> SendBatch<'a> {
    /// # Safety
    ///
    /// `ledger` is the one that belongs to `queue`.
    #[inline]
    pub(crate) unsafe fn new(queue: Option<&'a mut SendQueue>, ledger: &'a mut Ledger) -> Self {
        Self(Batch::new(queue, ledger))
    }

    /// Adds a request. One that is rejected leaves the earlier ones in the batch.
    #[inline(always)]
    pub fn push(&mut self, request: Request<'_>) -> Result<(), Rejected> {
        // SAFETY: the caller of `new` paired these.
        unsafe { request.stage(self.0.queue.as_deref_mut(), self.0.ledger) }
    }

    /// Hands the requests to the card, with one doorbell.
    #[inline]
    #[doc(alias = "ibv_wr_complete")]
    pub fn publish(self) {
        self.0.publish();
    }

    /// Takes the requests back, and returns their buffers in order.
    #[doc(alias = "ibv_wr_abort")]
    pub fn discard(mut self) -> Buffers {
        self.0.discard()
    }

    /// The former name of [`publish`](Self::publish).
    #[deprecated(note = "it is now `publish`")]
    pub fn commit(self) {
        self.publish()
    }

    /// The former name of [`discard`](Self::discard).
    #[deprecated(note = "it is now `discard`")]
    pub fn abort(self) -> Buffers {
        self.discard()
    }
}

/// As [`SendBatch`], for a queue pair's own receive queue.
#[derive(Debug)]
#[must_use = "a batch reaches the card only by `publish`"]
pub struct ReceiveBatch<'a>(Batch<'a, ReceiveQueue>);

impl<'a> ReceiveBatch<'a> {
    /// # Safety
    ///
    /// `ledger` is the one that belongs to `queue`.
    #[inline]
    pub(crate) unsafe fn new(queue: Option<&'a mut ReceiveQueue>, ledger: &'a mut Ledger) -> Self {
        Self(Batch::new(queue, ledger))
    }

    /// Adds a receive into up to four buffers, whose completion will carry `id`.
    #[inline(always)]
    pub fn push(&mut self, id: u64, buffers: impl Into<Buffers>) -> Result<(), Rejected> {
        let Batch { queue, ledger } = &mut self.0;
        let Some(queue) = queue else {
            let refusal = ledger.refuse(PostError::NoSuchQueue, buffers.into());
            return Err(Rejected::new(Side::Receive, refusal));
        };
        let lent = ledger.lend(
            id,
            buffers.into(),
            (Extent::Capacity, None),
            false,
            #[inline(always)]
            |raw_id, sges| {
                // SAFETY: the ledger keeps the buffers until the card has let go of them.
                unsafe { queue.stage(raw_id, sges) }
            },
        );
        lent.map_err(|refusal| Rejected::new(Side::Receive, refusal))
    }

    /// Hands the receives to the card, with one doorbell.
    #[inline]
    pub fn publish(self) {
        self.0.publish();
    }

    /// Takes the receives back, and returns their buffers in order.
    pub fn discard(mut self) -> Buffers {
        self.0.discard()
    }

    /// The former name of [`publish`](Self::publish).
    #[deprecated(note = "it is now `publish`")]
    pub fn commit(self) {
        self.publish()
    }

    /// The former name of [`discard`](Self::discard).
    #[deprecated(note = "it is now `discard`")]
    pub fn abort(self) -> Buffers {
        self.discard()
    }
}
