//! A program's lists of buffers, as slices that the core can take.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::{ptr, slice};

use qedr_ring::PostError;
use qedr_ring::hsi::limits::{MAX_SGES, ROCE_MAX_INLINE};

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
        _ if count.cast_signed() < 0 => Err(Refusal::Malformed("num_sge is negative")),
        _ => Err(PostError::TooManySges(count).into()),
    }
}

/// The list, if it has exactly one entry.
///
/// # Safety
///
/// As for [`sges`].
#[inline(always)]
pub unsafe fn only_sge<'a>(list: *const ibv_sge, count: c_int) -> Option<&'a [ibv_sge; 1]> {
    // SAFETY: by the caller's promise.
    (count == 1).then(|| unsafe { list.cast::<[ibv_sge; 1]>().as_ref() })?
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

/// Where inline data lies, by an SGE's account.
#[inline(always)]
pub fn piece_of(sge: &ibv_sge) -> (*const u8, usize) {
    (
        ptr::with_exposed_provenance(sge.address as usize),
        sge.length as usize,
    )
}

/// Room to join inline data that comes in several pieces.
pub struct Joined([MaybeUninit<u8>; ROCE_MAX_INLINE]);

impl Joined {
    #[inline(always)]
    pub fn new() -> Self {
        Self([MaybeUninit::uninit(); ROCE_MAX_INLINE])
    }

    /// Nothing is read unless the pieces together are within the limit.
    ///
    /// # Safety
    ///
    /// If they are, each is as for [`bytes`].
    #[inline(never)]
    pub unsafe fn join(
        &mut self,
        pieces: impl Iterator<Item = (*const u8, usize)> + Clone,
    ) -> Result<&[u8], Refusal> {
        let total = pieces
            .clone()
            .fold(0usize, |total, (_, length)| total.saturating_add(length));
        let mut filled = 0;
        for (start, length) in pieces {
            let room = self
                .0
                .get_mut(filled..total)
                .and_then(|room| room.get_mut(..length));
            let room = room.ok_or(too_long(total))?;
            // SAFETY: by the caller's promise.
            room.write_copy_of_slice(unsafe { bytes(start, length) }?);
            filled += length;
        }
        // SAFETY: the loop wrote that many bytes.
        Ok(unsafe { slice::from_raw_parts(self.0.as_ptr().cast(), filled) })
    }
}
