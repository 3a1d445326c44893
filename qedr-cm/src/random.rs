//! Numbers that differ from one start to the next. They are not secrets.

use core::hash::Hasher;

/// SplitMix64. It is also the table's hash, keyed by its state.
#[derive(Clone, Copy)]
pub(crate) struct Random(pub(crate) u64);

impl Random {
    const GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

    pub(crate) fn draw(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(Self::GAMMA);
        self.finish()
    }
}

impl Hasher for Random {
    fn write(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.0 = (self.0.rotate_left(23) ^ u64::from(byte)).wrapping_mul(Self::GAMMA);
        }
    }

    fn finish(&self) -> u64 {
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }
}
