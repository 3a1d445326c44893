//! DMA into other processes.
//!
//! The card reaches a program through its `/proc/PID/mem`, so an access to memory that has been
//! unmapped, or to a program that has gone, fails and harms nobody.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{Ordering, fence};

use qedr_model::{Bus, BusError, Doorbell, Queue};
use rustix::io::Errno;
use slab::Slab;

use super::Records;

/// A bus address is a virtual address, with its space's number above these bits.
const VIRTUAL_BITS: u32 = 48;
const VIRTUAL_LIMIT: u64 = 1 << VIRTUAL_BITS;

/// One process's address space.
#[derive(Clone, Copy)]
pub struct Space(u16);

impl Space {
    /// The bus address of `len` bytes at a virtual address.
    pub fn bus_address(self, address: u64, len: u64) -> Result<u64, Errno> {
        match address.checked_add(len) {
            Some(..=VIRTUAL_LIMIT) => Ok(u64::from(self.0) << VIRTUAL_BITS | address),
            _ => Err(Errno::FAULT),
        }
    }
}

/// What the card sees of the machine.
pub struct Host {
    spaces: Slab<File>,
    pub records: Records,
}

impl Host {
    pub fn new() -> Result<Self, Errno> {
        Ok(Self {
            spaces: Slab::new(),
            records: Records::new()?,
        })
    }

    pub fn attach(&mut self, memory: File) -> Result<Space, Errno> {
        let entry = self.spaces.vacant_entry();
        let space = Space(entry.key().try_into().map_err(|_| Errno::NOMEM)?);
        entry.insert(memory);
        Ok(space)
    }

    pub fn detach(&mut self, space: Space) {
        self.spaces.remove(space.0.into());
    }

    fn locate(&self, address: u64) -> Result<(&File, u64), BusError> {
        let memory = self
            .spaces
            .get((address >> VIRTUAL_BITS) as usize)
            .ok_or(BusError)?;
        Ok((memory, address % VIRTUAL_LIMIT))
    }
}

impl Bus for Host {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), BusError> {
        let (memory, address) = self.locate(address)?;
        memory.read_exact_at(buffer, address).map_err(|_| BusError)
    }

    fn write(&mut self, address: u64, data: &[u8]) -> Result<(), BusError> {
        let (memory, address) = self.locate(address)?;
        memory.write_all_at(data, address).map_err(|_| BusError)
    }

    fn load(&mut self, address: u64) -> Result<[u8; 4], BusError> {
        let mut word = [0; 4];
        self.read(address, &mut word)?;
        fence(Ordering::Acquire);
        Ok(word)
    }

    fn publish(&mut self, address: u64, word: [u8; 4]) -> Result<(), BusError> {
        fence(Ordering::Release);
        self.write(address, &word)
    }

    fn late_doorbell(&mut self, queue: Queue) -> Option<Doorbell> {
        self.records.take(queue)
    }
}
