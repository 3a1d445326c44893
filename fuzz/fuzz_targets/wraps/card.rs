//! The card's side of the completion queue. As the HAL, it sees each entry that the driver reads,
//! moves or gives back, and fails if one is lost.

use std::cell::Cell;
use std::ptr::NonNull;

use qedr_ring::{ContiguousPages, Hal};
use qedr_ring_rig::bus::PAGE;
use qedr_ring_rig::cqe::{Cqe, SIZE};

pub const ENTRIES: u32 = (PAGE / SIZE) as u32;

/// What is known of an entry, beside its bytes.
#[derive(Clone, Copy, Default)]
pub struct Note {
    /// The queue pair, or the XRC queue, that it named when it was written.
    pub owner: Option<u8>,
    /// The owner's epoch then.
    pub epoch: u8,
    /// A poll has read it, or it has been copied to another place.
    pub handled: bool,
}

#[repr(C, align(16))]
pub struct Card {
    ring: [Cell<[u8; SIZE]>; ENTRIES as usize],
    notes: [Cell<Note>; ENTRIES as usize],
    /// How often each owner has been reset or replaced.
    pub epochs: [Cell<u8>; 3],
    pub produced: Cell<u32>,
    pub acknowledged: Cell<u32>,
    /// The count in the last doorbell of a send or receive queue.
    pub producer: Cell<u16>,
    pub cache_line: Cell<usize>,
    pub polling: Cell<bool>,
    last_read: Cell<usize>,
}

impl Card {
    pub fn new() -> Self {
        Self {
            ring: [const { Cell::new([0; SIZE]) }; _],
            notes: std::array::from_fn(|_| Cell::default()),
            epochs: Default::default(),
            produced: Cell::new(0),
            acknowledged: Cell::new(0),
            producer: Cell::new(0),
            cache_line: Cell::new(1),
            polling: Cell::new(false),
            last_read: Cell::new(0),
        }
    }

    /// # Safety
    ///
    /// It is called once.
    pub unsafe fn pages(&'static self) -> ContiguousPages {
        // SAFETY: the ring is one aligned page of cells, which lasts.
        unsafe { ContiguousPages::new(NonNull::from(&self.ring).cast(), 1) }
    }

    /// Writes the next entry, with the toggle of its lap.
    pub fn write(&self, cqe: Cqe, note: Note) {
        let position = self.produced.replace(self.produced.get() + 1);
        let index = (position % ENTRIES) as usize;
        self.ring[index].set(cqe.with_toggle((position / ENTRIES).is_multiple_of(2)).0);
        self.notes[index].set(note);
    }

    /// The entry that the driver is working on.
    pub fn current(&self) -> (Cqe, Note) {
        let index = self.last_read.get();
        (Cqe(self.ring[index].get()), self.notes[index].get())
    }

    /// The entries up to the current one that no doorbell has given back.
    pub fn owed(&self) -> u32 {
        (self.last_read.get() as u32 + 1).wrapping_sub(self.acknowledged.get()) % ENTRIES
    }

    /// Whether the entry is known to be one that polls must pass over.
    pub fn is_stale(&self, note: Note) -> bool {
        note.owner
            .is_some_and(|owner| note.epoch != self.epochs[usize::from(owner)].get())
    }

    /// Whether the entry is known to be one that a poll must see.
    pub fn is_wanted(&self, note: Note) -> bool {
        note.owner.is_some() && !self.is_stale(note)
    }

    fn check_dispensable(&self, index: usize) {
        let note = self.notes[index].get();
        assert!(note.handled || !self.is_wanted(note), "a CQE was lost");
    }

    fn mark_handled(&self, index: usize) {
        self.notes[index].update(|note| Note {
            handled: true,
            ..note
        });
    }

    fn index_of(&self, entry: NonNull<u8>) -> usize {
        (entry.addr().get() - self.ring.as_ptr().addr()) / SIZE
    }
}

/// The HAL of the completion queue, and of the others, whose rings nothing reads.
#[derive(Clone, Copy)]
pub struct Bus(pub &'static Card);

// SAFETY: there is one thread, and no device.
unsafe impl Hal for Bus {
    type Pages = ContiguousPages;

    fn doorbell_size(&self) -> usize {
        PAGE
    }

    fn cache_line_size(&self) -> usize {
        self.0.cache_line.get()
    }

    fn doorbell_start(&self) {}

    fn doorbell_flush(&self) {}

    unsafe fn store32(&self, _offset: u32, value: u32) {
        self.0.producer.set((value >> 16) as u16);
    }

    unsafe fn store64(&self, _offset: u32, value: u64) {
        let (card, consumed) = (self.0, (value >> 32) as u32);
        let before = card.acknowledged.replace(consumed);
        assert!((before..=card.produced.get()).contains(&consumed));
        (before..consumed).for_each(|at| card.check_dispensable((at % ENTRIES) as usize));
    }

    unsafe fn invalidate_cache(&self, start: NonNull<u8>, _length: usize) {
        let card = self.0;
        card.last_read.set(card.index_of(start));
        if card.polling.get() {
            card.mark_handled(card.last_read.get());
        }
    }

    /// A sweep has copied the entry that it read last to `start`, or this is a WQE.
    unsafe fn clean_cache(&self, start: NonNull<u8>, _length: usize) {
        let card = self.0;
        if !card
            .ring
            .as_ptr_range()
            .contains(&start.as_ptr().cast_const().cast())
        {
            return;
        }
        let (to, (cqe, note)) = (card.index_of(start), card.current());
        let copy = Cqe(card.ring[to].get());
        assert_eq!(copy.with_toggle(false).0, cqe.with_toggle(false).0);

        let (first, per_line) = (
            card.acknowledged.get(),
            card.cache_line.get().div_ceil(SIZE) as u32,
        );
        let position = first + (to as u32).wrapping_sub(first) % ENTRIES;
        let line = position - position % per_line;
        assert!(
            first <= line && line + per_line <= card.produced.get(),
            "the CPU wrote in a cache line that the card may be writing"
        );
        card.check_dispensable(to);
        card.notes[to].set(note);
        card.mark_handled(card.last_read.get());
    }
}
