//! One request's place in a ledger, and how a poll empties it.

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use qedr_ring::Opcode;

use crate::sync::{AtomicU64, UnsafeCell};
use crate::{Buffer, Buffers};

/// Requests count from 2, so that neither a serial nor the one before it gives this state.
const VACANT: u64 = 0;
pub(super) const FIRST_SERIAL: u64 = 2;
/// The request is over, and has left its loan for the poster.
pub(super) const RETURNED: u64 = u64::MAX;

/// The state of a full slot. A request is *plain* unless it has a hold, or follows an unsignaled one.
#[inline]
pub(super) const fn full(serial: u64, is_plain: bool) -> u64 {
    serial << 1 | !is_plain as u64
}

pub(super) struct Loan {
    pub(super) id: u64,
    pub(super) buffers: Buffers,
}

pub(super) struct Slot {
    /// [`VACANT`], [`RETURNED`] or [`full`]. The low bits of a request's serial number are the slot's index.
    pub(super) state: AtomicU64,
    pub(super) loan: UnsafeCell<MaybeUninit<Loan>>,
    /// What keeps the request's [`Slice`] alive. It is `None` in a vacant slot, so other requests need not write it.
    pub(super) hold: UnsafeCell<Option<Arc<Buffer>>>,
    /// In a table's first slot, the bytes in the table. In the others, 0.
    lap: u64,
}

// SAFETY: `state` hands `loan` and `hold` from the poster to the poller and back, and both are `Send`.
unsafe impl Sync for Slot {}

impl Slot {
    #[inline]
    pub(super) fn is_vacant(&self) -> bool {
        self.state.load(Acquire) == VACANT
    }

    /// # Safety
    ///
    /// The slot is full, the card has let go of its buffers, and no other thread is emptying it.
    #[inline]
    pub(super) unsafe fn empty(&self) -> Loan {
        // SAFETY: a full slot has a loan, which the store below disowns.
        let loan = self
            .loan
            .with_mut(|loan| unsafe { loan.read().assume_init() });
        self.state.store(VACANT, Release);
        loan
    }

    /// Empties a send queue's slot. Memory that only its slice was keeping goes to `spent`, since
    /// freeing it runs its owner's code, which must not happen under a completion queue's lock.
    ///
    /// # Safety
    ///
    /// As for [`empty`](Self::empty).
    #[inline]
    pub(super) unsafe fn empty_send(&self, spent: &mut Buffers) -> Loan {
        // SAFETY: the slot is the caller's until `empty` gives it up. `take` would write a `None` too.
        let hold = self
            .hold
            .with_mut(|hold| unsafe { (*hold).take_if(|_| true) });
        if let Some(hold) = hold {
            let_go(hold, spent);
        }
        // SAFETY: passed on to the caller.
        unsafe { self.empty() }
    }
}

#[cold]
#[inline(never)]
fn let_go(hold: Arc<Buffer>, spent: &mut Buffers) {
    if let Some(buffer) = Arc::into_inner(hold) {
        spent.prepend(buffer.into());
    }
}

pub(super) fn table(least: u32) -> Vec<Slot> {
    let length = (least as usize).next_power_of_two();
    let slot = |index: usize| Slot {
        state: AtomicU64::new(VACANT),
        loan: UnsafeCell::new(MaybeUninit::uninit()),
        hold: UnsafeCell::new(None),
        lap: if index == 0 {
            (length * size_of::<Slot>()) as u64
        } else {
            0
        },
    };
    (0..length).map(slot).collect()
}

/// The caller's id and buffers for a finished request. A send queue's also brings
/// the buffers of the requests before it that finished without a completion.
/// The caller frees what is added to `spent`, once it has left the lock.
///
/// # Safety
///
/// `completion` is of a request that a ledger lent, its completion queue is
/// still locked by the poll that gave it, and it is redeemed only once.
#[inline(always)]
pub(crate) unsafe fn redeem(
    completion: &qedr_ring::Completion,
    spent: &mut Buffers,
) -> (u64, Buffers) {
    if !completion.opcode().is_receive() {
        // SAFETY: passed on to the caller.
        return unsafe { redeem_sends(completion.id(), spent) };
    }
    // SAFETY: passed on to the caller.
    let Loan { id, mut buffers } = unsafe { slot_at(completion.id()).empty() };
    // A write with an immediate uses up a receive, but its bytes go elsewhere.
    let is_write = completion.opcode() == Opcode::ReceiveWrite;
    buffers.set_received(if is_write { 0 } else { completion.length() });
    (id, buffers)
}

/// # Safety
///
/// As for [`redeem`], of a send queue's request with this id.
#[inline(always)]
pub(super) unsafe fn redeem_sends(raw_id: u64, spent: &mut Buffers) -> (u64, Buffers) {
    // SAFETY: passed on to the caller.
    let slot = unsafe { slot_at(raw_id) };
    let state = slot.state.load(Acquire);
    // SAFETY: the request has finished, and this is its one completion.
    unsafe {
        if state == full(state >> 1, true) {
            let Loan { id, buffers } = slot.empty();
            return (id, buffers);
        }
        std::hint::cold_path();
        redeem_with_earlier(raw_id, state >> 1, spent)
    }
}

/// # Safety
///
/// As for [`redeem_sends`], and the request has this serial number.
#[inline(never)]
unsafe fn redeem_with_earlier(raw_id: u64, mut serial: u64, spent: &mut Buffers) -> (u64, Buffers) {
    // SAFETY: passed on to the caller.
    let slot = unsafe { slot_at(raw_id) };
    // SAFETY: the request has finished, and this is its one completion.
    let Loan { id, mut buffers } = unsafe { slot.empty_send(spent) };
    let (mut address, mut earlier) = (raw_id, slot);
    loop {
        serial -= 1;
        if earlier.lap != 0 {
            std::hint::cold_path();
            address += earlier.lap;
        }
        address -= size_of::<Slot>() as u64;
        // SAFETY: that is a slot of the same table.
        earlier = unsafe { slot_at(address) };
        if earlier.state.load(Acquire) >> 1 != serial {
            return (id, buffers);
        }
        // SAFETY: a send queue finishes in order, so that request is over, and had no completion.
        buffers.prepend(unsafe { earlier.empty_send(spent) }.buffers);
    }
}

/// Ends a shared receive that no poll will report, and leaves its loan to the poster.
///
/// # Safety
///
/// As for [`redeem`], of an unordered ledger's request with this id.
pub(crate) unsafe fn give_back(raw_id: u64) {
    // SAFETY: passed on to the caller.
    unsafe { slot_at(raw_id) }.state.store(RETURNED, Release);
}

/// # Safety
///
/// A ledger lent a request from this slot's table, and the request's completion queue is locked.
#[inline]
pub(super) unsafe fn slot_at<'a>(raw_id: u64) -> &'a Slot {
    // SAFETY: the slots outlast their queue's seat, which cannot be given up under the lock.
    unsafe { &*ptr::with_exposed_provenance(raw_id as usize) }
}
