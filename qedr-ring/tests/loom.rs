//! Every interleaving of the handovers between posting and polling threads.
//! Loom fails a test if two threads touch a slot with nothing to order them.
//!
//! Run with `make loom`.

#![cfg(loom)]

use loom::thread;
use qedr_ring::{BadCqe, PostError, QpHandle, SrqIdentity, SrqShape};
use qedr_ring_rig::cqe::Cqe;
use qedr_ring_rig::rig::{Cq, Rig, Srq};

/// Loom's threads need `'static` data, and its types must be made anew for each interleaving.
fn model(test: fn(&'static Rig)) {
    loom::model(move || test(Box::leak(Box::new(Rig::new()))));
}

fn when_free<T>(mut post: impl FnMut() -> Result<T, PostError>) -> T {
    loop {
        match post() {
            Ok(posted) => return posted,
            Err(error) => assert!(error.is_full(), "{error}"),
        }
        thread::yield_now();
    }
}

/// Writes `cqe` until it is accepted. Nothing orders that after the post, as
/// with a card that makes CQEs up, so the queue alone must keep the slot safe.
fn when_outstanding(cq: &mut Cq<'_>, cqe: Cqe) -> Vec<u64> {
    loop {
        cq.write(cqe);
        match cq.ids() {
            Ok(ids) => return ids,
            Err(fault) => assert_eq!(fault, BadCqe::NotOutstanding),
        }
        thread::yield_now();
    }
}

/// A new completion queue, and a queue pair on it that receives through `srq`.
fn serving(rig: &'static Rig, srq: &mut Srq<'static>) -> (Cq<'static>, QpHandle) {
    let mut cq = rig.cq(1);
    let key = cq.attach_srq(srq);
    let user = cq.srq_user(key);
    (cq, user)
}

fn shared(rig: &'static Rig, depth: u32) -> (Srq<'static>, [(Cq<'static>, QpHandle); 2]) {
    let mut srq = rig.srq(SrqShape::new(depth, 1).unwrap(), SrqIdentity::basic(1));
    let cqs = [(); 2].map(|()| serving(rig, &mut srq));
    (srq, cqs)
}

fn complete_on_a_thread(
    (mut cq, user): (Cq<'static>, QpHandle),
    echo: u64,
) -> thread::JoinHandle<Result<Vec<u64>, BadCqe>> {
    cq.write(Cqe::shared(user, echo));
    thread::spawn(move || cq.ids())
}

#[test]
fn a_send_slot_goes_to_the_poller_and_back() {
    model(|rig| {
        let mut cq = rig.cq(1);
        let mut sq = rig.sender(&mut cq, 1);
        let cqe = Cqe::sent(sq.handle, 1);
        let poller = thread::spawn(move || when_outstanding(&mut cq, cqe));
        sq.send(1).unwrap();
        when_free(|| sq.send(2));
        assert_eq!(poller.join().unwrap(), [1]);
    });
}

#[test]
fn slots_are_reused_while_the_poller_is_partway_through_a_cqe() {
    model(|rig| {
        let mut cq = rig.cq(1);
        let mut sq = rig.sender(&mut cq, 2);
        (1..=2).for_each(|id| sq.send(id).unwrap());
        cq.write(Cqe::sent(sq.handle, 2));
        let poller = thread::spawn(move || cq.ids());
        (3..=4).for_each(|id| when_free(|| sq.send(id)));
        assert_eq!(poller.join().unwrap(), Ok(vec![1, 2]));
    });
}

#[test]
fn a_receive_slot_goes_to_the_poller_and_back() {
    model(|rig| {
        let mut cq = rig.cq(1);
        let mut rq = rig.receiver(&mut cq, 1);
        let cqe = Cqe::received(rq.handle);
        let poller = thread::spawn(move || when_outstanding(&mut cq, cqe));
        rq.stage(9, &[]).unwrap();
        rq.queue.discard();
        rq.post(1, &[]).unwrap();
        when_free(|| rq.post(2, &[]));
        assert_eq!(poller.join().unwrap(), [1]);
    });
}

#[test]
fn a_shared_slot_goes_to_a_poller_and_back() {
    model(|rig| {
        // A twin with the same identity shows what the first echo will be.
        let echo = shared(rig, 1).0.post(0, &[]).unwrap();
        let (mut srq, [(mut cq, user), _]) = shared(rig, 1);
        let poller = thread::spawn(move || when_outstanding(&mut cq, Cqe::shared(user, echo)));
        assert_eq!(srq.post(1, &[]), Ok(echo));
        when_free(|| srq.post(2, &[]));
        assert_eq!(poller.join().unwrap(), [1]);
    });
}

#[test]
fn two_pollers_give_slots_back_while_the_poster_takes_them() {
    model(|rig| {
        let (mut srq, [a, b]) = shared(rig, 2);
        let echoes = [1, 2].map(|id| srq.post(id, &[]).unwrap());
        let pollers = [
            complete_on_a_thread(a, echoes[1]),
            complete_on_a_thread(b, echoes[0]),
        ];
        let posted = srq.post(3, &[]).is_ok();
        assert_eq!(
            pollers.map(|poller| poller.join().unwrap()),
            [Ok(vec![2]), Ok(vec![1])]
        );
        assert_eq!(srq.queue.outstanding(), u32::from(posted));
    });
}

#[test]
fn the_search_for_a_slot_passes_one_that_a_poller_is_reading() {
    model(|rig| {
        let (mut srq, [a, (mut cq, user)]) = shared(rig, 2);
        let slow = srq.post(0, &[]).unwrap();
        // Three more bring the search round to the slow request's slot.
        for id in 1..=3 {
            cq.write(Cqe::shared(user, srq.post(id, &[]).unwrap()));
            assert_eq!(cq.ids(), Ok(vec![id]));
        }
        let poller = complete_on_a_thread(a, slow);
        cq.write(Cqe::shared(user, srq.post(4, &[]).unwrap()));
        assert_eq!(
            (poller.join().unwrap(), cq.ids()),
            (Ok(vec![0]), Ok(vec![4]))
        );
    });
}

#[test]
fn an_echo_on_two_cqs_at_once_completes_on_one() {
    model(|rig| {
        let (mut srq, cqs) = shared(rig, 1);
        let echo = srq.post(1, &[]).unwrap();
        let results = cqs
            .map(|cq| complete_on_a_thread(cq, echo))
            .map(|poller| poller.join().unwrap());
        assert!(results.contains(&Ok(vec![1])) && results.contains(&Err(BadCqe::NotOutstanding)));
        assert_eq!(srq.queue.outstanding(), 0);
    });
}

/// A lone completer takes a cheaper path, and may be on it when a second comes.
#[test]
fn a_second_completer_may_join_while_the_first_is_polling() {
    model(|rig| {
        let mut srq = rig.srq(SrqShape::new(2, 1).unwrap(), SrqIdentity::basic(1));
        let echoes = [1, 2].map(|id| srq.post(id, &[]).unwrap());
        let pollers = echoes.map(|echo| complete_on_a_thread(serving(rig, &mut srq), echo));
        assert_eq!(
            pollers.map(|poller| poller.join().unwrap()),
            [Ok(vec![1]), Ok(vec![2])]
        );
        assert_eq!(srq.queue.outstanding(), 0);
    });
}

/// A completion queue that has exactly `spare` entries which no request can need.
fn cq_with_spare(rig: &'static Rig, spare: u32) -> Cq<'static> {
    let mut cq = rig.cq(1);
    cq.queue.require_depth(127 - spare).unwrap();
    rig.receiver(&mut cq, 128);
    cq
}

/// Replaces `count` requests. The card must have an entry for each as soon as it is posted.
fn refill(rig: &Rig, spare: u32, count: u32, mut post: impl FnMut() -> Result<(), PostError>) {
    for posted in 1..=count {
        when_free(&mut post);
        assert!(posted <= rig.bus.acknowledged() + spare, "the CQ overflows");
    }
}

#[test]
fn a_cq_has_room_for_a_receive_or_a_send_as_soon_as_it_can_be_posted() {
    fn with(rig: &'static Rig, spare: u32, is_send: bool) {
        let mut cq = cq_with_spare(rig, spare);
        let (mut sq, mut rq) = (rig.sender(&mut cq, 2), rig.receiver(&mut cq, 2));
        for id in 1..=2 {
            sq.send(id).and(rq.post(id, &[])).unwrap();
            cq.write(match is_send {
                true => Cqe::sent(sq.handle, id as u16),
                false => Cqe::received(rq.handle),
            });
        }
        let poller = thread::spawn(move || cq.ids());
        let post = || if is_send { sq.send(0) } else { rq.post(0, &[]) };
        refill(rig, spare, 2, post);
        assert_eq!(poller.join().unwrap(), Ok(vec![1, 2]));
    }
    model(|rig| with(rig, 0, false));
    model(|rig| with(rig, 1, false));
    model(|rig| with(rig, 0, true));
    model(|rig| with(rig, 1, true));
}

#[test]
fn a_cq_has_room_for_a_shared_receive_whether_the_last_was_polled_or_orphaned() {
    fn with(rig: &'static Rig, is_destroyed: bool) {
        let mut cq = cq_with_spare(rig, 0);
        let mut srq = rig.srq(SrqShape::new(1, 1).unwrap(), SrqIdentity::basic(1));
        let key = cq.attach_srq(&mut srq);
        let user = cq.srq_user(key);
        cq.write(Cqe::shared(user, srq.post(1, &[]).unwrap()));
        let other = thread::spawn(move || {
            if is_destroyed {
                cq.queue.detach(user.receive().unwrap()).unwrap();
            }
            cq.ids().unwrap().len()
        });
        refill(rig, 0, 1, || srq.post(2, &[]).map(drop));
        assert_eq!(other.join().unwrap(), usize::from(!is_destroyed));
    }
    model(|rig| with(rig, false));
    model(|rig| with(rig, true));
}
