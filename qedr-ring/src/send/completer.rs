//! The completing half of a send queue.

use qedr_hsi::{RequesterCqe, RequesterStatus};

use super::SendDetail;
use crate::completion::Outlet;
use crate::shadow::{Consumer, Slot};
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

    /// Delivers the completions of `cqe`, until they end or `outlet` is full. It calls
    /// `consume` before it frees the CQE's last request. An error changes nothing.
    #[inline(always)]
    pub(crate) fn complete(
        &mut self,
        cqe: RequesterCqe,
        qp_number: u32,
        consume: impl FnOnce(),
        outlet: &mut Outlet<impl FnMut(Completion)>,
    ) -> Result<(), BadCqe> {
        let (flushed, failed) = (
            cqe.status == RequesterStatus::FLUSHED,
            cqe.status != RequesterStatus::OK,
        );
        let Some(mut finished) = self.0.up_to(cqe.sq_consumer.get()) else {
            // An error needs an owner.
            return match failed && !flushed {
                true => Err(BadCqe::NotOutstanding),
                false => self.0.pass_repeat(cqe.sq_consumer.get(), consume),
            };
        };
        let completion = |Slot { id, detail, .. }: Slot<SendDetail>, status| {
            Completion::of_send(id, qp_number, detail.opcode, detail.length, status)
        };
        // An error belongs to the last request, and a flush to all. Ref: qelr `qelr_poll_cq_req`.
        let (status_before, skipped) = match flushed {
            true => (RequesterStatus::FLUSHED, 0),
            false => (RequesterStatus::OK, finished.last().quiet_before),
        };
        while let Some(slot) = finished.take_first(skipped) {
            if flushed || slot.detail.flags.signaled() {
                outlet.deliver(completion(slot, status_before));
                if outlet.is_full() {
                    return Ok(());
                }
            }
        }
        consume();
        let last = finished.take_last();
        if failed || last.detail.flags.signaled() {
            outlet.deliver(completion(last, cqe.status));
        }
        Ok(())
    }
}
