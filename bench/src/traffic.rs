//! Runs a workload. Each round posts a batch, has the card finish it, and polls it.

use std::cell::RefCell;

use fastrand::Rng;
use qedr_ring::hsi::RequesterStatus;
use qedr_ring::hsi::limits::MAX_SGES;

use crate::card::{Finished, card, finish_evenly};
use crate::contenders::{BATCH, Contender, MAX_LIST, Name, QpSpec, Receives, Sends};
use crate::meter::Meter;
use crate::shape::{MAX_RANDOM_PIECE, Shape};
use crate::threads::{self, Role};

/// The most completions in one poll, where a row does not choose.
const AT_ONCE: u32 = MAX_LIST / 2;
const SEED: u64 = 0x1077;

#[derive(Clone, Copy)]
pub enum Traffic {
    /// Lists on one queue pair. Each CQE finishes `per_cqe` requests.
    Sends {
        sends: Sends,
        per_cqe: u32,
        half: Half,
    },
    /// One send on each of a batch of idle queue pairs, out of this many.
    IdleQps { qps: u32, shape: Shape, half: Half },
    /// Random requests, in lists of this length.
    Mix { list: u32, half: Half },
    Receives {
        receives: Receives,
        shared: bool,
        half: Half,
    },
    /// Polling a batch of sends that one CQE flushes.
    Flushes,
    /// Polling an empty CQ.
    Nothing,
    /// See [`Contender::serve`].
    Server,
    /// A thread for each role, on queues that another thread created.
    Threads(&'static [Role]),
}

/// Which half of a round is measured.
#[derive(Clone, Copy, PartialEq)]
pub enum Half {
    Post,
    /// Polling, with up to this many completions at once.
    Poll(u32),
}

impl Traffic {
    /// Gives `None` if the contender's interface forbids this traffic.
    pub fn run<M: Meter>(self, name: Name) -> Option<M> {
        Some(match self {
            Self::Sends {
                sends,
                per_cqe,
                half,
            } => lists(&mut *name.open(), sends, per_cqe, half),
            Self::IdleQps { qps, shape, half } => idle_qps(&mut *name.open(), qps, shape, half),
            Self::Mix { list, half } => mix(&mut *name.open(), list, half),
            Self::Receives {
                receives,
                shared,
                half,
            } => receive(&mut *name.open(), receives, shared, half),
            Self::Flushes => flushes(&mut *name.open()),
            Self::Nothing => nothing(&mut *name.open()),
            Self::Server => server(&mut *name.open()),
            Self::Threads(roles) => threads::run(name, roles)?,
        })
    }
}

/// Runs the rounds of a row. `finish` has the card finish a round.
pub fn rounds<M: Meter>(
    contender: &mut dyn Contender,
    half: Half,
    mut post: impl FnMut(&mut dyn Contender, usize),
    mut finish: impl FnMut(usize) -> Finished,
) -> M {
    let mut meter = M::default();
    for round in 0..M::ROUNDS {
        if let Half::Poll(at_once) = half {
            post(contender, round);
            let finished = finish(round);
            meter.measure(|| contender.poll(finished, at_once));
        } else {
            meter.measure(|| post(contender, round));
            contender.poll(finish(round), AT_ONCE);
        }
    }
    // With no completion left over, the contender gave exactly as many as the row claims.
    contender.poll_empty(1);
    meter
}

fn lists<M: Meter>(contender: &mut dyn Contender, sends: Sends, per_cqe: u32, half: Half) -> M {
    contender.add_qp(QpSpec::fitting(BATCH, sends.shape));
    let lists = M::BATCH / sends.list;
    let completions = if sends.shape.signaled {
        M::BATCH
    } else {
        lists
    };
    rounds(
        contender,
        half,
        |contender, _| contender.post_sends(0..1, lists, sends),
        |_| Finished {
            completions,
            ..finish_evenly(0, M::BATCH, per_cqe)
        },
    )
}

fn idle_qps<M: Meter>(contender: &mut dyn Contender, qps: u32, shape: Shape, half: Half) -> M {
    // Any odd stride visits each once, in an order that the prefetcher cannot follow.
    const STRIDE: usize = 167;
    (0..qps).for_each(|_| contender.add_qp(QpSpec::fitting(8, shape)));
    let batch = M::BATCH as usize;
    let first = |round: usize| round * batch % qps as usize;
    let post = |contender: &mut dyn Contender, round: usize| {
        contender.post_sends(first(round)..first(round) + batch, 1, Sends::one(shape))
    };
    rounds(contender, half, post, |round| {
        for step in 0..batch {
            finish_evenly(first(round) + step * STRIDE % batch, 1, 1);
        }
        Finished::singly(M::BATCH)
    })
}

/// Every round draws new requests, so there is no pattern for the branch predictor to learn.
fn mix<M: Meter>(contender: &mut dyn Contender, list: u32, half: Half) -> M {
    contender.add_qp(QpSpec {
        sges: MAX_SGES as u32,
        inline: MAX_SGES as u32 * u32::from(MAX_RANDOM_PIECE),
        ..QpSpec::new(BATCH)
    });
    let draw = |rng: &mut Rng| {
        let mut shapes: Vec<Shape> = (0..M::BATCH).map(|_| Shape::random(rng)).collect();
        shapes[M::BATCH as usize - 1].signaled = true;
        shapes
    };
    let mut rng = Rng::with_seed(SEED);
    let shapes = RefCell::new(draw(&mut rng));
    rounds(
        contender,
        half,
        |contender, _| contender.post_mix(&shapes.borrow(), list),
        |_| finish_mix(&shapes.replace(draw(&mut rng)), &mut rng),
    )
}

/// One signaled request in four gets no CQE of its own, and is finished by the next.
fn finish_mix(shapes: &[Shape], rng: &mut Rng) -> Finished {
    let (mut finished, mut done) = (Finished::singly(0), 0);
    for (_, posted) in shapes.iter().zip(1..).filter(|(shape, _)| shape.signaled) {
        finished.completions += 1;
        if rng.u8(..4) != 0 || posted as usize == shapes.len() {
            card().finish_sends(0, posted - done, RequesterStatus::OK);
            finished.cqes += 1;
            done = posted;
        }
    }
    finished
}

fn receive<M: Meter>(
    contender: &mut dyn Contender,
    receives: Receives,
    shared: bool,
    half: Half,
) -> M {
    contender.add_qp(QpSpec {
        sges: receives.sges,
        shared,
        ..QpSpec::new(BATCH)
    });
    rounds(
        contender,
        half,
        |contender, _| contender.post_receives(M::BATCH / receives.list, receives),
        |_| {
            (0..M::BATCH).for_each(|_| card().finish_receive(0, shared.then_some(receives.sges)));
            Finished::singly(M::BATCH)
        },
    )
}

fn flushes<M: Meter>(contender: &mut dyn Contender) -> M {
    contender.add_qp(QpSpec::new(BATCH));
    rounds(
        contender,
        Half::Poll(AT_ONCE),
        |contender, _| contender.post_sends(0..1, M::BATCH, Sends::one(Shape::SEND)),
        |_| {
            card().finish_sends(0, M::BATCH, RequesterStatus::FLUSHED);
            Finished {
                completions: M::BATCH,
                cqes: 1,
                flushed: true,
            }
        },
    )
}

fn nothing<M: Meter>(contender: &mut dyn Contender) -> M {
    let mut meter = M::default();
    (0..M::ROUNDS).for_each(|_| meter.measure(|| contender.poll_empty(M::BATCH)));
    meter
}

fn server<M: Meter>(contender: &mut dyn Contender) -> M {
    contender.add_qp(QpSpec::fitting(BATCH, Shape::HEADER_AND_BODY));
    contender.post_receives(M::BATCH, Receives { list: 1, sges: 1 });
    let mut meter = M::default();
    for _ in 0..M::ROUNDS {
        (0..M::BATCH).for_each(|_| card().finish_receive(0, None));
        meter.measure(|| contender.serve(M::BATCH));
        contender.poll(finish_evenly(0, M::BATCH, M::BATCH), AT_ONCE);
    }
    contender.poll_empty(1);
    meter
}
