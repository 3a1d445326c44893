//! The posting half of a send queue.

mod completer;
mod config;
mod dpm;
mod inline;
mod key_wqe;
mod wqe;

use qedr_hsi::{WqeControl, WqeFlags, WqeType};
use zerocopy::transmute;

pub use self::completer::SendCompleter;
pub use self::config::SendConfig;
pub use self::dpm::Dpm;
pub use self::inline::Simd;
pub(crate) use self::wqe::{ATOMIC_ELEMENTS, HEADER_ELEMENTS};
use crate::chain::Room;
use crate::dma::{ElementRing, ElementWriter};
use crate::work_queue::WorkQueue;
use crate::{
    CompletionQueue, Hal, Opcode, PostError, Protocol, QpState, SeatId, SendRequest, SetupError,
    Table,
};

/// What the driver remembers of a request besides its id.
/// It is stored as one word, whose second half is the WQE's control word but for its first byte.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct SendDetail {
    length: u32,
    opcode: Opcode,
    /// With `inline` set for an empty inline request too.
    flags: WqeFlags,
    size: u8,
    previous_size: u8,
}

impl SendDetail {
    #[inline]
    fn changes_key(&self) -> bool {
        matches!(self.opcode, Opcode::LocalInvalidate | Opcode::FastRegister)
    }
}

/// The posting half of a send queue.
pub struct SendQueue<'a, H: Hal> {
    queue: WorkQueue<'a, H, SendDetail>,
    /// A bit for each [`WqeType`] that may be posted now; none in the wrong state.
    accepted: u16,
    /// A bit for each [`WqeType`] that may ever be posted.
    supported: u16,
    /// The length of the run of unsignaled requests that the last one ends.
    quiet: u32,
    /// Parts of the next WQE's [control word](control_bits): the flags that every request gets,
    /// and the size of the WQE before it. Ref: qelr `__qelr_post_send`.
    forced_flags: u32,
    previous_size: u32,
    /// The DPM modes that the peer allows.
    dpm: Dpm,
    /// DPM is tried while no more requests than this are outstanding, so zero turns it off.
    dpm_outstanding: u32,
    configured_dpm: Dpm,
    simd: Simd,
    protocol: Protocol,
    state: QpState,
    peer_is_local: bool,
}

impl<'a, H: Hal> SendQueue<'a, H> {
    /// Makes the two halves of a queue, in the reset state.
    ///
    /// `pages` must be exactly those that the card was given, and `shadow` at
    /// least as long as the [shape](crate::SendShape::shadow_words) asks.
    pub fn new(
        hal: H,
        pages: H::Pages,
        shadow: &'a mut [u64],
        config: SendConfig,
    ) -> Result<(Self, SendCompleter<'a>), SetupError> {
        let (shape, supported, dpm) = (config.shape, config.supported_types(), config.usable_dpm());
        dpm.check_window(&hal)?;
        let ring = ElementRing::new(pages, shape.pages())?;
        let (queue, consumer) = WorkQueue::new(hal, config.doorbell, ring, shadow, shape.depth())?;
        let mut sq = Self {
            queue,
            accepted: 0,
            supported,
            quiet: 0,
            previous_size: 0,
            forced_flags: control_bits(
                WqeFlags::NONE.with(WqeFlags::SIGNALED, config.signal_all),
                0,
                0,
            ),
            dpm: Dpm::OFF,
            dpm_outstanding: 0,
            configured_dpm: dpm,
            simd: config.simd,
            protocol: shape.protocol(),
            state: QpState::Reset,
            peer_is_local: false,
        };
        sq.apply_state();
        Ok((sq, SendCompleter::new(consumer)))
    }

    /// Follows the card to a new state. For the reset state, use [`reset`](Self::reset).
    ///
    /// An iWARP queue takes requests in every state, because the connection
    /// manager moves it without the driver's knowledge.
    pub fn set_state(&mut self, state: QpState) {
        self.state = state;
        self.apply_state();
    }

    /// Says whether the peer has this port's own GID. Enhanced DPM cannot loop back.
    pub fn set_peer_is_local(&mut self, local: bool) {
        self.peer_is_local = local;
        self.apply_state();
    }

    fn apply_state(&mut self) {
        use QpState::{Error, ReadyToSend, SendQueueDrain, SendQueueError};
        let running = self.protocol == Protocol::Iwarp || self.state == ReadyToSend;
        // Ref: qelr `qelr_post_send`.
        let open = running || matches!(self.state, SendQueueDrain | SendQueueError | Error);
        self.accepted = if open { self.supported } else { 0 };
        if !open {
            self.queue.close();
        }
        self.dpm = match self.peer_is_local {
            true => self.configured_dpm.without_enhanced(),
            false => self.configured_dpm,
        };
        self.dpm_outstanding = self.dpm.most_outstanding(running);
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
        if self.protocol == Protocol::Roce {
            self.queue.restart(cq.send_completer(seat)?.consumer())?;
            cq.note_reset(seat)?;
            self.quiet = 0;
            self.previous_size = 0;
        }
        self.set_state(QpState::Reset);
        Ok(())
    }

    /// Requests that are staged or published, and have not completed.
    pub fn outstanding(&self) -> u32 {
        self.queue.outstanding()
    }

    /// The unsignaled requests that have been staged since the last signaled one.
    #[inline]
    #[doc(hidden)]
    pub fn unsignaled(&self) -> u32 {
        self.quiet
    }

    /// Stages one request, and publishes it with any that were staged before.
    ///
    /// # Safety
    ///
    /// As for [`stage`](Self::stage).
    #[inline]
    #[doc(alias = "ibv_post_send")]
    pub unsafe fn post(&mut self, request: &SendRequest<'_>) -> Result<(), PostError> {
        // SAFETY: passed on to the caller.
        unsafe { self.stage(request) }?;
        self.publish();
        Ok(())
    }

    /// Hands the staged requests to the card, with one doorbell.
    ///
    /// A lone request on an idle queue goes by direct packet mode where it can.
    #[inline]
    pub fn publish(&mut self) {
        let (first, end) = (self.queue.published(), self.queue.staged());
        if first == end {
            return;
        }
        let may_push = self.queue.backlog() <= self.dpm_outstanding;
        self.queue.publish();
        match may_push {
            true => self.push_or_ring(first),
            false => self.queue.bell.ring(end),
        }
    }

    /// It ends the publishing, so that the caller keeps no register across the call.
    #[inline(never)]
    fn push_or_ring(&self, first: u32) {
        if !self.dpm.push(&self.queue, first) {
            self.queue.bell.ring(self.queue.staged());
        }
    }

    /// Takes back the requests that are staged and not published.
    pub fn discard(&mut self) {
        if let Some(first) = self.queue.roll_back() {
            self.previous_size = control_bits(WqeFlags::NONE, 0, first.detail.previous_size);
            self.quiet = first.quiet_before;
        }
    }

    /// Rings the last doorbell again, after the card has reported dropping some.
    pub fn replay_doorbell(&mut self) {
        self.queue.bell.ring(self.queue.published());
    }

    #[inline]
    fn check_accepted(&self, kind: WqeType) -> Result<(), PostError> {
        if self.accepted & config::type_bit(kind) != 0 {
            return Ok(());
        }
        match self.accepted {
            0 => PostError::WrongState(self.state).refuse(),
            _ => PostError::Unsupported(kind).refuse(),
        }
    }

    /// Appends a WQE, whose first element ends in the control word that `fill` is given.
    ///
    /// # Safety
    ///
    /// As for [`WorkQueue::append`].
    #[inline(always)]
    unsafe fn append(
        &mut self,
        room: Room,
        outline: Outline,
        fill: impl FnOnce(ElementWriter, WqeControl),
    ) {
        let Outline {
            id,
            kind,
            opcode,
            length,
            size,
            flags,
        } = outline;
        let (size, quiet_before) = (size as u8, self.quiet);
        let control: WqeControl =
            transmute!(control_bits(flags, size, 0) | self.forced_flags | self.previous_size);
        let control = WqeControl { kind, ..control };
        let detail = SendDetail {
            length,
            opcode,
            flags: control.flags,
            size: control.size,
            previous_size: control.previous_size,
        };
        self.previous_size = control_bits(WqeFlags::NONE, 0, size);
        self.quiet = if control.flags.signaled() {
            0
        } else {
            self.quiet.wrapping_add(1)
        };
        // SAFETY: passed on to the caller.
        unsafe {
            self.queue.append(
                room,
                (id, quiet_before, detail),
                #[inline(always)]
                |writer| fill(writer, control),
            );
        }
    }
}

/// A control word with no type, as a number that others can be joined to in one step.
#[inline]
fn control_bits(flags: WqeFlags, size: u8, previous_size: u8) -> u32 {
    transmute!(WqeControl {
        kind: WqeType(0),
        flags,
        size,
        previous_size,
    })
}

/// A request that has been checked and measured.
#[derive(Clone, Copy)]
struct Outline {
    id: u64,
    kind: WqeType,
    opcode: Opcode,
    flags: WqeFlags,
    /// Bytes in the message.
    length: u32,
    /// Elements in the WQE.
    size: u32,
}
