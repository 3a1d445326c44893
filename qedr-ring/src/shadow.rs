//! The driver's private record of the requests on a send or receive queue.
//!
//! It is a single-producer, single-consumer ring. The posting half writes a
//! slot and then advances `published`; the completing half reads the slot and
//! then advances `completed`. Both counts run on modulo 2³².

use core::marker::PhantomData;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::{AtomicU32, SharedRing, TurnCell};
use crate::{BadCqe, SetupError};

/// One request. It has no padding, which would leave the caller's words uninitialised.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Slot<T> {
    /// The caller's id for it.
    pub(crate) id: u64,
    /// The first element of its WQE.
    pub(crate) start: u32,
    /// The unsignaled requests just before it, which a poll skips in one step.
    pub(crate) quiet_before: u32,
    pub(crate) detail: T,
}

#[derive(Default)]
struct Counters {
    published: AtomicU32,
    completed: AtomicU32,
}

type Ring<'a, T> = SharedRing<'a, Counters, TurnCell<Slot<T>>>;

pub(crate) const fn words<T: Default>(depth: u32) -> usize {
    Ring::<T>::words(depth)
}

pub(crate) fn split<T: Default>(
    storage: &mut [u64],
    depth: u32,
) -> Result<(Producer<'_, T>, Consumer<'_, T>), SetupError> {
    let ring = Ring::new(storage, depth)?;
    Ok((Producer(ring), Consumer(ring)))
}

pub(crate) struct Producer<'a, T>(Ring<'a, T>);

impl<T: Copy + Default> Producer<'_, T> {
    #[inline]
    pub(crate) fn published(&self) -> u32 {
        self.0.counters().published.load(Relaxed)
    }

    #[inline]
    pub(crate) fn completed(&self) -> u32 {
        self.0.counters().completed.load(Acquire)
    }

    #[inline]
    pub(crate) fn glance_at_completed(&self) -> u32 {
        self.0.counters().completed.load(Relaxed)
    }

    #[inline]
    pub(crate) fn publish(&mut self, count: u32) {
        self.0.counters().published.store(count, Release);
    }

    #[inline]
    pub(crate) fn read(&self, count: u32) -> Slot<T> {
        // SAFETY: only this half writes, and it cannot while it is borrowed.
        unsafe { self.0.slot(count).read() }
    }

    /// # Safety
    ///
    /// `count` is not yet published, and is less than the depth ahead of a
    /// value that [`completed`](Self::completed) has returned.
    #[inline]
    pub(crate) unsafe fn write(&mut self, count: u32, slot: Slot<T>) {
        const { assert!(size_of::<Slot<T>>() == 2 * size_of::<u64>() + size_of::<T>()) };
        // SAFETY: the consumer has finished with this slot's last use, and cannot see the next.
        // A slot is whole words.
        unsafe { self.0.slot(count).write(slot) }
    }

    /// Forgets every request. It fails if `consumer` is another queue's.
    pub(crate) fn restart(&mut self, consumer: &mut Consumer<'_, T>) -> Result<(), SetupError> {
        if !self.0.is(&consumer.0) {
            return Err(SetupError::WrongKey);
        }
        self.0.counters().published.store(0, Relaxed);
        self.0.counters().completed.store(0, Relaxed);
        Ok(())
    }
}

pub(crate) struct Consumer<'a, T>(Ring<'a, T>);

impl<'a, T: Copy + Default> Consumer<'a, T> {
    pub(crate) fn depth(&self) -> u32 {
        self.0.slots()
    }

    #[inline]
    pub(crate) fn completed(&self) -> u32 {
        self.0.counters().completed.load(Relaxed)
    }

    /// The oldest outstanding request, if there is one.
    #[inline]
    pub(crate) fn oldest(&mut self) -> Option<Finished<'_, 'a, T>> {
        self.window(self.completed(), 0)
    }

    /// The outstanding requests that lie before the card's 16-bit `consumer`, or `None` if
    /// that is ahead of what was posted, or not ahead of what has finished.
    #[inline]
    pub(crate) fn up_to(&mut self, consumer: u16) -> Option<Finished<'_, 'a, T>> {
        let first = self.completed();
        let last = consumer.wrapping_sub(1);
        self.window(first, last.wrapping_sub(first as u16).into())
    }

    #[inline]
    fn window(&mut self, first: u32, before_last: u32) -> Option<Finished<'_, 'a, T>> {
        let ring = self.0;
        let outstanding = ring.counters().published.load(Acquire).wrapping_sub(first);
        debug_assert!(outstanding <= ring.slots());
        (before_last < outstanding).then_some(Finished {
            ring,
            first,
            last: first.wrapping_add(before_last),
            consumer: PhantomData,
        })
    }

    /// Handles a CQE that finishes no request. Saying again how far the queue has got is harmless.
    #[inline]
    pub(crate) fn pass_repeat(&self, consumer: u16, consume: impl FnOnce()) -> Result<(), BadCqe> {
        core::hint::cold_path();
        let is_repeat = consumer == self.completed() as u16;
        is_repeat.then(consume).ok_or(BadCqe::NotOutstanding)
    }
}

/// One or more requests that were published, and that the card says it has finished.
pub(crate) struct Finished<'c, 'a, T> {
    /// A copy, which can stay in registers across the atomic accesses.
    ring: Ring<'a, T>,
    consumer: PhantomData<&'c mut Consumer<'a, T>>,
    first: u32,
    last: u32,
}

impl<T: Copy + Default> Finished<'_, '_, T> {
    #[inline]
    pub(crate) fn last(&self) -> Slot<T> {
        // SAFETY: the producer leaves a published slot alone until it is completed.
        unsafe { self.ring.slot(self.last).read() }
    }

    /// Takes the oldest request and frees its place, unless only the last and `spared` more are left.
    #[inline]
    pub(crate) fn take_first(&mut self, spared: u32) -> Option<Slot<T>> {
        if self.last.wrapping_sub(self.first) <= spared {
            return None;
        }
        // SAFETY: as in `last`, since `first` never passes that.
        let slot = unsafe { self.ring.slot(self.first).read() };
        self.first = self.first.wrapping_add(1);
        self.ring.counters().completed.store(self.first, Release);
        Some(slot)
    }

    /// Takes the last request, and frees the places of all that are left.
    #[inline]
    pub(crate) fn take_last(self) -> Slot<T> {
        let (slot, end) = (self.last(), self.last.wrapping_add(1));
        self.ring.counters().completed.store(end, Release);
        slot
    }
}
