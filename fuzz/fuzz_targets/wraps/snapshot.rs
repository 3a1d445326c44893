//! Reaching the wraps takes a million calls, so it is done once. Each run then starts from a copy
//! of the bytes, put back at the same address, which keeps every input reproducible.

use std::mem::MaybeUninit;

use crate::card::Card;
use crate::queues::{Queues, Shadows};

/// From the lowest bit up, a snapshot's index has the toggle, the distance to the ring's end, from
/// one to four entries, and whether CQEs are waiting.
pub const COUNT: usize = 16;

/// All that a run changes and the next one reads. Nothing in it owns any other memory.
struct Machine {
    card: Card,
    shadows: Shadows,
    queues: Queues,
}

pub struct Snapshots {
    live: *mut Machine,
    saved: Vec<Box<MaybeUninit<Machine>>>,
}

impl Snapshots {
    pub fn take() -> Self {
        const { assert!(!std::mem::needs_drop::<Machine>()) };
        let live = Box::leak(Box::<Machine>::new_uninit()).as_mut_ptr();
        // SAFETY: the machine is never freed, and each field is written before it is used.
        // Only `queues` uses the shadows.
        unsafe {
            (&raw mut (*live).card).write(Card::new());
            (&raw mut (*live).shadows).write_bytes(0, 1);
            (&raw mut (*live).queues).write(Queues::new(&(*live).card, &raw mut (*live).shadows));
            (*live).queues.approach_counter_wraps();
        }
        let mut snapshots = Self {
            live,
            saved: Vec::new(),
        };
        for index in 0..COUNT / 2 {
            // SAFETY: the machine is whole, and nothing else borrows it.
            unsafe { (*live).queues.approach_next_ring_end(index as u32 / 2 + 1) };
            snapshots.save();
        }
        for index in 0..COUNT / 2 {
            snapshots.restore(index).write_backlog();
            snapshots.save();
        }
        snapshots
    }

    fn save(&mut self) {
        let mut copy = Box::<Machine>::new_uninit();
        // SAFETY: the machine is whole, and the copy is only ever copied back.
        unsafe { copy.as_mut_ptr().copy_from_nonoverlapping(self.live, 1) };
        self.saved.push(copy);
    }

    pub fn restore(&mut self, index: usize) -> &mut Queues {
        // SAFETY: the last run's borrow has ended, and the copy's pointers are right at this address.
        unsafe {
            self.live
                .copy_from_nonoverlapping(self.saved[index].as_ptr(), 1);
            &mut (*self.live).queues
        }
    }
}
