//! Direct packet mode: pushing a request through the doorbell page.
//!
//! A burst is made from the WQE in the ring, so the two cannot differ, and the
//! builders need know nothing of it.

use core::mem::{self, MaybeUninit};

use qedr_hsi::limits::ROCE_MAX_INLINE;
use qedr_hsi::{
    DPM_FLUSH_INTERVAL, DpmHeader, DpmOpcode, DpmParameters, RemoteElement, WqeHeader, WqeType,
    doorbell_offset,
};
use zerocopy::little_endian::U64;
use zerocopy::transmute;

use super::SendDetail;
use crate::dma::Element;
use crate::doorbell::{QueueBell, check_offset};
use crate::work_queue::WorkQueue;
use crate::{Hal, SetupError};

const WORD: u32 = size_of::<u64>() as u32;
const RETH_SIZE: u32 = 16;
const IMMEDIATE_SIZE: u32 = 4;
/// Bytes in the longest burst: an enhanced write with an immediate value.
const MAX_BURST: u32 =
    (WORD + RETH_SIZE + IMMEDIATE_SIZE + ROCE_MAX_INLINE as u32).next_multiple_of(WORD);

/// The direct packet modes that a doorbell page offers.
///
/// All queues push through the start of the page. So it must be mapped
/// write-combining, or only one thread may post at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[must_use]
pub struct Dpm {
    /// Each mode takes messages shorter than its bound, so zero turns it off.
    legacy_bound: u32,
    enhanced_bound: u32,
    flush_interval: u32,
    always_acknowledge: bool,
    takes_lists: bool,
    pauses: bool,
}

impl Dpm {
    /// Plain doorbells only.
    pub const OFF: Self = Self {
        legacy_bound: 0,
        enhanced_bound: 0,
        flush_interval: DPM_FLUSH_INTERVAL,
        always_acknowledge: false,
        takes_lists: false,
        pauses: true,
    };

    /// Pushes the WQE of a request that is not inline, and has at most `limit` bytes.
    pub const fn with_legacy(self, limit: u32) -> Self {
        Self {
            legacy_bound: limit.saturating_add(1),
            ..self
        }
    }

    /// Pushes the packet of an inline RoCE request of at most `limit` bytes.
    ///
    /// Newer firmware wants every such packet to ask for an acknowledgement.
    /// Older firmware wants that only of signaled ones.
    pub const fn with_enhanced(self, limit: u32, always_acknowledge: bool) -> Self {
        Self {
            enhanced_bound: limit.saturating_add(1),
            always_acknowledge,
            ..self
        }
    }

    /// Flushes a burst after each `bytes`, and not after each 64.
    pub const fn with_flush_interval(self, bytes: u32) -> Self {
        Self {
            flush_interval: bytes,
            ..self
        }
    }

    /// Pushes the first request of a list too, and then rings for the rest, as the vendor's provider does.
    pub const fn with_lists(self) -> Self {
        Self {
            takes_lists: true,
            ..self
        }
    }

    /// Goes on pushing while the queue is draining or failed, as the vendor's provider does.
    pub const fn without_pause(self) -> Self {
        Self {
            pauses: false,
            ..self
        }
    }

    /// Whether every enhanced packet asks for an acknowledgement. The queue pair
    /// must then have been created in qed's EDPM mode, and otherwise must not.
    pub const fn always_acknowledges(&self) -> bool {
        self.enhanced_bound != 0 && self.always_acknowledge
    }

    pub(super) const fn without_enhanced(self) -> Self {
        Self {
            enhanced_bound: 0,
            ..self
        }
    }

    const fn is_on(&self) -> bool {
        self.legacy_bound | self.enhanced_bound != 0
    }

    /// The most requests that may be outstanding, new ones included, if one is to be pushed.
    pub(super) const fn most_outstanding(&self, is_running: bool) -> u32 {
        // A burst could reach the wire while the queue should be holding back.
        if !self.is_on() || (self.pauses && !is_running) {
            0
        } else if self.takes_lists {
            u32::MAX
        } else {
            1
        }
    }

    pub(super) fn check_window(&self, hal: &impl Hal) -> Result<(), SetupError> {
        if !self.is_on() {
            return Ok(());
        }
        check_offset(hal, doorbell_offset::DPM + MAX_BURST - WORD, WORD as usize)
    }

    /// Pushes the first of the requests from `first` on, if the queue was idle, and says whether that was all.
    #[cold]
    #[inline(never)]
    fn push_first<H: Hal>(&self, queue: &WorkQueue<'_, H, SendDetail>, first: u32) -> bool {
        let lone = Self {
            takes_lists: false,
            ..*self
        };
        // Ref: qelr `qelr_init_dpm_info`.
        queue.completed() == first
            && lone.push(queue, first)
            && queue.published() == first.wrapping_add(1)
    }

    /// Pushes the request numbered `count` if a mode suits it, and says whether that replaces the doorbell.
    #[inline]
    pub(super) fn push<H: Hal>(&self, queue: &WorkQueue<'_, H, SendDetail>, count: u32) -> bool {
        if self.takes_lists {
            return self.push_first(queue, count);
        }
        let slot = queue.slot(count);
        let inline = slot.detail.flags.inline();
        let bound = if inline {
            self.enhanced_bound
        } else {
            self.legacy_bound
        };
        if slot.detail.length >= bound || slot.detail.changes_key() {
            return false;
        }
        let mut aside = MaybeUninit::uninit();
        // SAFETY: `start` is where the chain put a WQE.
        let wqe = unsafe { queue.ring().wqe(slot.start, &mut aside) };
        let start = |parameters: DpmParameters| {
            BurstWriter::start(
                &queue.bell,
                count.wrapping_add(1),
                self.flush_interval,
                parameters,
            )
        };
        if inline {
            push_packet(wqe, self.always_acknowledge, start);
        } else {
            // Ref: qelr `qelr_ldpm_prepare_data`.
            let mut burst = start(DpmParameters::legacy(size_of_val(wqe) as u32));
            burst.put_all(wqe.as_flattened(), u64::from_le);
            burst.finish();
        }
        true
    }
}

#[inline]
fn push_packet<'a, H: Hal + 'a>(
    wqe: &[Element],
    always_acknowledge: bool,
    start: impl FnOnce(DpmParameters) -> BurstWriter<'a, H>,
) {
    let [header, remote, payload @ ..] = wqe else {
        return;
    };
    let (header, remote): (WqeHeader, RemoteElement) = (transmute!(*header), transmute!(*remote));
    let (length, flags) = (header.length.get(), header.control.flags);
    let (opcode, reth_size, immediate_size) = match header.control.kind {
        WqeType::SEND => (DpmOpcode::SEND_ONLY, 0, 0),
        WqeType::SEND_WITH_IMMEDIATE => (DpmOpcode::SEND_ONLY_WITH_IMMEDIATE, 0, IMMEDIATE_SIZE),
        WqeType::SEND_WITH_INVALIDATE => (DpmOpcode::SEND_ONLY_WITH_INVALIDATE, 0, IMMEDIATE_SIZE),
        WqeType::WRITE => (DpmOpcode::WRITE_ONLY, RETH_SIZE, 0),
        _ => (
            DpmOpcode::WRITE_ONLY_WITH_IMMEDIATE,
            RETH_SIZE,
            IMMEDIATE_SIZE,
        ),
    };
    let data_size = length.wrapping_add(immediate_size);
    // Ref: qelr `qelr_edpm_set_msg_data`.
    let acknowledge = always_acknowledge || flags.signaled();
    let mut burst = start(DpmParameters::enhanced(
        opcode,
        data_size.wrapping_add(reth_size),
        flags,
        acknowledge,
    ));
    if reth_size != 0 {
        burst.put(remote.address.get());
        burst.put(u64::from(remote.key.get()) << u32::BITS | u64::from(length));
    }
    // The ring has each 8 bytes reversed, so as a little-endian number the first is the highest.
    let payload = payload.as_flattened();
    let words = payload
        .get(..length.div_ceil(WORD) as usize)
        .unwrap_or(payload);
    if immediate_size == 0 {
        burst.put_all(words, u64::from_le);
    } else {
        // An immediate value pushes the payload along by half a word.
        let mut carried = u64::from(header.immediate_or_key.get());
        burst.put_all(words, |word| {
            let word = u64::from_le(word);
            mem::replace(&mut carried, word) << u32::BITS | word >> u32::BITS
        });
        if data_size.div_ceil(WORD) as usize > words.len() {
            burst.put(carried << u32::BITS);
        }
    }
    burst.finish();
}

/// Ascending 64-bit stores through the start of the doorbell page.
struct BurstWriter<'a, H> {
    hal: &'a H,
    offset: u32,
    flush_at: u32,
    flush_interval: u32,
}

impl<'a, H: Hal> BurstWriter<'a, H> {
    #[inline]
    fn start(
        bell: &'a QueueBell<H>,
        producer: u32,
        flush_interval: u32,
        parameters: DpmParameters,
    ) -> Self {
        let hal = bell.hal();
        hal.doorbell_start();
        // If the card drops the burst, a plain doorbell from the record makes up for it.
        bell.record(producer);
        let header: U64 = transmute!(DpmHeader {
            icid: bell.icid().into(),
            producer: (producer as u16).into(),
            parameters,
        });
        // SAFETY: the queue checked the window when it was made.
        unsafe { hal.store64(doorbell_offset::DPM, header.get()) };
        Self {
            hal,
            offset: WORD,
            flush_at: flush_interval,
            flush_interval,
        }
    }

    /// Stores a word of the body, highest byte first.
    #[inline]
    fn put(&mut self, word: u64) {
        // Ref: qelr `doorbell_dpm_qp`.
        if self.offset == self.flush_at {
            core::hint::cold_path();
            self.hal.doorbell_flush();
            self.flush_at = self.flush_at.wrapping_add(self.flush_interval);
        }
        debug_assert!(self.offset < MAX_BURST);
        // SAFETY: the queue checked a window of `MAX_BURST` bytes. A WQE that is
        // not inline has at most 6 elements, and an inline one at most 256 bytes.
        unsafe {
            self.hal.store64(
                doorbell_offset::DPM.wrapping_add(self.offset),
                word.swap_bytes(),
            )
        };
        self.offset = self.offset.wrapping_add(WORD);
    }

    #[inline]
    fn put_all(&mut self, words: &[u64], mut convert: impl FnMut(u64) -> u64) {
        for &word in words {
            self.put(convert(word));
        }
    }

    #[inline]
    fn finish(self) {
        self.hal.doorbell_flush();
    }
}
