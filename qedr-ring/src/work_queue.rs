//! What the posting halves of send and receive queues have in common.

use crate::chain::{Chain, Room};
use crate::dma::{ElementRing, ElementWriter};
use crate::doorbell::QueueBell;
use crate::shadow::{self, Consumer, Producer, Slot};
use crate::{Doorbell, Hal, PostError, SetupError};

/// The state of a queue pair, as the InfiniBand specification names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[non_exhaustive]
pub enum QpState {
    /// Nothing may be posted.
    Reset,
    /// Receives may be posted, and wait.
    Init,
    /// Receives are served.
    ReadyToReceive,
    /// Both queues are served.
    ReadyToSend,
    /// Sends may be posted, and wait.
    SendQueueDrain,
    /// Sends may be posted, and are flushed.
    SendQueueError,
    /// Anything may be posted, and is flushed.
    Error,
}

pub(crate) struct WorkQueue<'a, H: Hal, T> {
    pub(crate) bell: QueueBell<H>,
    chain: Chain<H::Pages>,
    shadow: Producer<'a, T>,
    /// Requests written, published or not.
    staged: u32,
    depth: u32,
    /// What `staged` may reach before the completing half's count must be read again.
    limit: u32,
    /// The ring has room for `depth` WQEs of this many elements.
    usual_size: u32,
    /// The count after the last larger WQE. Until that completes, the depth
    /// does not vouch for room in the ring, and elements are counted.
    counting_until: Option<u32>,
}

impl<'a, H: Hal, T: Copy + Default> WorkQueue<'a, H, T> {
    pub(crate) fn new(
        hal: H,
        doorbell: Doorbell,
        ring: ElementRing<H::Pages>,
        storage: &'a mut [u64],
        depth: u32,
    ) -> Result<(Self, Consumer<'a, T>), SetupError> {
        let bell = QueueBell::new(hal, doorbell)?;
        let (shadow, consumer) = shadow::split(storage, depth)?;
        bell.record(0);
        let usual_size = ring.len().checked_div(depth).unwrap_or(0);
        let chain = Chain::new(ring);
        Ok((
            Self {
                bell,
                chain,
                shadow,
                staged: 0,
                depth,
                limit: depth,
                usual_size,
                counting_until: None,
            },
            consumer,
        ))
    }

    #[inline]
    pub(crate) fn ring(&self) -> &ElementRing<H::Pages> {
        self.chain.ring()
    }

    #[inline]
    pub(crate) fn staged(&self) -> u32 {
        self.staged
    }

    #[inline]
    pub(crate) fn published(&self) -> u32 {
        self.shadow.published()
    }

    #[inline]
    pub(crate) fn completed(&self) -> u32 {
        self.shadow.completed()
    }

    /// Like [`outstanding`](Self::outstanding), but it orders nothing, so it vouches for no slot.
    #[inline]
    pub(crate) fn backlog(&self) -> u32 {
        self.staged.wrapping_sub(self.shadow.glance_at_completed())
    }

    #[inline]
    pub(crate) fn slot(&self, count: u32) -> Slot<T> {
        self.shadow.read(count)
    }

    #[inline]
    pub(crate) fn outstanding(&self) -> u32 {
        self.staged.wrapping_sub(self.completed())
    }

    /// Reads the completing half's count again, and returns it unless the queue is full.
    #[inline]
    fn renew_limit(&mut self) -> Option<u32> {
        let completed = self.completed();
        self.limit = completed.wrapping_add(self.depth);
        (self.staged != self.limit).then_some(completed)
    }

    /// Room for a WQE of `size` elements, if it is known to fit in one piece. The ring of
    /// every queue of this kind is sized for WQEs of `LEAST` elements, which spares those a test.
    #[inline(always)]
    pub(crate) fn room<const LEAST: u32>(&mut self, size: u32) -> Option<Room> {
        debug_assert!(self.usual_size >= LEAST);
        if self.staged == self.limit {
            core::hint::cold_path();
            self.renew_limit()?;
        }
        if size > LEAST && size > self.usual_size {
            core::hint::cold_path();
            return None;
        }
        self.chain.room(size)
    }

    /// Has [`room`](Self::room) give none until the next [`make_room`](Self::make_room). A queue
    /// that takes no requests does this, so that one which finds room need not ask its state.
    pub(crate) fn close(&mut self) {
        self.chain.end_claim();
    }

    /// Appends a WQE.
    ///
    /// # Safety
    ///
    /// As for [`Chain::append`], with the latest room of this queue.
    #[inline(always)]
    pub(crate) unsafe fn append(
        &mut self,
        room: Room,
        (id, quiet_before, detail): (u64, u32, T),
        fill: impl FnOnce(ElementWriter),
    ) {
        debug_assert!(self.outstanding() < self.depth);
        let (count, start) = (self.staged, room.start());
        let slot = Slot {
            id,
            start,
            quiet_before,
            detail,
        };
        // SAFETY: `count` is unpublished, and less than the depth ahead of those completed.
        unsafe { self.shadow.write(count, slot) };
        self.staged = count.wrapping_add(1);
        // SAFETY: passed on to the caller.
        unsafe { self.chain.append(self.bell.hal(), room, fill) };
    }

    /// Finds out whether a WQE of `size` elements has room, and how far later ones may go unasked.
    pub(crate) fn make_room(&mut self, size: u32) -> Result<Room, PostError> {
        if let Some(room) = self.room::<1>(size) {
            return Ok(room);
        }
        let full = PostError::QueueFull { depth: self.depth };
        let completed = self.renew_limit().ok_or(full)?;
        let oversized = size > self.usual_size;
        self.counting_until
            .take_if(|until| completed.wrapping_sub(*until).cast_signed() >= 0);
        let free = if completed != self.staged && (oversized || self.counting_until.is_some()) {
            self.chain.free_before(self.slot(completed).start)
        } else {
            self.ring().len()
        };
        let room = self.chain.claim(size, free)?;
        if oversized {
            self.counting_until = Some(self.staged.wrapping_add(1));
        }
        Ok(room)
    }

    /// Lets the completing half see what is staged. This precedes the doorbell,
    /// since a CQE may follow that at once.
    #[inline]
    pub(crate) fn publish(&mut self) {
        self.shadow.publish(self.staged);
    }

    /// Takes back what is staged and not published, and returns the first of it.
    pub(crate) fn roll_back(&mut self) -> Option<Slot<T>> {
        let published = self.published();
        let first = (published != self.staged).then(|| self.slot(published))?;
        self.chain.rewind(first.start);
        self.staged = published;
        Some(first)
    }

    /// Starts again from the first element, as firmware does after a reset.
    pub(crate) fn restart(&mut self, consumer: &mut Consumer<'_, T>) -> Result<(), SetupError> {
        // Ref: qelr `qelr_reset_qp_hwq_info`.
        self.shadow.restart(consumer)?;
        self.chain.rewind(0);
        self.staged = 0;
        self.limit = self.depth;
        self.counting_until = None;
        self.bell.record(0);
        Ok(())
    }
}
