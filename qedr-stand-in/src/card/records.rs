//! The doorbell records, which the card watches in place of the doorbell page.
//!
//! In plain memory, doorbells overwrite one another, since all queues write the same words. But a
//! driver also keeps each queue's last doorbell in a record, for the kernel to replay. Taking a
//! record empties it, so that a doorbell equal to the last one is seen too.

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use qedr_model::{Doorbell, Queue};
use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::io::{Errno, Result};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::param::page_size;

/// One for each queue that a card can have, and the doorbell page. Unused pages cost no memory.
const PAGES: usize = 128 << 10;
/// With thousands of queues a look at the records takes long, so looks grow rarer to match.
const PAUSE_PER_RECORD: Duration = Duration::from_nanos(100);
/// Each look that finds nothing lengthens the pause, up to this many times.
const MAX_BACKOFF: u32 = 8;
/// How many doorbells the card takes before it next attends to its peers, whose timers are running.
const BATCH: usize = 128;
/// How long a CQ's doorbell must stand before a look takes it. A look can interrupt a program
/// between its arm and its poll, and would raise an event for a CQE that is about to be read.
/// `ib_send_lat -e` fails on that. A new CQE does not wait, since the card asks for the doorbell first.
const SETTLING_TIME: Duration = Duration::from_micros(200);

/// A value that is no doorbell of this queue. Zero is one for the first receive queue, whenever its
/// count wraps.
fn empty(queue: Queue) -> u64 {
    match queue {
        Queue::Receive(_) => u64::MAX,
        _ => 0,
    }
}

struct Record {
    queue: Queue,
    /// The device file that may map it.
    file: u64,
    word: &'static AtomicU64,
    last: Option<Doorbell>,
}

impl Record {
    fn is_rung(&self) -> bool {
        self.word.load(Ordering::Relaxed) != empty(self.queue)
    }

    fn take(&mut self) -> Option<Doorbell> {
        // Looking first leaves the cache line with the program.
        if !self.is_rung() {
            return None;
        }
        let value = self.word.swap(empty(self.queue), Ordering::Acquire);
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
    /// The queues whose doorbells the last look found, and that have yet to be taken.
    rung: VecDeque<Queue>,
    /// The CQs' doorbells that have been seen and not taken, and when each was first seen.
    settling: HashMap<Queue, (u64, Instant)>,
    last_look: Instant,
    backoff: u32,
}

impl Records {
    /// The offset of the doorbell page, which nobody reads.
    pub const DOORBELL_PAGE: u64 = 0;

    pub fn new() -> Result<Self> {
        let len = PAGES * page_size();
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let memory = fs::memfd_create(c"qedr doorbells", flags)?;
        fs::ftruncate(&memory, len as u64)?;
        fs::fcntl_add_seals(&memory, SealFlags::SHRINK | SealFlags::GROW)?;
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
            rung: VecDeque::new(),
            settling: HashMap::new(),
            last_look: Instant::now(),
            backoff: 1,
        })
    }

    /// Starts to watch a queue, and returns the `mmap` offset of its record.
    pub fn add(&mut self, queue: Queue, file: u64) -> Result<u64> {
        let offset = self.free.pop_front().ok_or(Errno::NOMEM)?;
        let word = &self.words[offset as usize / size_of::<AtomicU64>()];
        word.store(empty(queue), Ordering::Relaxed);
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
            self.settling.remove(&queue);
            self.free.push_back(offset);
            let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            // At worst the page stays allocated.
            let _ = fs::fallocate(&self.memory, punch, offset, page_size() as u64);
        }
    }

    /// Whether a device file has such a page. Linux wants the exact offset and length.
    pub fn has_page(&self, file: u64, offset: u64, len: u64) -> bool {
        let is_own = |record: &Record| record.file == file;
        let exists = offset == Self::DOORBELL_PAGE || self.records.get(&offset).is_some_and(is_own);
        exists && len.div_ceil(page_size() as u64) == 1
    }

    /// How long it is until [`take_batch`](Self::take_batch) may have anything to give.
    pub fn pause(&self) -> Duration {
        let between_looks = PAUSE_PER_RECORD * self.backoff * self.records.len() as u32;
        match self.rung.len() {
            0 => between_looks.saturating_sub(self.last_look.elapsed()),
            _ => Duration::ZERO,
        }
    }

    fn record(&mut self, queue: Queue) -> Option<&mut Record> {
        self.records.get_mut(self.offsets.get(&queue)?)
    }

    /// The doorbell that a queue has rung since the last look.
    pub fn take(&mut self, queue: Queue) -> Option<Doorbell> {
        self.settling.remove(&queue);
        self.record(queue)?.take()
    }

    /// Forgets a queue's doorbells, or an old producer would come back after a reset.
    pub fn clear(&mut self, queue: Queue) {
        if let Some(record) = self.record(queue) {
            record.take();
            record.last = None;
        }
    }

    /// Some of the doorbells that have been rung. Each comes in its turn.
    pub fn take_batch(&mut self) -> Vec<Doorbell> {
        if self.rung.is_empty() && self.pause().is_zero() {
            self.look(Instant::now());
            self.last_look = Instant::now();
        }
        let mut batch = Vec::new();
        while batch.len() < BATCH
            && let Some(queue) = self.rung.pop_front()
        {
            batch.extend(self.take(queue));
        }
        batch
    }

    fn look(&mut self, now: Instant) {
        self.backoff = MAX_BACKOFF.min(self.backoff + 1);
        for record in self.records.values().filter(|record| record.is_rung()) {
            self.backoff = 1;
            if let Queue::Completion(_) = record.queue {
                let value = record.word.load(Ordering::Relaxed);
                let (seen, since) = self.settling.entry(record.queue).or_insert((value, now));
                if *seen != value {
                    (*seen, *since) = (value, now);
                }
                if now < *since + SETTLING_TIME {
                    continue;
                }
            }
            self.rung.push_back(record.queue);
        }
    }

    /// Whether a doorbell is waiting for a later look.
    pub fn is_settling(&self) -> bool {
        !self.settling.is_empty()
    }

    /// The last doorbell of every queue.
    pub fn replay(&self) -> Vec<Doorbell> {
        self.records
            .values()
            .filter_map(|record| record.last)
            .collect()
    }
}

/// The memory behind the pages.
impl AsFd for Records {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.memory.as_fd()
    }
}

#[test]
fn a_look_leaves_a_cqs_doorbell_until_it_has_settled() {
    let mut records = Records::new().unwrap();
    let cq = Queue::Completion(qedr_model::CqId(1));
    records.add(cq, 0).unwrap();
    let mut now = Instant::now();
    let mut finds = |rung: Option<u64>| {
        let word = records.record(cq).unwrap().word;
        rung.inspect(|&value| word.store(value, Ordering::Relaxed));
        now += SETTLING_TIME;
        records.look(now);
        let found = records.rung.pop_front().and_then(|cq| records.take(cq));
        assert_eq!(records.is_settling(), found.is_none());
        found.is_some()
    };
    let looks = [Some(1), Some(2), None, Some(2), None].map(&mut finds);
    assert_eq!(looks, [false, false, true, false, true]);
}
