//! The classic posts. Each stages a list until a request is refused, and then
//! publishes what it has staged with one doorbell.

use std::ffi::c_int;
use std::ptr;

use qedr_os_linux::raw::{Guard, ReceiveQueue, SendQueue, SharedReceiveQueue};
use qedr_ring::PostError;

use crate::libibverbs::sys::*;
use crate::objects::object::Private;
use crate::objects::queues::{Qp, Srq};
use crate::translate::refusal::Refusal;
use crate::translate::send_wr::{Row, Table, by_shape, shape_of};
use crate::translate::{payload, send_wr};

/// A locked queue, and the kind of request that it takes.
trait Target {
    /// It starts as an `ibv_recv_wr` does, with the id and the next request.
    type Request;
    const WHAT: &str;

    /// # Safety
    ///
    /// `wr` is a request, whose buffers the program leaves to the card until it completes.
    unsafe fn stage(&mut self, wr: *const Self::Request) -> Result<(), Refusal>;

    fn publish(&mut self);
}

struct Sender<'a> {
    queue: Guard<'a, SendQueue>,
    is_xrc: bool,
}

impl Target for Sender<'_> {
    type Request = ibv_send_wr;
    const WHAT: &'static str = "send";

    #[inline(always)]
    unsafe fn stage(&mut self, wr: *const ibv_send_wr) -> Result<(), Refusal> {
        // SAFETY: by the caller's promise.
        unsafe { send_wr::stage(&mut self.queue, wr, self.is_xrc) }
    }

    #[inline(always)]
    fn publish(&mut self) {
        self.queue.publish();
    }
}

macro_rules! receivers {
    ($($queue:ty),+) => {$(
        impl Target for Guard<'_, $queue> {
            type Request = ibv_recv_wr;
            const WHAT: &'static str = "receive";

            #[inline(always)]
            unsafe fn stage(&mut self, wr: *const ibv_recv_wr) -> Result<(), Refusal> {
                // SAFETY: by the caller's promise.
                unsafe {
                    let ibv_recv_wr { wr_id, sg_list, num_sge, .. } = *wr;
                    // The same builder, compiled apart for the commonest count.
                    Ok(match num_sge {
                        1 => <$queue>::stage(self, wr_id, payload::sges(sg_list, 1)?),
                        _ => <$queue>::stage(self, wr_id, payload::sges(sg_list, num_sge as usize)?),
                    }?)
                }
            }

            #[inline(always)]
            fn publish(&mut self) {
                <$queue>::publish(self);
            }
        }
    )+};
}

receivers!(ReceiveQueue, SharedReceiveQueue);

/// A list that loops ends too, when the queue is full.
///
/// # Safety
///
/// `wr` is a list that `target` may be given. `bad_wr` is null or writable.
#[inline(always)]
unsafe fn post_list<T: Target>(
    target: Option<T>,
    mut wr: *mut T::Request,
    bad_wr: *mut *mut T::Request,
) -> c_int {
    // SAFETY: by the caller's promise.
    unsafe {
        let Some(mut target) = target else {
            return stop_at::<T>(None, wr, bad_wr, PostError::NoSuchQueue.into());
        };
        while !wr.is_null() {
            if let Err(refusal) = target.stage(wr) {
                return stop_at(Some(target), wr, bad_wr, refusal);
            }
            wr = (*wr.cast::<ibv_recv_wr>()).next.cast();
        }
        target.publish();
    }
    0
}

/// Publishes the requests before `wr`, lets go of the queue, and refuses `wr`.
///
/// # Safety
///
/// `wr` is null or a request. `bad_wr` is null or writable.
#[cold]
#[inline(never)]
unsafe fn stop_at<T: Target>(
    target: Option<T>,
    wr: *mut T::Request,
    bad_wr: *mut *mut T::Request,
    refusal: Refusal,
) -> c_int {
    if let Some(mut target) = target {
        target.publish();
    }
    // SAFETY: by the caller's promise.
    unsafe {
        if let Some(bad_wr) = bad_wr.as_mut() {
            *bad_wr = wr;
        }
        refusal.report(
            T::WHAT,
            wr.cast::<ibv_recv_wr>().as_ref().map_or(0, |wr| wr.wr_id),
        )
    }
}

type PostSend =
    unsafe extern "C" fn(*mut verbs_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int;

/// Goes on in the copy of itself that is compiled for the first request's shape.
pub unsafe extern "C" fn post_send(
    qp: *mut verbs_qp,
    wr: *mut ibv_send_wr,
    bad_wr: *mut *mut ibv_send_wr,
) -> c_int {
    static COPIES: Table<PostSend> = by_shape!(post_run);
    // SAFETY: the verbs contract.
    unsafe {
        // The vendor's provider clears it on success, and programs may rely on that.
        if let Some(bad_wr) = bad_wr.as_mut() {
            *bad_wr = ptr::null_mut();
        }
        if !wr.is_null()
            && let (opcode, count, is_inline) = shape_of(wr)
            && let Some(row) = COPIES.get(opcode as usize)
            && let Some(copy) = row.get(count, is_inline)
        {
            return copy(qp, wr, bad_wr);
        }
        post_shapeless(qp, wr, bad_wr)
    }
}

/// For an empty list, or one that starts with a request to refuse. It is apart so
/// that `post_send` saves no registers.
#[cold]
#[inline(never)]
unsafe extern "C" fn post_shapeless(
    qp: *mut verbs_qp,
    wr: *mut ibv_send_wr,
    bad_wr: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: the verbs contract. The queue is only used in place.
    unsafe { post_mixed(qp, wr, bad_wr, Qp::of(qp).raw.send_queue()) }
}

/// Stages the run of requests that have this shape, which is often the whole list.
///
/// # Safety
///
/// The verbs contract, and the first request has this shape.
unsafe extern "C" fn post_run<const OPCODE: u32, const COUNT: usize, const INLINE: bool>(
    qp: *mut verbs_qp,
    mut wr: *mut ibv_send_wr,
    bad_wr: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: by the caller's promise. The queue is only used in place.
    unsafe {
        let private = Qp::of(qp);
        let Some(mut queue) = private.raw.send_queue() else {
            return post_mixed(qp, wr, bad_wr, None);
        };
        // A wrap or a refusal ends the run too, so that this loop makes no call.
        while let Ok(true) = send_wr::with_request::<OPCODE, COUNT, INLINE, _>(
            wr,
            private.is_xrc,
            #[inline(always)]
            |request| Ok(queue.try_stage(request)),
        ) {
            wr = (*wr).next;
            if wr.is_null() {
                queue.publish();
                return 0;
            }
            if shape_of(wr) != (OPCODE, COUNT, INLINE) {
                break;
            }
        }
        post_mixed(qp, wr, bad_wr, Some(queue))
    }
}

/// Posts the rest of a list, whatever its shapes.
///
/// # Safety
///
/// The verbs contract, and `queue` is that of `qp`.
#[inline(never)]
unsafe fn post_mixed(
    qp: *mut verbs_qp,
    wr: *mut ibv_send_wr,
    bad_wr: *mut *mut ibv_send_wr,
    queue: Option<Guard<'_, SendQueue>>,
) -> c_int {
    // SAFETY: by the caller's promise.
    unsafe {
        let is_xrc = Qp::of(qp).is_xrc;
        post_list(queue.map(|queue| Sender { queue, is_xrc }), wr, bad_wr)
    }
}

pub unsafe extern "C" fn post_recv(
    qp: *mut verbs_qp,
    wr: *mut ibv_recv_wr,
    bad_wr: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the verbs contract. The queue is only used in place.
    unsafe { post_list(Qp::of(qp).raw.receive_queue(), wr, bad_wr) }
}

pub unsafe extern "C" fn post_srq_recv(
    srq: *mut ibv_srq,
    wr: *mut ibv_recv_wr,
    bad_wr: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the verbs contract. The queue is only used in place.
    unsafe { post_list(Some(Srq::of(srq).raw.queue()), wr, bad_wr) }
}
