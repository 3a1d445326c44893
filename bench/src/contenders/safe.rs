//! The safe Rust API. Its figures include taking each buffer from a pool and putting it back.

use std::hint::black_box;
use std::ops::Range;

use qedr_os_linux::{Buffer, Cq, Device, Operation, Pd, Qp, Request, Route, Srq};

use super::native::{PAYLOAD, REMOTE};
use super::{BATCH, CQ_DEPTH, Contender, QpSpec, Sends};
use crate::card::MESSAGE_SIZE;

pub struct Safe {
    pd: Pd,
    cq: Cq,
    srq: Option<Srq>,
    qps: Vec<Qp>,
    pool: Vec<Buffer>,
    /// Ours and the peer's. They differ, as they must for enhanced DPM.
    routes: [Route; 2],
}

impl Safe {
    pub fn open() -> Self {
        let context = Device::find(None).and_then(|device| device.open()).unwrap();
        let pd = context.create_pd().unwrap();
        Self {
            cq: context.create_cq(CQ_DEPTH).unwrap(),
            pool: pd.buffers(BATCH as usize, MESSAGE_SIZE as usize).unwrap(),
            routes: [0, 1].map(|index| context.route(Some(index)).unwrap()),
            srq: None,
            qps: Vec::new(),
            pd,
        }
    }

    #[inline(always)]
    fn post_lists<'a>(
        &mut self,
        qps: Range<usize>,
        lists: u32,
        list: u32,
        request: impl Fn(u64, &mut Vec<Buffer>) -> Request<'a>,
    ) {
        for qp in &mut self.qps[qps] {
            for _ in 0..lists {
                let mut batch = qp.batch();
                for id in 1..list {
                    batch
                        .push(request(id.into(), &mut self.pool).unsignaled())
                        .unwrap();
                }
                batch.push(request(0, &mut self.pool)).unwrap();
                batch.publish();
            }
        }
    }
}

impl Contender for Safe {
    fn add_qp(
        &mut self,
        QpSpec {
            depth,
            inline,
            shared,
        }: QpSpec,
    ) {
        self.srq = shared.then(|| self.pd.create_srq(depth, 1).unwrap());
        let builder = self
            .pd
            .qp(&self.cq)
            .send_depth(depth)
            .receive_depth(depth)
            .sges(1)
            .inline(inline);
        let mut qp = self
            .srq
            .iter()
            .fold(builder, |builder, srq| builder.srq(srq))
            .create()
            .unwrap();
        let [ours, theirs] = &self.routes;
        qp.connect(ours, &qp.endpoint(theirs)).unwrap();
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
        let (bytes, remote) = black_box((&PAYLOAD[..inline as usize], &REMOTE));
        match (write, inline) {
            (false, 0) => self.post_lists(qps, lists, list, |id, pool| {
                Request::new(id, Operation::send(), pool.pop().unwrap())
            }),
            (true, 0) => self.post_lists(qps, lists, list, |id, pool| {
                Request::new(id, Operation::write(*remote), pool.pop().unwrap())
            }),
            (false, _) => self.post_lists(qps, lists, list, |id, _| {
                Request::inline(id, Operation::send(), bytes)
            }),
            (true, _) => self.post_lists(qps, lists, list, |id, _| {
                Request::inline(id, Operation::write(*remote), bytes)
            }),
        }
    }

    fn post_receives(&mut self, lists: u32, list: u32) {
        for _ in 0..lists {
            if let Some(srq) = &mut self.srq {
                let mut requests = (0..list).map(|id| (id.into(), self.pool.pop().unwrap()));
                srq.receive_all(&mut requests).unwrap();
            } else {
                let mut batch = self.qps[0].receive_batch();
                (0..list).for_each(|id| batch.push(id.into(), self.pool.pop().unwrap()).unwrap());
                batch.publish();
            }
        }
    }

    /// This interface gives one completion at a time, and chooses its own bursts.
    fn poll(&mut self, total: u32, _at_once: u32) {
        for _ in 0..total {
            let completion = self.cq.poll().unwrap().unwrap();
            assert!(completion.result().is_ok());
            completion
                .into_buffers()
                .for_each(|buffer| self.pool.push(buffer));
        }
    }

    fn poll_empty(&mut self, times: u32) {
        (0..times).for_each(|_| assert!(matches!(self.cq.poll(), Ok(None))));
    }
}
