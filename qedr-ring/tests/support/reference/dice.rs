//! Choices drawn from a string of bytes, so that a fuzzer and a seed serve alike.

use qedr_ring::{Remote, Sge};

use crate::wire::{Kind, Work};

/// Once the bytes run out, every choice is the first.
pub struct Dice<'a>(pub &'a [u8]);

impl Dice<'_> {
    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    /// `bound` is from 1 to 256.
    pub fn below(&mut self, bound: usize) -> usize {
        usize::from(self.byte()) % bound
    }

    /// True about once in `times`, and never once the bytes have run out.
    pub fn once_in(&mut self, times: usize) -> bool {
        self.below(times) == times - 1
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// One byte spread over a word, so that input goes on choices and not on contents.
    pub fn word(&mut self) -> u64 {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        (u64::from(self.byte()) + 1).wrapping_mul(GOLDEN_RATIO)
    }

    /// Up to five SGEs, a few of them with lengths or keys that some queues refuse.
    pub fn sges(&mut self) -> Vec<Sge> {
        let count = self.pick(&[1, 1, 1, 0, 2, 3, 4, 4, 4, 5]);
        let (length_shift, key_shift) = if self.once_in(16) { (1, 5) } else { (19, 6) };
        (0..count)
            .map(|_| self.word())
            .map(|word| Sge {
                address: word,
                length: word as u32 >> length_shift,
                key: (word >> 32) as u32 >> key_shift,
            })
            .collect()
    }

    /// A send queue's request, which may be invalid.
    pub fn work(&mut self) -> Work {
        let (word, flags) = (self.word(), self.byte());
        let flag = |bit: u8| flags >> bit & 1 == 1;
        Work {
            id: 0,
            kind: self.pick(&Kind::ALL),
            value: word as u32,
            remote: Remote {
                address: word,
                key: (word >> 16) as u32,
            },
            compare: !word,
            swap_or_add: word.rotate_left(8),
            sges: if flag(0) { Vec::new() } else { self.sges() },
            inline: flag(0).then(|| {
                let length = self.below(256) + self.below(4);
                (0..length)
                    .map(|i| (word as u8).wrapping_add(i as u8))
                    .collect()
            }),
            signaled: flag(1),
            fenced: flag(2),
            solicited: flag(3),
            srq: if flag(4) { word as u32 >> 8 } else { 0 },
        }
    }
}
