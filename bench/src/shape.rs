//! What a request on a send queue looks like, in terms that every contender shares.

use fastrand::Rng;
use qedr_ring::hsi::limits::MAX_SGES;

/// How far apart the pieces of a payload lie.
pub const PIECE_STRIDE: usize = 64;
/// The most bytes in an inline piece of a random request.
pub const MAX_RANDOM_PIECE: u8 = 32;

/// The numbers are those of `enum ibv_wr_opcode`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub enum Opcode {
    Write = 0,
    WriteWithImmediate = 1,
    Send = 2,
    SendWithImmediate = 3,
    Read = 4,
    CompareSwap = 5,
    FetchAdd = 6,
    SendWithInvalidate = 9,
}

impl Opcode {
    const ALL: [Self; 8] = [
        Self::Write,
        Self::WriteWithImmediate,
        Self::Send,
        Self::SendWithImmediate,
        Self::Read,
        Self::CompareSwap,
        Self::FetchAdd,
        Self::SendWithInvalidate,
    ];

    pub fn is_atomic(self) -> bool {
        matches!(self, Self::CompareSwap | Self::FetchAdd)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct Shape {
    pub opcode: Opcode,
    /// How many SGEs, or pieces of inline data.
    pub pieces: u8,
    pub inline: bool,
    pub xrc: bool,
    pub signaled: bool,
    /// Bytes in each inline piece, and then zeros.
    pub lengths: [u8; MAX_SGES],
}

impl Shape {
    pub const SEND: Self = Self::new(Opcode::Send, 1);
    pub const WRITE: Self = Self::new(Opcode::Write, 1);
    pub const READ: Self = Self::new(Opcode::Read, 1);
    pub const ATOMIC: Self = Self::new(Opcode::FetchAdd, 1);
    pub const NO_PAYLOAD: Self = Self::new(Opcode::WriteWithImmediate, 0);
    pub const HEADER_AND_BODY: Self = Self::new(Opcode::Send, 2);
    pub const GATHER: Self = Self {
        signaled: true,
        ..Self::new(Opcode::Write, 4)
    };
    pub const XRC: Self = Self {
        xrc: true,
        ..Self::SEND
    };

    const fn new(opcode: Opcode, pieces: u8) -> Self {
        Self {
            opcode,
            pieces,
            inline: false,
            xrc: false,
            signaled: false,
            lengths: [0; MAX_SGES],
        }
    }

    /// The same request with its payload inline, in pieces of these lengths.
    pub const fn inline(mut self, lengths: &[u8]) -> Self {
        let (used, _) = self.lengths.split_at_mut(lengths.len());
        used.copy_from_slice(lengths);
        Self {
            inline: true,
            pieces: lengths.len() as u8,
            ..self
        }
    }

    pub fn inline_bytes(self) -> u32 {
        self.lengths.into_iter().map(u32::from).sum()
    }

    /// Any valid request. Each opcode and number of pieces is as likely as another, half of
    /// the requests are signaled, and half of the payloads that may be inline are.
    pub fn random(rng: &mut Rng) -> Self {
        let opcode = Opcode::ALL[rng.usize(..Opcode::ALL.len())];
        let pieces = match opcode.is_atomic() {
            true => 1,
            false => rng.u8(..=MAX_SGES as u8),
        };
        let shape = Self {
            signaled: rng.bool(),
            ..Self::new(opcode, pieces)
        };
        if pieces == 0 || opcode == Opcode::Read || opcode.is_atomic() || rng.bool() {
            return shape;
        }
        let lengths = [(); MAX_SGES].map(|()| rng.u8(1..=MAX_RANDOM_PIECE));
        shape.inline(&lengths[..pieces.into()])
    }

    /// Calls `post` with this shape, as a constant but for its lengths. A program's call
    /// names its operation and its kind of payload, so each gets a loop of its own.
    #[inline(always)]
    pub fn as_constant(self, post: impl FnOnce(Self)) {
        #[inline(never)]
        fn apart(run: impl FnOnce()) {
            run();
        }
        let lengths = self.lengths;
        macro_rules! loops {
            ($($shape:expr),+) => {$(
                if self == (Self { lengths, ..$shape }) {
                    return apart(move || post(Self { lengths, ..const { $shape } }));
                }
            )+};
        }
        loops!(
            Self::SEND,
            Self::WRITE,
            Self::READ,
            Self::ATOMIC,
            Self::NO_PAYLOAD,
            Self::HEADER_AND_BODY,
            Self::GATHER,
            Self::XRC,
            Self::SEND.inline(&[0]),
            Self::SEND.inline(&[0, 0]),
            Self::WRITE.inline(&[0])
        );
        panic!("there is no loop for {self:?}");
    }
}
