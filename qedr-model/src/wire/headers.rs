//! The InfiniBand transport headers, all big-endian.

use super::{Opcode, Operation, PSN_MASK, Syndrome, Trailer, icrc};

pub(crate) const BTH_SIZE: usize = 12;
/// The BTH, an XRCETH and an AtomicETH.
pub(crate) const MAX_HEADERS: usize = BTH_SIZE + 4 + 28;

/// Payloads are padded to a multiple of this.
const ALIGNMENT: usize = 4;

const SOLICITED: u8 = 0x80;
/// A QP without an alternate path is always in the migrated state.
const MIGRATED: u8 = 0x40;
const PAD_SHIFT: u32 = 4;
const VERSION_MASK: u8 = 0x0f;
const ACK_REQUEST: u32 = 1 << 31;
const SYNDROME_SHIFT: u32 = 24;

const DEFAULT_PARTITION: u16 = 0xffff;
const FULL_MEMBER: u16 = 0x8000;

/// Every header of a packet. The opcode says which fields count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Headers {
    pub opcode: Opcode,
    pub solicited: bool,
    pub ack_request: bool,
    pub destination_qp: u32,
    pub psn: u32,
    pub xrc_srq: u32,
    pub address: u64,
    pub key: u32,
    pub length: u32,
    /// An atomic's swap or add value, or the original value in its acknowledgement.
    pub operand: u64,
    pub compare: u64,
    /// The immediate, or the key to invalidate.
    pub trailer: u32,
    pub syndrome: Syndrome,
    pub msn: u32,
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*bytes)
    }

    fn u32(&mut self) -> Option<u32> {
        self.take().map(u32::from_be_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.take().map(u64::from_be_bytes)
    }
}

/// The base transport header, which starts every packet.
pub(super) struct Bth {
    pub opcode: u8,
    pub solicited: bool,
    pub padding: u8,
    pub destination_qp: u32,
    pub ack_request: bool,
    pub psn: u32,
}

impl Bth {
    /// Returns the bytes after it too, and nothing for another version or partition.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let mut reader = Reader(bytes);
        let [opcode, flags] = reader.take()?;
        let partition = u16::from_be_bytes(reader.take()?);
        if flags & VERSION_MASK != 0 || partition | FULL_MEMBER != DEFAULT_PARTITION {
            return None;
        }
        let (destination, sequence) = (reader.u32()?, reader.u32()?);
        let bth = Self {
            opcode,
            solicited: flags & SOLICITED != 0,
            padding: (flags >> PAD_SHIFT) % ALIGNMENT as u8,
            destination_qp: destination & PSN_MASK,
            ack_request: sequence & ACK_REQUEST != 0,
            psn: sequence & PSN_MASK,
        };
        Some((bth, reader.0))
    }

    #[inline]
    pub fn to_bytes(&self) -> [u8; BTH_SIZE] {
        let solicited = if self.solicited { SOLICITED } else { 0 };
        let ack_request = if self.ack_request { ACK_REQUEST } else { 0 };
        let flags = solicited | MIGRATED | self.padding << PAD_SHIFT;
        let mut bytes = [0; BTH_SIZE];
        bytes[..2].copy_from_slice(&[self.opcode, flags]);
        bytes[2..4].copy_from_slice(&DEFAULT_PARTITION.to_be_bytes());
        bytes[4..8].copy_from_slice(&self.destination_qp.to_be_bytes());
        bytes[8..].copy_from_slice(&(ack_request | self.psn & PSN_MASK).to_be_bytes());
        bytes
    }
}

impl Headers {
    pub fn new(opcode: Opcode, destination_qp: u32, psn: u64) -> Self {
        Self {
            opcode,
            solicited: false,
            ack_request: false,
            destination_qp,
            psn: psn as u32 & PSN_MASK,
            xrc_srq: 0,
            address: 0,
            key: 0,
            length: 0,
            operand: 0,
            compare: 0,
            trailer: 0,
            syndrome: Syndrome::Reserved,
            msn: 0,
        }
    }

    /// Splits a UDP payload into its headers and its data.
    #[inline]
    pub fn parse(datagram: &[u8]) -> Option<(Self, &[u8])> {
        let (bth, rest) = Bth::parse(datagram.split_last_chunk::<{ icrc::SIZE }>()?.0)?;
        let opcode = Opcode::from_byte(bth.opcode)?;
        let mut headers = Self::new(opcode, bth.destination_qp, bth.psn.into());
        (headers.solicited, headers.ack_request) = (bth.solicited, bth.ack_request);

        let padded = headers.read_extensions(rest)?;
        let allowed = opcode.operation.has_payload() || padded.is_empty();
        let data = &padded[..padded.len().checked_sub(bth.padding.into())?];
        (allowed && padded.len().is_multiple_of(ALIGNMENT)).then_some((headers, data))
    }

    /// Reads the headers that follow the BTH, and returns the bytes after them.
    #[inline]
    pub fn read_extensions<'a>(&mut self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let (opcode, mut reader) = (self.opcode, Reader(bytes));
        if opcode.has_xrceth() {
            self.xrc_srq = reader.u32()? & PSN_MASK;
        }
        if opcode.has_reth() {
            (self.address, self.key) = (reader.u64()?, reader.u32()?);
            self.length = reader.u32()?;
        }
        if opcode.operation.is_atomic() {
            (self.address, self.key) = (reader.u64()?, reader.u32()?);
            (self.operand, self.compare) = (reader.u64()?, reader.u64()?);
        }
        if opcode.has_aeth() {
            let aeth = reader.u32()?;
            self.syndrome = Syndrome::from_byte((aeth >> SYNDROME_SHIFT) as u8);
            self.msn = aeth & PSN_MASK;
        }
        if opcode.operation == Operation::AtomicAck {
            self.operand = reader.u64()?;
        }
        if opcode.trailer != Trailer::None {
            self.trailer = reader.u32()?;
        }
        Some(reader.0)
    }

    /// Writes the headers for `data_length` bytes of data, and returns their size.
    #[inline]
    pub fn write(&self, buffer: &mut [u8], data_length: usize) -> usize {
        let opcode = self.opcode;
        let mut size = 0;
        let mut put = |bytes: &[u8]| {
            buffer[size..][..bytes.len()].copy_from_slice(bytes);
            size += bytes.len();
        };
        let bth = Bth {
            opcode: opcode.to_byte(),
            solicited: self.solicited,
            padding: (padded(data_length) - data_length) as u8,
            destination_qp: self.destination_qp,
            ack_request: self.ack_request,
            psn: self.psn,
        };
        put(&bth.to_bytes());

        if opcode.has_xrceth() {
            put(&(self.xrc_srq & PSN_MASK).to_be_bytes());
        }
        if opcode.has_reth() || opcode.operation.is_atomic() {
            put(&self.address.to_be_bytes());
            put(&self.key.to_be_bytes());
        }
        if opcode.has_reth() {
            put(&self.length.to_be_bytes());
        }
        if opcode.operation.is_atomic() {
            put(&self.operand.to_be_bytes());
            put(&self.compare.to_be_bytes());
        }
        if opcode.has_aeth() {
            let syndrome = u32::from(self.syndrome.to_byte()) << SYNDROME_SHIFT;
            put(&(syndrome | self.msn & PSN_MASK).to_be_bytes());
        }
        if opcode.operation == Operation::AtomicAck {
            put(&self.operand.to_be_bytes());
        }
        if opcode.trailer != Trailer::None {
            put(&self.trailer.to_be_bytes());
        }
        size
    }
}

/// The room that this much data takes in a packet.
pub(super) fn padded(data_length: usize) -> usize {
    data_length.next_multiple_of(ALIGNMENT)
}
