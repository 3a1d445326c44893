//! The numbers by which a card knows its objects.

/// A doorbell page (a DPI).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Dpi(pub u16);

/// A protection domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PdId(pub u16);

/// An XRC domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct XrcdId(pub u16);

/// A completion queue, by the icid in its doorbells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CqId(pub u16);

/// A completion notification queue. They count from 0 in the order of their creation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CnqId(pub u8);

/// A shared receive queue. XRC requests and CQEs carry this number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SrqId(pub u16);

/// The slot of a memory region. Slot 0 is the reserved local key's, and is never handed out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Tid(pub u32);

impl Tid {
    /// The local and remote key of this slot in the given generation.
    pub const fn key(self, generation: u8) -> u32 {
        self.0 << u8::BITS | generation as u32
    }

    /// The slot and generation that a key names.
    pub const fn from_key(key: u32) -> (Self, u8) {
        (Self(key >> u8::BITS), key as u8)
    }
}

/// A queue pair, by the even icid of its receive queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct QpId(pub u16);

impl QpId {
    const NUMBER_PREFIX: u32 = 0xff_0000;

    /// The icid in the receive queue's doorbells.
    pub const fn receive_icid(self) -> u16 {
        self.0
    }

    /// The icid in the send queue's doorbells. On [iWARP](crate::Config::iwarp) they have the receive queue's.
    pub const fn send_icid(self) -> u16 {
        self.0 | 1
    }

    /// The QP number that a peer addresses.
    pub const fn number(self) -> u32 {
        Self::NUMBER_PREFIX | self.0 as u32
    }

    /// The QP that has this number, if the card could have given it out.
    pub const fn from_number(number: u32) -> Option<Self> {
        let id = Self::of_icid(number as u16);
        if id.number() == number {
            Some(id)
        } else {
            None
        }
    }

    /// The QP that would own either of its two icids.
    pub(crate) const fn of_icid(icid: u16) -> Self {
        Self(icid & !1)
    }

    pub(crate) const fn of_slot(slot: u32) -> Self {
        Self((slot * 2) as u16)
    }

    /// The QP's place in the card's table.
    pub(crate) const fn slot(self) -> u16 {
        self.0 / 2
    }
}

/// A queue that a driver works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Queue {
    /// The send queue of a QP.
    Send(QpId),
    /// The receive queue of a QP.
    Receive(QpId),
    /// A shared receive queue.
    SharedReceive(SrqId),
    /// A completion queue.
    Completion(CqId),
}
