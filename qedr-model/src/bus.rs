//! The card's way to host memory.

use alloc::vec;
use alloc::vec::Vec;
use core::fmt;
use core::ops::Range;

use crate::Queue;

/// A doorbell's value, as a number: the icid is in the low 16 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doorbell {
    /// A send queue's icid, and the number of WQEs posted.
    Send(u32),
    /// A receive queue's icid, and the number of WQEs posted.
    Receive(u32),
    /// A CQ's icid, arm flags and command, and the number of CQEs consumed.
    Completion(u64),
}

/// A DMA access reached an address with nothing behind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BusError;

impl fmt::Display for BusError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("no memory at the bus address")
    }
}

impl core::error::Error for BusError {}

/// Host memory, by bus address.
///
/// Addresses come from the driver under test, so an implementation must expect any value. The
/// card turns a failed access into an error completion or an event.
///
/// Where the driver runs on another thread, override [`load`](Self::load) and
/// [`publish`](Self::publish), which carry the ordering.
pub trait Bus {
    /// Fills `buffer` from memory.
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), BusError>;

    /// Fills `buffer` from a work queue, or from a buffer that a request sends.
    ///
    /// A driver leaves these alone once it has announced them. So where an access is costly, a bus
    /// may answer from a copy, if that is newer than the last doorbell, packet, load and write.
    #[inline]
    fn read_posted(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), BusError> {
        self.read(address, buffer)
    }

    /// Copies `data` to memory.
    fn write(&mut self, address: u64, data: &[u8]) -> Result<(), BusError>;

    /// Reads an aligned word in one access, ahead of all later reads: an acquire load.
    fn load(&mut self, address: u64) -> Result<[u8; 4], BusError> {
        let mut word = [0; 4];
        self.read(address, &mut word)?;
        Ok(word)
    }

    /// Writes an aligned word in one access, behind all earlier writes: a release store.
    fn publish(&mut self, address: u64, word: [u8; 4]) -> Result<(), BusError> {
        self.write(address, &word)
    }

    /// Hands over a doorbell that was rung for `queue`, but has not reached the card yet.
    ///
    /// The card asks before it finds a receive queue empty, and before it writes a CQE. A host
    /// that polls doorbell records answers from the record, so that its own lag never causes an
    /// RNR NAK or an overflow, nor lets a CQE slip past the arm that came before it.
    fn late_doorbell(&mut self, queue: Queue) -> Option<Doorbell> {
        let _ = queue;
        None
    }
}

/// A [`Bus`] with one block of memory on it, for tests that need no pointers.
#[derive(Clone, Debug)]
pub struct Ram {
    base: u64,
    bytes: Vec<u8>,
}

impl Ram {
    /// Makes `size` zeroed bytes that start at bus address `base`.
    pub fn new(base: u64, size: usize) -> Self {
        let bytes = vec![0; size];
        Self { base, bytes }
    }

    fn range(&self, address: u64, length: usize) -> Option<Range<usize>> {
        let start = usize::try_from(address.checked_sub(self.base)?).ok()?;
        let end = start.checked_add(length)?;
        (end <= self.bytes.len()).then_some(start..end)
    }
}

impl Bus for Ram {
    #[inline]
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), BusError> {
        let range = self.range(address, buffer.len()).ok_or(BusError)?;
        buffer.copy_from_slice(&self.bytes[range]);
        Ok(())
    }

    #[inline]
    fn write(&mut self, address: u64, data: &[u8]) -> Result<(), BusError> {
        let range = self.range(address, data.len()).ok_or(BusError)?;
        self.bytes[range].copy_from_slice(data);
        Ok(())
    }
}
