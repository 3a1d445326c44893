//! A queue pair's own receive queue.

use core::mem;

use qedr_hsi::limits::{MAX_RQ_KEY, MAX_SGES};
use qedr_hsi::{FlagsDoorbell, ResponderCqe, ResponderStatus, RqSge, RqSgeFlags};
use zerocopy::little_endian::U32;

use crate::chain::Room;
use crate::completion::Outlet;
use crate::dma::ElementRing;
use crate::doorbell::check_offset;
use crate::request::each_sge;
use crate::shadow::{Consumer, Slot};
use crate::work_queue::WorkQueue;
use crate::{
    BadCqe, Completion, CompletionQueue, Doorbell, Hal, PostError, QpState, ReceiveShape, SeatId,
    SetupError, Sge, Table,
};

/// The settings of a receive queue.
#[derive(Debug)]
pub struct ReceiveConfig {
    shape: ReceiveShape,
    doorbell: Doorbell,
    /// Where iWARP's second doorbell is. RoCE has none.
    iwarp_offset: Option<u32>,
    ringing: Ringing,
}

/// The doorbells for a list. One field, so that a post on RoCE makes one test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ringing {
    Once,
    OnceWithFlags(u32),
    ForEach,
}

impl ReceiveConfig {
    /// A RoCE queue.
    pub const fn roce(shape: ReceiveShape, doorbell: Doorbell) -> Self {
        Self {
            shape,
            doorbell,
            iwarp_offset: None,
            ringing: Ringing::Once,
        }
    }

    /// An iWARP queue, which follows each doorbell with a second at `flags_offset`.
    pub const fn iwarp(shape: ReceiveShape, doorbell: Doorbell, flags_offset: u32) -> Self {
        Self {
            shape,
            doorbell,
            iwarp_offset: Some(flags_offset),
            ringing: Ringing::OnceWithFlags(flags_offset),
        }
    }

    /// Saves no doorbell, as the vendor's provider does: each request of a list gets
    /// its own, and a RoCE queue rings on becoming ready to receive even if it is empty.
    #[must_use]
    pub const fn with_every_doorbell(mut self) -> Self {
        self.ringing = Ringing::ForEach;
        self
    }
}

/// The posting half of a receive queue.
pub struct ReceiveQueue<'a, H: Hal> {
    queue: WorkQueue<'a, H, ()>,
    iwarp_offset: Option<u32>,
    ringing: Ringing,
    /// False while a RoCE queue pair is in the reset state.
    open: bool,
}

impl<'a, H: Hal> ReceiveQueue<'a, H> {
    /// Makes the two halves of a queue, in the reset state.
    ///
    /// `pages` must be exactly those that the card was given, and `shadow` at
    /// least as long as the [shape](ReceiveShape::shadow_words) asks.
    pub fn new(
        hal: H,
        pages: H::Pages,
        shadow: &'a mut [u64],
        config: ReceiveConfig,
    ) -> Result<(Self, ReceiveCompleter<'a>), SetupError> {
        let ReceiveConfig {
            shape,
            doorbell,
            iwarp_offset,
            ringing,
        } = config;
        if let Some(offset) = iwarp_offset {
            check_offset(&hal, offset, size_of::<FlagsDoorbell>())?;
        }
        let ring = ElementRing::new(pages, shape.pages())?;
        let (queue, consumer) = WorkQueue::new(hal, doorbell, ring, shadow, shape.depth())?;
        Ok((
            Self {
                queue,
                iwarp_offset,
                ringing,
                open: iwarp_offset.is_some(),
            },
            ReceiveCompleter(consumer),
        ))
    }

    fn is_iwarp(&self) -> bool {
        self.iwarp_offset.is_some()
    }

    /// Follows the card to a new state. For the reset state, use [`reset`](Self::reset).
    ///
    /// An iWARP queue takes requests in every state, because the connection
    /// manager moves it without the driver's knowledge.
    pub fn set_state(&mut self, state: QpState) {
        if self.is_iwarp() {
            return;
        }
        self.open = state != QpState::Reset;
        if !self.open {
            self.queue.close();
        }
        // Firmware learns of the queue only now, and has missed its doorbells.
        // Ref: qelr `qelr_update_qp_state`.
        let is_wanted = self.queue.published() != 0 || self.ringing == Ringing::ForEach;
        if state == QpState::ReadyToReceive && is_wanted {
            self.replay_doorbell();
        }
    }

    /// Follows the card to the reset state. Outstanding requests are forgotten,
    /// and so are their completions on `cq`, where the queue has `seat`.
    ///
    /// iWARP firmware keeps its place in the ring, so there the requests stay.
    pub fn reset<T: Table<'a>>(
        &mut self,
        cq: &mut CompletionQueue<'a, H, T>,
        seat: SeatId,
    ) -> Result<(), SetupError> {
        if !self.is_iwarp() {
            self.queue.restart(&mut cq.receive_completer(seat)?.0)?;
            cq.note_reset(seat)?;
        }
        self.set_state(QpState::Reset);
        Ok(())
    }

    /// Requests that are staged or published, and have not completed.
    pub fn outstanding(&self) -> u32 {
        self.queue.outstanding()
    }

    /// Checks a request and writes it into the ring, where it waits for
    /// [`publish`](Self::publish) or [`discard`](Self::discard).
    ///
    /// A request may have more SGEs than the queue was sized for, up to four,
    /// while the ring has room.
    ///
    /// # Safety
    ///
    /// Until the request completes, the card may write the buffers, and nothing
    /// else may use them.
    #[inline(always)]
    pub unsafe fn stage(&mut self, id: u64, sges: &[Sge]) -> Result<(), PostError> {
        // SAFETY: passed on to the caller.
        if !unsafe { self.try_stage(id, sges) } {
            self.refuse_or_wrap(id, sges)?;
        }
        Ok(())
    }

    /// As [`SendQueue::try_stage`](crate::SendQueue::try_stage).
    ///
    /// # Safety
    ///
    /// As for [`stage`](Self::stage).
    #[inline(always)]
    #[doc(hidden)]
    pub unsafe fn try_stage(&mut self, id: u64, sges: &[Sge]) -> bool {
        if let Ok(size) = Self::measure(sges)
            && let Some(room) = self.queue.room::<1>(size)
        {
            // SAFETY: that is the room for this request.
            unsafe { self.write(room, id, sges) };
            return true;
        }
        false
    }

    /// Measures again, so that `stage` keeps no register for the sake of an error.
    #[cold]
    #[inline(never)]
    fn refuse_or_wrap(&mut self, id: u64, sges: &[Sge]) -> Result<(), PostError> {
        if !self.open {
            return Err(PostError::WrongState(QpState::Reset));
        }
        let size = Self::measure(sges)?;
        let room = self.queue.make_room(size)?;
        // SAFETY: that is the room for this request.
        unsafe { self.write(room, id, sges) };
        Ok(())
    }

    /// Checks a request by itself, and counts its elements.
    #[inline]
    fn measure(sges: &[Sge]) -> Result<u32, PostError> {
        if sges.len() > MAX_SGES {
            return PostError::TooManySges(sges.len()).refuse();
        }
        // Cutting a key short could turn it into another region's.
        let mut widest = 0;
        each_sge(sges, |sge| widest = sge.key.max(widest));
        if widest > MAX_RQ_KEY {
            return PostError::KeyTooWide(widest).refuse();
        }
        Ok(sges.len().max(1) as u32)
    }

    /// # Safety
    ///
    /// `room` is the latest, for the size that [`measure`](Self::measure) gave.
    #[inline]
    unsafe fn write(&mut self, room: Room, id: u64, sges: &[Sge]) {
        // SAFETY: each of the one to four SGEs is one element.
        unsafe {
            self.queue.append(room, (id, 0, ()), |mut writer| {
                // Firmware needs an element even if only an immediate value is expected,
                // and only the first has the count. Ref: qelr `qelr_post_recv`.
                let mut count = room.size() as u8;
                if sges.is_empty() {
                    writer.put(rq_sge(&Sge::default(), count));
                }
                each_sge(sges, |sge| writer.put(rq_sge(sge, mem::take(&mut count))));
            });
        }
    }

    /// Stages one request, and publishes it with any that were staged before.
    ///
    /// # Safety
    ///
    /// As for [`stage`](Self::stage).
    #[inline]
    #[doc(alias = "ibv_post_recv")]
    pub unsafe fn post(&mut self, id: u64, sges: &[Sge]) -> Result<(), PostError> {
        // SAFETY: passed on to the caller.
        unsafe { self.stage(id, sges) }?;
        self.publish();
        Ok(())
    }

    /// Hands the staged requests to the card, with one doorbell.
    #[inline]
    pub fn publish(&mut self) {
        let end = self.queue.staged();
        if end == self.queue.published() {
            return;
        }
        if let Ringing::Once = self.ringing {
            self.queue.publish();
            self.ring(end, None);
        } else if let Ringing::OnceWithFlags(offset) = self.ringing {
            self.queue.publish();
            self.ring(end, Some(offset));
        } else {
            self.publish_one_by_one();
        }
    }

    #[cold]
    #[inline(never)]
    fn publish_one_by_one(&mut self) {
        let mut producer = self.queue.published();
        self.queue.publish();
        while producer != self.queue.staged() {
            producer = producer.wrapping_add(1);
            self.ring(producer, self.iwarp_offset);
        }
    }

    /// Takes back the requests that are staged and not published.
    pub fn discard(&mut self) {
        self.queue.roll_back();
    }

    /// Rings the last doorbell again, after the card has reported dropping some.
    pub fn replay_doorbell(&mut self) {
        self.ring(self.queue.published(), self.iwarp_offset);
    }

    #[inline]
    fn ring(&self, producer: u32, iwarp_offset: Option<u32>) {
        let bell = &self.queue.bell;
        bell.ring(producer);
        // Ref: the end of qelr `qelr_post_recv`.
        if let Some(offset) = iwarp_offset {
            let word: U32 = zerocopy::transmute!(FlagsDoorbell {
                icid: bell.icid().into(),
                flags: FlagsDoorbell::IWARP_POST_RQ,
                reserved: 0,
            });
            // SAFETY: `new` checked the offset.
            unsafe { bell.hal().store32(offset, word.get()) };
            bell.hal().doorbell_flush();
        }
    }
}

#[inline]
fn rq_sge(sge: &Sge, count: u8) -> RqSge {
    RqSge {
        address: sge.address.into(),
        length: sge.length.into(),
        flags: RqSgeFlags::of(sge.key, count),
    }
}

/// The completing half of a receive queue, to be
/// [attached](CompletionQueue::attach_receive) to its completion queue.
pub struct ReceiveCompleter<'a>(Consumer<'a, ()>);

impl ReceiveCompleter<'_> {
    pub(crate) fn depth(&self) -> u32 {
        self.0.depth()
    }

    pub(crate) fn completed(&self) -> u32 {
        self.0.completed()
    }

    /// As `SendCompleter::complete`.
    #[inline(always)]
    pub(crate) fn complete(
        &mut self,
        cqe: ResponderCqe,
        qp_number: u32,
        consume: impl FnOnce(),
        outlet: &mut Outlet<impl FnMut(Completion)>,
    ) -> Result<(), BadCqe> {
        // Only a flush says how far it reaches. Ref: qelr `process_resp_flush`.
        let mut finished = if cqe.status == ResponderStatus::FLUSHED {
            let consumer = cqe.rq_consumer_or_srq.get();
            match self.0.up_to(consumer) {
                Some(finished) => finished,
                None => return self.0.pass_repeat(consumer, consume),
            }
        } else {
            self.0.oldest().ok_or(BadCqe::NotOutstanding)?
        };
        let completion = |slot: Slot<()>| Completion::of_receive(slot.id, qp_number, cqe);
        while let Some(slot) = finished.take_first(0) {
            outlet.deliver(completion(slot));
            if outlet.is_full() {
                return Ok(());
            }
        }
        consume();
        outlet.deliver(completion(finished.take_last()));
        Ok(())
    }
}
