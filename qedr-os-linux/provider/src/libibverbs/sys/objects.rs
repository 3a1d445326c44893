//! The objects that a program holds pointers to.

use std::ffi::{c_char, c_int, c_uint, c_void};

use libc::{pthread_cond_t, pthread_mutex_t};

use super::{ibv_data_buf, ibv_poll_cq_attr, ibv_sge};

/// A function that is only stored or compared, never called from here.
pub type AnyFunction = *const c_void;
type CqReader<T> = Option<unsafe extern "C" fn(*mut ibv_cq_ex) -> T>;

mirror! {
    struct ibv_device {
        _ops: [AnyFunction; 2],
        node_type: c_int,
        _transport_type: c_int,
        name: [c_char; 64],
        _dev_name: [c_char; 64],
        _dev_path: [c_char; 256],
        ibdev_path: [c_char; 256],
    }
    struct ibv_context_ops {
        _before_poll: [AnyFunction; 11],
        poll_cq: AnyFunction,
        req_notify_cq: AnyFunction,
        _before_srq: [AnyFunction; 7],
        post_srq_recv: AnyFunction,
        _before_post: [AnyFunction; 4],
        post_send: AnyFunction,
        post_recv: AnyFunction,
        _rest: [AnyFunction; 5],
    }
    struct ibv_context {
        device: *mut ibv_device,
        ops: ibv_context_ops,
        cmd_fd: c_int,
        async_fd: c_int,
        num_comp_vectors: c_int,
        _mutex: pthread_mutex_t,
        abi_compat: *mut c_void,
    }
    struct ibv_pd {
        context: *mut ibv_context,
        handle: u32,
    }
    struct ibv_ah {
        context: *mut ibv_context,
        pd: *mut ibv_pd,
        handle: u32,
    }

    struct ibv_td {
        context: *mut ibv_context,
    }
    struct ibv_xrcd {
        context: *mut ibv_context,
    }
    struct ibv_mr {
        context: *mut ibv_context,
        _pd: *mut ibv_pd,
        _addr: *mut c_void,
        _length: usize,
        handle: u32,
        lkey: u32,
        rkey: u32,
    }
    struct ibv_comp_channel {
        context: *mut ibv_context,
        fd: c_int,
    }
    // It starts with the fields of `ibv_cq`, so it serves for both.
    struct ibv_cq_ex {
        context: *mut ibv_context,
        _channel: *mut ibv_comp_channel,
        _cq_context: *mut c_void,
        handle: u32,
        cqe: c_int,
        mutex: pthread_mutex_t,
        cond: pthread_cond_t,
        comp_events_completed: u32,
        async_events_completed: u32,
        _comp_mask: u32,
        status: u32,
        wr_id: u64,
        start_poll: Option<unsafe extern "C" fn(*mut ibv_cq_ex, *const ibv_poll_cq_attr) -> c_int>,
        next_poll: CqReader<c_int>,
        end_poll: CqReader<()>,
        read_opcode: CqReader<u32>,
        read_vendor_err: CqReader<u32>,
        read_byte_len: CqReader<u32>,
        read_imm_data: CqReader<u32>,
        read_qp_num: CqReader<u32>,
        read_src_qp: CqReader<u32>,
        read_wc_flags: CqReader<c_uint>,
        read_slid: CqReader<u32>,
        read_sl: CqReader<u8>,
        read_dlid_path_bits: CqReader<u8>,
        _other_readers: [AnyFunction; 5],
    }
    struct ibv_srq {
        context: *mut ibv_context,
        srq_context: *mut c_void,
        pd: *mut ibv_pd,
        handle: u32,
        mutex: pthread_mutex_t,
        cond: pthread_cond_t,
        events_completed: u32,
    }
    struct ibv_qp {
        context: *mut ibv_context,
        qp_context: *mut c_void,
        pd: *mut ibv_pd,
        send_cq: *mut ibv_cq_ex,
        recv_cq: *mut ibv_cq_ex,
        srq: *mut ibv_srq,
        handle: u32,
        qp_num: u32,
        state: u32,
        qp_type: u32,
        mutex: pthread_mutex_t,
        cond: pthread_cond_t,
        events_completed: u32,
    }
    struct ibv_qp_ex {
        qp_base: ibv_qp,
        _comp_mask: u64,
        wr_id: u64,
        wr_flags: c_uint,
        wr_atomic_cmp_swp: Option<unsafe extern "C" fn(*mut ibv_qp_ex, u32, u64, u64, u64)>,
        wr_atomic_fetch_add: Option<unsafe extern "C" fn(*mut ibv_qp_ex, u32, u64, u64)>,
        wr_bind_mw: Option<unsafe extern "C" fn(*mut ibv_qp_ex, *mut c_void, u32, *const c_void)>,
        wr_local_inv: Option<unsafe extern "C" fn(*mut ibv_qp_ex, u32)>,
        wr_rdma_read: Option<unsafe extern "C" fn(*mut ibv_qp_ex, u32, u64)>,
        wr_rdma_write: Option<unsafe extern "C" fn(*mut ibv_qp_ex, u32, u64)>,
        wr_rdma_write_imm: Option<unsafe extern "C" fn(*mut ibv_qp_ex, u32, u64, u32)>,
        wr_send: Option<unsafe extern "C" fn(*mut ibv_qp_ex)>,
        wr_send_imm: Option<unsafe extern "C" fn(*mut ibv_qp_ex, u32)>,
        wr_send_inv: Option<unsafe extern "C" fn(*mut ibv_qp_ex, u32)>,
        wr_send_tso: Option<unsafe extern "C" fn(*mut ibv_qp_ex, *mut c_void, u16, u16)>,
        wr_set_ud_addr: Option<unsafe extern "C" fn(*mut ibv_qp_ex, *mut c_void, u32, u32)>,
        wr_set_xrc_srqn: Option<unsafe extern "C" fn(*mut ibv_qp_ex, u32)>,
        wr_set_inline_data: Option<unsafe extern "C" fn(*mut ibv_qp_ex, *const u8, usize)>,
        wr_set_inline_data_list: Option<unsafe extern "C" fn(*mut ibv_qp_ex, usize, *const ibv_data_buf)>,
        wr_set_sge: Option<unsafe extern "C" fn(*mut ibv_qp_ex, u32, u64, u32)>,
        wr_set_sge_list: Option<unsafe extern "C" fn(*mut ibv_qp_ex, usize, *const ibv_sge)>,
        wr_start: Option<unsafe extern "C" fn(*mut ibv_qp_ex)>,
        wr_complete: Option<unsafe extern "C" fn(*mut ibv_qp_ex) -> c_int>,
        wr_abort: Option<unsafe extern "C" fn(*mut ibv_qp_ex)>,
    }

    const IBV_NODE_RNIC: c_int = 4;
    const IBV_QPS_UNKNOWN: u32 = 7;
}
