//! Building the WQEs that move data.

use core::mem::{self, offset_of};

use qedr_hsi::limits::{ATOMIC_SIZE, ELEMENT_SIZE, MAX_MESSAGE_SIZE, MAX_SGES};
use qedr_hsi::{AtomicOperands, RemoteElement, SqSge, WqeFlags, WqeHeader};

use super::Outline;
use super::config::{BASIC_TYPES, type_bit};
use super::inline::gather_reversed;
use crate::chain::Room;
use crate::request::each_sge;
use crate::{Hal, Payload, PostError, SendQueue, SendRequest, Sge};

/// Elements before the payload.
pub(crate) const HEADER_ELEMENTS: u32 = 2;
/// Elements in an atomic: the header, the operands and one SGE.
pub(crate) const ATOMIC_ELEMENTS: u32 = HEADER_ELEMENTS + 2;
const MAX_SRQ_NUMBER: u32 = (1 << 24) - 1;

/// An [`SqSge`]. Put as a new order of four numbers, it compiles to one shuffle where the target has vectors.
#[inline]
fn sq_sge(sge: &Sge) -> [u32; 4] {
    const { assert!(offset_of!(SqSge, address) == 4 && offset_of!(SqSge, key) == 12) };
    // SAFETY: an `Sge` is these three integers in this order, with no padding.
    let [first, second, length, key]: [u32; 4] = unsafe { mem::transmute(*sge) };
    let (low, high) = match cfg!(target_endian = "little") {
        true => (first, second),
        false => (second, first),
    };
    [length.to_le(), low.to_le(), high.to_le(), key.to_le()]
}

#[inline]
fn check_srq_number(number: u32) -> Result<(), PostError> {
    if number > MAX_SRQ_NUMBER {
        return PostError::SrqNumberTooWide(number).refuse();
    }
    Ok(())
}

#[inline(always)]
fn message_length(sges: &[Sge]) -> Result<u32, PostError> {
    if sges.len() > MAX_SGES {
        return PostError::TooManySges(sges.len()).refuse();
    }
    let mut length = 0u64;
    each_sge(sges, |sge| length = length.wrapping_add(sge.length.into()));
    if length > MAX_MESSAGE_SIZE.into() {
        return PostError::MessageTooLong(length).refuse();
    }
    Ok(length as u32)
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
        if !unsafe { self.try_stage(request) } {
            // A copy, so that only this path needs the request in memory.
            self.refuse_or_wrap(&{ *request })?;
        }
        Ok(())
    }

    /// Measures again, so that `stage` keeps no register for the sake of an error.
    #[cold]
    #[inline(never)]
    fn refuse_or_wrap(&mut self, request: &SendRequest<'_>) -> Result<(), PostError> {
        self.check_accepted(request.operation.kind)?;
        let outline = self.measure(request)?;
        let room = self.queue.make_room(outline.size)?;
        // SAFETY: that is the request's outline, and the room for it.
        unsafe { self.write(room, request, outline) };
        Ok(())
    }

    /// Like [`stage`](Self::stage), but calls nothing: for a request that is to be refused,
    /// or that wraps, it changes nothing and gives false.
    ///
    /// # Safety
    ///
    /// As for [`stage`](Self::stage).
    #[inline(always)]
    #[doc(hidden)]
    pub unsafe fn try_stage(&mut self, request: &SendRequest<'_>) -> bool {
        // A queue that takes not even the basic types has no room.
        if (self.accepted | BASIC_TYPES) & type_bit(request.operation.kind) == 0 {
            return false;
        }
        let Ok(outline) = self.measure(request) else {
            return false;
        };
        let Some(room) = self.queue.room::<ATOMIC_ELEMENTS>(outline.size) else {
            return false;
        };
        // SAFETY: that is the request's outline, and the room for it.
        unsafe { self.write(room, request, outline) };
        true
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
            let header = self.queue.ring().element(last.start);
            let field = header
                .byte_add(offset_of!(WqeHeader, xrc_srq))
                .cast::<u32>();
            field.write(number.to_le());
            let hal = self.queue.bell.hal();
            hal.clean_cache(field.cast(), size_of::<u32>());
        }
        Ok(())
    }

    /// Checks all but the type of a request, and the room for it.
    #[inline(always)]
    fn measure(&self, request: &SendRequest<'_>) -> Result<Outline, PostError> {
        let SendRequest {
            operation, payload, ..
        } = request;
        check_srq_number(request.srq_number)?;
        let inline = |length: usize| {
            let limit = self.protocol.max_inline();
            if length > limit as usize {
                return PostError::InlineTooLong { length, limit }.refuse();
            }
            let extent = (length as u32, length.div_ceil(ELEMENT_SIZE) as u32);
            (operation.sends_payload().then_some(extent)).ok_or(PostError::InlineRead)
        };
        let (length, elements) = match *payload {
            Payload::Sges([result]) if operation.is_atomic() && result.length >= ATOMIC_SIZE => {
                (ATOMIC_SIZE, ATOMIC_ELEMENTS - HEADER_ELEMENTS)
            }
            _ if operation.is_atomic() => return PostError::BadAtomicBuffer.refuse(),
            Payload::Sges(sges) => (message_length(sges)?, sges.len() as u32),
            Payload::Inline(bytes) => inline(bytes.len())?,
            Payload::InlinePieces(pieces) => {
                let lengths = pieces.iter().map(|piece| piece.len());
                inline(lengths.fold(0, usize::saturating_add))?
            }
        };
        Ok(Outline {
            id: request.id,
            kind: operation.kind,
            opcode: operation.opcode,
            flags: (request.flags).with(WqeFlags::INLINE, !matches!(payload, Payload::Sges(_))),
            length,
            size: HEADER_ELEMENTS.wrapping_add(elements),
        })
    }

    /// # Safety
    ///
    /// [`measure`](Self::measure) gave `outline` for `request`, and `room` is the latest, for its size.
    #[inline(always)]
    unsafe fn write(&mut self, room: Room, request: &SendRequest<'_>, outline: Outline) {
        let (operation, simd) = (&request.operation, self.simd);
        // SAFETY: two elements of header, and then those that `measure` counted for the payload.
        unsafe {
            self.append(
                room,
                outline,
                #[inline(always)]
                |mut writer, mut control| {
                    // Ref: qelr `qelr_prepare_sq_inline_data`.
                    if outline.size == HEADER_ELEMENTS {
                        control.flags = control.flags.with(WqeFlags::INLINE, false);
                    }
                    writer.put(WqeHeader {
                        immediate_or_key: operation.immediate_or_key.into(),
                        length: outline.length.into(),
                        xrc_srq: request.srq_number.into(),
                        control,
                    });
                    // A send's remote is zero, which is what its second element must hold.
                    writer.put(RemoteElement {
                        address: operation.remote.address.into(),
                        key: operation.remote.key.into(),
                        ..RemoteElement::default()
                    });
                    // Ref: qelr `qelr_prepare_sq_atom_data`.
                    if operation.is_atomic() {
                        writer.put(AtomicOperands {
                            compare: operation.compare.into(),
                            swap_or_add: operation.swap_or_add.into(),
                        });
                    }
                    match request.payload {
                        Payload::Sges(sges) => {
                            each_sge(sges, |sge| writer.next().write(sq_sge(sge)))
                        }
                        Payload::Inline(bytes) => simd.copy_reversed(bytes, writer.rest()),
                        Payload::InlinePieces(pieces) => gather_reversed(pieces, writer.rest()),
                    }
                },
            );
        }
    }
}
