//! `ibv_create_cq_ex`, and polling from `ibv_start_poll` to `ibv_end_poll`.
//!
//! A session holds a lock of its own, which guards the current completion. The
//! queue's lock is taken only within each call, so that in mid-session any
//! thread may arm the queue, or create and destroy queue pairs on it.

use std::cell::UnsafeCell;
use std::ffi::c_int;

use qedr_os_linux::raw::{Lock, Threading};

use qedr_ring::Completion;

use crate::boundary::{self, invalid, only_known};
use crate::cq::{self, Cq, Request};
use crate::domain::Pd;
use crate::object::Private;
use crate::sys::*;
use crate::work_completion::{bad_cqe, logged_status, work_completion};

pub struct Session {
    lock: Lock<()>,
    /// Only the holder of `lock` touches it.
    current: UnsafeCell<Completion>,
}

/// A function that works out one field of the current completion, other than its status.
macro_rules! reader {
    ($field:ident) => {{
        unsafe extern "C" fn read(cq: *mut ibv_cq_ex) -> u32 {
            // SAFETY: the verbs contract, under which the caller has a session.
            work_completion(
                unsafe { &*Cq::of(cq).session.current.get() },
                IBV_WC_SUCCESS,
            )
            .$field
        }
        Some(read)
    }};
}

extern "C" fn infiniband_only<T: Default>(_: *mut ibv_cq_ex) -> T {
    T::default()
}

impl Session {
    pub fn new(threading: Threading) -> Self {
        Self {
            lock: Lock::new((), threading),
            current: UnsafeCell::default(),
        }
    }

    /// A public structure with nothing in it but the functions.
    pub fn functions() -> ibv_cq_ex {
        ibv_cq_ex {
            start_poll: Some(start_poll),
            next_poll: Some(next_poll),
            end_poll: Some(end_poll),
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
}

pub unsafe extern "C" fn create_cq_ex(
    context: *mut ibv_context,
    attr: *const ibv_cq_init_attr_ex,
) -> *mut ibv_cq_ex {
    const OPERATION: &str = "create a CQ";
    const FLAGS: u32 = IBV_CQ_INIT_ATTR_MASK_FLAGS;
    const DOMAIN: u32 = IBV_CQ_INIT_ATTR_MASK_PD;
    // SAFETY: the verbs contract. The later fields are read only if the mask names them.
    // The flag for a single thread is the program's promise that uses do not overlap.
    boundary::pointer(|| unsafe {
        let mask = (*attr).comp_mask;
        only_known(OPERATION, "comp_mask", mask, FLAGS | DOMAIN)?;
        only_known(
            OPERATION,
            "wc_flags",
            (*attr).wc_flags,
            IBV_WC_STANDARD_FLAGS,
        )?;
        let flags = if mask & FLAGS != 0 { (*attr).flags } else { 0 };
        only_known(
            OPERATION,
            "flags",
            flags,
            IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
        )?;
        let domain = (mask & DOMAIN != 0)
            .then(|| Pd::required(OPERATION, "parent_domain", (*attr).parent_domain));
        let domain = domain.transpose()?;
        if domain.is_some_and(|domain| !domain.is_parent()) {
            return Err(invalid(
                OPERATION,
                "parent_domain is a plain protection domain",
            ));
        }
        let request = Request {
            depth: (*attr).cqe,
            channel: (*attr).channel.as_ref(),
            vector: (*attr).comp_vector,
            domain,
            threading: (flags != 0).then(|| Threading::single()),
        };
        cq::create(context, &request)
    })
}

unsafe extern "C" fn start_poll(public: *mut ibv_cq_ex, attr: *const ibv_poll_cq_attr) -> c_int {
    // SAFETY: the verbs contract.
    let (cq, attr) = unsafe { (Cq::of(public), attr.as_ref()) };
    if attr.is_some_and(|attr| attr.comp_mask != 0) {
        return libc::EINVAL;
    }
    if cq.raw.is_empty() {
        return libc::ENOENT;
    }
    // SAFETY: the verbs contract, and `try_next` runs under the session's lock.
    unsafe {
        if let Some(session) = cq.session.lock.try_lock()
            && try_next(public)
        {
            std::mem::forget(session);
            return 0;
        }
        open_session(public)
    }
}

/// # Safety
///
/// The verbs contract.
#[inline(never)]
unsafe extern "C" fn open_session(public: *mut ibv_cq_ex) -> c_int {
    // SAFETY: by the caller's promise.
    let cq = unsafe { Cq::of(public) };
    let session = cq.session.lock.lock();
    // SAFETY: as above, and we hold the session's lock.
    let error = unsafe { next_poll_fully(public) };
    if error == 0 {
        std::mem::forget(session);
    } else {
        // No `end_poll` will follow, and entries may have been passed over.
        cq.raw.acknowledge();
    }
    error
}

/// # Safety
///
/// The verbs contract, under which the caller has a session.
#[inline(always)]
unsafe fn make_current(public: *mut ibv_cq_ex, completion: Completion) {
    // SAFETY: these fields belong to the session.
    unsafe {
        (*public).wr_id = completion.id();
        (*public).status = logged_status(&completion);
        Cq::of(public).session.current.get().write(completion);
    }
}

/// # Safety
///
/// As for [`make_current`].
#[inline(always)]
unsafe fn try_next(public: *mut ibv_cq_ex) -> bool {
    // SAFETY: by the caller's promise.
    unsafe {
        Cq::of(public).raw.try_poll_one(
            #[inline(always)]
            |completion| make_current(public, completion),
        )
    }
}

unsafe extern "C" fn next_poll(public: *mut ibv_cq_ex) -> c_int {
    // SAFETY: the verbs contract.
    unsafe {
        if try_next(public) {
            0
        } else {
            next_poll_fully(public)
        }
    }
}

#[inline(never)]
unsafe extern "C" fn next_poll_fully(public: *mut ibv_cq_ex) -> c_int {
    // SAFETY: the verbs contract.
    let cq = &unsafe { Cq::of(public) }.raw;
    // SAFETY: as above.
    match cq.poll_quietly(1, |completion| unsafe { make_current(public, completion) }) {
        Ok(0) => libc::ENOENT,
        Ok(_) => 0,
        Err(fault) => bad_cqe(fault, cq.bad_cqes()),
    }
}

unsafe extern "C" fn end_poll(public: *mut ibv_cq_ex) {
    // SAFETY: the verbs contract.
    let cq = unsafe { Cq::of(public) };
    // SAFETY: under that contract the caller has a session, whose guard was forgotten.
    unsafe { cq.session.lock.force_unlock() };
    cq.raw.acknowledge();
}
