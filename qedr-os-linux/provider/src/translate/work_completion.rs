//! A completion in the words of verbs.

use qedr_ring::hsi::{RequesterStatus, ResponderStatus};
use qedr_ring::{BadCqe, Completion, Failure};

use crate::base::boundary::{contain, set_errno};
use crate::libibverbs::sys::*;

/// The status for verbs. Ask once for each completion, since it logs a failure.
#[inline]
pub fn logged_status(completion: &Completion) -> u32 {
    match completion.result() {
        Ok(()) => IBV_WC_SUCCESS,
        Err(failure) => failed(completion.id(), completion.qp_number(), failure),
    }
}

#[inline]
pub fn work_completion(completion: &Completion, status: u32) -> ibv_wc {
    let vendor_err = match completion.result() {
        Ok(()) => 0,
        Err(
            Failure::Requester(RequesterStatus(code)) | Failure::Responder(ResponderStatus(code)),
        ) => code.into(),
    };
    let (wc_flags, imm_data) = match (completion.immediate(), completion.invalidated_key()) {
        (Some(immediate), _) => (IBV_WC_WITH_IMM, immediate.to_be()),
        (_, Some(key)) => (IBV_WC_WITH_INV, key),
        _ => (0, 0),
    };
    ibv_wc {
        wr_id: completion.id(),
        status,
        opcode: completion.opcode() as u32,
        vendor_err,
        byte_len: completion.length(),
        imm_data,
        qp_num: completion.qp_number(),
        // The vendor's provider puts the SRQ's number here, and programs may rely on it.
        src_qp: completion.xrc_srq_number().map_or(0, u32::from),
        wc_flags,
        _infiniband_only: 0,
    }
}

#[cold]
#[inline(never)]
fn failed(id: u64, qp_number: u32, failure: Failure) -> u32 {
    if !failure.is_flush() {
        contain((), || {
            log!(Error, Cq, "request {id:#x} on QP {qp_number:#x}: {failure}")
        });
    }
    match failure {
        Failure::Requester(status) => requester_status(status),
        Failure::Responder(status) => responder_status(status),
    }
}

fn requester_status(status: RequesterStatus) -> u32 {
    match status {
        RequesterStatus::BAD_RESPONSE => IBV_WC_BAD_RESP_ERR,
        RequesterStatus::LOCAL_LENGTH => IBV_WC_LOC_LEN_ERR,
        RequesterStatus::LOCAL_QP_OPERATION => IBV_WC_LOC_QP_OP_ERR,
        RequesterStatus::LOCAL_PROTECTION => IBV_WC_LOC_PROT_ERR,
        RequesterStatus::MEMORY_MANAGEMENT => IBV_WC_MW_BIND_ERR,
        RequesterStatus::REMOTE_INVALID_REQUEST => IBV_WC_REM_INV_REQ_ERR,
        RequesterStatus::REMOTE_ACCESS => IBV_WC_REM_ACCESS_ERR,
        RequesterStatus::REMOTE_OPERATION => IBV_WC_REM_OP_ERR,
        RequesterStatus::RNR_RETRY_EXCEEDED => IBV_WC_RNR_RETRY_EXC_ERR,
        RequesterStatus::RETRY_EXCEEDED => IBV_WC_RETRY_EXC_ERR,
        RequesterStatus::FLUSHED => IBV_WC_WR_FLUSH_ERR,
        _ => IBV_WC_GENERAL_ERR,
    }
}

fn responder_status(status: ResponderStatus) -> u32 {
    match status {
        ResponderStatus::LOCAL_ACCESS => IBV_WC_LOC_ACCESS_ERR,
        ResponderStatus::LOCAL_LENGTH => IBV_WC_LOC_LEN_ERR,
        ResponderStatus::LOCAL_QP_OPERATION => IBV_WC_LOC_QP_OP_ERR,
        ResponderStatus::LOCAL_PROTECTION => IBV_WC_LOC_PROT_ERR,
        ResponderStatus::MEMORY_MANAGEMENT => IBV_WC_MW_BIND_ERR,
        ResponderStatus::REMOTE_INVALID_REQUEST => IBV_WC_REM_INV_RD_REQ_ERR,
        ResponderStatus::FLUSHED => IBV_WC_WR_FLUSH_ERR,
        _ => IBV_WC_GENERAL_ERR,
    }
}

/// Logs a CQE that was passed over, and gives the `errno` value for it.
#[cold]
#[inline(never)]
pub fn bad_cqe(fault: BadCqe, count: u64) -> i32 {
    contain((), || log!(Error, Cq, "{fault}; {count} bad so far"));
    set_errno(libc::EIO)
}
