//! A queue that lies beside the memory that it borrows.

use core::mem::{ManuallyDrop, MaybeUninit};
use core::ops::{Deref, DerefMut};

/// Holds a value whose references outlive their memory in type, though not in use.
///
/// A reference that is passed to a function, even inside a structure, must stay
/// valid until that function returns. So a `destroy(self)` could never free what
/// its own queue borrows, but for `MaybeUninit`, which makes no such promise.
///
/// If this is merely dropped, the value is leaked along with its memory.
pub(crate) struct Borrower<T>(MaybeUninit<T>);

impl<T> Borrower<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(MaybeUninit::new(value))
    }

    /// Drops the value, and only then the memory that it borrows.
    pub(crate) fn end_with<M>(mut self, memory: ManuallyDrop<M>) {
        // SAFETY: `new` initialised it, and it is not used again.
        unsafe { self.0.assume_init_drop() };
        drop(ManuallyDrop::into_inner(memory));
    }
}

impl<T> Deref for Borrower<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: `new` initialised it.
        unsafe { self.0.assume_init_ref() }
    }
}

impl<T> DerefMut for Borrower<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as for `deref`.
        unsafe { self.0.assume_init_mut() }
    }
}
