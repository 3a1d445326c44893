//! Turning CQEs into completions, and passing over those that are stale or bad.

use qedr_hsi::{Cqe, CqeType, ResponderCqe, ResponderStatus};

use super::stale::shared_echo;
use super::table::{Role, receive_seat_of, seat_of, send_seat_of};
use crate::dma::WrittenCqe;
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
    #[inline(always)]
    pub fn poll_quietly(
        &mut self,
        limit: usize,
        mut deliver: impl FnMut(Completion),
    ) -> Result<usize, BadCqe> {
        let mut delivered = 0;
        while delivered < limit
            && let Some(cqe) = self.reader.peek()
        {
            if self.complete_quickly(cqe, true, &mut deliver).is_none() {
                core::hint::cold_path();
                match self.step(delivered == 0) {
                    Ok(Some(completion)) => deliver(completion),
                    Ok(None) => continue,
                    Err(_) if delivered > 0 => break,
                    Err(fault) => return Err(fault),
                }
            }
            delivered = delivered.wrapping_add(1);
        }
        Ok(delivered)
    }

    /// The quick part of a quiet poll for one completion, for a caller that has a
    /// slow path of its own. It gives the number of completions, or `None` if it has
    /// changed nothing and left the next CQE to a poll.
    #[inline(always)]
    #[doc(hidden)]
    pub fn try_poll_one(&mut self, mut deliver: impl FnMut(Completion)) -> Option<usize> {
        let Some(entry) = self.reader.peek() else {
            return Some(0);
        };
        // Shared receives take more registers than a caller has without saving some.
        self.complete_quickly(entry, false, &mut deliver)
            .map(|()| 1)
    }

    /// Gives the card back the entries that quiet polls have consumed, if it
    /// [could need them](Self::require_depth).
    #[inline(always)]
    pub fn acknowledge(&mut self) {
        self.reader.acknowledge();
    }

    /// Handles a CQE that succeeded, gives one completion and needs no doorbell, and
    /// leaves any other alone.
    ///
    /// Each arm delivers for itself, so that `deliver` is compiled for that kind of
    /// completion. The CQE is consumed first, in case `deliver` unwinds.
    #[inline(always)]
    fn complete_quickly(
        &mut self,
        entry: WrittenCqe,
        shared_too: bool,
        deliver: &mut impl FnMut(Completion),
    ) -> Option<()> {
        if !self.reader.has_spare() {
            return None;
        }
        let cqe = entry.common();
        let handle = cqe.qp_handle.get();
        if cqe.is_success_of(CqeType::Requester) {
            let qp = self.registry.find_current(send_seat_of(handle), handle)?;
            let Role::Send(completer) = &mut qp.role else {
                return None;
            };
            let completion = completer.complete_quickly(entry.whole().requester(), qp.qp_number)?;
            self.reader.advance();
            deliver(completion);
            return Some(());
        }
        let qp = self
            .registry
            .find_current(receive_seat_of(handle), handle)?;
        let qp_number = qp.qp_number;
        let (id, cqe) = match &mut qp.role {
            Role::Receive(completer) if cqe.is_success_of(CqeType::Rq) => {
                (completer.complete_quickly()?, entry.whole().responder())
            }
            &mut Role::SrqUser { srq } if shared_too && cqe.is_success_of(CqeType::Srq) => {
                let (completer, cqe) = (
                    self.registry.find_srq(srq.bits())?,
                    entry.whole().responder(),
                );
                (completer.redeem(cqe.srq_id_echo.get(), || ())?, cqe)
            }
            _ => return None,
        };
        self.reader.advance();
        deliver(Completion::of_receive(
            id,
            qp_number,
            ResponderCqe {
                status: ResponderStatus::OK,
                ..cqe
            },
        ));
        Some(())
    }

    /// Works through the next CQE, whatever it is, as far as its next completion.
    /// A bad one is passed over only if the error is about to be `reported`.
    ///
    /// It reads the entry again, so that the quick path need not keep its copy in memory.
    #[inline(never)]
    fn step(&mut self, reported: bool) -> Result<Option<Completion>, BadCqe> {
        let Some(cqe) = self.reader.peek().map(WrittenCqe::whole) else {
            return Ok(None);
        };
        let is_muted = (self.registry.find(seat_of(cqe))).is_some_and(|entry| entry.is_muted);
        if is_muted && shared_echo(cqe).is_some() {
            return Ok(self.pass_over(cqe));
        }
        match self.complete(cqe) {
            Ok(completion) => Ok(completion.filter(|_| !is_muted)),
            Err(_) if self.is_stale(cqe, 0) || self.may_be_late(cqe) => Ok(self.pass_over(cqe)),
            Err(fault) if reported => {
                #[cfg(all(feature = "defmt", target_os = "none"))]
                defmt::warn!("passing over a bad CQE: {}: {}", fault, cqe);
                #[cfg(feature = "log")]
                log::warn!("passing over a bad CQE: {fault}: {cqe:?}");
                self.bad_cqes = self.bad_cqes.saturating_add(1);
                self.reader.consume();
                Err(fault)
            }
            Err(fault) => Err(fault),
        }
    }

    /// Consumes `cqe` if it has no more to give. An error changes nothing.
    fn complete(&mut self, cqe: Cqe) -> Result<Option<Completion>, BadCqe> {
        let (kind, handle) = (cqe.flags.kind(), cqe.qp_handle.get());
        if kind == CqeType::XrcSrq {
            // The receiving queue pair may be another process's, so its handle means nothing here.
            // Ref: qelr `qelr_get_xrc_srq_from_cqe`.
            let number = cqe.responder().rq_consumer_or_srq.get();
            return self.complete_shared(cqe, seat_of(cqe), handle as u32, Some(number));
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
        let (qp_number, consume) = (entry.qp_number, || self.reader.consume());
        match (kind, &mut entry.role) {
            (CqeType::Requester, Role::Send(completer)) => {
                completer.complete(cqe.requester(), qp_number, consume)
            }
            (CqeType::Rq, Role::Receive(completer)) => {
                completer.complete(cqe.responder(), qp_number, consume)
            }
            (CqeType::Srq, &mut Role::SrqUser { srq }) => {
                self.complete_shared(cqe, srq.bits(), qp_number, None)
            }
            _ => Err(BadCqe::WrongType),
        }
    }

    fn complete_shared(
        &mut self,
        cqe: Cqe,
        srq: u32,
        qp_number: u32,
        xrc_number: Option<u16>,
    ) -> Result<Option<Completion>, BadCqe> {
        let completer = self
            .registry
            .find_srq(srq)
            .filter(|completer| completer.xrc_number() == xrc_number);
        let completer = completer.ok_or(BadCqe::UnknownQueue)?;
        let cqe = cqe.responder();
        let id = completer
            .redeem(cqe.srq_id_echo.get(), || self.reader.consume())
            .ok_or(BadCqe::NotOutstanding)?;
        let completion = Completion::of_receive(id, qp_number, cqe);
        Ok(Some(completion.through_xrc_srq(xrc_number)))
    }

    /// Consumes a stale `cqe`, and frees the shared receive that it may hold.
    fn pass_over(&mut self, cqe: Cqe) -> Option<Completion> {
        self.reader.consume();
        let id = self.registry.withhold(shared_echo(cqe)?)?;
        self.registry.release_withheld();
        self.reports_orphans.then(|| Completion::of_orphan(id))
    }
}
