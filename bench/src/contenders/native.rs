//! The raw queues of the Rust API, on one thread.

use std::array;
use std::hint::black_box;
use std::ops::Range;
use std::sync::Arc;

use qedr_os_linux::raw::{
    self, CqOptions, Options, QpKind, Receiver, SendQueue, Sender, Threading,
};
use qedr_os_linux::{Context, Device};
use qedr_ring::hsi::limits::MAX_SGES;
use qedr_ring::{Failure, Payload, SendRequest, Sge};
use qedr_uverbs_abi::{ModifyQp, qp_attr, qp_state};

use super::parts::Parts;
use super::{CQ_DEPTH, Contender, QpSpec, Receives, Sends};
use crate::card::{Finished, MESSAGE_SIZE};
use crate::shape::Shape;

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
    // SAFETY: one thread at a time has the contender.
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

    #[inline(always)]
    fn post_receive_lists<const SGES: usize>(&mut self, lists: u32, list: u32) {
        let sges = black_box(&[SGE; SGES]);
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

    #[inline(always)]
    fn take(&self, total: u32, at_once: u32, expected: impl Fn(Result<(), Failure>) -> bool) {
        let (mut left, mut ids) = (total as usize, 0);
        while left > 0 {
            let found = self.cq.poll(
                left.min(at_once as usize),
                #[inline(always)]
                |completion| {
                    assert!(expected(completion.result()));
                    ids ^= completion.id();
                },
            );
            left -= found.ok().filter(|&found| found > 0).unwrap();
        }
        black_box(ids);
    }
}

/// Makes requests from shapes.
struct Stager {
    parts: Parts,
    sges: &'static [Sge; MAX_SGES],
}

impl Stager {
    #[inline(always)]
    fn new() -> Self {
        Self {
            parts: Parts::new(),
            sges: black_box(&[SGE; MAX_SGES]),
        }
    }

    #[inline(always)]
    fn stage(&self, queue: &mut SendQueue, id: u64, shape: Shape, signaled: bool) {
        let pieces: [&[u8]; MAX_SGES];
        let payload = match shape.inline {
            true if shape.pieces == 1 => Payload::Inline(self.parts.piece(shape, 0)),
            true => {
                pieces = array::from_fn(|index| self.parts.piece(shape, index));
                Payload::InlinePieces(&pieces[..shape.pieces.into()])
            }
            false => Payload::Sges(&self.sges[..shape.pieces.into()]),
        };
        let request = SendRequest::new(id, self.parts.operation(shape), payload)
            .signaled(signaled)
            .via_srq(self.parts.srq_number(shape));
        // SAFETY: this card touches no buffer.
        unsafe { queue.stage(&request) }.unwrap();
    }
}

impl Contender for Native {
    fn add_qp(&mut self, spec: QpSpec) {
        let QpSpec {
            depth,
            sges,
            inline,
            shared,
            xrc,
        } = spec;
        // SAFETY: it is used only to make new queues.
        let (context, cq) = (unsafe { self.context.raw() }, &self.cq);
        self.srq =
            shared.then(|| raw::Srq::create(context, 0, depth, sges, None, options()).unwrap());
        let receiver = match &self.srq {
            Some(srq) => Receiver::Shared { cq, srq },
            None => Receiver::Own { cq, depth, sges },
        };
        let sender = Sender {
            cq,
            depth,
            sges,
            inline,
            signal_all: false,
        };
        let kind = match xrc {
            true => QpKind::XrcInitiator { pd: 0, sender },
            false => QpKind::Reliable {
                pd: 0,
                sender,
                receiver,
            },
        };
        let qp = raw::Qp::create(context, kind, Options::default()).unwrap();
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

    fn post_sends(&mut self, qps: Range<usize>, lists: u32, Sends { list, shape }: Sends) {
        shape.as_constant(
            #[inline(always)]
            move |shape| {
                let stager = Stager::new();
                for qp in &mut self.qps[qps] {
                    // SAFETY: the queue is only used in place.
                    let queue = unsafe { qp.queues_mut() }.0.unwrap();
                    for _ in 0..lists {
                        for left in (0..list).rev() {
                            stager.stage(queue, left.into(), shape, shape.signaled || left == 0);
                        }
                        queue.publish();
                    }
                }
            },
        );
    }

    fn post_mix(&mut self, shapes: &[Shape], list: u32) {
        let stager = Stager::new();
        // SAFETY: the queue is only used in place.
        let queue = unsafe { self.qps[0].queues_mut() }.0.unwrap();
        for shapes in shapes.chunks(list as usize) {
            for (&shape, id) in shapes.iter().zip(0..) {
                stager.stage(queue, id, shape, shape.signaled);
            }
            queue.publish();
        }
    }

    fn post_receives(&mut self, lists: u32, Receives { list, sges }: Receives) {
        match sges {
            1 => self.post_receive_lists::<1>(lists, list),
            2 => self.post_receive_lists::<2>(lists, list),
            _ => panic!("there is no loop for {sges} SGEs"),
        }
    }

    fn poll(&mut self, finished: Finished, at_once: u32) {
        match finished.flushed {
            true => self.take(finished.completions, at_once, |result| {
                result.is_err_and(Failure::is_flush)
            }),
            false => self.take(finished.completions, at_once, |result| result.is_ok()),
        }
    }

    fn poll_empty(&mut self, times: u32) {
        (0..times).for_each(|_| assert!(self.cq.is_empty()));
    }

    fn serve(&mut self, turns: u32) {
        let stager = Stager::new();
        // SAFETY: the queues are only used in place.
        let (Some(sends), Some(receives)) = (unsafe { self.qps[0].queues_mut() }) else {
            panic!("a server needs both queues");
        };
        for _ in 0..turns {
            let mut id = None;
            let found = self.cq.poll(1, |completion| {
                id = completion.result().ok().map(|()| completion.id())
            });
            let id = found.ok().and(id).unwrap();
            // SAFETY: this card touches no buffer.
            unsafe { receives.stage(id, &stager.sges[..1]) }.unwrap();
            receives.publish();
            stager.stage(sends, id, Shape::HEADER_AND_BODY, true);
            sends.publish();
        }
    }
}
