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
use super::read_ahead::ReadAhead;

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
    pub read_ahead: ReadAhead,
}

impl Host {
    pub fn new() -> Result<Self, Errno> {
        Ok(Self {
            spaces: Slab::new(),
            records: Records::new()?,
            read_ahead: ReadAhead::default(),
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
}

fn locate(spaces: &Slab<File>, address: u64) -> Result<(&File, u64), BusError> {
    let memory = spaces.get((address >> VIRTUAL_BITS) as usize);
    Ok((memory.ok_or(BusError)?, address % VIRTUAL_LIMIT))
}

fn read(spaces: &Slab<File>, address: u64, buffer: &mut [u8]) -> Result<(), BusError> {
    let (memory, address) = locate(spaces, address)?;
    memory.read_exact_at(buffer, address).map_err(|_| BusError)
}

impl Bus for Host {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), BusError> {
        read(&self.spaces, address, buffer)
    }

    fn read_posted(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), BusError> {
        let fetch = |address, buffer: &mut [u8]| read(&self.spaces, address, buffer);
        self.read_ahead.read(address, buffer, fetch)
    }

    fn write(&mut self, address: u64, data: &[u8]) -> Result<(), BusError> {
        // Any address may be another name for a page that has been copied.
        self.read_ahead.forget();
        let (memory, address) = locate(&self.spaces, address)?;
        memory.write_all_at(data, address).map_err(|_| BusError)
    }

    fn load(&mut self, address: u64) -> Result<[u8; 4], BusError> {
        self.read_ahead.forget();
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
        self.read_ahead.forget();
        self.records.take(queue)
    }
}

#[test]
fn a_write_a_load_or_a_late_doorbell_outdates_what_was_read_ahead() {
    let memory = tempfile::tempfile().unwrap();
    memory.set_len(4096).unwrap();
    let mut host = Host::new().unwrap();
    let space = host.attach(memory.try_clone().unwrap()).unwrap();
    let base = space.bus_address(0, 4096).unwrap();
    let read = |host: &mut Host| {
        let mut byte = [0];
        host.read_posted(base, &mut byte).map(|()| byte[0])
    };
    let news: [&dyn Fn(&mut Host); 3] = [
        &|host| host.write(base + 2048, &[0]).unwrap(),
        &|host| _ = host.load(base + 2048).unwrap(),
        &|host| _ = host.late_doorbell(Queue::Completion(qedr_model::CqId(0))),
    ];
    host.read_ahead.start();
    for (old, learn) in (0..).zip(news) {
        assert_eq!(read(&mut host), Ok(old));
        memory.write_all_at(&[old + 1], 0).unwrap();
        assert_eq!(read(&mut host), Ok(old));
        learn(&mut host);
        assert_eq!(read(&mut host), Ok(old + 1));
    }
}
