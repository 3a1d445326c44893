//! Creating and destroying domains and memory regions.

use std::ffi::{c_int, c_void};
use std::ptr;

use crate::base::boundary::{self, invalid, only_known, require};
use crate::libibverbs::sys::*;
use crate::objects::context::driver_of;
use crate::objects::domain::{Mr, Parent, Pd, Td, Xrcd};
use crate::objects::object::{self, Private, Users, destroyed};
use crate::objects::rings::ProgramRings;

pub unsafe extern "C" fn alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    boundary::pointer(|| {
        object::create(|_| {
            // SAFETY: the verbs contract.
            let handle = unsafe { driver_of(context) }.allocate_pd()?;
            log!(Verbose, Init, "allocated PD {handle}");
            Ok((ibv_pd { context, handle }, Pd::default()))
        })
    })
}

pub unsafe extern "C" fn alloc_parent_domain(
    context: *mut ibv_context,
    attr: *const ibv_parent_domain_init_attr,
) -> *mut ibv_pd {
    const OPERATION: &str = "allocate a parent domain";
    const ALLOCATORS: u32 = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS;
    const ARGUMENT: u32 = IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
    // SAFETY: the verbs contract. The later fields are read only if the mask names them.
    // `dealloc_td` checks the thread domain's count.
    boundary::pointer(|| unsafe {
        let (pd, td, mask) = ((*attr).pd, (*attr).td, (*attr).comp_mask);
        only_known(OPERATION, "comp_mask", mask, ALLOCATORS | ARGUMENT)?;
        let protection_domain = Pd::required(OPERATION, "pd", pd)?;
        if protection_domain.is_parent() || (*pd).context != context {
            return Err(invalid(
                OPERATION,
                "pd is not a protection domain of this context",
            ));
        }
        let functions = match (mask & ALLOCATORS != 0).then(|| (*attr).alloc.zip((*attr).free)) {
            Some(None) => return Err(invalid(OPERATION, "alloc or free is null")),
            functions => functions.flatten(),
        };
        let argument = if mask & ARGUMENT != 0 {
            (*attr).pd_context
        } else {
            ptr::null_mut()
        };
        object::create(|address| {
            let domain = ptr::with_exposed_provenance_mut(address as usize);
            let parent = Parent {
                rings: functions.map(|(allocate, free)| ProgramRings {
                    allocate,
                    free,
                    domain,
                    argument,
                }),
                thread_domain: (!td.is_null()).then(|| Td::of(td).0.add()),
                _protection_domain: protection_domain.hold(),
            };
            let public = ibv_pd {
                context,
                handle: (*pd).handle,
            };
            Ok((
                public,
                Pd {
                    parent: Some(parent),
                    users: Users::default(),
                },
            ))
        })
    })
}

pub unsafe extern "C" fn dealloc_pd(pd: *mut ibv_pd) -> c_int {
    // SAFETY: the verbs contract, under which this is the domain's last use.
    boundary::status(|| unsafe {
        const OPERATION: &str = "free the PD";
        let domain = Pd::to_destroy(OPERATION, pd)?;
        domain.users.require_none(OPERATION)?;
        if !domain.is_parent() {
            destroyed(driver_of((*pd).context).free_pd((*pd).handle))?;
            log!(Verbose, Init, "freed PD {}", (*pd).handle);
        }
        Pd::free(pd);
        Ok(())
    })
}

pub unsafe extern "C" fn alloc_td(
    context: *mut ibv_context,
    attr: *const ibv_td_init_attr,
) -> *mut ibv_td {
    boundary::pointer(|| {
        // SAFETY: the verbs contract.
        if unsafe { attr.as_ref() }.is_some_and(|attr| attr.comp_mask != 0) {
            return Err(invalid("allocate a thread domain", "comp_mask is not 0"));
        }
        object::create(|_| Ok((ibv_td { context }, Td(Users::default()))))
    })
}

pub unsafe extern "C" fn dealloc_td(td: *mut ibv_td) -> c_int {
    // SAFETY: the verbs contract, under which this is the domain's last use.
    boundary::status(|| unsafe {
        Td::of(td).0.require_none("free the thread domain")?;
        Td::free(td);
        Ok(())
    })
}

pub unsafe extern "C" fn reg_mr(
    pd: *mut ibv_pd,
    address: *mut c_void,
    length: usize,
    iova: u64,
    access: c_int,
) -> *mut verbs_mr {
    let register = |_| {
        // SAFETY: the verbs contract, under which the program answers for the memory.
        let (context, domain, keys) = unsafe {
            let domain = Pd::required("register memory", "pd", pd)?;
            let driver = driver_of((*pd).context);
            let keys =
                driver.register((*pd).handle, address.cast(), length, iova, access as u32)?;
            ((*pd).context, domain, keys)
        };
        log!(
            Verbose,
            Mr,
            "registered {length} bytes at {address:p}: {keys:x?}"
        );
        let mr = ibv_mr {
            context,
            handle: keys.handle,
            lkey: keys.local,
            rkey: keys.remote,
            ..Zeroed::zeroed()
        };
        let public = verbs_mr {
            mr,
            mr_type: 0,
            access,
        };
        let _domain = domain.hold();
        Ok((public, Mr { _domain }))
    };
    boundary::pointer(|| object::create(register))
}

pub unsafe extern "C" fn dereg_mr(region: *mut verbs_mr) -> c_int {
    // SAFETY: the verbs contract, under which this is the region's last use.
    boundary::status(|| unsafe {
        Mr::to_destroy("deregister memory", region)?;
        let ibv_mr {
            context,
            handle,
            lkey,
            ..
        } = (*region).mr;
        destroyed(driver_of(context).deregister(handle))?;
        log!(Verbose, Mr, "deregistered key {lkey:#x}");
        Mr::free(region);
        Ok(())
    })
}

pub unsafe extern "C" fn open_xrcd(
    context: *mut ibv_context,
    attr: *const ibv_xrcd_init_attr,
) -> *mut ibv_xrcd {
    const OPERATION: &str = "open an XRC domain";
    const FIELDS: u32 = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;
    boundary::pointer(|| {
        // SAFETY: the verbs contract.
        let (driver, attr) = unsafe { (driver_of(context), &*attr) };
        only_known(OPERATION, "comp_mask", attr.comp_mask, FIELDS)?;
        require(OPERATION, attr.comp_mask, FIELDS)?;
        object::create(|_| {
            let handle = driver.open_xrcd(attr.fd, attr.oflags)?;
            log!(Verbose, Init, "opened XRC domain {handle}");
            Ok((ibv_xrcd { context }, Xrcd { handle }))
        })
    })
}

pub unsafe extern "C" fn close_xrcd(xrcd: *mut ibv_xrcd) -> c_int {
    // SAFETY: the verbs contract, under which this is the domain's last use.
    boundary::status(|| unsafe {
        destroyed(driver_of((*xrcd).context).close_xrcd(Xrcd::of(xrcd).handle))?;
        Xrcd::free(xrcd);
        Ok(())
    })
}
