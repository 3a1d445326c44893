//! A program's lists of buffers, as slices that the core can take.

use std::mem::MaybeUninit;
use std::{ptr, slice};

use qedr_ring::hsi::limits::{MAX_SGES, ROCE_MAX_INLINE};
use qedr_ring::{Payload, PostError};

use super::refusal::Refusal;
use crate::libibverbs::sys::ibv_sge;

/// The count is checked first, because a wild one must not become a slice's length.
///
/// # Safety
///
/// If `count` is within the card's limit, `list` is null or has that many entries.
#[inline(always)]
pub unsafe fn sges<'a>(list: *const ibv_sge, count: usize) -> Result<&'a [ibv_sge], Refusal> {
    match count {
        // SAFETY: by the caller's promise.
        1..=MAX_SGES if !list.is_null() => Ok(unsafe { slice::from_raw_parts(list, count) }),
        0 => Ok(&[]),
        1..=MAX_SGES => Err(Refusal::Malformed("sg_list is null")),
        _ => Err(bad_count(count)),
    }
}

/// Why a list cannot have `count` entries, which is past the card's limit.
#[cold]
pub fn bad_count(count: usize) -> Refusal {
    match count.cast_signed() {
        ..0 => Refusal::Malformed("num_sge is negative"),
        _ => PostError::TooManySges(count).into(),
    }
}

/// One piece of inline data.
///
/// # Safety
///
/// If `length` is within the card's limit, `start` is null or has that many bytes.
#[inline(always)]
pub unsafe fn bytes<'a>(start: *const u8, length: usize) -> Result<&'a [u8], Refusal> {
    match length {
        1..=ROCE_MAX_INLINE if !start.is_null() => {
            // SAFETY: by the caller's promise.
            Ok(unsafe { slice::from_raw_parts(start, length) })
        }
        0 => Ok(&[]),
        1..=ROCE_MAX_INLINE => Err(Refusal::Malformed("the address of inline data is null")),
        _ => Err(too_long(length)),
    }
}

#[inline(always)]
fn too_long(length: usize) -> Refusal {
    PostError::InlineTooLong {
        length,
        limit: ROCE_MAX_INLINE as u32,
    }
    .into()
}

/// The inline data that an SGE points to.
///
/// # Safety
///
/// As for [`bytes`].
#[inline(always)]
pub unsafe fn bytes_of<'a>(sge: &ibv_sge) -> Result<&'a [u8], Refusal> {
    let start = ptr::with_exposed_provenance(sge.address as usize);
    // SAFETY: by the caller's promise.
    unsafe { bytes(start, sge.length as usize) }
}

/// Room for a list of up to `N` pieces of inline data.
pub struct Pieces<'a, const N: usize>([MaybeUninit<&'a [u8]>; N]);

impl<'a, const N: usize> Pieces<'a, N> {
    #[inline(always)]
    pub fn new() -> Self {
        Self([MaybeUninit::uninit(); N])
    }

    /// Lists those of `pieces` that are not empty.
    #[inline(always)]
    pub fn list(
        &mut self,
        pieces: impl Iterator<Item = Result<&'a [u8], Refusal>>,
    ) -> Result<Payload<'_>, Refusal> {
        let mut count = 0;
        for piece in pieces {
            let piece = piece?;
            if !piece.is_empty() {
                let place = self.0.get_mut(count).ok_or(too_long(count + 1))?;
                place.write(piece);
                count += 1;
            }
        }
        // SAFETY: the loop wrote that many.
        let pieces = unsafe { slice::from_raw_parts(self.0.as_ptr().cast(), count) };
        Ok(Payload::InlinePieces(pieces))
    }
}
