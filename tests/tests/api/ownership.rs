//! Every buffer comes back once, and none while the card has it.

use std::mem;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use qedr_os_linux::{Access, Buffers, Completion, Operation, Remote, Request};

use crate::fixture::{DEPTH, Host, PATIENCE, SIZE, is_mapped, join, on_card, on_faulty_card, tags};

fn ids_and_tags(completions: Vec<Completion>) -> Vec<(u64, Vec<u8>)> {
    completions
        .into_iter()
        .map(|each| (each.id(), tags(each.into_buffers())))
        .collect()
}

#[test]
fn unsignaled_buffers_come_back_with_the_next_completion() {
    on_card(|mut host| {
        let (mut near, _far) = host.pair();
        let target = host.pd.expose(2 * SIZE, Access::REMOTE_WRITE).unwrap();
        let write = Operation::write(target.remote());
        // Five is prime to the depth, so the runs start at every slot.
        for _ in 0..2 * DEPTH {
            near.post(Request::new(1, write, host.tagged(1)).unsignaled())
                .unwrap();
            near.post(Request::inline(2, write, b"no buffer").unsignaled())
                .unwrap();
            near.post(Request::new(3, write, [host.tagged(2), host.tagged(3)]).unsignaled())
                .unwrap();
            near.post(Request::new(4, write, host.tagged(4))).unwrap();
            near.post(Request::new(5, write, host.tagged(5))).unwrap();
            assert_eq!(
                ids_and_tags(host.take(2).0),
                [(4, vec![1, 2, 3, 4]), (5, vec![5])]
            );
        }
        assert!(near.destroy().unwrap().is_empty());
    });
}

#[test]
fn a_failure_brings_back_each_buffer_once() {
    on_card(|mut host| {
        let (mut near, _far) = host.pair();
        let [open, closed] = [Access::REMOTE_WRITE, Access::REMOTE_READ]
            .map(|access| host.pd.expose(SIZE, access).unwrap());
        let mut batch = near.batch();
        for (tag, target) in (1..).zip([&open, &open, &closed, &open, &open]) {
            let request = Request::new(
                tag.into(),
                Operation::write(target.remote()),
                host.tagged(tag),
            );
            batch.push(request.unsignaled()).unwrap();
        }
        batch.publish();
        let (sends, _) = host.take(3);
        let flushed: Vec<_> = sends
            .iter()
            .map(|each| each.result().unwrap_err().is_flush())
            .collect();
        assert_eq!(flushed, [false, true, true]);
        assert_eq!(
            ids_and_tags(sends),
            [(3, vec![1, 2, 3]), (4, vec![4]), (5, vec![5])]
        );
        assert!(near.destroy().unwrap().is_empty());
    });
}

#[test]
fn disconnecting_flushes_both_queues() {
    on_card(|mut host| {
        let (mut near, _far) = host.pair();
        near.post(host.send(1).unsignaled()).unwrap();
        near.post(host.send(2)).unwrap();
        near.receive(3, [host.tagged(3), host.tagged(4)]).unwrap();
        near.disconnect().unwrap();
        let (sends, receives) = host.take(3);
        assert!(
            sends
                .iter()
                .chain(&receives)
                .all(|each| each.result().unwrap_err().is_flush())
        );
        assert_eq!(ids_and_tags(sends), [(1, vec![1]), (2, vec![2])]);
        assert_eq!(ids_and_tags(receives), [(3, vec![3, 4])]);
    });
}

#[test]
fn destroying_returns_what_is_outstanding_and_leaves_no_completion() {
    on_card(|mut host| {
        let (mut near, _far) = host.pair();
        near.receive(0, host.tagged(3)).unwrap();
        near.receive(0, host.tagged(4)).unwrap();
        near.post(host.send(1).unsignaled()).unwrap();
        near.post(host.send(2)).unwrap();
        near.disconnect().unwrap();
        assert_eq!(tags(near.destroy().unwrap()), [1, 2, 3, 4]);
        assert!(host.cq.poll().unwrap().is_none());
    });
}

#[test]
fn a_batch_reaches_the_card_only_when_it_is_published() {
    on_card(|mut host| {
        let (mut near, mut far) = host.pair();
        let mut receives = far.receive_batch();
        receives.push(7, host.tagged(7)).unwrap();
        assert_eq!(tags(receives.discard()), [7]);
        far.receive(8, host.tagged(8)).unwrap();

        let endings: [fn(qedr_os_linux::SendBatch<'_>); 3] = [
            |batch| assert_eq!(tags(batch.discard()), [1, 2]),
            |batch| drop(batch),
            |batch| mem::forget(batch),
        ];
        for end in endings {
            let mut batch = near.batch();
            batch.push(host.send(1).unsignaled()).unwrap();
            batch.push(host.send(2)).unwrap();
            end(batch);
        }
        near.post(host.send(3)).unwrap();
        let (sends, receives) = host.take(2);
        assert_eq!(ids_and_tags(sends), [(3, vec![3])]);
        assert_eq!(ids_and_tags(receives), [(8, vec![3])]);
    });
}

#[test]
fn a_rejected_request_leaves_the_batch_and_the_buffers_whole() {
    on_card(|host| {
        let (mut near, _far) = host.pair();
        let mut batch = near.batch();
        batch.push(host.send(0)).unwrap();
        let five: Buffers = (1..=5).map(|tag| host.tagged(tag)).collect();
        let rejected = batch
            .push(Request::new(0, Operation::send(), five))
            .unwrap_err();
        assert_eq!(
            rejected.to_string(),
            "cannot post a request: 5 SGEs exceed the limit of 4"
        );
        assert_eq!(tags(rejected.into_buffers()), [1, 2, 3, 4, 5]);

        (1..DEPTH as u8).for_each(|tag| batch.push(host.send(tag)).unwrap());
        let rejected = batch.push(host.send(99)).unwrap_err();
        assert!(rejected.is_full());
        assert_eq!(
            rejected.to_string(),
            "cannot post a request: the queue already holds its 8 requests"
        );
        assert_eq!(tags(rejected.into_buffers()), [99]);
        assert!(tags(batch.discard()).into_iter().eq(0..DEPTH as u8));
    });
}

#[test]
fn dropping_a_qp_frees_its_buffers_and_forgetting_it_does_not() {
    on_card(|mut host| {
        let (mut near, mut forgotten) = host.pair();
        let (mut dropped, other) = (host.qp(), Host::open());
        let (kept, freed) = (host.tagged(0), host.tagged(0));
        let (kept_at, freed_at) = (kept.sge().address, freed.sge().address);
        dropped.receive(0, freed).unwrap();
        drop(dropped);
        assert!(!is_mapped(freed_at));

        forgotten.receive(0, kept).unwrap();
        mem::forget(forgotten);
        let bystanders: Vec<_> = (0..DEPTH).map(|_| other.tagged(1)).collect();
        near.post(host.send(2).unsignaled()).unwrap();
        let mut completion = host.next();
        let buffer = completion.take_buffer().unwrap();
        assert_eq!(
            (buffer.sge().address, &buffer[..]),
            (kept_at, &[2; SIZE][..])
        );
        assert!(bystanders.iter().all(|buffer| **buffer == [1; SIZE]));
    });
}

#[test]
fn a_forgotten_receiver_keeps_its_memory_when_all_else_is_dropped() {
    on_card(|mut sender| {
        let receiver = Host::open();
        let (mut near, mut far) = join(&sender.context, sender.qp(), receiver.qp());
        let buffer = receiver.tagged(0);
        let address = buffer.sge().address;
        far.receive(0, buffer).unwrap();
        mem::forget(far);
        drop(receiver);

        near.post(sender.send(9)).unwrap();
        sender.next().result().unwrap();
        let mut found = [0; SIZE];
        std::fs::File::open("/proc/self/mem")
            .unwrap()
            .read_exact_at(&mut found, address)
            .unwrap();
        assert_eq!(found, [9; SIZE]);
    });
}

#[test]
fn objects_may_be_dropped_parents_first() {
    on_card(|_| {
        let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        let before = descriptors();
        let Host { context, pd, cq } = Host::open();
        let domain = context.create_xrc_domain().unwrap();
        let (mut basic, mut xrc) = (
            pd.create_srq(1, 1).unwrap(),
            pd.create_xrc_srq(&domain, &cq, 1, 1).unwrap(),
        );
        let (qp, receiver) = (
            pd.qp(&cq).srq(&basic).create().unwrap(),
            domain.create_target().unwrap(),
        );
        let [first, second] = [&mut basic, &mut xrc].map(|srq| {
            let buffer = pd.buffer(SIZE).unwrap();
            let address = buffer.sge().address;
            srq.receive(0, buffer).unwrap();
            address
        });
        drop((context, pd, cq, domain, basic));
        assert!(is_mapped(first), "a queue pair still draws on that buffer");
        drop((qp, receiver, xrc));
        assert!(!is_mapped(first) && !is_mapped(second));
        assert_eq!(descriptors(), before);
    });
}

#[test]
fn a_buffer_of_another_domain_fails_and_comes_back() {
    on_card(|mut host| {
        let (mut near, _far) = host.pair();
        near.post(Host::open().send(4)).unwrap();
        let completion = host.next();
        assert_eq!(
            completion.result().unwrap_err().to_string(),
            "the request failed with LOCAL_PROTECTION"
        );
        assert_eq!(tags(completion.into_buffers()), [4]);
    });
}

#[test]
fn a_buffers_own_key_does_not_open_it_to_a_peer() {
    on_card(|mut host| {
        let ((mut near, _far), held) = (host.pair(), host.tagged(1));
        let forged = Remote {
            address: held.sge().address,
            key: held.sge().key,
        };
        near.post(Request::inline(0, Operation::write(forged), &[2; SIZE]))
            .unwrap();
        assert_eq!(
            host.next().result().unwrap_err().to_string(),
            "the request failed with REMOTE_ACCESS"
        );
        assert_eq!(*held, [1; SIZE]);
    });
}

#[test]
fn a_long_list_is_dropped_without_recursion() {
    on_card(|host| {
        let list: Buffers = host.pd.buffers(200_000, 1).unwrap().into_iter().collect();
        let witness = host.tagged(0);
        let address = witness.sge().address;
        drop(list.chain([witness]).collect::<Buffers>());
        assert!(!is_mapped(address));
    });
}

#[test]
fn damaged_cqes_neither_lose_nor_repeat_a_buffer() {
    on_faulty_card("--corrupt-cqe 0.3 --seed 1", |mut host| {
        let (mut returned, mut bad) = (Vec::new(), 0);
        for round in 0..30 {
            let (mut near, mut far) = host.pair();
            let mut pool = host.pd.buffers(2 * DEPTH as usize, SIZE).unwrap();
            let posted: Vec<_> = pool.iter().map(|buffer| buffer.sge().address).collect();
            while let (Some(sink), Some(source)) = (pool.pop(), pool.pop()) {
                far.receive(0, sink).unwrap();
                near.post(Request::new(0, Operation::send(), source))
                    .unwrap();
            }
            // No completion is certain to come, so this takes those that do.
            loop {
                match host.cq.wait(std::time::Duration::from_millis(20)) {
                    Ok(completion) => returned.extend(completion.into_buffers()),
                    Err(error) if error.operation() == "poll the CQ" => bad += 1,
                    Err(_) => break,
                }
            }
            returned.extend(near.destroy().unwrap().chain(far.destroy().unwrap()));
            assert!(returned.iter().all(|buffer| buffer.len() <= SIZE));
            let mut addresses: Vec<_> = returned
                .drain(..)
                .map(|buffer| buffer.sge().address)
                .collect();
            addresses.sort_unstable();
            assert_eq!(addresses, posted, "round {round}");
        }
        assert!(bad > 0, "no damage was noticed");
    });
}

#[test]
fn a_write_with_an_immediate_leaves_its_receive_empty() {
    on_card(|mut host| {
        let (mut near, mut far) = host.pair();
        let target = host.pd.expose(SIZE, Access::REMOTE_WRITE).unwrap();
        far.receive(0, host.tagged(1)).unwrap();
        let write = Operation::write_with_immediate(target.remote(), 7);
        near.post(Request::inline(0, write, b"elsewhere").unsignaled())
            .unwrap();
        let mut completion = host.next();
        assert_eq!((completion.immediate(), completion.length()), (Some(7), 9));
        assert_eq!(completion.take_buffer().unwrap().len(), 0);
    });
}

#[test]
fn a_batch_is_appended_in_order_and_keeps_to_its_limit() {
    on_card(|mut host| {
        let (mut near, _far) = host.pair();
        let target = host.pd.expose(SIZE, Access::REMOTE_WRITE).unwrap();
        let write = Operation::write(target.remote());
        let mut requests = near.batch();
        for tag in 1..=5 {
            let request = Request::new(tag.into(), write, host.tagged(tag));
            let request = if tag == 2 {
                request.unsignaled()
            } else {
                request
            };
            requests.push(request).unwrap();
        }
        requests.publish();
        let (mut batch, start) = (Vec::new(), Instant::now());
        while batch.len() < 4 {
            assert!(start.elapsed() < PATIENCE, "only {batch:?} came");
            assert_eq!(host.cq.poll_batch(0, &mut batch), Ok(0));
            let before = batch.len();
            let count = host.cq.poll_batch(3, &mut batch).unwrap();
            assert!(count <= 3 && batch.len() == before + count);
        }
        assert_eq!(host.cq.poll_batch(usize::MAX, &mut batch), Ok(0));
        let expected = [(1, vec![1]), (3, vec![2, 3]), (4, vec![4]), (5, vec![5])];
        assert_eq!(ids_and_tags(batch), expected);
    });
}
