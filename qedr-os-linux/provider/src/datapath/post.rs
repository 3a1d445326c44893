//! The classic post of sends.

use std::ffi::c_int;
use std::ptr;

use qedr_os_linux::raw::{Guard, SendQueue};

use super::list::{Target, post_list};
use crate::libibverbs::sys::*;
use crate::objects::object::Private;
use crate::objects::queues::Qp;
use crate::translate::refusal::Refusal;
use crate::translate::send_wr::{self, Row, Table, by_shape, shape_of};

struct Sender<'a> {
    queue: Guard<'a, SendQueue>,
    is_xrc: bool,
}

impl Target for Sender<'_> {
    type Request = ibv_send_wr;
    const WHAT: &'static str = "send";

    #[inline]
    unsafe fn stage(&mut self, wr: *const ibv_send_wr) -> Result<(), Refusal> {
        // SAFETY: by the caller's promise.
        unsafe { send_wr::stage(&mut self.queue, wr, self.is_xrc) }
    }

    #[inline]
    fn publish(&mut self) {
        self.queue.publish();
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
    static COPIES: Table<PostSend> = by_shape!(post_one);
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

/// Most calls bring one request, from the thread that owns the queue. Compiled with no loop and
/// no wait around it, the builder has fewer registers to save.
///
/// # Safety
///
/// As for [`post_run`].
unsafe extern "C" fn post_one<const OPCODE: u32, const COUNT: usize, const INLINE: bool>(
    qp: *mut verbs_qp,
    wr: *mut ibv_send_wr,
    bad_wr: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: by the caller's promise. The queue is only used in place.
    unsafe {
        let private = Qp::of(qp);
        if (*wr).next.is_null()
            && let Some(lock) = private.raw.send_lock()
            && let Some(Some(())) = lock.if_owner(
                #[inline(always)]
                |queue| {
                    send_wr::try_stage::<OPCODE, COUNT, INLINE>(queue, wr, private.is_xrc)
                        .then(|| queue.publish())
                },
            )
        {
            return 0;
        }
        post_run::<OPCODE, COUNT, INLINE>(qp, wr, bad_wr)
    }
}

/// Stages the run of requests that have this shape, which is often the whole list.
///
/// # Safety
///
/// The verbs contract, and the first request has this shape.
#[inline(never)]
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
        while send_wr::try_stage::<OPCODE, COUNT, INLINE>(&mut queue, wr, private.is_xrc) {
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
