//! The classic posts. Each stages a list until a request is refused, and then
//! publishes what it has staged with one doorbell.

use std::ffi::{c_int, c_uint};
use std::ptr;

use qedr_os_linux::raw::SendQueue;
use qedr_ring::{Operation, Payload, PostError, Remote, SendRequest, Sge};

use crate::object::Private;
use crate::payload::{self, Joined, piece_of};
use crate::qp::Qp;
use crate::refusal::Refusal;
use crate::srq::Srq;
use crate::sys::*;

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
    request(id, flags, operation, payload).to_srq(srq_number)
}

/// Stages a request if it is the usual kind: one buffer, and nothing wrong.
///
/// # Safety
///
/// `wr` is a request, whose buffers the program leaves to the card until it completes.
#[inline(always)]
unsafe fn try_send(queue: &mut SendQueue, wr: *const ibv_send_wr, is_xrc: bool) -> bool {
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

/// # Safety
///
/// As for [`try_send`].
#[inline(never)]
unsafe fn stage_send(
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

/// A link in a list of requests.
trait Request {
    const WHAT: &str;

    /// # Safety
    ///
    /// `this` is a request.
    unsafe fn id_and_next(this: *mut Self) -> (u64, *mut Self);
}

impl Request for ibv_send_wr {
    const WHAT: &str = "send";

    #[inline(always)]
    unsafe fn id_and_next(this: *mut Self) -> (u64, *mut Self) {
        // SAFETY: by the caller's promise.
        unsafe { ((*this).wr_id, (*this).next) }
    }
}

impl Request for ibv_recv_wr {
    const WHAT: &str = "receive";

    #[inline(always)]
    unsafe fn id_and_next(this: *mut Self) -> (u64, *mut Self) {
        // SAFETY: by the caller's promise.
        unsafe { ((*this).wr_id, (*this).next) }
    }
}

/// Stages each request of a list, and publishes those that were accepted.
/// A list that loops ends too, when the queue is full.
///
/// # Safety
///
/// `wr` is a list that `stage` may be given. `bad_wr` is null or writable.
#[inline(always)]
unsafe fn post_list<W: Request, Q>(
    mut queue: Q,
    mut wr: *mut W,
    bad_wr: *mut *mut W,
    stage: impl Fn(&mut Q, *mut W) -> Result<(), Refusal>,
    publish: fn(&mut Q),
) -> c_int {
    while !wr.is_null() {
        if let Err(refusal) = stage(&mut queue, wr) {
            // SAFETY: by the caller's promise.
            return unsafe { stop_at(queue, publish, wr, bad_wr, refusal) };
        }
        // SAFETY: as above.
        wr = unsafe { W::id_and_next(wr) }.1;
    }
    publish(&mut queue);
    0
}

/// Publishes the requests before `wr`, lets go of the queue, and refuses `wr`.
///
/// # Safety
///
/// `wr` is null or a request. `bad_wr` is null or writable.
#[cold]
#[inline(never)]
unsafe fn stop_at<W: Request, Q>(
    mut queue: Q,
    publish: fn(&mut Q),
    wr: *mut W,
    bad_wr: *mut *mut W,
    refusal: Refusal,
) -> c_int {
    publish(&mut queue);
    drop(queue);
    // SAFETY: by the caller's promise.
    unsafe {
        if let Some(bad_wr) = bad_wr.as_mut() {
            *bad_wr = wr;
        }
        refusal.report(
            W::WHAT,
            if wr.is_null() {
                0
            } else {
                W::id_and_next(wr).0
            },
        )
    }
}

pub unsafe extern "C" fn post_send(
    qp: *mut verbs_qp,
    wr: *mut ibv_send_wr,
    bad_wr: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: the verbs contract. The queue is only used in place.
    unsafe {
        let qp = Qp::of(qp);
        let Some(queue) = qp.raw.send_queue() else {
            return stop_at((), |()| {}, wr, bad_wr, PostError::NoSuchQueue.into());
        };
        // The vendor's provider clears it on success, and programs may rely on that.
        if let Some(bad_wr) = bad_wr.as_mut() {
            *bad_wr = ptr::null_mut();
        }
        post_list(
            queue,
            wr,
            bad_wr,
            #[inline(always)]
            |queue, wr| {
                if try_send(queue, wr, qp.is_xrc) {
                    return Ok(());
                }
                std::hint::cold_path();
                stage_send(queue, wr, qp.is_xrc)
            },
            #[inline(always)]
            |queue| queue.publish(),
        )
    }
}

/// # Safety
///
/// `wr` is a request.
#[inline(always)]
unsafe fn stage_receive(
    wr: *const ibv_recv_wr,
    stage: impl FnOnce(u64, &[Sge]) -> Result<(), PostError>,
) -> Result<(), Refusal> {
    // SAFETY: by the caller's promise.
    unsafe {
        let ibv_recv_wr {
            wr_id,
            sg_list,
            num_sge,
            ..
        } = *wr;
        if let Some(only) = payload::only_sge(sg_list, num_sge) {
            return Ok(stage(wr_id, only)?);
        }
        std::hint::cold_path();
        Ok(stage(wr_id, payload::sges(sg_list, num_sge as usize)?)?)
    }
}

pub unsafe extern "C" fn post_recv(
    qp: *mut verbs_qp,
    wr: *mut ibv_recv_wr,
    bad_wr: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the verbs contract. The queue is only used in place.
    unsafe {
        let Some(queue) = Qp::of(qp).raw.receive_queue() else {
            return stop_at((), |()| {}, wr, bad_wr, PostError::NoSuchQueue.into());
        };
        post_list(
            queue,
            wr,
            bad_wr,
            #[inline(always)]
            |queue, wr| {
                stage_receive(
                    wr,
                    #[inline(always)]
                    |id, sges| queue.stage(id, sges),
                )
            },
            #[inline(always)]
            |queue| queue.publish(),
        )
    }
}

pub unsafe extern "C" fn post_srq_recv(
    srq: *mut ibv_srq,
    wr: *mut ibv_recv_wr,
    bad_wr: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the verbs contract. The queue is only used in place.
    unsafe {
        let queue = Srq::of(srq).raw.queue();
        post_list(
            queue,
            wr,
            bad_wr,
            #[inline(always)]
            |queue, wr| {
                stage_receive(
                    wr,
                    #[inline(always)]
                    |id, sges| queue.stage(id, sges),
                )
            },
            #[inline(always)]
            |queue| queue.publish(),
        )
    }
}
