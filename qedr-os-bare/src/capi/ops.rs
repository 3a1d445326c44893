//! The control plane and the platform, as a table of C functions.

use core::ffi::{c_int, c_void};
use core::ptr::NonNull;

use qedr_ring::QpState;

use super::{MoreOps, Outcome, Status};
use crate::control::{CqCommand, QpCommand, QpIds, RingTable, SrqCommand, TidCommand};
use crate::{Coherent, Connection, Platform};

/// A queue pair that takes receives, and does not serve them yet.
pub const QEDR_STATE_INIT: u8 = 1;
/// A queue pair that is ready to receive.
pub const QEDR_STATE_RTR: u8 = 2;
/// A queue pair that is ready to send.
pub const QEDR_STATE_RTS: u8 = 3;
/// A queue pair whose send queue is paused.
pub const QEDR_STATE_SQD: u8 = 4;
/// A queue pair that flushes its requests.
pub const QEDR_STATE_ERROR: u8 = 5;

/// The numbers are the core driver's own.
const STATES: [(u8, QpState); 5] = [
    (QEDR_STATE_INIT, QpState::Init),
    (QEDR_STATE_RTR, QpState::ReadyToReceive),
    (QEDR_STATE_RTS, QpState::ReadyToSend),
    (QEDR_STATE_SQD, QpState::SendQueueDrain),
    (QEDR_STATE_ERROR, QpState::Error),
];

/// The state that has this number in C.
pub fn qp_state_of(number: u8) -> Option<QpState> {
    STATES
        .iter()
        .find(|pair| pair.0 == number)
        .map(|pair| pair.1)
}

pub(super) fn number_of(state: QpState) -> Outcome<u8> {
    let pair = STATES.iter().find(|pair| pair.1 == state);
    pair.map(|pair| pair.0).ok_or(Status::WrongState)
}

/// A doorbell page.
#[derive(Debug)]
#[repr(C)]
pub struct DoorbellPage {
    /// Where it is mapped, as device or write-combining memory.
    pub address: *mut u8,
    /// Bytes in the mapping.
    pub size: usize,
    /// Its number.
    pub dpi: u16,
}

/// What the library needs of the core driver and of the machine. It must outlive
/// its device. The operations that return an int return 0 for success. The card
/// must not touch the memory of an object whose creation has failed, or whose
/// destruction has succeeded. Those for regions, shared receive queues and
/// notifications may be null, each group as a whole. A binding to Linux's qed
/// needs `qedr_more_ops` as well.
#[repr(C)]
pub struct Ops {
    /// The first argument of every operation.
    pub context: *mut c_void,
    /// The path from the card to host memory can carry atomics.
    pub atomics: bool,
    /// The longest message to push by legacy direct packet mode, or 0 for none.
    pub legacy_dpm_limit: u32,
    /// The longest message to push by enhanced direct packet mode, or 0 for none.
    pub enhanced_dpm_limit: u32,
    /// Every enhanced push asks for an acknowledgement. It must agree with
    /// `QED_ROCE_EDPM_MODE` on the queue pairs.
    pub dpm_always_acknowledge: bool,

    /// Starts RDMA, with a notification queue for each interrupt vector.
    pub start: Option<
        unsafe extern "C" fn(context: *mut c_void, cnqs: *const RingTable, count: usize) -> c_int,
    >,
    /// Stops RDMA.
    pub stop: Option<unsafe extern "C" fn(context: *mut c_void) -> c_int>,
    /// Takes a doorbell page.
    pub add_user:
        Option<unsafe extern "C" fn(context: *mut c_void, page: &mut DoorbellPage) -> c_int>,
    /// Gives a doorbell page back.
    pub remove_user: Option<unsafe extern "C" fn(context: *mut c_void, dpi: u16)>,
    /// Takes the slot of a region.
    pub alloc_tid: Option<unsafe extern "C" fn(context: *mut c_void, tid: &mut u32) -> c_int>,
    /// Gives back a slot that has no region.
    pub free_tid: Option<unsafe extern "C" fn(context: *mut c_void, tid: u32)>,
    /// Puts a region in a slot.
    pub register_tid:
        Option<unsafe extern "C" fn(context: *mut c_void, command: &TidCommand) -> c_int>,
    /// Takes the region out of a slot.
    pub deregister_tid: Option<unsafe extern "C" fn(context: *mut c_void, tid: u32) -> c_int>,
    /// Creates a completion queue.
    pub create_cq: Option<
        unsafe extern "C" fn(context: *mut c_void, command: &CqCommand, icid: &mut u16) -> c_int,
    >,
    /// Destroys a completion queue.
    pub destroy_cq: Option<unsafe extern "C" fn(context: *mut c_void, icid: u16) -> c_int>,
    /// Creates a queue pair.
    pub create_qp: Option<
        unsafe extern "C" fn(context: *mut c_void, command: &QpCommand, qp: &mut QpIds) -> c_int,
    >,
    /// Moves a queue pair to a `QEDR_STATE_`. `connection` is null but for the steps to RTR and on to RTS.
    /// The core driver wants its GIDs as `qedr_connection_gid_words` gives them.
    pub modify_qp: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            qp: &QpIds,
            state: u8,
            connection: Option<&Connection>,
        ) -> c_int,
    >,
    /// Destroys a queue pair. Whatever the result, its ids are not used again.
    pub destroy_qp: Option<unsafe extern "C" fn(context: *mut c_void, qp: &QpIds) -> c_int>,
    /// Creates a shared receive queue.
    pub create_srq: Option<
        unsafe extern "C" fn(context: *mut c_void, command: &SrqCommand, number: &mut u16) -> c_int,
    >,
    /// Destroys a shared receive queue.
    pub destroy_srq: Option<unsafe extern "C" fn(context: *mut c_void, number: u16) -> c_int>,
    /// Reads the count of notifications from a vector's status block. Null if nothing is ever armed.
    pub cnq_producer: Option<unsafe extern "C" fn(context: *mut c_void, vector: u8) -> u16>,
    /// Tells the card how many notifications were read. Null if nothing is ever armed.
    pub cnq_prod_update:
        Option<unsafe extern "C" fn(context: *mut c_void, vector: u8, consumed: u16)>,

    /// Writes cache lines, of up to 128 bytes, back to memory. Null where DMA is coherent.
    pub clean:
        Option<unsafe extern "C" fn(context: *mut c_void, start: NonNull<u8>, length: usize)>,
    /// Drops cache lines. Null where DMA is coherent.
    pub invalidate:
        Option<unsafe extern "C" fn(context: *mut c_void, start: NonNull<u8>, length: usize)>,
    /// Stores a doorbell word, whose bytes are already in the card's order. Null for a plain store.
    pub store32: Option<unsafe extern "C" fn(context: *mut c_void, word: NonNull<u32>, value: u32)>,
    /// The same for 64 bits, in one write. A 32-bit CPU must have it.
    pub store64: Option<unsafe extern "C" fn(context: *mut c_void, word: NonNull<u64>, value: u64)>,
}

impl Ops {
    /// Whether all that can be created can be destroyed. Teardown is too late to find out.
    pub(super) fn is_complete(&self) -> bool {
        macro_rules! all_or_none {
            ($first:ident, $($rest:ident),+) => { $(self.$rest.is_some() == self.$first.is_some())&&+ };
        }
        all_or_none!(start, stop, add_user, remove_user, create_cq, destroy_cq)
            && all_or_none!(start, create_qp, modify_qp, destroy_qp)
            && all_or_none!(alloc_tid, free_tid, register_tid, deregister_tid)
            && all_or_none!(create_srq, destroy_srq)
            && all_or_none!(cnq_producer, cnq_prod_update)
    }
}

/// Tables whose owner has vouched for them, by opening a device on them.
#[derive(Clone, Copy)]
pub(super) struct Binding(pub(super) &'static Ops, pub(super) Option<&'static MoreOps>);

/// Calls an operation if it is there, and gives its result as an `Option`.
macro_rules! call {
    ($binding:ident.more.$operation:ident($($argument:expr),*)) => {
        $binding.1.and_then(|more| more.$operation).map(|operation| {
            // SAFETY: the table's owner vouched for its functions.
            unsafe { operation($binding.0.context, $($argument),*) }
        })
    };
    ($binding:ident.$operation:ident($($argument:expr),*)) => {
        // SAFETY: the table's owner vouched for its functions.
        $binding.0.$operation.map(|operation| unsafe { operation($binding.0.context, $($argument),*) })
    };
}

pub(super) use call;

// SAFETY: the table's owner vouched for its functions, and `start` refuses a
// table that lacks a wide store where the CPU has none.
unsafe impl Platform for Binding {
    const HAS_WIDE_STORE: bool = true;

    #[inline]
    unsafe fn store32(&self, word: NonNull<u32>, value: u32) {
        if call!(self.store32(word, value)).is_none() {
            // SAFETY: passed on to the caller.
            unsafe { Coherent.store32(word, value) };
        }
    }

    #[inline]
    unsafe fn store64(&self, word: NonNull<u64>, value: u64) {
        if call!(self.store64(word, value)).is_none() {
            // SAFETY: passed on to the caller.
            unsafe { Coherent.store64(word, value) };
        }
    }

    fn cache_line_size(&self) -> usize {
        const LONGEST_LINE: usize = 128;
        let is_coherent = self.0.clean.is_none() && self.0.invalidate.is_none();
        if is_coherent { 1 } else { LONGEST_LINE }
    }

    #[inline]
    unsafe fn clean_cache(&self, start: NonNull<u8>, length: usize) {
        call!(self.clean(start, length));
    }

    #[inline]
    unsafe fn invalidate_cache(&self, start: NonNull<u8>, length: usize) {
        call!(self.invalidate(start, length));
    }
}
