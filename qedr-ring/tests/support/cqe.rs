//! CQEs as the card writes them.

use qedr_ring::QpHandle;

pub const SIZE: usize = 32;

pub const SEND_FLUSHED: u8 = 11;
pub const RECEIVE_FLUSHED: u8 = 7;

pub const INVALIDATE: u8 = 1 << 3;
pub const IMMEDIATE: u8 = 1 << 4;
pub const RDMA_WRITE: u8 = 1 << 5;

const HANDLE: usize = 8;
const VALUE: usize = 16;
const LENGTH: usize = 20;
const CONSUMER_OR_SRQ: usize = 28;
const FLAGS: usize = 30;
const STATUS: usize = 31;

/// The kind of queue that a CQE is for, in the order of the card's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Requester,
    Rq,
    Srq,
    XrcSrq,
}

#[derive(Clone, Copy, Debug)]
pub struct Cqe(pub [u8; SIZE]);

impl Cqe {
    fn new(kind: Type, handle: u64) -> Self {
        Self([0; SIZE])
            .with_handle(handle)
            .with_flags((kind as u8) << 1)
    }

    /// The send queue has finished `consumer` requests since it started.
    pub fn sent(handle: QpHandle, consumer: u16) -> Self {
        Self::new(Type::Requester, handle.to_bits()).with(0, &consumer.to_le_bytes())
    }

    pub fn received(handle: QpHandle) -> Self {
        Self::new(Type::Rq, handle.to_bits())
    }

    pub fn receives_flushed(handle: QpHandle, consumer: u16) -> Self {
        Self::received(handle)
            .with(CONSUMER_OR_SRQ, &consumer.to_le_bytes())
            .with_status(RECEIVE_FLUSHED)
    }

    pub fn shared(handle: QpHandle, echo: u64) -> Self {
        Self::new(Type::Srq, handle.to_bits()).with(0, &echo.to_le_bytes())
    }

    /// Its handle is zero, as under Linux.
    pub fn xrc(srq_number: u16, echo: u64) -> Self {
        Self::new(Type::XrcSrq, 0)
            .with(0, &echo.to_le_bytes())
            .with(CONSUMER_OR_SRQ, &srq_number.to_le_bytes())
    }

    fn with<const N: usize>(mut self, offset: usize, bytes: &[u8; N]) -> Self {
        *self.0[offset..]
            .first_chunk_mut()
            .expect("a field of the CQE") = *bytes;
        self
    }

    pub fn with_handle(self, handle: u64) -> Self {
        self.with(HANDLE, &handle.to_le_bytes())
    }

    pub fn with_length(self, length: u32) -> Self {
        self.with(LENGTH, &length.to_le_bytes())
    }

    pub fn with_value(self, value: u32) -> Self {
        self.with(VALUE, &value.to_le_bytes())
    }

    pub fn with_flags(self, flags: u8) -> Self {
        self.with(FLAGS, &[self.flags() | flags])
    }

    pub fn with_toggle(self, toggle: bool) -> Self {
        self.with(FLAGS, &[self.flags() & !1 | u8::from(toggle)])
    }

    pub fn with_status(self, status: u8) -> Self {
        self.with(STATUS, &[status])
    }

    fn field<const N: usize>(&self, offset: usize) -> [u8; N] {
        *self.0[offset..].first_chunk().expect("a field of the CQE")
    }

    pub fn kind(&self) -> Type {
        [Type::Requester, Type::Rq, Type::Srq, Type::XrcSrq][usize::from(self.flags() >> 1 & 3)]
    }

    pub fn sq_consumer(&self) -> u16 {
        u16::from_le_bytes(self.field(0))
    }

    pub fn echo(&self) -> u64 {
        u64::from_le_bytes(self.field(0))
    }

    pub fn handle(&self) -> u64 {
        u64::from_le_bytes(self.field(HANDLE))
    }

    pub fn value(&self) -> u32 {
        u32::from_le_bytes(self.field(VALUE))
    }

    pub fn length(&self) -> u32 {
        u32::from_le_bytes(self.field(LENGTH))
    }

    pub fn rq_consumer_or_srq(&self) -> u16 {
        u16::from_le_bytes(self.field(CONSUMER_OR_SRQ))
    }

    pub fn flags(&self) -> u8 {
        self.0[FLAGS]
    }

    pub fn status(&self) -> u8 {
        self.0[STATUS]
    }
}
