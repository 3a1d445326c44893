//! A card with the least driver that can work it. Rings lie in scattered pages.

use std::iter;

use qedr_model::*;

use super::{Buffer, Cqe, Wqe};

pub const BASE: u64 = 0x40_0000_0000;
pub const PAGE: usize = 4096;
pub const SEND_DOORBELL: usize = 0x210;
pub const RECEIVE_DOORBELL: usize = 0x2c8;
pub const CQ_DOORBELL: usize = 0x260;
pub const ARM_SOLICITED: u8 = 8;
pub const ARM_ANY: u8 = 16;
pub const QP_HANDLE: u64 = 0x1122_3344_5566_7788;
pub const CQ_HANDLE: u64 = 0xc0de_0000_0000_0001;

/// The driver's side of a ring.
#[derive(Clone, Default)]
pub struct Chain {
    pub table: u64,
    pub pages: Vec<u64>,
    /// The bytes ever produced or consumed.
    pub position: usize,
    pub wqes: u16,
    previous_size: u8,
}

impl Chain {
    pub fn ring(&self) -> Ring {
        Ring::Table {
            address: self.table,
            pages: self.pages.len() as u32,
        }
    }

    fn address(&self) -> u64 {
        self.pages[self.position / PAGE % self.pages.len()] + (self.position % PAGE) as u64
    }

    pub fn push(&mut self, bus: &mut impl Bus, wqe: &[u8]) {
        for element in wqe.chunks(16) {
            bus.write(self.address(), element).unwrap();
            self.position += 16;
        }
        self.wqes = self.wqes.wrapping_add(1);
    }

    pub fn rewind(&mut self) {
        (self.position, self.wqes, self.previous_size) = (0, 0, 0);
    }
}

pub struct SharedQueue {
    pub id: SrqId,
    pub chain: Chain,
    pub producers: u64,
}

pub struct Node<B = Ram> {
    pub card: Card<B>,
    pub page: Dpi,
    pub pd: PdId,
    pub cq: CqId,
    pub qp: QpId,
    pub sq: Chain,
    pub rq: Chain,
    pub completions: Chain,
    next_free: u64,
}

impl Node {
    /// A card with a CQ and 4 MiB of memory, and no QP yet.
    pub fn new(config: Config) -> Self {
        Self::on(Ram::new(BASE, 4 << 20), config)
    }
}

impl<B: Bus> Node<B> {
    pub fn on(bus: B, config: Config) -> Self {
        let mut card = Card::new(config, bus);
        let (page, pd) = (card.add_user().unwrap(), card.alloc_pd().unwrap());
        let [sq, rq, completions] = Default::default();
        let (cq, qp) = (CqId(0), QpId(0));
        let mut node = Self {
            card,
            page,
            pd,
            cq,
            qp,
            sq,
            rq,
            completions,
            next_free: BASE,
        };
        (node.sq, node.rq) = (node.chain(4), node.chain(4));
        node.replace_cq(|_| ());
        node
    }

    pub fn replace_cq(&mut self, adjust: impl FnOnce(&mut CqParams)) {
        self.completions = self.chain(2);
        let mut params = CqParams::new(self.completions.ring(), CQ_HANDLE);
        params.dpi = Some(self.page);
        adjust(&mut params);
        self.cq = self.card.create_cq(&params).unwrap();
    }

    pub fn allocate(&mut self, size: usize) -> u64 {
        let address = self.next_free;
        self.next_free += size.max(1).next_multiple_of(PAGE) as u64;
        address
    }

    /// Writes a table of addresses, and returns its own.
    pub fn table(&mut self, addresses: &[u64]) -> u64 {
        let bytes: Vec<u8> = addresses
            .iter()
            .flat_map(|address| address.to_le_bytes())
            .collect();
        let table = self.allocate(bytes.len());
        self.card.bus_mut().write(table, &bytes).unwrap();
        table
    }

    pub fn chain(&mut self, pages: usize) -> Chain {
        let mut pages: Vec<u64> = (0..pages).map(|_| self.allocate(PAGE)).collect();
        pages.reverse();
        Chain {
            table: self.table(&pages),
            pages,
            ..Chain::default()
        }
    }

    pub fn register(&mut self, params: &RegionParams) -> Buffer {
        let tid = self.card.alloc_tid().unwrap();
        let key = self.card.register_tid(tid, params).unwrap();
        Buffer {
            address: params.iova,
            length: params.length as u32,
            key,
        }
    }

    /// A region that holds `data`, and whose iova is its bus address.
    pub fn region(&mut self, data: &[u8], access: Access) -> Buffer {
        let address = self.allocate(data.len());
        self.card.bus_mut().write(address, data).unwrap();
        let mapping = Mapping::Contiguous { address };
        self.register(&RegionParams::new(
            self.pd,
            address,
            data.len() as u64,
            mapping,
            access,
        ))
    }

    pub fn holding(&mut self, data: &[u8]) -> Buffer {
        self.region(data, Access::ALL)
    }

    pub fn empty(&mut self, size: usize) -> Buffer {
        self.holding(&vec![0; size])
    }

    pub fn bytes(&mut self, buffer: Buffer) -> Vec<u8> {
        let mut bytes = vec![0; buffer.length as usize];
        self.card
            .bus_mut()
            .read(buffer.address, &mut bytes)
            .unwrap();
        bytes
    }

    pub fn word(&mut self, buffer: Buffer) -> u64 {
        u64::from_ne_bytes(self.bytes(buffer).try_into().unwrap())
    }

    pub fn rc(&self, receives: Receives) -> QpKind {
        let (pd, send_ring) = (self.pd, self.sq.ring());
        QpKind::Rc {
            pd,
            send_ring,
            send_cq: self.cq,
            receives,
            receive_cq: self.cq,
        }
    }

    pub fn plain_rc(&self) -> QpKind {
        self.rc(Receives::Own(self.rq.ring()))
    }

    pub fn create_qp(&mut self, kind: QpKind, privileged: bool) {
        let mut params = QpParams::new(kind, QP_HANDLE);
        (params.dpi, params.privileged) = (Some(self.page), privileged);
        self.qp = self.card.create_qp(&params).unwrap();
    }

    pub fn create_srq(&mut self, xrcd: Option<XrcdId>) -> SharedQueue {
        let (chain, producers) = (self.chain(2), self.allocate(8));
        let mut params = SrqParams::new(self.pd, chain.ring(), producers);
        params.xrc = xrcd.map(|xrcd| (xrcd, self.cq));
        SharedQueue {
            id: self.card.create_srq(&params).unwrap(),
            chain,
            producers,
        }
    }

    pub fn enter(&mut self, state: QpState) {
        self.card
            .modify_qp(self.qp, &QpAttributes::to_state(state))
            .unwrap();
    }

    pub fn modify(&mut self, set: impl FnOnce(&mut QpAttributes)) {
        let mut change = QpAttributes::default();
        set(&mut change);
        self.card.modify_qp(self.qp, &change).unwrap();
    }

    pub fn state(&self) -> QpState {
        self.card.query_qp(self.qp).unwrap().state.unwrap()
    }

    pub fn faults(&mut self, set: impl FnOnce(&mut Faults)) {
        let mut faults = Faults::default();
        set(&mut faults);
        self.card.set_faults(&faults).unwrap();
    }

    /// Puts a WQE in the ring, and returns it as it lies there.
    pub fn write_wqe(&mut self, wqe: Wqe) -> Wqe {
        let wqe = wqe.put(15, &[self.sq.previous_size]);
        self.sq.previous_size = wqe.0[14];
        self.sq.push(self.card.bus_mut(), &wqe.0);
        wqe
    }

    pub fn send_doorbell(&self) -> u32 {
        u32::from(self.sq.wqes) << 16 | u32::from(self.qp.send_icid())
    }

    pub fn receive_doorbell(&self) -> u32 {
        u32::from(self.rq.wqes) << 16 | u32::from(self.qp.receive_icid())
    }

    pub fn ring_send(&mut self) {
        self.card.barrier(Barrier::ToDevice);
        self.card
            .store32(self.page, SEND_DOORBELL, self.send_doorbell());
    }

    pub fn ring_receive(&mut self) {
        self.card.barrier(Barrier::ToDevice);
        self.card
            .store32(self.page, RECEIVE_DOORBELL, self.receive_doorbell());
    }

    pub fn post(&mut self, wqe: Wqe) {
        self.write_wqe(wqe);
        self.ring_send();
    }

    pub fn write_receive(&mut self, buffers: &[Buffer]) {
        let mut wqe: Vec<u8> = buffers
            .iter()
            .flat_map(|buffer| buffer.receive_sge())
            .collect();
        wqe.resize(wqe.len().max(16), 0);
        wqe[15] |= (wqe.len() as u8 / 16) << 2;
        self.rq.push(self.card.bus_mut(), &wqe);
    }

    pub fn post_receive(&mut self, buffers: &[Buffer]) {
        self.write_receive(buffers);
        self.ring_receive();
    }

    pub fn post_shared(&mut self, srq: &mut SharedQueue, id: u64, buffers: &[Buffer]) {
        let mut wqe = [id.to_le_bytes(), (buffers.len() as u64).to_le_bytes()].concat();
        wqe.extend(buffers.iter().flat_map(|buffer| buffer.receive_sge()));
        srq.chain.push(self.card.bus_mut(), &wqe);
        let producers =
            [srq.chain.position as u32 / 16, srq.chain.wqes.into()].map(u32::to_le_bytes);
        self.card
            .bus_mut()
            .write(srq.producers, producers.as_flattened())
            .unwrap();
    }

    pub fn cq_doorbell(&self, arm: u8) -> u64 {
        let consumed = (self.completions.position / 32) as u32;
        u64::from(consumed) << 32 | 1 << 24 | u64::from(arm) << 16 | u64::from(self.cq.0)
    }

    pub fn ring_cq(&mut self, arm: u8) {
        self.card
            .store64(self.page, CQ_DOORBELL, self.cq_doorbell(arm));
    }

    /// Takes the next CQE, without telling the card.
    pub fn take_cqe(&mut self) -> Option<Cqe> {
        let (ring, mut entry) = (&mut self.completions, [0; 32]);
        self.card
            .bus_mut()
            .read(ring.address(), &mut entry)
            .unwrap();
        let lap = ring.position / (ring.pages.len() * PAGE);
        let valid = usize::from(entry[30] & 1) != lap % 2;
        ring.position += if valid { entry.len() } else { 0 };
        valid.then_some(Cqe(entry))
    }

    pub fn poll(&mut self) -> Vec<Cqe> {
        let cqes = iter::from_fn(|| self.take_cqe()).collect();
        self.ring_cq(0);
        cqes
    }

    /// The counter and status of each new CQE.
    pub fn outcomes(&mut self) -> Vec<(u16, u8)> {
        self.poll()
            .iter()
            .map(|cqe| (cqe.counter(), cqe.status()))
            .collect()
    }

    pub fn events(&mut self) -> Vec<Event> {
        iter::from_fn(|| self.card.next_event()).collect()
    }

    pub fn qp_event(&self, event: QpEvent) -> Event {
        Event::Qp {
            qp: self.qp,
            handle: QP_HANDLE,
            event,
        }
    }

    /// Each new finding, with the number of its WQE.
    pub fn mistakes(&mut self) -> Vec<(Mistake, Option<u16>)> {
        iter::from_fn(|| self.card.next_finding())
            .map(|found| (found.mistake, found.wqe))
            .collect()
    }
}
