//! A program's lists of buffers, as slices that the core can take.

use std::{ptr, slice};

use qedr_ring::hsi::limits::{MAX_SGES, ROCE_MAX_INLINE};
use qedr_ring::{Payload, PostError};

use super::refusal::Refusal;
use crate::libibverbs::sys::{ibv_data_buf, ibv_sge};

/// The count is checked first, because a wild one must not become a slice's length.
///
/// # Safety
///
/// If `count` is within the card's limit, `list` is null or has that many entries.
#[inline]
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
fn bad_count(count: usize) -> Refusal {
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
#[inline]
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

#[inline]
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
#[inline]
pub unsafe fn bytes_of<'a>(sge: &ibv_sge) -> Result<&'a [u8], Refusal> {
    let start = ptr::with_exposed_provenance(sge.address as usize);
    // SAFETY: by the caller's promise.
    unsafe { bytes(start, sge.length as usize) }
}

/// A lone piece is quicker to copy as such.
#[inline]
pub fn inline<'a>(pieces: &'a [&'a [u8]]) -> Payload<'a> {
    match pieces {
        [whole] => Payload::Inline(whole),
        pieces => Payload::InlinePieces(pieces),
    }
}

/// A list of pieces of inline data.
///
/// # Safety
///
/// Unless `count` is wild, `list` is null or has that many entries.
#[inline]
pub unsafe fn data_list<'a>(
    list: *const ibv_data_buf,
    count: usize,
) -> Result<&'a [ibv_data_buf], Refusal> {
    /// Far more than it takes to give each inline byte a piece of its own.
    const MAX_PIECES: usize = 4096;
    match count {
        // SAFETY: by the caller's promise.
        1..=MAX_PIECES if !list.is_null() => Ok(unsafe { slice::from_raw_parts(list, count) }),
        0 => Ok(&[]),
        _ => Err(Refusal::Malformed(
            "buf_list is null, or has more than 4096 pieces",
        )),
    }
}

/// Copies pieces of inline data to the start of `room`.
///
/// # Safety
///
/// Each is as for [`bytes`].
pub unsafe fn join<'a>(
    pieces: &[ibv_data_buf],
    room: &'a mut [u8; ROCE_MAX_INLINE],
) -> Result<&'a [u8], Refusal> {
    let mut length = 0;
    for piece in pieces {
        // SAFETY: by the caller's promise.
        let piece = unsafe { bytes(piece.addr, piece.length) }?;
        let end = length + piece.len();
        let place = room.get_mut(length..end).ok_or(too_long(end))?;
        place.copy_from_slice(piece);
        length = end;
    }
    Ok(&room[..length])
}
