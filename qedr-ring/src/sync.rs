//! State that two threads share, in storage from the caller. Under `--cfg loom`
//! it is built from loom's types, so that the handovers can be model-checked.

use core::marker::PhantomData;
use core::ptr::NonNull;
#[cfg(not(loom))]
pub(crate) use core::sync::atomic::AtomicU32;

#[cfg(loom)]
pub(crate) use loom::sync::atomic::AtomicU32;

use crate::{Resource, SetupError};

#[cfg(not(loom))]
type UnsafeCell<T> = core::cell::UnsafeCell<T>;
#[cfg(loom)]
type UnsafeCell<T> = loom::cell::UnsafeCell<T>;

/// A value whose users take turns, by an atomic that lies elsewhere.
#[derive(Default)]
pub(crate) struct TurnCell<T>(UnsafeCell<T>);

impl<T: Copy> TurnCell<T> {
    /// # Safety
    ///
    /// No other thread is writing the cell.
    #[inline]
    pub(crate) unsafe fn read(&self) -> T {
        #[cfg(loom)]
        // SAFETY: by the caller's promise.
        return self.0.with(|value| unsafe { *value });
        #[cfg(not(loom))]
        // SAFETY: by the caller's promise.
        unsafe {
            *self.0.get()
        }
    }

    /// # Safety
    ///
    /// No other thread is using the cell. `T` is aligned as a `u64` is, and has no padding.
    #[inline]
    pub(crate) unsafe fn write(&self, new: T) {
        #[cfg(loom)]
        // SAFETY: by the caller's promise.
        self.0.with_mut(|value| unsafe { *value = new });
        #[cfg(not(loom))]
        // SAFETY: by the caller's promise.
        unsafe {
            crate::words::store(self.0.get(), new);
        }
    }
}

/// Counters, followed by a power of two of slots, laid out in borrowed words.
pub(crate) struct SharedRing<'a, C, S> {
    counters: NonNull<C>,
    mask: u32,
    /// The slots that were asked for.
    slots: u32,
    storage: PhantomData<&'a (C, S)>,
}

impl<C, S> Clone for SharedRing<'_, C, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<C, S> Copy for SharedRing<'_, C, S> {}

// SAFETY: the ring gives out only shared references. Its users put nothing in it
// but atomics and `TurnCell`s of plain data, whose accessors state their own terms.
unsafe impl<C: Send, S: Send> Send for SharedRing<'_, C, S> {}

impl<'a, C: Default, S: Default> SharedRing<'a, C, S> {
    const SLOTS_OFFSET: usize = size_of::<C>().next_multiple_of(size_of::<u64>());

    /// Words of storage for at least `slots` slots, which is at most 2¹⁶.
    pub(crate) const fn words(slots: u32) -> usize {
        let bytes = (Self::mask(slots) as usize)
            .wrapping_add(1)
            .wrapping_mul(size_of::<S>());
        bytes
            .wrapping_add(Self::SLOTS_OFFSET)
            .div_ceil(size_of::<u64>())
    }

    const fn mask(slots: u32) -> u32 {
        match slots.checked_next_power_of_two() {
            Some(power) => power.wrapping_sub(1),
            None => 0,
        }
    }

    pub(crate) fn new(storage: &'a mut [u64], slots: u32) -> Result<Self, SetupError> {
        const { assert!(align_of::<C>() <= align_of::<u64>() && align_of::<S>() <= align_of::<u64>()) };
        let given = u32::try_from(storage.len()).unwrap_or(u32::MAX);
        SetupError::at_least(Resource::ShadowWords, given, Self::words(slots) as u32)?;
        let ring = Self {
            counters: NonNull::from(storage).cast(),
            mask: Self::mask(slots),
            slots,
            storage: PhantomData,
        };
        // SAFETY: the storage is borrowed exclusively, and is long and aligned enough.
        unsafe {
            ring.counters.write(C::default());
            for index in 0..=ring.mask {
                ring.slot_address(index).write(S::default());
            }
        }
        Ok(ring)
    }

    pub(crate) fn slots(&self) -> u32 {
        self.slots
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        self.counters == other.counters
    }

    #[inline]
    pub(crate) fn counters(&self) -> &C {
        // SAFETY: `new` initialised them, and the storage is still borrowed.
        unsafe { self.counters.as_ref() }
    }

    /// The slot for a running count.
    #[inline]
    pub(crate) fn slot(&self, count: u32) -> &S {
        // SAFETY: `new` initialised every slot, and the storage is still borrowed.
        unsafe { self.slot_address(count).as_ref() }
    }

    #[inline]
    fn slot_address(&self, count: u32) -> NonNull<S> {
        // SAFETY: `new` checked that the storage holds `mask + 1` slots.
        unsafe {
            let slots = self.counters.byte_add(Self::SLOTS_OFFSET).cast::<S>();
            slots.add((count & self.mask) as usize)
        }
    }
}
