//! Which QPs the card serves, when, and how much each may send.
//!
//! The network has no flow control, and a peer drops what it cannot store. So however many QPs lead
//! to one peer, they have one send window between them, and stand in line for room in it.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;
use core::mem;
use core::net::IpAddr;

use crate::QpId;

/// However many QPs are busy, one whose turn it is may have this many packets in flight.
const MIN_SHARE: u32 = 2;
/// After this many nanoseconds an unanswered packet takes up no room, and a peer that has answered
/// nothing has no window. Otherwise QPs whose other ends have gone would hold up the rest, and
/// thousands would use up their retries one after another.
const PATIENCE: u64 = 500_000_000;

/// What a QP may send in one turn, and what it made of that.
pub(crate) struct Allowance {
    /// How many of its own packets may await an answer.
    pub share: u32,
    /// How many more packets the peer's window takes.
    pub room: u32,
    /// How much room it has used.
    pub used: u32,
    /// Whether it stopped for lack of room.
    pub wants_room: bool,
}

/// What the schedule needs to know of a connected QP.
#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub peer: IpAddr,
    /// The packets that await an answer, and the read responses that are awaited.
    pub in_flight: u32,
    pub has_requests: bool,
    pub deadline: Option<u64>,
}

/// A QP's place in the schedule.
#[derive(Clone, Copy, Default)]
struct Standing {
    is_ready: bool,
    is_busy: bool,
    is_in_line: bool,
    deadline: Option<u64>,
    /// How many packets it had in flight after its last turn.
    in_flight: u32,
    /// The room that it takes up in its peer's window, and until when.
    claim: u32,
    claim_end: u64,
}

/// The send window towards one peer.
#[derive(Default)]
struct Window {
    claimed: u32,
    line: VecDeque<QpId>,
    /// When the peer counts as gone, unless it answers first.
    silence_end: Option<u64>,
}

impl Window {
    fn room(&self, size: u32, now: u64) -> u32 {
        match self.silence_end {
            Some(end) if end <= now => u32::MAX,
            _ => size.saturating_sub(self.claimed),
        }
    }

    fn is_idle(&self) -> bool {
        self.claimed == 0 && self.line.is_empty()
    }

    fn set_claim(&mut self, standing: &mut Standing, claim: u32) {
        self.claimed = self.claimed - mem::replace(&mut standing.claim, claim) + claim;
    }
}

/// A step looks at no QPs but those that this names.
pub(crate) struct Schedule {
    window_size: u32,
    /// By the QP's slot.
    standings: Vec<Standing>,
    ready: VecDeque<QpId>,
    /// Ready for the next step, having had their due in this one.
    deferred: Vec<QpId>,
    timers: BTreeSet<(u64, QpId)>,
    windows: BTreeMap<IpAddr, Window>,
    /// The number of QPs with unfinished requests.
    busy: u32,
    /// The time of the step, and each QP's share of a window in it.
    now: u64,
    share: u32,
}

impl Schedule {
    pub fn new(window_size: u16) -> Self {
        Self {
            window_size: MIN_SHARE.max(window_size.into()),
            standings: Vec::new(),
            ready: VecDeque::new(),
            deferred: Vec::new(),
            timers: BTreeSet::new(),
            windows: BTreeMap::new(),
            busy: 0,
            now: 0,
            share: MIN_SHARE,
        }
    }

    /// Makes room for a new QP.
    pub fn add(&mut self, id: QpId) {
        let len = self.standings.len().max(usize::from(id.slot()) + 1);
        self.standings.resize(len, Standing::default());
    }

    fn standing(&mut self, id: QpId) -> &mut Standing {
        &mut self.standings[usize::from(id.slot())]
    }

    #[inline]
    pub fn wake(&mut self, id: QpId) {
        if !mem::replace(&mut self.standing(id).is_ready, true) {
            self.ready.push_back(id);
        }
    }

    /// Wakes a QP for the step after this one.
    pub fn defer(&mut self, id: QpId) {
        if !mem::replace(&mut self.standing(id).is_ready, true) {
            self.deferred.push(id);
        }
    }

    /// When a QP next needs serving. Zero is now.
    pub fn next_deadline(&self) -> Option<u64> {
        let timer = || self.timers.first().map(|&(deadline, _)| deadline);
        self.ready.front().map(|_| 0).or_else(timer)
    }

    /// Wakes the QPs whose time has come, and divides the window.
    #[inline]
    pub fn begin_step(&mut self, now: u64) {
        while let Some(&(_, id)) = self.timers.first().filter(|timer| timer.0 <= now) {
            self.set_deadline(id, None);
            self.wake(id);
        }
        let sharers = self.busy.max(self.ready.len() as u32).max(1);
        (self.now, self.share) = (now, (self.window_size / sharers).max(MIN_SHARE));
    }

    /// The next QP to serve. `None` ends the step.
    #[inline]
    pub fn next_ready(&mut self) -> Option<QpId> {
        let Some(id) = self.ready.pop_front() else {
            self.ready.extend(self.deferred.drain(..));
            return None;
        };
        self.standing(id).is_ready = false;
        Some(id)
    }

    /// Gives a QP its turn: `serve` sends what the allowance lets it, and returns the new load.
    #[inline]
    pub fn turn(&mut self, id: QpId, load: Load, serve: impl FnOnce(&mut Allowance) -> Load) {
        let standing = &mut self.standings[usize::from(id.slot())];
        let window = self.windows.entry(load.peer).or_default();
        if load.in_flight < standing.in_flight {
            window.silence_end = None;
        }
        let is_live = self.now < standing.claim_end;
        let kept = if is_live { standing.claim } else { 0 };
        window.set_claim(standing, kept.min(load.in_flight));

        let is_first = window.line.front().is_none_or(|&first| first == id);
        let free = |window: &Window| window.room(self.window_size, self.now);
        let mut allowance = Allowance {
            share: self.share,
            room: if is_first { free(window) } else { 0 },
            used: 0,
            wants_room: false,
        };
        let load = serve(&mut allowance);

        window.set_claim(
            standing,
            load.in_flight.min(standing.claim + allowance.used),
        );
        if allowance.used != 0 {
            standing.claim_end = self.now.saturating_add(PATIENCE);
            window.silence_end.get_or_insert(standing.claim_end);
        }
        standing.in_flight = load.in_flight;
        // The first in line keeps its place until the packet that it waits to send fits.
        if is_first && standing.is_in_line && (allowance.used != 0 || !allowance.wants_room) {
            window.line.pop_front();
            standing.is_in_line = false;
        }
        if allowance.wants_room && !mem::replace(&mut standing.is_in_line, true) {
            window.line.push_back(id);
        }
        if window.is_idle() {
            window.silence_end = None;
        }
        let declined = |first| if first == id { allowance.room } else { 0 };
        let first = window.line.front().copied();
        let next = first.filter(|&first| free(window) > declined(first));

        let claim_end = (standing.claim != 0).then_some(standing.claim_end);
        self.set_deadline(id, load.deadline.into_iter().chain(claim_end).min());
        self.set_busy(id, load.has_requests);
        if let Some(next) = next {
            self.wake(next);
        }
    }

    /// Forgets a QP that no longer sends to `peer`.
    pub fn withdraw(&mut self, id: QpId, peer: IpAddr) {
        self.set_deadline(id, None);
        self.set_busy(id, false);
        let standing = &mut self.standings[usize::from(id.slot())];
        let Some(window) = self.windows.get_mut(&peer) else {
            return;
        };
        window.set_claim(standing, 0);
        standing.in_flight = 0;
        if mem::take(&mut standing.is_in_line) {
            window.line.retain(|&other| other != id);
        }
        if let Some(&first) = window.line.front() {
            self.wake(first);
        } else if window.is_idle() {
            self.windows.remove(&peer);
        }
    }

    #[inline]
    fn set_deadline(&mut self, id: QpId, deadline: Option<u64>) {
        let filed = mem::replace(&mut self.standing(id).deadline, deadline);
        if filed != deadline {
            if let Some(filed) = filed {
                self.timers.remove(&(filed, id));
            }
            self.timers.extend(deadline.map(|deadline| (deadline, id)));
        }
    }

    #[inline]
    fn set_busy(&mut self, id: QpId, is_busy: bool) {
        self.busy += u32::from(is_busy);
        self.busy -= u32::from(mem::replace(&mut self.standing(id).is_busy, is_busy));
    }
}
