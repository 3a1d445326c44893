//! Completion queues.

use core::future::poll_fn;
use core::mem::ManuallyDrop;
use core::task::{Context, Poll};

use qedr_hsi::doorbell_offset;
use qedr_ring::{Arm, BadCqe, Completion, CompletionQueue, CqShape, Entry, SeatId, SetupError};

use crate::control::CqCommand;
use crate::error::failed;
use crate::memory::{Borrower, QueueMemory};
use crate::notify::Signal;
use crate::record::Record;
use crate::users::{Use, Users};
use crate::{ControlPlane, Device, Error, Refused};

/// The size of a completion queue, and where it interrupts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[non_exhaustive]
#[repr(C)]
pub struct CqSettings {
    /// Completions that it must hold. Where DMA is not coherent, add two cache lines
    /// of them for what destroyed queues leave. With less than 32 more than its queues hold,
    /// a poll may ring several doorbells. Default: 127, which is one page.
    pub depth: u32,
    /// Queues that it may serve. Each side of a queue pair counts, as does each
    /// shared receive queue. Default: 8.
    pub max_queues: u16,
    /// Its interrupt vector. Default: 0.
    pub vector: u8,
}

impl Default for CqSettings {
    fn default() -> Self {
        Self {
            depth: 127,
            max_queues: 8,
            vector: 0,
        }
    }
}

/// The lifetimes are erased: a [`Seat`] keeps each queue's memory while it is attached.
type Queue<H> = CompletionQueue<'static, H, &'static mut [Entry<'static>]>;

/// A completion queue. It may be polled on one CPU while others post.
#[must_use = "a queue that is dropped keeps its memory"]
pub struct Cq<'a, C: ControlPlane> {
    pub(crate) device: &'a Device<'a, C>,
    pub(crate) queue: Borrower<Queue<C::Hal>>,
    pub(crate) icid: u16,
    handle: u64,
    signal: &'a Signal,
    users: ManuallyDrop<Users<'a>>,
    memory: ManuallyDrop<QueueMemory<'a, Entry<'static>>>,
    record: ManuallyDrop<Record<'a>>,
}

describe!(Cq<>, icid: icid);

impl<C: ControlPlane> Device<'_, C> {
    /// Creates a completion queue.
    #[doc(alias = "ibv_create_cq")]
    pub fn create_cq(&self, settings: &CqSettings) -> Result<Cq<'_, C>, Error<C::Error>> {
        if !self.notifier.has_vector(settings.vector) {
            return Err(Error::NoSuchVector(settings.vector));
        }
        let limit = self.notifier.max_cqs();
        let (signal, handle) = self.notifier.claim().ok_or(Error::TooManyCqs { limit })?;
        Cq::new(self, settings, signal, handle).inspect_err(|_| signal.release())
    }
}

impl<'a, C: ControlPlane> Cq<'a, C> {
    fn new(
        device: &'a Device<'a, C>,
        settings: &CqSettings,
        signal: &'a Signal,
        handle: u64,
    ) -> Result<Self, Error<C::Error>> {
        let Device {
            control,
            arena,
            platform,
            ..
        } = device;
        let shape = CqShape::new(settings.depth)?;
        let queues = settings.max_queues.into();
        let memory = QueueMemory::new(arena, platform, shape.pages(), queues, || Entry::EMPTY)?;
        let users = Users::new(arena)?;
        let mut record = Record::new(device, doorbell_offset::CQ)?;
        let command = CqCommand {
            ring: memory.table(),
            depth: shape.depth(),
            handle,
            dpi: device.dpi,
            vector: settings.vector,
        };
        // SAFETY: from here on the ring is freed only after `destroy_cq` has succeeded.
        let icid = unsafe { control.create_cq(&command) }.map_err(failed("create_cq"))?;
        let memory = ManuallyDrop::new(memory);
        // SAFETY: the queue lies beside the memory, and goes with it.
        let ((pages, table), doorbell) = unsafe { (memory.lend(), record.doorbell(icid)) };
        let made = Queue::new(device.hal.clone(), pages, table, doorbell).map_err(Error::from);
        // SAFETY: a record that is listed goes into the queue, whose `destroy` withdraws it.
        match made.and_then(|queue| unsafe { record.list(device) }.map(|()| queue)) {
            Ok(mut queue) => {
                queue.report_orphans();
                log!(debug, "created CQ {}: {:?}", icid, command);
                let users = ManuallyDrop::new(users);
                Ok(Self {
                    device,
                    queue: Borrower::new(queue),
                    icid,
                    handle,
                    signal,
                    users,
                    memory,
                    record: ManuallyDrop::new(record),
                })
            }
            Err(error) => {
                if control.destroy_cq(icid).is_ok() {
                    drop(ManuallyDrop::into_inner(memory));
                }
                Err(error)
            }
        }
    }

    /// Destroys a queue that serves no other.
    #[doc(alias = "ibv_destroy_cq")]
    pub fn destroy(self) -> Result<(), Refused<Self, C::Error>> {
        let cq = Refused::unless(self, |cq| {
            cq.users.check_none()?;
            cq.record.withdraw(cq.device);
            cq.device.control.destroy_cq(cq.icid).map_err(|cause| {
                // SAFETY: as when it was first listed. A failure is logged, and costs only replays.
                let _ = unsafe { cq.record.list(cq.device) };
                failed("destroy_cq")(cause)
            })
        })?;
        cq.signal.release();
        cq.queue.end_with(cq.memory);
        drop(ManuallyDrop::into_inner(cq.users));
        drop(ManuallyDrop::into_inner(cq.record));
        Ok(())
    }

    /// Completions that the queue holds.
    pub fn depth(&self) -> u32 {
        self.queue.depth()
    }

    /// The value that names this queue in an [`Event`](crate::Event).
    pub fn event_handle(&self) -> u64 {
        self.handle
    }

    /// Gives `deliver` up to `limit` completions, and returns how many. See
    /// [`CompletionQueue::poll`] for what becomes of a bad CQE.
    ///
    /// A shared receive that a destroyed queue pair had taken comes back as
    /// flushed, under the queue pair number 0.
    #[inline]
    #[doc(alias = "ibv_poll_cq")]
    pub fn poll(&mut self, limit: usize, deliver: impl FnMut(Completion)) -> Result<usize, BadCqe> {
        self.note_notification();
        self.queue.poll(limit, deliver)
    }

    /// Takes one completion, if there is one.
    pub fn try_next(&mut self) -> Result<Option<Completion>, BadCqe> {
        let mut next = None;
        self.poll(1, |completion| next = Some(completion))?;
        Ok(next)
    }

    /// Waits for one completion. [`Device::interrupt`] wakes the task. Dropping
    /// the future loses nothing.
    ///
    /// If the card drops a doorbell, nothing completes until it is replayed. Unless the
    /// core driver does that, some task must also wait for [events](Device::event).
    #[expect(
        clippy::should_implement_trait,
        reason = "it is the `next` of a stream"
    )]
    pub fn next(&mut self) -> impl Future<Output = Result<Completion, BadCqe>> {
        // An `async fn` would bring a panic, for being polled after its end.
        poll_fn(|context| self.poll_next(context))
    }

    /// One poll of [`next`](Self::next), for a queue that tasks share behind a cell or a lock.
    /// Between polls another task may create and destroy queue pairs on it. Only one may wait.
    ///
    /// ```
    /// # use core::{cell::RefCell, future::poll_fn};
    /// # use qedr_os_bare::{ControlPlane, Cq};
    /// # async fn wait<C: ControlPlane>(cq: &RefCell<Cq<'_, C>>) {
    /// let completion = poll_fn(|context| cq.borrow_mut().poll_next(context)).await;
    /// # }
    /// ```
    pub fn poll_next(&mut self, context: &Context<'_>) -> Poll<Result<Completion, BadCqe>> {
        // The second look finds a completion that came just before the arming.
        let next = self.try_next().transpose().or_else(|| {
            self.lower_signal();
            // Before the doorbell, so that the news of its loss finds the waker.
            self.signal.wake_when_raised(context.waker());
            self.queue.arm(Arm::Any);
            self.try_next().transpose()
        });
        next.map_or(Poll::Pending, Poll::Ready)
    }

    /// Asks for an interrupt. Poll afterwards, since a completion may have come just before.
    ///
    /// One arm can give several interrupts. Until the first has been served, a
    /// narrower arm leaves a wider one in force.
    #[doc(alias = "ibv_req_notify_cq")]
    pub fn arm(&mut self, on: Arm) {
        self.lower_signal();
        self.queue.arm(on);
    }

    fn lower_signal(&mut self) {
        if self.signal.lower() {
            self.queue.event_arrived();
        }
    }

    /// Whether [`Device::interrupt`] has named this queue since it was last armed.
    /// The interrupt may answer an earlier arm, so a poll can find nothing.
    pub fn is_notified(&self) -> bool {
        self.signal.is_raised()
    }

    /// Waits until the queue [is notified](Self::is_notified).
    pub fn notified(&mut self) -> impl Future<Output = ()> {
        poll_fn(|context| {
            if self.is_notified() {
                return Poll::Ready(());
            }
            self.signal.wake_when_raised(context.waker());
            Poll::Pending
        })
    }

    /// Rings the last doorbell again, after an [overflow](crate::Event::DoorbellOverflow).
    pub fn replay_doorbell(&mut self) {
        self.note_notification();
        self.queue.replay_doorbell();
    }

    /// Until it knows of the notification, the queue asks for one in every doorbell.
    /// It is told once, or an old notification would end the arm at a later CQE.
    #[inline]
    fn note_notification(&mut self) {
        if self.signal.take_unseen() {
            self.queue.event_arrived();
        }
    }

    pub(crate) fn reserve(&mut self) -> Result<Seat<'a>, SetupError> {
        let id = self.queue.reserve()?;
        Ok(Seat {
            id,
            cq: self.users.add(),
        })
    }
}

/// A queue's seat on a completion queue.
pub(crate) struct Seat<'a> {
    pub(crate) id: SeatId,
    cq: Use<'a>,
}

impl Seat<'_> {
    pub(crate) fn is_on<C: ControlPlane>(&self, cq: &Cq<'_, C>) -> bool {
        cq.users.include(&self.cq)
    }

    /// Checks that [`leave`](Self::leave) will find the queue of each of `seats`.
    pub(crate) fn check_all_among<C: ControlPlane>(
        seats: &[Option<Self>],
        cqs: &[&mut Cq<'_, C>],
    ) -> Result<(), Error<C::Error>> {
        let found = |seat: &Self| cqs.iter().any(|cq| seat.is_on(cq));
        if seats.iter().flatten().all(found) {
            Ok(())
        } else {
            Err(Error::WrongCq)
        }
    }

    /// Takes the completing half of each queue off its completion queue.
    pub(crate) fn leave<C: ControlPlane>(seats: &mut [Option<Self>], cqs: &mut [&mut Cq<'_, C>]) {
        for seat in seats.iter_mut().filter_map(Option::take) {
            if let Some(cq) = cqs.iter_mut().find(|cq| seat.is_on(cq)) {
                cq.note_notification();
                // The seat came from this queue and is freed only here, so this cannot fail.
                let _ = cq.queue.detach(seat.id);
                seat.cq.end();
                // No interrupt announces the shared receives that the queue leaves.
                cq.signal.wake();
            }
        }
    }
}
