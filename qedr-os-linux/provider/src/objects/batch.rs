//! What a queue pair remembers from `ibv_wr_start` to `ibv_wr_complete`.

use std::cell::UnsafeCell;
use std::ffi::c_uint;

use qedr_os_linux::raw::{Guard, SendQueue};
use qedr_ring::{Operation, Payload, SendRequest};

use crate::translate::refusal::Refusal;
use crate::translate::send_wr::request;

/// A request that has had its builder, and awaits its data.
#[derive(Clone, Copy)]
pub struct Pending {
    pub id: u64,
    pub flags: c_uint,
    pub srq_number: u32,
    pub operation: Operation,
}

impl Pending {
    #[inline(always)]
    fn request<'a>(&self, payload: Payload<'a>) -> SendRequest<'a> {
        request(self.id, self.flags, self.operation, payload).via_srq(self.srq_number)
    }
}

#[derive(Default)]
pub struct State {
    /// Held from the start of a batch to its end.
    pub queue: Option<Guard<'static, SendQueue>>,
    pub pending: Option<Pending>,
    /// The first refusal, and the id of its request.
    pub refused: Option<(Refusal, u64)>,
}

/// The batch under way on a queue pair. Only the holder of the send queue's lock touches it.
#[derive(Default)]
pub struct Batch(pub UnsafeCell<State>);

impl State {
    #[cold]
    #[inline(never)]
    pub fn refuse(&mut self, refusal: Refusal, id: u64) {
        self.refused.get_or_insert((refusal, id));
    }

    /// Stages the pending request, or notes why not.
    ///
    /// # Safety
    ///
    /// The program leaves the buffers to the card until the request completes.
    #[inline(always)]
    pub unsafe fn stage(&mut self, payload: Result<Payload<'_>, Refusal>) {
        let (Some(pending), Some(queue)) = (&self.pending, &mut self.queue) else {
            self.pending = None;
            return self.refuse(Refusal::Malformed("data was set outside a request"), 0);
        };
        let staged = match payload {
            // SAFETY: by the caller's promise.
            Ok(payload) => unsafe { queue.stage(&pending.request(payload)) }.map_err(Refusal::from),
            Err(refusal) => Err(refusal),
        };
        if let Err(refusal) = staged {
            self.refuse(refusal, pending.id);
        }
        self.pending = None;
    }

    /// A request that no setter followed has no data.
    #[inline(always)]
    pub fn close_request(&mut self) {
        if self.pending.is_some() {
            self.stage_without_data();
        }
    }

    #[inline(never)]
    fn stage_without_data(&mut self) {
        // SAFETY: there are no buffers.
        unsafe { self.stage(Ok(Payload::Sges(&[]))) };
    }
}
