//! The qedr driver's own data, which follows the core struct of a request or response.

/// The version in sysfs's `infiniband_verbs/uverbsN/abi_version`.
pub const ABI_VERSION: u32 = 8;
/// `RDMA_DRIVER_QEDR`, which names the driver in ioctls and over netlink.
pub const DRIVER_ID: u32 = 11;

#[test]
fn versions_match_the_headers() {
    let mut probe = crate::mirror::Probe::default();
    probe.equal("QEDR_ABI_VERSION", ABI_VERSION.into());
    probe.equal("RDMA_DRIVER_QEDR", DRIVER_ID.into());
    probe.compile();
}

/// Bits of [`AllocUcontextReq::context_flags`].
pub mod context_flags {
    constants! { "QEDR_", u32:
        ALLOC_UCTX_EDPM_MODE = 1 << 0,
        ALLOC_UCTX_DB_REC = 1 << 1,
        SUPPORT_DPM_SIZES = 1 << 2,
    }
}

/// Bits of [`AllocUcontextResp::dpm_flags`].
pub mod dpm_flags {
    constants! { "QEDR_DPM_", u8:
        TYPE_ROCE_ENHANCED = 1 << 0,
        TYPE_ROCE_LEGACY = 1 << 1,
        TYPE_IWARP_LEGACY = 1 << 2,
        TYPE_ROCE_EDPM_MODE = 1 << 3,
        SIZES_SET = 1 << 4,
    }
}

layouts! {
    /// Follows [`GetContext`](crate::GetContext).
    AllocUcontextReq = qedr_alloc_ucontext_req {
        context_flags: u32,
        reserved: u32,
    }

    /// The card's limits and doorbell page. `db_pa` is an `mmap` offset.
    AllocUcontextResp = qedr_alloc_ucontext_resp {
        db_pa: u64,
        db_size: u32,
        max_send_wr: u32,
        max_recv_wr: u32,
        max_srq_wr: u32,
        sges_per_send_wr: u32,
        sges_per_recv_wr: u32,
        sges_per_srq_wr: u32,
        max_cqes: u32,
        dpm_flags: u8,
        wids_enabled: u8,
        wid_count: u16,
        ldpm_limit_size: u16,
        edpm_trans_size: u8,
        reserved: u8,
        edpm_limit_size: u16,
        padding: [u8; 6],
    }

    /// Follows [`AllocPd`](crate::AllocPd).
    AllocPdUreq = qedr_alloc_pd_ureq {
        rsvd1: u64,
    }

    /// The firmware's number for a protection domain.
    AllocPdUresp = qedr_alloc_pd_uresp {
        pd_id: u32,
        reserved: u32,
    }

    /// Where a CQ's ring is.
    CreateCqUreq = qedr_create_cq_ureq {
        addr: u64,
        len: u64,
    }

    /// A CQ's doorbell. `db_rec_addr` is the `mmap` offset of its record, or 0.
    CreateCqUresp = qedr_create_cq_uresp {
        db_offset: u32,
        icid: u16,
        reserved: u16,
        db_rec_addr: u64,
    }

    /// Where a QP's rings are, and the handle that its CQEs will carry.
    CreateQpUreq = qedr_create_qp_ureq {
        qp_handle_hi: u32,
        qp_handle_lo: u32,
        sq_addr: u64,
        sq_len: u64,
        rq_addr: u64,
        rq_len: u64,
    }

    /// A QP's doorbells, and the `mmap` offsets of their records.
    CreateQpUresp = qedr_create_qp_uresp {
        qp_id: u32,
        atomic_supported: u32,
        sq_db_offset: u32,
        sq_icid: u16,
        pad_sq: u16,
        rq_db_offset: u32,
        rq_icid: u16,
        pad_rq: u16,
        rq_db2_offset: u32,
        reserved: u32,
        sq_db_rec_addr: u64,
        rq_db_rec_addr: u64,
    }

    /// Where an SRQ's ring and producers are.
    CreateSrqUreq = qedr_create_srq_ureq {
        prod_pair_addr: u64,
        srq_addr: u64,
        srq_len: u64,
    }

    /// The firmware's number for an SRQ.
    CreateSrqUresp = qedr_create_srq_uresp {
        srq_id: u16,
        reserved0: u16,
        reserved1: u32,
    }
}
