//! Where a queue's buffers wait while the card has them.
//!
//! Each request fills a slot, and is posted with the slot's address as its id.
//! That id stays in the queue's private shadow and never visits the card, so a
//! poll can follow it. The poster fills only vacant slots, and the poller
//! empties only those of finished requests: neither needs a lock.
//!
//! Nothing but [`Ledger::release`] lets a ledger free a buffer or its own slots, so
//! one that is forgotten, or whose queue could not be stopped, leaks them.

#[cfg(all(test, loom))]
mod interleavings;
mod slot;

use std::mem::{self, MaybeUninit};
use std::sync::atomic::Ordering::{Acquire, Release};

use qedr_ring::hsi::limits::MAX_SGES;
use qedr_ring::{PostError, Sge};

use self::slot::{FIRST_SERIAL, Loan, RETURNED, Slot, full, table};
pub(crate) use self::slot::{give_back, redeem};
use super::buffers::Extent;
use crate::{Buffers, QueueCounters, Slice};

/// The loans of one queue.
pub(crate) struct Ledger {
    /// A power of two of slots, which never move.
    slots: Vec<Slot>,
    /// The serial number of the next request.
    next: u64,
    /// What `next` was when the queue last published.
    published: u64,
    /// Serial numbers that were passed over, and requests that were refused.
    skipped: u64,
    refused: u64,
    depth: u32,
    released: bool,
    /// Loans that were [given back](give_back), and whose slots were needed.
    returned: Vec<(u64, Buffers)>,
}

impl Ledger {
    /// For a queue whose requests complete in order.
    pub(crate) fn ordered(depth: u32) -> Self {
        Self::new(depth, depth)
    }

    /// For a shared receive queue, which [seeks](Self::seek) its slots.
    pub(crate) fn unordered(depth: u32) -> Self {
        /// A poller may be preempted with a slot still full, though the queue has room.
        const LEAST_SLOTS: u32 = 64;
        Self::new(depth, LEAST_SLOTS.max(2 * depth))
    }

    fn new(depth: u32, slots: u32) -> Self {
        Self {
            slots: table(slots),
            next: FIRST_SERIAL,
            published: FIRST_SERIAL,
            skipped: 0,
            refused: 0,
            depth,
            released: false,
            returned: Vec::new(),
        }
    }

    /// The pointer may reach the whole table.
    #[inline]
    fn address_of(&self, serial: u64) -> *const Slot {
        self.slots
            .as_ptr()
            .wrapping_add(serial as usize & self.slots.len().wrapping_sub(1))
    }

    #[inline]
    fn slot(&self, serial: u64) -> &Slot {
        // SAFETY: the table's length is a power of two, so the masked index is inside it.
        unsafe { &*self.address_of(serial) }
    }

    /// Keeps `buffers`, and has `stage` queue a request with the given raw id, on their
    /// SGEs and then `last`. If that fails, nothing has changed.
    #[inline(always)]
    pub(crate) fn lend(
        &mut self,
        id: u64,
        buffers: Buffers,
        (extent, last): (Extent, Option<Sge>),
        follows_unsignaled: bool,
        mut stage: impl FnMut(u64, &[Sge]) -> Result<(), PostError>,
    ) -> Result<(), (PostError, Buffers)> {
        let serial = self.next;
        let address = self.address_of(serial);
        // SAFETY: that is one of the table's slots.
        let slot = unsafe { &*address };
        if !slot.is_vacant() {
            return Err(self.refuse(PostError::QueueFull { depth: self.depth }, buffers));
        }
        let raw_id = address.expose_provenance() as u64;
        let fill = |buffers| {
            let loan = MaybeUninit::new(Loan { id, buffers });
            // SAFETY: no poller touches the loan of a vacant slot.
            slot.loan.with_mut(|place| unsafe { place.write(loan) });
            slot.state.store(full(serial, !follows_unsignaled), Release);
        };
        // The same builder, compiled apart for the commonest count.
        let staged = if let (Some(sge), None) = (buffers.only(extent), last) {
            fill(buffers);
            stage(raw_id, &[sge])
        } else {
            let mut room = [MaybeUninit::uninit(); MAX_SGES];
            let sges = match buffers.describe(&mut room, extent, last) {
                Ok(sges) => sges,
                Err(count) => return Err(self.refuse(PostError::TooManySges(count), buffers)),
            };
            fill(buffers);
            stage(raw_id, sges)
        };
        if let Err(reason) = staged {
            // SAFETY: the queue refused the request, so neither the card nor a poller knows of it.
            let buffers = unsafe { self.take_back(serial) };
            return Err(self.refuse(reason, buffers));
        }
        self.next = serial + 1;
        Ok(())
    }

    /// Keeps `slice` for as long as the last request.
    ///
    /// # Safety
    ///
    /// That request has just been lent to a send queue, which has not published it.
    pub(crate) unsafe fn hold(&mut self, slice: Slice) {
        let (serial, hold) = (self.next - 1, Some(slice.into_hold()));
        let slot = self.slot(serial);
        // SAFETY: no poller touches the slot of an unpublished request.
        slot.hold.with_mut(|place| unsafe { place.write(hold) });
        slot.state.store(full(serial, false), Release);
    }

    /// Counts a refusal.
    #[inline]
    pub(crate) fn refuse(&mut self, reason: PostError, buffers: Buffers) -> (PostError, Buffers) {
        std::hint::cold_path();
        self.refused += 1;
        (reason, buffers)
    }

    /// Ends a request that will give no completion.
    ///
    /// # Safety
    ///
    /// As for [`Slot::empty`], of the slot of `serial`.
    #[inline(never)]
    unsafe fn take_back(&self, serial: u64) -> Buffers {
        // SAFETY: passed on to the caller.
        unsafe { self.slot(serial).empty_send(&mut Buffers::default()) }.buffers
    }

    pub(crate) fn counters(&self, outstanding: u32) -> QueueCounters {
        let (posted, outstanding) = (self.next - FIRST_SERIAL - self.skipped, outstanding.into());
        QueueCounters {
            posted,
            completed: posted - outstanding,
            outstanding,
            refused: self.refused,
        }
    }

    /// Notes that the queue has published all that was lent.
    #[inline]
    pub(crate) fn publish(&mut self) {
        self.published = self.next;
    }

    #[inline]
    pub(crate) fn has_unpublished(&self) -> bool {
        self.published != self.next
    }

    /// Takes back what was lent since the last publish.
    ///
    /// # Safety
    ///
    /// The ledger is ordered, and its queue has discarded those requests unpublished.
    pub(crate) unsafe fn roll_back(&mut self) -> Buffers {
        let mut buffers = Buffers::default();
        while self.has_unpublished() {
            self.next -= 1;
            // SAFETY: `lend` filled the slot, and neither the card nor a poller knows of it.
            buffers.prepend(unsafe { self.take_back(self.next) });
        }
        buffers
    }

    /// Moves on to a vacant slot. Outstanding requests fill at most half of them, but a poll on
    /// another thread may hold the rest. Then the next loan finds the queue full.
    #[inline]
    pub(crate) fn seek(&mut self) {
        if !self.slot(self.next).is_vacant() {
            self.seek_further();
        }
    }

    #[cold]
    #[inline(never)]
    fn seek_further(&mut self) {
        for _ in 0..self.slots.len() {
            self.collect(self.next);
            if self.slot(self.next).is_vacant() {
                return;
            }
            self.next += 1;
            self.skipped += 1;
        }
    }

    /// Empties the slot of `serial`, if its loan was given back.
    #[inline(never)]
    fn collect(&mut self, serial: u64) {
        let slot = self.slot(serial);
        if slot.state.load(Acquire) == RETURNED {
            // SAFETY: the request is over, and no poller comes back to such a slot.
            let Loan { id, buffers } = unsafe { slot.empty() };
            self.returned.push((id, buffers));
        }
    }

    /// The ids and buffers of the requests that were [given back](give_back).
    pub(crate) fn take_returned(&mut self) -> Vec<(u64, Buffers)> {
        (0..self.slots.len() as u64).for_each(|index| self.collect(index));
        mem::take(&mut self.returned)
    }

    /// Lets [`take_released`](Self::take_released) and the drop have the buffers.
    ///
    /// # Safety
    ///
    /// The card has destroyed the queue, and no completion queue serves it any more.
    pub(crate) unsafe fn release(&mut self) {
        self.released = true;
    }

    /// The buffers that never came back, oldest first, if the ledger has been released.
    /// `spent` is as for [`redeem`].
    pub(crate) fn take_released(&mut self, spent: &mut Buffers) -> Buffers {
        let mut buffers = Buffers::default();
        for age in 1..=self.slots.len() as u64 {
            let serial = self.next.wrapping_sub(age);
            if self.released && !self.slot(serial).is_vacant() {
                // SAFETY: the slot is full, and the caller of `release` vouched for the rest.
                buffers.prepend(unsafe { self.slot(serial).empty_send(spent) }.buffers);
            }
        }
        let returned = self.returned.drain(..).rev();
        returned.for_each(|(_, earlier)| buffers.prepend(earlier));
        buffers
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        drop(self.take_released(&mut Buffers::default()));
        if !self.released {
            // A poll may still come for a slot.
            mem::forget(mem::take(&mut self.slots));
        }
    }
}

#[cfg(not(loom))]
#[test]
fn a_shared_queue_is_full_while_a_poll_holds_every_slot() {
    let mut ledger = Ledger::new(1, 2);
    let mut lend = || {
        ledger.seek();
        let lent = ledger.lend(
            0,
            Buffers::default(),
            (Extent::Capacity, None),
            false,
            |_, _| Ok(()),
        );
        lent.map_err(|(reason, _)| reason)
    };
    let full = Err(PostError::QueueFull { depth: 1 });
    assert_eq!([lend(), lend(), lend()], [Ok(()), Ok(()), full]);
    assert_eq!(ledger.counters(1).posted, 2);
}
