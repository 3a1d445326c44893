//! From a program's send request to a WQE in the ring.

use std::ffi::c_uint;

use qedr_os_linux::raw::SendQueue;
use qedr_ring::{Operation, Payload, Remote, SendRequest};

use super::payload::{self, Joined, piece_of};
use super::refusal::Refusal;
use crate::libibverbs::sys::*;

/// A request with the flags of `enum ibv_send_flags` that the card knows.
#[inline(always)]
pub fn request(
    id: u64,
    flags: c_uint,
    operation: Operation,
    payload: Payload<'_>,
) -> SendRequest<'_> {
    SendRequest::new(id, operation, payload)
        .signaled(flags & IBV_SEND_SIGNALED != 0)
        .fenced(flags & IBV_SEND_FENCE != 0)
        .solicited(flags & IBV_SEND_SOLICITED != 0)
}

/// Gives `then` the request's operation. Each opcode gets its own copy of `then`,
/// with the operation's constants folded in.
///
/// # Safety
///
/// `wr` is a request, with the fields that its opcode uses.
#[inline(always)]
unsafe fn with_operation<R>(
    wr: *const ibv_send_wr,
    then: impl FnOnce(Operation) -> R,
) -> Option<R> {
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
        Some(match (*wr).opcode {
            IBV_WR_SEND => then(Operation::send()),
            IBV_WR_SEND_WITH_IMM => then(Operation::send_with_immediate(immediate())),
            // The key shares a union with the immediate value, but is in the host's byte order.
            IBV_WR_SEND_WITH_INV => then(Operation::send_with_invalidate((*wr).imm_data)),
            IBV_WR_RDMA_WRITE => then(Operation::write(remote())),
            IBV_WR_RDMA_WRITE_WITH_IMM => {
                then(Operation::write_with_immediate(remote(), immediate()))
            }
            IBV_WR_RDMA_READ => then(Operation::read(remote())),
            IBV_WR_ATOMIC_CMP_AND_SWP => then(Operation::compare_swap(
                word(),
                (*wr).wr.atomic.compare_add,
                (*wr).wr.atomic.swap,
            )),
            IBV_WR_ATOMIC_FETCH_AND_ADD => {
                then(Operation::fetch_add(word(), (*wr).wr.atomic.compare_add))
            }
            _ => return None,
        })
    }
}

/// Programs set the inline flag on everything, so a read or an atomic ignores it.
#[inline(always)]
fn is_inline(flags: c_uint, operation: &Operation) -> bool {
    flags & IBV_SEND_INLINE != 0 && operation.sends_payload()
}

/// # Safety
///
/// `wr` is a request. Only one for an XRC queue pair has an SRQ number.
#[inline(always)]
unsafe fn request_of(
    wr: *const ibv_send_wr,
    is_xrc: bool,
    operation: Operation,
    payload: Payload<'_>,
) -> SendRequest<'_> {
    // SAFETY: by the caller's promise.
    let (id, flags, srq_number) = unsafe {
        (
            (*wr).wr_id,
            (*wr).send_flags,
            if is_xrc { (*wr).qp_type } else { 0 },
        )
    };
    request(id, flags, operation, payload).via_srq(srq_number)
}

/// Stages a request if it is the usual kind: one buffer, and nothing wrong.
///
/// # Safety
///
/// `wr` is a request, whose buffers the program leaves to the card until it completes.
#[inline(always)]
pub unsafe fn try_stage(queue: &mut SendQueue, wr: *const ibv_send_wr, is_xrc: bool) -> bool {
    // SAFETY: by the caller's promise.
    unsafe {
        let Some(only) = payload::only_sge((*wr).sg_list, (*wr).num_sge) else {
            return false;
        };
        let staged = with_operation(
            wr,
            #[inline(always)]
            |operation| {
                if !is_inline((*wr).send_flags, &operation) {
                    return queue.try_stage(&request_of(
                        wr,
                        is_xrc,
                        operation,
                        Payload::Sges(only),
                    ));
                }
                let (start, length) = piece_of(&only[0]);
                let Ok(bytes) = payload::bytes(start, length) else {
                    return false;
                };
                queue.try_stage(&request_of(wr, is_xrc, operation, Payload::Inline(bytes)))
            },
        );
        staged == Some(true)
    }
}

/// Stages any request, or says why not.
///
/// # Safety
///
/// As for [`try_stage`].
#[inline(never)]
pub unsafe fn stage(
    queue: &mut SendQueue,
    wr: *const ibv_send_wr,
    is_xrc: bool,
) -> Result<(), Refusal> {
    let mut joined = Joined::new();
    // SAFETY: by the caller's promise.
    unsafe {
        let operation =
            with_operation(wr, |operation| operation).ok_or(Refusal::Opcode((*wr).opcode))?;
        let sges = payload::sges((*wr).sg_list, (*wr).num_sge as usize)?;
        let payload = if is_inline((*wr).send_flags, &operation) {
            Payload::Inline(joined.join(sges.iter().map(piece_of))?)
        } else {
            Payload::Sges(sges)
        };
        Ok(queue.stage(&request_of(wr, is_xrc, operation, payload))?)
    }
}
