//! Why a call was refused.

use core::fmt::{self, Display, Formatter};
use core::net::IpAddr;
use core::ops::RangeInclusive;

use crate::State;

/// Why a call was refused. The manager is as it was before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[non_exhaustive]
pub enum Error {
    /// Every slot is in use.
    TableFull,
    /// The id has been destroyed, or was never given out.
    UnknownId,
    /// The call does not apply in the id's state.
    WrongState(State),
    /// Another listener takes some of the same requests.
    AddressInUse,
    /// A route has a wildcard, broadcast or multicast address.
    NotUnicast(IpAddr),
    /// A route has IPv4 at one end and IPv6 at the other.
    MixedFamilies,
    /// The MTU is not a power of two from 256 to 4096.
    BadMtu(u16),
    /// A number is outside its range.
    OutOfRange {
        /// The field or argument.
        name: &'static str,
        /// Its value.
        given: u32,
        /// The least allowed.
        least: u32,
        /// The most allowed.
        most: u32,
    },
    /// The private data does not fit its message.
    PrivateDataTooLong {
        /// Bytes given.
        length: usize,
        /// The most allowed.
        limit: usize,
    },
}

pub(crate) fn check_range(
    name: &'static str,
    given: impl Into<u32>,
    range: RangeInclusive<u32>,
) -> Result<(), Error> {
    let given = given.into();
    if range.contains(&given) {
        return Ok(());
    }
    let (least, most) = range.into_inner();
    Err(Error::OutOfRange {
        name,
        given,
        least,
        most,
    })
}

impl Display for Error {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::TableFull => f.write_str("every slot of the connection manager is in use"),
            Self::UnknownId => f.write_str("the id names no listener or connection"),
            Self::WrongState(state) => write!(f, "the id is in the {state:?} state"),
            Self::AddressInUse => f.write_str("another listener has that address and port"),
            Self::NotUnicast(address) => write!(f, "{address} is not the address of one host"),
            Self::MixedFamilies => f.write_str("the route mixes IPv4 and IPv6"),
            Self::BadMtu(mtu) => write!(f, "MTU {mtu} is not a power of two from 256 to 4096"),
            Self::OutOfRange {
                name,
                given,
                least,
                most,
            } => {
                write!(f, "{name} is {given}, and must be from {least} to {most}")
            }
            Self::PrivateDataTooLong { length, limit } => {
                write!(
                    f,
                    "{length} bytes of private data exceed the limit of {limit}"
                )
            }
        }
    }
}

impl core::error::Error for Error {}
