//! The packets of QP 1, which the card carries to and from its host without reading them.

use super::headers::{BTH_SIZE, Bth};
use super::icrc;
use crate::Path;

/// The opcode of a UD send, the only kind of packet that QP 1 takes.
pub(crate) const UD_SEND_ONLY: u8 = 0x64;

const MAD_SIZE: usize = 256;
const DETH_SIZE: usize = 8;
const GENERAL_SERVICES_QP: u32 = 1;
const GENERAL_SERVICES_KEY: u32 = 0x8001_0000;

/// A management datagram, such as a connection manager's, from one card's QP 1 to another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Datagram {
    /// This card's address and the peer's, whichever way the datagram travels.
    pub path: Path,
    /// What lies between the DETH and the ICRC.
    pub mad: [u8; MAD_SIZE],
}

impl Datagram {
    /// The size of its packet, without the ICRC.
    pub(crate) const SIZE: usize = BTH_SIZE + DETH_SIZE + MAD_SIZE;

    /// A datagram to send.
    pub const fn new(path: Path, mad: [u8; MAD_SIZE]) -> Self {
        Self { path, mad }
    }

    /// Reads a UD send's payload. Nothing is returned for any other QP, Q_Key or size.
    pub(crate) fn parse(path: Path, payload: &[u8]) -> Option<Self> {
        let (bth, rest) = Bth::parse(payload.split_last_chunk::<{ icrc::SIZE }>()?.0)?;
        let (deth, mad) = rest.split_first_chunk::<DETH_SIZE>()?;
        let is_for_host = (bth.destination_qp, bth.padding) == (GENERAL_SERVICES_QP, 0)
            && deth.starts_with(&GENERAL_SERVICES_KEY.to_be_bytes());
        is_for_host.then_some(Self::new(path, mad.try_into().ok()?))
    }

    pub(crate) fn write(&self, psn: u32, buffer: &mut [u8]) {
        let bth = Bth {
            opcode: UD_SEND_ONLY,
            solicited: false,
            padding: 0,
            destination_qp: GENERAL_SERVICES_QP,
            ack_request: false,
            psn,
        };
        let deth = [GENERAL_SERVICES_KEY, GENERAL_SERVICES_QP].map(u32::to_be_bytes);
        let (headers, mad) = buffer[..Self::SIZE].split_at_mut(BTH_SIZE + DETH_SIZE);
        headers[..BTH_SIZE].copy_from_slice(&bth.to_bytes());
        headers[BTH_SIZE..].copy_from_slice(deth.as_flattened());
        mad.copy_from_slice(&self.mad);
    }
}
