//! From a program's send request to a WQE in the ring.

use std::ffi::c_uint;

use qedr_os_linux::raw::SendQueue;
use qedr_ring::hsi::limits::MAX_SGES;
use qedr_ring::{Operation, Payload, Remote, SendRequest};

use super::payload;
use super::refusal::Refusal;
use crate::libibverbs::sys::*;

/// One opcode's entries in a table that has one for each shape of request: by the count
/// of SGEs, and then by the inline flag.
pub struct Row<T>(pub [[T; 2]; MAX_SGES + 1]);

/// Makes such a table, of a function that is compiled for each shape. That folds away most
/// of the builder's work, and however a program mixes shapes, the CPU has one jump to guess.
macro_rules! by_shape {
    ($function:ident) => {
        by_shape!($function, 0 1 2 3 4 5 6 7 8 9)
    };
    ($function:ident, $($opcode:literal)+) => {
        [$(by_shape!($function, $opcode: 0 1 2 3 4)),+]
    };
    ($function:ident, $opcode:literal: $($count:literal)+) => {
        Row([$([$function::<$opcode, $count, false>, $function::<$opcode, $count, true>]),+])
    };
}
pub(crate) use by_shape;

pub type Table<T> = [Row<T>; 10];

impl<T: Copy> Row<T> {
    #[inline]
    pub fn get(&self, count: usize, is_inline: bool) -> Option<T> {
        Some(self.0.get(count)?[usize::from(is_inline)])
    }
}

/// The opcode, the count of SGEs and the inline flag.
type Shape = (u32, usize, bool);

/// # Safety
///
/// `wr` is a request.
#[inline]
pub unsafe fn shape_of(wr: *const ibv_send_wr) -> Shape {
    // SAFETY: by the caller's promise.
    let (opcode, count, flags) = unsafe { ((*wr).opcode, (*wr).num_sge, (*wr).send_flags) };
    (opcode, count as usize, flags & IBV_SEND_INLINE != 0)
}

/// Like [`try_stage`], for one shape.
type Stager = unsafe fn(&mut SendQueue, *const ibv_send_wr, bool) -> bool;

/// Stages a request, or says why not.
///
/// # Safety
///
/// `wr` is a request, whose buffers the program leaves to the card until it completes.
#[inline]
pub unsafe fn stage(
    queue: &mut SendQueue,
    wr: *const ibv_send_wr,
    is_xrc: bool,
) -> Result<(), Refusal> {
    static STAGERS: Table<Stager> = by_shape!(try_stage);
    // SAFETY: by the caller's promise.
    unsafe {
        let (opcode, count, is_inline) = shape_of(wr);
        let row = STAGERS.get(opcode as usize);
        match row.and_then(|row| row.get(count, is_inline)) {
            Some(stager) if stager(queue, wr, is_xrc) => Ok(()),
            _ => refuse_or_wrap(queue, wr, is_xrc),
        }
    }
}

/// One copy serves every shape.
///
/// # Safety
///
/// As for [`stage`].
#[cold]
#[inline(never)]
unsafe fn refuse_or_wrap(
    queue: &mut SendQueue,
    wr: *const ibv_send_wr,
    is_xrc: bool,
) -> Result<(), Refusal> {
    // SAFETY: by the caller's promise.
    unsafe {
        with_request(
            wr,
            shape_of(wr),
            is_xrc,
            |request| Ok(queue.stage(request)?),
        )
    }
}

/// Like [`stage`], but calls nothing: it gives false for a request that wraps or is to be refused.
///
/// # Safety
///
/// As for that, and `wr` has this shape.
#[inline(always)]
pub unsafe fn try_stage<const OPCODE: u32, const COUNT: usize, const INLINE: bool>(
    queue: &mut SendQueue,
    wr: *const ibv_send_wr,
    is_xrc: bool,
) -> bool {
    // SAFETY: by the caller's promise.
    unsafe {
        with_request(
            wr,
            (OPCODE, COUNT, INLINE),
            is_xrc,
            #[inline(always)]
            |request| Ok(queue.try_stage(request)),
        )
        .unwrap_or(false)
    }
}

/// Runs `action` on the core's form of a request.
///
/// # Safety
///
/// `wr` is a request of this shape.
#[inline(always)]
unsafe fn with_request<R>(
    wr: *const ibv_send_wr,
    (opcode, count, is_inline): Shape,
    is_xrc: bool,
    action: impl FnOnce(&SendRequest<'_>) -> Result<R, Refusal>,
) -> Result<R, Refusal> {
    let mut pieces: [&[u8]; MAX_SGES] = [&[]; _];
    // SAFETY: by the caller's promise.
    unsafe {
        let operation = operation_of(opcode, wr)?;
        let sges = payload::sges((*wr).sg_list, count)?;
        // Programs set the inline flag on everything, so a read or an atomic ignores it.
        let payload = if is_inline && operation.sends_payload() {
            for (piece, sge) in pieces.iter_mut().zip(sges) {
                *piece = payload::bytes_of(sge)?;
            }
            payload::inline(&pieces[..sges.len()])
        } else {
            Payload::Sges(sges)
        };
        action(&request_of(wr, opcode, payload, is_xrc)?)
    }
}

/// The core's form of a request, with the flags of `enum ibv_send_flags` that the card knows.
///
/// # Safety
///
/// As for [`operation_of`]. Only a request that `is_xrc` need have an SRQ number.
#[inline(always)]
pub unsafe fn request_of(
    wr: *const ibv_send_wr,
    opcode: u32,
    payload: Payload<'_>,
    is_xrc: bool,
) -> Result<SendRequest<'_>, Refusal> {
    // SAFETY: by the caller's promise.
    unsafe {
        let has = |flag: c_uint| (*wr).send_flags & flag != 0;
        let request = SendRequest::new((*wr).wr_id, operation_of(opcode, wr)?, payload)
            .signaled(has(IBV_SEND_SIGNALED))
            .fenced(has(IBV_SEND_FENCE))
            .solicited(has(IBV_SEND_SOLICITED));
        Ok(request.via_srq(if is_xrc { (*wr).qp_type } else { 0 }))
    }
}

/// # Safety
///
/// `wr` is a request, with the fields that `opcode` uses.
#[inline]
unsafe fn operation_of(opcode: u32, wr: *const ibv_send_wr) -> Result<Operation, Refusal> {
    // SAFETY: each arm reads only the fields of its opcode.
    unsafe {
        let immediate = || u32::from_be((*wr).imm_data);
        let remote = || Remote {
            address: (*wr).wr.rdma.remote_addr,
            key: (*wr).wr.rdma.rkey,
        };
        let word = || Remote {
            address: (*wr).wr.atomic.remote_addr,
            key: (*wr).wr.atomic.rkey,
        };
        Ok(match opcode {
            IBV_WR_SEND => Operation::send(),
            IBV_WR_SEND_WITH_IMM => Operation::send_with_immediate(immediate()),
            // The key shares a union with the immediate value, but is in the host's byte order.
            IBV_WR_SEND_WITH_INV => Operation::send_with_invalidate((*wr).imm_data),
            IBV_WR_RDMA_WRITE => Operation::write(remote()),
            IBV_WR_RDMA_WRITE_WITH_IMM => Operation::write_with_immediate(remote(), immediate()),
            IBV_WR_RDMA_READ => Operation::read(remote()),
            IBV_WR_ATOMIC_CMP_AND_SWP => {
                Operation::compare_swap(word(), (*wr).wr.atomic.compare_add, (*wr).wr.atomic.swap)
            }
            IBV_WR_ATOMIC_FETCH_AND_ADD => {
                Operation::fetch_add(word(), (*wr).wr.atomic.compare_add)
            }
            _ => return Err(Refusal::Opcode(opcode)),
        })
    }
}
