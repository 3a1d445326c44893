//! Changing and reading the attributes of a queue pair.

use std::ffi::c_int;

use qedr_os_linux::Result;
use qedr_uverbs_abi::{ModifyQp, QpDest, qp_attr};

use super::qp::cap_of;
use crate::base::boundary::{self, invalid, only_known};
use crate::libibverbs::sys::*;
use crate::objects::object::Private;
use crate::objects::queues::Qp;

const MODIFY: &str = "modify the QP";

pub unsafe extern "C" fn modify_qp(
    qp: *mut verbs_qp,
    attr: *const ibv_qp_attr,
    mask: c_int,
) -> c_int {
    boundary::status(|| {
        // SAFETY: the verbs contract.
        let (qp, change) = unsafe {
            (
                &Qp::required(MODIFY, "qp", qp)?.raw,
                change_of(attr, mask as u32)?,
            )
        };
        qp.modify(&change)?;
        log!(
            Verbose,
            Qp,
            "modified QP {:#x}: mask {mask:#x}, state {}",
            qp.number(),
            change.qp_state
        );
        Ok(())
    })
}

/// # Safety
///
/// The fields of `attr` that `mask` names are initialised. No other is read.
unsafe fn change_of(attr: *const ibv_qp_attr, mask: u32) -> Result<ModifyQp> {
    only_known(
        MODIFY,
        "the attribute mask",
        mask,
        (qp_attr::DEST_QPN << 1) - 1,
    )?;
    let mut change = ModifyQp {
        attr_mask: mask,
        ..Default::default()
    };
    // The kernel takes enumerations as bytes, so a wild value must not be cut down to a valid one.
    macro_rules! copy {
        ($($bit:ident: $($field:ident)+;)+) => {$($(
            if mask & qp_attr::$bit != 0 {
                // SAFETY: the mask names this field.
                let value = unsafe { (*attr).$field };
                let out_of_range = |_| invalid(MODIFY, format_args!("{} is {value}", stringify!($field)));
                change.$field = u64::from(value).try_into().map_err(out_of_range)?;
            }
        )+)+};
    }
    copy! {
        STATE: qp_state;
        CUR_STATE: cur_qp_state;
        EN_SQD_ASYNC_NOTIFY: en_sqd_async_notify;
        ACCESS_FLAGS: qp_access_flags;
        PKEY_INDEX: pkey_index;
        PORT: port_num;
        QKEY: qkey;
        PATH_MTU: path_mtu;
        TIMEOUT: timeout;
        RETRY_CNT: retry_cnt;
        RNR_RETRY: rnr_retry;
        RQ_PSN: rq_psn;
        MAX_QP_RD_ATOMIC: max_rd_atomic;
        ALT_PATH: alt_pkey_index alt_port_num alt_timeout;
        MIN_RNR_TIMER: min_rnr_timer;
        SQ_PSN: sq_psn;
        MAX_DEST_RD_ATOMIC: max_dest_rd_atomic;
        PATH_MIG_STATE: path_mig_state;
        DEST_QPN: dest_qp_num;
    }
    if mask & qp_attr::AV != 0 {
        // SAFETY: the mask names this field.
        change.dest = destination(unsafe { &(*attr).ah_attr });
    }
    if mask & qp_attr::ALT_PATH != 0 {
        // SAFETY: the mask names this field.
        change.alt_dest = destination(unsafe { &(*attr).alt_ah_attr });
    }
    Ok(change)
}

fn destination(address: &ibv_ah_attr) -> QpDest {
    let ibv_ah_attr {
        ref grh,
        dlid,
        sl,
        src_path_bits,
        static_rate,
        is_global,
        port_num,
    } = *address;
    QpDest {
        dgid: grh.dgid,
        flow_label: grh.flow_label,
        sgid_index: grh.sgid_index,
        hop_limit: grh.hop_limit,
        traffic_class: grh.traffic_class,
        dlid,
        sl,
        src_path_bits,
        static_rate,
        is_global,
        port_num,
        reserved: 0,
    }
}

fn address(destination: QpDest) -> ibv_ah_attr {
    let QpDest {
        dgid,
        flow_label,
        sgid_index,
        hop_limit,
        traffic_class,
        ..
    } = destination;
    ibv_ah_attr {
        grh: ibv_global_route {
            _align: [],
            dgid,
            flow_label,
            sgid_index,
            hop_limit,
            traffic_class,
        },
        dlid: destination.dlid,
        sl: destination.sl,
        src_path_bits: destination.src_path_bits,
        static_rate: destination.static_rate,
        is_global: destination.is_global,
        port_num: destination.port_num,
    }
}

pub unsafe extern "C" fn query_qp(
    public: *mut verbs_qp,
    attr: *mut ibv_qp_attr,
    mask: c_int,
    init: *mut ibv_qp_init_attr,
) -> c_int {
    const OPERATION: &str = "query the QP";
    boundary::status(|| {
        only_known(
            OPERATION,
            "the attribute mask",
            mask as u32 & qp_attr::RATE_LIMIT,
            0,
        )?;
        if attr.is_null() || init.is_null() {
            return Err(invalid(OPERATION, "attr or init_attr is null"));
        }
        // SAFETY: the verbs contract.
        let qp = &unsafe { Qp::required(OPERATION, "qp", public) }?.raw;
        let now = qp.query(mask as u32)?;
        let attributes = ibv_qp_attr {
            qp_state: now.qp_state.into(),
            cur_qp_state: now.cur_qp_state.into(),
            path_mtu: now.path_mtu.into(),
            path_mig_state: now.path_mig_state.into(),
            qkey: now.qkey,
            rq_psn: now.rq_psn,
            sq_psn: now.sq_psn,
            dest_qp_num: now.dest_qp_num,
            qp_access_flags: now.qp_access_flags,
            cap: cap_of(qp.capacity()),
            ah_attr: address(now.dest),
            alt_ah_attr: address(now.alt_dest),
            pkey_index: now.pkey_index,
            alt_pkey_index: now.alt_pkey_index,
            en_sqd_async_notify: 0,
            sq_draining: now.sq_draining,
            max_rd_atomic: now.max_rd_atomic,
            max_dest_rd_atomic: now.max_dest_rd_atomic,
            min_rnr_timer: now.min_rnr_timer,
            port_num: now.port_num,
            timeout: now.timeout,
            retry_cnt: now.retry_cnt,
            rnr_retry: now.rnr_retry,
            alt_port_num: now.alt_port_num,
            alt_timeout: now.alt_timeout,
            rate_limit: 0,
        };
        // SAFETY: the verbs contract. `init` is written field by field, because an
        // extended structure keeps its mask in this one's padding.
        unsafe {
            attr.write(attributes);
            let base = &raw const (*public).ex.qp_base;
            (*init).qp_context = (*base).qp_context;
            (*init).send_cq = (*base).send_cq;
            (*init).recv_cq = (*base).recv_cq;
            (*init).srq = (*base).srq;
            (*init).cap = cap_of(qp.capacity());
            (*init).qp_type = (*base).qp_type;
            (*init).sq_sig_all = now.sq_sig_all.into();
        }
        Ok(())
    })
}
