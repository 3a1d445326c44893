//! The memory that the caller gives, and the rings and page lists that are made of it.

mod arena;
mod bitmap;
mod borrower;
mod page_list;
mod pages;
mod ring;
mod store;
mod volatile;

use qedr_hsi::limits::{PAGE_SIZE, RESERVED_LOCAL_KEY};
use qedr_ring::{ScatteredPages, Sge};

pub use self::arena::{Arena, Usage};
pub(crate) use self::borrower::Borrower;
pub(crate) use self::page_list::PageList;
pub(crate) use self::pages::DmaPages;
pub(crate) use self::ring::{QueueMemory, Ring};
pub(crate) use self::store::Stored;

/// The pages of a ring, as the [`Hal`](qedr_ring::Hal) of a
/// [`ControlPlane`](crate::ControlPlane) must name them.
pub type RingPages = ScatteredPages<'static>;

/// An address as the card sees it, which need not be the CPU's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[repr(transparent)]
pub struct BusAddress(pub u64);

impl BusAddress {
    /// The `length` bytes from here on the bus, under the reserved local key.
    /// Only a [privileged](crate::QpSettings::privileged) queue takes such a buffer.
    pub const fn sge(self, length: u32) -> Sge {
        Sge {
            address: self.0,
            length,
            key: RESERVED_LOCAL_KEY,
        }
    }

    pub(crate) const fn add(self, bytes: usize) -> Self {
        Self(self.0.wrapping_add(bytes as u64))
    }
}

/// 4 KiB, aligned. An array of them makes static memory for an [`Arena`].
#[derive(Clone)]
#[repr(C, align(4096))]
pub struct Page(pub [u8; PAGE_SIZE]);

impl Page {
    /// A page of zeros.
    pub const ZERO: Self = Self([0; PAGE_SIZE]);
}
