//! Creating, resizing and destroying completion queues.

use std::ffi::c_int;
use std::os::fd::BorrowedFd;

use qedr_os_linux::Result;
use qedr_os_linux::raw::{self, CqOptions, Threading};

use crate::base::boundary::{self, invalid, only_known};
use crate::base::heap;
use crate::datapath::poll_ex;
use crate::libibverbs::sys::*;
use crate::objects::context::driver_of;
use crate::objects::domain::{self, Pd};
use crate::objects::object::{self, Private, await_acknowledgements, destroyed};
use crate::objects::queues::{Cq, Session};

const CREATE: &str = "create a CQ";

/// What the two ways of creating a queue ask for.
struct Request<'a> {
    depth: u32,
    channel: Option<&'a ibv_comp_channel>,
    vector: u32,
    domain: Option<&'a Pd>,
    threading: Option<Threading>,
}

/// libibverbs fills in the public fields that this leaves zero.
///
/// # Safety
///
/// `context` is an open context of this provider.
unsafe fn create(context: *mut ibv_context, request: &Request<'_>) -> Result<*mut ibv_cq_ex> {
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
            ..poll_ex::functions(options.threading)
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

pub unsafe extern "C" fn create_cq_ex(
    context: *mut ibv_context,
    attr: *const ibv_cq_init_attr_ex,
) -> *mut ibv_cq_ex {
    const FLAGS: u32 = IBV_CQ_INIT_ATTR_MASK_FLAGS;
    const DOMAIN: u32 = IBV_CQ_INIT_ATTR_MASK_PD;
    // SAFETY: the verbs contract. The later fields are read only if the mask names them.
    // The flag for a single thread is the program's promise that uses do not overlap.
    boundary::pointer(|| unsafe {
        let mask = (*attr).comp_mask;
        only_known(CREATE, "comp_mask", mask, FLAGS | DOMAIN)?;
        only_known(CREATE, "wc_flags", (*attr).wc_flags, IBV_WC_STANDARD_FLAGS)?;
        let flags = if mask & FLAGS != 0 { (*attr).flags } else { 0 };
        only_known(CREATE, "flags", flags, IBV_CREATE_CQ_ATTR_SINGLE_THREADED)?;
        let domain = (mask & DOMAIN != 0)
            .then(|| Pd::required(CREATE, "parent_domain", (*attr).parent_domain));
        let domain = domain.transpose()?;
        if domain.is_some_and(|domain| !domain.is_parent()) {
            return Err(invalid(
                CREATE,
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
        create(context, &request)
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
