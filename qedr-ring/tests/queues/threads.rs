//! One thread posts while another plays the card and polls.

use std::sync::mpsc::{RecvError, Sender, channel};
use std::thread;

use qedr_ring::{PostError, SrqIdentity, SrqShape};

use crate::SGE;
use crate::support::cqe::Cqe;
use crate::support::rig::Rig;

const REQUESTS: u64 = 30_000;
const DEPTH: u32 = 24;

/// Posts until there is room, and then gives the card the CQE to write.
fn post_when_free(
    card: &Sender<Cqe>,
    is_polling: impl Fn() -> bool,
    mut post: impl FnMut() -> Result<Cqe, PostError>,
) {
    loop {
        match post() {
            Ok(cqe) => return card.send(cqe).unwrap(),
            Err(error) => assert!(error.is_full() && is_polling(), "{error}"),
        }
        thread::yield_now();
    }
}

/// Only the queues tell the poster that a slot is free again.
#[test]
fn every_request_completes_once_and_in_order() {
    let rig = Rig::new();
    let mut cq = rig.cq(1);
    let (mut sq, mut rq) = (rig.sender(&mut cq, DEPTH), rig.receiver(&mut cq, DEPTH));
    let mut srq = rig.srq(SrqShape::new(DEPTH, 1).unwrap(), SrqIdentity::basic(1));
    let srq_key = cq.attach_srq(&mut srq);
    let user = cq.srq_user(srq_key);
    let bus = &rig.bus;

    thread::scope(|scope| {
        let (card, cqes) = channel();
        let poller = scope.spawn(move || {
            for id in 0..3 * REQUESTS {
                cq.write(cqes.recv()?);
                assert_eq!(cq.ids(), Ok(vec![id]));
                bus.events();
            }
            Ok::<_, RecvError>(())
        });
        let is_polling = || !poller.is_finished();
        for count in 1..=REQUESTS {
            let id = 3 * (count - 1);
            post_when_free(&card, is_polling, || {
                sq.send(id).map(|()| Cqe::sent(sq.handle, count as u16))
            });
            post_when_free(&card, is_polling, || {
                rq.post(id + 1, &[SGE]).map(|()| Cqe::received(rq.handle))
            });
            post_when_free(&card, is_polling, || {
                srq.post(id + 2, &[SGE]).map(|echo| Cqe::shared(user, echo))
            });
        }
        poller.join().unwrap().unwrap();
    });
    assert_eq!(
        [
            sq.queue.outstanding(),
            rq.queue.outstanding(),
            srq.queue.outstanding()
        ],
        [0; 3]
    );
}
