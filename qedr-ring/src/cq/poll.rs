//! Turning CQEs into completions, and passing over those that are stale or bad.

use qedr_hsi::{Cqe, CqeType};

use super::reader::Reader;
use super::stale::shared_echo;
use super::table::{Role, Vetted, receive_seat_of, seat_of, send_seat_of};
use crate::completion::Outlet;
use crate::dma::WrittenCqe;
use crate::srq::tag_of;
use crate::{BadCqe, Completion, CompletionQueue, Hal, Table};

impl<'a, H: Hal, T: Table<'a>> CompletionQueue<'a, H, T> {
    /// Gives `deliver` up to `limit` completions, and returns how many. Each request's
    /// place in its queue is free by then, and the card has room for its successor.
    ///
    /// It rings no doorbell unless a CQE has been consumed, and only one while the
    /// ring has [entries to spare](Self::require_depth).
    ///
    /// A bad CQE ends the poll. If completions came before it they are returned,
    /// and the next poll reports the error. Either way the poll after that
    /// carries on behind it.
    #[inline(always)]
    #[doc(alias = "ibv_poll_cq")]
    pub fn poll(&mut self, limit: usize, deliver: impl FnMut(Completion)) -> Result<usize, BadCqe> {
        let result = self.poll_quietly(limit, deliver);
        self.acknowledge();
        result
    }

    /// Like [`poll`](Self::poll), but leaves the last doorbell to
    /// [`acknowledge`](Self::acknowledge), so that several polls can share it.
    #[inline]
    pub fn poll_quietly(
        &mut self,
        limit: usize,
        deliver: impl FnMut(Completion),
    ) -> Result<usize, BadCqe> {
        self.drain(limit, true, deliver)
    }

    /// A quiet poll for one completion, which calls nothing and so saves few registers. It
    /// says whether it gave one, and leaves a failure, a wrap or a due doorbell to another poll.
    #[inline(always)]
    #[doc(hidden)]
    pub fn try_next(&mut self, accept: impl FnMut(Completion)) -> bool {
        let mut outlet = Outlet { room: 1, accept };
        if !self.reader.pauses_at_next()
            && let Some(entry) = self.reader.peek().and_then(WrittenCqe::succeeded)
        {
            // An error changes nothing, so the other poll finds it again.
            let _ = self.complete(entry, Vetted::No, Reader::step, &mut outlet);
        }
        outlet.is_full()
    }

    /// A quiet poll for one completion. It leaves a bad CQE to the next poll, and gives `None`.
    #[inline]
    #[doc(hidden)]
    #[deprecated(note = "`poll_quietly` is as quick")]
    pub fn try_poll_one(&mut self, deliver: impl FnMut(Completion)) -> Option<usize> {
        self.drain(1, false, deliver).ok()
    }

    /// Gives the card back the entries that quiet polls have consumed, if it
    /// [could need them](Self::require_depth).
    #[inline]
    pub fn acknowledge(&mut self) {
        self.reader.acknowledge();
    }

    /// A bad CQE is passed over only if the caller `reports` the error.
    #[inline(always)]
    fn drain(
        &mut self,
        limit: usize,
        reports: bool,
        accept: impl FnMut(Completion),
    ) -> Result<usize, BadCqe> {
        let mut outlet = Outlet {
            room: limit,
            accept,
        };
        while !outlet.is_full()
            && let Some(entry) = self.reader.peek()
        {
            if let Some(entry) = entry.succeeded()
                && (self.complete(entry, Vetted::No, Reader::consume, &mut outlet)).is_ok()
            {
                continue;
            }
            // It does not come back, so the loop need keep no register across a call.
            let (count, fault) = self.drain_with_care(limit, reports, outlet);
            return fault.map_or(Ok(count), Err);
        }
        Ok(limit.wrapping_sub(outlet.room))
    }

    /// Delivers the completions of any kind of CQE, and consumes it unless `outlet`
    /// fills first. An error changes nothing.
    ///
    /// Each kind delivers for itself, so that the caller's code is compiled for that kind
    /// of completion. The queues are brought up to date first, in case that code unwinds.
    #[inline(always)]
    fn complete(
        &mut self,
        entry: WrittenCqe,
        vetted: Vetted,
        consume: impl FnOnce(&mut Reader<H>),
        outlet: &mut Outlet<impl FnMut(Completion)>,
    ) -> Result<(), BadCqe> {
        let (registry, handle) = (&mut self.registry, entry.handle());
        let consume = || consume(&mut self.reader);
        // Tests of single bits, since the compiler makes a slower jump table of a `match`.
        if !entry.has_bit_of(CqeType::XrcSrq) {
            let qp = registry.find_qp(send_seat_of(handle), handle, vetted)?;
            let Role::Send(completer) = &mut qp.role else {
                return Err(BadCqe::WrongType);
            };
            completer.complete(entry.requester(), qp.qp_number, consume, outlet)
        } else if !entry.has_bit_of(CqeType::Srq) {
            let qp = registry.find_qp(receive_seat_of(handle), handle, vetted)?;
            let Role::Receive(completer) = &mut qp.role else {
                return Err(BadCqe::WrongType);
            };
            completer.complete(entry.responder(), qp.qp_number, consume, outlet)
        } else if !entry.has_bit_of(CqeType::Rq) {
            let qp = registry.find_qp(receive_seat_of(handle), handle, vetted)?;
            let (&Role::SrqUser { srq }, qp_number) = (&qp.role, qp.qp_number) else {
                return Err(BadCqe::WrongType);
            };
            let srq = registry.find_srq(srq.bits(), Vetted::Yes);
            let srq = srq.ok_or(BadCqe::UnknownQueue)?;
            srq.complete(entry.shared_responder(), qp_number, None, consume, outlet)
        } else {
            // The receiving queue pair may be another process's, so its handle means nothing here.
            // Ref: qelr `qelr_get_xrc_srq_from_cqe`.
            let cqe = entry.shared_responder();
            let number = Some(cqe.rq_consumer_or_srq.get());
            let srq = registry.find_srq(tag_of(cqe.srq_id_echo.get()), vetted);
            let srq = srq.filter(|srq| srq.xrc_number() == number);
            let srq = srq.ok_or(BadCqe::UnknownQueue)?;
            srq.complete(cqe, handle as u32, number, consume, outlet)
        }
    }

    /// Ends a poll that has met a CQE which reports a failure, is its queue's first, or is
    /// muted, stale or bad. A pair comes back in registers, where a `Result` would not.
    #[cold]
    #[inline(never)]
    fn drain_with_care(
        &mut self,
        limit: usize,
        reports: bool,
        mut outlet: Outlet<impl FnMut(Completion)>,
    ) -> (usize, Option<BadCqe>) {
        while !outlet.is_full()
            && let Some(entry) = self.reader.peek()
        {
            let is_first = outlet.room == limit;
            match self.examine(entry, &mut outlet, reports && is_first) {
                Ok(()) => {}
                Err(fault) if is_first => return (0, Some(fault)),
                Err(_) => break,
            }
        }
        (limit.wrapping_sub(outlet.room), None)
    }

    /// Handles any CQE. A bad one is passed over only if it is to be `reported`.
    fn examine(
        &mut self,
        entry: WrittenCqe,
        outlet: &mut Outlet<impl FnMut(Completion)>,
        reported: bool,
    ) -> Result<(), BadCqe> {
        let cqe = entry.whole();
        let is_muted = (self.registry.find(seat_of(cqe))).is_some_and(|entry| entry.is_muted);
        if is_muted && shared_echo(cqe).is_some() {
            self.pass_over(cqe, outlet);
            return Ok(());
        }
        let mut filter = Outlet {
            room: outlet.room,
            accept: |completion| {
                if !is_muted {
                    outlet.deliver(completion);
                }
            },
        };
        let mut outcome = (self.vet(cqe))
            .and_then(|()| self.complete(entry, Vetted::Yes, Reader::consume, &mut filter));
        if outcome.is_err() && (self.is_stale(cqe, 0) || self.may_be_late(cqe)) {
            self.pass_over(cqe, outlet);
            outcome = Ok(());
        }
        if let (Err(_fault), true) = (outcome, reported) {
            #[cfg(all(feature = "defmt", target_os = "none"))]
            defmt::warn!("passing over a bad CQE: {}: {}", _fault, cqe);
            #[cfg(feature = "log")]
            log::warn!("passing over a bad CQE: {_fault}: {cqe:?}");
            self.bad_cqes = self.bad_cqes.saturating_add(1);
            self.reader.consume();
        }
        outcome
    }

    /// Checks that `cqe` is for the queue pair that has its seat now. If it is, so are all later ones.
    fn vet(&mut self, cqe: Cqe) -> Result<(), BadCqe> {
        if cqe.flags.kind() == CqeType::XrcSrq {
            return Ok(());
        }
        let position = self.reader.position();
        let entry = self
            .registry
            .owner_of(cqe)
            .filter(|entry| entry.handle != 0 && entry.valid_from <= position);
        let entry = entry.ok_or(BadCqe::UnknownQueue)?;
        if !entry.is_muted {
            entry.current_handle = entry.handle;
        }
        Ok(())
    }

    /// Consumes a stale `cqe`, and frees the shared receive that it may hold.
    fn pass_over(&mut self, cqe: Cqe, outlet: &mut Outlet<impl FnMut(Completion)>) {
        self.reader.consume();
        if let Some(id) = shared_echo(cqe).and_then(|echo| self.registry.withhold(echo)) {
            self.registry.release_withheld();
            if self.reports_orphans {
                outlet.deliver(Completion::of_orphan(id));
            }
        }
    }
}
