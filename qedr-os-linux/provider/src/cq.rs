//! Completion queues, and the classic poll.

use std::ffi::c_int;
use std::mem::offset_of;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use qedr_os_linux::Result;
use qedr_os_linux::raw::{self, CqOptions, Threading};
use qedr_ring::Arm;

use crate::boundary::{self, invalid, set_errno};
use crate::cq_ex::Session;
use crate::device::driver_of;
use crate::domain::{self, Pd};
use crate::heap;
use crate::object::{self, Private, Use, await_acknowledgements, destroyed};
use crate::sys::*;
use crate::work_completion::{bad_cqe, logged_status, work_completion};

const CREATE: &str = "create a CQ";

pub struct Cq {
    pub raw: Arc<raw::Cq>,
    pub session: Session,
    _domain: Option<Use>,
}

impl Private for Cq {
    type Public = ibv_cq_ex;
    const HANDLE_OFFSET: Option<usize> = Some(offset_of!(ibv_cq_ex, handle));
}

/// What the two ways of creating a queue ask for.
pub struct Request<'a> {
    pub depth: u32,
    pub channel: Option<&'a ibv_comp_channel>,
    pub vector: u32,
    pub domain: Option<&'a Pd>,
    pub threading: Option<Threading>,
}

/// libibverbs fills in the public fields that this leaves zero.
///
/// # Safety
///
/// `context` is an open context of this provider.
pub unsafe fn create(context: *mut ibv_context, request: &Request<'_>) -> Result<*mut ibv_cq_ex> {
    // SAFETY: by the caller's promise.
    let driver = unsafe { driver_of(context) };
    let mut events = CqOptions::default();
    events.vector = request.vector;
    // SAFETY: a channel keeps its descriptor open.
    events.channel = request
        .channel
        .map(|channel| unsafe { BorrowedFd::borrow_raw(channel.fd) });
    object::create(|address| {
        let mut options = domain::options(request.domain, address);
        options.threading = request.threading.unwrap_or(options.threading);
        let raw = heap::share(raw::Cq::new(driver, request.depth, events, options)?)?;
        log!(
            Verbose,
            Cq,
            "created CQ {} for {} completions",
            raw.handle(),
            raw.depth()
        );
        let public = ibv_cq_ex {
            context,
            handle: raw.handle(),
            cqe: raw.depth() as c_int,
            ..Session::functions(options.threading)
        };
        let session = Session::default();
        Ok((
            public,
            Cq {
                raw,
                session,
                _domain: request.domain.map(Pd::hold),
            },
        ))
    })
}

pub unsafe extern "C" fn create_cq(
    context: *mut ibv_context,
    depth: c_int,
    channel: *const ibv_comp_channel,
    vector: c_int,
) -> *mut ibv_cq_ex {
    boundary::pointer(|| {
        let (Ok(depth), Ok(vector)) = (depth.try_into(), vector.try_into()) else {
            return Err(invalid(
                CREATE,
                format_args!("the size {depth} or the vector {vector} is negative"),
            ));
        };
        // SAFETY: the verbs contract; `channel` may be null.
        unsafe {
            create(
                context,
                &Request {
                    depth,
                    channel: channel.as_ref(),
                    vector,
                    domain: None,
                    threading: None,
                },
            )
        }
    })
}

pub unsafe extern "C" fn resize_cq(cq: *mut ibv_cq_ex, wanted: c_int) -> c_int {
    const OPERATION: &str = "resize the CQ";
    boundary::status(|| {
        if wanted < 1 {
            return Err(invalid(
                OPERATION,
                format_args!("the size {wanted} is not positive"),
            ));
        }
        // SAFETY: the verbs contract.
        let raw = &unsafe { Cq::required(OPERATION, "cq", cq) }?.raw;
        raw.grow(wanted as u32)?;
        // SAFETY: as above.
        unsafe { (*cq).cqe = raw.depth() as c_int };
        Ok(())
    })
}

pub unsafe extern "C" fn destroy_cq(cq: *mut ibv_cq_ex) -> c_int {
    // SAFETY: the verbs contract, under which this is the queue's last use.
    boundary::status(|| unsafe {
        if let Some(events) = destroyed(Cq::to_destroy("destroy the CQ", cq)?.raw.destroy())? {
            let (mutex, cond) = (&raw mut (*cq).mutex, &raw mut (*cq).cond);
            await_acknowledgements(
                mutex,
                cond,
                &raw const (*cq).comp_events_completed,
                events.comp_events_reported,
            );
            await_acknowledgements(
                mutex,
                cond,
                &raw const (*cq).async_events_completed,
                events.async_events_reported,
            );
        }
        log!(Verbose, Cq, "destroyed CQ {}", (*cq).handle);
        Cq::free(cq);
        Ok(())
    })
}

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
