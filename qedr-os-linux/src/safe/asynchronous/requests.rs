//! A send queue's requests, from the call that makes one until its outcome has been taken.
//!
//! A request belongs to this table and not to its future, so dropping that changes nothing but
//! where the outcome goes.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};

use qedr_ring::hsi::limits::ROCE_MAX_INLINE;
use slab::Slab;

use super::chores::{Chore, Chores};
use super::{Outcome, buffers_of, outcome_of};
use crate::{Buffers, Completion, Error, Qp, Request, Returned};

pub(super) const POST: &str = "post a request";
/// The most requests that wait for room, and the most outcomes that wait for nobody.
const LIMIT: usize = 1 << 16;

enum Slot {
    /// It has the caller's id, since the request goes by the slot's key.
    Awaited(u64, Option<Waker>),
    Abandoned(u64),
    Done(Outcome),
}

/// A request for which the queue has had no room.
struct Waiting {
    request: Request<'static>,
    inline: Option<([u8; ROCE_MAX_INLINE], usize)>,
}

#[derive(Default)]
pub(super) struct Requests {
    slots: Slab<Slot>,
    abandoned: usize,
    waiting: VecDeque<Waiting>,
    unclaimed: VecDeque<Outcome>,
    /// The buffers of the outcomes past the limit.
    surplus: Buffers,
    chores: Arc<Chores>,
}

impl Requests {
    pub(super) fn new(depth: usize, chores: Arc<Chores>) -> Self {
        Self {
            slots: Slab::with_capacity(depth),
            chores,
            ..Self::default()
        }
    }

    /// Posts `request`, or keeps it if it must wait or there is no `qp` yet. Returns its key.
    pub(super) fn submit(&mut self, qp: Option<&mut Qp>, mut request: Request<'_>) -> usize {
        let key = self.slots.insert(Slot::Awaited(request.id, None));
        (request.id, request.signaled) = (key as u64, true);
        let inline = request.inline;
        if let Some(qp) = qp
            && self.waiting.is_empty()
            && self.try_post(qp, &mut request, inline)
        {
            return key;
        }
        let length = inline.map_or(0, <[u8]>::len);
        let fits = Error::at_most(POST, length, "inline bytes", ROCE_MAX_INLINE).and_then(|()| {
            let reason = format_args!("{LIMIT} requests already wait for room");
            (self.waiting.len() < LIMIT)
                .then_some(())
                .ok_or_else(|| Error::refused(POST, libc::ENOMEM, reason))
        });
        match fits {
            Ok(()) => self.waiting.push_back(Waiting {
                request: request.take(None),
                inline: inline.map(|bytes| {
                    let mut copy = [0; ROCE_MAX_INLINE];
                    copy[..length].copy_from_slice(bytes);
                    (copy, length)
                }),
            }),
            Err(error) => self.finish(key, Err(Returned::new(error, request.buffers))),
        }
        key
    }

    /// The key of a request that has failed before it began.
    pub(super) fn refuse(&mut self, error: Error, buffers: Buffers) -> usize {
        self.slots
            .insert(Slot::Done(Err(Returned::new(error, buffers))))
    }

    /// Whether the request has been posted or refused for good. If not, it is as it was.
    fn try_post(&mut self, qp: &mut Qp, request: &mut Request<'_>, inline: Option<&[u8]>) -> bool {
        match qp.post(request.take(inline)) {
            Ok(()) => {}
            Err(rejected) if rejected.is_full() => {
                request.buffers = rejected.into_buffers();
                return false;
            }
            Err(rejected) => self.finish(request.id as usize, Err(rejected.into())),
        }
        true
    }

    /// Posts as many of the waiting requests as there is room for.
    pub(super) fn post_waiting(&mut self, qp: &mut Qp) {
        while let Some(mut next) = self.waiting.pop_front() {
            let inline = next
                .inline
                .as_ref()
                .map(|(bytes, length)| &bytes[..*length]);
            if !self.try_post(qp, &mut next.request, inline) {
                return self.waiting.push_front(next);
            }
            self.chores.add(next.request.slice.map(Chore::LetGo));
        }
    }

    pub(super) fn fail_waiting(&mut self, error: impl Fn() -> Error) {
        while let Some(Waiting { request, .. }) = self.waiting.pop_front() {
            self.chores.add(request.slice.map(Chore::LetGo));
            let failed = Returned::new(error(), request.buffers);
            self.finish(request.id as usize, Err(failed));
        }
    }

    /// Fails those that the card has too, without their buffers. No completion may follow.
    pub(super) fn fail_posted(&mut self, error: impl Fn() -> Error) {
        let is_open = |(key, slot): (usize, &Slot)| (!matches!(slot, Slot::Done(_))).then_some(key);
        for key in self.slots.iter().filter_map(is_open).collect::<Vec<_>>() {
            self.finish(key, Err(Returned::new(error(), Buffers::default())));
        }
    }

    pub(super) fn complete(&mut self, mut completion: Completion) {
        let key = completion.id() as usize;
        if let Some(&(Slot::Awaited(id, _) | Slot::Abandoned(id))) = self.slots.get(key) {
            completion.raw = completion.raw.with_id(id);
        }
        self.finish(key, outcome_of(completion));
    }

    fn finish(&mut self, key: usize, outcome: Outcome) {
        match self.slots.get_mut(key) {
            Some(slot @ Slot::Awaited(..)) => {
                if let Slot::Awaited(_, waker) = mem::replace(slot, Slot::Done(outcome)) {
                    self.chores.add(waker.map(Chore::Wake));
                }
            }
            Some(Slot::Abandoned(_)) => {
                self.slots.remove(key);
                self.abandoned -= 1;
                self.set_aside(outcome);
            }
            _ => self.set_aside(outcome),
        }
    }

    /// Takes the request's outcome, which frees its key. A waker that is replaced goes to `old`.
    pub(super) fn poll(
        &mut self,
        key: usize,
        waker: &Waker,
        old: &mut Option<Waker>,
    ) -> Poll<Outcome> {
        if let Some(Slot::Awaited(_, known)) = self.slots.get_mut(key) {
            if !known.as_ref().is_some_and(|known| known.will_wake(waker)) {
                *old = known.replace(waker.clone());
            }
            return Poll::Pending;
        }
        Poll::Ready(match self.slots.try_remove(key) {
            Some(Slot::Done(outcome)) => outcome,
            _ => {
                let error = Error::invalid("await a request", "its outcome has been taken");
                Err(Returned::new(error, Buffers::default()))
            }
        })
    }

    /// Notes that the request's future has gone.
    pub(super) fn abandon(&mut self, key: usize) {
        if let Some(slot) = self.slots.get_mut(key)
            && let Slot::Awaited(id, waker) = slot
        {
            self.chores.add(waker.take().map(Chore::Wake));
            *slot = Slot::Abandoned(*id);
            self.abandoned += 1;
        } else if let Some(Slot::Done(outcome)) = self.slots.try_remove(key) {
            self.set_aside(outcome);
        }
    }

    pub(super) fn set_aside(&mut self, outcome: Outcome) {
        match self.unclaimed.len() {
            LIMIT => self.surplus.prepend(buffers_of(outcome)),
            _ => self.unclaimed.push_back(outcome),
        }
    }

    /// The next outcome that was set aside, or `None` if no more is on its way.
    pub(super) fn next_unclaimed(&mut self) -> Poll<Option<Outcome>> {
        match self.unclaimed.pop_front() {
            None if self.abandoned > 0 => Poll::Pending,
            next => Poll::Ready(next),
        }
    }

    /// The buffers of every outcome that was never taken.
    pub(super) fn into_buffers(self) -> Buffers {
        let done = self.slots.into_iter().filter_map(|(_, slot)| match slot {
            Slot::Done(outcome) => Some(outcome),
            _ => None,
        });
        let outcomes = self.unclaimed.into_iter().chain(done);
        outcomes.flat_map(buffers_of).chain(self.surplus).collect()
    }
}
