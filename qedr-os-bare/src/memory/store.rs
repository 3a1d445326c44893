//! Bookkeeping memory, whose address the card is never told.

use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;
use core::sync::atomic::AtomicU32;

use super::bitmap::Bitmap;
use crate::MemoryError;

/// The step in which the memory is handed out.
type Unit = [u64; 8];
const UNIT_SIZE: usize = size_of::<Unit>();

pub(super) struct Store<'m> {
    first: NonNull<Unit>,
    bitmap: Bitmap<'m>,
}

// SAFETY: the atomic bitmap gives each unit to one owner at a time.
unsafe impl Send for Store<'_> {}
// SAFETY: as above.
unsafe impl Sync for Store<'_> {}

impl<'m> Store<'m> {
    pub(super) fn new(memory: &'m mut [MaybeUninit<u64>]) -> Self {
        let bitmap_words = Bitmap::words(size_of_val(memory) / UNIT_SIZE);
        let (front, rest) = memory
            .split_at_mut_checked(bitmap_words.div_ceil(2))
            .unwrap_or_default();
        front.fill(MaybeUninit::new(0));
        // SAFETY: the words are borrowed exclusively, and each is two valid atomics.
        let (_, words, _) = unsafe { front.align_to_mut::<AtomicU32>() };
        Self {
            bitmap: Bitmap::new(words, size_of_val(rest) / UNIT_SIZE),
            first: NonNull::from(rest).cast(),
        }
    }

    pub(super) fn bytes_taken(&self) -> usize {
        self.bitmap.taken().wrapping_mul(UNIT_SIZE)
    }

    /// Makes `len` values with `make`.
    pub(super) fn place<T>(
        &self,
        len: usize,
        mut make: impl FnMut() -> T,
    ) -> Result<Stored<'_, T>, MemoryError> {
        const { assert!(align_of::<T>() <= align_of::<Unit>()) };
        let first = self.take(len.saturating_mul(size_of::<T>()))?.cast::<T>();
        for index in 0..len {
            // SAFETY: the units are ours, and are long and aligned enough for `len` values.
            unsafe { first.add(index).write(make()) };
        }
        let values = NonNull::slice_from_raw_parts(first, len);
        Ok(Stored {
            values,
            store: self,
            owns: PhantomData,
        })
    }

    /// Undoes [`Stored::leak`].
    ///
    /// # Safety
    ///
    /// `values` were leaked from this store, and are still initialised.
    pub(super) unsafe fn adopt<T>(&self, values: NonNull<[T]>) -> Stored<'_, T> {
        Stored {
            values,
            store: self,
            owns: PhantomData,
        }
    }

    fn take(&self, bytes: usize) -> Result<NonNull<Unit>, MemoryError> {
        let unit = self
            .bitmap
            .take(units(bytes))
            .ok_or(MemoryError::OutOfBookkeeping { bytes })?;
        // SAFETY: the bitmap has a bit only for each unit of the memory.
        Ok(unsafe { self.first.add(unit) })
    }

    fn release(&self, start: NonNull<Unit>, bytes: usize) {
        let unit = start.addr().get().wrapping_sub(self.first.addr().get()) / UNIT_SIZE;
        self.bitmap.release(unit..unit.wrapping_add(units(bytes)));
    }
}

fn units(bytes: usize) -> usize {
    bytes.div_ceil(UNIT_SIZE).max(1)
}

/// A slice in bookkeeping memory, which goes back when it is dropped.
pub(crate) struct Stored<'a, T> {
    values: NonNull<[T]>,
    store: &'a Store<'a>,
    owns: PhantomData<T>,
}

// SAFETY: it owns its values as a box does.
unsafe impl<T: Send> Send for Stored<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Stored<'_, T> {}

impl<T> Stored<'_, T> {
    /// Where the values are. They stay there however this handle moves.
    pub(crate) fn as_non_null(&self) -> NonNull<[T]> {
        self.values
    }

    /// Keeps the values for as long as the memory lasts.
    pub(crate) fn leak(self) -> NonNull<[T]> {
        core::mem::ManuallyDrop::new(self).values
    }
}

impl<T> Deref for Stored<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: `place` initialised the values, and they are ours.
        unsafe { self.values.as_ref() }
    }
}

impl<T> DerefMut for Stored<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`.
        unsafe { self.values.as_mut() }
    }
}

impl<T> Drop for Stored<'_, T> {
    fn drop(&mut self) {
        let (start, bytes) = (self.values.cast::<Unit>(), size_of_val::<[T]>(self));
        // SAFETY: the values are initialised, and are never used again.
        unsafe { self.values.drop_in_place() };
        // SAFETY: the bytes are still ours. Zeroing them takes away the values' padding,
        // which the owner of the memory must not find when it has its words back.
        unsafe { start.cast::<u8>().write_bytes(0, bytes) };
        self.store.release(start, bytes);
    }
}
