//! Turning CQEs into completions, and passing over those that are stale or bad.

use qedr_hsi::{Cqe, CqeType, ResponderCqe, ResponderStatus};

use super::table::{Role, receive_key_of, send_key_of};
use crate::dma::WrittenCqe;
use crate::{BadCqe, Completion, CompletionQueue, Entry, Hal, Table, srq};

/// One step through a CQE, which can finish many requests.
pub(crate) struct Step {
    pub(crate) completion: Option<Completion>,
    /// The CQE has no more to give.
    pub(crate) is_last: bool,
}

/// The key that a CQE names its queue by.
#[inline(always)]
fn key_of(cqe: Cqe) -> u32 {
    match cqe.flags.kind() {
        CqeType::Requester => send_key_of(cqe.qp_handle.get()),
        CqeType::Rq | CqeType::Srq => receive_key_of(cqe.qp_handle.get()),
        CqeType::XrcSrq => srq::tag_of(cqe.responder().srq_id_echo.get()),
    }
}

impl<'a, H: Hal, T: Table<'a>> CompletionQueue<'a, H, T> {
    /// Gives `deliver` up to `limit` completions, and returns how many. It rings
    /// at most one doorbell, and none unless a CQE has been consumed.
    ///
    /// A bad CQE ends the poll. If completions came before it they are returned,
    /// and the next poll reports the error. Either way the poll after that
    /// carries on behind it.
    #[inline(always)]
    pub fn poll(&mut self, limit: usize, deliver: impl FnMut(Completion)) -> Result<usize, BadCqe> {
        let result = self.poll_quietly(limit, deliver);
        self.acknowledge();
        result
    }

    /// Like [`poll`](Self::poll), but rings no doorbell, so that several polls can
    /// share one. The card cannot reuse the entries until
    /// [`acknowledge`](Self::acknowledge) is called.
    #[inline(always)]
    pub fn poll_quietly(
        &mut self,
        limit: usize,
        mut deliver: impl FnMut(Completion),
    ) -> Result<usize, BadCqe> {
        let mut delivered = 0;
        while delivered < limit
            && let Some(cqe) = self.peek()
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
    pub fn try_poll_one(&mut self, mut deliver: impl FnMut(Completion)) -> Option<usize> {
        let Some(entry) = self.peek() else {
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
        let owed = self.consumed.wrapping_sub(self.acknowledged);
        // SAFETY: the cursor only ever comes from this ring.
        let more_waiting = || unsafe { self.ring.is_written(self.bell.hal(), self.cursor) };
        if owed > self.slack.into() || (owed != 0 && !more_waiting()) {
            self.replay_doorbell();
        }
    }

    #[inline(always)]
    fn peek(&self) -> Option<WrittenCqe> {
        // SAFETY: the cursor only ever comes from this ring.
        unsafe { self.ring.read(self.bell.hal(), self.cursor) }
    }

    #[inline(always)]
    fn consume(&mut self) {
        self.ring.advance(&mut self.cursor);
        self.consumed = self.consumed.wrapping_add(1);
    }

    /// Handles a CQE that succeeded and gives one completion, and leaves any other alone.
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
        let cqe = entry.common();
        let handle = cqe.qp_handle.get();
        if cqe.is_success_of(CqeType::Requester) {
            let qp = self.registry.find_current(send_key_of(handle), handle)?;
            let Role::Send(completer) = &mut qp.role else {
                return None;
            };
            let completion = completer.complete_quickly(entry.whole().requester(), qp.qp_number)?;
            self.consume();
            deliver(completion);
            return Some(());
        }
        let qp = self.registry.find_current(receive_key_of(handle), handle)?;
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
                (completer.redeem(cqe.srq_id_echo.get())?, cqe)
            }
            _ => return None,
        };
        self.consume();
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
        let Some(cqe) = self.peek().map(WrittenCqe::whole) else {
            return Ok(None);
        };
        match self.complete(cqe) {
            Ok(step) => {
                if step.is_last {
                    self.consume();
                }
                Ok(step.completion)
            }
            Err(_) if self.is_stale(cqe) || self.may_be_late(cqe) => {
                self.consume_unwanted(cqe);
                Ok(None)
            }
            Err(fault) => {
                if reported {
                    #[cfg(all(feature = "defmt", target_os = "none"))]
                    defmt::warn!("passing over a bad CQE: {}: {}", fault, cqe);
                    self.bad_cqes = self.bad_cqes.saturating_add(1);
                    self.consume();
                }
                Err(fault)
            }
        }
    }

    /// An error changes nothing.
    fn complete(&mut self, cqe: Cqe) -> Result<Step, BadCqe> {
        let (kind, handle) = (cqe.flags.kind(), cqe.qp_handle.get());
        if kind == CqeType::XrcSrq {
            // The receiving queue pair may be another process's, so its handle means nothing here.
            let number = cqe.responder().rq_consumer_or_srq.get();
            return self.complete_shared(cqe, key_of(cqe), handle as u32, Some(number));
        }
        let entry = self.qp_of(cqe)?;
        let qp_number = entry.qp_number;
        match (kind, &mut entry.role) {
            (CqeType::Requester, Role::Send(completer)) => {
                completer.complete(cqe.requester(), qp_number)
            }
            (CqeType::Rq, Role::Receive(completer)) => {
                completer.complete(cqe.responder(), qp_number)
            }
            (CqeType::Srq, &mut Role::SrqUser { srq }) => {
                self.complete_shared(cqe, srq.bits(), qp_number, None)
            }
            _ => Err(BadCqe::WrongType),
        }
    }

    /// The queue pair that the next entry, `cqe`, is for.
    fn qp_of(&mut self, cqe: Cqe) -> Result<&mut Entry<'a>, BadCqe> {
        let position = self.consumed;
        let entry = self
            .owner_of(cqe)
            .filter(|entry| entry.handle != 0 && entry.valid_from <= position);
        let entry = entry.ok_or(BadCqe::UnknownQueue)?;
        entry.current_handle = entry.handle;
        Ok(entry)
    }

    fn complete_shared(
        &mut self,
        cqe: Cqe,
        srq: u32,
        qp_number: u32,
        xrc_number: Option<u16>,
    ) -> Result<Step, BadCqe> {
        let completer = self
            .registry
            .find_srq(srq)
            .filter(|completer| completer.xrc_number() == xrc_number);
        let completer = completer.ok_or(BadCqe::UnknownQueue)?;
        let cqe = cqe.responder();
        let id = completer
            .redeem(cqe.srq_id_echo.get())
            .ok_or(BadCqe::NotOutstanding)?;
        let completion = Completion::of_receive(id, qp_number, cqe).through_xrc_srq(xrc_number);
        Ok(Step {
            completion: Some(completion),
            is_last: true,
        })
    }

    /// Whether the next entry, `cqe`, is known to be from a destroyed queue or from before a reset.
    fn is_stale(&mut self, cqe: Cqe) -> bool {
        let position = self.consumed;
        self.registry.was_freed(key_of(cqe))
            || self
                .owner_of(cqe)
                .is_some_and(|entry| position < entry.valid_from)
    }

    /// Whether a CQE that makes no sense may have been written late, for a queue
    /// that has been reset. It keeps its handle, so there is no telling for sure.
    fn may_be_late(&mut self, cqe: Cqe) -> bool {
        self.owner_of(cqe).is_some_and(|entry| {
            entry.was_reset
                && match (&entry.role, cqe.flags.kind()) {
                    (Role::Send(completer), CqeType::Requester) => completer.completed() == 0,
                    (Role::Receive(completer), CqeType::Rq) => completer.completed() == 0,
                    _ => false,
                }
        })
    }

    fn owner_of(&mut self, cqe: Cqe) -> Option<&mut Entry<'a>> {
        self.registry
            .find(key_of(cqe))
            .filter(|entry| entry.handle == cqe.qp_handle.get())
    }

    fn consume_unwanted(&mut self, cqe: Cqe) {
        if cqe.flags.kind() == CqeType::Srq {
            self.registry.reclaim(cqe.responder().srq_id_echo.get());
        }
        self.consume();
    }

    /// Frees the stale entries at the front of the ring, which no one may ever poll for.
    pub(super) fn consume_stale(&mut self) {
        while let Some(cqe) = self.peek().map(WrittenCqe::whole)
            && self.is_stale(cqe)
        {
            self.consume_unwanted(cqe);
        }
        self.acknowledge();
    }
}
