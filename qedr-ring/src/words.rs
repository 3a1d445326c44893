//! Stores as wide as a word. A post is bound by its stores, and the compiler would make one for each field.

/// # Safety
///
/// `to` is aligned for a `u64` and valid for writes, and `T` has no padding.
#[inline]
pub(crate) unsafe fn store<T>(to: *mut T, value: T) {
    const { assert!(size_of::<T>().is_multiple_of(size_of::<u64>())) };
    let (from, to) = ((&raw const value).cast::<u64>(), to.cast::<u64>());
    for word in 0..size_of::<T>() / size_of::<u64>() {
        // SAFETY: the word is inside both, and initialised. Volatile keeps it in one piece.
        unsafe { to.add(word).write_volatile(from.add(word).read_unaligned()) };
    }
}
