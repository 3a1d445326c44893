//! The raw layer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use qedr_os_linux::raw::{self, CqOptions, Options, QpKind, Receiver, Sender};
use qedr_os_linux::{Operation, Request};

use crate::fixture::{DEPTH, PATIENCE, on_card};

/// Until then the first poller frees slots without atomic operations.
#[test]
fn an_srq_joins_a_second_cq_only_after_a_poll_of_the_first() {
    on_card(|host| {
        // SAFETY: it is used only to make new queues.
        let context = unsafe { host.context.raw() };
        let pd = host.pd.handle();
        let srq = raw::Srq::create(context, pd, DEPTH, 1, None, Options::default()).unwrap();
        let [first, second] = [(); 2].map(|()| {
            raw::Cq::create(context, DEPTH, CqOptions::default(), Options::default()).unwrap()
        });
        let qp_on = |cq: &Arc<raw::Cq>| {
            let kind = QpKind::Reliable {
                pd,
                sender: Sender {
                    cq,
                    depth: DEPTH,
                    sges: 1,
                    inline: 0,
                    signal_all: false,
                },
                receiver: Receiver::Shared { cq, srq: &srq },
            };
            raw::Qp::create(context, kind, Options::default()).unwrap()
        };

        let (mut near, far) = (host.qp(), qp_on(&first));
        let route = host.context.route(None).unwrap();
        near.connect(&route, &route.endpoint(far.number())).unwrap();
        route.connect_raw(&far, &near.endpoint(&route)).unwrap();
        // SAFETY: the queue is used in place, and the request has no buffer.
        unsafe { srq.queue().post(7, &[]) }.unwrap();
        let empty = Request::new(0, Operation::send(), []);
        near.post(empty).unwrap();
        let start = Instant::now();
        while first.is_empty() {
            assert!(start.elapsed() < PATIENCE);
            thread::yield_now();
        }

        let joined = AtomicBool::new(false);
        thread::scope(|scope| {
            let polled = first.poll(1, |completion| {
                assert_eq!(completion.id(), 7);
                scope.spawn(|| {
                    let _qp = qp_on(&second);
                    joined.store(true, SeqCst);
                });
                // This only gives a wrong order the time to show.
                thread::sleep(Duration::from_millis(200));
                assert!(!joined.load(SeqCst));
            });
            assert_eq!(polled, Ok(1));
        });
        assert!(joined.load(SeqCst));
    });
}
