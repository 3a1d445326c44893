//! Address handles, which only this process knows of. Programs such as UCX make one to
//! find out whether a GID is usable, before they make any queue pair.

use std::ffi::c_int;

use qedr_ring::Protocol;

use crate::base::boundary::{self, invalid, unsupported};
use crate::libibverbs::sys::*;
use crate::objects::context::driver_of;
use crate::objects::domain::{Ah, Pd};
use crate::objects::object::{self, Private};

pub unsafe extern "C" fn create_ah(pd: *mut ibv_pd, attr: *const ibv_ah_attr) -> *mut ibv_ah {
    const OPERATION: &str = "create an address handle";
    boundary::pointer(|| {
        // SAFETY: the verbs contract.
        let (domain, driver, attr) = unsafe {
            (
                Pd::required(OPERATION, "pd", pd)?,
                driver_of((*pd).context),
                attr.as_ref(),
            )
        };
        if driver.protocol() != Protocol::Roce {
            return Err(unsupported(OPERATION, "iWARP has none"));
        }
        let attr = attr.filter(|attr| attr.is_global != 0);
        let attr = attr.ok_or_else(|| invalid(OPERATION, "RoCE needs a global route"))?;
        let (port, index) = (attr.port_num, attr.grh.sgid_index);
        match driver.gid(port, index.into()) {
            Ok(gid) if !gid.is_unspecified() => {}
            // The kernel shows an unused entry as zeros, or refuses to show it.
            Err(error) if !matches!(error.errno(), libc::ENOENT | libc::EINVAL) => {
                return Err(error);
            }
            _ => {
                return Err(invalid(
                    OPERATION,
                    format_args!("port {port} has no GID at {index}"),
                ));
            }
        }
        let _domain = domain.hold();
        object::create(|_| Ok((ibv_ah::zeroed(), Ah { _domain })))
    })
}

pub unsafe extern "C" fn destroy_ah(ah: *mut ibv_ah) -> c_int {
    // SAFETY: the verbs contract, under which this is the handle's last use.
    unsafe { Ah::free(ah) };
    0
}
