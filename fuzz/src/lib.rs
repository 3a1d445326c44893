//! What the model's fuzz targets share.

use std::ops::Range;

use arbitrary::Arbitrary;
use qedr_model_rig::*;

const REGION_SIZE: usize = 3000;
const MEMORY_SIZE: usize = 40 * PAGE;

/// Memory that panics when a card strays from its rings and its one region.
pub struct Fenced {
    ram: Ram,
    /// The rings, the tables and the region, once they are known.
    allowed: Option<[Range<u64>; 2]>,
}

impl Fenced {
    fn check(&self, address: u64, length: usize) {
        let inside =
            |range: &Range<u64>| range.contains(&address) && address + length as u64 <= range.end;
        let allowed = self
            .allowed
            .as_ref()
            .is_none_or(|ranges| ranges.iter().any(inside));
        assert!(
            allowed || length == 0,
            "stray access of {length} bytes at {address:#x}"
        );
    }
}

impl Bus for Fenced {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), BusError> {
        self.check(address, buffer.len());
        self.ram.read(address, buffer)
    }

    fn write(&mut self, address: u64, data: &[u8]) -> Result<(), BusError> {
        self.check(address, data.len());
        self.ram.write(address, data)
    }
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Transport {
    Rc,
    RcWithSrq,
    Xrc,
    /// These QPs may name any bus address, so their memory is not fenced.
    PrivilegedRc,
}

/// A connection from A to B. Both have their region at the same address, with the same key.
pub struct Bench {
    pub pair: Pair<Fenced>,
    pub srq: SharedQueue,
    pub region: Buffer,
    /// The key of a fast-register region.
    pub fast_key: u32,
}

impl Bench {
    pub fn new(transport: Transport) -> Self {
        let mut config = Config::default();
        (config.send_window, config.checks) = (8, Checks::Snapshots);
        let bus = || Fenced {
            ram: Ram::new(BASE, MEMORY_SIZE),
            allowed: None,
        };
        let [a, b] = [bus(), bus()].map(|bus| Node::on(bus, config.clone()));
        let mut pair = Pair {
            a,
            b,
            link: Link::new(),
        };
        let adjust = |qp: &mut QpAttributes| (qp.mtu, qp.rnr_retry_count) = (Some(256), Some(2));

        let privileged = matches!(transport, Transport::PrivilegedRc);
        // A's own SRQ keeps its memory laid out like B's.
        pair.a.create_srq(None);
        let srq = if let Transport::Xrc = transport {
            pair.xrc(adjust)
        } else {
            let srq = pair.b.create_srq(None);
            let shared = matches!(transport, Transport::RcWithSrq);
            let kind = if shared {
                pair.b.rc(Receives::Shared(srq.id))
            } else {
                pair.b.plain_rc()
            };
            pair.a.create_qp(pair.a.plain_rc(), privileged);
            pair.b.create_qp(kind, privileged);
            pair.connect(adjust);
            srq
        };

        let [_, (region, fast_key)] = [&mut pair.a, &mut pair.b].map(|node| {
            let gap = node.allocate(PAGE);
            let region = node.empty(REGION_SIZE);
            let allowed = [
                BASE..gap,
                region.address..region.address + REGION_SIZE as u64,
            ];
            node.card.bus_mut().allowed = (!privileged).then_some(allowed);
            let fast = RegionParams::new(node.pd, 0, 0, Mapping::FastRegister, Access::NONE);
            (region, node.register(&fast).key)
        });
        Self {
            pair,
            srq,
            region,
            fast_key,
        }
    }

    /// Posts one receive on B, wherever B takes them from.
    pub fn post_receive(&mut self, buffers: &[Buffer]) {
        self.pair.b.post_receive(buffers);
        self.pair.b.post_shared(&mut self.srq, 0, buffers);
    }

    /// Whatever has happened, the cards must fall idle.
    pub fn finish(mut self) {
        assert!(self.pair.run_for(std::time::Duration::MAX));
        for node in [&mut self.pair.a, &mut self.pair.b] {
            node.card.destroy_qp(node.qp).unwrap();
            while let Some(finding) = node.card.next_finding() {
                assert!(!finding.to_string().is_empty());
            }
        }
    }
}

/// A well-formed request on a part of the region, which may run past its end.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Request {
    kind: u8,
    flags: u8,
    offset: u8,
    length: u16,
}

impl Request {
    pub fn buffer(self, bench: &Bench) -> Buffer {
        bench
            .region
            .part(self.offset.into(), u32::from(self.length) % PAGE as u32)
    }

    pub fn wqe(self, bench: &Bench) -> Wqe {
        let (part, word) = (self.buffer(bench), bench.region.part(0, 8));
        let wqe = match self.kind % 11 {
            0 => Wqe::send(&[part]),
            1 => Wqe::send(&[word, part]).immediate(1),
            2 => Wqe::send(&[])
                .inline(b"inline")
                .invalidating(bench.fast_key),
            3 => Wqe::write(&[part], part),
            4 => Wqe::write(&[part], part).immediate(1),
            5 => Wqe::write(&[], part).inline(&[1; 256][..usize::from(self.offset)]),
            6 => Wqe::read(part, &[part]),
            7 => Wqe::fetch_add(part, 1, word),
            8 => Wqe::compare_swap(part, 0, 1, word),
            9 => return Wqe::invalidate(bench.fast_key),
            _ => return Wqe::fast_register(part.with_key(bench.fast_key), bench.pair.a.rq.table),
        };
        wqe.xrc(bench.srq.id.0)
            .unsignaled()
            .flag(self.flags & (SIGNALED | FENCE | SOLICITED))
    }
}

/// Flips bits at a few places.
pub fn mutate(bytes: &mut [u8], flips: &[(u8, u8)]) {
    for &(offset, bits) in flips {
        if let Some(byte) = bytes.get_mut(usize::from(offset)) {
            *byte ^= bits;
        }
    }
}
