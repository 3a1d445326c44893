//! Creating, resizing and destroying completion queues.

use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use qedr_os_linux::raw::{self, CqOptions, Threading};
use qedr_os_linux::{Error, Result};

use crate::base::boundary::{self, invalid, only_known};
use crate::base::heap;
use crate::datapath::poll_ex;
use crate::libibverbs::sys::*;
use crate::objects::context::{Context, driver_of};
use crate::objects::cq::{Cq, Recipe};
use crate::objects::domain::{self, Pd};
use crate::objects::object::{self, Private, await_acknowledgements, destroyed};

const CREATE: &str = "create a CQ";

/// # Safety
///
/// `context` is an open context of this provider, and the pointers in `recipe` are null or live.
unsafe fn create_ring(
    context: *mut ibv_context,
    recipe: Recipe,
    depth: u32,
    event_tag: u64,
) -> Result<raw::Cq> {
    let mut events = CqOptions::default();
    events.vector = recipe.vector;
    // SAFETY: by the caller's promise. A channel keeps its descriptor open.
    let (driver, mut options) = unsafe {
        events.channel =
            (recipe.channel.as_ref()).map(|channel| BorrowedFd::borrow_raw(channel.fd));
        (
            driver_of(context),
            domain::options(Pd::optional(recipe.domain), event_tag),
        )
    };
    options.threading = recipe.threading;
    let ring = raw::Cq::new(driver, depth, events, options)?;
    let (handle, depth) = (ring.handle(), ring.depth());
    log!(Verbose, Cq, "created CQ {handle} for {depth} completions");
    Ok(ring)
}

/// libibverbs fills in the public fields that this leaves zero.
///
/// # Safety
///
/// As for [`create_ring`].
unsafe fn create(context: *mut ibv_context, recipe: Recipe, depth: u32) -> Result<*mut ibv_cq_ex> {
    object::create(|address| {
        // SAFETY: by the caller's promise.
        let (first, domain) = unsafe {
            (
                create_ring(context, recipe, depth, address)?,
                Pd::optional(recipe.domain),
            )
        };
        let public = ibv_cq_ex {
            context,
            handle: first.handle(),
            cqe: first.depth() as c_int,
            ..poll_ex::functions(recipe.threading)
        };
        Ok((
            public,
            Cq::new(heap::share(first)?, recipe, domain.map(Pd::hold)),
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
        let recipe = Recipe {
            channel,
            vector,
            domain: ptr::null_mut(),
            threading: Threading::SHARED,
        };
        // SAFETY: the verbs contract.
        unsafe { create(context, recipe, depth) }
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
        let recipe = Recipe {
            channel: (*attr).channel,
            vector: (*attr).comp_vector,
            domain: domain.map_or(ptr::null_mut(), |_| (*attr).parent_domain),
            threading: match flags {
                0 => domain::options(domain, 0).threading,
                _ => Threading::single(),
            },
        };
        create(context, recipe, (*attr).cqe)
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
        // SAFETY: the verbs contract. The queue holds its domain, and libibverbs its channel.
        unsafe {
            let (queue, context) = (Cq::required(OPERATION, "cq", cq)?, (*cq).context);
            let create =
                |depth| create_ring(context, queue.recipe, depth, cq.expose_provenance() as u64);
            let depth = queue.grow(wanted as u32, driver_of(context).max_cq_depth(), create);
            if queue.has_grown() {
                poll_ex::cover_every_ring(cq);
            }
            (*cq).cqe = depth? as c_int;
        }
        Ok(())
    })
}

pub unsafe extern "C" fn destroy_cq(cq: *mut ibv_cq_ex) -> c_int {
    const OPERATION: &str = "destroy the CQ";
    // SAFETY: the verbs contract, under which this is the queue's last use.
    boundary::status(|| unsafe {
        let queue = Cq::to_destroy(OPERATION, cq)?;
        // The kernel would refuse only the ring that is in use, after others had gone.
        if queue.has_grown() && queue.is_in_use() {
            return Err(Error::refused(
                OPERATION,
                libc::EBUSY,
                "queues still use it",
            ));
        }
        let (mut completion_events, mut async_events) = (0u32, 0u32);
        for ring in queue.rings() {
            let events = destroyed(ring.destroy())?.unwrap_or_default();
            completion_events = completion_events.wrapping_add(events.comp_events_reported);
            async_events = async_events.wrapping_add(events.async_events_reported);
        }
        await_acknowledgements(
            &raw mut (*cq).mutex,
            &raw mut (*cq).cond,
            &raw const (*cq).async_events_completed,
            async_events,
        );
        log!(Verbose, Cq, "destroyed CQ {}", (*cq).handle);
        if await_completion_events(cq, completion_events) {
            Cq::free(cq);
        } else {
            // A thread that is only slow may yet arm, poll or acknowledge it.
            (*(*cq).context.cast::<Context>())
                .has_leaked_cq
                .store(true, Relaxed);
            queue.leave_domain();
            log!(
                Error,
                Cq,
                "leaking CQ {}, since its last event was never acknowledged",
                (*cq).handle
            );
        }
        Ok(())
    })
}

/// Waits until the program has acknowledged the `reported` events, and says whether it has.
///
/// Destroying a queue pair flushes it, which on this card alone raises an event. Gloo's thread
/// reads that after the last acknowledgement. So the wait for such events has an end.
///
/// # Safety
///
/// `cq` is live.
unsafe fn await_completion_events(cq: *mut ibv_cq_ex, reported: u32) -> bool {
    /// A few CQEs flush a queue pair, and the program may arm between them.
    const MOST_FROM_A_FLUSH: u32 = 4;
    const PATIENCE: Duration = Duration::from_millis(500);
    // SAFETY: by the caller's promise.
    let queue = unsafe { Cq::of(cq) };
    let mut since = Instant::now();
    loop {
        // SAFETY: libibverbs changes the count under this mutex.
        let missing = unsafe {
            libc::pthread_mutex_lock(&raw mut (*cq).mutex);
            let acknowledged = (*cq).comp_events_completed;
            libc::pthread_mutex_unlock(&raw mut (*cq).mutex);
            reported.wrapping_sub(acknowledged)
        };
        if missing.cast_signed() <= 0 {
            return true;
        }
        let late = queue.rings().map(raw::Cq::events_since_destroy).min();
        if missing > late.unwrap_or(0).min(MOST_FROM_A_FLUSH) {
            since = Instant::now();
        } else if since.elapsed() > PATIENCE {
            return false;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}
