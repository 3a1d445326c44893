//! Work queues paired with their lists. Each method acts on both, and compares them.

use qedr_ring::{
    Dpm, Opcode, PostError, Protocol, QpHandle, SendShape, Sge, Simd, SrqIdentity, SrqShape,
};

use super::dice::Dice;
use super::lists::{Request, SharedList, WorkList};
use crate::bus::Event;
use crate::rig::{Cq, Layout, Rig, Rq, Sq, Srq};
use crate::wire::{self, Kind, Work};

const MAX_SGES: usize = 4;
const LEGACY_LIMIT: u32 = 8192;
const ENHANCED_LIMIT: u32 = 200;

/// Depths that are and are not powers of two, and that fill one page or several.
pub fn depth(dice: &mut Dice<'_>) -> u32 {
    dice.pick(&[8, 1, 2, 3, 17, 64, 65, 128, 150, 256])
}

/// `expected` is `None` for a request that no queue of this kind would ever take.
fn assert_outcome(actual: Result<(), PostError>, expected: Option<Result<(), PostError>>) {
    match expected {
        Some(expected) => assert_eq!(actual, expected),
        None => assert!(actual.is_err_and(|error| !error.is_full()), "{actual:?}"),
    }
}

pub struct Sender<'a, L: Layout> {
    pub sq: Sq<'a, L>,
    pub list: WorkList,
    protocol: Protocol,
    signal_all: bool,
    legacy: bool,
    /// Whether every packet asks for an acknowledgement, if enhanced DPM applies.
    enhanced: Option<bool>,
    /// The newest request that was accepted.
    last: Work,
}

impl<'a, L: Layout> Sender<'a, L> {
    pub fn new(
        rig: &'a Rig<L>,
        cq: &mut Cq<'a, L>,
        handle: QpHandle,
        protocol: Protocol,
        dice: &mut Dice<'_>,
    ) -> Self {
        let (depth, sges, inline) = (depth(dice), dice.pick(&[1, 3, 4]), dice.pick(&[0, 40, 128]));
        let (signal_all, legacy) = (dice.once_in(4), dice.once_in(2));
        let enhanced = dice.pick(&[None, Some(false), Some(true)]);
        let shape = SendShape::new(protocol, depth, sges, inline).unwrap();
        let sq = rig.sq(cq, handle, shape, |config| {
            static SIMD: std::sync::LazyLock<Simd> = std::sync::LazyLock::new(Simd::detect);
            config.signal_all = signal_all;
            config.simd = dice.pick(&[*SIMD, Simd::NONE]);
            config.dpm = if legacy {
                Dpm::OFF.with_legacy(LEGACY_LIMIT)
            } else {
                Dpm::OFF
            };
            if let Some(always_acknowledge) = enhanced {
                config.dpm = config.dpm.with_enhanced(ENHANCED_LIMIT, always_acknowledge);
            }
        });
        Self {
            sq,
            list: WorkList::new(depth),
            protocol,
            signal_all,
            legacy,
            enhanced: enhanced.filter(|_| protocol == Protocol::Roce),
            last: Work::default(),
        }
    }

    fn is_valid(&self, work: &Work) -> bool {
        let is_iwarp = self.protocol == Protocol::Iwarp;
        let payload_is_valid = match (&work.inline, work.kind) {
            (Some(_), Kind::Read | Kind::CompareSwap | Kind::FetchAdd) => false,
            (Some(bytes), _) => bytes.len() <= if is_iwarp { 128 } else { 256 },
            (None, kind) if kind.is_atomic() => matches!(work.sges[..], [Sge { length: 8.., .. }]),
            (None, _) => work.sges.len() <= MAX_SGES && work.length() <= 1 << 31,
        };
        payload_is_valid && !(is_iwarp && work.kind.has_immediate())
    }

    pub fn stage(&mut self, mut work: Work) {
        let actual = self.sq.stage(&work);
        work.signaled |= self.signal_all;
        let expected = self.is_valid(&work).then(|| {
            let request = Request {
                id: work.id,
                wqe: work.wqe(self.list.end().1),
                opcode: match work.kind {
                    Kind::Send | Kind::SendImmediate | Kind::SendInvalidate => Opcode::Send,
                    Kind::Write | Kind::WriteImmediate => Opcode::Write,
                    Kind::Read => Opcode::Read,
                    Kind::CompareSwap => Opcode::CompareSwap,
                    Kind::FetchAdd => Opcode::FetchAdd,
                },
                length: work.length() as u32,
                signaled: work.signaled,
                ..Request::default()
            };
            self.list.stage(&self.sq.ring, request)
        });
        assert_outcome(actual, expected);
        if actual.is_ok() {
            self.last = work;
        }
    }

    /// Returns the doorbell that it should have rung.
    pub fn publish(&mut self) -> Vec<Event> {
        self.sq.queue.publish();
        let Some(producer) = self.list.publish(&self.sq.ring) else {
            return Vec::new();
        };
        let alone = self.list.requests.len() == 1;
        let within = |limit: u32| alone && self.last.length() <= limit.into();
        match (&self.last.inline, self.enhanced) {
            (Some(_), Some(always_acknowledge)) if within(ENHANCED_LIMIT) => {
                self.last.enhanced_burst(producer, always_acknowledge)
            }
            (None, _) if self.legacy && within(LEGACY_LIMIT) => {
                wire::legacy_burst(producer, &self.list.requests[0].wqe)
            }
            _ => wire::sq_doorbell(producer),
        }
    }

    pub fn discard(&mut self) {
        self.sq.queue.discard();
        self.list.discard();
    }

    pub fn check(&self) {
        assert_eq!(
            self.sq.queue.outstanding() as usize,
            self.list.requests.len()
        );
        let word = wire::queue_word(wire::SQ_ICID, self.list.published as u16);
        assert_eq!(self.sq.record.get(), word.into());
    }
}

pub struct Receiver<'a, L: Layout> {
    pub rq: Rq<'a, L>,
    pub list: WorkList,
    pub protocol: Protocol,
}

impl<L: Layout> Receiver<'_, L> {
    pub fn stage(&mut self, id: u64, sges: &[Sge]) {
        let is_valid = sges.len() <= MAX_SGES && sges.iter().all(|sge| sge.key < 1 << 26);
        let expected = is_valid.then(|| {
            let request = Request {
                id,
                wqe: wire::receive_wqe(sges),
                ..Request::default()
            };
            self.list.stage(&self.rq.ring, request)
        });
        assert_outcome(self.rq.stage(id, sges), expected);
    }

    /// Returns the doorbells that it should have rung.
    pub fn publish(&mut self) -> Vec<Event> {
        self.rq.queue.publish();
        match self.list.publish(&self.rq.ring) {
            None => Vec::new(),
            Some(producer) if self.protocol == Protocol::Iwarp => {
                wire::iwarp_rq_doorbells(producer)
            }
            Some(producer) => wire::rq_doorbell(producer),
        }
    }

    pub fn discard(&mut self) {
        self.rq.queue.discard();
        self.list.discard();
    }

    pub fn check(&self) {
        assert_eq!(
            self.rq.queue.outstanding() as usize,
            self.list.requests.len()
        );
        let word = wire::queue_word(wire::RQ_ICID, self.list.published as u16);
        assert_eq!(self.rq.record.get(), word.into());
    }
}

pub struct Shared<'a, L: Layout> {
    pub srq: Srq<'a, L>,
    pub list: SharedList,
}

impl<'a, L: Layout> Shared<'a, L> {
    pub fn new(rig: &'a Rig<L>, identity: SrqIdentity, dice: &mut Dice<'_>) -> Self {
        let shape = SrqShape::new(depth(dice), dice.pick(&[1, 2, 4])).unwrap();
        Self {
            srq: rig.srq(shape, identity),
            list: SharedList::new(shape.depth()),
        }
    }

    pub fn stage(&mut self, id: u64, sges: &[Sge]) {
        let room = || self.list.room(&self.srq.ring, &wire::srq_wqe(0, sges));
        let (expected, start) = ((sges.len() <= MAX_SGES).then(room), self.srq.head);
        let actual = self.srq.stage(id, sges);
        assert_outcome(actual.map(drop), expected);
        if let Ok(echo) = actual {
            self.list.push(Request {
                id,
                start,
                wqe: wire::srq_wqe(echo, sges),
                ..Request::default()
            });
        }
    }

    pub fn publish(&mut self) {
        self.srq.queue.publish();
        self.list.published = self.srq.head;
        assert_eq!(
            self.srq.producers(),
            [self.srq.head as u32, self.list.count]
        );
    }

    pub fn answer(&mut self, choice: usize) -> Option<u64> {
        self.list.answer(&self.srq.ring, choice)
    }

    pub fn redeem(&mut self, echo: u64) -> Option<u64> {
        self.list.redeem(&self.srq.ring, echo)
    }

    pub fn check(&self) {
        assert_eq!(
            self.srq.queue.outstanding() as usize,
            self.list.requests.len()
        );
    }
}
