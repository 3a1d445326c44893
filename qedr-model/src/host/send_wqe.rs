//! The decoder of send queue WQEs. It reads no field that a request does not use, because drivers
//! leave stale bytes there.

use super::{FastRegion, RingMemory, SgList};
use crate::layout::send::*;
use crate::layout::{ATOMIC_SIZE, ELEMENT, MAX_INLINE, MAX_SGES, PAGE, SEND_SGE};
use crate::wire::{Headers, Opcode, Operation, Trailer};
use crate::{Access, Bus, BusError, Mistake};

/// The elements before the data of a send, write or read.
const HEADER_ELEMENTS: u8 = 2;
const ATOMIC_HEADER_ELEMENTS: u8 = 3;
/// The most elements of a WQE that is not inline.
const MAX_ELEMENTS: usize = HEADER_ELEMENTS as usize + MAX_SGES;

/// What a WQE's type byte asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WqeType {
    Transfer(Operation, Trailer),
    LocalInvalidate,
    FastRegister,
}

impl WqeType {
    #[inline]
    pub fn of(first: &[u8]) -> Result<Self, Mistake> {
        Ok(match TYPE.get(first) as u8 {
            0 => Self::Transfer(Operation::Send, Trailer::None),
            1 => Self::Transfer(Operation::Send, Trailer::Immediate),
            2 => Self::Transfer(Operation::Send, Trailer::Invalidate),
            3 => Self::Transfer(Operation::Write, Trailer::None),
            4 => Self::Transfer(Operation::Write, Trailer::Immediate),
            5 => Self::Transfer(Operation::Read, Trailer::None),
            6 => Self::Transfer(Operation::CompareSwap, Trailer::None),
            7 => Self::Transfer(Operation::FetchAdd, Trailer::None),
            8 => Self::LocalInvalidate,
            9 => Self::FastRegister,
            other => return Err(Mistake::UnsupportedType(other)),
        })
    }

    /// The offset of the SGEs or inline data.
    pub fn data_offset(self) -> usize {
        ELEMENT * usize::from(self.header_elements())
    }

    fn header_elements(self) -> u8 {
        match self {
            Self::Transfer(operation, _) if operation.is_atomic() => ATOMIC_HEADER_ELEMENTS,
            Self::Transfer(..) | Self::FastRegister => HEADER_ELEMENTS,
            Self::LocalInvalidate => 1,
        }
    }

    /// Checks a first element, and returns the type and the size in elements.
    #[inline]
    pub fn measure(first: &[u8]) -> Result<(Self, u8), Mistake> {
        let kind = Self::of(first)?;
        let (min, max) = match kind {
            Self::Transfer(operation, _) if INLINE.is_set(first) => {
                let length = LENGTH.get(first);
                if !operation.has_payload() || length > MAX_INLINE as u64 {
                    return Err(Mistake::WrongInline);
                }
                let elements = length.div_ceil(ELEMENT as u64) as u8;
                (elements, elements)
            }
            Self::Transfer(operation, _) if operation.is_atomic() => (1, 1),
            Self::Transfer(..) => (0, MAX_SGES as u8),
            Self::LocalInvalidate | Self::FastRegister => (0, 0),
        };
        let (min, max) = (kind.header_elements() + min, kind.header_elements() + max);
        match SIZE.get(first) as u8 {
            size if (min..=max).contains(&size) => Ok((kind, size)),
            found => Err(Mistake::WrongSize { found, min, max }),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Data {
    Buffers(SgList),
    /// The data stays in the ring, at this offset, until the request is finished.
    Inline {
        offset: u32,
    },
}

/// A request that crosses the wire.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transfer {
    pub operation: Operation,
    pub trailer: Trailer,
    pub solicited: bool,
    /// Whether a read ends by invalidating the key of its first buffer.
    pub invalidate_after: bool,
    pub length: u32,
    pub data: Data,
    trailer_value: u32,
    xrc_srq: u32,
    remote_address: u64,
    remote_key: u32,
    compare: u64,
    operand: u64,
}

impl Transfer {
    #[inline]
    fn decode(operation: Operation, trailer: Trailer, wqe: &[u8], data: Data) -> Self {
        Self {
            operation,
            trailer,
            solicited: SOLICITED.is_set(wqe),
            invalidate_after: operation == Operation::Read && READ_INVALIDATE.is_set(wqe),
            length: if operation.is_atomic() {
                ATOMIC_SIZE as u32
            } else {
                LENGTH.get(wqe) as u32
            },
            data,
            trailer_value: IMMEDIATE.get(wqe) as u32,
            xrc_srq: XRC_SRQ.get(wqe) as u32,
            remote_address: REMOTE_ADDRESS.get(wqe),
            remote_key: REMOTE_KEY.get(wqe) as u32,
            compare: if operation == Operation::CompareSwap {
                COMPARE.get(wqe)
            } else {
                0
            },
            operand: SWAP_OR_ADD.get(wqe),
        }
    }

    /// iWARP has no immediate values, and less room for inline data.
    pub fn check_for_iwarp(&self) -> Result<(), Mistake> {
        const MAX_INLINE: u32 = 128;
        match (self.operation, self.trailer, self.data) {
            (Operation::Send, Trailer::Immediate, _) => Err(Mistake::UnsupportedType(1)),
            (_, Trailer::Immediate, _) => Err(Mistake::UnsupportedType(4)),
            (.., Data::Inline { .. }) if self.length > MAX_INLINE => Err(Mistake::WrongInline),
            _ => Ok(()),
        }
    }

    /// Whether the request uses up one of the peer's receives.
    pub fn takes_receive(&self) -> bool {
        self.operation == Operation::Send || self.trailer == Trailer::Immediate
    }

    /// The headers of one of the request's packets, but for the QP and the sequence number.
    #[inline]
    pub fn headers(&self, xrc: bool, first: bool, last: bool) -> Headers {
        let trailer = if last { self.trailer } else { Trailer::None };
        let opcode = Opcode {
            operation: self.operation,
            first,
            last,
            trailer,
            xrc,
        };
        Headers {
            solicited: self.solicited && last && self.takes_receive(),
            xrc_srq: self.xrc_srq,
            address: self.remote_address,
            key: self.remote_key,
            length: self.length,
            operand: self.operand,
            compare: self.compare,
            trailer: self.trailer_value,
            ..Headers::new(opcode, 0, 0)
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Request {
    Transfer(Transfer),
    LocalInvalidate { key: u32 },
    FastRegister(FastRegion),
}

/// Why a WQE cannot be used.
#[derive(Clone, Copy, Debug)]
pub(crate) enum WqeError {
    Unreachable,
    Malformed(Mistake),
}

impl From<BusError> for WqeError {
    fn from(_: BusError) -> Self {
        Self::Unreachable
    }
}

impl From<Mistake> for WqeError {
    fn from(mistake: Mistake) -> Self {
        Self::Malformed(mistake)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SendWqe {
    pub request: Request,
    pub signaled: bool,
    pub read_fence: bool,
    /// In elements, like `previous_size`.
    pub size: u8,
    pub previous_size: u8,
}

impl SendWqe {
    /// Reads the WQE that starts at `offset`.
    #[inline]
    pub fn fetch(bus: &mut impl Bus, ring: &mut RingMemory, offset: u32) -> Result<Self, WqeError> {
        let mut wqe = [0; MAX_ELEMENTS * ELEMENT];
        ring.read(bus, offset, &mut wqe[..ELEMENT])?;
        let (kind, size) = WqeType::measure(&wqe)?;
        let (data_offset, inline) = (kind.data_offset(), INLINE.is_set(&wqe));
        let end = if inline {
            data_offset
        } else {
            usize::from(size) * ELEMENT
        };
        ring.read(bus, ring.advance(offset, ELEMENT), &mut wqe[ELEMENT..end])?;

        let request = match kind {
            WqeType::Transfer(operation, trailer) => {
                let data = match inline {
                    true => Data::Inline {
                        offset: ring.advance(offset, data_offset),
                    },
                    false => Data::Buffers(SgList::decode(&SEND_SGE, &wqe[data_offset..end])),
                };
                let transfer = Transfer::decode(operation, trailer, &wqe, data);
                check_length(&transfer)?;
                Request::Transfer(transfer)
            }
            WqeType::LocalInvalidate => Request::LocalInvalidate {
                key: REGION_KEY.get(&wqe) as u32,
            },
            WqeType::FastRegister => Request::FastRegister(decode_fast_region(&wqe)),
        };
        Ok(Self {
            request,
            signaled: SIGNALED.is_set(&wqe),
            read_fence: READ_FENCE.is_set(&wqe),
            size,
            previous_size: PREVIOUS_SIZE.get(&wqe) as u8,
        })
    }
}

#[inline]
fn check_length(transfer: &Transfer) -> Result<(), Mistake> {
    let Data::Buffers(list) = &transfer.data else {
        return Ok(());
    };
    let (found, in_sges) = (transfer.length, list.length());
    if in_sges == found.into() || transfer.operation.is_atomic() && in_sges > found.into() {
        Ok(())
    } else {
        Err(Mistake::WrongLength { found, in_sges })
    }
}

fn decode_fast_region(wqe: &[u8]) -> FastRegion {
    let rights = [
        (LOCAL_WRITE, Access::LOCAL_WRITE),
        (REMOTE_READ, Access::REMOTE_READ),
        (REMOTE_WRITE, Access::REMOTE_WRITE),
        (REMOTE_ATOMIC, Access::REMOTE_ATOMIC),
    ];
    let granted = rights.into_iter().filter(|(flag, _)| flag.is_set(wqe));
    FastRegion {
        key: REGION_KEY.get(wqe) as u32,
        iova: REGION_IOVA.get(wqe),
        length: REGION_LENGTH_HIGH.get(wqe) << u32::BITS | REGION_LENGTH_LOW.get(wqe),
        page_list: PAGE_LIST.get(wqe),
        page_size_log: PAGE.ilog2() as u8 + PAGE_SIZE_LOG.get(wqe) as u8,
        zero_based: ZERO_BASED.is_set(wqe),
        access: granted.fold(Access::NONE, |access, (_, right)| access | right),
    }
}
