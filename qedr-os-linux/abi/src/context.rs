//! Framing, events, and the commands for the context, device, port, domains and memory regions.

layouts! {
    /// Starts each `write()`. Lengths count 4-byte words, the header included.
    CmdHdr = ib_uverbs_cmd_hdr {
        command: u32,
        in_words: u16,
        out_words: u16,
    }

    /// Follows [`CmdHdr`] in an extended command, whose lengths count 8-byte words.
    ExCmdHdr = ib_uverbs_ex_cmd_hdr {
        response: u64,
        provider_in_words: u16,
        provider_out_words: u16,
        cmd_hdr_reserved: u32,
    }

    /// Read from the context's event descriptor.
    AsyncEventDesc = ib_uverbs_async_event_desc {
        element: u64,
        event_type: u32,
        reserved: u32,
    }

    /// Read from a completion channel.
    CompEventDesc = ib_uverbs_comp_event_desc {
        cq_handle: u64,
    }

    /// Makes an open device file a context.
    GetContext = ib_uverbs_get_context {
        response: u64,
    }

    /// The answer to [`GetContext`].
    GetContextResp = ib_uverbs_get_context_resp {
        async_fd: u32,
        num_comp_vectors: u32,
    }

    /// Asks for the device's limits.
    QueryDevice = ib_uverbs_query_device {
        response: u64,
    }

    /// The answer to [`QueryDevice`]. The GUIDs are big-endian.
    QueryDeviceResp = ib_uverbs_query_device_resp {
        fw_ver: u64,
        node_guid: u64,
        sys_image_guid: u64,
        max_mr_size: u64,
        page_size_cap: u64,
        vendor_id: u32,
        vendor_part_id: u32,
        hw_ver: u32,
        max_qp: u32,
        max_qp_wr: u32,
        device_cap_flags: u32,
        max_sge: u32,
        max_sge_rd: u32,
        max_cq: u32,
        max_cqe: u32,
        max_mr: u32,
        max_pd: u32,
        max_qp_rd_atom: u32,
        max_ee_rd_atom: u32,
        max_res_rd_atom: u32,
        max_qp_init_rd_atom: u32,
        max_ee_init_rd_atom: u32,
        atomic_cap: u32,
        max_ee: u32,
        max_rdd: u32,
        max_mw: u32,
        max_raw_ipv6_qp: u32,
        max_raw_ethy_qp: u32,
        max_mcast_grp: u32,
        max_mcast_qp_attach: u32,
        max_total_mcast_qp_attach: u32,
        max_ah: u32,
        max_fmr: u32,
        max_map_per_fmr: u32,
        max_srq: u32,
        max_srq_wr: u32,
        max_srq_sge: u32,
        max_pkeys: u16,
        local_ca_ack_delay: u8,
        phys_port_cnt: u8,
        reserved: [u8; 4],
    }

    /// The extended form of [`QueryDevice`].
    ExQueryDevice = ib_uverbs_ex_query_device {
        comp_mask: u32,
        reserved: u32,
    }

    /// Asks for a port's state.
    QueryPort = ib_uverbs_query_port {
        response: u64,
        port_num: u8,
        reserved: [u8; 7],
    }

    /// The answer to [`QueryPort`].
    QueryPortResp = ib_uverbs_query_port_resp {
        port_cap_flags: u32,
        max_msg_sz: u32,
        bad_pkey_cntr: u32,
        qkey_viol_cntr: u32,
        gid_tbl_len: u32,
        pkey_tbl_len: u16,
        lid: u16,
        sm_lid: u16,
        state: u8,
        max_mtu: u8,
        active_mtu: u8,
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
        reserved: u8,
    }

    /// Creates a protection domain.
    AllocPd = ib_uverbs_alloc_pd {
        response: u64,
    }

    /// The answer to [`AllocPd`].
    AllocPdResp = ib_uverbs_alloc_pd_resp {
        pd_handle: u32,
    }

    /// Destroys a protection domain.
    DeallocPd = ib_uverbs_dealloc_pd {
        pd_handle: u32,
    }

    /// Opens the XRC domain of a file's inode, or a private one if `fd` is `u32::MAX`.
    OpenXrcd = ib_uverbs_open_xrcd {
        response: u64,
        fd: u32,
        oflags: u32,
    }

    /// The answer to [`OpenXrcd`].
    OpenXrcdResp = ib_uverbs_open_xrcd_resp {
        xrcd_handle: u32,
    }

    /// Closes an XRC domain.
    CloseXrcd = ib_uverbs_close_xrcd {
        xrcd_handle: u32,
    }

    /// Pins and registers memory.
    RegMr = ib_uverbs_reg_mr {
        response: u64,
        start: u64,
        length: u64,
        hca_va: u64,
        pd_handle: u32,
        access_flags: u32,
    }

    /// The answer to [`RegMr`].
    RegMrResp = ib_uverbs_reg_mr_resp {
        mr_handle: u32,
        lkey: u32,
        rkey: u32,
    }

    /// Deregisters memory.
    DeregMr = ib_uverbs_dereg_mr {
        mr_handle: u32,
    }

    /// Creates a descriptor for completion events.
    CreateCompChannel = ib_uverbs_create_comp_channel {
        response: u64,
    }

    /// The answer to [`CreateCompChannel`].
    CreateCompChannelResp = ib_uverbs_create_comp_channel_resp {
        fd: u32,
    }
}
