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

/// # Safety
///
/// `wr` is a request, with the fields that its opcode uses.
#[inline(always)]
unsafe fn operation_of(wr: *const ibv_send_wr) -> Result<Operation, Refusal> {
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
        Ok(match (*wr).opcode {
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
            opcode => return Err(Refusal::Opcode(opcode)),
        })
    }
}

/// # Safety
///
/// `wr` is a request, whose buffers the program leaves to the card until it completes.
#[inline(always)]
unsafe fn stage_send(
    queue: &mut SendQueue,
    wr: *const ibv_send_wr,
    is_xrc: bool,
) -> Result<(), Refusal> {
    let mut joined = Joined::new();
    // SAFETY: by the caller's promise. Only an XRC request has an SRQ number.
    unsafe {
        let (operation, flags) = (operation_of(wr)?, (*wr).send_flags);
        let sges = payload::sges((*wr).sg_list, (*wr).num_sge as usize)?;
        // Programs set the inline flag on everything, so a read or an atomic ignores it.
        let payload = match sges {
            _ if flags & IBV_SEND_INLINE == 0 || !operation.sends_payload() => Payload::Sges(sges),
            [only] => Payload::Inline(payload::bytes(piece_of(only).0, piece_of(only).1)?),
            _ => Payload::Inline(joined.join(sges.iter().map(piece_of))?),
        };
        let srq_number = if is_xrc { (*wr).qp_type } else { 0 };
        Ok(queue.stage(&request((*wr).wr_id, flags, operation, payload).to_srq(srq_number))?)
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
            return stop_at(
                (),
                |()| {},
                wr,
                bad_wr,
                Refusal::Malformed("the QP has no send queue"),
            );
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
            |queue, wr| stage_send(queue, wr, qp.is_xrc),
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
    let (id, sges) = unsafe {
        (
            (*wr).wr_id,
            payload::sges((*wr).sg_list, (*wr).num_sge as usize)?,
        )
    };
    Ok(stage(id, sges)?)
}

pub unsafe extern "C" fn post_recv(
    qp: *mut verbs_qp,
    wr: *mut ibv_recv_wr,
    bad_wr: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the verbs contract. The queue is only used in place.
    unsafe {
        let Some(queue) = Qp::of(qp).raw.receive_queue() else {
            return stop_at(
                (),
                |()| {},
                wr,
                bad_wr,
                Refusal::Malformed("the QP has no receive queue of its own"),
            );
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
