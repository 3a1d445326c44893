//! A completion queue: its set-up, its doorbell, and the queues that come and go.

mod poll;
mod table;
mod watch;

use qedr_hsi::{ArmFlags, CqeType};

pub(crate) use self::poll::Step;
pub use self::table::{Entry, Key, QpHandle, Table};
use self::table::{Registry, Role};
pub use self::watch::CqWatch;
use crate::dma::{CqeCursor, CqeRing};
use crate::doorbell::CqBell;
use crate::{Doorbell, Hal, ReceiveCompleter, Resource, SendCompleter, SetupError, SrqCompleter};

const UNARMED: ArmFlags = ArmFlags::new();

/// Which completion raises the next event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[non_exhaustive]
pub enum Arm {
    /// Any.
    Any,
    /// A solicited receive, or a failure.
    Solicited,
}

/// A completion queue. It owns the completing halves of the queues that it serves.
pub struct CompletionQueue<'a, H: Hal, T> {
    bell: CqBell<H>,
    ring: CqeRing<H::Pages>,
    registry: Registry<'a, T>,
    /// The next entry to read.
    cursor: CqeCursor,
    /// Entries consumed so far, which is the position of the next.
    consumed: u64,
    /// What `consumed` was at the last doorbell.
    acknowledged: u64,
    /// Entries that may stay consumed without a doorbell, while more are waiting.
    slack: u32,
    armed: ArmFlags,
    bad_cqes: u64,
}

impl<'a, H: Hal, T: Table<'a>> CompletionQueue<'a, H, T> {
    /// Makes a queue. `pages` must be exactly those that the card was given,
    /// and must have been all zeros then.
    pub fn new(hal: H, pages: H::Pages, table: T, doorbell: Doorbell) -> Result<Self, SetupError> {
        Ok(Self {
            bell: CqBell::new(hal, doorbell)?,
            ring: CqeRing::new(pages)?,
            registry: Registry::new(table),
            cursor: CqeCursor::START,
            consumed: 0,
            acknowledged: 0,
            slack: 0,
            armed: UNARMED,
            bad_cqes: 0,
        })
    }

    /// CQEs that can wait in the queue.
    pub fn depth(&self) -> u32 {
        self.capacity().wrapping_sub(self.slack)
    }

    /// The card keeps one entry of the ring empty.
    fn capacity(&self) -> u32 {
        self.ring.len().wrapping_sub(1)
    }

    /// Says how many CQEs must be able to wait. At first it is all that the ring holds.
    ///
    /// Rings are whole pages, so most have room to spare. Up to 32 such entries are
    /// then used to save doorbells: a poll that leaves CQEs waiting rings none until
    /// that many have been consumed.
    pub fn require_depth(&mut self, depth: u32) -> Result<(), SetupError> {
        const MAX_SLACK: u32 = 32;
        let depth = SetupError::at_most(Resource::Depth, depth, self.capacity())?;
        self.slack = self.capacity().wrapping_sub(depth).min(MAX_SLACK);
        self.acknowledge();
        Ok(())
    }

    /// How many CQEs polls have reported as [bad](crate::BadCqe).
    pub fn bad_cqes(&self) -> u64 {
        self.bad_cqes
    }

    /// Asks for one event. Poll afterwards, since a completion may have come just before.
    pub fn arm(&mut self, on: Arm) {
        self.armed = match on {
            Arm::Any => const { UNARMED.with_any(true) },
            Arm::Solicited => const { UNARMED.with_solicited(true) },
        };
        self.replay_doorbell();
    }

    /// Notes that the event has come. Until then each doorbell asks for it again.
    #[inline(always)]
    pub fn event_arrived(&mut self) {
        self.armed = UNARMED;
    }

    /// Rings the last doorbell again, after the card has reported dropping some.
    #[inline(always)]
    pub fn replay_doorbell(&mut self) {
        self.acknowledged = self.consumed;
        self.bell.ring(self.consumed as u32, self.armed);
    }

    /// Sets a place aside for a queue that is about to be created. An `attach`
    /// method fills it; given any other key, that fails and drops the completer.
    pub fn reserve(&mut self) -> Result<Key, SetupError> {
        let key = self.registry.reserve().ok_or(SetupError::TableFull)?;
        if self.registry.starts_over(key) {
            // A CQE that still waits could carry a key that is about to come round again.
            self.invalidate_pending(key)?;
        }
        Ok(key)
    }

    /// Serves a queue pair's send queue, under the send key of its `handle`.
    pub fn attach_send(
        &mut self,
        handle: QpHandle,
        qp_number: u32,
        completer: SendCompleter<'a>,
    ) -> Result<(), SetupError> {
        self.attach_qp(handle.send(), handle, qp_number, Role::Send(completer))
    }

    /// Serves a queue pair's receive queue, under the receive key of its `handle`.
    pub fn attach_receive(
        &mut self,
        handle: QpHandle,
        qp_number: u32,
        completer: ReceiveCompleter<'a>,
    ) -> Result<(), SetupError> {
        self.attach_qp(
            handle.receive(),
            handle,
            qp_number,
            Role::Receive(completer),
        )
    }

    /// Serves a queue pair that receives through the shared queue attached here as `srq`.
    pub fn attach_srq_user(
        &mut self,
        handle: QpHandle,
        qp_number: u32,
        srq: Key,
    ) -> Result<(), SetupError> {
        self.registry
            .find_srq(srq.bits())
            .ok_or(SetupError::WrongKey)?;
        self.attach_qp(handle.receive(), handle, qp_number, Role::SrqUser { srq })
    }

    /// Serves a shared receive queue. Leave it attached until it is destroyed, so
    /// that a late CQE of a destroyed queue pair can still give its slot back.
    pub fn attach_srq(&mut self, key: Key, completer: SrqCompleter<'a>) -> Result<(), SetupError> {
        self.registry.fill_srq(key, completer)
    }

    fn attach_qp(
        &mut self,
        key: Option<Key>,
        handle: QpHandle,
        qp_number: u32,
        role: Role<'a>,
    ) -> Result<(), SetupError> {
        let entry = self.registry.fill(key.ok_or(SetupError::WrongKey)?, role)?;
        entry.set_handle(handle.to_bits());
        if entry.valid_from <= self.consumed {
            entry.current_handle = entry.handle;
        }
        entry.qp_number = qp_number;
        Ok(())
    }

    /// Frees a key, once the card has destroyed its queue. The queue's CQEs,
    /// those waiting and any still to come, are passed over in silence.
    pub fn detach(&mut self, key: Key) -> Result<(), SetupError> {
        let entry = self.registry.find(key.bits()).ok_or(SetupError::WrongKey)?;
        if matches!(entry.role, Role::SrqUser { .. }) {
            self.invalidate_pending(key)?;
        }
        self.registry.free(key)?;
        self.consume_stale();
        Ok(())
    }

    /// Follows a queue pair that uses a shared receive queue to the reset state:
    /// forgets the CQEs that wait for its receive `key`, and gives back their slots.
    pub fn discard_pending(&mut self, key: Key) -> Result<(), SetupError> {
        match self.registry.find(key.bits()) {
            Some(Entry {
                role: Role::SrqUser { .. },
                ..
            }) => self.note_reset(key),
            _ => Err(SetupError::WrongKey),
        }
    }

    pub(crate) fn note_reset(&mut self, key: Key) -> Result<(), SetupError> {
        self.invalidate_pending(key)?.was_reset = true;
        self.consume_stale();
        Ok(())
    }

    /// Makes the waiting CQEs stale for `key`, and frees the shared receives that they hold.
    fn invalidate_pending(&mut self, key: Key) -> Result<&mut Entry<'a>, SetupError> {
        let entry = self.registry.find(key.bits()).ok_or(SetupError::WrongKey)?;
        let srq_user = matches!(entry.role, Role::SrqUser { .. }).then_some(entry.handle);
        let (mut cursor, mut position) = (self.cursor, self.consumed);
        // SAFETY: the cursor only ever comes from this ring. A lap on, its toggle is wrong.
        while let Some(entry) = unsafe { self.ring.read(self.bell.hal(), cursor) } {
            let cqe = entry.whole();
            if srq_user == Some(cqe.qp_handle.get()) && cqe.flags.kind() == CqeType::Srq {
                self.registry.reclaim(cqe.responder().srq_id_echo.get());
            }
            self.ring.advance(&mut cursor);
            position = position.wrapping_add(1);
        }
        let entry = self.registry.find(key.bits()).ok_or(SetupError::WrongKey)?;
        entry.valid_from = position;
        entry.set_handle(entry.handle);
        Ok(entry)
    }

    pub(crate) fn send_completer(
        &mut self,
        key: Key,
    ) -> Result<&mut SendCompleter<'a>, SetupError> {
        match self.registry.find(key.bits()) {
            Some(Entry {
                role: Role::Send(completer),
                ..
            }) => Ok(completer),
            _ => Err(SetupError::WrongKey),
        }
    }

    pub(crate) fn receive_completer(
        &mut self,
        key: Key,
    ) -> Result<&mut ReceiveCompleter<'a>, SetupError> {
        match self.registry.find(key.bits()) {
            Some(Entry {
                role: Role::Receive(completer),
                ..
            }) => Ok(completer),
            _ => Err(SetupError::WrongKey),
        }
    }
}
