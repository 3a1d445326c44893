//! Workloads that leave the thread which created their queues.
//!
//! In a round the threads post one batch of sends, and poll the batch before it. The card
//! works between rounds while they all wait, so it races with no one and takes no CPU from them.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::{Duration, Instant};
use std::{hint, mem, thread};

use crate::card::{Finished, finish_evenly};
use crate::contenders::{BATCH, Contender, Name, QpSpec, Sends};
use crate::meter::Meter;
use crate::shape::Shape;

/// A thread posts this many sends singly, and then polls as many at once.
const BURST: u32 = 16;

#[derive(Clone, Copy)]
pub struct Role {
    posts: bool,
    polls: bool,
}

impl Role {
    pub const POSTER: Self = Self {
        posts: true,
        polls: false,
    };
    pub const POLLER: Self = Self {
        posts: false,
        polls: true,
    };
    pub const BOTH: Self = Self {
        posts: true,
        polls: true,
    };

    fn play(self, contender: &mut dyn Contender, bursts: u32) {
        for _ in 0..bursts {
            if self.posts {
                contender.post_sends(0..1, BURST, Sends::one(Shape::SEND));
            }
            if self.polls {
                contender.poll(Finished::singly(BURST), BURST);
            }
        }
    }
}

/// A barrier that spins, since a thread that slept would wake after the other's round was over.
struct Meeting {
    threads: usize,
    arrivals: AtomicUsize,
}

impl Meeting {
    /// After this the other thread is surely not running, and may need our CPU.
    const SPIN: Duration = Duration::from_millis(1);
    const PATIENCE: Duration = Duration::from_secs(60);

    fn wait(&self) {
        let all = (self.arrivals.fetch_add(1, AcqRel) + 1).next_multiple_of(self.threads);
        let start = Instant::now();
        while self.arrivals.load(Acquire) < all {
            match start.elapsed() {
                waited if waited < Self::SPIN => hint::spin_loop(),
                waited if waited < Self::PATIENCE => thread::yield_now(),
                _ => panic!("the other thread did not finish its round"),
            }
        }
    }
}

/// Keeps this thread on the `index`th of its CPUs, if it has so many. A row is
/// over before the scheduler would part two threads that began on one CPU.
fn pin(index: usize) {
    const SIZE: usize = size_of::<libc::cpu_set_t>();
    // SAFETY: zeros are an empty set, both sets have the size given, and each number is within one.
    unsafe {
        let (mut allowed, mut chosen) = (mem::zeroed(), mem::zeroed());
        assert_eq!(libc::sched_getaffinity(0, SIZE, &mut allowed), 0);
        let mut cpus =
            (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &allowed));
        if let Some(cpu) = cpus.nth(index) {
            libc::CPU_SET(cpu, &mut chosen);
            assert_eq!(libc::sched_setaffinity(0, SIZE, &chosen), 0);
        }
    }
}

/// Gives `None` if there are several roles, and threads may not share the contender's queues.
pub fn run<M: Meter>(name: Name, roles: &[Role]) -> Option<M> {
    // There are as many posters, and they all take equal shares.
    let pollers = roles.iter().filter(|role| role.polls).count();
    let bursts = M::BATCH / BURST / pollers as u32;
    let mut contenders = match roles.len() {
        1 => vec![name.open()],
        threads => name.open_shared(threads, pollers)?,
    };
    contenders[0].add_qp(QpSpec::new(2 * BATCH));

    let meeting = &Meeting {
        threads: roles.len(),
        arrivals: AtomicUsize::new(0),
    };
    let work = |index: usize, contender: &mut dyn Contender| {
        pin(index);
        let (role, mut meter) = (roles[index], M::default());
        let between_rounds = || {
            meeting.wait();
            if index == 0 {
                finish_evenly(0, M::BATCH, 1);
            }
            meeting.wait();
        };
        Role {
            polls: false,
            ..role
        }
        .play(contender, bursts);
        for _ in 0..M::ROUNDS {
            between_rounds();
            let wait_for_turns = |turns: usize| {
                if M::TAKES_TURNS {
                    (0..turns).for_each(|_| meeting.wait());
                }
            };
            wait_for_turns(index);
            meter.measure(|| role.play(contender, bursts));
            wait_for_turns(roles.len() - 1 - index);
        }
        between_rounds();
        Role {
            posts: false,
            ..role
        }
        .play(contender, bursts);
        meter
    };
    let meter = thread::scope(|scope| {
        let threads: Vec<_> = contenders
            .iter_mut()
            .enumerate()
            .map(|(index, contender)| scope.spawn(move || work(index, &mut **contender)))
            .collect();
        let meters = threads.into_iter().map(|thread| thread.join().unwrap());
        meters.reduce(M::beside)
    });
    contenders[0].poll_empty(1);
    meter
}
