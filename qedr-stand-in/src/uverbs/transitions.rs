//! Which attributes each change of a QP's state needs and allows, as Linux has it.

use qedr_uverbs_abi::qp_attr::*;
use qedr_uverbs_abi::qp_state::{ERR, INIT, RESET, RTR, RTS, SQD};
use qedr_uverbs_abi::qp_type;

/// The attributes of the half that an XRC QP lacks. Linux drops them from a mask without a word.
pub fn ignored(kind: u8) -> u32 {
    match kind {
        qp_type::XRC_INI => MAX_DEST_RD_ATOMIC | MIN_RNR_TIMER,
        qp_type::XRC_TGT => MAX_QP_RD_ATOMIC | RETRY_CNT | RNR_RETRY,
        _ => 0,
    }
}

pub fn is_allowed(kind: u8, from: u8, to: u8, mask: u32) -> bool {
    const BASICS: u32 = PKEY_INDEX | PORT | ACCESS_FLAGS;
    const RESPONDER: u32 = AV | MAX_DEST_RD_ATOMIC | MIN_RNR_TIMER;
    const REQUESTER: u32 = TIMEOUT | RETRY_CNT | RNR_RETRY | MAX_QP_RD_ATOMIC;
    const WHILE_SENDING: u32 = CUR_STATE | ACCESS_FLAGS | MIN_RNR_TIMER | PATH_MIG_STATE;

    // Alternate paths are for InfiniBand ports only, so `ALT_PATH` is allowed nowhere.
    let (required, optional) = match (from, to) {
        (RESET, ERR) => return false,
        (_, RESET | ERR) => (0, 0),
        (RESET, INIT) => (BASICS, 0),
        (INIT, INIT) => (0, BASICS),
        (INIT, RTR) => (
            RESPONDER | PATH_MTU | DEST_QPN | RQ_PSN,
            ACCESS_FLAGS | PKEY_INDEX,
        ),
        (RTR, RTS) => (REQUESTER | SQ_PSN, WHILE_SENDING),
        (RTS | SQD, RTS) => (0, WHILE_SENDING),
        (RTS, SQD) => (0, EN_SQD_ASYNC_NOTIFY),
        (SQD, SQD) => (0, BASICS | RESPONDER | REQUESTER | PATH_MIG_STATE),
        _ => return false,
    };
    let required = required & !ignored(kind);
    mask & required == required && mask & !(required | optional | STATE) == 0
}
