//! What the classic posts have in common. Each stages a list until a request is
//! refused, and then publishes what it has staged with one doorbell.

use std::ffi::c_int;

use qedr_ring::PostError;

use crate::libibverbs::sys::ibv_recv_wr;
use crate::translate::refusal::Refusal;

/// A locked queue, and the kind of request that it takes.
pub trait Target {
    /// It starts as an `ibv_recv_wr` does, with the id and the next request.
    type Request;
    const WHAT: &str;

    /// # Safety
    ///
    /// `wr` is a request, whose buffers the program leaves to the card until it completes.
    unsafe fn stage(&mut self, wr: *const Self::Request) -> Result<(), Refusal>;

    fn publish(&mut self);
}

/// A list that loops ends too, when the queue is full.
///
/// # Safety
///
/// `wr` is a list that `target` may be given. `bad_wr` is null or writable.
#[inline]
pub unsafe fn post_list<T: Target>(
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
