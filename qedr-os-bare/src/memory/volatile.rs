//! Copies to and from memory that the card may be using.
//!
//! A plain copy lets the compiler assume that no one else writes the bytes. It may
//! then read one twice, so that a value changes after it has been checked.

use core::ptr::NonNull;

use volatile::VolatilePtr;

const WORD: usize = size_of::<usize>();

/// Gives `step` the offset of each access to `length` bytes of `shared`, and whether
/// it is an aligned word rather than a byte.
#[inline]
fn for_each_access(shared: NonNull<u8>, length: usize, mut step: impl FnMut(usize, bool)) {
    let head = (shared.addr().get().wrapping_neg() % WORD).min(length);
    let words = length.wrapping_sub(head) / WORD;
    let word_at = |index: usize| head.wrapping_add(index.wrapping_mul(WORD));
    (0..head).for_each(|offset| step(offset, false));
    (0..words).for_each(|index| step(word_at(index), true));
    (word_at(words)..length).for_each(|offset| step(offset, false));
}

/// Reads each of `length` bytes of `shared` once.
///
/// # Safety
///
/// Both ranges are valid, and they do not overlap.
pub(super) unsafe fn copy_out(shared: NonNull<u8>, private: NonNull<u8>, length: usize) {
    // SAFETY: each access is inside the ranges, and a word is aligned on the shared side.
    for_each_access(shared, length, |offset, is_word| unsafe {
        let (from, to) = (shared.add(offset), private.add(offset));
        if is_word {
            to.cast()
                .write_unaligned(VolatilePtr::new_read_only(from.cast::<usize>()).read());
        } else {
            to.write(VolatilePtr::new_read_only(from).read());
        }
    });
}

/// Writes each of `length` bytes of `shared` once.
///
/// # Safety
///
/// As for [`copy_out`].
pub(super) unsafe fn copy_in(shared: NonNull<u8>, private: NonNull<u8>, length: usize) {
    // SAFETY: as for `copy_out`.
    for_each_access(shared, length, |offset, is_word| unsafe {
        let (from, to) = (private.add(offset), shared.add(offset));
        if is_word {
            VolatilePtr::new(to.cast()).write(from.cast::<usize>().read_unaligned());
        } else {
            VolatilePtr::new(to).write(from.read());
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_byte_is_touched_once_and_no_aligned_word_is_torn() {
        let words = [0_usize; 5];
        for (start, length) in (0..WORD).flat_map(|start| (0..4 * WORD).map(move |n| (start, n))) {
            // SAFETY: it is inside the first word.
            let shared = unsafe { NonNull::from(&words).cast::<u8>().add(start) };
            let mut next = 0;
            for_each_access(shared, length, |offset, is_word| {
                let is_whole = (start + offset).is_multiple_of(WORD) && offset + WORD <= length;
                assert_eq!((offset, is_word), (next, is_whole));
                next += if is_word { WORD } else { 1 };
            });
            assert_eq!(next, length);
        }
    }
}
