//! A completion queue that threads can share.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use qedr_ring::{Arm, BadCqe, Completion, CqShape, CqWatch, Entry, Resource, SetupError, Table};
use qedr_uverbs_abi::{self as abi, qedr};

use super::context::RecordPage;
use super::object::KernelObject;
use super::{Context, LinuxHal, Lock, Options, RingPurpose};
use crate::{Error, Result, Switches};

pub(crate) type Queue = qedr_ring::CompletionQueue<'static, LinuxHal, GrowingTable>;

#[derive(Default)]
pub(crate) struct GrowingTable(Vec<Entry<'static>>);

impl Table<'static> for GrowingTable {
    #[inline]
    fn entries(&mut self) -> &mut [Entry<'static>] {
        &mut self.0
    }

    fn grow(&mut self) {
        if self.0.try_reserve(1).is_ok() {
            self.0.push(Entry::EMPTY);
        }
    }
}

/// Where a completion queue's events go.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct CqOptions<'a> {
    /// The completion channel, if there are to be events.
    pub channel: Option<BorrowedFd<'a>>,
    /// The interrupt vector.
    pub vector: u32,
}

/// Events are often read on a thread of their own, even for a queue that has no lock.
const EVENT_ARRIVED: u8 = 1;
/// Set under the lock.
const HAS_SUCCESSOR: u8 = 2;

/// A completion queue.
///
/// Its lock is held only inside each method, so any of them may be called
/// between any two others, from any thread.
pub struct Cq {
    pub(super) kernel: KernelObject<abi::DestroyCq>,
    queue: Lock<Queue>,
    watch: CqWatch,
    /// [`EVENT_ARRIVED`] and [`HAS_SUCCESSOR`], so that a poll tests both at once.
    news: AtomicU8,
    pub(super) events_since_destroy: AtomicU32,
    has_channel: bool,
    depth: AtomicU32,
    bad_cqes: AtomicU64,
    _record: Option<RecordPage>,
}

impl Cq {
    /// Creates a queue for at least `depth` completions.
    pub fn create(
        context: &Arc<Context>,
        depth: u32,
        events: CqOptions<'_>,
        options: Options<'_>,
    ) -> Result<Arc<Self>> {
        Self::new(context, depth, events, options).map(Arc::new)
    }

    /// Like [`create`](Self::create), but [leaves the `Arc` to the caller](Context::new).
    pub fn new(
        context: &Arc<Context>,
        depth: u32,
        events: CqOptions<'_>,
        options: Options<'_>,
    ) -> Result<Self> {
        const OPERATION: &str = "create a CQ";
        let refuse = Error::setup(OPERATION);
        let (resource, given, limit) = (Resource::Depth, depth, context.max_cq_depth());
        if depth == 0 {
            return Err(refuse(SetupError::TooFew {
                resource,
                given,
                needed: 1,
            }));
        }
        if depth > limit {
            return Err(refuse(SetupError::TooMany {
                resource,
                given,
                limit,
            }));
        }
        let off = context.switches();
        let rings_late = !off.contains(Switches::LATE_CQ_DOORBELLS);
        let with_spare = limit.min(depth + if rings_late { CqShape::SPARE } else { 0 });
        let mut ring = options.ring(
            CqShape::new(with_spare).map_err(refuse)?.pages(),
            RingPurpose::Completion,
        )?;
        let request = abi::CreateCq {
            user_handle: options.event_tag,
            cqe: with_spare,
            comp_vector: events.vector,
            comp_channel: events.channel.map_or(-1, |channel| channel.as_raw_fd()),
            ..Default::default()
        };
        let memory = qedr::CreateCqUreq {
            addr: ring.address(),
            len: ring.length(),
        };
        let (core, card): (_, qedr::CreateCqUresp) =
            context.call_driver(OPERATION, &request, &memory)?;
        let destroy = abi::DestroyCq {
            cq_handle: core.cq_handle,
            ..Default::default()
        };
        let kernel = KernelObject::new(context, destroy, [Some(&mut ring), None]);

        // SAFETY: the queue is stored with the record and a hold on the context, and never leaves.
        let (hal, doorbell, record) =
            unsafe { context.doorbell(card.db_offset, card.icid, card.db_rec_addr) }?;
        let mut queue = Queue::new(hal, ring, GrowingTable::default(), doorbell).map_err(refuse)?;
        let entries = queue.depth() + 1;
        if core.cqe != entries {
            let counted = core.cqe;
            let reason = format_args!("the kernel counts {counted} entries in a ring of {entries}");
            return Err(Error::refused(OPERATION, libc::EPROTO, reason));
        }
        if rings_late {
            queue.require_depth(depth).map_err(refuse)?;
        }
        if off.contains(Switches::EARLY_CQ_DOORBELLS) {
            queue.ring_only_after_polls();
        }
        if off.contains(Switches::STICKY_ARMS) {
            queue.let_arms_lapse();
        }
        if off.contains(Switches::CQ_SWEEP) {
            queue.leave_stale_in_place();
        }
        Ok(Self {
            kernel,
            watch: CqWatch::new(&queue),
            news: AtomicU8::new(0),
            events_since_destroy: AtomicU32::new(0),
            has_channel: events.channel.is_some(),
            depth: AtomicU32::new(queue.depth()),
            bad_cqes: AtomicU64::new(0),
            queue: Lock::new(queue, options.threading),
            _record: record,
        })
    }

    /// The kernel's handle.
    pub fn handle(&self) -> u32 {
        self.kernel.command().cq_handle
    }

    /// Completions that the queue holds.
    pub fn depth(&self) -> u32 {
        self.depth.load(Relaxed)
    }

    /// Makes the queue hold at least `depth` completions, if its ring has room. The card cannot change a ring.
    #[doc(alias = "ibv_resize_cq")]
    pub fn grow(&self, depth: u32) -> Result<()> {
        self.visit(|queue| {
            queue.require_depth(depth.max(queue.depth()))?;
            self.depth.store(queue.depth(), Relaxed);
            Ok(())
        })
        .map_err(|error: SetupError| Error::refused("resize the CQ", libc::EOPNOTSUPP, error))
    }

    /// The requests that its queues hold together.
    pub fn most_outstanding(&self) -> u32 {
        self.visit(|queue| queue.most_outstanding())
    }

    /// Arms `successor` as this queue is armed, for a caller that polls the two as one. From
    /// now on [`is_empty`](Self::is_empty) is false, so that caller needs no test of its own before it.
    #[doc(hidden)]
    pub fn continue_in(&self, successor: &Self) {
        let armed = self.visit(|queue| {
            self.news.fetch_or(HAS_SUCCESSOR, Relaxed);
            self.watch.look_away();
            queue.armed()
        });
        if let Some(on) = armed {
            successor.visit(|queue| queue.arm(on));
        }
    }

    /// How many CQEs polls have reported as bad.
    pub fn bad_cqes(&self) -> u64 {
        self.bad_cqes.load(Relaxed)
    }

    /// Whether a poll would find nothing. It takes no lock.
    #[inline]
    pub fn is_empty(&self) -> bool {
        // SAFETY: the watch follows our own queue.
        unsafe { self.watch.is_empty() }
    }

    /// As [`qedr_ring::CompletionQueue::poll`]. `deliver` runs under the lock, so
    /// it must not use this queue, nor create, reset or drop a queue on it.
    #[inline]
    pub fn poll(&self, limit: usize, deliver: impl FnMut(Completion)) -> Result<usize, BadCqe> {
        self.with(
            #[inline(always)]
            |queue| queue.poll(limit, deliver),
        )
        .inspect_err(|_| self.count_bad_cqe())
    }

    /// As [`poll`](Self::poll), but the doorbell waits for [`acknowledge`](Self::acknowledge).
    #[inline]
    pub fn poll_quietly(
        &self,
        limit: usize,
        deliver: impl FnMut(Completion),
    ) -> Result<usize, BadCqe> {
        self.with(
            #[inline(always)]
            |queue| queue.poll_quietly(limit, deliver),
        )
        .inspect_err(|_| self.count_bad_cqe())
    }

    /// As [`qedr_ring::CompletionQueue::try_next`], on the thread that owns the queue, and then
    /// the doorbell if it `rings`. After false, use another poll. `deliver` must not unwind.
    #[inline]
    #[doc(hidden)]
    pub fn try_next(&self, rings: bool, deliver: impl FnMut(Completion)) -> bool {
        self.if_owner(
            #[inline(always)]
            |queue| {
                let found = queue.try_next(deliver);
                if found && rings {
                    self.acknowledge_and_follow(queue);
                }
                found
            },
        )
    }

    #[inline]
    fn count_bad_cqe(&self) {
        self.bad_cqes.fetch_add(1, Relaxed);
    }

    /// A quiet poll for one completion. It gives `None` if the next CQE is bad, or the lock is taken.
    #[inline]
    #[doc(hidden)]
    #[deprecated(note = "`poll_quietly` is as quick")]
    #[expect(deprecated)]
    pub fn try_poll_one(&self, deliver: impl FnMut(Completion)) -> Option<usize> {
        self.run(&mut *self.queue.try_lock()?, |queue| {
            queue.try_poll_one(deliver)
        })
    }

    /// Gives the card back the entries that quiet polls have consumed, if any.
    #[inline]
    pub fn acknowledge(&self) {
        #[cold]
        #[inline(never)]
        extern "C" fn in_turn(cq: &Cq) {
            cq.with(Queue::acknowledge);
        }
        let is_done = self.if_owner(|queue| {
            self.acknowledge_and_follow(queue);
            true
        });
        if !is_done {
            in_turn(self);
        }
    }

    /// As [`qedr_ring::CompletionQueue::arm`], for an event on the channel.
    pub fn arm(&self, on: Arm) {
        // Its doorbell may be another queue's by now.
        if !self.kernel.is_alive() {
            return;
        }
        self.with(|queue| {
            // With no channel, no event would ever end a wider arm.
            if !self.has_channel {
                queue.disarm();
            }
            queue.arm(on);
        });
    }

    /// Notes that an event was read from the channel.
    pub fn event_arrived(&self) {
        self.news.fetch_or(EVENT_ARRIVED, Relaxed);
        self.events_since_destroy.fetch_add(1, Relaxed);
    }

    /// The events that were read since one of its queues last began to be destroyed.
    #[doc(hidden)]
    pub fn events_since_destroy(&self) -> u32 {
        self.events_since_destroy.load(Relaxed)
    }

    /// Destroys the queue in the kernel, as dropping it would, and returns how
    /// many events were read for it.
    #[doc(alias = "ibv_destroy_cq")]
    pub fn destroy(&self) -> Result<abi::DestroyCqResp> {
        self.kernel.destroy("destroy the CQ")
    }

    /// For polling and arming.
    #[inline(always)]
    pub(crate) fn with<R>(&self, action: impl FnOnce(&mut Queue) -> R) -> R {
        self.run(&mut self.queue.lock(), action)
    }

    #[inline]
    fn acknowledge_and_follow(&self, queue: &mut Queue) {
        self.watch.follow(queue);
        queue.acknowledge();
    }

    /// Runs `action` only if that needs no real lock, and there is no news. Otherwise it gives false.
    #[inline]
    fn if_owner(&self, action: impl FnOnce(&mut Queue) -> bool) -> bool {
        self.queue.if_owner(
            #[inline(always)]
            |queue| self.news.load(Relaxed) == 0 && action(queue),
        ) == Some(true)
    }

    /// For everything else, which any thread may do even if only one polls.
    pub(crate) fn visit<R>(&self, action: impl FnOnce(&mut Queue) -> R) -> R {
        self.queue.visit(|queue| self.run(queue, action))
    }

    #[inline(always)]
    fn run<R>(&self, queue: &mut Queue, action: impl FnOnce(&mut Queue) -> R) -> R {
        if self.news.load(Relaxed) & EVENT_ARRIVED != 0 {
            std::hint::cold_path();
            self.news.fetch_and(!EVENT_ARRIVED, Relaxed);
            queue.event_arrived();
        }
        let result = action(queue);
        if self.news.load(Relaxed) & HAS_SUCCESSOR == 0 {
            self.watch.follow(queue);
        }
        result
    }
}
