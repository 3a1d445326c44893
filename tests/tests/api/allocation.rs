//! Posting and polling leave the heap alone.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use qedr_os_linux::{Operation, Request};

use crate::fixture::{DEPTH, PATIENCE, SIZE, join, on_card};

thread_local!(static CALLS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        CALLS.set(CALLS.get() + 1);
        // SAFETY: passed on to the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        CALLS.set(CALLS.get() + 1);
        // SAFETY: passed on to the caller.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn posting_polling_and_waiting_allocate_nothing() {
    on_card(|mut host| {
        const BUFFERS: usize = 9;
        let mut srq = host.pd.create_srq(DEPTH, 2).unwrap();
        let (mut near, mut far) = join(
            &host.context,
            host.qp(),
            host.pd.qp(&host.cq).srq(&srq).create().unwrap(),
        );
        let mut pool = host.pd.buffers(BUFFERS, SIZE).unwrap();
        let before = CALLS.get();
        assert!(before > 0, "the count works");

        for round in 0..200 {
            let mut take = || pool.pop().unwrap();
            near.receive(0, take()).unwrap();
            srq.receive(0, [take(), take()]).unwrap();
            srq.receive(0, [take(), take()]).unwrap();
            let mut aborted = near.batch();
            aborted
                .push(Request::new(0, Operation::send(), take()))
                .unwrap();
            let rejected = far.receive(0, aborted.discard()).unwrap_err();

            let mut batch = near.batch();
            batch
                .push(Request::new(0, Operation::send(), rejected.into_buffers()).unsignaled())
                .unwrap();
            batch
                .push(Request::new(0, Operation::send(), [take(), take()]))
                .unwrap();
            batch.publish();
            far.post(Request::inline(0, Operation::send(), b"reply"))
                .unwrap();

            for _ in 0..5 {
                let polled = (round % 2 == 0).then(|| host.cq.poll().unwrap()).flatten();
                let completion = polled.unwrap_or_else(|| host.cq.wait(PATIENCE).unwrap());
                completion.result().unwrap();
                completion
                    .into_buffers()
                    .for_each(|buffer| pool.push(buffer));
            }
            assert_eq!(pool.len(), BUFFERS);
        }
        assert_eq!(CALLS.get(), before);
    });
}
