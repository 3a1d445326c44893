//! The syndrome of an acknowledgement, and the codes inside it.

const KIND_SHIFT: u32 = 5;
const CODE_MASK: u8 = 0x1f;
const KIND_ACK: u8 = 0;
const KIND_RNR: u8 = 1;
const KIND_NAK: u8 = 3;

/// The number of free receives that each credit code stands for. The code after these means that
/// the responder does not count.
const CREDITS: [u16; 31] = [
    0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536,
    2048, 3072, 4096, 6144, 8192, 12288, 16384, 24576, 32768,
];

/// The wait, in nanoseconds, that an RNR timer code asks for.
pub(crate) fn rnr_wait(code: u8) -> u64 {
    const UNIT: u64 = 10_000;
    const CODE_0: u64 = 65_536;
    const CODE_31: u64 = 49_152;
    // Between those two, the timer codes follow the same series as the credit codes.
    UNIT * match CREDITS.get(usize::from(code)) {
        Some(0) => CODE_0,
        Some(&units) => units.into(),
        None => CODE_31,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Nak {
    Sequence = 0,
    InvalidRequest = 1,
    Access = 2,
    Operational = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syndrome {
    Ack { credits: Option<u16> },
    Rnr { timer: u8 },
    Nak(Nak),
    Reserved,
}

impl Syndrome {
    pub fn from_byte(byte: u8) -> Self {
        let code = byte & CODE_MASK;
        match (byte >> KIND_SHIFT, code) {
            (KIND_ACK, _) => Self::Ack {
                credits: CREDITS.get(usize::from(code)).copied(),
            },
            (KIND_RNR, timer) => Self::Rnr { timer },
            (KIND_NAK, 0) => Self::Nak(Nak::Sequence),
            (KIND_NAK, 1) => Self::Nak(Nak::InvalidRequest),
            (KIND_NAK, 2) => Self::Nak(Nak::Access),
            (KIND_NAK, 3) => Self::Nak(Nak::Operational),
            _ => Self::Reserved,
        }
    }

    /// Credits round down to the next that has a code.
    pub fn to_byte(self) -> u8 {
        let (kind, code) = match self {
            Self::Ack { credits: None } => (KIND_ACK, CODE_MASK),
            Self::Ack {
                credits: Some(credits),
            } => (
                KIND_ACK,
                CREDITS.partition_point(|&step| step <= credits) as u8 - 1,
            ),
            Self::Rnr { timer } => (KIND_RNR, timer),
            Self::Nak(nak) => (KIND_NAK, nak as u8),
            Self::Reserved => (KIND_NAK, CODE_MASK),
        };
        kind << KIND_SHIFT | code
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rnr_codes_give_the_waits_of_the_specification() {
        let microseconds = [0, 1, 5, 12, 14, 30, 31].map(|code| rnr_wait(code) / 1000);
        assert_eq!(
            microseconds,
            [655_360, 10, 60, 640, 1_280, 327_680, 491_520]
        );
    }

    #[test]
    fn credits_round_down() {
        let code = |credits| Syndrome::Ack { credits }.to_byte();
        assert_eq!(
            [Some(0), Some(5), Some(6), Some(u16::MAX), None].map(code),
            [0, 4, 5, 30, 31]
        );
    }
}
