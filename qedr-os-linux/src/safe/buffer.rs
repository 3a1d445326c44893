//! Registered memory that moves into a request, and comes back with its completion.

use std::fmt::{self, Debug, Formatter};
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;

use qedr_ring::Sge;
use qedr_ring::hsi::limits::MAX_MESSAGE_SIZE;

use super::region::Region;
use crate::{Access, Error, Pd, Result};

/// Neighbours share no cache line, so the card's work on one does not slow the CPU's on the next.
const ALIGNMENT: usize = 64;

/// A piece of registered memory that no peer can reach.
///
/// Whoever holds it is its only user, so it reads and writes as a slice of
/// [`len`](slice::len) bytes. A send or write carries those bytes, and a read
/// fills them. A receive may fill the whole [`capacity`](Self::capacity), and
/// sets the length to what arrived in it: 0 for a write with an immediate.
///
/// Posting takes the buffer, so it cannot be touched while the card has it:
///
/// ```compile_fail,E0382
/// # use qedr_os_linux::*;
/// # fn f(qp: &mut Qp, mut buffer: Buffer) -> Result<()> {
/// qp.post(Request::new(1, Operation::send(), buffer))?;
/// buffer[0] = 1;
/// # Ok(()) }
/// ```
///
/// Nor can it be freed:
///
/// ```compile_fail,E0382
/// # use qedr_os_linux::*;
/// # fn f(qp: &mut Qp, buffer: Buffer) -> Result<()> {
/// qp.receive(1, buffer)?;
/// drop(buffer);
/// # Ok(()) }
/// ```
///
/// Nor can a view of it be kept:
///
/// ```compile_fail,E0505
/// # use qedr_os_linux::*;
/// # fn f(qp: &mut Qp, buffer: Buffer) -> Result<u8> {
/// let view = &buffer[..];
/// qp.receive(1, buffer)?;
/// Ok(view[0])
/// # }
/// ```
#[doc(alias("MR", "ibv_mr"))]
pub struct Buffer(Box<Node>);

/// It is on the heap so that a buffer moves as one word, and lists need no storage of their own.
struct Node {
    start: NonNull<u8>,
    length: u32,
    key: u32,
    capacity: u32,
    /// `None` except in a list.
    next: Link,
    _region: Arc<Region>,
}

/// A box that has no drop of its own. A real one's would be recursive, so it could
/// not be inlined, and a long list would overflow the stack.
type Link = Option<NonNull<Node>>;

// SAFETY: a node is the only way to its bytes, as a `Box<[u8]>` would be.
unsafe impl Send for Node {}
// SAFETY: as above.
unsafe impl Sync for Node {}

impl Pd {
    /// Registers one buffer of zeros, whose length is its `capacity`.
    #[doc(alias = "ibv_reg_mr")]
    pub fn buffer(&self, capacity: usize) -> Result<Buffer> {
        Ok(self.buffers(1, capacity)?.remove(0))
    }

    /// Registers `count` such buffers as one region, which lasts until the last of them is dropped.
    pub fn buffers(&self, count: usize, capacity: usize) -> Result<Vec<Buffer>> {
        const OPERATION: &str = "register buffers";
        Error::at_most(OPERATION, capacity, "bytes", MAX_MESSAGE_SIZE as usize)?;
        if count == 0 {
            return Ok(Vec::new());
        }
        let stride = capacity.max(1).next_multiple_of(ALIGNMENT);
        Error::at_most(OPERATION, count, "buffers", isize::MAX as usize / stride)?;
        let region = Arc::new(Region::new(self, count * stride, Access::LOCAL_WRITE)?);
        let buffer = |index| {
            Buffer(Box::new(Node {
                // SAFETY: the region has `count` strides.
                start: unsafe { region.start().add(index * stride) },
                length: capacity as u32,
                key: region.keys().local,
                capacity: capacity as u32,
                next: None,
                _region: Arc::clone(&region),
            }))
        };
        Ok((0..count).map(buffer).collect())
    }
}

impl Buffer {
    /// The greatest length.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.0.capacity as usize
    }

    /// Changes the length, and no byte.
    #[inline]
    pub fn set_len(&mut self, length: usize) -> Result<()> {
        Error::at_most("size the buffer", length, "bytes", self.capacity())?;
        self.0.length = length as u32;
        Ok(())
    }

    /// Replaces the contents and the length with those of `bytes`.
    #[inline]
    pub fn set(&mut self, bytes: &[u8]) -> Result<()> {
        self.set_len(bytes.len())?;
        self.copy_from_slice(bytes);
        Ok(())
    }

    /// The buffer's address, length and key, for a [raw](crate::raw) queue.
    #[inline]
    #[doc(alias = "lkey")]
    pub fn sge(&self) -> Sge {
        self.0.sge(Extent::Length)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised, inside the region that the node keeps, and no other
        // buffer's. The card uses them only while a ledger holds the node.
        unsafe { slice::from_raw_parts(self.0.start.as_ptr(), self.0.length as usize) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(self.0.start.as_ptr(), self.0.length as usize) }
    }
}

impl Debug for Buffer {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Debug for Node {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} of {} bytes)", self.length, self.capacity)
    }
}

/// How much of a buffer a request offers to the card.
#[derive(Clone, Copy)]
pub(crate) enum Extent {
    Length,
    Capacity,
}

impl Node {
    #[inline]
    fn sge(&self, extent: Extent) -> Sge {
        Sge {
            address: self.start.as_ptr().expose_provenance() as u64,
            length: match extent {
                Extent::Length => self.length,
                Extent::Capacity => self.capacity,
            },
            key: self.key,
        }
    }
}

/// Buffers on their way into a request or back from the card, as an iterator that owns them.
///
/// It is made from one buffer, an array or an iterator, and allocates nothing.
#[derive(Default)]
pub struct Buffers(Link);

// SAFETY: a list owns its nodes, as their boxes did.
unsafe impl Send for Buffers {}
// SAFETY: as above.
unsafe impl Sync for Buffers {}

impl Buffers {
    /// Whether there is none left.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    fn nodes(&self) -> impl Iterator<Item = &Node> {
        // SAFETY: the list owns every node that it links, and is borrowed.
        let follow = |link: Link| link.map(|node| unsafe { node.as_ref() });
        std::iter::successors(follow(self.0), move |node| follow(node.next))
    }

    /// Runs `visit` on each node, and returns the last.
    #[inline]
    fn walk(&mut self, mut visit: impl FnMut(&mut Node)) -> Option<&mut Node> {
        let mut link = self.0?;
        loop {
            // SAFETY: the list owns every node that it links, and is borrowed exclusively.
            let node = unsafe { link.as_mut() };
            visit(node);
            match node.next {
                Some(next) => link = next,
                None => return Some(node),
            }
            std::hint::cold_path();
        }
    }

    /// Puts all of `front` before these.
    #[inline]
    pub(crate) fn prepend(&mut self, mut front: Self) {
        if let Some(last) = front.walk(|_| ()) {
            last.next = self.0;
            self.0 = front.0.take();
        }
    }

    /// The buffers' SGEs, or their count if `room` is too small.
    #[inline(always)]
    pub(crate) fn describe<'a>(
        &self,
        room: &'a mut [MaybeUninit<Sge>],
        extent: Extent,
    ) -> Result<&'a [Sge], usize> {
        let mut count = 0;
        for node in self.nodes() {
            let Some(place) = room.get_mut(count) else {
                std::hint::cold_path();
                return Err(self.nodes().count());
            };
            place.write(node.sge(extent));
            count += 1;
        }
        // SAFETY: the loop wrote that many.
        Ok(unsafe { slice::from_raw_parts(room.as_ptr().cast(), count) })
    }

    /// Shares out a message's `length`, which comes from a CQE and may exceed the capacity.
    #[inline]
    pub(crate) fn set_received(&mut self, mut length: u32) {
        self.walk(|node| {
            node.length = length.min(node.capacity);
            length -= node.length;
        });
    }

    #[cold]
    #[inline(never)]
    fn free(mut self) {
        self.by_ref().for_each(drop);
    }
}

impl Iterator for Buffers {
    type Item = Buffer;

    #[inline]
    fn next(&mut self) -> Option<Buffer> {
        // SAFETY: each link was a box, and the next line takes this one out of the list.
        let mut first = unsafe { Box::from_raw(self.0?.as_ptr()) };
        self.0 = first.next.take();
        Some(Buffer(first))
    }
}

impl Drop for Buffers {
    #[inline]
    fn drop(&mut self) {
        if !self.is_empty() {
            Self(self.0.take()).free();
        }
    }
}

impl From<Buffer> for Buffers {
    #[inline]
    fn from(buffer: Buffer) -> Self {
        Self(Some(Box::leak(buffer.0).into()))
    }
}

impl<const N: usize> From<[Buffer; N]> for Buffers {
    #[inline]
    fn from(buffers: [Buffer; N]) -> Self {
        buffers.into_iter().collect()
    }
}

impl FromIterator<Buffer> for Buffers {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Buffer>>(buffers: I) -> Self {
        let mut list = Self::default();
        let mut end = &mut list.0;
        for buffer in buffers {
            let node = end.insert(Box::leak(buffer.0).into());
            // SAFETY: the list now owns the node, and is borrowed exclusively.
            end = unsafe { &mut node.as_mut().next };
        }
        list
    }
}

impl Debug for Buffers {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.nodes()).finish()
    }
}
