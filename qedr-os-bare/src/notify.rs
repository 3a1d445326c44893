//! From an interrupt to the task that waits for a completion queue.
//!
//! An armed completion queue that gets a CQE has its handle put on a completion
//! notification queue (CNQ). The handle is an index and a generation, never a
//! pointer, so a late or corrupt one can cause at most a needless wake-up.

use core::cell::UnsafeCell;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::task::Waker;

use qedr_hsi::CnqEntry;
use qedr_hsi::limits::PAGE_SIZE;

use crate::control::RingTable;
use crate::memory::{Ring, Stored};
use crate::{Arena, DeviceSettings, MemoryError, Platform};

const ENTRY_SIZE: usize = size_of::<CnqEntry>();
const ENTRIES_PER_PAGE: u32 = (PAGE_SIZE / ENTRY_SIZE) as u32;
/// The counters have 16 bits, and must tell a full ring from an empty one.
const MAX_ENTRIES: u32 = 1 << 15;
/// A doorbell can arm a queue again while its first notification still waits.
const ENTRIES_PER_CQ: u32 = 2;
pub(crate) const MAX_CQS: u32 = MAX_ENTRIES / ENTRIES_PER_CQ;

/// A notification has come since the queue was last armed.
const RAISED: u32 = 1;
/// One has come that the queue has not been told of.
const UNSEEN: u32 = 2;

/// Where the notifications of one completion queue arrive, or word of a device's events.
#[derive(Default)]
pub(crate) struct Signal {
    /// Odd while a queue has the signal.
    generation: AtomicU32,
    state: AtomicU32,
    /// Guards `waker`. No one waits for it, so an interrupt cannot deadlock on it.
    locked: AtomicU32,
    waker: UnsafeCell<Option<Waker>>,
}

// SAFETY: only the holder of `locked` touches the cell, and a waker may go to any thread.
unsafe impl Sync for Signal {}

impl Signal {
    #[inline]
    pub(crate) fn is_raised(&self) -> bool {
        self.state.load(SeqCst) & RAISED != 0
    }

    /// Whether a notification has come since this was last asked.
    #[inline]
    pub(crate) fn take_unseen(&self) -> bool {
        self.state.load(SeqCst) & UNSEEN != 0 && self.state.fetch_and(!UNSEEN, SeqCst) & UNSEEN != 0
    }

    /// Lowers the signal and answers as [`take_unseen`](Self::take_unseen) does. It
    /// is one step, so an interrupt counts either wholly before it or wholly after.
    pub(crate) fn lower(&self) -> bool {
        self.state.swap(0, SeqCst) & UNSEEN != 0
    }

    /// Wakes `waker` when the signal is raised, or now if it already is.
    pub(crate) fn wake_when_raised(&self, waker: &Waker) {
        // A `raise` that found the lock taken has left the waking to this check.
        if self.swap_waker(Some(waker.clone())).is_none() || self.is_raised() {
            waker.wake_by_ref();
        }
    }

    pub(crate) fn raise(&self) {
        self.state.store(RAISED | UNSEEN, SeqCst);
        self.wake();
    }

    /// Has the waiting task look again, though no notification has come.
    pub(crate) fn wake(&self) {
        if let Some(waker) = self.swap_waker(None).flatten() {
            waker.wake();
        }
    }

    /// Returns the old waker, or `None` if someone else has the lock.
    fn swap_waker(&self, new: Option<Waker>) -> Option<Option<Waker>> {
        self.locked.compare_exchange(0, 1, SeqCst, SeqCst).ok()?;
        // SAFETY: we hold the lock.
        let old = unsafe { self.waker.get().replace(new) };
        self.locked.store(0, SeqCst);
        Some(old)
    }

    /// Gives the signal back. Notifications that are still on their way no longer match it.
    pub(crate) fn release(&self) {
        self.swap_waker(None);
        self.generation.fetch_add(1, SeqCst);
    }
}

struct Cnq<'a> {
    ring: Ring<'a>,
    consumed: AtomicU32,
}

/// A device's CNQs, and the signals that their entries name.
pub(crate) struct Notifier<'a> {
    cnqs: Stored<'a, Option<Cnq<'a>>>,
    /// Entries in each CNQ: a power of two.
    entries: u32,
    signals: Stored<'a, Signal>,
    pub(crate) events: Signal,
}

impl<'a> Notifier<'a> {
    pub(crate) fn new(
        arena: &'a Arena<'a>,
        platform: &impl Platform,
        settings: &DeviceSettings,
    ) -> Result<Self, MemoryError> {
        let wanted = settings
            .max_cqs
            .saturating_mul(ENTRIES_PER_CQ)
            .clamp(ENTRIES_PER_PAGE, MAX_ENTRIES);
        let entries = wanted.checked_next_power_of_two().unwrap_or(MAX_ENTRIES);
        let mut cnqs = arena.place(settings.vectors.max(1).into(), || None)?;
        for cnq in cnqs.iter_mut() {
            let ring = Ring::new(arena, platform, entries / ENTRIES_PER_PAGE)?;
            *cnq = Some(Cnq {
                ring,
                consumed: AtomicU32::new(0),
            });
        }
        let signals = arena.place(settings.max_cqs as usize, Signal::default)?;
        Ok(Self {
            cnqs,
            entries,
            signals,
            events: Signal::default(),
        })
    }

    pub(crate) fn tables(
        &self,
        arena: &'a Arena<'a>,
    ) -> Result<Stored<'a, RingTable>, MemoryError> {
        let mut tables = self.cnqs.iter().flatten().map(|cnq| cnq.ring.table());
        arena.place(self.cnqs.len(), || tables.next().unwrap_or_default())
    }

    pub(crate) fn has_vector(&self, vector: u8) -> bool {
        usize::from(vector) < self.cnqs.len()
    }

    pub(crate) fn max_cqs(&self) -> u32 {
        self.signals.len() as u32
    }

    /// Has each task that waits for a completion look again.
    pub(crate) fn wake_all(&self) {
        self.signals.iter().for_each(Signal::wake);
    }

    /// Takes a free signal, and returns it with the handle that names it.
    pub(crate) fn claim(&self) -> Option<(&Signal, u64)> {
        (0..u32::MAX)
            .zip(self.signals.iter())
            .find_map(|(index, signal)| {
                let take = |generation: u32| generation.is_multiple_of(2).then_some(generation | 1);
                let generation = signal.generation.try_update(SeqCst, SeqCst, take).ok()? | 1;
                signal.lower();
                Some((
                    signal,
                    u64::from(generation) << u32::BITS | u64::from(index),
                ))
            })
    }

    fn signal_of(&self, handle: u64) -> Option<&Signal> {
        let generation = (handle >> u32::BITS) as u32;
        let signal = self.signals.get(handle as u32 as usize)?;
        (generation % 2 == 1 && signal.generation.load(SeqCst) == generation).then_some(signal)
    }

    /// Raises the signals that a CNQ's entries up to `producer` name, and returns
    /// how many. `None` means that there was no new entry.
    pub(crate) fn process(
        &self,
        platform: &impl Platform,
        vector: u8,
        producer: u16,
    ) -> Option<u32> {
        let cnq = self.cnqs.get(usize::from(vector))?.as_ref()?;
        let consumed = cnq.consumed.swap(producer.into(), Relaxed);
        let pending = u32::from(producer.wrapping_sub(consumed as u16));
        let raise = |raised: u32, signal: &Signal| {
            signal.raise();
            raised.wrapping_add(1)
        };
        if pending > self.entries {
            // Entries have been overwritten, and any queue may have been among them.
            let claimed = |signal: &&Signal| signal.generation.load(SeqCst) % 2 == 1;
            return Some(self.signals.iter().filter(claimed).fold(0, raise));
        }
        let named = (0..pending).filter_map(|ahead| {
            let index = (consumed.wrapping_add(ahead) & self.entries.wrapping_sub(1)) as usize;
            let mut handle = [0; ENTRY_SIZE];
            cnq.ring
                .pages
                .read(platform, index.wrapping_mul(ENTRY_SIZE), &mut handle);
            self.signal_of(u64::from_le_bytes(handle))
        });
        (pending > 0).then(|| named.fold(0, raise))
    }
}

#[cfg(test)]
mod tests {
    use core::mem::MaybeUninit;
    use core::ptr::NonNull;

    use super::*;
    use crate::{BusAddress, Coherent, Page};

    #[test]
    fn an_overrun_raises_every_queue_and_junk_raises_none() {
        let (mut words, mut pages) = ([MaybeUninit::uninit(); 512], [Page::ZERO; 2]);
        let mut arena = Arena::from_uninit(&mut words);
        let memory = NonNull::slice_from_raw_parts(NonNull::from(&mut pages).cast(), 2 * PAGE_SIZE);
        // SAFETY: the pages outlive the arena, and no card sees them.
        unsafe { arena.add(memory, BusAddress(0)) }.unwrap();
        let notifier = Notifier::new(&arena, &Coherent, &DeviceSettings::default()).unwrap();
        let signals = [(); 2].map(|()| notifier.claim().unwrap().0);
        let lap = notifier.entries as u16;
        assert_eq!(notifier.process(&Coherent, 0, lap), Some(0));
        assert_eq!(notifier.process(&Coherent, 0, lap), None);
        assert_eq!(notifier.process(&Coherent, 0, 2 * lap + 1), Some(2));
        assert!(signals.iter().all(|signal| signal.is_raised()));
    }
}
