//! The lock around a queue.
//!
//! A post or a poll lasts nanoseconds, so the lock spins, and unlocks with a
//! plain store where a futex would need a second atomic exchange.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

/// Whether an object needs its locks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Threading {
    shared: bool,
}

impl Threading {
    /// Any thread may use the object at any time.
    pub const SHARED: Self = Self { shared: true };

    /// The object takes no locks.
    ///
    /// # Safety
    ///
    /// No two uses of an object made with this may overlap. Creating, resetting
    /// or destroying a queue is a use of its completion queue.
    pub const unsafe fn single() -> Self {
        Self { shared: false }
    }
}

/// A spin lock that backs off, and that can be turned off.
#[repr(C)] // The flag shares a cache line with the start of the value.
pub struct Lock<T> {
    held: AtomicBool,
    threading: Threading,
    value: UnsafeCell<T>,
}

// SAFETY: the flag, or the promise behind `Threading::single`, lets in one thread at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    /// Puts `value` behind a lock.
    pub const fn new(value: T, threading: Threading) -> Self {
        Self {
            held: AtomicBool::new(false),
            threading,
            value: UnsafeCell::new(value),
        }
    }

    /// Waits for the value.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        if self.threading.shared && self.held.swap(true, Acquire) {
            contend(&self.held);
        }
        Guard {
            lock: self,
            value: PhantomData,
        }
    }

    /// Lets go of the lock, for a caller that could not keep its guard.
    ///
    /// # Safety
    ///
    /// The caller holds the lock, and has forgotten the guard.
    #[inline(always)]
    pub unsafe fn force_unlock(&self) {
        self.held.store(false, Release);
    }

    /// The value, which an exclusive borrow needs no lock for.
    #[inline(always)]
    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }
}

/// The holder may have been preempted, so stop spinning after a while. Only
/// sleeping lets a holder of lower real-time priority run.
#[cold]
#[inline(never)]
fn contend(held: &AtomicBool) {
    const SPINS: u32 = 128;
    const YIELDS: u32 = 1024;
    const NAP: Duration = Duration::from_micros(50);
    let mut tries = 0u32;
    while held.load(Relaxed) || held.swap(true, Acquire) {
        match tries {
            0..SPINS => std::hint::spin_loop(),
            SPINS..YIELDS => std::thread::yield_now(),
            _ => std::thread::sleep(NAP),
        }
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
