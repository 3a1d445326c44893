//! Every interleaving of a poster with the threads that end its requests. Loom fails
//! a test if two threads touch a loan with nothing to order them.

use loom::thread;

use super::slot::{redeem_sends, slot_at};
use super::*;

/// Lends a request, and returns the id that the queue was given, unless its slot is full.
/// It counts as following an unsignaled one, so its poller looks at the slots before it.
fn lend(ledger: &mut Ledger, id: u64) -> Option<u64> {
    lend_as(ledger, id, true)
}

fn lend_as(ledger: &mut Ledger, id: u64, follows_unsignaled: bool) -> Option<u64> {
    let mut staged = None;
    let stage = |raw_id, _: &[Sge]| {
        staged = Some(raw_id);
        Ok(())
    };
    let _ = ledger.lend(
        id,
        Buffers::default(),
        (Extent::Length, None),
        follows_unsignaled,
        stage,
    );
    staged
}

fn lend_when_free(ledger: &mut Ledger, id: u64) -> u64 {
    loop {
        match lend(ledger, id) {
            Some(raw_id) => return raw_id,
            None => thread::yield_now(),
        }
    }
}

fn finish_send(raw_id: u64) -> u64 {
    // SAFETY: each test ends a request once, while its ledger lives.
    unsafe { redeem_sends(raw_id, &mut Buffers::default()) }.0
}

fn finish_receive(raw_id: u64) -> u64 {
    // SAFETY: as above.
    unsafe { slot_at(raw_id).empty() }.id
}

#[test]
fn slots_are_refilled_while_the_poller_gathers_unsignaled_requests() {
    loom::model(|| {
        let mut ledger = Ledger::ordered(2);
        let [_unsignaled, signaled] = [1, 2].map(|id| lend_when_free(&mut ledger, id));
        let poller = thread::spawn(move || finish_send(signaled));
        let later = [3, 4].map(|id| lend_when_free(&mut ledger, id));
        assert_eq!(poller.join().unwrap(), 2);
        // The poller has not taken either of these for an earlier request.
        assert_eq!(lend(&mut ledger, 5), None);
        assert_eq!(later.map(finish_send), [3, 4]);
    });
}

#[test]
fn a_plain_requests_slot_is_refilled_only_once_the_poller_has_emptied_it() {
    loom::model(|| {
        let mut ledger = Ledger::ordered(1);
        let plain = lend_as(&mut ledger, 1, false).unwrap();
        let poller = thread::spawn(move || finish_send(plain));
        let next = lend_when_free(&mut ledger, 2);
        assert_eq!([poller.join().unwrap(), finish_send(next)], [1, 2]);
    });
}

#[test]
fn a_roll_back_leaves_the_pollers_slot_alone() {
    loom::model(|| {
        let mut ledger = Ledger::ordered(2);
        let published = lend_when_free(&mut ledger, 1);
        ledger.publish();
        let poller = thread::spawn(move || finish_send(published));
        lend_when_free(&mut ledger, 2);
        // SAFETY: the ledger is ordered, and nothing has seen that request.
        drop(unsafe { ledger.roll_back() });
        let next = lend_when_free(&mut ledger, 3);
        assert_eq!([poller.join().unwrap(), finish_send(next)], [1, 3]);
    });
}

#[test]
fn a_shared_queues_loans_come_back_once_each_by_either_way() {
    loom::model(|| {
        let mut ledger = Ledger::new(2, 2);
        let post = |ledger: &mut Ledger, id| {
            ledger.seek();
            lend(ledger, id).unwrap()
        };
        let [polled, orphaned] = [1, 2].map(|id| post(&mut ledger, id));
        let other = thread::spawn(move || {
            // SAFETY: the request is ended once, while its ledger lives.
            unsafe { give_back(orphaned) };
            finish_receive(polled)
        });
        let mut returned = Vec::new();
        // The queue has room again only once a request has ended.
        while returned.is_empty() {
            returned = ledger.take_returned();
            thread::yield_now();
        }
        let next = post(&mut ledger, 3);
        assert_eq!([other.join().unwrap(), finish_receive(next)], [1, 3]);
        returned.extend(ledger.take_returned());
        assert!(returned.iter().map(|(id, _)| *id).eq([2]));
    });
}
