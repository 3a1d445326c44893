//! The classic poll, and arming.

use std::ffi::c_int;

use qedr_os_linux::raw;
use qedr_ring::Arm;

use crate::base::boundary::set_errno;
use crate::libibverbs::sys::*;
use crate::objects::object::Private;
use crate::objects::queues::Cq;
use crate::translate::work_completion::{bad_cqe, logged_status, work_completion};

pub unsafe extern "C" fn poll_cq(cq: *mut ibv_cq_ex, limit: c_int, out: *mut ibv_wc) -> c_int {
    // SAFETY: the verbs contract.
    let cq = &*unsafe { Cq::of(cq) }.raw;
    if cq.is_empty() {
        return 0;
    }
    // A program that is waiting makes this call far more often than it finds anything.
    std::hint::cold_path();
    // SAFETY: the verbs contract.
    unsafe { poll_locked(cq, limit, out) }
}

/// Apart, so that polling an empty queue saves no registers.
///
/// # Safety
///
/// `out` is null, or has room for `limit` completions.
#[inline(never)]
unsafe extern "C" fn poll_locked(cq: &raw::Cq, limit: c_int, mut out: *mut ibv_wc) -> c_int {
    if limit <= 0 || out.is_null() {
        std::hint::cold_path();
        return if limit == 0 {
            0
        } else {
            -set_errno(libc::EINVAL)
        };
    }
    let polled = cq.poll(
        limit as usize,
        #[inline(always)]
        |completion| {
            // SAFETY: a poll delivers at most `limit` completions.
            unsafe {
                out.write(work_completion(&completion, logged_status(&completion)));
                out = out.add(1);
            }
        },
    );
    match polled {
        Ok(count) => count as c_int,
        Err(fault) => -bad_cqe(fault, cq.bad_cqes()),
    }
}

pub unsafe extern "C" fn req_notify_cq(cq: *mut ibv_cq_ex, solicited_only: c_int) -> c_int {
    // SAFETY: the verbs contract.
    unsafe { Cq::of(cq) }.raw.arm(if solicited_only == 0 {
        Arm::Any
    } else {
        Arm::Solicited
    });
    0
}

pub unsafe extern "C" fn cq_event(cq: *mut ibv_cq_ex) {
    // SAFETY: the verbs contract.
    unsafe { Cq::of(cq) }.raw.event_arrived();
}
