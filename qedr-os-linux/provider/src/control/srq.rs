//! Shared receive queues, basic and XRC.

use std::ffi::c_int;

use qedr_os_linux::Result;
use qedr_os_linux::raw::{self, XrcBinding};
use qedr_uverbs_abi::{srq_attr, srq_type};

use crate::base::boundary::{self, invalid, only_known, require, unsupported};
use crate::base::heap;
use crate::libibverbs::sys::*;
use crate::objects::context::driver_of;
use crate::objects::cq::{Cq, Steady};
use crate::objects::domain::{self, Pd, Xrcd};
use crate::objects::object::{self, Private, await_acknowledgements, destroyed};
use crate::objects::queues::Srq;

const CREATE: &str = "create an SRQ";

/// # Safety
///
/// The verbs contract. `init` may be the start of the extended structure.
unsafe fn create(
    pd: *mut ibv_pd,
    init: *mut ibv_srq_init_attr,
    xrc: Option<XrcBinding<'_>>,
) -> Result<*mut ibv_srq> {
    // SAFETY: by the caller's promise.
    let domain = unsafe { Pd::required(CREATE, "pd", pd) }?;
    // SAFETY: as above.
    let (&ibv_pd { context, handle }, srq_context, sizes) =
        unsafe { (&*pd, (*init).srq_context, &mut (*init).attr) };
    // SAFETY: a domain's context is open.
    let driver = unsafe { driver_of(context) };
    object::create(|address| {
        let options = domain::options(Some(domain), address);
        let raw = raw::Srq::new(driver, handle, sizes.max_wr, sizes.max_sge, xrc, options)?;
        let raw = heap::share(raw)?;
        (sizes.max_wr, sizes.max_sge) = (raw.shape().depth(), raw.shape().sges());
        log!(
            Verbose,
            Srq,
            "created SRQ {}: {:?}",
            raw.number(),
            raw.shape()
        );
        let public = ibv_srq {
            context,
            srq_context,
            pd,
            handle: raw.handle(),
            ..Zeroed::zeroed()
        };
        Ok((
            public,
            Srq {
                raw,
                _domain: domain.hold(),
            },
        ))
    })
}

pub unsafe extern "C" fn create_srq(pd: *mut ibv_pd, init: *mut ibv_srq_init_attr) -> *mut ibv_srq {
    // SAFETY: the verbs contract.
    boundary::pointer(|| unsafe { create(pd, init, None) })
}

pub unsafe extern "C" fn create_srq_ex(
    _: *mut ibv_context,
    init: *mut ibv_srq_init_attr_ex,
) -> *mut ibv_srq {
    const XRC_FIELDS: u32 = IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
    // SAFETY: the verbs contract. The later fields are read only if the mask names them.
    boundary::pointer(|| unsafe {
        let mask = (*init).comp_mask;
        only_known(
            CREATE,
            "comp_mask",
            mask,
            IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | XRC_FIELDS,
        )?;
        require(CREATE, mask, IBV_SRQ_INIT_ATTR_PD)?;
        let kind = if mask & IBV_SRQ_INIT_ATTR_TYPE != 0 {
            (*init).srq_type
        } else {
            srq_type::BASIC
        };
        let steady = Steady::new();
        let xrc = match kind {
            srq_type::BASIC => None,
            srq_type::XRC => {
                require(CREATE, mask, XRC_FIELDS)?;
                let domain = Xrcd::required(CREATE, "xrcd", (*init).xrcd)?.handle;
                Some(XrcBinding {
                    domain,
                    cq: Cq::required(CREATE, "cq", (*init).cq)?.newest(&steady),
                })
            }
            _ => {
                return Err(unsupported(
                    CREATE,
                    format_args!("the card has no SRQ of type {kind}"),
                ));
            }
        };
        create((*init).pd, init.cast(), xrc)
    })
}

pub unsafe extern "C" fn modify_srq(
    srq: *mut ibv_srq,
    attr: *const ibv_srq_attr,
    mask: c_int,
) -> c_int {
    const OPERATION: &str = "modify the SRQ";
    boundary::status(|| {
        // SAFETY: the verbs contract.
        let srq = &unsafe { Srq::required(OPERATION, "srq", srq) }?.raw;
        match mask as u32 {
            0 => Ok(()),
            // SAFETY: as above.
            srq_attr::LIMIT => srq.set_limit(unsafe { (*attr).srq_limit }),
            // The manual page and the kernel both give EINVAL for a device that cannot resize.
            _ => Err(invalid(
                OPERATION,
                format_args!("only the limit can change, and the mask is {mask:#x}"),
            )),
        }
    })
}

pub unsafe extern "C" fn query_srq(srq: *mut ibv_srq, attr: *mut ibv_srq_attr) -> c_int {
    // SAFETY: the verbs contract.
    boundary::status(|| unsafe {
        let srq = &Srq::required("query the SRQ", "srq", srq)?.raw;
        let shape = srq.shape();
        attr.write(ibv_srq_attr {
            max_wr: shape.depth(),
            max_sge: shape.sges(),
            srq_limit: srq.limit()?,
        });
        Ok(())
    })
}

pub unsafe extern "C" fn get_srq_num(srq: *mut ibv_srq, number: *mut u32) -> c_int {
    // SAFETY: the verbs contract.
    unsafe { number.write(Srq::of(srq).raw.number()) };
    0
}

pub unsafe extern "C" fn destroy_srq(srq: *mut ibv_srq) -> c_int {
    // SAFETY: the verbs contract, under which this is the queue's last use.
    boundary::status(|| unsafe {
        if let Some(events) = destroyed(Srq::to_destroy("destroy the SRQ", srq)?.raw.destroy())? {
            let acknowledged = &raw const (*srq).events_completed;
            await_acknowledgements(
                &raw mut (*srq).mutex,
                &raw mut (*srq).cond,
                acknowledged,
                events,
            );
        }
        log!(Verbose, Srq, "destroyed SRQ {}", Srq::of(srq).raw.number());
        Srq::free(srq);
        Ok(())
    })
}
