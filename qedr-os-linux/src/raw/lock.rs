//! The lock around a queue.
//!
//! A post or a poll lasts nanoseconds, so the lock spins, and unlocks with a
//! plain store where a futex would need a second atomic exchange.
//!
//! Most queues are used by one thread, for which even one exchange is a third of a post.
//! So the first thread to use a queue becomes its *owner*, and enters by raising a flag
//! with a plain store. When another comes, it ends the ownership for good, and pays for
//! both with `membarrier(2)`, which acts as a fence on every other thread.
//!
//! A program may hand over queue after queue. So a change-over lengthens the *probation*,
//! the uses in a row that earn any thread a queue, to twice what the old owner had served.
//! Queues that have an owner by then still cost a change-over each; later ones soon get none.

mod barrier;
#[cfg(test)]
mod tests;

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub(super) use self::barrier::register as allow_owners;
use crate::sync::{AtomicBool, AtomicU64, AtomicUsize};

/// In place of an owner: there has been none yet.
const NOBODY: usize = 0;
/// In place of an owner: there will be none again. An earlier one may be about to raise
/// its flag, and would then lower it under a successor.
const EVERYONE: usize = 1;

/// How many threads post to or poll a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Threading {
    shared: bool,
}

impl Threading {
    /// Any thread may use the queue at any time.
    pub const SHARED: Self = Self { shared: true };

    /// Whether uses of the queue may overlap.
    pub const fn is_shared(self) -> bool {
        self.shared
    }

    /// The queue may pass from thread to thread, at one atomic exchange for each move.
    /// Any thread may create, modify and destroy the objects around it, but it takes real
    /// locks once a thread other than its user has done so. In a process where that has
    /// happened, a new queue takes them too, for its first few uses.
    ///
    /// Where the kernel lacks or bars `membarrier(2)` this is [`SHARED`](Self::SHARED).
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

/// Why a thread wants the value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// To post, poll or arm.
    Use,
    /// For anything else. The thread that makes a queue is often not the one that uses it.
    Visit,
}

/// A spin lock that backs off, and that costs a single thread next to nothing.
#[repr(C)] // What the owner reads shares a cache line with the start of the value.
pub struct Lock<T> {
    /// Written only by a thread that has `taken`.
    owner: AtomicUsize,
    owner_is_in: AtomicBool,
    /// The real lock.
    taken: AtomicBool,
    /// Which of those two flags the holder must lower.
    holder_took: AtomicBool,
    threading: Threading,
    value: UnsafeCell<T>,
    /// The last user before there was an owner, and its uses in a row, less one.
    candidate: AtomicUsize,
    streak: AtomicU64,
}

// SAFETY: the flags, with the promise behind `Threading::single`, let in one thread at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

macro_rules! unowned {
    ($value:expr, $threading:expr) => {
        Lock {
            owner: AtomicUsize::new(NOBODY),
            owner_is_in: AtomicBool::new(false),
            taken: AtomicBool::new(false),
            holder_took: AtomicBool::new(false),
            threading: $threading,
            value: UnsafeCell::new($value),
            candidate: AtomicUsize::new(NOBODY),
            streak: AtomicU64::new(0),
        }
    };
}

impl<T> Lock<T> {
    /// Puts `value` behind a lock.
    #[cfg(not(loom))]
    pub const fn new(value: T, threading: Threading) -> Self {
        unowned!(value, threading)
    }

    /// Loom's atomics cannot be made in a constant.
    #[cfg(loom)]
    pub fn new(value: T, threading: Threading) -> Self {
        unowned!(value, threading)
    }

    /// Waits for the value, in order to post, poll or arm.
    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        if !self.enter_as_owner() {
            self.wait_to_enter(Purpose::Use);
        }
        self.guard()
    }

    /// Like [`lock`](Self::lock), but gives up at once if another has the value.
    #[inline]
    #[doc(hidden)]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        if !self.enter_as_owner() {
            self.try_take().then_some(())?;
            self.change_over(Purpose::Use);
            if self.owner_is_in.load(Acquire) {
                self.taken.store(false, Release);
                return None;
            }
            self.enter(Purpose::Use);
        }
        Some(self.guard())
    }

    /// Like [`lock`](Self::lock), but only if that needs no real lock, so it calls nothing.
    #[inline]
    #[doc(hidden)]
    pub fn lock_as_owner(&self) -> Option<Guard<'_, T>> {
        self.enter_as_owner().then(|| self.guard())
    }

    /// Runs `action` under [that](Self::lock_as_owner). If `action` unwinds, the lock stays held.
    #[inline(always)]
    #[doc(hidden)]
    pub fn if_owner<R>(&self, action: impl FnOnce(&mut T) -> R) -> Option<R> {
        let result = action(&mut ManuallyDrop::new(self.lock_as_owner()?));
        self.owner_is_in.store(false, Release);
        Some(result)
    }

    /// Runs `action` on the value, from any thread and however the queue is used.
    pub(super) fn visit<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        self.wait_to_enter(Purpose::Visit);
        action(&mut self.guard())
    }

    /// Lets go of the lock, for a caller that could not keep its guard.
    ///
    /// # Safety
    ///
    /// The caller holds the lock, and has forgotten the guard.
    #[inline]
    #[doc(hidden)]
    pub unsafe fn force_unlock(&self) {
        if self.holder_took.load(Relaxed) {
            std::hint::cold_path();
            self.holder_took.store(false, Relaxed);
            self.taken.store(false, Release);
        } else {
            self.owner_is_in.store(false, Release);
        }
    }

    /// The value, which an exclusive borrow needs no lock for.
    #[inline]
    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    #[inline]
    fn guard(&self) -> Guard<'_, T> {
        Guard {
            lock: self,
            value: PhantomData,
        }
    }

    #[inline]
    fn enter_as_owner(&self) -> bool {
        let me = barrier::this_thread();
        // The owner may still have a guard, or may have sent one to another thread.
        if self.owner.load(Relaxed) != me || self.owner_is_in.load(Acquire) {
            std::hint::cold_path();
            return false;
        }
        self.owner_is_in.store(true, Relaxed);
        barrier::light();
        if self.owner.load(Relaxed) != me {
            std::hint::cold_path();
            self.owner_is_in.store(false, Release);
            return false;
        }
        true
    }

    #[inline]
    fn try_take(&self) -> bool {
        (self.taken.compare_exchange(false, true, Acquire, Relaxed)).is_ok()
    }

    #[cold]
    #[inline(never)]
    fn wait_to_enter(&self, purpose: Purpose) {
        wait_until(|| !self.taken.load(Relaxed) && self.try_take());
        self.change_over(purpose);
        wait_until(|| !self.owner_is_in.load(Acquire));
        self.enter(purpose);
    }

    /// With the lock taken, keeps any other thread from entering as the owner from now on.
    #[inline]
    fn change_over(&self, purpose: Purpose) {
        let owner = self.owner.load(Relaxed);
        let takes_turns = purpose == Purpose::Use && !self.threading.shared;
        if matches!(owner, NOBODY | EVERYONE) || owner == barrier::this_thread() || takes_turns {
            return;
        }
        self.owner.store(EVERYONE, Relaxed);
        // After this, either the owner sees that or we see its flag.
        barrier::heavy();
        barrier::lengthen_probation(self.streak.load(Relaxed));
    }

    /// With the lock taken and the owner out, becomes the holder, and the owner if it may.
    #[inline]
    fn enter(&self, purpose: Purpose) {
        let me = barrier::this_thread();
        let owns = match self.owner.load(Relaxed) {
            EVERYONE => false,
            NOBODY => purpose == Purpose::Use && barrier::has_served_probation(self.count_use(me)),
            _ => true,
        };
        if owns {
            self.owner.store(me, Relaxed);
            self.owner_is_in.store(true, Relaxed);
            self.taken.store(false, Release);
        } else {
            self.holder_took.store(true, Relaxed);
        }
    }

    fn count_use(&self, me: usize) -> u64 {
        let again = self.candidate.load(Relaxed) == me;
        let streak = u64::from(again) * (self.streak.load(Relaxed) + 1);
        self.candidate.store(me, Relaxed);
        self.streak.store(streak, Relaxed);
        streak
    }
}

impl<T: Default> Default for Lock<T> {
    fn default() -> Self {
        Self::new(T::default(), Threading::SHARED)
    }
}

#[inline]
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

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the guard is the only way to the value.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard is the only way to the value.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this is the guard, and it is not used again.
        unsafe { self.lock.force_unlock() };
    }
}
