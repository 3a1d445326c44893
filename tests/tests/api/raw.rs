//! The raw layer.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use qedr_os_linux::raw::{
    self, CqOptions, Mapping, Options, QpKind, Receiver, RingMemory, RingPurpose, RingSource,
    Sender,
};
use qedr_os_linux::{Operation, Protocol, Request};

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

/// Each ring that has not been freed holds a clone.
struct CountedRings(Arc<()>);

impl RingSource for CountedRings {
    fn allocate(&self, length: usize, _: RingPurpose) -> std::io::Result<RingMemory> {
        let mapping = Mapping::anonymous(length)?;
        // SAFETY: the mapping is new, and goes with its owner.
        Ok(unsafe { RingMemory::new(mapping.start(), length, (mapping, self.0.clone())) })
    }
}

static KERNEL_REFUSES: AtomicBool = AtomicBool::new(false);

/// The device, or a file that takes no command.
struct Unreliable([File; 2]);

impl AsFd for Unreliable {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0[usize::from(KERNEL_REFUSES.load(SeqCst))].as_fd()
    }
}

#[test]
fn rings_outlast_a_destroy_that_the_kernel_refuses() {
    on_card(|_| {
        let open = |path| File::options().read(true).write(true).open(path).unwrap();
        let device = Unreliable(["/dev/infiniband/uverbs0", "/dev/null"].map(open));
        // SAFETY: it is a qedr device whenever a command succeeds.
        let (context, _) =
            unsafe { raw::Context::open(device, "".into(), Protocol::Roce) }.unwrap();
        let (pd, rings) = (context.allocate_pd().unwrap(), CountedRings(Arc::default()));
        let mut options = Options::default();
        options.rings = &rings;
        for (refuses, kept) in [(false, 0), (true, 5)] {
            let owned = raw::Cq::create(&context, DEPTH, CqOptions::default(), options).unwrap();
            let cq = &owned;
            let srq = raw::Srq::create(&context, pd, DEPTH, 1, None, options).unwrap();
            let (depth, sges) = (DEPTH, 1);
            let kind = QpKind::Reliable {
                pd,
                sender: Sender {
                    cq,
                    depth,
                    sges,
                    inline: 0,
                    signal_all: false,
                },
                receiver: Receiver::Own { cq, depth, sges },
            };
            let qp = raw::Qp::create(&context, kind, options).unwrap();
            KERNEL_REFUSES.store(refuses, SeqCst);
            assert_eq!(qp.destroy().is_err(), refuses);
            drop((qp, srq, owned));
            assert_eq!(Arc::strong_count(&rings.0) - 1, kept);
        }
    });
}

/// Has `membarrier(2)` fail on the calling thread, as a sandbox might.
fn bar_membarrier() {
    let step = |code: u32, jf, k| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(
            libc::BPF_JMP | libc::BPF_JEQ,
            1,
            libc::SYS_membarrier as u32,
        ),
        step(
            libc::BPF_RET,
            0,
            libc::SECCOMP_RET_ERRNO | libc::EPERM as u32,
        ),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    // SAFETY: the filter outlives the calls.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(
            libc::prctl(
                libc::PR_SET_SECCOMP,
                libc::SECCOMP_MODE_FILTER,
                &raw const filter
            ),
            0
        );
    }
}

#[test]
fn without_membarrier_an_owned_cq_still_changes_over() {
    on_card(|mut host| {
        let (mut near, mut far) = host.pair();
        let buffer = host.tagged(0);
        far.receive(1, buffer).unwrap();
        near.post(host.send(2)).unwrap();
        while host.next().id() != 2 {}
        thread::scope(|scope| {
            let (context, pd, old) = (&host.context, &host.pd, host.cq.handle());
            scope.spawn(move || {
                bar_membarrier();
                pd.qp(&old).create().unwrap().destroy().unwrap();
                let new = context.create_cq(DEPTH).unwrap();
                pd.qp(&new).create().unwrap().destroy().unwrap();
            });
        });
        far.receive(3, host.tagged(0)).unwrap();
        near.post(host.send(4)).unwrap();
        while host.next().id() != 4 {}
    });
}
