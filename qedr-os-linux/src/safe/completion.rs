//! A finished request, with its buffers.

use std::fmt::{self, Debug, Formatter};

use qedr_ring::{Failure, Opcode};

use crate::{Buffer, Buffers};

/// A finished request. Dropping it frees any buffers that are still in it.
#[doc(alias("ibv_wc", "WC"))]
pub struct Completion {
    pub(crate) buffers: Buffers,
    /// With the caller's id.
    pub(crate) raw: qedr_ring::Completion,
}

impl Completion {
    /// The id that the request was posted with.
    #[inline]
    #[doc(alias = "wr_id")]
    pub fn id(&self) -> u64 {
        self.raw.id()
    }

    /// Whether it succeeded. After a failure its queue pair flushes every other request.
    #[inline]
    pub fn result(&self) -> Result<(), Failure> {
        self.raw.result()
    }

    /// The kind of request.
    #[inline]
    pub fn opcode(&self) -> Opcode {
        self.raw.opcode()
    }

    /// The queue pair's number. It is 0 for an XRC receive, and for a
    /// [shared receive](crate::Srq) whose queue pair has been dropped.
    #[inline]
    #[doc(alias = "qp_num")]
    pub fn qp_number(&self) -> u32 {
        self.raw.qp_number()
    }

    /// Bytes in the message, if it succeeded. Those of a peer's write are not in the buffers.
    #[inline]
    #[doc(alias = "byte_len")]
    pub fn length(&self) -> u32 {
        self.raw.length()
    }

    /// The immediate value that a received message carried.
    #[inline]
    #[doc(alias = "imm_data")]
    pub fn immediate(&self) -> Option<u32> {
        self.raw.immediate()
    }

    /// The number of the XRC shared receive queue that took the message.
    #[inline]
    pub fn xrc_srq_number(&self) -> Option<u32> {
        self.raw.xrc_srq_number().map(u32::from)
    }

    /// The buffers, in the order of their posting: those of any
    /// [unsignaled](crate::Request::unsignaled) requests just before, and then the request's own.
    #[inline]
    pub fn into_buffers(self) -> Buffers {
        self.buffers
    }

    /// Takes the first of [those buffers](Self::into_buffers).
    #[inline]
    pub fn take_buffer(&mut self) -> Option<Buffer> {
        self.buffers.next()
    }
}

impl Debug for Completion {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion")
            .field("id", &self.id())
            .field("result", &self.result())
            .field("opcode", &self.opcode())
            .field("qp_number", &self.qp_number())
            .field("length", &self.length())
            .field("immediate", &self.immediate())
            .field("buffers", &self.buffers)
            .finish_non_exhaustive()
    }
}
