//! The lock around a queue.
//!
//! A post or a poll lasts nanoseconds, so the lock spins, and unlocks with a
//! plain store where a futex would need a second atomic exchange.
//!
//! A queue that one thread has to itself still gets visits: another thread may
//! create a queue pair on it, or change its state. There the lock is lopsided.
//! The owner raises a flag with a plain store, and the rare visitor pays for
//! both with `membarrier(2)`, which acts as a fence on every other thread.

mod barrier;
#[cfg(test)]
mod tests;

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::AtomicBool;
use crate::{Error, Result};

/// How many threads post to or poll a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Threading {
    shared: bool,
}

impl Threading {
    /// Any thread may use the queue at any time.
    pub const SHARED: Self = Self { shared: true };

    /// Whether the queue takes real locks.
    pub const fn is_shared(self) -> bool {
        self.shared
    }

    /// Posting, polling and arming take no atomic operation. Any thread may
    /// still create, modify and destroy the objects around the queue.
    ///
    /// Where the kernel lacks or bars `membarrier(2)` this is [`SHARED`](Self::SHARED).
    /// If it is barred only later, those operations fail on the queues that exist.
    ///
    /// # Safety
    ///
    /// On each queue made with this, no two posts, polls or arms may overlap.
    pub unsafe fn single() -> Self {
        Self {
            shared: !barrier::register(),
        }
    }
}

/// A spin lock that backs off, and that costs a single thread next to nothing.
#[repr(C)] // The flags share a cache line with the start of the value.
pub struct Lock<T> {
    held: AtomicBool,
    /// Raised by a visitor to a queue that is not shared.
    visited: AtomicBool,
    threading: Threading,
    value: UnsafeCell<T>,
}

// SAFETY: the flags, with the promise behind `Threading::single`, let in one thread at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    /// Puts `value` behind a lock.
    #[cfg(not(loom))]
    pub const fn new(value: T, threading: Threading) -> Self {
        Self {
            held: AtomicBool::new(false),
            visited: AtomicBool::new(false),
            threading,
            value: UnsafeCell::new(value),
        }
    }

    /// Loom's atomics cannot be made in a constant.
    #[cfg(loom)]
    pub fn new(value: T, threading: Threading) -> Self {
        let [held, visited] = Default::default();
        let value = UnsafeCell::new(value);
        Self {
            held,
            visited,
            threading,
            value,
        }
    }

    /// Waits for the value, in order to post, poll or arm.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        if self.threading.shared {
            if !try_take(&self.held) {
                take(&self.held);
            }
        } else if !claim(&self.held, &self.visited) {
            claim_after_visit(&self.held, &self.visited);
        }
        Guard {
            lock: self,
            value: PhantomData,
        }
    }

    /// Like [`lock`](Self::lock), but gives up at once if it would have to wait.
    #[inline(always)]
    #[doc(hidden)]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        if self.threading.shared {
            // Not rare, but beside the exchange a jump costs nothing.
            std::hint::cold_path();
            if !try_take(&self.held) {
                return None;
            }
        } else if !claim(&self.held, &self.visited) {
            self.held.store(false, Release);
            return None;
        }
        Some(Guard {
            lock: self,
            value: PhantomData,
        })
    }

    /// Runs `action` on the value, from any thread and however the queue is used.
    ///
    /// It fails only if a filter has barred `membarrier(2)` since the lock was made.
    /// Nothing else can show that the owner is out.
    pub(super) fn visit<R>(&self, action: impl FnOnce(&mut T) -> R) -> Result<R> {
        struct Visit<'a>(&'a AtomicBool);

        impl Drop for Visit<'_> {
            fn drop(&mut self) {
                self.0.store(false, Release);
            }
        }

        if self.threading.shared {
            return Ok(action(&mut self.lock()));
        }
        take(&self.visited);
        let _visit = Visit(&self.visited);
        // After this, either the owner sees our flag or we see the owner's.
        barrier::heavy()
            .map_err(|error| Error::os("reach a single-threaded queue by membarrier(2)", error))?;
        wait_until(|| !self.held.load(Acquire));
        // SAFETY: the owner is out, and stays out while our flag is up; so do other visitors.
        Ok(action(unsafe { &mut *self.value.get() }))
    }

    /// Lets go of the lock, for a caller that could not keep its guard.
    ///
    /// # Safety
    ///
    /// The caller holds the lock, and has forgotten the guard.
    #[inline(always)]
    #[doc(hidden)]
    pub unsafe fn force_unlock(&self) {
        self.held.store(false, Release);
    }

    /// The value, which an exclusive borrow needs no lock for.
    #[inline(always)]
    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }
}

impl<T: Default> Default for Lock<T> {
    fn default() -> Self {
        Self::new(T::default(), Threading::SHARED)
    }
}

/// Raises the owner's flag, and says whether there is no visitor.
#[inline(always)]
fn claim(held: &AtomicBool, visited: &AtomicBool) -> bool {
    held.store(true, Relaxed);
    barrier::light();
    !visited.load(Acquire)
}

#[cold]
#[inline(never)]
fn claim_after_visit(held: &AtomicBool, visited: &AtomicBool) {
    loop {
        held.store(false, Release);
        wait_until(|| !visited.load(Relaxed));
        if claim(held, visited) {
            return;
        }
    }
}

#[inline(always)]
fn try_take(flag: &AtomicBool) -> bool {
    flag.compare_exchange(false, true, Acquire, Relaxed).is_ok()
}

#[cold]
#[inline(never)]
fn take(flag: &AtomicBool) {
    wait_until(|| !flag.load(Relaxed) && try_take(flag));
}

fn wait_until(mut done: impl FnMut() -> bool) {
    let mut tries = 0u32;
    while !done() {
        barrier::pause(tries);
        tries = tries.saturating_add(1);
    }
}

/// Holds a [`Lock`] until it is dropped.
pub struct Guard<'a, T> {
    lock: &'a Lock<T>,
    value: PhantomData<&'a mut T>,
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the guard is the only way to the value.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard is the only way to the value.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.lock.held.store(false, Release);
    }
}
