//! What is posted to a send queue.

use qedr_ring::{Operation, Payload, PostError, SendRequest, Sge};

use super::buffers::Extent;
use super::ledger::Ledger;
use super::rejected::{Rejected, Side};
use crate::{Buffers, Slice, raw};

/// A request for a send queue. It gives a completion unless it is [`unsignaled`](Self::unsignaled).
///
/// That is the other way round from verbs, and from the [`SendRequest`] of the raw
/// queues and of bare metal, since here a completion is what brings a buffer back.
#[derive(Debug)]
#[must_use]
#[doc(alias("ibv_send_wr", "WR"))]
pub struct Request<'a> {
    pub(super) id: u64,
    operation: Operation,
    pub(super) buffers: Buffers,
    pub(super) slice: Option<Slice>,
    pub(super) inline: Option<&'a [u8]>,
    pub(super) signaled: bool,
    fenced: bool,
    solicited: bool,
    srq_number: u32,
}

impl<'a> Request<'a> {
    /// A request on up to four buffers, whose completion will carry `id`. An
    /// atomic takes one, whose first 8 bytes get the old value.
    #[inline]
    pub fn new(id: u64, operation: Operation, buffers: impl Into<Buffers>) -> Self {
        Self {
            id,
            operation,
            buffers: buffers.into(),
            slice: None,
            inline: None,
            signaled: true,
            fenced: false,
            solicited: false,
            srq_number: 0,
        }
    }

    /// A send or write of up to 256 bytes, which posting copies into the queue.
    #[inline]
    pub fn inline(id: u64, operation: Operation, bytes: &'a [u8]) -> Self {
        Self {
            inline: Some(bytes),
            ..Self::new(id, operation, Buffers::default())
        }
    }

    /// A request on a part of a shared buffer, or of exposed memory.
    #[inline]
    pub fn slice(id: u64, operation: Operation, slice: Slice) -> Self {
        Self::with_header(id, operation, Buffers::default(), slice)
    }

    /// A request on up to three buffers, and then such a slice.
    #[inline]
    pub fn with_header(
        id: u64,
        operation: Operation,
        header: impl Into<Buffers>,
        body: Slice,
    ) -> Self {
        Self {
            slice: Some(body),
            ..Self::new(id, operation, header)
        }
    }

    /// Gives a completion only on failure. On success the request keeps its place
    /// in the queue until a later one completes, and its buffers come back with that.
    ///
    /// So signal one before the queue fills. A queue that is full of unsignaled
    /// requests takes no more, and its refusals are not [`is_full`](Rejected::is_full).
    #[inline]
    pub fn unsignaled(self) -> Self {
        Self {
            signaled: false,
            ..self
        }
    }

    /// Starts only when earlier reads and atomics have finished.
    #[inline]
    pub fn fenced(self) -> Self {
        Self {
            fenced: true,
            ..self
        }
    }

    /// Wakes a peer that waits for solicited completions.
    #[inline]
    pub fn solicited(self) -> Self {
        Self {
            solicited: true,
            ..self
        }
    }

    /// Names the peer's shared receive queue, on an XRC initiator.
    #[inline]
    pub fn via_srq(self, number: u32) -> Self {
        Self {
            srq_number: number,
            ..self
        }
    }

    /// Moves the buffers into a copy that has these `inline` bytes, so that a refusal leaves the rest here.
    #[cfg(feature = "tokio")]
    #[inline]
    pub(super) fn take<'b>(&mut self, inline: Option<&'b [u8]>) -> Request<'b> {
        Request {
            buffers: std::mem::take(&mut self.buffers),
            slice: self.slice.clone(),
            inline,
            ..*self
        }
    }

    /// # Safety
    ///
    /// `ledger` is the one that belongs to `queue`.
    #[inline(always)]
    pub(crate) unsafe fn stage(
        mut self,
        queue: Option<&mut raw::SendQueue>,
        ledger: &mut Ledger,
    ) -> Result<(), Rejected> {
        // SAFETY: passed on to the caller.
        unsafe {
            match self.slice.take() {
                None => self.stage_before(None, queue, ledger),
                Some(slice) => self.stage_with(slice, queue, ledger),
            }
        }
    }

    /// Apart, so that other requests have no slice to drop on any path.
    ///
    /// # Safety
    ///
    /// As for [`stage`](Self::stage).
    #[inline]
    unsafe fn stage_with(
        self,
        slice: Slice,
        queue: Option<&mut raw::SendQueue>,
        ledger: &mut Ledger,
    ) -> Result<(), Rejected> {
        if !slice.allows(&self.operation) {
            let refusal = ledger.refuse(PostError::ReadOnlyTarget, self.buffers);
            return Err(Rejected::new(Side::Send, refusal));
        }
        // SAFETY: the ledger gets the slice before anything can publish the request.
        unsafe {
            self.stage_before(Some(slice.sge()), queue, ledger)?;
            ledger.hold(slice);
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`stage`](Self::stage), and the card may use `last` until the request ends.
    #[inline(always)]
    unsafe fn stage_before(
        self,
        last: Option<Sge>,
        queue: Option<&mut raw::SendQueue>,
        ledger: &mut Ledger,
    ) -> Result<(), Rejected> {
        let Self {
            id,
            operation,
            buffers,
            slice,
            inline,
            signaled,
            fenced,
            solicited,
            srq_number,
        } = self;
        // It has been taken.
        std::mem::forget(slice);
        let Some(queue) = queue else {
            let refusal = ledger.refuse(PostError::NoSuchQueue, buffers);
            return Err(Rejected::new(Side::Send, refusal));
        };
        let mut outstanding = 0;
        let lent = ledger.lend(
            id,
            buffers,
            (Extent::Length, last),
            queue.unsignaled() != 0,
            #[inline(always)]
            |raw_id, sges| {
                let payload = match inline {
                    Some(bytes) => Payload::Inline(bytes),
                    None => Payload::Sges(sges),
                };
                let request = SendRequest::new(raw_id, operation, payload)
                    .signaled(signaled)
                    .fenced(fenced)
                    .solicited(solicited)
                    .via_srq(srq_number);
                // SAFETY: the ledger keeps the buffers until the card has let go of them.
                unsafe {
                    if queue.try_stage(&request) {
                        return Ok(());
                    }
                    refuse_or_wrap(queue, &{ request }, &mut outstanding)
                }
            },
        );
        if let Err(refusal) = lent {
            let held = match refusal.0 {
                PostError::QueueFull { depth } => Some(depth),
                PostError::RingFull { .. } => Some(outstanding),
                _ => None,
            };
            let held = held.filter(|&held| held <= queue.unsignaled());
            return Err(Rejected::new(Side::Send, refusal).stuck_behind(held));
        }
        Ok(())
    }
}

/// Counts what is `outstanding` first, since another thread's poll may make room just after a refusal.
///
/// # Safety
///
/// As for [`raw::SendQueue::stage`].
#[cold]
#[inline(never)]
unsafe fn refuse_or_wrap(
    queue: &mut raw::SendQueue,
    request: &SendRequest<'_>,
    outstanding: &mut u32,
) -> Result<(), PostError> {
    *outstanding = queue.outstanding();
    // SAFETY: passed on to the caller.
    unsafe { queue.stage(request) }
}
