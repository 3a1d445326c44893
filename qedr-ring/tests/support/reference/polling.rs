//! What a completion queue should make of any CQE.

use std::collections::VecDeque;

use qedr_ring::{Arm, QpHandle, SeatId};

use super::lists::{Done, Step};
use super::{Receiving, World, XRC_CQ, XRC_NUMBER};
use crate::bus::Event;
use crate::cqe::{self, Cqe, Type};
use crate::rig::{Cq, Layout};
use crate::wire;

fn bits(key: SeatId) -> u32 {
    QpHandle::new(Some(key), None).to_bits() as u32
}

/// The key by which a CQE names its queue.
fn key_in(cqe: Cqe) -> u32 {
    match cqe.kind() {
        Type::Requester => cqe.handle() as u32,
        Type::Rq | Type::Srq => (cqe.handle() >> 32) as u32,
        Type::XrcSrq => (cqe.echo() >> 32) as u32,
    }
}

struct Waiting {
    cqe: Cqe,
    /// Its queue has been reset since.
    forgotten: bool,
}

/// A completion queue, paired with the list of the CQEs that wait in it.
pub struct Poller<'a, L: Layout> {
    pub cq: Cq<'a, L>,
    /// Its key for the basic shared receive queue.
    pub srq_key: SeatId,
    reports_orphans: bool,
    armed: u8,
    /// CQEs that had been written at the last arm.
    armed_at: u32,
    older_events: u8,
    waiting: VecDeque<Waiting>,
    freed_keys: Vec<u32>,
    consumed: u32,
    bad: u64,
}

impl<'a, L: Layout> Poller<'a, L> {
    pub fn new(mut cq: Cq<'a, L>, srq_key: SeatId, reports_orphans: bool) -> Self {
        if reports_orphans {
            cq.queue.report_orphans();
        }
        Self {
            cq,
            srq_key,
            reports_orphans,
            armed: 0,
            armed_at: 0,
            older_events: 0,
            waiting: VecDeque::new(),
            freed_keys: Vec::new(),
            consumed: 0,
            bad: 0,
        }
    }

    pub fn has_room(&self) -> bool {
        self.waiting.len() < self.cq.queue.depth() as usize
    }

    pub fn write(&mut self, cqe: Cqe) {
        self.cq.write(cqe);
        self.waiting.push_back(Waiting {
            cqe,
            forgotten: false,
        });
    }

    pub fn arm(&mut self, arm: Arm, flag: u8) -> Vec<Event> {
        self.cq.queue.arm(arm);
        if (self.armed, flag) != (wire::ARM_SOLICITED, wire::ARM_SOLICITED) {
            self.older_events = 0;
        } else if self.cq.produced() > self.armed_at {
            self.older_events = self.older_events.saturating_add(1);
        }
        if self.armed != wire::ARM_ANY {
            self.armed = flag;
        }
        self.armed_at = self.cq.produced();
        self.doorbell()
    }

    pub fn event_arrived(&mut self) {
        self.cq.queue.event_arrived();
        if self.older_events > 0 {
            self.older_events -= 1;
        } else if self.cq.produced() > self.armed_at {
            self.armed = 0;
        }
    }

    fn doorbell(&self) -> Vec<Event> {
        assert_eq!(
            self.cq.record.get(),
            wire::cq_word(self.consumed, self.armed)
        );
        wire::cq_doorbell(self.consumed, self.armed)
    }

    /// One doorbell each time more than the `spare` entries are owed, and one at the end.
    fn doorbells_since(&self, before: u32, spare: u32) -> Vec<Event> {
        if self.consumed == before {
            return Vec::new();
        }
        let on_the_way = (before..self.consumed).step_by(spare as usize + 1).skip(1);
        on_the_way
            .flat_map(|consumed| wire::cq_doorbell(consumed, self.armed))
            .chain(self.doorbell())
            .collect()
    }

    fn is_stale(&self, waiting: &Waiting) -> bool {
        waiting.forgotten || self.freed_keys.contains(&key_in(waiting.cqe))
    }

    fn consume(&mut self) -> Cqe {
        self.consumed += 1;
        self.waiting.pop_front().unwrap().cqe
    }
}

enum Verdict {
    Good(Step),
    Unwanted,
    Bad,
}

impl<L: Layout> World<'_, L> {
    /// Polls, compares, and returns the doorbell that the poll should have rung.
    pub(super) fn poll(&mut self, cq: usize, limit: usize) -> Vec<Event> {
        let before = self.pollers[cq].consumed;
        let actual = self.pollers[cq].cq.poll(limit).ok();
        let actual = actual.map(|completions| completions.iter().map(Done::of).collect());
        assert_eq!(actual, self.expected_poll(cq, limit));
        let poller = &self.pollers[cq];
        assert_eq!(poller.cq.queue.bad_cqes(), poller.bad);
        poller.doorbells_since(before, self.spare(cq))
    }

    /// The entries that a completion queue has beyond all that its queues hold.
    fn spare(&self, cq: usize) -> u32 {
        let mut depths = vec![self.basic.list.depth];
        depths.extend((cq == XRC_CQ).then_some(self.xrc.list.depth));
        for qp in &self.qps {
            depths.extend((qp.cqs[0] == cq).then_some(qp.sender.list.depth));
            if let Receiving::Own(own) = &qp.receiving {
                depths.extend((qp.cqs[1] == cq).then_some(own.list.depth));
            }
        }
        let requests = depths.into_iter().sum();
        self.pollers[cq].cq.queue.depth().saturating_sub(requests)
    }

    /// `None` if the poll should report a bad CQE.
    fn expected_poll(&mut self, cq: usize, limit: usize) -> Option<Vec<Done>> {
        let mut completions = Vec::new();
        while completions.len() < limit
            && let Some(front) = self.pollers[cq].waiting.front()
        {
            match self.judge(cq, front.cqe) {
                Verdict::Good(step) => {
                    completions.extend(step.done);
                    if step.is_last {
                        self.pollers[cq].consume();
                    }
                }
                Verdict::Unwanted => completions.extend(self.pass_over(cq)),
                Verdict::Bad if !completions.is_empty() => break,
                Verdict::Bad => {
                    self.pollers[cq].consume();
                    self.pollers[cq].bad += 1;
                    return None;
                }
            }
        }
        self.completions += completions.len();
        Some(completions)
    }

    fn judge(&mut self, cq: usize, cqe: Cqe) -> Verdict {
        if self.pollers[cq].is_stale(&self.pollers[cq].waiting[0]) {
            return Verdict::Unwanted;
        }
        let single = |done: Done| Step {
            done: Some(done),
            is_last: true,
        };
        if cqe.kind() == Type::XrcSrq {
            let is_ours = cq == XRC_CQ && cqe.rq_consumer_or_srq() == XRC_NUMBER;
            return is_ours
                .then(|| self.xrc.redeem(cqe.echo()))
                .flatten()
                .map_or(Verdict::Bad, |id| {
                    Verdict::Good(single(Done {
                        qp_number: cqe.handle() as u32,
                        xrc_srq: Some(XRC_NUMBER),
                        ..Done::received(id, cqe)
                    }))
                });
        }
        let side = usize::from(cqe.kind() != Type::Requester);
        let owner = self
            .qps
            .iter_mut()
            .find(|qp| qp.handle.to_bits() == cqe.handle() && qp.cqs[side] == cq);
        let Some(qp) = owner else {
            return Verdict::Bad;
        };
        let (step, may_be_late) = match (cqe.kind(), &mut qp.sender, &mut qp.receiving) {
            (Type::Requester, sender, _) => (
                sender.list.complete_send(&sender.sq.ring, cqe),
                sender.list.may_get_late_cqes(),
            ),
            (Type::Rq, _, Receiving::Own(own)) => (
                own.list.complete_receive(&own.rq.ring, cqe),
                own.list.may_get_late_cqes(),
            ),
            (Type::Srq, _, Receiving::Shared) => (
                self.basic
                    .redeem(cqe.echo())
                    .map(|id| single(Done::received(id, cqe))),
                false,
            ),
            _ => (None, false),
        };
        match step {
            Some(step) => Verdict::Good(step),
            None if may_be_late => Verdict::Unwanted,
            None => Verdict::Bad,
        }
    }

    fn pass_over(&mut self, cq: usize) -> Option<Done> {
        let cqe = self.pollers[cq].consume();
        let echo = (cqe.kind() == Type::Srq).then_some(cqe.echo())?;
        let id = self.basic.redeem(echo)?;
        self.pollers[cq].reports_orphans.then(|| Done {
            qp_number: 0,
            ..Done::received(id, cqe.with_status(cqe::RECEIVE_FLUSHED))
        })
    }

    /// Marks the CQEs that wait for a queue that has been reset.
    pub(super) fn forget(&mut self, cq: usize, handle: QpHandle, key: SeatId) {
        for Waiting { cqe, forgotten } in &mut self.pollers[cq].waiting {
            *forgotten |= cqe.handle() == handle.to_bits() && key_in(*cqe) == bits(key);
        }
    }

    /// Detaches a queue, and returns the doorbell that this should have rung.
    pub(super) fn detach(&mut self, cq: usize, key: SeatId) -> Vec<Event> {
        self.pollers[cq].cq.queue.detach(key).unwrap();
        self.pollers[cq].freed_keys.push(bits(key));
        self.tidy(cq)
    }

    /// Takes out every stale CQE but the orphans to be reported, and returns the doorbell that says so.
    pub(super) fn tidy(&mut self, cq: usize) -> Vec<Event> {
        let poller = &mut self.pollers[cq];
        let before = poller.consumed;
        for waiting in std::mem::take(&mut poller.waiting) {
            let echo = waiting.cqe.echo();
            let is_orphan = waiting.cqe.kind() == Type::Srq && self.basic.list.holds(echo);
            if !poller.is_stale(&waiting) || (is_orphan && poller.reports_orphans) {
                poller.waiting.push_back(waiting);
                continue;
            }
            poller.consumed += 1;
            if is_orphan {
                self.basic.redeem(echo);
            }
        }
        poller.doorbells_since(before, u32::MAX - 1)
    }
}
