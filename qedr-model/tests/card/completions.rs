//! CQs, their notifications, and the order of ACKs and CQEs.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use crate::rig::status::*;
use crate::rig::*;

/// The rig's CQ has two pages.
const ENTRIES: usize = 256;

fn send<M: Bus>(pair: &mut Pair<M>, flags: u8) {
    pair.b.post_receive(&[]);
    pair.execute(Wqe::send(&[]).flag(flags));
}

#[test]
fn an_armed_cq_notifies_once() {
    let mut pair = Pair::new();
    let notified = [Event::Completion {
        cq: pair.b.cq,
        handle: CQ_HANDLE,
    }];
    pair.b.ring_cq(ARM_SOLICITED);
    send(&mut pair, 0);
    assert_eq!(pair.b.events(), []);
    send(&mut pair, SOLICITED);
    send(&mut pair, SOLICITED);
    assert_eq!(pair.b.events(), notified);

    pair.b.ring_cq(ARM_ANY);
    assert_eq!(pair.b.events(), notified, "unread CQEs notify at once");
    pair.b.poll();
    pair.b.ring_cq(ARM_ANY);
    assert_eq!(pair.b.events(), []);
    send(&mut pair, 0);
    assert_eq!(pair.b.events(), notified);
}

#[test]
fn an_arm_outlasts_a_narrower_one_and_a_doorbell_without_one() {
    for later in [ARM_SOLICITED, 0] {
        let mut pair = Pair::new();
        pair.b.ring_cq(ARM_ANY);
        pair.b.ring_cq(later);
        send(&mut pair, 0);
        assert_eq!(pair.b.events().len(), 1);
    }
}

#[test]
fn a_cq_holds_one_entry_fewer_than_it_has() {
    let mut pair = Pair::new();
    (1..ENTRIES).for_each(|_| send(&mut pair, 0));
    assert_eq!(pair.b.events(), []);
    send(&mut pair, 0);
    let overflow = Event::CqOverflow {
        cq: pair.b.cq,
        handle: CQ_HANDLE,
    };
    assert_eq!(
        pair.b.events(),
        [overflow, pair.b.qp_event(QpEvent::Catastrophic)]
    );
    assert_eq!(pair.b.poll().len(), ENTRIES - 1);
}

#[test]
fn the_max_command_ignores_an_older_value() {
    const SET_TO_MAX: u64 = 2 << 24;
    let mut pair = Pair::new();
    let stale = pair.b.cq_doorbell(ARM_ANY) | SET_TO_MAX;
    send(&mut pair, 0);
    pair.b.poll();
    pair.b.card.store64(pair.b.page, CQ_DOORBELL, stale);
    assert_eq!((pair.b.events(), pair.b.mistakes()), (vec![], vec![]));
}

#[test]
fn a_cnq_takes_handles_and_holds_them_back_while_full() {
    let mut pair = Pair::unconnected(Config::default());
    let (ring, status_block) = (pair.b.chain(1), pair.b.empty(2));
    let mut params = CnqParams::new(ring.ring());
    params.producer_address = Some(status_block.address);
    let cnq = pair.b.card.create_cnq(&params).unwrap();
    pair.b.replace_cq(|cq| cq.cnq = Some(cnq));
    let mut pair = pair.rc(true, |_| ());

    send(&mut pair, 0);
    (0..512).for_each(|_| pair.b.ring_cq(ARM_ANY));
    assert_eq!(
        pair.b.events().last(),
        Some(&Event::Interrupt { cnq, producer: 511 })
    );
    let first = Buffer {
        address: ring.pages[0],
        length: 8,
        key: 0,
    };
    assert_eq!(pair.b.bytes(first), CQ_HANDLE.to_le_bytes());

    pair.b.card.cnq_consumed(cnq, 1).unwrap();
    assert_eq!(pair.b.events(), [Event::Interrupt { cnq, producer: 512 }]);
    assert_eq!(pair.b.bytes(status_block), 512u16.to_le_bytes());
    pair.b.card.destroy_qp(pair.b.qp).unwrap();
    assert_eq!(pair.b.card.destroy_cq(pair.b.cq), Ok(512));
}

/// Memory that logs CQEs, and holds doorbells as records.
struct Watched {
    ram: Ram,
    log: Log,
    late: Option<Doorbell>,
}

#[derive(Clone, Default)]
struct Log(Rc<RefCell<Vec<&'static str>>>);

impl Bus for Watched {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), BusError> {
        self.ram.read(address, buffer)
    }

    fn write(&mut self, address: u64, data: &[u8]) -> Result<(), BusError> {
        self.ram.write(address, data)
    }

    fn publish(&mut self, address: u64, word: [u8; 4]) -> Result<(), BusError> {
        self.log.0.borrow_mut().push("CQE");
        self.ram.write(address, &word)
    }

    fn late_doorbell(&mut self, _: Queue) -> Option<Doorbell> {
        self.late.take()
    }
}

impl Wire for Log {
    fn send(&mut self, _: &Packet<'_>) {
        self.0.borrow_mut().push("packet");
    }

    fn flush(&mut self) {
        self.0.borrow_mut().push("flush");
    }
}

fn watched_pair() -> Pair<Watched> {
    let bus = || Watched {
        ram: Ram::new(BASE, 1 << 20),
        log: Log::default(),
        late: None,
    };
    let [a, b] = [bus(), bus()].map(|bus| Node::on(bus, Config::default()));
    Pair {
        a,
        b,
        link: Link::new(),
    }
    .rc(false, |qp| qp.rnr_retry_count = Some(0))
}

#[test]
fn the_ack_leaves_before_the_receive_completes() {
    let mut pair = watched_pair();
    pair.b.post_receive(&[]);
    pair.a.post(Wqe::send(&[]));
    let packet = pair.a.packets(Duration::ZERO).remove(0);
    pair.b.deliver(A, B, &packet);
    let mut log = pair.b.card.bus().log.clone();
    pair.b.card.step(Duration::ZERO, &mut log);
    assert_eq!(*log.0.borrow(), ["packet", "flush", "CQE"]);
}

#[test]
fn a_late_arm_is_seen_before_the_next_cqe() {
    let mut pair = watched_pair();
    pair.b.card.bus_mut().late = Some(Doorbell::Completion(pair.b.cq_doorbell(ARM_ANY)));
    send(&mut pair, 0);
    assert_eq!(pair.b.events().len(), 1);
}

#[test]
fn late_doorbells_prevent_an_rnr_nak_and_an_overflow() {
    let mut pair = watched_pair();
    pair.b.write_receive(&[]);
    pair.b.card.bus_mut().late = Some(Doorbell::Receive(pair.b.receive_doorbell()));
    assert_eq!(pair.execute(Wqe::send(&[])), [(1, OK)]);

    (2..ENTRIES).for_each(|_| send(&mut pair, 0));
    pair.b.take_cqe().unwrap();
    pair.b.card.bus_mut().late = Some(Doorbell::Completion(pair.b.cq_doorbell(0)));
    send(&mut pair, 0);
    assert_eq!(
        (pair.b.events(), pair.b.poll().len()),
        (vec![], ENTRIES - 1)
    );
}
