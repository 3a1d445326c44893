//! How much memory a queue needs for what is asked of it.
//!
//! Everything here is `const`, so that static storage can be sized with it.

use qedr_hsi::limits::{
    ELEMENT_SIZE, IWARP_MAX_INLINE, MAX_CQ_DEPTH, MAX_QUEUE_DEPTH, MAX_SGES, ROCE_MAX_INLINE,
};

use crate::dma::{CQES_PER_PAGE, ELEMENTS_PER_PAGE};
use crate::send::{ATOMIC_ELEMENTS, HEADER_ELEMENTS, SendDetail};
use crate::{Resource, SetupError, shadow, srq};

/// The value raised to at least `$least`, or an early return if it is past
/// `$most`. A `const fn` cannot use `?`.
macro_rules! within {
    ($resource:ident, $value:expr, $least:expr, $most:expr) => {
        match SetupError::at_most(Resource::$resource, $value, $most) {
            Ok(value) => max(value, $least),
            Err(error) => return Err(error),
        }
    };
}

const fn max(a: u32, b: u32) -> u32 {
    if a > b { a } else { b }
}

const fn min(a: u32, b: u32) -> u32 {
    if a < b { a } else { b }
}

const fn ring_pages(depth: u32, elements_each: u32) -> u32 {
    depth
        .wrapping_mul(elements_each)
        .div_ceil(ELEMENTS_PER_PAGE)
}

/// The transport that the card's port runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[non_exhaustive]
pub enum Protocol {
    /// RDMA over Converged Ethernet.
    Roce,
    /// RDMA over TCP. It has no immediate values and no XRC.
    Iwarp,
}

impl Protocol {
    /// The most inline bytes in one request.
    pub const fn max_inline(self) -> u32 {
        match self {
            Self::Roce => ROCE_MAX_INLINE as u32,
            Self::Iwarp => IWARP_MAX_INLINE as u32,
        }
    }
}

/// The size of a send queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
pub struct SendShape {
    protocol: Protocol,
    depth: u32,
    /// Elements that each request may have after its header.
    payload_elements: u32,
}

impl SendShape {
    /// A queue for `depth` requests (at least one), each of which is an atomic,
    /// or has up to `sges` SGEs or `inline` bytes.
    pub const fn new(
        protocol: Protocol,
        depth: u32,
        sges: u32,
        inline: u32,
    ) -> Result<Self, SetupError> {
        let depth = within!(Depth, depth, 1, MAX_QUEUE_DEPTH);
        let sges = within!(
            Sges,
            sges,
            ATOMIC_ELEMENTS - HEADER_ELEMENTS,
            MAX_SGES as u32
        );
        let inline = within!(InlineBytes, inline, 0, protocol.max_inline());
        let payload_elements = max(sges, inline.div_ceil(ELEMENT_SIZE as u32));
        Ok(Self {
            protocol,
            depth,
            payload_elements,
        })
    }

    /// The protocol that the queue was sized for.
    pub const fn protocol(self) -> Protocol {
        self.protocol
    }

    /// Requests that the queue holds.
    pub const fn depth(self) -> u32 {
        self.depth
    }

    /// SGEs that every request of a full queue may have.
    pub const fn sges(self) -> u32 {
        min(self.payload_elements, MAX_SGES as u32)
    }

    /// Inline bytes that every request of a full queue may have.
    pub const fn inline(self) -> u32 {
        self.payload_elements.wrapping_mul(ELEMENT_SIZE as u32)
    }

    /// 4 KiB pages for the ring.
    pub const fn pages(self) -> u32 {
        ring_pages(
            self.depth,
            self.payload_elements.wrapping_add(HEADER_ELEMENTS),
        )
    }

    /// Words of ordinary memory for the driver's own record.
    pub const fn shadow_words(self) -> usize {
        shadow::words::<SendDetail>(self.depth)
    }
}

/// The size of a queue pair's own receive queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
pub struct ReceiveShape {
    depth: u32,
    sges: u32,
}

impl ReceiveShape {
    /// A queue for `depth` requests of up to `sges` SGEs, at least one of each.
    pub const fn new(depth: u32, sges: u32) -> Result<Self, SetupError> {
        let depth = within!(Depth, depth, 1, MAX_QUEUE_DEPTH);
        let sges = within!(Sges, sges, 1, MAX_SGES as u32);
        Ok(Self { depth, sges })
    }

    /// Requests that the queue holds.
    pub const fn depth(self) -> u32 {
        self.depth
    }

    /// SGEs that every request of a full queue may have.
    pub const fn sges(self) -> u32 {
        self.sges
    }

    /// 4 KiB pages for the ring.
    pub const fn pages(self) -> u32 {
        ring_pages(self.depth, self.sges)
    }

    /// Words of ordinary memory for the driver's own record.
    pub const fn shadow_words(self) -> usize {
        shadow::words::<()>(self.depth)
    }
}

/// The size of a shared receive queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
pub struct SrqShape(ReceiveShape);

impl SrqShape {
    /// A queue for `depth` requests of up to `sges` SGEs, at least one of each.
    pub const fn new(depth: u32, sges: u32) -> Result<Self, SetupError> {
        match ReceiveShape::new(depth, sges) {
            Ok(shape) => Ok(Self(shape)),
            Err(error) => Err(error),
        }
    }

    /// Requests that the queue holds.
    pub const fn depth(self) -> u32 {
        self.0.depth
    }

    /// SGEs that every request of a full queue may have.
    pub const fn sges(self) -> u32 {
        self.0.sges
    }

    /// 4 KiB pages for the ring. The producer counters need one more.
    ///
    /// Every request has room for four SGEs, which is
    /// the vendor's margin against overwriting a WQE that firmware still reads.
    pub const fn pages(self) -> u32 {
        // Ref: qelr `qelr_create_srq_buffers`.
        ring_pages(self.depth(), srq::MAX_ELEMENTS)
    }

    /// The pages that hold the requests with no margin.
    pub(crate) const fn least_pages(self) -> u32 {
        ring_pages(self.depth(), self.sges().wrapping_add(srq::HEADER_ELEMENTS))
    }

    /// Words of ordinary memory for the driver's own record.
    pub const fn shadow_words(self) -> usize {
        srq::shadow_words(self.depth())
    }
}

/// The size of a completion queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
pub struct CqShape {
    pages: u32,
}

impl CqShape {
    /// The entries to ask for beyond the depth, for polls to
    /// [save doorbells](crate::CompletionQueue::require_depth) with.
    pub const SPARE: u32 = 32;

    /// A queue for at least `depth` completions.
    pub const fn new(depth: u32) -> Result<Self, SetupError> {
        // The card keeps one entry of the ring empty.
        let entries = within!(Depth, depth, 1, MAX_CQ_DEPTH - 1).wrapping_add(1);
        Ok(Self {
            pages: entries.div_ceil(CQES_PER_PAGE),
        })
    }

    /// Completions that the queue holds.
    pub const fn depth(self) -> u32 {
        self.pages.wrapping_mul(CQES_PER_PAGE).wrapping_sub(1)
    }

    /// 4 KiB pages for the ring.
    pub const fn pages(self) -> u32 {
        self.pages
    }
}
