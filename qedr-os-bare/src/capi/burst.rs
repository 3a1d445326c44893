//! Posting and polling, a burst at a time.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use qedr_ring::{Completion, Failure, Operation, Payload, Remote, SendRequest, Sge};

use super::queues::{CqHandle, PairHandle, SrqHandle};
use super::{Outcome, Status, array, required, status};

/// A send.
pub const QEDR_OP_SEND: u8 = 0;
/// An RDMA write.
pub const QEDR_OP_WRITE: u8 = 1;
/// An RDMA read.
pub const QEDR_OP_READ: u8 = 2;
/// A compare-and-swap.
pub const QEDR_OP_COMPARE_SWAP: u8 = 3;
/// A fetch-and-add.
pub const QEDR_OP_FETCH_ADD: u8 = 4;
/// The invalidation of the local key `immediate_or_key`.
pub const QEDR_OP_INVALIDATE: u8 = 6;
/// A fast registration, which `qedr_region_map` fills in.
pub const QEDR_OP_FAST_REGISTER: u8 = 127;
/// In a completion: a receive that took a send.
pub const QEDR_OP_RECEIVE: u8 = 128;
/// In a completion: a receive that took the immediate value of a write.
pub const QEDR_OP_RECEIVE_WRITE: u8 = 129;

const _: () = {
    use qedr_ring::Opcode;
    assert!(Opcode::Send as u8 == QEDR_OP_SEND && Opcode::Write as u8 == QEDR_OP_WRITE);
    assert!(Opcode::Read as u8 == QEDR_OP_READ && Opcode::FetchAdd as u8 == QEDR_OP_FETCH_ADD);
    assert!(Opcode::CompareSwap as u8 == QEDR_OP_COMPARE_SWAP);
    assert!(Opcode::LocalInvalidate as u8 == QEDR_OP_INVALIDATE);
    assert!(Opcode::FastRegister as u8 == QEDR_OP_FAST_REGISTER);
    assert!(Opcode::Receive as u8 == QEDR_OP_RECEIVE);
    assert!(Opcode::ReceiveWrite as u8 == QEDR_OP_RECEIVE_WRITE);
};

/// The request gives a completion on success too.
pub const QEDR_FLAG_SIGNALED: u8 = 1;
/// The request starts only when earlier reads and atomics have finished.
pub const QEDR_FLAG_FENCED: u8 = 2;
/// The request wakes a peer that waits for solicited completions.
pub const QEDR_FLAG_SOLICITED: u8 = 4;
/// The send or write carries `immediate_or_key` to the peer's completion.
pub const QEDR_FLAG_IMMEDIATE: u8 = 8;
/// The send invalidates the peer's key `immediate_or_key`.
pub const QEDR_FLAG_INVALIDATE: u8 = 16;

/// A request for a send queue. Fields that its opcode has no use for are ignored.
#[repr(C)]
pub struct Request {
    /// Comes back in the completion.
    pub id: u64,
    /// A `QEDR_OP_` other than the two receives.
    pub opcode: u8,
    /// `QEDR_FLAG_` bits.
    pub flags: u8,
    /// In the host's byte order.
    pub immediate_or_key: u32,
    /// The local buffers, which the card uses until the request completes.
    pub sges: *const Sge,
    /// How many there are: at most 4.
    pub sge_count: u32,
    /// Bytes at `inline_data`: at most 256.
    pub inline_length: u32,
    /// If not null, bytes that are copied into the request, in place of the buffers.
    pub inline_data: *const c_void,
    /// The place in the peer's region.
    pub remote_address: u64,
    /// The key of that region.
    pub remote_key: u32,
    /// The peer's shared receive queue, on an XRC connection.
    pub srq_number: u32,
    /// The value that a compare-and-swap expects.
    pub compare: u64,
    /// The value that an atomic stores or adds.
    pub swap_or_add: u64,
}

/// A request for a receive queue.
#[repr(C)]
pub struct Receive {
    /// Comes back in the completion.
    pub id: u64,
    /// The buffers, which the card may write until the request completes.
    pub sges: *const Sge,
    /// How many there are: at most 4.
    pub sge_count: u32,
}

/// A finished request.
#[repr(C)]
pub struct Finished {
    /// The id that it was posted with.
    pub id: u64,
    /// The queue pair's number, which is 0 for an XRC receive, and for a shared
    /// receive whose queue pair has been destroyed.
    pub qp_number: u32,
    /// Bytes in the message, if it succeeded.
    pub length: u32,
    /// What the flags say that a received message carried.
    pub immediate_or_key: u32,
    /// The shared receive queue that took an XRC message.
    pub srq_number: u16,
    /// A `QEDR_OP_`.
    pub opcode: u8,
    /// `QEDR_FLAG_IMMEDIATE`, `QEDR_FLAG_INVALIDATE` or neither.
    pub flags: u8,
    /// 0 for success, or the card's own status for a request or for a receive.
    pub status: u8,
    /// It failed only because its queue pair was in the error state, or has been destroyed.
    pub flushed: bool,
}

impl Request {
    #[inline]
    fn operation(&self) -> Outcome<Operation> {
        let remote = Remote {
            address: self.remote_address,
            key: self.remote_key,
        };
        let value = self.immediate_or_key;
        Ok(
            match (
                self.opcode,
                self.flags & (QEDR_FLAG_IMMEDIATE | QEDR_FLAG_INVALIDATE),
            ) {
                (QEDR_OP_SEND, 0) => Operation::send(),
                (QEDR_OP_SEND, QEDR_FLAG_IMMEDIATE) => Operation::send_with_immediate(value),
                (QEDR_OP_SEND, QEDR_FLAG_INVALIDATE) => Operation::send_with_invalidate(value),
                (QEDR_OP_WRITE, 0) => Operation::write(remote),
                (QEDR_OP_WRITE, QEDR_FLAG_IMMEDIATE) => {
                    Operation::write_with_immediate(remote, value)
                }
                (QEDR_OP_READ, 0) => Operation::read(remote),
                (QEDR_OP_COMPARE_SWAP, 0) => {
                    Operation::compare_swap(remote, self.compare, self.swap_or_add)
                }
                (QEDR_OP_FETCH_ADD, 0) => Operation::fetch_add(remote, self.swap_or_add),
                _ => return Err(Status::Unsupported),
            },
        )
    }

    /// # Safety
    ///
    /// The request's pointers are valid.
    #[inline]
    unsafe fn request(&self) -> Outcome<SendRequest<'_>> {
        // SAFETY: by the caller's promise.
        let payload = unsafe {
            if self.inline_data.is_null() {
                Payload::Sges(array(self.sges, self.sge_count as usize)?)
            } else {
                Payload::Inline(array(self.inline_data.cast(), self.inline_length as usize)?)
            }
        };
        Ok(SendRequest::new(self.id, self.operation()?, payload)
            .signaled(self.flags & QEDR_FLAG_SIGNALED != 0)
            .fenced(self.flags & QEDR_FLAG_FENCED != 0)
            .solicited(self.flags & QEDR_FLAG_SOLICITED != 0)
            .via_srq(self.srq_number))
    }
}

impl From<Completion> for Finished {
    #[inline]
    fn from(completion: Completion) -> Self {
        let (flags, immediate_or_key) = match (completion.immediate(), completion.invalidated_key())
        {
            (Some(immediate), _) => (QEDR_FLAG_IMMEDIATE, immediate),
            (None, Some(key)) => (QEDR_FLAG_INVALIDATE, key),
            (None, None) => (0, 0),
        };
        Self {
            id: completion.id(),
            qp_number: completion.qp_number(),
            length: completion.length(),
            immediate_or_key,
            srq_number: completion.xrc_srq_number().unwrap_or(0),
            opcode: completion.opcode() as u8,
            flags,
            status: match completion.result() {
                Ok(()) => 0,
                Err(Failure::Requester(status)) => status.0,
                Err(Failure::Responder(status)) => status.0,
            },
            flushed: completion.result().is_err_and(Failure::is_flush),
        }
    }
}

/// Returns the count that `run` has reached, and tells `why` what stopped it.
#[inline]
fn burst(why: Option<&mut MaybeUninit<Status>>, run: impl FnOnce(&mut usize) -> Outcome) -> usize {
    let mut done = 0;
    let status = status(|| run(&mut done));
    if let Some(why) = why {
        why.write(status);
    }
    done
}

/// Counts the requests that `stage` takes, up to the first that it refuses.
#[inline]
fn stage_each<T>(
    requests: &[T],
    done: &mut usize,
    mut stage: impl FnMut(&T) -> Outcome,
) -> Outcome {
    requests
        .iter()
        .try_for_each(|request| stage(request).map(|()| *done = done.wrapping_add(1)))
}

/// Posts requests with one doorbell, and returns how many. It stops at the first
/// that is refused, and gives the reason to `why` if that is not null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qedr_post_send_burst(
    qp: Option<&mut PairHandle>,
    requests: *const Request,
    count: usize,
    why: Option<&mut MaybeUninit<Status>>,
) -> usize {
    burst(why, |done| {
        let qp = &mut required(qp)?.qp;
        // SAFETY: the caller vouches for the requests and their buffers.
        let staged = unsafe {
            stage_each(array(requests, count)?, done, |send| match send.opcode {
                QEDR_OP_INVALIDATE | QEDR_OP_FAST_REGISTER => {
                    Ok(qp.stage_key(&send.key_request())?)
                }
                _ => Ok(qp.stage_send(&send.request()?)?),
            })
        };
        qp.publish_sends();
        staged
    })
}

/// Like `qedr_post_send_burst`, for a queue pair's own receive queue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qedr_post_receive_burst(
    qp: Option<&mut PairHandle>,
    requests: *const Receive,
    count: usize,
    why: Option<&mut MaybeUninit<Status>>,
) -> usize {
    burst(why, |done| {
        let qp = &mut required(qp)?.qp;
        // SAFETY: the caller vouches for the requests and their buffers.
        let staged = unsafe {
            stage_each(array(requests, count)?, done, |receive| {
                Ok(qp.stage_receive(receive.id, array(receive.sges, receive.sge_count as usize)?)?)
            })
        };
        qp.publish_receives();
        staged
    })
}

/// Like `qedr_post_send_burst`, for a shared receive queue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qedr_post_srq_burst(
    srq: Option<&mut SrqHandle>,
    requests: *const Receive,
    count: usize,
    why: Option<&mut MaybeUninit<Status>>,
) -> usize {
    burst(why, |done| {
        let srq = &mut required(srq)?.0;
        // SAFETY: the caller vouches for the requests and their buffers.
        let staged = unsafe {
            stage_each(array(requests, count)?, done, |receive| {
                Ok(srq.stage(receive.id, array(receive.sges, receive.sge_count as usize)?)?)
            })
        };
        srq.publish();
        staged
    })
}

/// Takes up to `count` completions, and returns how many. If
/// `why` is not null it is told of a bad CQE, and the count is then 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qedr_poll_burst(
    cq: Option<&mut CqHandle>,
    completions: *mut Finished,
    count: usize,
    why: Option<&mut MaybeUninit<Status>>,
) -> usize {
    burst(why, |done| {
        if completions.is_null() && count > 0 {
            return Err(Status::NullPointer);
        }
        required(cq)?.0.poll(count, |completion| {
            // SAFETY: the poll delivers at most `count`, and the caller has room for as many.
            unsafe { completions.add(*done).write(completion.into()) };
            *done = done.wrapping_add(1);
        })?;
        Ok(())
    })
}
