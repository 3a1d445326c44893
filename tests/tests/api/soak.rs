//! Threads post, poll, arm, create and destroy on shared queues that have exactly the depth
//! that is needed. `programs/soak.c` is its twin for the provider, and `make soak` the long form.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, RwLock};
use std::thread;
use std::time::Duration;

use qedr_os_linux::{Arm, Buffer, Completion, Cq, CqHandle, Operation, Qp, Request, Srq};
use qedr_tests::soak_settings;
use rustix::event::{PollFd, PollFlags, poll};

use crate::fixture::{Host, PATIENCE, on_card};

const WORKERS: u32 = 4;
const SEND_DEPTH: u32 = 8;
const RECEIVE_DEPTH: u32 = 24;
const SRQ_DEPTH: u32 = 47;
const LONG_MESSAGE: usize = 1 << 18;
/// More than the queues hold, so that only they hold a worker back.
const BUFFERS: usize = 400;
/// The id of every shared receive. Other requests carry their queue pair's serial number.
const SHARED: u64 = u64::MAX;

struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005) + 1;
        (self.0 >> 33) % limit
    }

    fn nap(&mut self, most_micros: u64) {
        thread::sleep(Duration::from_micros(self.below(most_micros)));
    }
}

#[derive(Debug, Default)]
struct Counts {
    completions: AtomicU32,
    orphans: AtomicU32,
    qps: AtomicU32,
}

struct Soak {
    host: Host,
    send_cq: CqHandle,
    srq: Mutex<Srq>,
    pool: Mutex<Vec<Buffer>>,
    /// The serial that each number stands for. A poll and its checks hold the lock.
    owners: RwLock<HashMap<u32, u32>>,
    counts: Counts,
    workers_stop: AtomicBool,
    pollers_stop: AtomicBool,
}

impl Soak {
    fn buffer(&self, length: usize) -> Buffer {
        let mut buffer = self.pool.lock().unwrap().pop().expect("buffers are lost");
        buffer.set_len(length).unwrap();
        buffer
    }

    fn keep(&self, buffers: impl Iterator<Item = Buffer>) {
        self.pool.lock().unwrap().extend(buffers);
    }

    fn account(&self, done: Completion, serial: Option<u32>) {
        self.counts.completions.fetch_add(1, Relaxed);
        if done.qp_number() == 0 {
            assert!(done.id() == SHARED && done.result().unwrap_err().is_flush());
            self.counts.orphans.fetch_add(1, Relaxed);
        } else {
            done.result().unwrap();
            assert!(done.id() == SHARED || Some(done.id()) == serial.map(u64::from));
            assert!(!done.opcode().is_receive() || done.immediate() == serial);
        }
        match done.id() {
            SHARED => (self
                .srq
                .lock()
                .unwrap()
                .receive(SHARED, done.into_buffers()))
            .unwrap(),
            _ => self.keep(done.into_buffers()),
        }
    }

    fn poll_until_stopped(&self, mut cq: Cq, mut dice: Dice) {
        loop {
            let stops = self.pollers_stop.load(Relaxed);
            let owners = self.owners.read().unwrap();
            let mut polled = cq.poll_or_arm(Arm::Any).unwrap();
            if polled.is_none() && dice.below(2) == 0 {
                polled = cq.poll_or_arm(Arm::Solicited).unwrap();
            }
            let serial = (polled.as_ref()).and_then(|done| owners.get(&done.qp_number()).copied());
            drop(owners);
            match polled {
                Some(done) => self.account(done, serial),
                None if stops => return,
                None => {
                    let patience = PATIENCE.try_into().unwrap();
                    let woken = poll(&mut [PollFd::new(&cq, PollFlags::IN)], Some(&patience));
                    assert_eq!(woken, Ok(1), "an event was lost");
                    // Time for the queue to fill.
                    if dice.below(4) == 0 {
                        dice.nap(5000);
                    }
                }
            }
        }
    }

    /// A queue pair that is connected to itself, and its serial number.
    fn looped(&self, receive_cq: &CqHandle, shares: bool) -> (Qp, u32) {
        let builder = self.host.pd.qp(&self.send_cq).receive_cq(receive_cq);
        let builder = builder.send_depth(SEND_DEPTH).receive_depth(RECEIVE_DEPTH);
        let mut qp = match shares {
            true => builder.srq(&self.srq.lock().unwrap()).create().unwrap(),
            false => builder.create().unwrap(),
        };
        let serial = self.counts.qps.fetch_add(1, Relaxed);
        self.owners.write().unwrap().insert(qp.number(), serial);
        let route = self.host.context.route(None).unwrap();
        qp.connect(&route, &qp.endpoint(&route)).unwrap();
        (qp, serial)
    }

    fn fill(&self, (qp, serial): &mut (Qp, u32), dice: &mut Dice) {
        let (id, send) = ((*serial).into(), Operation::send_with_immediate(*serial));
        let refusal =
            std::iter::repeat_with(|| qp.receive(id, self.buffer(0))).find_map(Result::err);
        self.keep(refusal.unwrap().into_buffers());
        let mut length = || if dice.below(64) == 0 { LONG_MESSAGE } else { 8 };
        let refusal =
            std::iter::repeat_with(|| qp.post(Request::new(id, send, self.buffer(length()))))
                .find_map(Result::err)
                .unwrap();
        assert!(refusal.is_full());
        self.keep(refusal.into_buffers());
    }

    fn work(&self, receive_cq: &CqHandle, mut dice: Dice) {
        while !self.workers_stop.load(Relaxed) {
            let mut qps = [false, true].map(|shares| self.looped(receive_cq, shares));
            for _ in 0..=dice.below(64) {
                dice.nap(100);
                qps.iter_mut().for_each(|qp| self.fill(qp, &mut dice));
            }
            for (qp, _) in qps {
                self.keep(qp.destroy().unwrap());
            }
        }
    }
}

#[test]
fn nothing_is_lost_or_misplaced() {
    on_card(|host| {
        let (seconds, seed) = soak_settings();
        let dice = |thread: u64| Dice(seed << 8 | thread);
        let receives = WORKERS / 2 * RECEIVE_DEPTH + SRQ_DEPTH;
        let cqs = [receives, receives, WORKERS * 2 * SEND_DEPTH]
            .map(|depth| host.context.create_cq(depth).unwrap());
        assert_eq!(cqs[0].depth(), receives);
        let handles = cqs.each_ref().map(Cq::handle);
        let mut pool = host.pd.buffers(BUFFERS, LONG_MESSAGE).unwrap();
        let mut srq = host.pd.create_srq(SRQ_DEPTH, 1).unwrap();
        let shared = pool.drain(..SRQ_DEPTH as usize);
        (srq.receive_all(&mut shared.map(|buffer| (SHARED, buffer)))).unwrap();
        let soak = Soak {
            host,
            send_cq: handles[2].clone(),
            srq: srq.into(),
            pool: pool.into(),
            owners: RwLock::default(),
            counts: Counts::default(),
            workers_stop: false.into(),
            pollers_stop: false.into(),
        };

        // The other threads would run on after one has failed.
        std::panic::set_hook(Box::new(|panic| {
            eprintln!("{panic}");
            std::process::exit(1);
        }));
        thread::scope(|scope| {
            let (soak, handles) = (&soak, &handles);
            let pollers: Vec<_> = ((0..).zip(cqs))
                .map(|(index, cq)| scope.spawn(move || soak.poll_until_stopped(cq, dice(index))))
                .collect();
            let work =
                move |index: u32| soak.work(&handles[index as usize % 2], dice((8 + index).into()));
            let workers: Vec<_> = (0..WORKERS)
                .map(|index| scope.spawn(move || work(index)))
                .collect();
            let overflow = soak.host.context.wait_event(Duration::from_secs(seconds));
            assert!(overflow.is_err(), "{overflow:?}");
            soak.workers_stop.store(true, Relaxed);
            workers
                .into_iter()
                .for_each(|worker| worker.join().unwrap());

            // Only an event can wake a poller for these last messages.
            soak.pollers_stop.store(true, Relaxed);
            for (index, poller) in pollers.into_iter().enumerate() {
                let mut last = soak.looped(&handles[index % 2], false);
                soak.fill(&mut last, &mut dice(0));
                poller.join().unwrap();
                soak.keep(last.0.destroy().unwrap());
            }
        });

        let mut srq = soak.srq.into_inner().unwrap();
        let refusal = srq.receive(SHARED, []).unwrap_err();
        assert!(refusal.is_full(), "the SRQ has all its receives");
        let back = soak.pool.into_inner().unwrap().len() + srq.destroy().unwrap().count();
        assert_eq!(back, BUFFERS);
        assert!(soak.host.context.poll_event().unwrap().is_none());
        println!("{:?}", soak.counts);
    });
}
