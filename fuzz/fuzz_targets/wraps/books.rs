//! What each completion is checked against.
//!
//! There are two queue pairs and two shared receive queues. The first pair has its own receive
//! queue, and the second uses the basic shared one. An id has its queue's number above its serial.

use qedr_ring::{Completion, QpHandle};
use qedr_ring_rig::cqe::{Cqe, RECEIVE_FLUSHED, SEND_FLUSHED, Type};

use crate::card::{Card, Note};
use crate::ledger::{Ordered, Unordered};

/// The two send queues come first.
pub const RQ: usize = 2;
pub const SRQ: usize = 3;
pub const XRC: usize = 4;
pub const QUEUES: usize = 5;

pub const DEPTH: u32 = 4;
pub const QP_NUMBERS: [u32; 2] = [0xff_0010, 0xff_0020];
pub const XRC_NUMBER: u16 = 9;
/// Its place in [`Card::epochs`], after the pairs.
const XRC_OWNER: u8 = 2;

pub struct Books {
    pub card: &'static Card,
    pub handles: [QpHandle; 2],
    pub muted: [bool; 2],
    pub ordered: [Ordered; 3],
    pub shared: [Unordered; 2],
    pub reports_orphans: bool,
    pub spare: u32,
}

impl Books {
    /// The completion is of an outstanding request, and the CQE in hand bears it out.
    pub fn check(&mut self, completion: Completion) {
        let (cqe, note) = self.card.current();
        let (queue, serial) = ((completion.id() >> 32) as usize, completion.id() as u32);
        let failed = completion.result().is_err();
        let kinds = [
            Type::Requester,
            Type::Requester,
            Type::Rq,
            Type::Srq,
            Type::XrcSrq,
        ];
        assert_eq!(cqe.kind(), kinds[queue]);
        if queue < SRQ {
            self.ordered[queue].complete(serial, failed);
        } else {
            self.shared[queue - SRQ].complete(serial);
            assert_eq!(cqe.echo(), self.shared[queue - SRQ].echo(serial));
        }
        if queue == SRQ && completion.qp_number() == 0 {
            assert!(self.reports_orphans && failed);
            assert!(
                !self.card.is_wanted(note)
                    || note.owner.is_some_and(|pair| self.muted[usize::from(pair)])
            );
            return;
        }
        assert!(!self.card.is_stale(note), "a stale CQE completed a request");
        if queue == XRC {
            assert_eq!(cqe.rq_consumer_or_srq(), XRC_NUMBER);
        } else {
            assert!(!self.muted[queue % 2]);
            assert_eq!(cqe.handle(), self.handles[queue % 2].to_bits());
            assert_eq!(completion.qp_number(), QP_NUMBERS[queue % 2]);
        }
        if queue < RQ {
            let reach = cqe
                .sq_consumer()
                .wrapping_sub(self.ordered[queue].counter(serial));
            assert!(
                (1..=DEPTH).contains(&reach.into()),
                "the card has not got so far"
            );
            assert_eq!(
                failed,
                cqe.status() == SEND_FLUSHED || (reach == 1 && cqe.status() != 0)
            );
        } else if failed {
            assert_ne!(cqe.status(), 0);
        } else {
            assert_eq!((cqe.status(), cqe.length()), (0, completion.length()));
            // The request's place is free by now, so its successor's CQE needs room.
            assert!(self.card.owed() <= self.spare, "the ring could overflow");
        }
    }

    /// The driver's `count` of a queue's requests is right. It shows those that ended in silence.
    pub fn check_outstanding(&mut self, queue: usize, count: u32) {
        match queue {
            // An orphan that is not reported only gives its room back.
            SRQ if !self.reports_orphans => assert!(count <= self.shared[0].len()),
            SRQ.. => assert_eq!(count, self.shared[queue - SRQ].len()),
            _ => {
                let ledger = &mut self.ordered[queue];
                ledger.pass_to(ledger.next - count, self.muted[queue % 2]);
            }
        }
    }

    /// A CQE with the right names in it. The low three bits of `choice` say how far it reaches, or
    /// how old a shared receive it is for. The next two are for a flush or another failure.
    pub fn plausible_cqe(&self, queue: usize, choice: u8) -> Cqe {
        let distance = u32::from(choice & 7);
        let handle = self.handles[queue % 2];
        let counter = |ledger: &Ordered| ledger.counter(ledger.oldest + distance);
        let echo = |ledger: &Unordered| ledger.echo(ledger.next - distance);
        let (cqe, flushed) = match queue {
            XRC => (Cqe::xrc(XRC_NUMBER, echo(&self.shared[1])), RECEIVE_FLUSHED),
            SRQ => (Cqe::shared(handle, echo(&self.shared[0])), RECEIVE_FLUSHED),
            RQ => (
                Cqe::receives_flushed(handle, counter(&self.ordered[RQ])),
                RECEIVE_FLUSHED,
            ),
            _ => (
                Cqe::sent(handle, counter(&self.ordered[queue])),
                SEND_FLUSHED,
            ),
        };
        cqe.with_status([0, flushed, 1, 0][usize::from(choice >> 3 & 3)])
    }

    pub fn write(&self, cqe: Cqe) {
        let owner = match cqe.kind() {
            Type::XrcSrq => (cqe.echo() >> 32 == self.shared[1].echo(0) >> 32).then_some(XRC_OWNER),
            _ => (0..2).find(|&pair| self.handles[usize::from(pair)].to_bits() == cqe.handle()),
        };
        let epoch = owner.map_or(0, |owner| self.card.epochs[usize::from(owner)].get());
        self.card.write(
            cqe,
            Note {
                owner,
                epoch,
                handled: false,
            },
        );
    }
}
