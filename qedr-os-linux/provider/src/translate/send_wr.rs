//! From a program's send request to a WQE in the ring.

use std::ffi::c_uint;

use qedr_os_linux::raw::SendQueue;
use qedr_ring::hsi::limits::MAX_SGES;
use qedr_ring::{Operation, Payload, Remote, SendRequest};

use super::payload;
use super::refusal::Refusal;
use crate::libibverbs::sys::*;

/// A request with the flags of `enum ibv_send_flags` that the card knows.
#[inline]
fn request(id: u64, flags: c_uint, operation: Operation, payload: Payload<'_>) -> SendRequest<'_> {
    SendRequest::new(id, operation, payload)
        .signaled(flags & IBV_SEND_SIGNALED != 0)
        .fenced(flags & IBV_SEND_FENCE != 0)
        .solicited(flags & IBV_SEND_SOLICITED != 0)
}

/// Stages a request, or says why not.
///
/// # Safety
///
/// `wr` is a request, whose buffers the program leaves to the card until it completes.
#[inline(always)]
pub unsafe fn stage(
    queue: &mut SendQueue,
    wr: *const ibv_send_wr,
    is_xrc: bool,
) -> Result<(), Refusal> {
    // SAFETY: by the caller's promise.
    unsafe {
        let opcode = (*wr).opcode;
        let is_inline = (*wr).send_flags & IBV_SEND_INLINE != 0;
        let stagers = Stagers::of(opcode).ok_or(Refusal::Opcode(opcode))?;
        let stager = stagers.get((*wr).num_sge as usize, is_inline);
        stager.ok_or_else(|| match opcode {
            IBV_WR_LOCAL_INV | IBV_WR_BIND_MW => Refusal::Opcode(opcode),
            _ => payload::bad_count((*wr).num_sge as usize),
        })?(queue, wr, is_xrc)
    }
}

/// Like [`stage`], for one opcode, count of SGEs and inline flag. It reads none of the three.
type Stager = unsafe fn(&mut SendQueue, *const ibv_send_wr, bool) -> Result<(), Refusal>;

/// The core's builder, compiled for each shape of request with one opcode. That folds away
/// most of its work, and however a program mixes shapes, the CPU has one jump to guess for each.
pub struct Stagers([[Stager; 2]; MAX_SGES + 1]);

impl Stagers {
    #[inline]
    pub fn of(opcode: u32) -> Option<&'static Self> {
        const fn pair<const OPCODE: u32, const COUNT: usize>() -> [Stager; 2] {
            [
                stage_as::<OPCODE, COUNT, false>,
                stage_as::<OPCODE, COUNT, true>,
            ]
        }
        macro_rules! rows {
            ($($opcode:literal)+) => {
                [$(Stagers([pair::<$opcode, 0>(), pair::<$opcode, 1>(), pair::<$opcode, 2>(), pair::<$opcode, 3>(), pair::<$opcode, 4>()])),+]
            };
        }
        static BY_OPCODE: [Stagers; 10] = rows!(0 1 2 3 4 5 6 7 8 9);
        BY_OPCODE.get(opcode as usize)
    }

    #[inline]
    pub fn get(&self, count: usize, is_inline: bool) -> Option<Stager> {
        Some(self.0.get(count)?[usize::from(is_inline)])
    }
}

/// # Safety
///
/// As for [`stage`], and `wr` has this opcode and count of SGEs.
unsafe fn stage_as<const OPCODE: u32, const COUNT: usize, const INLINE: bool>(
    queue: &mut SendQueue,
    wr: *const ibv_send_wr,
    is_xrc: bool,
) -> Result<(), Refusal> {
    let mut pieces: [&[u8]; COUNT] = [&[]; COUNT];
    // SAFETY: by the caller's promise. Only a request for an XRC queue pair has an SRQ number.
    unsafe {
        let operation = operation_of(OPCODE, wr)?;
        let sges = payload::sges((*wr).sg_list, COUNT)?;
        // Programs set the inline flag on everything, so a read or an atomic ignores it.
        let payload = if INLINE && operation.sends_payload() {
            for (piece, sge) in pieces.iter_mut().zip(sges) {
                *piece = payload::bytes_of(sge)?;
            }
            match &pieces[..] {
                [whole] => Payload::Inline(whole),
                pieces => Payload::InlinePieces(pieces),
            }
        } else {
            Payload::Sges(sges)
        };
        let srq_number = if is_xrc { (*wr).qp_type } else { 0 };
        let request = request((*wr).wr_id, (*wr).send_flags, operation, payload);
        Ok(queue.stage(&request.via_srq(srq_number))?)
    }
}

/// # Safety
///
/// `wr` is a request, with the fields that `opcode` uses.
#[inline(always)]
unsafe fn operation_of(opcode: u32, wr: *const ibv_send_wr) -> Result<Operation, Refusal> {
    // SAFETY: each arm reads only the fields of its opcode.
    unsafe {
        let immediate = || u32::from_be((*wr).imm_data);
        let remote = || Remote {
            address: (*wr).wr.rdma.remote_addr,
            key: (*wr).wr.rdma.rkey,
        };
        let word = || Remote {
            address: (*wr).wr.atomic.remote_addr,
            key: (*wr).wr.atomic.rkey,
        };
        Ok(match opcode {
            IBV_WR_SEND => Operation::send(),
            IBV_WR_SEND_WITH_IMM => Operation::send_with_immediate(immediate()),
            // The key shares a union with the immediate value, but is in the host's byte order.
            IBV_WR_SEND_WITH_INV => Operation::send_with_invalidate((*wr).imm_data),
            IBV_WR_RDMA_WRITE => Operation::write(remote()),
            IBV_WR_RDMA_WRITE_WITH_IMM => Operation::write_with_immediate(remote(), immediate()),
            IBV_WR_RDMA_READ => Operation::read(remote()),
            IBV_WR_ATOMIC_CMP_AND_SWP => {
                Operation::compare_swap(word(), (*wr).wr.atomic.compare_add, (*wr).wr.atomic.swap)
            }
            IBV_WR_ATOMIC_FETCH_AND_ADD => {
                Operation::fetch_add(word(), (*wr).wr.atomic.compare_add)
            }
            _ => return Err(Refusal::Opcode(opcode)),
        })
    }
}
