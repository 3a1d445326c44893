//! What a queue pair remembers from `ibv_wr_start` to `ibv_wr_complete`.

use std::cell::UnsafeCell;
use std::ptr;

use qedr_os_linux::raw::{Guard, SendQueue};

use crate::libibverbs::sys::{Zeroed, ibv_send_wr, ibv_sge};
use crate::translate::payload::bad_count;
use crate::translate::refusal::Refusal;
use crate::translate::send_wr::{Row, Stager};

pub struct State {
    /// Held from the start of a batch to its end.
    pub queue: Option<Guard<'static, SendQueue>>,
    /// The calls fill in a classic request, so that both interfaces use the same builders.
    pub request: ibv_send_wr,
    /// The stagers of its opcode, while it awaits its data.
    pub pending: Option<&'static Row<Stager>>,
    /// The first refusal, and the id of its request.
    pub refused: Option<(Refusal, u64)>,
}

impl Default for State {
    fn default() -> Self {
        Self {
            queue: None,
            request: Zeroed::zeroed(),
            pending: None,
            refused: None,
        }
    }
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

    /// Refuses the pending request.
    #[cold]
    #[inline(never)]
    pub fn refuse_data(&mut self, refusal: Refusal) {
        match self.pending.take() {
            Some(_) => self.refuse(refusal, self.request.wr_id),
            None => self.refuse(Refusal::Malformed("data was set outside a request"), 0),
        }
    }

    /// Stages the pending request, or notes why not.
    ///
    /// # Safety
    ///
    /// `list` and `count` are as in a classic request, whose buffers the program
    /// leaves to the card until it completes.
    #[inline(always)]
    pub unsafe fn stage(&mut self, list: *const ibv_sge, count: usize, is_inline: bool) {
        let stager = self.pending.and_then(|all| all.get(count, is_inline));
        let Some(stager) = stager else {
            return self.refuse_data(bad_count(count));
        };
        let Some(queue) = &mut self.queue else {
            return self.refuse_data(Refusal::Malformed("no batch is open"));
        };
        self.request.sg_list = list;
        // SAFETY: by the caller's promise, and the builder filled in the rest.
        match unsafe { stager(queue, &self.request, true) } {
            Ok(()) => self.pending = None,
            Err(refusal) => self.refuse_data(refusal),
        }
    }

    /// A request that no setter followed has no data.
    #[inline]
    pub fn close_request(&mut self) {
        if self.pending.is_some() {
            self.stage_without_data();
        }
    }

    #[inline(never)]
    fn stage_without_data(&mut self) {
        // SAFETY: there are no buffers.
        unsafe { self.stage(ptr::null(), 0, false) };
    }
}
