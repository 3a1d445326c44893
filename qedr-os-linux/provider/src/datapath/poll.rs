//! The classic poll, and arming.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use qedr_os_linux::raw;
use qedr_ring::{Arm, BadCqe};

use crate::base::boundary::set_errno;
use crate::libibverbs::sys::*;
use crate::objects::cq::Cq;
use crate::objects::object::Private;
use crate::translate::work_completion::{bad_cqe, logged_status, work_completion};

pub unsafe extern "C" fn poll_cq(cq: *mut ibv_cq_ex, limit: c_int, out: *mut ibv_wc) -> c_int {
    // SAFETY: the verbs contract.
    let cq = unsafe { Cq::of(cq) };
    // The first ring of a queue that has grown never looks empty.
    if cq.first.raw.is_empty() {
        return 0;
    }
    // A program that is waiting makes this call far more often than it finds anything.
    std::hint::cold_path();
    // SAFETY: the verbs contract.
    unsafe {
        match limit {
            1 => poll_one(cq, limit, out),
            _ => poll_locked(cq, limit, out),
        }
    }
}

/// Most such calls come from the thread that owns the queue, and find a success.
///
/// # Safety
///
/// As for [`poll_locked`].
#[inline(never)]
unsafe extern "C" fn poll_one(cq: &Cq, _: c_int, out: *mut ibv_wc) -> c_int {
    // SAFETY: by the caller's promise.
    unsafe {
        let found = !out.is_null()
            && cq.first.raw.try_next(
                true,
                #[inline(always)]
                |completion| out.write(work_completion(&completion, IBV_WC_SUCCESS)),
            );
        if found { 1 } else { poll_locked(cq, 1, out) }
    }
}

/// Apart, so that polling an empty queue saves no registers.
///
/// # Safety
///
/// `out` is null, or has room for `limit` completions.
#[inline(never)]
unsafe extern "C" fn poll_locked(cq: &Cq, limit: c_int, out: *mut ibv_wc) -> c_int {
    if limit <= 0 || out.is_null() {
        std::hint::cold_path();
        return if limit == 0 {
            0
        } else {
            -set_errno(libc::EINVAL)
        };
    }
    // SAFETY: by the caller's promise.
    unsafe {
        if cq.has_grown() {
            return poll_every_ring(cq, limit as usize, out);
        }
        let ring = &*cq.first.raw;
        poll_ring(ring, limit as usize, out).map_or_else(
            |fault| -bad_cqe(fault, ring.bad_cqes()),
            |count| count as c_int,
        )
    }
}

/// # Safety
///
/// `out` has room for `limit` completions.
#[inline]
unsafe fn poll_ring(ring: &raw::Cq, limit: usize, mut out: *mut ibv_wc) -> Result<usize, BadCqe> {
    ring.poll(
        limit,
        #[inline(always)]
        move |completion| {
            // SAFETY: a poll delivers at most `limit` completions.
            unsafe {
                out.write(work_completion(&completion, logged_status(&completion)));
                out = out.add(1);
            }
        },
    )
}

/// Programs take a short count to mean that nothing is left, so it stops at no ring but the last.
///
/// # Safety
///
/// As for [`poll_ring`].
#[inline(never)]
unsafe fn poll_every_ring(cq: &Cq, limit: usize, out: *mut ibv_wc) -> c_int {
    if cq.owes_error.load(Relaxed) && cq.owes_error.swap(false, Relaxed) {
        return -set_errno(libc::EIO);
    }
    let mut count = 0;
    for ring in cq.rings_in_turn().filter(|ring| !ring.is_empty()) {
        // SAFETY: that is the room which is left.
        match unsafe { poll_ring(ring, limit - count, out.add(count)) } {
            Ok(more) => count += more,
            Err(fault) => {
                let errno = bad_cqe(fault, ring.bad_cqes());
                if count == 0 {
                    return -errno;
                }
                cq.owes_error.store(true, Relaxed);
                break;
            }
        }
    }
    count as c_int
}

pub unsafe extern "C" fn req_notify_cq(cq: *mut ibv_cq_ex, solicited_only: c_int) -> c_int {
    let on = if solicited_only == 0 {
        Arm::Any
    } else {
        Arm::Solicited
    };
    // SAFETY: the verbs contract.
    unsafe { Cq::of(cq) }.rings().for_each(|ring| ring.arm(on));
    0
}

pub unsafe extern "C" fn cq_event(cq: *mut ibv_cq_ex) {
    // The event does not say which ring it is from. One that has had no CQE since its arm ignores it.
    // SAFETY: the verbs contract.
    unsafe { Cq::of(cq) }
        .rings()
        .for_each(raw::Cq::event_arrived);
}
