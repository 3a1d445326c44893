//! The doorbell records, which the card watches in place of the doorbell page.
//!
//! In plain memory, doorbells overwrite one another, since all queues write the same words. But a
//! driver also keeps each queue's last doorbell in a record, for the kernel to replay. Taking a
//! record leaves zero there, so that a doorbell equal to the last one is seen too.

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use qedr_model::{Doorbell, Queue};
use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::io::{Errno, Result};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::param::page_size;

/// One for each queue that a card can have, and the doorbell page. Unused pages cost no memory.
const PAGES: usize = 128 << 10;

struct Record {
    queue: Queue,
    /// The device file that may map it.
    file: u64,
    word: &'static AtomicU64,
    last: Option<Doorbell>,
}

impl Record {
    fn take(&mut self) -> Option<Doorbell> {
        // Looking first leaves the cache line with the program.
        if self.word.load(Ordering::Relaxed) == 0 {
            return None;
        }
        let value = self.word.swap(0, Ordering::Acquire);
        self.last = Some(match self.queue {
            Queue::Send(_) => Doorbell::Send(u32::from_le(value as u32)),
            Queue::Receive(_) => Doorbell::Receive(u32::from_le(value as u32)),
            _ => Doorbell::Completion(u64::from_le(value)),
        });
        self.last
    }
}

/// The pages that programs map from the device.
pub struct Records {
    memory: OwnedFd,
    words: &'static [AtomicU64],
    /// By `mmap` offset.
    records: HashMap<u64, Record>,
    offsets: HashMap<Queue, u64>,
    /// Reused last, in case a program still has one mapped.
    free: VecDeque<u64>,
}

impl Records {
    /// The offset of the doorbell page, which nobody reads.
    pub const DOORBELL_PAGE: u64 = 0;

    pub fn new() -> Result<Self> {
        let len = PAGES * page_size();
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let memory = fs::memfd_create(c"qedr doorbells", flags)?;
        fs::ftruncate(&memory, len as u64)?;
        fs::fcntl_add_seals(&memory, SealFlags::SHRINK)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the mapping is new, page-aligned and never unmapped, and its file cannot shrink.
        // Other processes write it, which atomics allow.
        let words = unsafe {
            let start = mm::mmap(
                std::ptr::null_mut(),
                len,
                access,
                MapFlags::SHARED,
                &memory,
                0,
            )?;
            std::slice::from_raw_parts(start.cast(), len / size_of::<AtomicU64>())
        };
        let free = (1..PAGES).map(|page| (page * page_size()) as u64).collect();
        Ok(Self {
            memory,
            words,
            records: HashMap::new(),
            offsets: HashMap::new(),
            free,
        })
    }

    /// Starts to watch a queue, and returns the `mmap` offset of its record.
    pub fn add(&mut self, queue: Queue, file: u64) -> Result<u64> {
        let offset = self.free.pop_front().ok_or(Errno::NOMEM)?;
        let word = &self.words[offset as usize / size_of::<AtomicU64>()];
        word.store(0, Ordering::Relaxed);
        self.offsets.insert(queue, offset);
        self.records.insert(
            offset,
            Record {
                queue,
                file,
                word,
                last: None,
            },
        );
        Ok(offset)
    }

    pub fn remove(&mut self, queue: Queue) {
        if let Some(offset) = self.offsets.remove(&queue) {
            self.records.remove(&offset);
            self.free.push_back(offset);
            let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            // At worst the page stays allocated.
            let _ = fs::fallocate(&self.memory, punch, offset, page_size() as u64);
        }
    }

    /// The memory behind a page of a device file. Linux wants the exact offset and length.
    pub fn backing(&self, file: u64, offset: u64, len: u64) -> Result<BorrowedFd<'_>> {
        let is_own = |record: &Record| record.file == file;
        let exists = offset == Self::DOORBELL_PAGE || self.records.get(&offset).is_some_and(is_own);
        if !exists || len.div_ceil(page_size() as u64) != 1 {
            return Err(Errno::INVAL);
        }
        Ok(self.memory.as_fd())
    }

    pub fn count(&self) -> u32 {
        self.records.len() as u32
    }

    fn record(&mut self, queue: Queue) -> Option<&mut Record> {
        self.records.get_mut(self.offsets.get(&queue)?)
    }

    /// The doorbell that a queue has rung since the last look.
    pub fn take(&mut self, queue: Queue) -> Option<Doorbell> {
        self.record(queue)?.take()
    }

    /// Forgets a queue's doorbells, or an old producer would come back after a reset.
    pub fn clear(&mut self, queue: Queue) {
        if let Some(record) = self.record(queue) {
            record.take();
            record.last = None;
        }
    }

    /// Every doorbell rung since the last look.
    pub fn take_all(&mut self) -> Vec<Doorbell> {
        let mut rung: Vec<_> = self.records.values_mut().filter_map(Record::take).collect();
        if !rung.is_empty() {
            // Whatever the program rang before these, such as an arm, is in a record by now.
            let others = self.records.values_mut();
            let others = others.filter(|record| !matches!(record.queue, Queue::Send(_)));
            rung.extend(others.filter_map(Record::take));
        }
        rung
    }

    /// The last doorbell of every queue.
    pub fn replay(&self) -> Vec<Doorbell> {
        self.records
            .values()
            .filter_map(|record| record.last)
            .collect()
    }
}
