//! Polling, which gives each completion its buffers back.

use std::mem;

use qedr_ring::BadCqe;

use super::Cq;
use crate::safe::ledger;
use crate::{Buffers, Completion};

impl Cq {
    /// The next completion, if one is waiting. It waits only while another thread is
    /// adding a queue to this one or taking one off, and otherwise makes no system call.
    ///
    /// A bad CQE is reported once, and the next poll carries on behind it.
    ///
    /// After an overflow, it gives [`BadCqe::Overflow`] in place of `None`. To learn of one, an
    /// overcommitted queue that has just been nearly full does make a system call when it is empty.
    #[inline(always)]
    #[doc(alias = "ibv_poll_cq")]
    pub fn poll(&mut self) -> Result<Option<Completion>, BadCqe> {
        if self.handle.raw.is_empty() {
            return self.found_nothing().map(|()| None);
        }
        // One at a time: a completion that was kept for later could outlive its queue pair.
        let mut next = None;
        let found = self.handle.raw.try_next(
            true,
            #[inline(always)]
            |raw| {
                // SAFETY: the poll is giving it, under the lock.
                let completion = unsafe { redeem(&raw, &mut self.spent, &mut self.failures) };
                mem::forget(next.replace(completion));
            },
        );
        if found {
            self.end_poll(1);
            return Ok(next);
        }
        // A place of its own, so that `next` can stay in registers.
        let mut other = None;
        self.poll_with(1, &mut |completion| other = Some(completion))?;
        Ok(other)
    }

    /// Like [`poll`](Self::poll), but appends up to `limit` completions to `batch`, and
    /// returns how many. That is quicker, and allocates nothing if `batch` has the capacity.
    ///
    /// A bad CQE that follows other completions is left for the next poll to report.
    ///
    /// ```no_run
    /// # fn f(cq: &mut qedr_os_linux::Cq) -> qedr_os_linux::Result<()> {
    /// let mut batch = Vec::with_capacity(16);
    /// while cq.poll_batch(16, &mut batch)? > 0 {
    ///     for completion in batch.drain(..) {
    ///         println!("request {} gave {:?}", completion.id(), completion.result());
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    #[inline(always)]
    pub fn poll_batch(
        &mut self,
        limit: usize,
        batch: &mut Vec<Completion>,
    ) -> Result<usize, BadCqe> {
        if self.handle.raw.is_empty() {
            return self.found_nothing().map(|()| 0);
        }
        let start = batch.len();
        let Some(room) = batch.spare_capacity_mut().get_mut(..limit) else {
            return self.poll_with(limit, &mut |completion| batch.push(completion));
        };
        let mut next = room.as_mut_ptr().cast::<Completion>();
        let (spent, failures) = (&mut self.spent, &mut self.failures);
        let count = self.handle.raw.poll(
            limit,
            // SAFETY: the poll is giving it, under the lock, and gives no more than there is room for.
            move |raw| unsafe {
                next.write(redeem(&raw, spent, failures));
                next = next.add(1);
            },
        )?;
        // SAFETY: the poll filled that many.
        unsafe { batch.set_len(start + count) };
        self.end_poll(count);
        Ok(count)
    }

    /// For all that the quicker polls leave.
    #[cold]
    #[inline(never)]
    fn poll_with(
        &mut self,
        limit: usize,
        deliver: &mut dyn FnMut(Completion),
    ) -> Result<usize, BadCqe> {
        let count = self.handle.raw.poll(limit, |raw| {
            // SAFETY: the poll is giving it, under the lock.
            deliver(unsafe { redeem(&raw, &mut self.spent, &mut self.failures) });
        })?;
        self.end_poll(count);
        Ok(count)
    }

    #[inline]
    fn found_nothing(&mut self) -> Result<(), BadCqe> {
        if self.overflow.is_at_rest(self.completions) {
            return Ok(());
        }
        self.look_for_overflow(false)
    }

    #[inline]
    fn end_poll(&mut self, count: usize) {
        self.completions += count as u64;
        if self.is_armed || !self.spent.is_empty() {
            self.tidy(count);
        }
    }

    #[cold]
    #[inline(never)]
    fn tidy(&mut self, completions: usize) {
        // A poll that only passed over stale CQEs leaves the caller still waiting.
        if completions > 0 && mem::take(&mut self.is_armed) {
            self.disarm();
        }
        if !self.keeps_spent {
            drop(mem::take(&mut self.spent));
        }
    }
}

/// # Safety
///
/// A poll of a [`Cq`] gave `raw` and still holds the lock, and it is redeemed only once.
#[inline(always)]
unsafe fn redeem(
    raw: &qedr_ring::Completion,
    spent: &mut Buffers,
    failures: &mut u64,
) -> Completion {
    // SAFETY: only `Qp` and `Srq` attach to such a queue, and they post through their ledgers.
    let (id, buffers) = unsafe { ledger::redeem(raw, spent) };
    *failures += u64::from(raw.result().is_err());
    Completion {
        buffers,
        raw: raw.with_id(id),
    }
}
