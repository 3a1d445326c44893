//! What two queue pairs tell each other before they connect.

use std::net::Ipv6Addr;

use zerocopy::big_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Error, Mtu, Result};

/// All that is needed to connect to a queue pair. Send it to the peer by any means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Endpoint {
    /// The port's address.
    pub gid: Ipv6Addr,
    /// The queue pair's number.
    pub qp_number: u32,
    /// The sequence number of the first packet that it will send.
    pub first_psn: u32,
    /// The largest packet that it takes. A connection uses the smaller of its ends'.
    pub mtu: Mtu,
    /// How many reads and atomics it serves at once.
    pub reads: u8,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Wire {
    mark: [u8; 2],
    mtu: u8,
    reads: u8,
    qp_number: U32,
    first_psn: U32,
    gid: [u8; 16],
}

/// Tells an endpoint from stray bytes, and this layout from any later one.
const MARK: [u8; 2] = *b"Q1";

impl Endpoint {
    /// The length of the serial form.
    pub const SIZE: usize = size_of::<Wire>();

    /// The endpoint of a peer that uses some other handshake. It is taken to
    /// have an MTU of 1,024 and to serve one read, which the fields can correct.
    pub const fn new(gid: Ipv6Addr, qp_number: u32, first_psn: u32) -> Self {
        Self {
            gid,
            qp_number,
            first_psn,
            mtu: Mtu::Bytes1024,
            reads: 1,
        }
    }

    /// The serial form, which is the same on every host.
    pub fn to_bytes(&self) -> [u8; Self::SIZE] {
        zerocopy::transmute!(Wire {
            mark: MARK,
            mtu: self.mtu as u8,
            reads: self.reads,
            qp_number: self.qp_number.into(),
            first_psn: self.first_psn.into(),
            gid: self.gid.octets(),
        })
    }

    /// Reads the serial form.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let refuse = |reason: String| Error::invalid("read an endpoint", reason);
        let wire = Wire::read_from_bytes(bytes).map_err(|_| {
            refuse(format!(
                "it has {} bytes in place of {}",
                bytes.len(),
                Self::SIZE
            ))
        })?;
        if wire.mark != MARK {
            return Err(refuse(format!(
                "it starts with {:02x?} in place of {MARK:02x?}",
                wire.mark
            )));
        }
        Ok(Self {
            gid: wire.gid.into(),
            qp_number: wire.qp_number.get(),
            first_psn: wire.first_psn.get(),
            mtu: Mtu::from_code(wire.mtu)
                .ok_or_else(|| refuse(format!("{} is no MTU's code", wire.mtu)))?,
            reads: wire.reads,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BYTES: &[u8; Endpoint::SIZE] =
        b"Q1\x03\x01\0\xff\0\x02\0\x12\x34\x56\0\0\0\0\0\0\0\0\0\0\xff\xff\x7f\0\0\x01";

    #[test]
    fn the_serial_form_is_fixed() {
        let endpoint = Endpoint::new("::ffff:127.0.0.1".parse().unwrap(), 0xff_0002, 0x12_3456);
        assert_eq!(&endpoint.to_bytes(), BYTES);
        assert_eq!(Endpoint::from_bytes(BYTES).unwrap(), endpoint);
        assert_eq!(endpoint.mtu.bytes(), 1024);
    }

    #[test]
    fn other_bytes_are_refused() {
        let refusal = |bytes: &[u8]| Endpoint::from_bytes(bytes).unwrap_err().to_string();
        assert!(refusal(&BYTES[1..]).ends_with("it has 27 bytes in place of 28"));
        assert!(refusal(&[0; Endpoint::SIZE]).contains("starts with [00, 00]"));
        assert!(refusal(&[b"Q1\x06", &BYTES[3..]].concat()).ends_with("6 is no MTU's code"));
    }
}
