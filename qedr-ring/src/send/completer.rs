//! The completing half of a send queue.

use qedr_hsi::{RequesterCqe, RequesterStatus};

use super::SendDetail;
use crate::shadow::Consumer;
use crate::{BadCqe, Completion};

/// The completing half of a send queue, to be
/// [attached](crate::CompletionQueue::attach_send) to its completion queue.
pub struct SendCompleter<'a>(Consumer<'a, SendDetail>);

impl<'a> SendCompleter<'a> {
    pub(super) fn new(consumer: Consumer<'a, SendDetail>) -> Self {
        Self(consumer)
    }

    pub(super) fn consumer(&mut self) -> &mut Consumer<'a, SendDetail> {
        &mut self.0
    }

    pub(crate) fn depth(&self) -> u32 {
        self.0.depth()
    }

    pub(crate) fn completed(&self) -> u32 {
        self.0.completed()
    }

    /// The completion of a successful `cqe` whose last request is its only signaled
    /// one. For any other it changes nothing.
    #[inline(always)]
    pub(crate) fn complete_quickly(
        &mut self,
        cqe: RequesterCqe,
        qp_number: u32,
    ) -> Option<Completion> {
        let finished = self.0.up_to(cqe.sq_consumer.get())?;
        let last = finished.len().wrapping_sub(1);
        let SendDetail {
            length,
            quiet_before,
            opcode,
            flags,
        } = finished.get(last)?.detail;
        if !flags.signaled() || u32::from(quiet_before) < last {
            return None;
        }
        let id = finished.take(last)?.id;
        Some(Completion::of_send(
            id,
            qp_number,
            opcode,
            length,
            RequesterStatus::OK,
        ))
    }

    /// Works through any `cqe` as far as its next completion, if it has one. It calls
    /// `consume` before it frees the CQE's last request.
    #[inline]
    pub(crate) fn complete(
        &mut self,
        cqe: RequesterCqe,
        qp_number: u32,
        consume: impl FnOnce(),
    ) -> Result<Option<Completion>, BadCqe> {
        let finished = self
            .0
            .up_to(cqe.sq_consumer.get())
            .ok_or(BadCqe::NotOutstanding)?;
        let flushed = cqe.status == RequesterStatus::FLUSHED;
        let Some(last) = finished.len().checked_sub(1) else {
            // Saying again how far the queue has got is harmless, but an error needs an owner.
            if !flushed && cqe.status != RequesterStatus::OK {
                return Err(BadCqe::NotOutstanding);
            }
            consume();
            return Ok(None);
        };
        let signaled = |&offset: &u32| {
            finished
                .get(offset)
                .is_some_and(|slot| slot.detail.flags.signaled())
        };
        // An error belongs to the last request, and a flush to all. Ref: qelr `qelr_poll_cq_req`.
        let next = if flushed {
            0
        } else {
            (0..last).find(signaled).unwrap_or(last)
        };
        if next == last {
            consume();
        }
        let slot = finished.take(next).ok_or(BadCqe::NotOutstanding)?;
        let status = if next == last || flushed {
            cqe.status
        } else {
            RequesterStatus::OK
        };
        let SendDetail {
            length,
            opcode,
            flags,
            ..
        } = slot.detail;
        Ok((flags.signaled() || status != RequesterStatus::OK)
            .then(|| Completion::of_send(slot.id, qp_number, opcode, length, status)))
    }
}
