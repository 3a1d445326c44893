//! A completion queue, and the rings that it has on the card.
//!
//! The card cannot resize a ring, nor move a queue pair to another. So a queue grows by
//! adding a larger ring for the queue pairs to come, and all of them are polled as one.

use std::cell::UnsafeCell;
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, RwLockReadGuard};

use qedr_os_linux::raw::{self, Lock, Threading};
use qedr_os_linux::{Error, Result};
use qedr_ring::Completion;

use super::object::{Private, Use};
use crate::base::heap;
use crate::libibverbs::sys::*;

pub struct Cq {
    pub first: Ring,
    pub session: Session,
    pub recipe: Recipe,
    /// Picks the ring that a poll starts with, so that a busy one starves no other.
    turn: AtomicUsize,
    /// A poll has passed over a bad CQE, and had completions of another ring to return.
    pub owes_error: AtomicBool,
    domain: Mutex<Option<Use>>,
}

impl Private for Cq {
    type Public = ibv_cq_ex;
    const HANDLE_OFFSET: Option<usize> = Some(offset_of!(ibv_cq_ex, handle));
}

/// Polling from `ibv_start_poll` to `ibv_end_poll`.
#[derive(Default)]
pub struct Session {
    pub lock: Lock<()>,
    /// Only the thread that has the session touches it.
    pub current: UnsafeCell<Completion>,
}

/// What every ring of a queue is made with.
#[derive(Clone, Copy)]
pub struct Recipe {
    /// Null if there are to be no events.
    pub channel: *const ibv_comp_channel,
    pub vector: u32,
    /// A parent domain, or null.
    pub domain: *mut ibv_pd,
    pub threading: Threading,
}

pub struct Ring {
    pub raw: Arc<raw::Cq>,
    next: OnceLock<Box<Ring>>,
}

/// Keeps every queue from growing while a new queue pair or SRQ takes its place on a ring.
static GROWTH: RwLock<()> = RwLock::new(());

/// Proof that no queue is growing.
pub struct Steady {
    _guard: RwLockReadGuard<'static, ()>,
}

impl Steady {
    pub fn new() -> Self {
        let _guard = GROWTH.read().unwrap_or_else(PoisonError::into_inner);
        Self { _guard }
    }
}

impl Ring {
    fn new(raw: Arc<raw::Cq>) -> Self {
        let next = OnceLock::new();
        Self { raw, next }
    }
}

impl Cq {
    pub fn new(first: Arc<raw::Cq>, recipe: Recipe, domain: Option<Use>) -> Self {
        Self {
            first: Ring::new(first),
            session: Session::default(),
            recipe,
            turn: AtomicUsize::new(0),
            owes_error: AtomicBool::new(false),
            domain: Mutex::new(domain),
        }
    }

    /// Lets its parent domain go, for a queue that is destroyed and will not be dropped.
    pub fn leave_domain(&self) {
        *self.domain.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    #[inline]
    pub fn has_grown(&self) -> bool {
        self.first.next.get().is_some()
    }

    /// Oldest first. A ring's successor is looked for only after the ring has been used.
    fn links(&self) -> impl Iterator<Item = &Ring> {
        let mut last = None::<&Ring>;
        std::iter::from_fn(move || {
            last = Some(last.map_or(Some(&self.first), |ring| ring.next.get().map(Box::as_ref))?);
            last
        })
    }

    pub fn rings(&self) -> impl Iterator<Item = &raw::Cq> {
        self.links().map(|ring| &*ring.raw)
    }

    /// Every ring, starting with a different one each time.
    pub fn rings_in_turn(&self) -> impl Iterator<Item = &raw::Cq> {
        let start = self.turn.fetch_add(1, Relaxed) % self.rings().count();
        self.rings().skip(start).chain(self.rings().take(start))
    }

    fn last(&self) -> &Ring {
        self.links().last().unwrap_or(&self.first)
    }

    /// The ring for a new queue.
    pub fn newest<'a>(&'a self, _: &'a Steady) -> &'a Arc<raw::Cq> {
        &self.last().raw
    }

    /// Whether a queue pair or an XRC SRQ still has a seat on any ring.
    pub fn is_in_use(&self) -> bool {
        self.links().any(|ring| Arc::strong_count(&ring.raw) > 1)
    }

    /// Makes room for `depth` completions, and returns the depth that it then has. If the
    /// newest ring is too small, `create` is given the depth of its successor.
    pub fn grow(
        &self,
        depth: u32,
        limit: u32,
        create: impl FnOnce(u32) -> Result<raw::Cq>,
    ) -> Result<u32> {
        let _alone = GROWTH.write().unwrap_or_else(PoisonError::into_inner);
        let old = self.last();
        if old.raw.grow(depth).is_ok() {
            return Ok(old.raw.depth());
        }
        // Doubling keeps the rings few, however small the steps that the program takes.
        let new = heap::share(create(depth.max(limit.min(2 * old.raw.depth())))?)?;
        let room = heap::room()?;
        // The program will no longer hold the old ring's queues back to what that can take.
        let needed = old.raw.most_outstanding();
        old.raw.grow(needed).map_err(|error| {
            let reason = format_args!(
                "its queues can have {needed} requests outstanding, and must stay on a ring that holds {}",
                old.raw.depth()
            );
            Error::refused(error.operation(), error.errno(), reason)
        })?;
        // An arm on another thread either finds the new ring, or is over before it is copied.
        let new = &old
            .next
            .get_or_init(|| Box::write(room, Ring::new(new)))
            .raw;
        self.first.raw.continue_in(new);
        Ok(new.depth())
    }
}
