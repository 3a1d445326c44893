//! A queue pair's own receive queue.

use qedr_hsi::limits::{MAX_RQ_KEY, MAX_SGES};
use qedr_hsi::{FlagsDoorbell, ResponderCqe, ResponderStatus, RqSge, RqSgeFlags};
use zerocopy::little_endian::U32;

use crate::chain::Path;
use crate::dma::ElementRing;
use crate::doorbell::check_offset;
use crate::shadow::Consumer;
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
}

impl ReceiveConfig {
    /// A RoCE queue.
    pub const fn roce(shape: ReceiveShape, doorbell: Doorbell) -> Self {
        Self {
            shape,
            doorbell,
            iwarp_offset: None,
        }
    }

    /// An iWARP queue, which follows each doorbell with a second at `flags_offset`.
    pub const fn iwarp(shape: ReceiveShape, doorbell: Doorbell, flags_offset: u32) -> Self {
        Self {
            shape,
            doorbell,
            iwarp_offset: Some(flags_offset),
        }
    }
}

/// The posting half of a receive queue.
pub struct ReceiveQueue<'a, H: Hal> {
    queue: WorkQueue<'a, H, ()>,
    iwarp_offset: Option<u32>,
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
        // Firmware learns of the queue only now, and has missed its doorbells.
        // Ref: qelr `qelr_update_qp_state`.
        if state == QpState::ReadyToReceive && self.queue.published() != 0 {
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
        if let [only] = sges
            && self.build(Path::Quick, id, only, &[]).is_ok()
        {
            return Ok(());
        }
        core::hint::cold_path();
        self.build_fully(id, sges)
    }

    #[inline(never)]
    fn build_fully(&mut self, id: u64, sges: &[Sge]) -> Result<(), PostError> {
        // Firmware needs an element even if only an immediate value is expected.
        // Ref: qelr `qelr_post_recv`.
        let empty = Sge::default();
        let (first, rest) = sges.split_first().unwrap_or((&empty, &[]));
        self.build(Path::Full, id, first, rest)
    }

    #[inline(always)]
    fn build(&mut self, path: Path, id: u64, first: &Sge, rest: &[Sge]) -> Result<(), PostError> {
        if !self.open {
            return Err(PostError::WrongState(QpState::Reset));
        }
        let count = rest.len().wrapping_add(1);
        if rest.len() >= MAX_SGES {
            core::hint::cold_path();
            return Err(PostError::TooManySges(count));
        }
        // Cutting a key short could turn it into another region's.
        let widest = rest
            .iter()
            .fold(first.key, |widest, sge| widest.max(sge.key));
        if widest > MAX_RQ_KEY {
            core::hint::cold_path();
            return Err(PostError::KeyTooWide(widest));
        }
        // SAFETY: each of the one to four SGEs is one element.
        unsafe {
            self.queue.append(
                path,
                id,
                (),
                count as u32,
                #[inline(always)]
                |mut writer| {
                    // Only the first element has the count. Ref: qelr `qelr_post_recv`.
                    writer.put(rq_sge(first, count as u8));
                    for sge in rest {
                        writer.put(rq_sge(sge, 0));
                    }
                },
            )
        }
    }

    /// Stages one request, and publishes it with any that were staged before.
    ///
    /// # Safety
    ///
    /// As for [`stage`](Self::stage).
    #[inline(always)]
    #[doc(alias = "ibv_post_recv")]
    pub unsafe fn post(&mut self, id: u64, sges: &[Sge]) -> Result<(), PostError> {
        // SAFETY: passed on to the caller.
        unsafe { self.stage(id, sges) }?;
        self.publish();
        Ok(())
    }

    /// Hands the staged requests to the card, with one doorbell.
    #[inline(always)]
    pub fn publish(&mut self) {
        if self.queue.staged() != self.queue.published() {
            self.queue.publish();
            self.ring(self.queue.staged());
        }
    }

    /// Takes back the requests that are staged and not published.
    pub fn discard(&mut self) {
        self.queue.roll_back();
    }

    /// Rings the last doorbell again, after the card has reported dropping some.
    pub fn replay_doorbell(&mut self) {
        self.ring(self.queue.published());
    }

    #[inline(always)]
    fn ring(&self, producer: u32) {
        let bell = &self.queue.bell;
        bell.ring(producer);
        // Ref: the end of qelr `qelr_post_recv`.
        if let Some(offset) = self.iwarp_offset {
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

#[inline(always)]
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

    /// The id of the oldest receive, which a CQE that is no flush finishes.
    #[inline(always)]
    pub(crate) fn complete_quickly(&mut self) -> Option<u64> {
        Some(self.0.oldest(1)?.take(0)?.id)
    }

    /// Works through any `cqe` as far as its next completion, if it has one. It calls
    /// `consume` before it frees the CQE's last request.
    #[inline]
    pub(crate) fn complete(
        &mut self,
        cqe: ResponderCqe,
        qp_number: u32,
        consume: impl FnOnce(),
    ) -> Result<Option<Completion>, BadCqe> {
        // Only a flush says how far it reaches. Ref: qelr `process_resp_flush`.
        let finished = if cqe.status == ResponderStatus::FLUSHED {
            self.0.up_to(cqe.rq_consumer_or_srq.get())
        } else {
            self.0.oldest(1)
        };
        let finished = finished.ok_or(BadCqe::NotOutstanding)?;
        if finished.len() <= 1 {
            consume();
        }
        Ok(finished
            .take(0)
            .map(|slot| Completion::of_receive(slot.id, qp_number, cqe)))
    }
}
