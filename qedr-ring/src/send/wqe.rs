//! Building the WQEs that move data.

use core::mem::offset_of;

use qedr_hsi::limits::{ATOMIC_SIZE, ELEMENT_SIZE, MAX_MESSAGE_SIZE, MAX_SGES};
use qedr_hsi::{AtomicOperands, RemoteElement, SqSge, WqeFlags, WqeHeader};

use super::Outline;
use crate::chain::Path;
use crate::dma::ElementWriter;
use crate::{Hal, Opcode, Payload, PostError, SendQueue, SendRequest, Sge};

/// Elements before the payload.
pub(crate) const HEADER_ELEMENTS: u32 = 2;
/// Elements in an atomic: the header, the operands and one SGE.
pub(crate) const ATOMIC_ELEMENTS: u32 = HEADER_ELEMENTS + 2;
const MAX_SRQ_NUMBER: u32 = (1 << 24) - 1;

#[inline(always)]
fn sq_sge(sge: &Sge) -> SqSge {
    SqSge {
        length: sge.length.into(),
        address: sge.address.into(),
        key: sge.key.into(),
    }
}

#[inline(always)]
fn check_srq_number(number: u32) -> Result<(), PostError> {
    if number > MAX_SRQ_NUMBER {
        core::hint::cold_path();
        return Err(PostError::SrqNumberTooWide(number));
    }
    Ok(())
}

impl<H: Hal> SendQueue<'_, H> {
    /// Checks a request and writes it into the ring, where it waits for
    /// [`publish`](Self::publish) or [`discard`](Self::discard).
    ///
    /// A request may have more SGEs or inline bytes than the queue was sized
    /// for, within the card's limits, while the ring has room.
    ///
    /// # Safety
    ///
    /// Until the request completes, the card may read the buffers of a send or
    /// write, and may write those of a read or atomic. Nothing else may use
    /// them in a way that conflicts with that.
    #[inline(always)]
    pub unsafe fn stage(&mut self, request: &SendRequest<'_>) -> Result<(), PostError> {
        // SAFETY: passed on to the caller.
        if unsafe { self.try_stage(request) } {
            return Ok(());
        }
        core::hint::cold_path();
        // A copy, so that only this path needs the request in memory.
        self.build_fully(&{ *request })
    }

    /// The quick part of [`stage`](Self::stage), for a caller that has a slow path
    /// of its own. It takes most requests that have one SGE or inline data. If it
    /// returns false it has changed nothing, and `stage` may still succeed.
    ///
    /// # Safety
    ///
    /// As for [`stage`](Self::stage).
    #[inline(always)]
    #[doc(hidden)]
    pub unsafe fn try_stage(&mut self, request: &SendRequest<'_>) -> bool {
        self.build(Path::Quick, request).is_ok()
    }

    #[inline(never)]
    fn build_fully(&mut self, request: &SendRequest<'_>) -> Result<(), PostError> {
        self.build(Path::Full, request)
    }

    #[inline(always)]
    fn build(&mut self, path: Path, request: &SendRequest<'_>) -> Result<(), PostError> {
        self.check_accepted(request.operation.kind)?;
        check_srq_number(request.srq_number)?;
        let atomic = matches!(
            request.operation.opcode,
            Opcode::CompareSwap | Opcode::FetchAdd
        );
        match request.payload {
            Payload::Sges([result]) if atomic => self.stage_atomic(path, request, result),
            _ if atomic => Err(PostError::BadAtomicBuffer),
            Payload::Sges(sges) => self.stage_sges(path, request, sges),
            Payload::Inline(bytes) => self.stage_inline(path, request, bytes),
        }
    }

    /// Names the peer's shared receive queue in the request that was staged last.
    /// It does nothing if that has been published, or moves no data.
    #[doc(hidden)]
    pub fn amend_srq_number(&mut self, number: u32) -> Result<(), PostError> {
        check_srq_number(number)?;
        let last = self.queue.slot(self.queue.staged().wrapping_sub(1));
        if self.queue.staged() == self.queue.published() || last.detail.changes_key() {
            return Ok(());
        }
        // SAFETY: `start` is where the chain put a header, which the card has yet to see.
        unsafe {
            let header = self.queue.ring().element(last.start());
            let field = header
                .byte_add(offset_of!(WqeHeader, xrc_srq))
                .cast::<u32>();
            field.write(number.to_le());
            let hal = self.queue.bell.hal();
            hal.clean_cache(field.cast(), size_of::<u32>());
        }
        Ok(())
    }

    #[inline(always)]
    fn stage_sges(
        &mut self,
        path: Path,
        request: &SendRequest<'_>,
        sges: &[Sge],
    ) -> Result<(), PostError> {
        if sges.len() != 1 {
            path.require_full()?;
        }
        if sges.len() > MAX_SGES {
            core::hint::cold_path();
            return Err(PostError::TooManySges(sges.len()));
        }
        let length = sges
            .iter()
            .fold(0u64, |sum, sge| sum.wrapping_add(sge.length.into()));
        if length > MAX_MESSAGE_SIZE.into() {
            core::hint::cold_path();
            return Err(PostError::MessageTooLong(length));
        }
        // SAFETY: each of the at most four SGEs is one element.
        unsafe {
            self.stage_data(
                path,
                request,
                length as u32,
                sges.len(),
                #[inline(always)]
                |mut writer| {
                    for sge in sges {
                        writer.put(sq_sge(sge));
                    }
                },
            )
        }
    }

    #[inline(always)]
    fn stage_inline(
        &mut self,
        path: Path,
        request: &SendRequest<'_>,
        bytes: &[u8],
    ) -> Result<(), PostError> {
        let limit = self.protocol.max_inline();
        if bytes.len() > limit as usize {
            core::hint::cold_path();
            return Err(PostError::InlineTooLong {
                length: bytes.len(),
                limit,
            });
        }
        if !request.operation.sends_payload() {
            core::hint::cold_path();
            return Err(PostError::InlineRead);
        }
        let request = SendRequest {
            flags: request.flags.with(WqeFlags::INLINE, true),
            ..*request
        };
        let (simd, elements) = (self.simd, bytes.len().div_ceil(ELEMENT_SIZE));
        // SAFETY: the copy fills whole elements, and the limit keeps them within a WQE.
        unsafe {
            self.stage_data(
                path,
                &request,
                bytes.len() as u32,
                elements,
                #[inline(always)]
                |writer| {
                    simd.copy_reversed(bytes, writer.rest());
                },
            )
        }
    }

    #[inline(always)]
    fn stage_atomic(
        &mut self,
        path: Path,
        request: &SendRequest<'_>,
        result: &Sge,
    ) -> Result<(), PostError> {
        if result.length < ATOMIC_SIZE {
            return Err(PostError::BadAtomicBuffer);
        }
        // Ref: qelr `qelr_prepare_sq_atom_data`.
        let operands = AtomicOperands {
            compare: request.operation.compare.into(),
            swap_or_add: request.operation.swap_or_add.into(),
        };
        let elements = (ATOMIC_ELEMENTS - HEADER_ELEMENTS) as usize;
        // SAFETY: the operands and the SGE are one element each.
        unsafe {
            self.stage_data(
                path,
                request,
                ATOMIC_SIZE,
                elements,
                #[inline(always)]
                |mut writer| {
                    writer.put(operands);
                    writer.put(sq_sge(result));
                },
            )
        }
    }

    /// # Safety
    ///
    /// `payload` writes exactly `elements` elements, which with the header are
    /// at most `MAX_WQE_ELEMENTS`.
    #[inline(always)]
    unsafe fn stage_data(
        &mut self,
        path: Path,
        request: &SendRequest<'_>,
        length: u32,
        elements: usize,
        payload: impl FnOnce(ElementWriter),
    ) -> Result<(), PostError> {
        let SendRequest {
            id,
            operation,
            flags,
            srq_number,
            ..
        } = *request;
        let size = HEADER_ELEMENTS.wrapping_add(elements as u32);
        let outline = Outline {
            id,
            kind: operation.kind,
            opcode: operation.opcode,
            flags,
            length,
            size,
        };
        // SAFETY: the two header elements and the caller's payload make up `size`.
        unsafe {
            self.append(
                path,
                outline,
                #[inline(always)]
                |mut writer, mut control| {
                    // Ref: qelr `qelr_prepare_sq_inline_data`.
                    if elements == 0 {
                        control.flags = control.flags.with(WqeFlags::INLINE, false);
                    }
                    writer.put(WqeHeader {
                        immediate_or_key: operation.immediate_or_key.into(),
                        length: length.into(),
                        xrc_srq: srq_number.into(),
                        control,
                    });
                    // A send's remote is zero, which is what its second element must hold.
                    writer.put(RemoteElement {
                        address: operation.remote.address.into(),
                        key: operation.remote.key.into(),
                        ..RemoteElement::default()
                    });
                    payload(writer);
                },
            )
        }
    }
}
