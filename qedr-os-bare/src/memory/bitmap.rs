//! Which units of a block of memory are taken.

use core::ops::Range;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const WORD_BITS: usize = u32::BITS as usize;

/// A bit for each unit. It takes no lock, so any CPU or interrupt handler may use it.
pub(super) struct Bitmap<'m> {
    words: &'m [AtomicU32],
    len: usize,
}

const fn bit(unit: usize) -> u32 {
    1 << (unit % WORD_BITS)
}

impl<'m> Bitmap<'m> {
    pub(super) const fn words(units: usize) -> usize {
        units.div_ceil(WORD_BITS)
    }

    /// `words` are zero, and at least as many as [`words`](Self::words) asks.
    pub(super) const fn new(words: &'m [AtomicU32], len: usize) -> Self {
        Self { words, len }
    }

    pub(super) const fn len(&self) -> usize {
        self.len
    }

    pub(super) fn taken(&self) -> usize {
        let counts = self
            .words
            .iter()
            .map(|word| word.load(Relaxed).count_ones() as usize);
        counts.fold(0, usize::wrapping_add)
    }

    /// Takes the lowest `count` free units that follow one another, and returns the first.
    pub(super) fn take(&self, count: usize) -> Option<usize> {
        let mut start = 0;
        loop {
            start = self.first_free(start)?;
            let end = start.checked_add(count).filter(|&end| end <= self.len)?;
            let Some(obstacle) = (start..end).find(|&unit| !self.claim(unit)) else {
                return Some(start);
            };
            self.release(start..obstacle);
            start = obstacle.wrapping_add(1);
        }
    }

    pub(super) fn release(&self, units: Range<usize>) {
        for unit in units {
            if let Some(word) = self.words.get(unit / WORD_BITS) {
                word.fetch_and(!bit(unit), Release);
            }
        }
    }

    fn claim(&self, unit: usize) -> bool {
        let word = self.words.get(unit / WORD_BITS);
        word.is_some_and(|word| word.fetch_or(bit(unit), Acquire) & bit(unit) == 0)
    }

    fn first_free(&self, mut unit: usize) -> Option<usize> {
        loop {
            let free = !self.words.get(unit / WORD_BITS)?.load(Relaxed) >> (unit % WORD_BITS);
            if free != 0 {
                return unit.checked_add(free.trailing_zeros() as usize);
            }
            unit = (unit | (WORD_BITS - 1)).checked_add(1)?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_the_lowest_run_that_fits() {
        let words = [const { AtomicU32::new(0) }; 3];
        let bitmap = Bitmap::new(&words, 70);
        assert_eq!(bitmap.take(40), Some(0));
        bitmap.release(3..5);
        bitmap.release(30..35);
        assert_eq!(bitmap.take(4), Some(30));
        assert_eq!(bitmap.take(2), Some(3));
        assert_eq!(bitmap.take(31), None);
        assert_eq!(bitmap.taken(), 39);
        assert_eq!(bitmap.take(30), Some(40));
        assert_eq!(bitmap.take(1), Some(34));
        assert_eq!(bitmap.take(1), None);
    }

    #[test]
    fn threads_never_share_a_unit() {
        extern crate std;
        let (words, owners) = (
            [const { AtomicU32::new(0) }; 2],
            [const { AtomicU32::new(0) }; 40],
        );
        let bitmap = Bitmap::new(&words, owners.len());
        let churn = |count: usize| {
            for start in (0..20_000).filter_map(|_| bitmap.take(count)) {
                let run = &owners[start..start + count];
                assert!(run.iter().all(|owners| owners.fetch_add(1, Relaxed) == 0));
                run.iter().for_each(|owners| owners.store(0, Relaxed));
                bitmap.release(start..start + count);
            }
        };
        std::thread::scope(|scope| {
            [1, 7, 19]
                .map(|count| scope.spawn(move || churn(count)))
                .len()
        });
        assert_eq!(bitmap.taken(), 0);
    }
}
