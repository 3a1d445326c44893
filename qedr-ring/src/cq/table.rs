//! The queues that a completion queue serves, and the seats that CQEs name them by.

use core::marker::PhantomData;
use core::num::NonZeroU32;

use qedr_hsi::{Cqe, CqeType};

use crate::{BadCqe, ReceiveCompleter, SendCompleter, SetupError, SrqCompleter, srq};

/// Names a queue's seat in a completion queue's table: an index, and a generation
/// that tells it from earlier users of the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
pub struct SeatId(NonZeroU32);

impl SeatId {
    pub(crate) const fn bits(self) -> u32 {
        self.0.get()
    }
}

#[inline]
const fn index_of(seat: u32) -> u16 {
    seat as u16
}

#[inline]
const fn generation_of(seat: u32) -> u16 {
    (seat >> u16::BITS) as u16
}

/// The value that the card puts in a queue pair's CQEs. It is made of seats, and
/// is never a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
pub struct QpHandle {
    send: Option<SeatId>,
    receive: Option<SeatId>,
}

impl QpHandle {
    /// The handle of a queue pair with these seats on its send and receive completion queues.
    pub const fn new(send: Option<SeatId>, receive: Option<SeatId>) -> Self {
        Self { send, receive }
    }

    /// The seat on the send completion queue.
    pub const fn send(self) -> Option<SeatId> {
        self.send
    }

    /// The seat on the receive completion queue.
    pub const fn receive(self) -> Option<SeatId> {
        self.receive
    }

    /// The value to give the card.
    pub fn to_bits(self) -> u64 {
        let bits = |seat: Option<SeatId>| u64::from(seat.map_or(0, SeatId::bits));
        bits(self.receive) << u32::BITS | bits(self.send)
    }
}

#[inline]
pub(super) const fn send_seat_of(handle: u64) -> u32 {
    handle as u32
}

#[inline]
pub(super) const fn receive_seat_of(handle: u64) -> u32 {
    (handle >> u32::BITS) as u32
}

/// The seat that a CQE names its queue by.
#[inline]
pub(super) fn seat_of(cqe: Cqe) -> u32 {
    match cqe.flags.kind() {
        CqeType::Requester => send_seat_of(cqe.qp_handle.get()),
        CqeType::Rq | CqeType::Srq => receive_seat_of(cqe.qp_handle.get()),
        CqeType::XrcSrq => srq::tag_of(cqe.responder().srq_id_echo.get()),
    }
}

/// Whether a CQE has been checked against its queue's history. One that has not finds no
/// queue that is muted, or for which a stale CQE may be waiting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Vetted {
    No,
    Yes,
}

/// A plain tag is quicker to test than one that is folded into a field.
#[repr(u8)]
pub(super) enum Role<'a> {
    Free {
        next_free: Option<u16>,
    },
    Reserved,
    Send(SendCompleter<'a>),
    Receive(ReceiveCompleter<'a>),
    /// The receiving side of a queue pair that uses a shared receive queue.
    SrqUser {
        srq: SeatId,
    },
    /// Basic queues are linked, so that a dead queue pair's CQE can be traced to one.
    Srq {
        next_basic: Option<u16>,
        completer: SrqCompleter<'a>,
    },
}

impl Role<'_> {
    /// The requests that the queue holds.
    fn requests(&self) -> u32 {
        match self {
            Self::Send(completer) => completer.depth(),
            Self::Receive(completer) => completer.depth(),
            Self::Srq { completer, .. } => completer.depth(),
            _ => 0,
        }
    }
}

/// One seat in a completion queue's [`Table`].
pub struct Entry<'a> {
    pub(super) role: Role<'a>,
    pub(super) handle: u64,
    /// The same once a poll has passed `valid_from`. Until then, and while it is
    /// muted, it has other indices, so that it matches no CQE that leads here.
    pub(super) current_handle: u64,
    /// CQEs before this position are from before a reset, or for an earlier user of the seat.
    pub(super) valid_from: u64,
    pub(super) qp_number: u32,
    generation: u16,
    /// Every generation has been used, so any seat may be an old one.
    generation_wrapped: bool,
    pub(super) was_reset: bool,
    pub(super) is_muted: bool,
}

impl Entry<'_> {
    /// A seat that was never used.
    pub const EMPTY: Self = Self {
        role: Role::Free { next_free: None },
        handle: 0,
        current_handle: 0,
        valid_from: 0,
        qp_number: 0,
        generation: 0,
        generation_wrapped: false,
        was_reset: false,
        is_muted: false,
    };

    pub(super) fn set_handle(&mut self, handle: u64) {
        self.handle = handle;
        self.current_handle = !handle;
    }

    /// Makes the CQEs before `position` stale.
    pub(super) fn start_at(&mut self, position: u64) {
        self.valid_from = position;
        self.set_handle(self.handle);
    }

    #[inline]
    fn has(&self, seat: u32) -> bool {
        self.generation == generation_of(seat) && !matches!(self.role, Role::Free { .. })
    }
}

/// Storage for the queues that a completion queue serves: an array, a slice, a
/// [`heapless::Vec`], or a type of your own.
///
/// Each send queue takes an entry, as does the receiving side of each queue
/// pair, and each shared receive queue. At most 65,536 entries are used.
pub trait Table<'a> {
    /// The entries. Those that were there before must keep their places.
    fn entries(&mut self) -> &mut [Entry<'a>];

    /// Adds [empty](Entry::EMPTY) entries at the end, if it can.
    fn grow(&mut self) {}
}

impl<'a> Table<'a> for &mut [Entry<'a>] {
    #[inline]
    fn entries(&mut self) -> &mut [Entry<'a>] {
        self
    }
}

impl<'a, const N: usize> Table<'a> for [Entry<'a>; N] {
    #[inline]
    fn entries(&mut self) -> &mut [Entry<'a>] {
        self
    }
}

/// It grows as queues come, up to its capacity.
impl<'a, const N: usize, L: heapless::LenType> Table<'a> for heapless::Vec<Entry<'a>, N, L> {
    #[inline]
    fn entries(&mut self) -> &mut [Entry<'a>] {
        self
    }

    fn grow(&mut self) {
        // A table that stays as it was is full.
        let _ = self.push(Entry::EMPTY);
    }
}

/// A [`Table`], with its lists. Reserving, finding and freeing take constant time.
pub(super) struct Registry<'a, T> {
    table: T,
    /// Entries from here on were never used.
    used: u32,
    first_free: Option<u16>,
    first_basic_srq: Option<u16>,
    /// The sum of [`Role::requests`].
    requests: u32,
    entries: PhantomData<Entry<'a>>,
}

impl<'a, T: Table<'a>> Registry<'a, T> {
    pub(super) fn new(mut table: T) -> Self {
        table.entries().fill_with(|| Entry::EMPTY);
        Self {
            table,
            used: 0,
            first_free: None,
            first_basic_srq: None,
            requests: 0,
            entries: PhantomData,
        }
    }

    #[inline]
    fn at(&mut self, index: u16) -> Option<&mut Entry<'a>> {
        self.table.entries().get_mut(usize::from(index))
    }

    /// The entry in use that has `seat`.
    #[inline]
    pub(super) fn find(&mut self, seat: u32) -> Option<&mut Entry<'a>> {
        self.at(index_of(seat)).filter(|entry| entry.has(seat))
    }

    /// The shared receive queue that has `seat`.
    #[inline]
    pub(super) fn find_srq(&mut self, seat: u32, vetted: Vetted) -> Option<&mut SrqCompleter<'a>> {
        match self.at(index_of(seat))? {
            Entry {
                role: Role::Srq { completer, .. },
                generation,
                is_muted,
                ..
            } if *generation == generation_of(seat) && (vetted == Vetted::Yes || !*is_muted) => {
                Some(completer)
            }
            _ => None,
        }
    }

    /// The entry that a CQE names, with one half of its `handle` as `seat`.
    /// The whole handle must match, generations and all.
    #[inline]
    pub(super) fn find_qp(
        &mut self,
        seat: u32,
        handle: u64,
        vetted: Vetted,
    ) -> Result<&mut Entry<'a>, BadCqe> {
        self.at(index_of(seat))
            .filter(|entry| vetted == Vetted::Yes || entry.current_handle == handle)
            .ok_or(BadCqe::UnknownQueue)
    }

    /// The queue pair's entry that has both the seat and the handle of `cqe`.
    pub(super) fn owner_of(&mut self, cqe: Cqe) -> Option<&mut Entry<'a>> {
        self.find(seat_of(cqe))
            .filter(|entry| entry.handle == cqe.qp_handle.get())
    }

    /// The requests that all the queues hold.
    pub(super) fn requests(&self) -> u32 {
        self.requests
    }

    /// Keeps a CQE for `seat` stale, if it is, as it moves `distance` back from `position`.
    pub(super) fn note_move(&mut self, seat: u32, position: u64, distance: u32) {
        if let Some(entry) = self.at(index_of(seat))
            && position < entry.valid_from
        {
            let moved = position.wrapping_add(distance.into());
            entry.valid_from = entry.valid_from.max(moved.wrapping_add(1));
        }
    }

    /// Whether `seat` was given out, and has been freed since the CQE at `position` was written.
    pub(super) fn was_freed(&mut self, seat: u32, position: u64) -> bool {
        self.at(index_of(seat)).is_some_and(|entry| {
            let given_out = entry.generation_wrapped || generation_of(seat) <= entry.generation;
            let came_round = entry.generation_wrapped && position < entry.valid_from;
            generation_of(seat) != 0 && given_out && (came_round || !entry.has(seat))
        })
    }

    pub(super) fn reserve(&mut self) -> Option<SeatId> {
        let index = self.first_free.or_else(|| self.take_unused())?;
        let entry = self.at(index)?;
        let Role::Free { next_free } = entry.role else {
            return None;
        };
        let (generation, wrapped) = entry.generation.overflowing_add(1);
        *entry = Entry {
            role: Role::Reserved,
            generation: generation.max(1),
            generation_wrapped: entry.generation_wrapped || wrapped,
            valid_from: entry.valid_from,
            ..Entry::EMPTY
        };
        let seat = u32::from(entry.generation) << u16::BITS | u32::from(index);
        self.first_free = next_free;
        NonZeroU32::new(seat).map(SeatId)
    }

    /// The entry of `seat`, if that is the first of its index since the generations ran out.
    pub(super) fn starting_over(&mut self, seat: SeatId) -> Option<&mut Entry<'a>> {
        self.find(seat.bits())
            .filter(|entry| entry.generation_wrapped && entry.generation == 1)
    }

    fn take_unused(&mut self) -> Option<u16> {
        let index = u16::try_from(self.used).ok()?;
        if self.at(index).is_none() {
            self.table.grow();
            self.at(index)?;
        }
        self.used = self.used.wrapping_add(1);
        Some(index)
    }

    /// Gives a reserved entry its role.
    pub(super) fn fill(
        &mut self,
        seat: SeatId,
        role: Role<'a>,
    ) -> Result<&mut Entry<'a>, SetupError> {
        let entry = self
            .table
            .entries()
            .get_mut(usize::from(index_of(seat.bits())));
        let entry = entry
            .filter(|entry| entry.has(seat.bits()) && matches!(entry.role, Role::Reserved))
            .ok_or(SetupError::WrongKey)?;
        self.requests = self.requests.wrapping_add(role.requests());
        entry.role = role;
        Ok(entry)
    }

    pub(super) fn fill_srq(
        &mut self,
        seat: SeatId,
        completer: SrqCompleter<'a>,
    ) -> Result<(), SetupError> {
        let is_basic = completer.xrc_number().is_none();
        self.fill(
            seat,
            Role::Srq {
                next_basic: self.first_basic_srq,
                completer,
            },
        )?;
        if is_basic {
            self.first_basic_srq = Some(index_of(seat.bits()));
        }
        Ok(())
    }

    pub(super) fn free(&mut self, seat: SeatId) -> Result<(), SetupError> {
        let (index, next_free) = (index_of(seat.bits()), self.first_free);
        let entry = self.find(seat.bits()).ok_or(SetupError::WrongKey)?;
        let role = core::mem::replace(&mut entry.role, Role::Free { next_free });
        entry.set_handle(0);
        self.first_free = Some(index);
        self.requests = self.requests.wrapping_sub(role.requests());
        if let Role::Srq {
            next_basic,
            completer,
        } = role
            && completer.xrc_number().is_none()
        {
            self.unlink_srq(index, next_basic);
        }
        Ok(())
    }

    fn unlink_srq(&mut self, index: u16, successor: Option<u16>) {
        if self.first_basic_srq == Some(index) {
            self.first_basic_srq = successor;
            return;
        }
        self.search_basic_srqs(|next, _| {
            let found = *next == Some(index);
            if found {
                *next = successor;
            }
            found
        });
    }

    /// Whether the shared receive whose WQE had the id `echo` is outstanding.
    pub(super) fn holds(&mut self, echo: u64) -> bool {
        let mut held = false;
        self.search_basic_srqs(|_, completer| {
            held = completer.holds(echo);
            held
        });
        held
    }

    /// As [`SrqCompleter::withhold`], on whichever queue the receive is.
    pub(super) fn withhold(&mut self, echo: u64) -> Option<u64> {
        let mut id = None;
        self.search_basic_srqs(|_, completer| {
            id = completer.withhold(echo);
            id.is_some()
        });
        id
    }

    pub(super) fn release_withheld(&mut self) {
        self.search_basic_srqs(|_, completer| {
            completer.release_withheld();
            false
        });
    }

    /// Visits each basic shared receive queue and its link, until `found` is true.
    fn search_basic_srqs(
        &mut self,
        mut found: impl FnMut(&mut Option<u16>, &mut SrqCompleter<'a>) -> bool,
    ) {
        let mut next = self.first_basic_srq;
        while let Some(Entry {
            role: Role::Srq {
                next_basic,
                completer,
            },
            ..
        }) = next.and_then(|index| self.at(index))
            && !found(next_basic, completer)
        {
            next = *next_basic;
        }
    }
}
