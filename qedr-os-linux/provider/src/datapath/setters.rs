//! The calls that give a request its data, from `ibv_wr_set_sge` on.
//!
//! Each jumps to a copy of the builder that is compiled for the request's opcode.

use qedr_ring::hsi::limits::{MAX_SGES, ROCE_MAX_INLINE};
use qedr_ring::{Payload, Sge};

use crate::libibverbs::sys::*;
use crate::objects::batch::{Setters, State};
use crate::objects::object::Private;
use crate::objects::queues::Qp;
use crate::translate::payload;
use crate::translate::refusal::Refusal;
use crate::translate::send_wr::request_of;

/// # Safety
///
/// The verbs contract, under which the caller has started a batch.
#[inline]
pub unsafe fn state<'a>(qp: *mut ibv_qp_ex) -> &'a mut State {
    // SAFETY: the caller holds the lock, and each call makes one reference at a time.
    unsafe { &mut *Qp::of(qp.cast()).batch.get() }
}

/// What a setter is given. Each kind fits in two registers.
trait Data {
    /// # Safety
    ///
    /// The verbs contract.
    unsafe fn with_payload<R>(&self, action: impl FnOnce(Payload<'_>) -> R) -> Result<R, Refusal>;
}

impl Data for Sge {
    #[inline(always)]
    unsafe fn with_payload<R>(&self, action: impl FnOnce(Payload<'_>) -> R) -> Result<R, Refusal> {
        Ok(action(Payload::Sges(&[*self])))
    }
}

impl Data for ibv_data_buf {
    #[inline(always)]
    unsafe fn with_payload<R>(&self, action: impl FnOnce(Payload<'_>) -> R) -> Result<R, Refusal> {
        // SAFETY: by the caller's promise.
        let bytes = unsafe { payload::bytes(self.addr, self.length) }?;
        Ok(action(Payload::Inline(bytes)))
    }
}

#[repr(C)]
struct List<T>(usize, *const T);

impl Data for List<ibv_sge> {
    #[inline(always)]
    unsafe fn with_payload<R>(&self, action: impl FnOnce(Payload<'_>) -> R) -> Result<R, Refusal> {
        // SAFETY: by the caller's promise.
        let sges = unsafe { payload::sges(self.1, self.0) }?;
        Ok(action(Payload::Sges(sges)))
    }
}

impl Data for List<ibv_data_buf> {
    #[inline(always)]
    unsafe fn with_payload<R>(&self, action: impl FnOnce(Payload<'_>) -> R) -> Result<R, Refusal> {
        let Self(count, list) = *self;
        let mut pieces: [&[u8]; MAX_SGES] = [&[]; _];
        // SAFETY: by the caller's promise.
        unsafe {
            let given = payload::data_list(list, count)?;
            let Some(pieces) = pieces.get_mut(..count) else {
                let joined = &mut [0; ROCE_MAX_INLINE];
                return Ok(action(Payload::Inline(payload::join(given, joined)?)));
            };
            for (piece, given) in pieces.iter_mut().zip(given) {
                *piece = payload::bytes(given.addr, given.length)?;
            }
            Ok(action(payload::inline(pieces)))
        }
    }
}

/// Stages the pending request, or notes why not.
///
/// # Safety
///
/// The verbs contract, and the pending request has this opcode.
#[inline(always)]
unsafe fn stage<const OPCODE: u32>(qp: *mut ibv_qp_ex, data: impl Data) {
    // SAFETY: by the caller's promise.
    unsafe {
        let state = state(qp);
        if let Some(queue) = &mut state.queue
            && let Ok(true) = data.with_payload(
                #[inline(always)]
                |payload| match request_of(&state.request, OPCODE, payload, true) {
                    Ok(request) => queue.try_stage(&request),
                    Err(_) => false,
                },
            )
        {
            state.pending = None;
            return;
        }
        refuse_or_wrap(qp, data);
    }
}

/// One copy serves every opcode. It cannot unwind, so that the setters can jump to it.
///
/// # Safety
///
/// The verbs contract.
#[cold]
#[inline(never)]
unsafe extern "C" fn refuse_or_wrap(qp: *mut ibv_qp_ex, data: impl Data) {
    // SAFETY: by the caller's promise.
    unsafe {
        let state = state(qp);
        if state.pending.take().is_none() {
            return state.refuse(Refusal::Malformed("data was set outside a request"), 0);
        }
        let staged = data.with_payload(|payload| state.stage(payload));
        if let Err(refusal) = staged.flatten() {
            state.refuse(refusal, state.request.wr_id);
        }
    }
}

/// Declares a setter, and the copies that it jumps to. The program must keep the verbs contract.
macro_rules! setter {
    ($name:ident($($argument:ident: $type:ty),*) => $data:expr, $copy:ident $([$count:ident])?) => {
        pub unsafe extern "C" fn $name(qp: *mut ibv_qp_ex, $($argument: $type),*) {
            // SAFETY: the verbs contract. The builder chose the copies for its opcode.
            unsafe {
                match state(qp).pending.map(|all| &all.$copy)$(.and_then(|all| all.get($count)))? {
                    Some(copy) => copy(qp, $($argument),*),
                    None => refuse_or_wrap(qp, $data),
                }
            }
        }

        #[allow(unused_variables, reason = "a copy for one count does not read it")]
        unsafe extern "C" fn $copy<const OPCODE: u32, const COUNT: usize>(
            qp: *mut ibv_qp_ex,
            $($argument: $type),*
        ) {
            $(let $count = COUNT;)?
            // SAFETY: as above.
            unsafe { stage::<OPCODE>(qp, $data) }
        }
    };
}

setter! { set_sge(key: u32, address: u64, length: u32) => Sge { address, length, key }, sge }
setter! { set_sge_list(count: usize, list: *const ibv_sge) => List(count, list), sges[count] }
setter! { set_inline_data(addr: *const u8, length: usize) => ibv_data_buf { addr, length }, bytes }
setter! { set_inline_data_list(count: usize, list: *const ibv_data_buf) => List(count, list), pieces[count] }

/// The copies for one opcode.
pub const fn setters_of<const OPCODE: u32>() -> Setters {
    macro_rules! by_count {
        ($copy:ident: $($count:literal)+) => { [$($copy::<OPCODE, $count>),+] };
    }
    Setters {
        sge: sge::<OPCODE, 1>,
        sges: by_count!(sges: 0 1 2 3 4),
        bytes: bytes::<OPCODE, 1>,
        pieces: by_count!(pieces: 0 1 2 3 4),
    }
}
