//! The raw queues of the Rust API, on one thread.
//!
//! Addresses, keys and lengths pass through `black_box`, so that the compiler
//! cannot check or build the WQEs ahead of time.

use std::hint::black_box;
use std::ops::Range;
use std::sync::Arc;

use qedr_os_linux::raw::{
    self, CqOptions, Options, QpKind, Receiver, SendQueue, Sender, Threading,
};
use qedr_os_linux::{Context, Device};
use qedr_ring::{Operation, Payload, Remote, SendRequest, Sge};
use qedr_uverbs_abi::{ModifyQp, qp_attr, qp_state};

use super::{CQ_DEPTH, Contender, QpSpec, Sends};
use crate::card::MESSAGE_SIZE;

pub(super) static PAYLOAD: [u8; 256] = [0; 256];
pub(super) const REMOTE: Remote = Remote {
    address: 0x1000,
    key: 0x100,
};
const SGE: Sge = Sge {
    address: 0x2000,
    length: MESSAGE_SIZE,
    key: 0x100,
};

pub struct Native {
    qps: Vec<raw::Qp>,
    srq: Option<Arc<raw::Srq>>,
    cq: Arc<raw::Cq>,
    context: Context,
}

fn options() -> Options<'static> {
    let mut options = Options::default();
    // SAFETY: the benchmark has one thread.
    options.threading = unsafe { Threading::single() };
    options
}

impl Native {
    pub fn open() -> Self {
        let context = Device::find(None).and_then(|device| device.open()).unwrap();
        // SAFETY: it is used only to make new queues.
        let cq = raw::Cq::create(
            unsafe { context.raw() },
            CQ_DEPTH,
            CqOptions::default(),
            options(),
        )
        .unwrap();
        Self {
            qps: Vec::new(),
            srq: None,
            cq,
            context,
        }
    }

    /// A program's call names its operation and its kind of payload, so each gets a loop of its own.
    #[inline(always)]
    fn post_lists<'a>(
        &mut self,
        qps: Range<usize>,
        lists: u32,
        list: u32,
        request: impl Fn(u64) -> SendRequest<'a>,
    ) {
        for qp in &mut self.qps[qps] {
            // SAFETY: the queue is only used in place.
            let queue: &mut SendQueue = unsafe { qp.queues_mut() }.0.unwrap();
            for _ in 0..lists {
                for left in (0..list).rev() {
                    // SAFETY: this card touches no buffer.
                    unsafe { queue.stage(&request(left.into()).signaled(left == 0)) }.unwrap();
                }
                queue.publish();
            }
        }
    }
}

impl Contender for Native {
    fn add_qp(
        &mut self,
        QpSpec {
            depth,
            inline,
            shared,
        }: QpSpec,
    ) {
        // SAFETY: it is used only to make new queues.
        let (context, cq) = (unsafe { self.context.raw() }, &self.cq);
        self.srq = shared.then(|| raw::Srq::create(context, 0, depth, 1, None, options()).unwrap());
        let receiver = match &self.srq {
            Some(srq) => Receiver::Shared { cq, srq },
            None => Receiver::Own { cq, depth, sges: 1 },
        };
        let sender = Sender {
            cq,
            depth,
            sges: 1,
            inline,
            signal_all: false,
        };
        let qp = raw::Qp::create(
            context,
            QpKind::Reliable {
                pd: 0,
                sender,
                receiver,
            },
            Options::default(),
        )
        .unwrap();
        qp.modify(&ModifyQp {
            attr_mask: qp_attr::STATE,
            qp_state: qp_state::RTS,
            ..Default::default()
        })
        .unwrap();
        self.qps.push(qp);
    }

    fn remove_last_qp(&mut self) {
        self.qps.pop();
    }

    fn post_sends(
        &mut self,
        qps: Range<usize>,
        lists: u32,
        Sends {
            list,
            inline,
            write,
        }: Sends,
    ) {
        let (sges, remote) = black_box((&[SGE], &REMOTE));
        let bytes = Payload::Inline(black_box(&PAYLOAD[..inline as usize]));
        match (write, inline) {
            (false, 0) => self.post_lists(qps, lists, list, |id| {
                SendRequest::new(id, Operation::send(), Payload::Sges(sges))
            }),
            (true, 0) => self.post_lists(qps, lists, list, |id| {
                SendRequest::new(id, Operation::write(*remote), Payload::Sges(sges))
            }),
            (false, _) => self.post_lists(qps, lists, list, |id| {
                SendRequest::new(id, Operation::send(), bytes)
            }),
            (true, _) => self.post_lists(qps, lists, list, |id| {
                SendRequest::new(id, Operation::write(*remote), bytes)
            }),
        }
    }

    fn post_receives(&mut self, lists: u32, list: u32) {
        let sges = black_box(&[SGE]);
        // SAFETY: the queues are only used in place, and this card touches no buffer.
        unsafe {
            if let Some(srq) = &self.srq {
                for _ in 0..lists {
                    let mut queue = srq.queue();
                    (0..list).for_each(|id| queue.stage(id.into(), sges).unwrap());
                    queue.publish();
                }
            } else {
                let queue = self.qps[0].queues_mut().1.unwrap();
                for _ in 0..lists {
                    (0..list).for_each(|id| queue.stage(id.into(), sges).unwrap());
                    queue.publish();
                }
            }
        }
    }

    fn poll(&mut self, total: u32, at_once: u32) {
        let (mut left, mut ids) = (total as usize, 0);
        while left > 0 {
            let found = self.cq.poll(
                at_once as usize,
                #[inline(always)]
                |completion| {
                    assert!(completion.result().is_ok());
                    ids ^= completion.id();
                },
            );
            left -= found.ok().filter(|&found| found > 0).unwrap();
        }
        black_box(ids);
    }

    fn poll_empty(&mut self, times: u32) {
        (0..times).for_each(|_| assert!(self.cq.is_empty()));
    }
}
