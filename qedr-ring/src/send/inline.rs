//! Copying inline data into a WQE, where the card wants each 8 bytes reversed.
//! Ref: qelr `swap_wqe_data64`.
//!
//! No copy reads outside the caller's bytes: a ragged end is read by loading the
//! last 8 bytes again, and shifting out those already copied.

use core::ptr::NonNull;

use qedr_hsi::limits::ELEMENT_SIZE;

use crate::dma::Element;

const WORD: usize = size_of::<u64>();

/// Whether vector instructions may be used to copy inline data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
pub struct Simd {
    usable: bool,
}

impl Simd {
    /// Only general-purpose registers, as an interrupt handler may need.
    pub const NONE: Self = Self { usable: false };

    /// SSSE3 on x86-64 or NEON on aarch64, if the CPU has it and the target
    /// allows vector registers. Asking is slow in a virtual machine, so ask once.
    pub fn detect() -> Self {
        Self {
            usable: vector::is_present(),
        }
    }

    /// Whether any vector instructions will be used.
    pub const fn is_vector(self) -> bool {
        self.usable
    }

    /// Copies `bytes`, and pads the last element with zeros.
    ///
    /// # Safety
    ///
    /// `to` has room for `bytes.len().div_ceil(16)` elements.
    #[inline(always)]
    pub(super) unsafe fn copy_reversed(self, bytes: &[u8], to: NonNull<Element>) {
        let (whole, ragged) = bytes.as_chunks::<ELEMENT_SIZE>();
        // SAFETY: each whole chunk and the ragged end take one element, and
        // `usable` is only set when the CPU has the instructions.
        unsafe {
            // For so few, a loop's set-up or a call would cost more than the copy.
            match whole {
                [] => {}
                &[only] => scalar_copy(&[only], to),
                &[first, second] => scalar_copy(&[first, second], to),
                _ if self.usable => vector::copy(whole, to),
                _ => scalar_copy(whole, to),
            }
            if !ragged.is_empty() {
                to.add(whole.len()).write(last_element(bytes, ragged));
            }
        }
    }
}

/// Copies `pieces` as if they were joined. Joining them first would be slower, since
/// a CPU cannot pass several small stores on to one wide load.
///
/// # Safety
///
/// `to` has room for an element for each 16 bytes of the sum, and for any that are left.
#[inline(always)]
pub(super) unsafe fn gather_reversed(pieces: &[&[u8]], to: NonNull<Element>) {
    let mut next = to.cast::<u64>();
    let mut store = |word: u64| {
        // SAFETY: each word that is stored lies in an element that has some of the bytes.
        // Volatile keeps the compiler from turning these short loops into long ones of vectors.
        unsafe {
            next.write_volatile(word.to_le());
            next = next.add(1);
        }
    };
    // The bytes that await the rest of their word, earliest highest, and the bits so far.
    let (mut waiting, mut bits) = (0u64, 0u32);
    for piece in pieces {
        // Rotating a word by the bits that wait brings its tail to the top, ready to wait in turn.
        let (shift, head) = (bits, u64::MAX.wrapping_shr(bits));
        let (whole, ragged) = piece.as_chunks::<WORD>();
        for word in whole {
            let word = u64::from_be_bytes(*word).rotate_right(shift);
            store(waiting | word & head);
            waiting = word & !head;
        }
        bits = bits.wrapping_add((piece.len() as u32).wrapping_mul(u8::BITS));
        if !ragged.is_empty() {
            let word = last_word(piece).rotate_right(shift);
            waiting |= word & head;
            if bits % u64::BITS < shift % u64::BITS {
                store(waiting);
                waiting = word & !head;
            }
        }
    }
    let in_last_element = bits % (2 * u64::BITS);
    if !bits.is_multiple_of(u64::BITS) {
        store(waiting);
    }
    if (1..=u64::BITS).contains(&in_last_element) {
        store(0);
    }
}

/// Eight bytes as the ring holds them.
#[inline]
fn reversed(bytes: [u8; WORD]) -> u64 {
    u64::from_ne_bytes(bytes).swap_bytes()
}

/// # Safety
///
/// `to` has room for an element for each chunk.
#[inline]
pub(super) unsafe fn scalar_copy(chunks: &[[u8; ELEMENT_SIZE]], to: NonNull<Element>) {
    for (index, chunk) in chunks.iter().enumerate() {
        let [first, second]: [[u8; WORD]; 2] = zerocopy::transmute!(*chunk);
        // SAFETY: by the caller's promise. Volatile keeps the compiler from
        // turning this short loop into a long one of vectors.
        unsafe {
            let words = to.add(index).cast::<u64>();
            words.write_volatile(reversed(first));
            words.add(1).write_volatile(reversed(second));
        }
    }
}

/// The 1 to 8 of `bytes` that fall in their last word, as a number with the earliest highest.
#[inline]
fn last_word(bytes: &[u8]) -> u64 {
    let last_eight = match bytes.last_chunk::<WORD>() {
        Some(last) => u64::from_be_bytes(*last),
        None => bytes
            .iter()
            .fold(0, |word, &byte| word << u8::BITS | u64::from(byte)),
    };
    let padding = (bytes.len().wrapping_neg() % WORD) as u32;
    last_eight.wrapping_shl(padding.wrapping_mul(u8::BITS))
}

/// The element for `ragged`, the last 1 to 15 of `bytes`.
#[inline]
fn last_element(bytes: &[u8], ragged: &[u8]) -> Element {
    let last = last_word(bytes).to_le();
    match ragged.first_chunk::<WORD>() {
        Some(first) if ragged.len() > WORD => [reversed(*first), last],
        _ => [last, 0],
    }
}

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod vector {
    use core::arch::x86_64::{
        __cpuid, _mm_loadu_si128, _mm_set_epi8, _mm_shuffle_epi8, _mm_storeu_si128,
    };

    use super::{ELEMENT_SIZE, Element, NonNull};

    pub(super) fn is_present() -> bool {
        const FEATURES_LEAF: u32 = 1;
        const SSSE3: u32 = 1 << 9;
        __cpuid(FEATURES_LEAF).ecx & SSSE3 != 0
    }

    /// # Safety
    ///
    /// The CPU has SSSE3, and `to` has room for an element for each chunk.
    #[target_feature(enable = "ssse3")]
    pub(super) unsafe fn copy(chunks: &[[u8; ELEMENT_SIZE]], to: NonNull<Element>) {
        let order = _mm_set_epi8(8, 9, 10, 11, 12, 13, 14, 15, 0, 1, 2, 3, 4, 5, 6, 7);
        for (index, chunk) in chunks.iter().enumerate() {
            // SAFETY: a chunk and an element are one vector each, and neither need be aligned.
            unsafe {
                let shuffled = _mm_shuffle_epi8(_mm_loadu_si128(chunk.as_ptr().cast()), order);
                _mm_storeu_si128(to.add(index).as_ptr().cast(), shuffled);
            }
        }
    }
}

#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
mod vector {
    use core::arch::aarch64::{vld1q_u8, vrev64q_u8, vst1q_u8};

    use super::{ELEMENT_SIZE, Element, NonNull};

    pub(super) fn is_present() -> bool {
        true
    }

    /// # Safety
    ///
    /// `to` has room for an element for each chunk.
    #[inline]
    pub(super) unsafe fn copy(chunks: &[[u8; ELEMENT_SIZE]], to: NonNull<Element>) {
        for (index, chunk) in chunks.iter().enumerate() {
            // SAFETY: the target has NEON, and a chunk and an element are one vector each.
            unsafe {
                vst1q_u8(
                    to.add(index).as_ptr().cast(),
                    vrev64q_u8(vld1q_u8(chunk.as_ptr())),
                )
            };
        }
    }
}

#[cfg(not(any(
    all(target_arch = "x86_64", target_feature = "sse2"),
    all(target_arch = "aarch64", target_feature = "neon")
)))]
mod vector {
    pub(super) use super::scalar_copy as copy;

    pub(super) fn is_present() -> bool {
        false
    }
}
