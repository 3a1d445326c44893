//! The low byte of a key, which tells it from earlier keys of the same slot.
//!
//! Each slot counts for itself, and the count outlives the slot's regions. So a stale
//! key comes back only after the 255 others, whichever regions have had the slot.

use core::iter::successors;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicPtr, AtomicU8};

use crate::{Arena, MemoryError};

/// So that a block fills 256 bytes.
const SLOTS_PER_BLOCK: u32 = 240;

/// The generation of a slot's latest key. Only the slot's owner uses it, and the
/// control plane orders one owner after another.
#[derive(Default)]
pub(crate) struct Generation(AtomicU8);

impl Generation {
    pub(crate) fn get(&self) -> u8 {
        self.0.load(Relaxed)
    }

    pub(crate) fn set(&self, generation: u8) {
        self.0.store(generation, Relaxed);
    }
}

/// A block of generations, and a list of further blocks in the arena. The card has
/// too many slots for one table, and core drivers give out the lowest first.
pub(crate) struct Generations {
    number: u32,
    slots: [Generation; SLOTS_PER_BLOCK as usize],
    next: AtomicPtr<Self>,
}

impl Generations {
    /// The block of the lowest slots.
    pub(crate) fn new() -> Self {
        Self {
            number: 0,
            slots: [const { Generation(AtomicU8::new(0)) }; _],
            next: AtomicPtr::new(null_mut()),
        }
    }

    /// The generation of the slot `tid`. If its block is new, it comes from `arena`.
    pub(crate) fn of(&self, tid: u32, arena: &Arena<'_>) -> Result<&Generation, MemoryError> {
        let number = tid / SLOTS_PER_BLOCK;
        loop {
            let head = self.next.load(Acquire);
            // SAFETY: a block in the list is initialised, and stays until `free`.
            let mut blocks = successors(Some(self), |block| unsafe {
                block.next.load(Acquire).as_ref()
            });
            let block = blocks.find(|block| block.number == number);
            if let Some(slot) =
                block.and_then(|block| block.slots.get((tid % SLOTS_PER_BLOCK) as usize))
            {
                return Ok(slot);
            }
            let block = arena.place(1, || Self {
                number,
                next: AtomicPtr::new(head),
                ..Self::new()
            })?;
            // This fails if another CPU has added a block, which may be the same one.
            let address = block.as_non_null().cast().as_ptr();
            if self
                .next
                .compare_exchange(head, address, AcqRel, Acquire)
                .is_ok()
            {
                block.leak();
            }
        }
    }

    /// Gives the further blocks back.
    ///
    /// # Safety
    ///
    /// They came from `arena`.
    pub(crate) unsafe fn free(self, arena: &Arena<'_>) {
        let mut next = self.next.into_inner();
        while let Some(block) = NonNull::new(next) {
            // SAFETY: the block was leaked by `of`, and nothing borrows the list any more.
            unsafe {
                next = block.as_ref().next.load(Relaxed);
                arena.reclaim(block);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use core::mem::MaybeUninit;

    use super::*;

    #[test]
    fn threads_that_add_blocks_agree_on_each_slot() {
        const BLOCKS: u32 = 200;
        let mut words = [MaybeUninit::uninit(); 8192];
        let (arena, generations) = (Arena::from_uninit(&mut words), Generations::new());
        let tids = |thread| (0..BLOCKS).map(move |block| block * SLOTS_PER_BLOCK + thread);
        let slot = |tid| generations.of(tid, &arena).unwrap();
        std::thread::scope(|scope| {
            for thread in 0..4 {
                scope.spawn(move || tids(thread).for_each(|tid| slot(tid).set(tid as u8)));
            }
        });
        assert!(
            (0..4)
                .flat_map(tids)
                .all(|tid| slot(tid).get() == tid as u8)
        );
        assert_eq!(arena.usage().bookkeeping, (BLOCKS as usize - 1) * 256);
        // SAFETY: there is only one arena.
        unsafe { generations.free(&arena) };
        assert_eq!(arena.usage().bookkeeping, 0);
    }
}
