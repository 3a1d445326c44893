//! The arguments and results of the control verbs.
//!
//! A structure with a `comp_mask` may be shorter in an older program, and its
//! unnamed fields may be uninitialised. Read those field by field.

use std::ffi::{c_char, c_int, c_uint, c_void};

use super::{ibv_comp_channel, ibv_cq_ex, ibv_pd, ibv_srq, ibv_td, ibv_xrcd};

pub type Allocate =
    unsafe extern "C" fn(*mut ibv_pd, *mut c_void, usize, usize, u64) -> *mut c_void;
pub type Free = unsafe extern "C" fn(*mut ibv_pd, *mut c_void, *mut c_void, u64);

/// What an [`Allocate`] returns to leave the job to the provider.
pub const IBV_ALLOCATOR_USE_DEFAULT: usize = usize::MAX;

mirror! {
    struct ibv_device_attr {
        fw_ver: [c_char; 64],
        node_guid: u64,
        sys_image_guid: u64,
        max_mr_size: u64,
        page_size_cap: u64,
        vendor_id: u32,
        vendor_part_id: u32,
        hw_ver: u32,
        max_qp: u32,
        max_qp_wr: u32,
        device_cap_flags: c_uint,
        max_sge: u32,
        max_sge_rd: u32,
        max_cq: u32,
        max_cqe: u32,
        max_mr: u32,
        max_pd: u32,
        max_qp_rd_atom: u32,
        _max_ee_rd_atom: u32,
        max_res_rd_atom: u32,
        max_qp_init_rd_atom: u32,
        _max_ee_init_rd_atom: u32,
        atomic_cap: u32,
        _absent_features: [u32; 8],
        max_ah: u32,
        _fast_regions: [u32; 2],
        max_srq: u32,
        max_srq_wr: u32,
        max_srq_sge: u32,
        max_pkeys: u16,
        local_ca_ack_delay: u8,
        phys_port_cnt: u8,
    }
    struct ibv_device_attr_ex {
        orig_attr: ibv_device_attr,
        _paging_and_clocks: [u64; 6],
        device_cap_flags_ex: u64,
        _offloads: [u32; 27],
        phys_port_cnt_ex: u32,
    }
    struct ibv_query_device_ex_input {
        comp_mask: u32,
    }
    struct ibv_port_attr {
        state: u32,
        max_mtu: u32,
        active_mtu: u32,
        gid_tbl_len: u32,
        port_cap_flags: u32,
        max_msg_sz: u32,
        bad_pkey_cntr: u32,
        qkey_viol_cntr: u32,
        pkey_tbl_len: u16,
        lid: u16,
        sm_lid: u16,
        lmc: u8,
        max_vl_num: u8,
        sm_sl: u8,
        subnet_timeout: u8,
        init_type_reply: u8,
        active_width: u8,
        active_speed: u8,
        phys_state: u8,
        link_layer: u8,
        flags: u8,
        port_cap_flags2: u16,
    }
    struct ibv_td_init_attr {
        comp_mask: u32,
    }
    struct ibv_parent_domain_init_attr {
        pd: *mut ibv_pd,
        td: *mut ibv_td,
        comp_mask: u32,
        alloc: Option<Allocate>,
        free: Option<Free>,
        pd_context: *mut c_void,
    }
    struct ibv_xrcd_init_attr {
        comp_mask: u32,
        fd: c_int,
        oflags: c_int,
    }
    struct ibv_cq_init_attr_ex {
        cqe: u32,
        _cq_context: *mut c_void,
        channel: *mut ibv_comp_channel,
        comp_vector: u32,
        wc_flags: u64,
        comp_mask: u32,
        flags: u32,
        parent_domain: *mut ibv_pd,
    }
    struct ibv_srq_attr {
        max_wr: u32,
        max_sge: u32,
        srq_limit: u32,
    }
    struct ibv_srq_init_attr {
        srq_context: *mut c_void,
        attr: ibv_srq_attr,
    }
    struct ibv_srq_init_attr_ex {
        srq_context: *mut c_void,
        attr: ibv_srq_attr,
        comp_mask: u32,
        srq_type: u32,
        pd: *mut ibv_pd,
        xrcd: *mut ibv_xrcd,
        cq: *mut ibv_cq_ex,
    }
    struct ibv_qp_cap {
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
    }
    struct ibv_qp_init_attr {
        qp_context: *mut c_void,
        send_cq: *mut ibv_cq_ex,
        recv_cq: *mut ibv_cq_ex,
        srq: *mut ibv_srq,
        cap: ibv_qp_cap,
        qp_type: u32,
        sq_sig_all: c_int,
    }
    struct ibv_qp_init_attr_ex {
        // The fields of `ibv_qp_init_attr`, without its padding.
        _basic: [u32; 15],
        comp_mask: u32,
        pd: *mut ibv_pd,
        xrcd: *mut ibv_xrcd,
        create_flags: u32,
        _offloads: [u32; 11],
        send_ops_flags: u64,
    }
    struct ibv_qp_open_attr {
        comp_mask: u32,
        qp_num: u32,
        xrcd: *mut ibv_xrcd,
        qp_context: *mut c_void,
        qp_type: u32,
    }
    struct ibv_global_route {
        _align: [u64; 0],
        dgid: [u8; 16],
        flow_label: u32,
        sgid_index: u8,
        hop_limit: u8,
        traffic_class: u8,
    }
    struct ibv_ah_attr {
        grh: ibv_global_route,
        dlid: u16,
        sl: u8,
        src_path_bits: u8,
        static_rate: u8,
        is_global: u8,
        port_num: u8,
    }
    struct ibv_qp_attr {
        qp_state: u32,
        cur_qp_state: u32,
        path_mtu: u32,
        path_mig_state: u32,
        qkey: u32,
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: c_uint,
        cap: ibv_qp_cap,
        ah_attr: ibv_ah_attr,
        alt_ah_attr: ibv_ah_attr,
        pkey_index: u16,
        alt_pkey_index: u16,
        en_sqd_async_notify: u8,
        sq_draining: u8,
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        port_num: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        alt_port_num: u8,
        alt_timeout: u8,
        rate_limit: u32,
    }

    const IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS: u32 = 1 << 0;
    const IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT: u32 = 1 << 1;
    const IBV_XRCD_INIT_ATTR_FD: u32 = 1 << 0;
    const IBV_XRCD_INIT_ATTR_OFLAGS: u32 = 1 << 1;

    const IBV_CQ_INIT_ATTR_MASK_FLAGS: u32 = 1 << 0;
    const IBV_CQ_INIT_ATTR_MASK_PD: u32 = 1 << 1;
    const IBV_CREATE_CQ_ATTR_SINGLE_THREADED: u32 = 1 << 0;
    const IBV_WC_STANDARD_FLAGS: u64 = 0x7f;

    const IBV_SRQ_INIT_ATTR_TYPE: u32 = 1 << 0;
    const IBV_SRQ_INIT_ATTR_PD: u32 = 1 << 1;
    const IBV_SRQ_INIT_ATTR_XRCD: u32 = 1 << 2;
    const IBV_SRQ_INIT_ATTR_CQ: u32 = 1 << 3;

    const IBV_QP_INIT_ATTR_PD: u32 = 1 << 0;
    const IBV_QP_INIT_ATTR_XRCD: u32 = 1 << 1;
    const IBV_QP_INIT_ATTR_CREATE_FLAGS: u32 = 1 << 2;
    const IBV_QP_INIT_ATTR_SEND_OPS_FLAGS: u32 = 1 << 6;
    const IBV_QP_OPEN_ATTR_NUM: u32 = 1 << 0;
    const IBV_QP_OPEN_ATTR_XRCD: u32 = 1 << 1;
    const IBV_QP_OPEN_ATTR_CONTEXT: u32 = 1 << 2;
    const IBV_QP_OPEN_ATTR_TYPE: u32 = 1 << 3;

    const IBV_QP_EX_WITH_RDMA_WRITE: u64 = 1 << 0;
    const IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM: u64 = 1 << 1;
    const IBV_QP_EX_WITH_SEND: u64 = 1 << 2;
    const IBV_QP_EX_WITH_SEND_WITH_IMM: u64 = 1 << 3;
    const IBV_QP_EX_WITH_RDMA_READ: u64 = 1 << 4;
    const IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP: u64 = 1 << 5;
    const IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD: u64 = 1 << 6;
    const IBV_QP_EX_WITH_SEND_WITH_INV: u64 = 1 << 9;
}
