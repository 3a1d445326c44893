//! The driver's queues, all on one completion queue, with each call checked.

use std::ptr::NonNull;

use qedr_ring::{
    Completion, CompletionQueue, ContiguousPages, Doorbell, Entry, Operation, Payload, Protocol,
    QpHandle, QpState, ReceiveConfig, ReceiveQueue, ReceiveShape, SeatId, SendConfig, SendQueue,
    SendRequest, SendShape, SharedReceiveQueue, SrqIdentity, SrqShape,
};
use qedr_ring_rig::bus::{ELEMENT, PAGE};
use qedr_ring_rig::cqe::Cqe;

use crate::books::{Books, DEPTH, QP_NUMBERS, QUEUES, RQ, SRQ, XRC_NUMBER};
use crate::card::{Bus, Card, ENTRIES};

const WRAP: u32 = 1 << 16;

pub type Shadows = [[u64; 16]; QUEUES];
type Cq = CompletionQueue<'static, Bus, [Entry<'static>; 7]>;

#[derive(Clone, Copy)]
pub enum Poll {
    Plain,
    Quiet,
    Quick,
}

/// The memory of the work queues.
#[derive(Clone, Copy)]
struct Storage {
    rings: [NonNull<u8>; QUEUES],
    shadows: *mut Shadows,
}

fn new_page() -> NonNull<u8> {
    NonNull::from(vec![0u128; PAGE / size_of::<u128>()].leak()).cast()
}

fn one_page(start: NonNull<u8>) -> ContiguousPages {
    // SAFETY: each is from `new_page`, and has one queue at a time.
    unsafe { ContiguousPages::new(start, 1) }
}

impl Storage {
    /// # Safety
    ///
    /// The last queue with this number has been detached, and will not be used again.
    unsafe fn lend(self, queue: usize) -> (ContiguousPages, &'static mut [u64]) {
        // SAFETY: passed on to the caller.
        (one_page(self.rings[queue]), unsafe {
            &mut (*self.shadows)[queue]
        })
    }
}

pub struct Queues {
    cq: Cq,
    senders: [Option<SendQueue<'static, Bus>>; 2],
    receiver: Option<ReceiveQueue<'static, Bus>>,
    srqs: [SharedReceiveQueue<'static, Bus>; 2],
    srq_seat: SeatId,
    storage: Storage,
    /// The position at which the toggle next flips.
    ring_end: u32,
    pub books: Books,
}

impl Queues {
    /// # Safety
    ///
    /// Nothing else has the card's ring or the shadows, which last.
    pub unsafe fn new(card: &'static Card, shadows: *mut Shadows) -> Self {
        let (bus, rings) = (Bus(card), [(); _].map(|()| new_page()));
        let storage = Storage { rings, shadows };
        // SAFETY: passed on to the caller.
        let pages = unsafe { card.pages() };
        let mut cq = Cq::new(bus, pages, [Entry::EMPTY; _], Doorbell::new(0, 0)).unwrap();

        // An idle queue that could fill the ring, so that only `configure` gives it spare entries.
        let shape = ReceiveShape::new(ENTRIES, 1).unwrap();
        let shadow = vec![0; shape.shadow_words()].leak();
        let config = ReceiveConfig::roce(shape, Doorbell::new(0, 0));
        let (_, idle) = ReceiveQueue::new(bus, one_page(rings[RQ]), shadow, config).unwrap();
        let handle = QpHandle::new(None, Some(cq.reserve().unwrap()));
        cq.attach_receive(handle, 1, idle).unwrap();

        let seats = [(); 2].map(|()| cq.reserve().unwrap());
        let identities = [
            SrqIdentity::basic(1),
            SrqIdentity::xrc(seats[1], XRC_NUMBER),
        ];
        let srqs = [0, 1].map(|index| {
            // SAFETY: it is the only queue with this number.
            let (ring, shadow) = unsafe { storage.lend(SRQ + index) };
            let (producers, shape) = (one_page(new_page()), SrqShape::new(DEPTH, 1).unwrap());
            let mut srq =
                SharedReceiveQueue::new(bus, ring, producers, shadow, shape, identities[index])
                    .unwrap();
            cq.attach_srq(seats[index], srq.completer()).unwrap();
            srq
        });
        let books = Books {
            card,
            handles: [QpHandle::new(None, None); 2],
            muted: [false; 2],
            ordered: Default::default(),
            shared: Default::default(),
            reports_orphans: false,
            spare: 0,
        };
        Self {
            cq,
            senders: [None, None],
            receiver: None,
            srqs,
            srq_seat: seats[0],
            storage,
            ring_end: 0,
            books,
        }
    }

    /// Leaves each seat two generations from its wrap, and three requests on each send and receive
    /// queue, of which the second takes the counter to zero.
    pub fn approach_counter_wraps(&mut self) {
        for pair in 0..2 {
            for _ in 0..WRAP - 3 {
                let seats = [(); 2].map(|()| self.cq.reserve().unwrap());
                seats
                    .into_iter()
                    .for_each(|seat| self.cq.detach(seat).unwrap());
            }
            self.create(pair);
            assert_eq!(
                self.books.handles[pair].to_bits() >> 48,
                u64::from(WRAP - 2)
            );
        }
        for queue in 0..QUEUES {
            for _ in 0..WRAP - 2 {
                self.post(queue, true);
                self.books.write(self.books.plausible_cqe(queue, 1));
                assert_eq!(self.poll(Poll::Plain, 1), Some(1));
            }
            // The second send is unsignaled.
            (0..[3, 3, 3, 2, 1][queue]).for_each(|index| self.post(queue, index != 1));
        }
        for ledger in &self.books.ordered {
            assert_eq!(
                [ledger.oldest, ledger.next].map(|at| ledger.counter(at)),
                [0xfffe, 1]
            );
        }
    }

    /// Passes CQEs that finish nothing, until `left` entries are left in the next lap.
    pub fn approach_next_ring_end(&mut self, left: u32) {
        let card = self.books.card;
        self.ring_end = card.acknowledged.get().next_multiple_of(ENTRIES) + ENTRIES;
        while card.acknowledged.get() != self.ring_end - left {
            self.books.write(self.books.plausible_cqe(0, 0));
            assert_eq!(self.poll(Poll::Plain, 1), Some(0));
        }
    }

    /// Leaves CQEs of both pairs waiting across the ring's end, for a sweep to work on.
    pub fn write_backlog(&self) {
        for (queue, distance) in [(0, 1), (SRQ, 2), (RQ, 0), (1, 3), (SRQ, 1)] {
            self.books.write(self.books.plausible_cqe(queue, distance));
        }
    }

    pub fn configure(&mut self, report_orphans: bool, cache_line: usize, spare: u32) {
        if report_orphans {
            self.cq.report_orphans();
        }
        self.cq.require_depth(ENTRIES - 1 - spare).unwrap();
        self.books.card.cache_line.set(cache_line);
        (self.books.reports_orphans, self.books.spare) = (report_orphans, spare);
    }

    fn seats(&self, pair: usize) -> [SeatId; 2] {
        let handle = self.books.handles[pair];
        [handle.send().unwrap(), handle.receive().unwrap()]
    }

    fn create(&mut self, pair: usize) {
        let (bus, number, cq) = (Bus(self.books.card), QP_NUMBERS[pair], &mut self.cq);
        let handle = QpHandle::new(cq.reserve().ok(), cq.reserve().ok());
        self.books.handles[pair] = handle;
        let shape = SendShape::new(Protocol::Roce, DEPTH, 1, 0).unwrap();
        // SAFETY: the pair's last queues have been detached, and are replaced here.
        let (ring, shadow) = unsafe { self.storage.lend(pair) };
        let config = SendConfig::new(shape, Doorbell::new(0, 0));
        let (sender, completer) = SendQueue::new(bus, ring, shadow, config).unwrap();
        cq.attach_send(handle, number, completer).unwrap();
        self.senders[pair]
            .insert(sender)
            .set_state(QpState::ReadyToSend);
        if pair == 1 {
            return cq.attach_srq_user(handle, number, self.srq_seat).unwrap();
        }
        // SAFETY: as above.
        let (ring, shadow) = unsafe { self.storage.lend(RQ) };
        let config = ReceiveConfig::roce(ReceiveShape::new(DEPTH, 1).unwrap(), Doorbell::new(0, 0));
        let (receiver, completer) = ReceiveQueue::new(bus, ring, shadow, config).unwrap();
        cq.attach_receive(handle, number, completer).unwrap();
        self.receiver.insert(receiver).set_state(QpState::Init);
    }

    /// Makes the pair's requests and waiting CQEs void.
    fn forget(&mut self, pair: usize) {
        self.books.card.epochs[pair].update(|epoch| epoch + 1);
        self.books.ordered[pair].reset();
        if pair == 0 {
            self.books.ordered[RQ].reset();
        }
    }

    pub fn reset(&mut self, pair: usize) {
        self.forget(pair);
        let ([send, receive], sender) = (self.seats(pair), self.senders[pair].as_mut().unwrap());
        sender.reset(&mut self.cq, send).unwrap();
        sender.set_state(QpState::ReadyToSend);
        if pair == 1 {
            return self.cq.discard_pending(receive).unwrap();
        }
        let receiver = self.receiver.as_mut().unwrap();
        receiver.reset(&mut self.cq, receive).unwrap();
        receiver.set_state(QpState::Init);
    }

    /// Destroys a pair, and creates another in its places.
    pub fn replace(&mut self, pair: usize) {
        self.forget(pair);
        self.seats(pair)
            .into_iter()
            .for_each(|seat| self.cq.detach(seat).unwrap());
        self.books.muted[pair] = false;
        self.create(pair);
    }

    pub fn mute(&mut self, pair: usize, muted: bool) {
        for queue in (pair..SRQ).step_by(2) {
            self.outstanding(queue);
        }
        self.books.muted[pair] = muted;
        self.seats(pair)
            .into_iter()
            .for_each(|seat| self.cq.mute(seat, muted).unwrap());
    }

    pub fn take_orphans(&mut self) {
        self.cq.take_orphans(|id| {
            assert_eq!((id >> 32) as usize, SRQ);
            self.books.shared[0].complete(id as u32);
        });
    }

    /// What the driver counts as outstanding on `queue`, which the books must agree with.
    fn outstanding(&mut self, queue: usize) -> u32 {
        let count = match queue {
            SRQ.. => self.srqs[queue - SRQ].outstanding(),
            RQ => self.receiver.as_ref().unwrap().outstanding(),
            _ => self.senders[queue].as_ref().unwrap().outstanding(),
        };
        self.books.check_outstanding(queue, count);
        count
    }

    pub fn post(&mut self, queue: usize, signaled: bool) {
        let has_room = self.outstanding(queue) < DEPTH;
        let Books {
            card,
            ordered,
            shared,
            ..
        } = &mut self.books;
        let serial = if queue < SRQ {
            ordered[queue].next
        } else {
            shared[queue - SRQ].next
        };
        let id = (queue as u64) << 32 | u64::from(serial);
        let send = SendRequest::new(id, Operation::send(), Payload::Sges(&[])).signaled(signaled);
        // SAFETY: the requests have no buffers.
        let posted = unsafe {
            match queue {
                SRQ.. => self.srqs[queue - SRQ].post(id, &[]),
                RQ => self.receiver.as_mut().unwrap().post(id, &[]),
                _ => self.senders[queue].as_mut().unwrap().post(&send),
            }
        };
        assert_eq!(posted.is_ok(), has_room);
        if has_room && queue < SRQ {
            ordered[queue].post(signaled || queue == RQ);
            assert_eq!(card.producer.get(), ordered[queue].counter(serial + 1));
        } else if has_room {
            let offset = serial as usize * ELEMENT % PAGE;
            // SAFETY: each WQE is one element, which starts with its id.
            let echo = unsafe { self.storage.rings[queue].add(offset).cast().read() };
            shared[queue - SRQ].post(u64::from_le(echo));
        }
    }

    /// Returns the number of completions, or `None` for a bad CQE.
    pub fn poll(&mut self, how: Poll, limit: usize) -> Option<usize> {
        let (card, bad_cqes, mut delivered) = (self.books.card, self.cq.bad_cqes(), 0);
        // One type for all three calls, so that the fuzzer meets the fewest copies of the code.
        let deliver: &mut dyn FnMut(Completion) = &mut |completion| {
            self.books.check(completion);
            delivered += 1;
        };
        card.polling.set(true);
        let result = match how {
            Poll::Plain => self.cq.poll(limit, deliver).ok(),
            Poll::Quiet => self.cq.poll_quietly(limit, deliver).ok(),
            Poll::Quick => Some(self.cq.try_poll_one(deliver).unwrap_or(0)),
        };
        card.polling.set(false);
        assert_eq!(result.unwrap_or(0), delivered);
        assert_eq!(self.cq.bad_cqes() - bad_cqes, result.is_none().into());
        result
    }

    /// Whatever has happened, sound CQEs finish every request and give all the room back.
    pub fn finish(&mut self) {
        for pair in 0..2 {
            if self.books.muted[pair] {
                self.mute(pair, false);
            }
        }
        for (queue, ledger) in self.books.ordered.iter().enumerate() {
            let flush_all = 1 << 3 | (ledger.next - ledger.oldest) as u8;
            self.books.write(self.books.plausible_cqe(queue, flush_all));
        }
        for echo in self.books.shared[0].echoes() {
            self.books.write(Cqe::shared(self.books.handles[1], echo));
        }
        for echo in self.books.shared[1].echoes() {
            self.books.write(Cqe::xrc(XRC_NUMBER, echo));
        }
        let card = self.books.card;
        while card.acknowledged.get() != card.produced.get() {
            self.poll(Poll::Plain, usize::MAX);
        }
        (0..QUEUES).for_each(|queue| assert_eq!(self.outstanding(queue), 0));
        assert!(
            card.acknowledged.get() > self.ring_end,
            "the run missed the ring's end"
        );
        for ledger in &self.books.ordered {
            assert!(
                ledger.base != 0 || ledger.oldest > WRAP,
                "the run missed a counter's wrap"
            );
        }
    }
}
