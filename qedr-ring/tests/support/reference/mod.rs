//! The queues run side by side with a reference made of lists.
//!
//! A string of bytes chooses what the program and the card do. After each action
//! the two must agree on results, WQEs, doorbells, records and counts.

mod card;
mod dice;
mod lists;
mod polling;
mod posting;

use qedr_ring::{Arm, Protocol, QpHandle, QpState, ReceiveShape, SrqIdentity};

use self::dice::Dice;
use self::lists::WorkList;
use self::polling::Poller;
use self::posting::{Receiver, Sender, Shared};
use super::bus::Event;
use super::cqe::{self, Cqe};
use super::rig::{Contiguous, Layout, QP_NUMBER, Rig, Scattered};
use super::wire::{self, Work};

const MAX_QPS: usize = 4;
const XRC_CQ: usize = 0;
const XRC_NUMBER: u16 = 0x1234;

/// What the card's CQEs are like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Card {
    /// True, though some come after their queue pair has gone.
    Sound,
    /// Many are corrupted, or are any bytes at all.
    Broken,
}

/// What a run came to.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    pub completions: usize,
    pub bad_cqes: u64,
    pub digest: u64,
}

/// Plays `script`, and panics if the queues and the reference disagree. Before
/// it, `age` requests pass through each queue, to bring their counters near a wrap.
pub fn play(script: &[u8], card: Card, age: usize) -> Summary {
    let mut dice = Dice(script);
    if dice.once_in(2) {
        World::new(&Rig::<Scattered>::with_layout(), card, &mut dice).play(age, dice)
    } else {
        World::new(&Rig::<Contiguous>::with_layout(), card, &mut dice).play(age, dice)
    }
}

enum Receiving<'a, L: Layout> {
    Own(Box<Receiver<'a, L>>),
    Shared,
}

struct Qp<'a, L: Layout> {
    handle: QpHandle,
    /// Which completion queues serve its sends and its receives.
    cqs: [usize; 2],
    sender: Sender<'a, L>,
    receiving: Receiving<'a, L>,
}

struct World<'a, L: Layout> {
    rig: &'a Rig<L>,
    card: Card,
    protocol: Protocol,
    pollers: [Poller<'a, L>; 2],
    /// Never empty between actions.
    qps: Vec<Qp<'a, L>>,
    /// CQEs that the card has yet to write for destroyed queue pairs, and where.
    late: Vec<(usize, Cqe)>,
    basic: Shared<'a, L>,
    xrc: Shared<'a, L>,
    last_id: u64,
    completions: usize,
}

impl<'a, L: Layout> World<'a, L> {
    fn new(rig: &'a Rig<L>, card: Card, dice: &mut Dice<'_>) -> Self {
        let mut basic = Shared::new(rig, SrqIdentity::basic(1), dice);
        let mut pollers = [1, 2].map(|pages| {
            let mut cq = rig.cq(pages);
            let key = cq.attach_srq(&mut basic.srq);
            Poller::new(cq, key, dice.once_in(2))
        });
        let cq = &mut pollers[XRC_CQ].cq;
        let key = cq.reserve();
        let mut xrc = Shared::new(rig, SrqIdentity::xrc(key, XRC_NUMBER), dice);
        cq.queue.attach_srq(key, xrc.srq.queue.completer()).unwrap();
        let protocol = if dice.once_in(4) {
            Protocol::Iwarp
        } else {
            Protocol::Roce
        };
        let mut world = Self {
            rig,
            card,
            protocol,
            pollers,
            qps: Vec::new(),
            late: Vec::new(),
            basic,
            xrc,
            last_id: 0,
            completions: 0,
        };
        world.create(false, dice);
        world.create(true, dice);
        world
    }

    fn play(mut self, age: usize, mut dice: Dice<'_>) -> Summary {
        self.age(age);
        self.completions = 0;
        while !dice.0.is_empty() {
            let expected = self.act(&mut dice);
            self.check(&expected);
        }
        let bad_cqes = self
            .pollers
            .iter()
            .map(|poller| poller.cq.queue.bad_cqes())
            .sum();
        Summary {
            completions: self.completions,
            bad_cqes,
            digest: self.rig.bus.digest(),
        }
    }

    /// With no bytes to draw on, every request and CQE is the plainest there is.
    fn age(&mut self, requests: usize) {
        let dice = &mut Dice(&[]);
        for _ in 0..requests {
            let mut expected = self.send(0, dice);
            for qp in 0..self.qps.len() {
                expected.extend(self.receive(qp, dice));
                self.answer_receive(qp, dice);
            }
            self.answer_send(0, dice);
            expected.extend([0, 1].map(|cq| self.poll(cq, usize::MAX)).concat());
            self.check(&expected);
        }
    }

    fn check(&self, doorbells: &[Event]) {
        assert_eq!(self.rig.bus.doorbells(), doorbells);
        for qp in &self.qps {
            qp.sender.check();
            if let Receiving::Own(own) = &qp.receiving {
                own.check();
            }
        }
        self.basic.check();
        self.xrc.check();
    }

    /// Does one thing, and returns the doorbells that it should have rung.
    fn act(&mut self, dice: &mut Dice<'_>) -> Vec<Event> {
        let (action, qp) = (dice.below(128), dice.below(self.qps.len()));
        let cq = self.qps[qp].cqs[action % 2];
        match action {
            0..24 => return self.send(qp, dice),
            24..40 => return self.receive(qp, dice),
            40..68 => return self.poll(cq, dice.pick(&[usize::MAX, 1, 2, 5, 16, 0])),
            68..88 => self.answer_send(qp, dice),
            88..108 => self.answer_receive(qp, dice),
            108..112 => Self::post_shared(&mut self.xrc, &mut self.last_id, dice),
            112..118 => self.answer_xrc(dice),
            118..120 => self.write_late(dice),
            120..122 => return self.arm(cq, dice),
            122..124 => self.create(dice.once_in(2), dice),
            124 => return self.reset(qp),
            125 => return self.destroy(qp, dice),
            _ => self.pollers[cq].event_arrived(),
        }
        Vec::new()
    }

    fn create(&mut self, uses_srq: bool, dice: &mut Dice<'_>) {
        if self.qps.len() == MAX_QPS {
            return;
        }
        let (rig, protocol, cqs) = (self.rig, self.protocol, [dice.below(2), dice.below(2)]);
        let [send, receive] = cqs.map(|cq| Some(self.pollers[cq].cq.reserve()));
        let handle = QpHandle::new(send, receive);
        let sender = Sender::new(rig, &mut self.pollers[cqs[0]].cq, handle, protocol, dice);
        let Poller { cq, srq_key, .. } = &mut self.pollers[cqs[1]];
        let receiving = if uses_srq {
            cq.queue
                .attach_srq_user(handle, QP_NUMBER, *srq_key)
                .unwrap();
            Receiving::Shared
        } else {
            let shape = ReceiveShape::new(posting::depth(dice), dice.pick(&[1, 2, 4])).unwrap();
            let (rq, list) = (
                rig.rq(cq, handle, shape, protocol),
                WorkList::new(shape.depth()),
            );
            Receiving::Own(Box::new(Receiver { rq, list, protocol }))
        };
        self.qps.push(Qp {
            handle,
            cqs,
            sender,
            receiving,
        });
    }

    fn destroy(&mut self, index: usize, dice: &mut Dice<'_>) -> Vec<Event> {
        let Qp {
            handle,
            cqs,
            sender,
            receiving,
        } = self.qps.remove(index);
        let flush = Cqe::sent(handle, sender.list.published as u16).with_status(cqe::SEND_FLUSHED);
        self.late.push((cqs[0], flush));
        let mut expected = self.detach(cqs[0], sender.sq.key());
        let key = handle.receive().unwrap();
        match receiving {
            Receiving::Own(_) => self.late.push((cqs[1], Cqe::received(handle))),
            Receiving::Shared => {
                let taken = self.basic.answer(0);
                self.late
                    .extend(taken.map(|echo| (cqs[1], Cqe::shared(handle, echo))));
            }
        }
        expected.extend(self.detach(cqs[1], key));
        if self.qps.is_empty() {
            self.create(false, dice);
        }
        expected
    }

    fn reset(&mut self, index: usize) -> Vec<Event> {
        let Qp { handle, cqs, .. } = self.qps[index];
        let keys = [handle.send(), handle.receive()].map(Option::unwrap);
        let mut expected = Vec::new();
        for (cq, key, is_send) in [(cqs[0], keys[0], true), (cqs[1], keys[1], false)] {
            let (qp, queue) = (&mut self.qps[index], &mut self.pollers[cq].cq.queue);
            let list = match &mut qp.receiving {
                _ if is_send => {
                    qp.sender.sq.queue.reset(queue, key).unwrap();
                    qp.sender.sq.queue.set_state(QpState::ReadyToSend);
                    Some(&mut qp.sender.list)
                }
                Receiving::Own(own) => {
                    own.rq.queue.reset(queue, key).unwrap();
                    own.rq.queue.set_state(QpState::Init);
                    Some(&mut own.list)
                }
                Receiving::Shared => {
                    queue.discard_pending(key).unwrap();
                    None
                }
            };
            match list {
                // iWARP firmware keeps its place, and so its queues keep their requests.
                Some(_) if self.protocol == Protocol::Iwarp => continue,
                Some(list) => list.reset(),
                None => {}
            }
            self.forget(cq, handle, key);
            expected.extend(self.tidy(cq));
        }
        expected
    }

    /// The ids of the next few requests, now and then enough to fill a ring.
    fn batch(last_id: &mut u64, dice: &mut Dice<'_>) -> std::ops::RangeInclusive<u64> {
        let first = *last_id + 1;
        *last_id += dice.pick(&[1, 1, 1, 1, 1, 2, 3, 7, 20, 70]);
        first..=*last_id
    }

    fn send(&mut self, qp: usize, dice: &mut Dice<'_>) -> Vec<Event> {
        let (sender, work) = (&mut self.qps[qp].sender, dice.work());
        for id in Self::batch(&mut self.last_id, dice) {
            let signaled = work.signaled != id.is_multiple_of(5);
            sender.stage(Work {
                id,
                signaled,
                ..work.clone()
            });
        }
        match dice.below(8) {
            0..6 => return sender.publish(),
            6 => sender.discard(),
            _ => {}
        }
        Vec::new()
    }

    fn receive(&mut self, qp: usize, dice: &mut Dice<'_>) -> Vec<Event> {
        let Receiving::Own(own) = &mut self.qps[qp].receiving else {
            Self::post_shared(&mut self.basic, &mut self.last_id, dice);
            return Vec::new();
        };
        let sges = dice.sges();
        Self::batch(&mut self.last_id, dice).for_each(|id| own.stage(id, &sges));
        match dice.below(8) {
            0..6 => return own.publish(),
            6 => own.discard(),
            _ => {}
        }
        Vec::new()
    }

    fn post_shared(shared: &mut Shared<'a, L>, last_id: &mut u64, dice: &mut Dice<'_>) {
        let sges = dice.sges();
        Self::batch(last_id, dice).for_each(|id| shared.stage(id, &sges));
        if !dice.once_in(4) {
            shared.publish();
        }
    }

    fn arm(&mut self, cq: usize, dice: &mut Dice<'_>) -> Vec<Event> {
        let (arm, flag) = dice.pick(&[
            (Arm::Any, wire::ARM_ANY),
            (Arm::Solicited, wire::ARM_SOLICITED),
        ]);
        self.pollers[cq].arm(arm, flag)
    }
}
