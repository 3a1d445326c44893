//! Creating and destroying queue pairs.

use std::ffi::c_int;
use std::ptr;

use qedr_os_linux::Result;
use qedr_os_linux::raw::{self, Capacity, QpKind, Receiver, Sender};
use qedr_uverbs_abi::qp_type;

use crate::base::boundary::{self, invalid, only_known, require, unsupported};
use crate::datapath::post_ex;
use crate::libibverbs::sys::*;
use crate::objects::context::driver_of;
use crate::objects::cq::{Cq, Steady};
use crate::objects::domain::{self, Pd, Xrcd};
use crate::objects::object::{self, Private, await_acknowledgements, destroyed};
use crate::objects::queues::{Qp, Srq};

const CREATE: &str = "create a QP";

/// The fields that `ibv_create_qp_ex` adds, or their defaults.
struct Extension {
    pd: *mut ibv_pd,
    xrcd: *mut ibv_xrcd,
    send_ops: Option<u64>,
}

/// # Safety
///
/// The verbs contract. `init` may be the start of the extended structure.
unsafe fn kind_of<'a>(
    init: &ibv_qp_init_attr,
    extension: &Extension,
    steady: &'a Steady,
) -> Result<QpKind<'a>> {
    let ibv_qp_cap {
        max_send_wr,
        max_recv_wr,
        max_send_sge,
        max_recv_sge,
        max_inline_data,
    } = init.cap;
    // SAFETY: by the caller's promise, each pointer is null or ours.
    unsafe {
        let pd = || Pd::required(CREATE, "pd", extension.pd).map(|_| (*extension.pd).handle);
        let sender = || {
            Cq::required(CREATE, "send_cq", init.send_cq).map(|cq| Sender {
                cq: cq.newest(steady),
                depth: max_send_wr,
                sges: max_send_sge,
                inline: max_inline_data,
                signal_all: init.sq_sig_all != 0,
            })
        };
        let receiver = || -> Result<_> {
            let cq = Cq::required(CREATE, "recv_cq", init.recv_cq)?.newest(steady);
            if init.srq.is_null() {
                let (depth, sges) = (max_recv_wr, max_recv_sge);
                return Ok(Receiver::Own { cq, depth, sges });
            }
            let srq = &Srq::required(CREATE, "srq", init.srq)?.raw;
            Ok(Receiver::Shared { cq, srq })
        };
        match u8::try_from(init.qp_type) {
            Ok(qp_type::RC) => Ok(QpKind::Reliable {
                pd: pd()?,
                sender: sender()?,
                receiver: receiver()?,
            }),
            Ok(qp_type::XRC_INI) => Ok(QpKind::XrcInitiator {
                pd: pd()?,
                sender: sender()?,
            }),
            Ok(qp_type::XRC_TGT) => Ok(QpKind::XrcTarget {
                domain: Xrcd::required(CREATE, "xrcd", extension.xrcd)?.handle,
            }),
            _ => Err(unsupported(
                CREATE,
                format_args!("the card has only RC and XRC, not type {}", init.qp_type),
            )),
        }
    }
}

/// # Safety
///
/// As for [`kind_of`].
unsafe fn create(
    context: *mut ibv_context,
    init: &mut ibv_qp_init_attr,
    extension: &Extension,
) -> Result<*mut verbs_qp> {
    let steady = Steady::new();
    // SAFETY: by the caller's promise.
    let (driver, kind) = unsafe { (driver_of(context), kind_of(init, extension, &steady)?) };
    // SAFETY: as above.
    let domain = unsafe { Pd::optional(extension.pd) };
    object::create(|address| {
        let raw = raw::Qp::create(driver, kind, domain::options(domain, address))?;
        let mut public = verbs_qp::zeroed();
        if let Some(send_ops) = extension.send_ops {
            only_known(
                CREATE,
                "send_ops_flags",
                send_ops,
                post_ex::supported_operations(&raw, driver.protocol()),
            )?;
            public = post_ex::functions();
        }
        public.ex.qp_base = ibv_qp {
            context,
            qp_context: init.qp_context,
            pd: extension.pd,
            send_cq: init.send_cq,
            recv_cq: init.recv_cq,
            srq: init.srq,
            handle: raw.handle(),
            qp_num: raw.number(),
            qp_type: init.qp_type,
            ..Zeroed::zeroed()
        };
        init.cap = cap_of(raw.capacity());
        log!(
            Verbose,
            Qp,
            "created QP {:#x}: {:?}",
            raw.number(),
            raw.capacity()
        );
        Ok((
            public,
            Qp::new(raw, matches!(kind, QpKind::XrcInitiator { .. }), domain),
        ))
    })
}

pub fn cap_of(capacity: Capacity) -> ibv_qp_cap {
    ibv_qp_cap {
        max_send_wr: capacity.send_depth,
        max_recv_wr: capacity.receive_depth,
        max_send_sge: capacity.send_sges,
        max_recv_sge: capacity.receive_sges,
        max_inline_data: capacity.inline,
    }
}

pub unsafe extern "C" fn create_qp(pd: *mut ibv_pd, init: *mut ibv_qp_init_attr) -> *mut verbs_qp {
    let extension = Extension {
        pd,
        xrcd: ptr::null_mut(),
        send_ops: None,
    };
    // SAFETY: the verbs contract.
    boundary::pointer(|| unsafe { create((*pd).context, &mut *init, &extension) })
}

pub unsafe extern "C" fn create_qp_ex(
    context: *mut ibv_context,
    init: *mut ibv_qp_init_attr_ex,
) -> *mut verbs_qp {
    const KNOWN: u32 = IBV_QP_INIT_ATTR_PD
        | IBV_QP_INIT_ATTR_XRCD
        | IBV_QP_INIT_ATTR_CREATE_FLAGS
        | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    // SAFETY: the verbs contract. The later fields are read only if the mask names them.
    boundary::pointer(|| unsafe {
        let mask = (*init).comp_mask;
        let has = |field: u32| mask & field != 0;
        only_known(CREATE, "comp_mask", mask, KNOWN)?;
        if has(IBV_QP_INIT_ATTR_CREATE_FLAGS) {
            only_known(CREATE, "create_flags", (*init).create_flags, 0)?;
        }
        let extension = Extension {
            pd: if has(IBV_QP_INIT_ATTR_PD) {
                (*init).pd
            } else {
                ptr::null_mut()
            },
            xrcd: if has(IBV_QP_INIT_ATTR_XRCD) {
                (*init).xrcd
            } else {
                ptr::null_mut()
            },
            send_ops: has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS).then(|| (*init).send_ops_flags),
        };
        create(context, &mut *init.cast(), &extension)
    })
}

pub unsafe extern "C" fn open_qp(
    context: *mut ibv_context,
    attr: *const ibv_qp_open_attr,
) -> *mut verbs_qp {
    const OPERATION: &str = "open a QP";
    const NEEDED: u32 = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
    boundary::pointer(|| {
        // SAFETY: the verbs contract.
        let (driver, attr) = unsafe { (driver_of(context), &*attr) };
        only_known(
            OPERATION,
            "comp_mask",
            attr.comp_mask,
            NEEDED | IBV_QP_OPEN_ATTR_CONTEXT,
        )?;
        require(OPERATION, attr.comp_mask, NEEDED)?;
        if attr.qp_type != qp_type::XRC_TGT.into() {
            return Err(invalid(
                OPERATION,
                format_args!("type {} is not an XRC target", attr.qp_type),
            ));
        }
        // SAFETY: the verbs contract.
        let xrcd = unsafe { Xrcd::required(OPERATION, "xrcd", attr.xrcd) }?;
        object::create(|address| {
            let raw = raw::Qp::open(
                driver,
                xrcd.handle,
                attr.qp_num,
                domain::options(None, address),
            )?;
            log!(Verbose, Qp, "opened QP {:#x}", raw.number());
            let has_context = attr.comp_mask & IBV_QP_OPEN_ATTR_CONTEXT != 0;
            let mut public = verbs_qp::zeroed();
            public.ex.qp_base = ibv_qp {
                context,
                qp_context: if has_context {
                    attr.qp_context
                } else {
                    ptr::null_mut()
                },
                handle: raw.handle(),
                qp_num: raw.number(),
                state: IBV_QPS_UNKNOWN,
                qp_type: attr.qp_type,
                ..Zeroed::zeroed()
            };
            Ok((public, Qp::new(raw, false, None)))
        })
    })
}

pub unsafe extern "C" fn destroy_qp(qp: *mut verbs_qp) -> c_int {
    // SAFETY: the verbs contract, under which this is the queue pair's last use.
    boundary::status(|| unsafe {
        let base = &raw mut (*qp).ex.qp_base;
        if let Some(events) = destroyed(Qp::to_destroy("destroy the QP", qp)?.raw.destroy())? {
            let acknowledged = &raw const (*base).events_completed;
            await_acknowledgements(
                &raw mut (*base).mutex,
                &raw mut (*base).cond,
                acknowledged,
                events,
            );
        }
        log!(Verbose, Qp, "destroyed QP {:#x}", (*base).qp_num);
        Qp::free(qp);
        Ok(())
    })
}
