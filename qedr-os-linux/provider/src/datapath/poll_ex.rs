//! Polling from `ibv_start_poll` to `ibv_end_poll`.
//!
//! On a shared queue a session holds a lock of its own, which guards the current completion. The
//! queue's lock is taken only within each call, so that in mid-session any
//! thread may arm the queue, or create and destroy queue pairs on it.

use std::ffi::c_int;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Release;

use qedr_os_linux::raw::{self, Threading};
use qedr_ring::Completion;

use crate::libibverbs::sys::*;
use crate::objects::cq::Cq;
use crate::objects::object::Private;
use crate::translate::work_completion::{bad_cqe, logged_status, work_completion};

/// A function that works out one field of the current completion, other than its status.
macro_rules! reader {
    ($field:ident) => {{
        unsafe extern "C" fn read(cq: *mut ibv_cq_ex) -> u32 {
            // SAFETY: the verbs contract, under which the caller has a session.
            let current = unsafe { &*Cq::of(cq).session.current.get() };
            work_completion(current, IBV_WC_SUCCESS).$field
        }
        Some(read)
    }};
}

extern "C" fn infiniband_only<T: Default>(_: *mut ibv_cq_ex) -> T {
    T::default()
}

/// A public structure with nothing in it but the functions.
pub fn functions(threading: Threading) -> ibv_cq_ex {
    let shared = threading.is_shared();
    ibv_cq_ex {
        start_poll: Some(if shared { start_poll } else { start_poll_alone }),
        next_poll: Some(next_poll::<false>),
        end_poll: Some(if shared { end_poll } else { end_poll_alone }),
        read_opcode: reader!(opcode),
        read_vendor_err: reader!(vendor_err),
        read_byte_len: reader!(byte_len),
        read_imm_data: reader!(imm_data),
        read_qp_num: reader!(qp_num),
        read_src_qp: reader!(src_qp),
        read_wc_flags: reader!(wc_flags),
        read_slid: Some(infiniband_only),
        read_sl: Some(infiniband_only),
        read_dlid_path_bits: Some(infiniband_only),
        ..Zeroed::zeroed()
    }
}

/// # Safety
///
/// `attr` is null or valid.
#[inline]
unsafe fn is_known(attr: *const ibv_poll_cq_attr) -> bool {
    // SAFETY: by the caller's promise.
    unsafe { attr.as_ref() }.is_none_or(|attr| attr.comp_mask == 0)
}

/// With a single thread, sessions cannot overlap and need no lock.
unsafe extern "C" fn start_poll_alone(
    public: *mut ibv_cq_ex,
    attr: *const ibv_poll_cq_attr,
) -> c_int {
    // SAFETY: the verbs contract.
    unsafe {
        if !is_known(attr) {
            std::hint::cold_path();
            return libc::EINVAL;
        }
        if Cq::of(public).first.raw.is_empty() {
            return libc::ENOENT;
        }
        next_poll::<true>(public)
    }
}

unsafe extern "C" fn end_poll_alone(public: *mut ibv_cq_ex) {
    // SAFETY: the verbs contract.
    unsafe { Cq::of(public) }.first.raw.acknowledge();
}

unsafe extern "C" fn start_poll(public: *mut ibv_cq_ex, attr: *const ibv_poll_cq_attr) -> c_int {
    /// Apart, so that polling an empty queue saves no registers.
    #[inline(never)]
    unsafe extern "C" fn open_session(
        public: *mut ibv_cq_ex,
        attr: *const ibv_poll_cq_attr,
    ) -> c_int {
        // SAFETY: the verbs contract.
        let session = unsafe { Cq::of(public) }.session.lock.lock();
        // SAFETY: as above, and the lock makes this thread the only one.
        let error = unsafe { start_poll_alone(public, attr) };
        if error == 0 {
            std::mem::forget(session);
        }
        error
    }
    // SAFETY: the verbs contract.
    unsafe {
        if is_known(attr) && Cq::of(public).first.raw.is_empty() {
            return libc::ENOENT;
        }
        open_session(public, attr)
    }
}

unsafe extern "C" fn end_poll(public: *mut ibv_cq_ex) {
    // SAFETY: the verbs contract, under which the caller has a session, whose guard was forgotten.
    unsafe {
        end_poll_alone(public);
        Cq::of(public).session.lock.force_unlock();
    }
}

/// # Safety
///
/// The verbs contract, under which the caller has a session.
#[inline]
unsafe fn make_current(public: *mut ibv_cq_ex, completion: Completion) {
    // SAFETY: these fields belong to the session.
    unsafe {
        (*public).wr_id = completion.id();
        (*public).status = logged_status(&completion);
        Cq::of(public).session.current.get().write(completion);
    }
}

/// Most calls come from the thread that owns the queue, and find a success.
#[inline(never)]
unsafe extern "C" fn next_poll<const IS_FIRST: bool>(public: *mut ibv_cq_ex) -> c_int {
    // SAFETY: the verbs contract.
    unsafe {
        let found = Cq::of(public).first.raw.try_next(
            false,
            #[inline(always)]
            |completion| make_current(public, completion),
        );
        if found {
            0
        } else {
            next_locked(public, IS_FIRST)
        }
    }
}

#[inline(never)]
unsafe extern "C" fn next_locked(public: *mut ibv_cq_ex, is_first: bool) -> c_int {
    // SAFETY: the verbs contract.
    unsafe {
        let error = next_of(public, &Cq::of(public).first.raw);
        if is_first && error != 0 {
            // The program will not end this session, and entries may have been passed over.
            end_poll_alone(public);
        }
        error
    }
}

/// # Safety
///
/// As for [`make_current`].
#[inline(always)]
unsafe fn next_of(public: *mut ibv_cq_ex, ring: &raw::Cq) -> c_int {
    if ring.is_empty() {
        return libc::ENOENT;
    }
    let polled = ring.poll_quietly(
        1,
        #[inline(always)]
        // SAFETY: by the caller's promise.
        |completion| unsafe { make_current(public, completion) },
    );
    match polled {
        Ok(0) => libc::ENOENT,
        Ok(_) => 0,
        Err(fault) => bad_cqe(fault, ring.bad_cqes()),
    }
}

/// Puts in the functions for a queue that has grown, so that the others need not look for that.
///
/// # Safety
///
/// `public` is a live queue. A session may be under way on another thread, which is
/// why the end changes first: each new function can follow an old one.
pub unsafe fn cover_every_ring(public: *mut ibv_cq_ex) {
    // SAFETY: each field is an aligned pointer to a function of the type that is stored.
    unsafe {
        let replace = |field: *mut (), function: *mut ()| {
            AtomicPtr::from_ptr(field.cast()).store(function, Release);
        };
        replace(
            (&raw mut (*public).end_poll).cast(),
            end_on_every_ring as *mut (),
        );
        replace(
            (&raw mut (*public).next_poll).cast(),
            next_of_any_ring as *mut (),
        );
        replace(
            (&raw mut (*public).start_poll).cast(),
            start_on_every_ring as *mut (),
        );
    }
}

unsafe extern "C" fn start_on_every_ring(
    public: *mut ibv_cq_ex,
    attr: *const ibv_poll_cq_attr,
) -> c_int {
    // SAFETY: the verbs contract. The end of the session lets go of the lock.
    unsafe {
        if !is_known(attr) {
            return libc::EINVAL;
        }
        let cq = Cq::of(public);
        if cq.recipe.threading.is_shared() {
            std::mem::forget(cq.session.lock.lock());
        }
        let error = next_of_any_ring(public);
        if error != 0 {
            end_on_every_ring(public);
        }
        error
    }
}

unsafe extern "C" fn next_of_any_ring(public: *mut ibv_cq_ex) -> c_int {
    // SAFETY: the verbs contract, under which the caller has a session.
    unsafe {
        let rings = Cq::of(public).rings_in_turn();
        let mut outcomes = rings.map(|ring| next_of(public, ring));
        outcomes
            .find(|&error| error != libc::ENOENT)
            .unwrap_or(libc::ENOENT)
    }
}

unsafe extern "C" fn end_on_every_ring(public: *mut ibv_cq_ex) {
    // SAFETY: the verbs contract.
    let cq = unsafe { Cq::of(public) };
    cq.rings().for_each(raw::Cq::acknowledge);
    if cq.recipe.threading.is_shared() {
        // SAFETY: the caller has a session, whose guard was forgotten.
        unsafe { cq.session.lock.force_unlock() };
    }
}
