//! Shared receive queues, XRC, and threads.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::thread;

use qedr_os_linux::{Access, Buffer, Cq, Operation, Qp, Request, Srq};

use crate::fixture::{DEPTH, Host, PATIENCE, SIZE, join, on_card, tags};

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

#[test]
fn receives_that_went_with_their_qps_come_back_with_the_srq() {
    on_card(|mut host| {
        // More than the queue's own table holds.
        const LOST: u8 = 160;
        let (mut srq, unpolled) = (
            host.pd.create_srq(DEPTH, 1).unwrap(),
            host.context.create_cq(DEPTH).unwrap(),
        );
        let target = host.pd.expose(1, Access::READ).unwrap();
        for first in (0..LOST).step_by(DEPTH as usize) {
            let (mut near, _far) = pair_on(&host, &unpolled, &srq);
            for tag in first..first + DEPTH as u8 {
                srq.receive(0, host.tagged(0)).unwrap();
                near.post(host.send(tag)).unwrap();
            }
            host.take(DEPTH as usize);
            // Once this is answered, the card has written the CQEs of the messages before it.
            near.post(Request::new(0, Operation::read(target.remote()), []))
                .unwrap();
            host.next().result().unwrap();
        }
        srq.receive(0, host.tagged(LOST)).unwrap();
        let mut found = tags(srq.destroy().unwrap());
        found.sort_unstable();
        assert!(found.into_iter().eq(0..=LOST));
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
        let sender = host.pd.qp(&host.cq).create_xrc_sender().unwrap();
        let (mut sender, receiver) = join(&host.context, sender, first.create_receiver().unwrap());
        let _share = second.open_receiver(receiver.number()).unwrap();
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
            let target = pd.expose(SIZE, Access::WRITE).unwrap();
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
