//! A shared receive queue.
//!
//! The card takes its requests in order, but they complete in any order, on any
//! number of completion queues. So each has a slot of its own, and the id in
//! its WQE is a ticket for that slot. A ticket is good once.
//!
//! Firmware may read a WQE again while a long message arrives, and meanwhile later
//! requests complete and are replaced. Nothing tells the driver when it has done. So,
//! like the vendor's, the ring has [room](SrqShape::pages) for every request to be of
//! the longest kind, which leaves a shorter one alone for that much longer.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use qedr_hsi::limits::{MAX_QUEUE_DEPTH, MAX_SGES};
use qedr_hsi::{ResponderCqe, SrqHeader, SrqSge};

use crate::chain::{Chain, Room};
use crate::completion::Outlet;
use crate::dma::{ElementRing, ProducerPage};
use crate::request::each_sge;
use crate::sync::{AtomicU32, SharedRing};
use crate::{BadCqe, Completion, Hal, PostError, SeatId, SetupError, Sge, SrqShape};

/// Elements before the SGEs.
pub(crate) const HEADER_ELEMENTS: u32 = 1;
/// Elements in the longest WQE.
pub(crate) const MAX_ELEMENTS: u32 = HEADER_ELEMENTS + MAX_SGES as u32;

/// A slot's state is this, or the ticket of its request.
const FREE: u32 = 0;
/// Set in every ticket. Below it are the request's number of SGEs, and then a
/// running count, whose low bits pick the slot.
const TICKET: u32 = 1 << 31;
const TICKET_SGE_SHIFT: u32 = 28;
const TICKET_COUNT_MASK: u32 = (1 << TICKET_SGE_SHIFT) - 1;

/// A count of requests in the low bits of a word, and of their SGEs above.
/// What is outstanding always fits, so sums may wrap and still subtract rightly.
#[derive(Clone, Copy, Default)]
struct Load(u32);

impl Load {
    const SGE_SHIFT: u32 = MAX_QUEUE_DEPTH.count_ones();

    #[inline]
    const fn new(requests: u32, sges: u32) -> Self {
        Self(requests.wrapping_add(sges << Self::SGE_SHIFT))
    }

    #[inline]
    const fn requests(self) -> u32 {
        self.0 & MAX_QUEUE_DEPTH
    }

    #[inline]
    const fn elements(self) -> u32 {
        (self.0 >> Self::SGE_SHIFT).wrapping_add(self.requests())
    }
}

/// Most queues have one completer, and an atomic read-modify-write would take
/// longer than the rest of a completion. So only further completers bring those in.
#[derive(Default)]
struct Counters {
    /// The [`Load`] that the first completer has finished.
    by_first: AtomicU32,
    /// The [`Load`] that all the others have finished.
    by_others: AtomicU32,
    completers: AtomicU32,
}

/// Its fields are atomic because a completer reads them before it knows that they are its own.
#[derive(Default)]
struct Slot {
    id_low: AtomicU32,
    id_high: AtomicU32,
    state: AtomicU32,
}

type Slots<'a> = SharedRing<'a, Counters, Slot>;

/// With half the slots free, the search for one takes constant time on average.
const fn slot_count(depth: u32) -> u32 {
    depth.wrapping_mul(2)
}

pub(crate) const fn shadow_words(depth: u32) -> usize {
    Slots::words(slot_count(depth))
}

/// How a CQE is traced to its shared receive queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
pub struct SrqIdentity {
    /// The high word of every id in the queue's WQEs.
    tag: u32,
    xrc_number: Option<u16>,
}

impl SrqIdentity {
    /// A queue for reliable connections. No other that its completion queues
    /// serve, or lately served, should have the same `serial`.
    pub const fn basic(serial: u32) -> Self {
        Self {
            tag: serial,
            xrc_number: None,
        }
    }

    /// An XRC queue that has `seat` on its completion queue, and `number` on the card.
    pub const fn xrc(seat: SeatId, number: u16) -> Self {
        Self {
            tag: seat.bits(),
            xrc_number: Some(number),
        }
    }
}

/// The posting half of a shared receive queue.
#[doc(alias = "SRQ")]
pub struct SharedReceiveQueue<'a, H: Hal> {
    hal: H,
    chain: Chain<H::Pages>,
    producers: ProducerPage<H::Pages>,
    slots: Slots<'a>,
    identity: SrqIdentity,
    next_ticket: u32,
    /// Requests and elements written, published or not.
    requests: u32,
    elements: u32,
    /// How far requests of any size may go before the completers must be asked again.
    limit: u32,
    depth: u32,
}

impl<'a, H: Hal> SharedReceiveQueue<'a, H> {
    /// Makes a queue.
    ///
    /// `pages` must be exactly those that the card was given, and `producers`
    /// must start where the card reads the counters. `shadow` is at least as
    /// long as the [shape](SrqShape::shadow_words) asks.
    pub fn new(
        hal: H,
        pages: H::Pages,
        producers: H::Pages,
        shadow: &'a mut [u64],
        shape: SrqShape,
        identity: SrqIdentity,
    ) -> Result<Self, SetupError> {
        Ok(Self {
            chain: Chain::new(ElementRing::new(pages, shape.least_pages())?),
            producers: ProducerPage::new(&hal, producers)?,
            slots: Slots::new(shadow, slot_count(shape.depth()))?,
            hal,
            identity,
            next_ticket: 0,
            requests: 0,
            elements: 0,
            limit: 0,
            depth: shape.depth(),
        })
    }

    /// A completing half, to be [attached](crate::CompletionQueue::attach_srq)
    /// to each completion queue that will complete this queue's requests.
    ///
    /// If another thread may be polling the first, wait for that poll to end before
    /// attaching the second. Otherwise a CQE that the card wrongly wrote to both
    /// could be reported twice.
    pub fn completer(&mut self) -> SrqCompleter<'a> {
        let completers = &self.slots.counters().completers;
        let earlier = completers.load(Relaxed);
        completers.store(earlier.saturating_add(1), Relaxed);
        let is_first = earlier == 0;
        SrqCompleter {
            slots: self.slots,
            identity: self.identity,
            is_first,
            withheld: Load::default(),
        }
    }

    /// Requests that are staged or published, and have not completed.
    pub fn outstanding(&self) -> u32 {
        self.load().requests()
    }

    #[inline]
    fn load(&self) -> Load {
        let counters = self.slots.counters();
        let completed = counters
            .by_first
            .load(Acquire)
            .wrapping_add(counters.by_others.load(Acquire));
        let posted = Load::new(self.requests, self.elements.wrapping_sub(self.requests));
        Load(posted.0.wrapping_sub(completed))
    }

    /// Checks a request and writes it into the ring, where it waits for
    /// [`publish`](Self::publish).
    ///
    /// A request may have more SGEs than the queue was sized for, up to four,
    /// while the ring has room.
    ///
    /// # Safety
    ///
    /// Until the request completes, the card may write the buffers, and nothing
    /// else may use them.
    #[inline(always)]
    pub unsafe fn stage(&mut self, id: u64, sges: &[Sge]) -> Result<(), PostError> {
        // SAFETY: passed on to the caller.
        if !unsafe { self.try_stage(id, sges) } {
            self.refuse_or_wrap(id, sges)?;
        }
        Ok(())
    }

    /// As [`SendQueue::try_stage`](crate::SendQueue::try_stage).
    ///
    /// # Safety
    ///
    /// As for [`stage`](Self::stage).
    #[inline(always)]
    #[doc(hidden)]
    pub unsafe fn try_stage(&mut self, id: u64, sges: &[Sge]) -> bool {
        if let Ok(size) = self.measure(sges)
            && let Some(room) = self.chain.room(size)
        {
            // SAFETY: that is the room for this request.
            unsafe { self.write(room, id, sges) };
            return true;
        }
        false
    }

    /// Measures again, so that `stage` keeps no register for the sake of an error.
    #[cold]
    #[inline(never)]
    fn refuse_or_wrap(&mut self, id: u64, sges: &[Sge]) -> Result<(), PostError> {
        let size = self.measure(sges)?;
        let room = self.chain.claim(size, self.chain.ring().len())?;
        // SAFETY: that is the room for this request.
        unsafe { self.write(room, id, sges) };
        Ok(())
    }

    /// Checks that the queue can take a request, and counts its elements.
    #[inline]
    fn measure(&mut self, sges: &[Sge]) -> Result<u32, PostError> {
        if sges.len() > MAX_SGES {
            return PostError::TooManySges(sges.len()).refuse();
        }
        let size = HEADER_ELEMENTS.wrapping_add(sges.len() as u32);
        if self.requests.wrapping_sub(self.limit).cast_signed() >= 0 {
            self.make_room(size)?;
        }
        Ok(size)
    }

    /// # Safety
    ///
    /// `room` is the latest, for the size that [`measure`](Self::measure) gave.
    #[inline(always)]
    unsafe fn write(&mut self, room: Room, id: u64, sges: &[Sge]) {
        self.requests = self.requests.wrapping_add(1);
        self.elements = self.elements.wrapping_add(room.size());
        let ticket = self.take_slot(id, sges.len() as u32);
        let header = SrqHeader {
            id: (u64::from(self.identity.tag) << u32::BITS | u64::from(ticket)).into(),
            sge_count: sges.len() as u8,
            ..SrqHeader::default()
        };
        // SAFETY: there is room, and the header and the at most four SGEs are one element each.
        unsafe {
            self.chain.append(&self.hal, room, |mut writer| {
                writer.put(header);
                each_sge(sges, |sge| {
                    writer.put(SrqSge {
                        address: sge.address.into(),
                        length: sge.length.into(),
                        key: sge.key.into(),
                    });
                });
            });
        }
    }

    /// Takes back the space of the requests that have completed. A queue that is
    /// kept full comes here for each request, so it is not cold.
    #[inline]
    fn make_room(&mut self, size: u32) -> Result<(), PostError> {
        let load = self.load();
        debug_assert!(load.requests() <= self.depth && load.elements() <= self.chain.ring().len());
        let free = self.chain.ring().len().saturating_sub(load.elements());
        let places = self.depth.saturating_sub(load.requests());
        self.limit = self.requests.wrapping_add(places.min(free / MAX_ELEMENTS));
        if places == 0 {
            return Err(PostError::QueueFull { depth: self.depth });
        }
        if size > free {
            return Err(PostError::RingFull { needed: size, free });
        }
        Ok(())
    }

    /// The search ends, because fewer requests are outstanding than there are slots.
    #[inline]
    fn take_slot(&mut self, id: u64, sges: u32) -> u32 {
        loop {
            let ticket = TICKET | sges << TICKET_SGE_SHIFT | self.next_ticket & TICKET_COUNT_MASK;
            self.next_ticket = self.next_ticket.wrapping_add(1);
            let slot = self.slots.slot(ticket);
            if slot.state.load(Acquire) == FREE {
                slot.id_low.store(id as u32, Relaxed);
                slot.id_high.store((id >> u32::BITS) as u32, Relaxed);
                slot.state.store(ticket, Release);
                return ticket;
            }
            core::hint::cold_path();
        }
    }

    /// Stages one request, and publishes it with any that were staged before.
    ///
    /// # Safety
    ///
    /// As for [`stage`](Self::stage).
    #[inline]
    #[doc(alias = "ibv_post_srq_recv")]
    pub unsafe fn post(&mut self, id: u64, sges: &[Sge]) -> Result<(), PostError> {
        // SAFETY: passed on to the caller.
        unsafe { self.stage(id, sges) }?;
        self.publish();
        Ok(())
    }

    /// Hands the staged requests to the card. There is no doorbell: firmware
    /// reads the counters when it needs a request.
    #[inline]
    pub fn publish(&mut self) {
        self.producers
            .publish(&self.hal, self.elements, self.requests);
    }
}

/// A completing half of a shared receive queue.
pub struct SrqCompleter<'a> {
    slots: Slots<'a>,
    identity: SrqIdentity,
    is_first: bool,
    /// Requests that are over, and whose room the poster must not have yet.
    withheld: Load,
}

/// The part of an echoed id that names the queue. For XRC, it is the queue's seat.
#[inline]
pub(crate) fn tag_of(echo: u64) -> u32 {
    (echo >> u32::BITS) as u32
}

impl SrqCompleter<'_> {
    #[inline]
    pub(crate) fn xrc_number(&self) -> Option<u16> {
        self.identity.xrc_number
    }

    pub(crate) fn depth(&self) -> u32 {
        self.slots.slots() / slot_count(1)
    }

    /// Whether the request whose WQE had the id `echo` is outstanding.
    #[inline]
    pub(crate) fn holds(&self, echo: u64) -> bool {
        let ticket = echo as u32;
        tag_of(echo) == self.identity.tag
            && ticket & TICKET != 0
            && self.slots.slot(ticket).state.load(Acquire) == ticket
    }

    /// As `SendCompleter::complete`.
    #[inline(always)]
    pub(crate) fn complete(
        &mut self,
        cqe: ResponderCqe,
        qp_number: u32,
        xrc_number: Option<u16>,
        consume: impl FnOnce(),
        outlet: &mut Outlet<impl FnMut(Completion)>,
    ) -> Result<(), BadCqe> {
        let (id, load) = self
            .take(cqe.srq_id_echo.get())
            .ok_or(BadCqe::NotOutstanding)?;
        consume();
        self.release(load);
        outlet.deliver(Completion::of_receive(id, qp_number, cqe).through_xrc_srq(xrc_number));
        Ok(())
    }

    /// Ends the request whose WQE had the id `echo`, and returns the caller's id for it.
    /// The poster gets the room only at
    /// [`release_withheld`](Self::release_withheld).
    pub(crate) fn withhold(&mut self, echo: u64) -> Option<u64> {
        let (id, load) = self.take(echo)?;
        self.withheld.0 = self.withheld.0.wrapping_add(load.0);
        Some(id)
    }

    pub(crate) fn release_withheld(&mut self) {
        let load = core::mem::take(&mut self.withheld);
        self.release(load);
    }

    #[inline(always)]
    fn take(&mut self, echo: u64) -> Option<(u64, Load)> {
        let (slots, ticket) = (self.slots, echo as u32);
        if !self.holds(echo) {
            return None;
        }
        let slot = slots.slot(ticket);
        let id = u64::from(slot.id_high.load(Relaxed)) << u32::BITS
            | u64::from(slot.id_low.load(Relaxed));
        if slots.counters().completers.load(Relaxed) == 1 {
            slot.state.store(FREE, Release);
        } else {
            core::hint::cold_path();
            // A bad CQE may bring the same ticket to two completion queues at once.
            slot.state
                .compare_exchange(ticket, FREE, Release, Relaxed)
                .ok()?;
        }
        Some((id, Load::new(1, (ticket & !TICKET) >> TICKET_SGE_SHIFT)))
    }

    #[inline]
    fn release(&mut self, Load(load): Load) {
        let counters = self.slots.counters();
        if self.is_first {
            counters
                .by_first
                .store(counters.by_first.load(Relaxed).wrapping_add(load), Release);
        } else {
            core::hint::cold_path();
            counters.by_others.fetch_add(load, Release);
        }
    }
}
