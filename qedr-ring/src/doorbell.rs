//! Where and how a queue tells the card of its progress.

use core::ptr::NonNull;

use qedr_hsi::{Aggregation, ArmFlags, CqCommand, CqDoorbell, QueueDoorbell};
use volatile::VolatilePtr;
use zerocopy::little_endian::{U32, U64};
use zerocopy::transmute;

use crate::{Hal, SetupError};

/// A word of host memory that holds a queue's last doorbell. The card can drop
/// doorbells under load, and Linux then replays them from their records.
#[derive(Debug)]
pub struct DoorbellRecord(NonNull<u64>);

impl DoorbellRecord {
    /// Keeps the record at `word`.
    ///
    /// # Safety
    ///
    /// `word` is aligned, and stays valid for writes while the queue lives.
    /// Others may reach it only by volatile or atomic accesses.
    pub const unsafe fn new(word: NonNull<u64>) -> Self {
        Self(word)
    }
}

// SAFETY: the word is only written through a borrow of the queue that owns the record.
unsafe impl Send for DoorbellRecord {}

/// A queue's doorbell, as the control plane assigned it.
#[derive(Debug)]
pub struct Doorbell {
    offset: u32,
    icid: u16,
    record: Option<DoorbellRecord>,
}

impl Doorbell {
    /// The doorbell at `offset` in the page, for the connection `icid`.
    pub const fn new(offset: u32, icid: u16) -> Self {
        Self {
            offset,
            icid,
            record: None,
        }
    }

    /// Keeps `record` current, if there is one.
    #[must_use]
    pub const fn with_record(mut self, record: Option<DoorbellRecord>) -> Self {
        self.record = record;
        self
    }
}

/// Checks that a store of `width` bytes at `offset` is aligned and inside the page.
pub(crate) fn check_offset(hal: &impl Hal, offset: u32, width: usize) -> Result<(), SetupError> {
    let inside = (offset as usize).saturating_add(width) <= hal.doorbell_size();
    if inside && (offset as usize).is_multiple_of(width) {
        Ok(())
    } else {
        Err(SetupError::BadDoorbell { offset })
    }
}

/// The doorbell of a send or receive queue, with the HAL that it was checked against.
pub(crate) struct QueueBell<H> {
    hal: H,
    doorbell: Doorbell,
}

impl<H: Hal> QueueBell<H> {
    pub(crate) fn new(hal: H, doorbell: Doorbell) -> Result<Self, SetupError> {
        check_offset(&hal, doorbell.offset, size_of::<QueueDoorbell>())?;
        Ok(Self { hal, doorbell })
    }

    #[inline]
    pub(crate) fn hal(&self) -> &H {
        &self.hal
    }

    #[inline]
    pub(crate) fn icid(&self) -> u16 {
        self.doorbell.icid
    }

    /// Brings the record up to date, and returns the doorbell's value.
    #[inline]
    pub(crate) fn record(&self, producer: u32) -> u32 {
        // It counts WQEs and not elements, modulo 2¹⁶. Ref: qelr `qelr_inc_sw_prod_u16`.
        let word: U32 = transmute!(QueueDoorbell {
            icid: self.doorbell.icid.into(),
            producer: (producer as u16).into(),
        });
        if let Some(record) = &self.doorbell.record {
            // SAFETY: the record's creator vouched for the word.
            unsafe { VolatilePtr::new(record.0.cast()) }.write(word.get().to_le());
        }
        word.get()
    }

    /// A replay of the record is as good as a doorbell, so it too follows the barrier.
    #[inline]
    pub(crate) fn ring(&self, producer: u32) {
        self.hal.doorbell_start();
        // Ref: qelr `doorbell_qp`.
        let value = self.record(producer);
        // SAFETY: `new` checked the offset.
        unsafe { self.hal.store32(self.doorbell.offset, value) };
        self.hal.doorbell_flush();
    }
}

/// The doorbell of a completion queue, with the HAL that it was checked against.
pub(crate) struct CqBell<H> {
    hal: H,
    doorbell: Doorbell,
}

impl<H: Hal> CqBell<H> {
    pub(crate) fn new(hal: H, doorbell: Doorbell) -> Result<Self, SetupError> {
        check_offset(&hal, doorbell.offset, size_of::<CqDoorbell>())?;
        Ok(Self { hal, doorbell })
    }

    #[inline]
    pub(crate) fn hal(&self) -> &H {
        &self.hal
    }

    #[inline]
    pub(crate) fn ring(&self, consumed: u32, arm: ArmFlags) {
        // Ref: qelr `doorbell_cq`. Linux aggregates its own CQs by maximum, not by setting.
        let word: U64 = transmute!(CqDoorbell {
            icid: self.doorbell.icid.into(),
            arm,
            command: const { CqCommand::new().with_aggregation(Aggregation::Set) },
            consumed: consumed.into(),
        });
        // The card may overwrite the entries as soon as it hears of this.
        self.hal.read_barrier();
        self.hal.doorbell_start();
        if let Some(record) = &self.doorbell.record {
            // SAFETY: the record's creator vouched for the word.
            unsafe { VolatilePtr::new(record.0) }.write(word.get().to_le());
        }
        // SAFETY: `new` checked the offset.
        unsafe { self.hal.store64(self.doorbell.offset, word.get()) };
        self.hal.doorbell_flush();
    }
}
