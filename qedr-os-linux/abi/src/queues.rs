//! The commands for completion queues, queue pairs and shared receive queues.

layouts! {
    /// Creates a CQ. `comp_channel` is -1 for none.
    CreateCq = ib_uverbs_create_cq {
        response: u64,
        user_handle: u64,
        cqe: u32,
        comp_vector: u32,
        comp_channel: i32,
        reserved: u32,
    }

    /// The answer to [`CreateCq`].
    CreateCqResp = ib_uverbs_create_cq_resp {
        cq_handle: u32,
        cqe: u32,
    }

    /// The extended form of [`CreateCq`].
    ExCreateCq = ib_uverbs_ex_create_cq {
        user_handle: u64,
        cqe: u32,
        comp_vector: u32,
        comp_channel: i32,
        comp_mask: u32,
        flags: u32,
        reserved: u32,
    }

    /// The answer to [`ExCreateCq`].
    ExCreateCqResp = ib_uverbs_ex_create_cq_resp {
        base: CreateCqResp,
        comp_mask: u32,
        response_length: u32,
    }

    /// Destroys a CQ.
    DestroyCq = ib_uverbs_destroy_cq {
        response: u64,
        cq_handle: u32,
        reserved: u32,
    }

    /// The answer to [`DestroyCq`].
    DestroyCqResp = ib_uverbs_destroy_cq_resp {
        comp_events_reported: u32,
        async_events_reported: u32,
    }

    /// Creates a QP. For an XRC receive QP, `pd_handle` names the XRC domain.
    CreateQp = ib_uverbs_create_qp {
        response: u64,
        user_handle: u64,
        pd_handle: u32,
        send_cq_handle: u32,
        recv_cq_handle: u32,
        srq_handle: u32,
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
        sq_sig_all: u8,
        qp_type: u8,
        is_srq: u8,
        reserved: u8,
    }

    /// The answer to [`CreateQp`] and [`OpenQp`].
    CreateQpResp = ib_uverbs_create_qp_resp {
        qp_handle: u32,
        qpn: u32,
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
        reserved: u32,
    }

    /// The extended form of [`CreateQp`].
    ExCreateQp = ib_uverbs_ex_create_qp {
        user_handle: u64,
        pd_handle: u32,
        send_cq_handle: u32,
        recv_cq_handle: u32,
        srq_handle: u32,
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
        sq_sig_all: u8,
        qp_type: u8,
        is_srq: u8,
        reserved: u8,
        comp_mask: u32,
        create_flags: u32,
        rwq_ind_tbl_handle: u32,
        source_qpn: u32,
    }

    /// The answer to [`ExCreateQp`].
    ExCreateQpResp = ib_uverbs_ex_create_qp_resp {
        base: CreateQpResp,
        comp_mask: u32,
        response_length: u32,
    }

    /// Opens an existing XRC receive QP. `pd_handle` names the XRC domain.
    OpenQp = ib_uverbs_open_qp {
        response: u64,
        user_handle: u64,
        pd_handle: u32,
        qpn: u32,
        qp_type: u8,
        reserved: [u8; 7],
    }

    /// The path to a QP's peer.
    QpDest = ib_uverbs_qp_dest {
        dgid: [u8; 16],
        flow_label: u32,
        dlid: u16,
        reserved: u16,
        sgid_index: u8,
        hop_limit: u8,
        traffic_class: u8,
        sl: u8,
        src_path_bits: u8,
        static_rate: u8,
        is_global: u8,
        port_num: u8,
    }

    /// Asks for a QP's attributes.
    QueryQp = ib_uverbs_query_qp {
        response: u64,
        qp_handle: u32,
        attr_mask: u32,
    }

    /// The answer to [`QueryQp`].
    QueryQpResp = ib_uverbs_query_qp_resp {
        dest: QpDest,
        alt_dest: QpDest,
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
        qkey: u32,
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: u32,
        pkey_index: u16,
        alt_pkey_index: u16,
        qp_state: u8,
        cur_qp_state: u8,
        path_mtu: u8,
        path_mig_state: u8,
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
        sq_sig_all: u8,
        reserved: [u8; 5],
    }

    /// Changes the attributes that `attr_mask` names.
    ModifyQp = ib_uverbs_modify_qp {
        dest: QpDest,
        alt_dest: QpDest,
        qp_handle: u32,
        attr_mask: u32,
        qkey: u32,
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: u32,
        pkey_index: u16,
        alt_pkey_index: u16,
        qp_state: u8,
        cur_qp_state: u8,
        path_mtu: u8,
        path_mig_state: u8,
        en_sqd_async_notify: u8,
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        port_num: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        alt_port_num: u8,
        alt_timeout: u8,
        reserved: [u8; 2],
    }

    /// The extended form of [`ModifyQp`].
    ExModifyQp = ib_uverbs_ex_modify_qp {
        base: ModifyQp,
        rate_limit: u32,
        reserved: u32,
    }

    /// Destroys a QP.
    DestroyQp = ib_uverbs_destroy_qp {
        response: u64,
        qp_handle: u32,
        reserved: u32,
    }

    /// The answer to [`DestroyQp`].
    DestroyQpResp = ib_uverbs_destroy_qp_resp {
        events_reported: u32,
    }

    /// Creates an SRQ.
    CreateSrq = ib_uverbs_create_srq {
        response: u64,
        user_handle: u64,
        pd_handle: u32,
        max_wr: u32,
        max_sge: u32,
        srq_limit: u32,
    }

    /// Creates an SRQ of a given type.
    CreateXsrq = ib_uverbs_create_xsrq {
        response: u64,
        user_handle: u64,
        srq_type: u32,
        pd_handle: u32,
        max_wr: u32,
        max_sge: u32,
        srq_limit: u32,
        max_num_tags: u32,
        xrcd_handle: u32,
        cq_handle: u32,
    }

    /// The answer to [`CreateSrq`] and [`CreateXsrq`].
    CreateSrqResp = ib_uverbs_create_srq_resp {
        srq_handle: u32,
        max_wr: u32,
        max_sge: u32,
        srqn: u32,
    }

    /// Changes the attributes that `attr_mask` names.
    ModifySrq = ib_uverbs_modify_srq {
        srq_handle: u32,
        attr_mask: u32,
        max_wr: u32,
        srq_limit: u32,
    }

    /// Asks for an SRQ's attributes.
    QuerySrq = ib_uverbs_query_srq {
        response: u64,
        srq_handle: u32,
        reserved: u32,
    }

    /// The answer to [`QuerySrq`].
    QuerySrqResp = ib_uverbs_query_srq_resp {
        max_wr: u32,
        max_sge: u32,
        srq_limit: u32,
        reserved: u32,
    }

    /// Destroys an SRQ.
    DestroySrq = ib_uverbs_destroy_srq {
        response: u64,
        srq_handle: u32,
        reserved: u32,
    }

    /// The answer to [`DestroySrq`].
    DestroySrqResp = ib_uverbs_destroy_srq_resp {
        events_reported: u32,
    }
}
