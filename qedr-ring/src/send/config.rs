//! The settings of a send queue.

use qedr_hsi::WqeType;

use crate::{Doorbell, Dpm, Protocol, SendShape, Simd};

/// The settings of a send queue. [`new`](Self::new) turns every option off.
#[derive(Debug)]
#[non_exhaustive]
pub struct SendConfig {
    /// The queue's size and protocol.
    pub shape: SendShape,
    /// Its doorbell.
    pub doorbell: Doorbell,
    /// Every request is signaled.
    pub signal_all: bool,
    /// The path from the card to host memory can carry atomics.
    pub atomics: bool,
    /// The queue pair is an XRC initiator.
    pub xrc: bool,
    /// The queue pair may run [`KeyRequest`](crate::KeyRequest)s.
    pub privileged: bool,
    /// The direct packet modes that the doorbell page offers.
    pub dpm: Dpm,
    /// The instructions that may be used to copy inline data.
    pub simd: Simd,
}

#[inline]
pub(super) const fn type_bit(kind: WqeType) -> u16 {
    1u16.wrapping_shl(kind.0 as u32)
}

/// Those that every queue supports.
pub(super) const BASIC_TYPES: u16 = type_bit(WqeType::SEND)
    | type_bit(WqeType::SEND_WITH_INVALIDATE)
    | type_bit(WqeType::WRITE)
    | type_bit(WqeType::READ);

impl SendConfig {
    /// A reliable connection's queue, with every option off.
    pub const fn new(shape: SendShape, doorbell: Doorbell) -> Self {
        Self {
            shape,
            doorbell,
            signal_all: false,
            atomics: false,
            xrc: false,
            privileged: false,
            dpm: Dpm::OFF,
            simd: Simd::NONE,
        }
    }

    fn is_roce(&self) -> bool {
        self.shape.protocol() == Protocol::Roce
    }

    pub(super) fn supported_types(&self) -> u16 {
        let pair =
            |on: bool, a: WqeType, b: WqeType| if on { type_bit(a) | type_bit(b) } else { 0 };
        BASIC_TYPES
            | pair(
                self.is_roce(),
                WqeType::SEND_WITH_IMMEDIATE,
                WqeType::WRITE_WITH_IMMEDIATE,
            )
            | pair(self.atomics, WqeType::COMPARE_SWAP, WqeType::FETCH_ADD)
            | pair(
                self.privileged,
                WqeType::LOCAL_INVALIDATE,
                WqeType::FAST_REGISTER,
            )
    }

    /// Enhanced DPM sends a RoCE packet, and its form for XRC is not known.
    pub(super) fn usable_dpm(&self) -> Dpm {
        if self.is_roce() && !self.xrc {
            self.dpm
        } else {
            self.dpm.without_enhanced()
        }
    }
}
