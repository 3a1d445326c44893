//! The CQEs that the card writes.

use super::dice::Dice;
use super::{Card, Receiving, World, XRC_CQ, XRC_NUMBER};
use crate::cqe::{self, Cqe};
use crate::rig::Layout;

/// Fills in what a receive's CQE says about its message.
fn describe(cqe: Cqe, dice: &mut Dice<'_>) -> Cqe {
    use cqe::{IMMEDIATE, INVALIDATE, RDMA_WRITE};
    let word = dice.word();
    cqe.with_length(word as u32)
        .with_value((word >> 32) as u32)
        .with_flags(dice.pick(&[0, IMMEDIATE, INVALIDATE, IMMEDIATE | RDMA_WRITE]))
        .with_status(dice.pick(&[0, 0, 0, 0, 0, 0, 2, 0xee]))
}

/// Changes a few bytes, or all. A near miss gets further into the driver than noise does.
fn corrupt(mut cqe: Cqe, dice: &mut Dice<'_>) -> Cqe {
    match dice.below(8) {
        0..3 => {}
        3..5 => cqe.0[dice.below(cqe::SIZE)] ^= 1 << dice.below(8),
        5..7 => (0..3).for_each(|_| cqe.0[dice.below(cqe::SIZE)] = dice.byte()),
        _ => cqe.0.fill_with(|| dice.byte()),
    }
    cqe
}

impl<L: Layout> World<'_, L> {
    /// Writes the CQE that `answer` gives, unless the completion queue is full.
    fn write(
        &mut self,
        mut cq: usize,
        dice: &mut Dice<'_>,
        answer: impl FnOnce(&mut Self, &mut Dice<'_>) -> Option<Cqe>,
    ) {
        let is_broken = self.card == Card::Broken;
        if is_broken && dice.once_in(16) {
            cq = 1 - cq;
        }
        if !self.pollers[cq].has_room() {
            return;
        }
        match (answer(self, dice), is_broken) {
            (Some(cqe), false) => self.pollers[cq].write(cqe),
            (None, false) => {}
            (cqe, true) => {
                let cqe = cqe.unwrap_or_else(|| Cqe::received(self.qps[0].handle));
                self.pollers[cq].write(corrupt(cqe, dice));
            }
        }
    }

    pub(super) fn answer_send(&mut self, qp: usize, dice: &mut Dice<'_>) {
        self.write(self.qps[qp].cqs[0], dice, |world, dice| {
            let qp = &mut world.qps[qp];
            let consumer = qp.sender.list.answer(dice.pick(&[1, 1, 2, 6, 300, 300]))?;
            let status = dice.pick(&[0, 0, 0, 0, 0, cqe::SEND_FLUSHED, 7, 0xee]);
            Some(Cqe::sent(qp.handle, consumer).with_status(status))
        });
    }

    pub(super) fn answer_receive(&mut self, qp: usize, dice: &mut Dice<'_>) {
        let flush = dice.once_in(8);
        for _ in 0..dice.pick(&[1, 1, 1, 4, 16]) {
            self.write(self.qps[qp].cqs[1], dice, |world, dice| {
                let handle = world.qps[qp].handle;
                match &mut world.qps[qp].receiving {
                    Receiving::Own(own) if flush => Some(Cqe::receives_flushed(
                        handle,
                        own.list.answer(1 + dice.below(64))?,
                    )),
                    Receiving::Own(own) => own
                        .list
                        .answer(1)
                        .map(|_| describe(Cqe::received(handle), dice)),
                    Receiving::Shared => {
                        let echo = world.basic.answer(dice.below(256))?;
                        Some(describe(Cqe::shared(handle, echo), dice))
                    }
                }
            });
        }
    }

    pub(super) fn answer_xrc(&mut self, dice: &mut Dice<'_>) {
        self.write(XRC_CQ, dice, |world, dice| {
            let echo = world.xrc.answer(dice.below(256))?;
            Some(describe(Cqe::xrc(XRC_NUMBER, echo), dice))
        });
    }

    pub(super) fn write_late(&mut self, dice: &mut Dice<'_>) {
        if let Some((cq, cqe)) = self.late.pop() {
            self.write(cq, dice, |_, _| Some(cqe));
        }
    }
}
