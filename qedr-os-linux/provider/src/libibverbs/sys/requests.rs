//! Work requests and work completions.

use std::ffi::{c_int, c_uint};

/// The core's SGE is laid out as `struct ibv_sge`, so lists pass through uncopied.
pub type ibv_sge = qedr_ring::Sge;

/// The union `wr` of a send request. A write or read has its key where an
/// atomic's first operand starts.
#[repr(C)]
pub union SendTarget {
    pub rdma: RdmaTarget,
    pub atomic: AtomicTarget,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct RdmaTarget {
    pub remote_addr: u64,
    pub rkey: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct AtomicTarget {
    pub remote_addr: u64,
    pub compare_add: u64,
    pub swap: u64,
    pub rkey: u32,
}

mirror! {
    // Programs built before XRC have a shorter one, so never make a reference to it.
    struct ibv_send_wr {
        wr_id: u64,
        next: *mut ibv_send_wr,
        sg_list: *const ibv_sge,
        num_sge: c_int,
        opcode: u32,
        send_flags: c_uint,
        imm_data: u32,
        wr: SendTarget,
        // A union whose only member is the XRC SRQ number.
        qp_type: u32,
    }
    struct ibv_recv_wr {
        wr_id: u64,
        next: *mut ibv_recv_wr,
        sg_list: *const ibv_sge,
        num_sge: c_int,
    }
    struct ibv_data_buf {
        addr: *const u8,
        length: usize,
    }
    struct ibv_wc {
        wr_id: u64,
        status: u32,
        opcode: u32,
        vendor_err: u32,
        byte_len: u32,
        imm_data: u32,
        qp_num: u32,
        src_qp: u32,
        wc_flags: c_uint,
        _infiniband_only: u64,
    }
    struct ibv_poll_cq_attr {
        comp_mask: u32,
    }

    const IBV_WR_RDMA_WRITE: u32 = 0;
    const IBV_WR_RDMA_WRITE_WITH_IMM: u32 = 1;
    const IBV_WR_SEND: u32 = 2;
    const IBV_WR_SEND_WITH_IMM: u32 = 3;
    const IBV_WR_RDMA_READ: u32 = 4;
    const IBV_WR_ATOMIC_CMP_AND_SWP: u32 = 5;
    const IBV_WR_ATOMIC_FETCH_AND_ADD: u32 = 6;
    const IBV_WR_LOCAL_INV: u32 = 7;
    const IBV_WR_BIND_MW: u32 = 8;
    const IBV_WR_SEND_WITH_INV: u32 = 9;

    const IBV_SEND_FENCE: c_uint = 1 << 0;
    const IBV_SEND_SIGNALED: c_uint = 1 << 1;
    const IBV_SEND_SOLICITED: c_uint = 1 << 2;
    const IBV_SEND_INLINE: c_uint = 1 << 3;

    const IBV_WC_SUCCESS: u32 = 0;
    const IBV_WC_LOC_LEN_ERR: u32 = 1;
    const IBV_WC_LOC_QP_OP_ERR: u32 = 2;
    const IBV_WC_LOC_PROT_ERR: u32 = 4;
    const IBV_WC_WR_FLUSH_ERR: u32 = 5;
    const IBV_WC_MW_BIND_ERR: u32 = 6;
    const IBV_WC_BAD_RESP_ERR: u32 = 7;
    const IBV_WC_LOC_ACCESS_ERR: u32 = 8;
    const IBV_WC_REM_INV_REQ_ERR: u32 = 9;
    const IBV_WC_REM_ACCESS_ERR: u32 = 10;
    const IBV_WC_REM_OP_ERR: u32 = 11;
    const IBV_WC_RETRY_EXC_ERR: u32 = 12;
    const IBV_WC_RNR_RETRY_EXC_ERR: u32 = 13;
    const IBV_WC_REM_INV_RD_REQ_ERR: u32 = 15;
    const IBV_WC_GENERAL_ERR: u32 = 21;

    const IBV_WC_WITH_IMM: c_uint = 1 << 1;
    const IBV_WC_WITH_INV: c_uint = 1 << 3;
}

#[test]
fn the_core_shares_its_sge_and_opcodes_with_verbs() {
    use std::mem::offset_of;

    use qedr_ring::Opcode;

    let facts = [
        ("sizeof(struct ibv_sge)", size_of::<ibv_sge>()),
        (
            "offsetof(struct ibv_sge, length)",
            offset_of!(ibv_sge, length),
        ),
        ("offsetof(struct ibv_sge, lkey)", offset_of!(ibv_sge, key)),
        ("sizeof(struct ibv_wc)", size_of::<ibv_wc>()),
        ("IBV_WC_SEND", Opcode::Send as usize),
        ("IBV_WC_RDMA_WRITE", Opcode::Write as usize),
        ("IBV_WC_RDMA_READ", Opcode::Read as usize),
        ("IBV_WC_COMP_SWAP", Opcode::CompareSwap as usize),
        ("IBV_WC_FETCH_ADD", Opcode::FetchAdd as usize),
        ("IBV_WC_RECV", Opcode::Receive as usize),
        ("IBV_WC_RECV_RDMA_WITH_IMM", Opcode::ReceiveWrite as usize),
    ];
    super::check_against_header(&facts.map(|(name, value)| (name.into(), value as u64)));
}
