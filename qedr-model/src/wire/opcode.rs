//! The opcodes of the RC and XRC transports.

use core::fmt;

/// How many opcodes each transport has, a reserved one included.
pub(crate) const OPCODES: usize = 24;

const TRANSPORT_MASK: u8 = 0xe0;
const RC: u8 = 0x00;
const XRC: u8 = 0xa0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Send,
    Write,
    Read,
    CompareSwap,
    FetchAdd,
    ReadResponse,
    Ack,
    AtomicAck,
}

impl Operation {
    pub fn is_request(self) -> bool {
        !matches!(self, Self::ReadResponse | Self::Ack | Self::AtomicAck)
    }

    pub fn is_atomic(self) -> bool {
        matches!(self, Self::CompareSwap | Self::FetchAdd)
    }

    /// Whether only a response with data, and no plain ACK, can finish this request.
    pub fn returns_data(self) -> bool {
        self == Self::Read || self.is_atomic()
    }

    pub fn has_payload(self) -> bool {
        matches!(self, Self::Send | Self::Write | Self::ReadResponse)
    }
}

/// The 32 bits that may come with a message's last packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trailer {
    None,
    Immediate,
    Invalidate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Opcode {
    pub operation: Operation,
    pub first: bool,
    pub last: bool,
    pub trailer: Trailer,
    pub xrc: bool,
}

impl Opcode {
    /// The opcode of a message that is one packet.
    pub fn only(operation: Operation, xrc: bool) -> Self {
        Self {
            operation,
            first: true,
            last: true,
            trailer: Trailer::None,
            xrc,
        }
    }

    #[inline]
    pub fn from_byte(byte: u8) -> Option<Self> {
        use Operation::*;
        let xrc = match byte & TRANSPORT_MASK {
            RC => false,
            XRC => true,
            _ => return None,
        };
        let index = byte & !TRANSPORT_MASK;
        let operation = match index {
            0..=5 | 22 | 23 => Send,
            6..=11 => Write,
            12 => Read,
            13..=16 => ReadResponse,
            17 => Ack,
            18 => AtomicAck,
            19 => CompareSwap,
            20 => FetchAdd,
            _ => return None,
        };
        let (first, last) = match index {
            0 | 6 | 13 => (true, false),
            1 | 7 | 14 => (false, false),
            2 | 3 | 8 | 9 | 15 | 22 => (false, true),
            _ => (true, true),
        };
        let trailer = match index {
            3 | 5 | 9 | 11 => Trailer::Immediate,
            22 | 23 => Trailer::Invalidate,
            _ => Trailer::None,
        };
        Some(Self {
            operation,
            first,
            last,
            trailer,
            xrc,
        })
    }

    /// The number of the opcode within its transport.
    #[inline]
    pub fn index(self) -> u8 {
        // Sends and writes each run: first, middle, last, last with immediate, only, only with.
        let immediate = u8::from(self.trailer == Trailer::Immediate);
        let (place, response_place) = match (self.first, self.last) {
            (true, false) => (0, 0),
            (false, false) => (1, 1),
            (false, true) => (2 + immediate, 2),
            (true, true) => (4 + immediate, 3),
        };
        match self.operation {
            Operation::Send if self.trailer == Trailer::Invalidate => 22 + u8::from(self.first),
            Operation::Send => place,
            Operation::Write => 6 + place,
            Operation::Read => 12,
            Operation::ReadResponse => 13 + response_place,
            Operation::Ack => 17,
            Operation::AtomicAck => 18,
            Operation::CompareSwap => 19,
            Operation::FetchAdd => 20,
        }
    }

    pub fn to_byte(self) -> u8 {
        self.index() | if self.xrc { XRC } else { RC }
    }

    /// Whether the responder needs a receive WQE for this packet.
    pub fn takes_receive(self) -> bool {
        match self.operation {
            Operation::Send => self.first,
            _ => self.trailer == Trailer::Immediate,
        }
    }

    pub fn has_xrceth(self) -> bool {
        self.xrc && self.operation.is_request()
    }

    pub fn has_reth(self) -> bool {
        self.first && matches!(self.operation, Operation::Write | Operation::Read)
    }

    pub fn has_aeth(self) -> bool {
        !self.operation.is_request() && (self.first || self.last)
    }
}

impl fmt::Display for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let transport = if self.xrc { "XRC" } else { "RC" };
        let operation = match self.operation {
            Operation::Send => "send",
            Operation::Write => "write",
            Operation::Read => "read request",
            Operation::CompareSwap => "compare-and-swap",
            Operation::FetchAdd => "fetch-and-add",
            Operation::ReadResponse => "read response",
            Operation::Ack => "acknowledge",
            Operation::AtomicAck => "atomic acknowledge",
        };
        let place = match (self.first, self.last) {
            _ if !self.operation.has_payload() => "",
            (true, false) => " first",
            (false, false) => " middle",
            (false, true) => " last",
            (true, true) => " only",
        };
        let trailer = match self.trailer {
            Trailer::None => "",
            Trailer::Immediate => " with immediate",
            Trailer::Invalidate => " with invalidate",
        };
        write!(f, "{transport} {operation}{place}{trailer}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_opcode_survives_a_round_trip() {
        let known = (0..=u8::MAX).filter_map(|byte| Some((byte, Opcode::from_byte(byte)?)));
        let checked = known.inspect(|(byte, opcode)| assert_eq!(opcode.to_byte(), *byte));
        assert_eq!(checked.count(), 2 * (OPCODES - 1));
    }
}
