//! Posting from `ibv_wr_start` to `ibv_wr_complete`.
//!
//! A builder such as `ibv_wr_send` notes the operation, and the data setter
//! after it stages the WQE in the ring. These calls return nothing, so the first
//! refusal is kept, and `ibv_wr_complete` then takes the whole batch back.

use std::ffi::{c_int, c_void};
use std::mem::{self, ManuallyDrop};
use std::ptr;

use qedr_os_linux::raw::{self, Guard, Lock, SendQueue};
use qedr_ring::Protocol;

use super::setters::{
    set_inline_data, set_inline_data_list, set_sge, set_sge_list, setters_of, state,
};
use crate::libibverbs::library::library;
use crate::libibverbs::sys::*;
use crate::objects::batch::State;
use crate::objects::object::Private;
use crate::objects::queues::Qp;
use crate::translate::refusal::Refusal;

/// The `send_ops_flags` that a queue pair can honour.
pub fn supported_operations(qp: &raw::Qp, protocol: Protocol) -> u64 {
    let mut operations = IBV_QP_EX_WITH_SEND
        | IBV_QP_EX_WITH_SEND_WITH_INV
        | IBV_QP_EX_WITH_RDMA_WRITE
        | IBV_QP_EX_WITH_RDMA_READ;
    if protocol == Protocol::Roce {
        operations |= IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
    }
    if qp.has_atomics() {
        operations |= IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    }
    operations
}

/// A public structure with nothing in it but the functions, and the mark of an extended QP.
pub fn functions() -> verbs_qp {
    let mut public = verbs_qp::zeroed();
    public.tail[library().qp_mask_word] = VERBS_QP_EX;
    public.ex = ibv_qp_ex {
        wr_start: Some(start),
        wr_complete: Some(complete),
        wr_abort: Some(abort),
        wr_send: Some(send),
        wr_send_imm: Some(send_imm),
        wr_send_inv: Some(send_inv),
        wr_rdma_write: Some(rdma_write),
        wr_rdma_write_imm: Some(rdma_write_imm),
        wr_rdma_read: Some(rdma_read),
        wr_atomic_cmp_swp: Some(atomic_cmp_swp),
        wr_atomic_fetch_add: Some(atomic_fetch_add),
        wr_set_xrc_srqn: Some(set_xrc_srqn),
        wr_set_sge: Some(set_sge),
        wr_set_sge_list: Some(set_sge_list),
        wr_set_inline_data: Some(set_inline_data),
        wr_set_inline_data_list: Some(set_inline_data_list),
        wr_bind_mw: Some(bind_mw),
        wr_local_inv: Some(local_inv),
        wr_send_tso: Some(send_tso),
        wr_set_ud_addr: Some(set_ud_addr),
        ..Zeroed::zeroed()
    };
    public
}

/// Takes the batch back, lets go of the queue, and returns the first refusal.
///
/// # Safety
///
/// As for [`state`], whose reference ends before the lock is released.
#[inline(never)]
unsafe fn abandon(qp: *mut ibv_qp_ex) -> Option<(Refusal, u64)> {
    // SAFETY: by the caller's promise.
    let State { queue, refused, .. } = mem::take(unsafe { state(qp) });
    if let Some(mut queue) = queue {
        queue.discard();
    }
    refused
}

/// # Safety
///
/// The verbs contract, and `queue` is that of `qp`. The guard is dropped before the queue pair is.
#[inline]
unsafe fn open(qp: *mut ibv_qp_ex, queue: Option<Guard<'static, SendQueue>>) {
    // The last batch took its guard away, so there is none to drop.
    // SAFETY: by the caller's promise.
    mem::forget(mem::replace(unsafe { &mut state(qp).queue }, queue));
}

unsafe extern "C" fn start(qp: *mut ibv_qp_ex) {
    /// Apart, so that the queue's owner saves no registers.
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn wait_to_start(qp: *mut ibv_qp_ex) {
        // SAFETY: the verbs contract.
        unsafe { open(qp, Qp::of(qp.cast()).raw.send_queue()) }
    }
    // SAFETY: the verbs contract.
    unsafe {
        let lock = Qp::of(qp.cast()).raw.send_lock();
        match lock.and_then(Lock::lock_as_owner) {
            None => wait_to_start(qp),
            queue => open(qp, queue),
        }
    }
}

unsafe extern "C" fn complete(qp: *mut ibv_qp_ex) -> c_int {
    // SAFETY: the verbs contract.
    let state = unsafe { state(qp) };
    if state.pending.is_none()
        && state.refused.is_none()
        && let Some(queue) = state.queue.take()
    {
        // Nothing can unwind from here, so the guard need not wait in memory for that.
        let mut queue = ManuallyDrop::new(queue);
        queue.publish();
        drop(ManuallyDrop::into_inner(queue));
        return 0;
    }
    // SAFETY: the verbs contract.
    unsafe { close_or_fail(qp) }
}

#[cold]
#[inline(never)]
unsafe extern "C" fn close_or_fail(qp: *mut ibv_qp_ex) -> c_int {
    // SAFETY: the verbs contract.
    unsafe {
        if state(qp).pending.is_some() {
            close_request(qp);
            return complete(qp);
        }
        let (refusal, id) = abandon(qp).unwrap_or((Refusal::Malformed("no batch is open"), 0));
        refusal.report("send", id)
    }
}

/// Stages the pending request, which no setter followed, with no data. None is pending then.
///
/// # Safety
///
/// The verbs contract.
unsafe fn close_request(qp: *mut ibv_qp_ex) {
    // SAFETY: by the caller's promise.
    unsafe { set_sge_list(qp, 0, ptr::null()) }
}

unsafe extern "C" fn abort(qp: *mut ibv_qp_ex) {
    // SAFETY: the verbs contract.
    unsafe { abandon(qp) };
}

/// Declares builders, each of which starts a request with the given opcode and fields.
macro_rules! builders {
    ($($name:ident($($argument:ident: $type:ty),*) => $opcode:ident $(, $($field:ident).+ = $value:expr)*;)+) => {$(
        unsafe extern "C" fn $name(qp: *mut ibv_qp_ex, $($argument: $type),*) {
            // SAFETY: the verbs contract.
            let (State { request, pending, .. }, id, flags) = unsafe { (state(qp), (*qp).wr_id, (*qp).wr_flags) };
            if pending.is_some() {
                // Apart, so that the usual call saves no registers.
                #[cold]
                #[inline(never)]
                unsafe extern "C" fn after_closing(qp: *mut ibv_qp_ex, $($argument: $type),*) {
                    // SAFETY: the verbs contract.
                    unsafe {
                        close_request(qp);
                        $name(qp, $($argument),*);
                    }
                }
                // SAFETY: the verbs contract.
                return unsafe { after_closing(qp, $($argument),*) };
            }
            *pending = Some(&const { setters_of::<$opcode>() });
            (request.wr_id, request.opcode, request.send_flags, request.qp_type) = (id, $opcode, flags, 0);
            $(request.$($field).+ = $value;)*
        }
    )+};
}

builders! {
    send() => IBV_WR_SEND;
    send_imm(immediate: u32) => IBV_WR_SEND_WITH_IMM, imm_data = immediate;
    send_inv(key: u32) => IBV_WR_SEND_WITH_INV, imm_data = key;
    rdma_write(rkey: u32, remote_addr: u64) => IBV_WR_RDMA_WRITE,
        wr.rdma = RdmaTarget { remote_addr, rkey };
    rdma_write_imm(rkey: u32, remote_addr: u64, immediate: u32) => IBV_WR_RDMA_WRITE_WITH_IMM,
        wr.rdma = RdmaTarget { remote_addr, rkey }, imm_data = immediate;
    rdma_read(rkey: u32, remote_addr: u64) => IBV_WR_RDMA_READ,
        wr.rdma = RdmaTarget { remote_addr, rkey };
    atomic_cmp_swp(rkey: u32, remote_addr: u64, compare_add: u64, swap: u64) => IBV_WR_ATOMIC_CMP_AND_SWP,
        wr.atomic = AtomicTarget { remote_addr, compare_add, swap, rkey };
    atomic_fetch_add(rkey: u32, remote_addr: u64, compare_add: u64) => IBV_WR_ATOMIC_FETCH_AND_ADD,
        wr.atomic = AtomicTarget { remote_addr, compare_add, swap: 0, rkey };
}

/// Declares calls that a program may not make, so that they fail the batch and do not crash.
macro_rules! absent {
    ($($name:ident($($type:ty),*) => $feature:literal;)+) => {$(
        unsafe extern "C" fn $name(qp: *mut ibv_qp_ex, $(_: $type),*) {
            // SAFETY: the verbs contract.
            unsafe { state(qp).refuse(Refusal::Absent($feature), (*qp).wr_id) };
        }
    )+};
}

absent! {
    bind_mw(*mut c_void, u32, *const c_void) => "memory windows";
    local_inv(u32) => "local invalidation for user programs";
    send_tso(*mut c_void, u16, u16) => "segmentation offload";
    set_ud_addr(*mut c_void, u32, u32) => "datagram service";
}

/// It may come before the data or after it.
unsafe extern "C" fn set_xrc_srqn(qp: *mut ibv_qp_ex, number: u32) {
    // SAFETY: the verbs contract.
    let (state, id) = unsafe { (state(qp), (*qp).wr_id) };
    if state.pending.is_some() {
        state.request.qp_type = number;
    } else if let Some(Err(error)) = state
        .queue
        .as_mut()
        .map(|queue| queue.amend_srq_number(number))
    {
        state.refuse(error.into(), id);
    }
}
