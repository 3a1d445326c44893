//! The ring of a completion queue, and what the card is told about it.
//!
//! # Room
//!
//! An entry stays taken, for the card, until a doorbell gives it back. But a request's
//! place in its queue is free as soon as it is polled, and the request that takes
//! that place needs an entry too. So the entries that are consumed and still owed to
//! the card must never outnumber the *spare* ones, which no request can need. Where
//! none is spare, the doorbell comes before the place is freed.

use qedr_hsi::limits::CQE_SIZE;
use qedr_hsi::{ArmFlags, Cqe};

use crate::dma::{CqeCursor, CqeRing, WrittenCqe};
use crate::doorbell::CqBell;
use crate::{Arm, Doorbell, Hal, SetupError};

const UNARMED: ArmFlags = ArmFlags::new();
const ARMED_FOR_ANY: ArmFlags = UNARMED.with_any(true);
const ARMED_FOR_SOLICITED: ArmFlags = UNARMED.with_solicited(true);

pub(super) struct Reader<H: Hal> {
    bell: CqBell<H>,
    ring: CqeRing<H::Pages>,
    /// The next entry to read, which is always inside the ring.
    cursor: CqeCursor,
    /// The entry after which the ring wraps or a doorbell is due, whichever comes
    /// first, so that consuming an entry takes one comparison. It is not behind the cursor.
    pause_at: u32,
    /// The position of this lap's first entry. Positions count all that were ever consumed.
    lap_start: u64,
    /// The index at the last doorbell, which is below zero if that was on an earlier lap.
    acknowledged: u32,
    spare: u32,
    /// The spare entries that may stay owed between polls, while more are waiting.
    slack: u32,
    /// Whether a poll that runs out of spare entries rings before it goes on.
    pub(super) rings_early: bool,
    armed: ArmFlags,
    /// Whether an arm outlasts a narrower one, and the event of an older one.
    pub(super) keeps_arms: bool,
    /// The position of the first entry that was written after the last arm.
    armed_at: u64,
    /// Events of earlier arms that may be unread, while armed for solicited completions.
    older_events: u8,
    /// Every entry before this position is known to have been written.
    written: u64,
}

impl<H: Hal> Reader<H> {
    pub(super) fn new(hal: H, pages: H::Pages, doorbell: Doorbell) -> Result<Self, SetupError> {
        Ok(Self {
            bell: CqBell::new(hal, doorbell)?,
            ring: CqeRing::new(pages)?,
            cursor: CqeCursor::START,
            pause_at: 0,
            lap_start: 0,
            acknowledged: 0,
            spare: 0,
            slack: 0,
            rings_early: true,
            armed: UNARMED,
            keeps_arms: true,
            armed_at: 0,
            older_events: 0,
            written: 0,
        })
    }

    /// The card keeps one entry of the ring empty.
    #[inline]
    pub(super) fn capacity(&self) -> u32 {
        // Ref: qelr `qelr_cq_entries`, and qedr `qedr_align_cq_entries`.
        self.ring.len().wrapping_sub(1)
    }

    pub(super) fn slack(&self) -> u32 {
        self.slack
    }

    /// Sets `slack` entries aside, for queues that hold `requests` in all.
    pub(super) fn budget(&mut self, slack: u32, requests: u32) {
        let requests = if self.rings_early { requests } else { 0 };
        self.slack = slack;
        self.spare = self.capacity().saturating_sub(requests).max(slack);
        self.pause();
    }

    #[inline]
    pub(super) fn position(&self) -> u64 {
        self.lap_start.wrapping_add(self.cursor.index.into())
    }

    #[inline]
    fn owed(&self) -> u32 {
        self.cursor.index.wrapping_sub(self.acknowledged)
    }

    /// The address of the next entry, and the toggle that it is waiting for.
    #[inline]
    pub(super) fn next_entry(&self) -> (*mut u8, bool) {
        // SAFETY: the cursor is inside the ring.
        let entry = unsafe { self.ring.entry(self.cursor) };
        (entry.as_ptr(), self.cursor.toggle)
    }

    #[inline]
    pub(super) fn peek(&self) -> Option<WrittenCqe> {
        // SAFETY: the cursor is inside the ring.
        unsafe { self.ring.read(self.bell.hal(), self.cursor) }
    }

    /// Whether the ring wraps, or a doorbell is due, once the next entry is consumed.
    #[inline]
    pub(super) fn pauses_at_next(&self) -> bool {
        self.cursor.index >= self.pause_at
    }

    /// Moves past the next entry. Unless the caller knows of no pause there, it must wrap.
    #[inline]
    pub(super) fn step(&mut self) {
        self.cursor.index = self.cursor.index.wrapping_add(1);
    }

    /// Moves past the next entry, and leaves the doorbell to the caller.
    pub(super) fn advance(&mut self) {
        self.step();
        self.wrap();
        self.pause_after(0);
    }

    /// Moves past the next entry. Only after this may its last request be freed.
    #[inline]
    pub(super) fn consume(&mut self) {
        let pauses = self.pauses_at_next();
        self.step();
        if pauses {
            core::hint::cold_path();
            self.pause();
        }
    }

    /// Wraps and rings as needed, and works out when that will next be. A copy for each
    /// kind of CQE spares the poll loop a call, but bare metal would rather have the space.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    #[cfg_attr(target_os = "none", inline(never))]
    fn pause(&mut self) {
        self.wrap();
        match self.spare.checked_sub(self.owed()) {
            Some(left) => self.pause_after(left),
            None => self.ring_doorbell(),
        }
    }

    #[inline]
    fn wrap(&mut self) {
        if self.cursor.index >= self.ring.len() {
            self.lap_start = self.position();
            self.acknowledged = self.acknowledged.wrapping_sub(self.cursor.index);
            self.cursor = CqeCursor {
                index: 0,
                toggle: !self.cursor.toggle,
            };
        }
    }

    /// Lets `entries` be consumed with no pause, short of the ring's end.
    #[inline]
    fn pause_after(&mut self, entries: u32) {
        self.pause_at = self.cursor.index.wrapping_add(entries).min(self.capacity());
    }

    /// Rings the doorbell, unless nothing is owed or it can wait for a later poll.
    #[inline]
    pub(super) fn acknowledge(&mut self) {
        let owed = self.owed();
        // SAFETY: the cursor is inside the ring.
        let more_waiting = || unsafe { self.ring.is_written(self.bell.hal(), self.cursor) };
        if owed > self.slack || (owed != 0 && !more_waiting()) {
            self.ring_doorbell();
        }
        debug_assert!(self.owed() <= self.slack && self.slack <= self.spare);
    }

    #[inline]
    pub(super) fn ring_doorbell(&mut self) {
        self.acknowledged = self.cursor.index;
        self.pause_after(self.spare);
        // The arm is repeated until its event. Ref: qelr `qelr_poll_cq` and `qelr_cq_event`.
        self.bell.ring(self.position() as u32, self.armed);
    }

    pub(super) fn arm(&mut self, on: Arm) {
        let (before, was_armed_at) = (self.armed, self.armed_at);
        if before != ARMED_FOR_ANY || !self.keeps_arms {
            self.armed = match on {
                Arm::Any => ARMED_FOR_ANY,
                Arm::Solicited => ARMED_FOR_SOLICITED,
            };
        }
        self.ring_doorbell();
        self.armed_at = self.end();
        // A CQE does not say whether it was solicited, so there its position is not enough.
        let answered = u8::from(self.armed_at > was_armed_at);
        self.older_events = match (before, self.armed) {
            (ARMED_FOR_SOLICITED, ARMED_FOR_SOLICITED) => {
                self.older_events.saturating_add(answered)
            }
            _ => 0,
        };
    }

    /// An event with no CQE behind it since the last arm answers an earlier one.
    pub(super) fn event_arrived(&mut self) {
        if !self.keeps_arms {
            self.disarm();
        } else if let Some(left) = self.older_events.checked_sub(1) {
            self.older_events = left;
        } else if self.armed != UNARMED && self.end() > self.armed_at {
            self.disarm();
        }
    }

    pub(super) fn armed(&self) -> Option<Arm> {
        match self.armed {
            ARMED_FOR_ANY => Some(Arm::Any),
            ARMED_FOR_SOLICITED => Some(Arm::Solicited),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn disarm(&mut self) {
        self.armed = UNARMED;
    }

    /// The position after the last entry that the card has written.
    pub(super) fn end(&mut self) -> u64 {
        self.position().wrapping_add(self.waiting().into())
    }

    /// Counts the entries that wait. Each is looked at once, however often this is asked.
    pub(super) fn waiting(&mut self) -> u32 {
        let mut count = self.written.saturating_sub(self.position()) as u32;
        while self.waiting_at(count).is_some() {
            count = count.wrapping_add(1);
        }
        self.written = self.position().wrapping_add(count.into());
        count
    }

    /// The entry that is `offset` behind the next, if the card has written it.
    pub(super) fn waiting_at(&self, offset: u32) -> Option<Cqe> {
        let cursor = self.ring.ahead(self.cursor, offset)?;
        // SAFETY: `ahead` stays inside the ring.
        unsafe { self.ring.read(self.bell.hal(), cursor) }.map(WrittenCqe::whole)
    }

    /// How far into its cache line the entry at `offset` lies, in entries.
    pub(super) fn place_in_line(&self, offset: u32) -> u32 {
        let per_line = (self.bell.hal().cache_line_size() / CQE_SIZE) as u32;
        let position = (self.position() as u32).wrapping_add(offset);
        position.checked_rem(per_line).unwrap_or(0)
    }

    /// Replaces an entry that waits. Every entry in its cache line must be waiting too.
    pub(super) fn overwrite(&mut self, offset: u32, cqe: Cqe) {
        debug_assert!(self.position().wrapping_add(offset.into()) < self.written);
        if let Some(cursor) = self.ring.ahead(self.cursor, offset) {
            // SAFETY: `ahead` stays inside the ring.
            unsafe { self.ring.write(self.bell.hal(), cursor, cqe) };
        }
    }
}
