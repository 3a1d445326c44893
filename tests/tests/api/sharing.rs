//! Shared receive queues, XRC, and threads.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::thread;

use qedr_os_linux::{Access, Buffer, Buffers, Cq, Failure, Operation, Qp, Request, Srq};

use crate::fixture::{DEPTH, Host, PATIENCE, SIZE, join, on_card, on_faulty_card, tags};

/// A connection whose far end receives through `srq`, and completes on `cq`.
fn pair_on(host: &Host, cq: &Cq, srq: &Srq) -> (Qp, Qp) {
    let far = host.pd.qp(cq).srq(srq).create().unwrap();
    join(&host.context, host.qp(), far)
}

#[test]
fn an_srq_completes_out_of_order_on_two_cqs() {
    on_card(|mut host| {
        let mut srq = host.pd.create_srq(DEPTH, 1).unwrap();
        let mut cqs = [(); 2].map(|()| host.context.create_cq(1).unwrap());
        let [mut slow, mut fast] = cqs.each_ref().map(|cq| pair_on(&host, cq, &srq));
        srq.receive(1000, host.tagged(0)).unwrap();
        slow.0.post(host.send(255)).unwrap();
        host.next().result().unwrap();
        // Several laps of the queue pass the receive that waits on the other CQ.
        for tag in 0..200 {
            srq.receive(tag.into(), host.tagged(0)).unwrap();
            fast.0.post(host.send(tag)).unwrap();
            host.next().result().unwrap();
            let completion = cqs[1].wait(PATIENCE).unwrap();
            assert_eq!(
                (completion.id(), tags(completion.into_buffers())),
                (tag.into(), vec![tag])
            );
        }
        let completion = cqs[0].wait(PATIENCE).unwrap();
        assert_eq!(
            (completion.id(), tags(completion.into_buffers())),
            (1000, vec![255])
        );
    });
}

/// Sends each of `tags`, and returns once the card has written the far end's CQEs.
fn deliver(host: &mut Host, near: &mut Qp, tags: Range<u8>) {
    let target = host.pd.expose(1, Access::REMOTE_READ).unwrap();
    for tag in tags {
        near.post(host.send(tag)).unwrap();
        host.next().result().unwrap();
    }
    // Once this is answered, the card has done with the messages before it.
    near.post(Request::new(0, Operation::read(target.remote()), []))
        .unwrap();
    host.next().result().unwrap();
}

#[test]
fn a_dropped_qps_messages_are_not_taken_for_those_of_the_next() {
    on_card(|mut host| {
        let mut srq = host.pd.create_srq(DEPTH, 1).unwrap();
        let mut cq = host.context.create_cq(DEPTH).unwrap();
        (0..4).for_each(|id| srq.receive(id, host.tagged(9)).unwrap());
        let (mut near, mut far) = pair_on(&host, &cq, &srq);
        near.receive(0, host.tagged(0)).unwrap();
        deliver(&mut host, &mut near, 0..3);
        far.post(host.send(7)).unwrap();
        host.next().result().unwrap();
        let number = far.number();
        assert_eq!(cq.wait(PATIENCE).unwrap().qp_number(), number);
        assert_eq!(tags(far.destroy().unwrap()), [7]);

        let (mut near, next) = pair_on(&host, &cq, &srq);
        assert_eq!(next.number(), number);
        deliver(&mut host, &mut near, 3..4);
        let seen = std::iter::from_fn(|| cq.poll().unwrap()).map(|done| {
            let outcome = done.result().map_err(Failure::is_flush);
            (
                done.id(),
                done.qp_number(),
                outcome,
                tags(done.into_buffers()),
            )
        });
        let expected = [
            (1, 0, Err(true), vec![1]),
            (2, 0, Err(true), vec![2]),
            (3, number, Ok(()), vec![3]),
        ];
        assert_eq!(seen.collect::<Vec<_>>(), expected);
    });
}

#[test]
fn a_receive_comes_back_from_a_qp_that_is_dropped_in_mid_message() {
    on_faulty_card("--drop 0.02 --seed 1", |host| {
        const LONG: usize = 16 << 20;
        let mut srq = host.pd.create_srq(1, 1).unwrap();
        let mut cq = host.context.create_cq(DEPTH).unwrap();
        let mut sink = Buffers::from(host.pd.buffer(LONG).unwrap());
        for id in 0..8 {
            let marker = sink.next().unwrap();
            let (address, memory) = (marker.sge().address, File::open("/proc/self/mem").unwrap());
            srq.receive(id, marker).unwrap();
            let (mut near, far) = pair_on(&host, &cq, &srq);
            let mut message = host.pd.buffer(LONG).unwrap();
            message[0] = id as u8 + 1;
            near.post(Request::new(0, Operation::send(), message))
                .unwrap();
            let mut first = [0];
            while first != [id as u8 + 1] {
                thread::yield_now();
                memory.read_exact_at(&mut first, address).unwrap();
            }
            drop(far);
            let done = cq.wait(PATIENCE).unwrap();
            assert_eq!((done.id(), done.qp_number()), (id, 0));
            sink = done.into_buffers();
        }
    });
}

#[test]
fn receives_that_went_with_both_qp_and_cq_are_reclaimed() {
    on_card(|mut host| {
        // More than the queue's own table holds.
        const TAKEN: u8 = 160;
        let mut srq = host.pd.create_srq(DEPTH, 1).unwrap();
        let (mut found, mut expected) = (Vec::new(), 0..TAKEN);
        for (round, first) in (0..TAKEN + 8).step_by(DEPTH as usize).enumerate() {
            let cq = host.context.create_cq(DEPTH).unwrap();
            let (mut near, far) = pair_on(&host, &cq, &srq);
            let sent = first..first + DEPTH as u8;
            (sent.clone()).for_each(|tag| srq.receive(tag.into(), host.tagged(0)).unwrap());
            deliver(&mut host, &mut near, sent);
            match round % 2 {
                0 => drop((cq, far)),
                _ => drop((far, cq)),
            }
            if first + DEPTH as u8 == TAKEN {
                found = srq.reclaim();
            }
        }
        found.sort_unstable_by_key(|(id, _)| *id);
        for ((id, buffers), tag) in found.into_iter().zip(&mut expected) {
            assert_eq!((id, tags(buffers)), (tag.into(), vec![tag]));
        }
        assert!(expected.is_empty());
        assert_eq!(srq.destroy().unwrap().count(), DEPTH as usize);
    });
}

#[test]
fn an_srq_in_use_serves_on_after_its_handle_has_gone() {
    on_card(|mut host| {
        let mut srq = host.pd.create_srq(DEPTH, 1).unwrap();
        let (mut near, _far) = pair_on(&host, &host.cq, &srq);
        srq.receive(0, host.tagged(0)).unwrap();
        assert!(
            srq.destroy()
                .unwrap_err()
                .to_string()
                .contains("1 queue pairs use it")
        );
        near.post(host.send(5).unsignaled()).unwrap();
        assert_eq!(tags(host.next().into_buffers()), [5]);
    });
}

#[test]
fn receives_before_a_panic_reach_the_card() {
    on_card(|mut host| {
        let mut srq = host.pd.create_srq(DEPTH, 1).unwrap();
        let (mut near, _far) = pair_on(&host, &host.cq, &srq);
        let mut pool = vec![host.tagged(0)];
        let mut receives = (1..).map(|id| (id, pool.pop().expect("the pool runs dry")));
        catch_unwind(AssertUnwindSafe(|| srq.receive_all(&mut receives))).unwrap_err();
        near.post(host.send(5).unsignaled()).unwrap();
        assert_eq!(tags(host.next().into_buffers()), [5]);
    });
}

#[test]
fn an_xrc_receiver_is_shared_between_contexts() {
    on_card(|mut host| {
        let (file, mut other) = (tempfile::tempfile().unwrap(), Host::open());
        let [first, second] =
            [&host, &other].map(|each| each.context.open_xrc_domain(&file).unwrap());
        let sender = host.pd.qp(&host.cq).create_xrc_initiator().unwrap();
        let (mut sender, receiver) = join(&host.context, sender, first.create_target().unwrap());
        let _share = second.open_target(receiver.number()).unwrap();
        drop(receiver);

        let mut srq = other
            .pd
            .create_xrc_srq(&second, &other.cq, DEPTH, 1)
            .unwrap();
        srq.receive(0, other.tagged(0)).unwrap();
        srq.receive(0, other.tagged(1)).unwrap();
        sender.post(host.send(6).via_srq(srq.number())).unwrap();
        host.next().result().unwrap();
        let completion = other.next();
        assert_eq!(completion.xrc_srq_number(), Some(srq.number()));
        assert_eq!(tags(completion.into_buffers()), [6]);
        assert_eq!(tags(srq.destroy().unwrap()), [1]);
    });
}

/// Past the wrap of the 16-bit counters.
const WRITES: u64 = 70_000;
const WINDOW: u32 = 256;

/// Numbers each buffer as it comes back, and posts it again.
fn post_all(mut qp: Qp, write: Operation, returns: mpsc::Receiver<Buffer>) -> Qp {
    const RUN: u64 = 5;
    for (id, mut buffer) in (1..=WRITES).zip(returns) {
        buffer.set(&id.to_ne_bytes()).unwrap();
        let request = Request::new(id, write, buffer);
        qp.post(if id % RUN == 0 {
            request
        } else {
            request.unsignaled()
        })
        .unwrap();
    }
    qp
}

#[test]
fn one_thread_posts_while_one_polls_and_one_destroys_qps() {
    on_card(
        |Host {
             context,
             pd,
             mut cq,
         }| {
            let target = pd.expose(SIZE, Access::REMOTE_WRITE).unwrap();
            let write = Operation::write(target.remote());
            let handle = cq.handle();
            let create = || pd.qp(&handle).send_depth(WINDOW).create().unwrap();
            let (near, _far) = join(&context, create(), create());
            let (number, (give_back, returns)) = (near.number(), mpsc::channel());
            pd.buffers(WINDOW as usize, SIZE)
                .unwrap()
                .into_iter()
                .for_each(|buffer| give_back.send(buffer).unwrap());

            let poll_all = |cq: &mut Cq, give_back: mpsc::Sender<Buffer>| {
                let (mut expected, mut of_others) = (1..=WRITES, 0);
                while !expected.is_empty() {
                    let completion = cq.wait(PATIENCE).unwrap();
                    if completion.qp_number() != number {
                        of_others += completion.into_buffers().count();
                        continue;
                    }
                    completion.result().unwrap();
                    for buffer in completion.into_buffers() {
                        assert_eq!(*buffer, expected.next().unwrap().to_ne_bytes());
                        // The poster stops listening after its last request.
                        let _ = give_back.send(buffer);
                    }
                }
                of_others
            };
            let (mut lent, mut destroyed) = (0, 0);
            let polled = thread::scope(|scope| {
                let poster = scope.spawn(|| post_all(near, write, returns));
                let poller = scope.spawn(|| poll_all(&mut cq, give_back));
                while !poller.is_finished() {
                    let (mut qp, _peer) = join(&context, create(), create());
                    qp.post(Request::new(0, write, pd.buffer(SIZE).unwrap()))
                        .unwrap();
                    lent += 1;
                    destroyed += qp.destroy().unwrap().count();
                }
                assert!(poster.join().unwrap().destroy().unwrap().is_empty());
                poller.join().unwrap()
            });
            let left = std::iter::from_fn(|| cq.poll().unwrap())
                .flat_map(|each| each.into_buffers())
                .count();
            assert_eq!(polled + left + destroyed, lent);
        },
    );
}
