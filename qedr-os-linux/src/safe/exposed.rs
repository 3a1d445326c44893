//! Memory that peers read and write.

use std::fmt::{self, Debug, Formatter};
use std::ptr::NonNull;

use qedr_ring::{Access, Remote, barrier};
use volatile::VolatilePtr;

use super::region::Region;
use crate::{Error, Pd, Result};

const WORD: usize = size_of::<u64>();

/// Memory that the peer of any queue pair in its protection domain can reach,
/// at any time until it is dropped.
///
/// So it is only ever copied to and from. A copy that overlaps a peer's write
/// may hold some of each, but is not torn inside an aligned 8-byte word.
///
/// There is no slice of it:
///
/// ```compile_fail,E0608
/// # fn f(memory: qedr_os_linux::ExposedMemory) {
/// let view = &memory[..];
/// # }
/// ```
///
/// Nor can it stand in for a [`Buffer`](crate::Buffer):
///
/// ```compile_fail,E0277
/// # fn f(qp: &mut qedr_os_linux::Qp, memory: qedr_os_linux::ExposedMemory) {
/// qp.receive(1, memory);
/// # }
/// ```
#[doc(alias("MR", "ibv_mr"))]
pub struct ExposedMemory(Region);

impl Pd {
    /// Registers `length` bytes of zeros for peers to use.
    #[doc(alias = "ibv_reg_mr")]
    pub fn expose(&self, length: usize, access: Access) -> Result<ExposedMemory> {
        // Without the local right, the kernel may pin the shared page of zeros in place of ours.
        Region::new(self, length, access | Access::LOCAL_WRITE).map(ExposedMemory)
    }
}

impl ExposedMemory {
    /// The length in bytes.
    pub fn length(&self) -> usize {
        self.0.length()
    }

    /// The address and key that a peer names the first byte by.
    #[doc(alias = "rkey")]
    pub fn remote(&self) -> Remote {
        Remote {
            address: self.0.start().addr().get() as u64,
            key: self.0.keys().remote,
        }
    }

    /// Fills `bytes` from `offset` on.
    pub fn read_at(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let (mut from, unaligned) = self.locate("read exposed memory", offset, bytes.len())?;
        let (head, rest) = bytes.split_at_mut(unaligned);
        let (words, tail) = rest.as_chunks_mut::<WORD>();
        // SAFETY: the three parts make up a range inside the region, and the words are
        // aligned there. No thread writes it while it is borrowed.
        unsafe {
            head.fill_with(|| advance::<u8>(&mut from).read());
            words.fill_with(|| advance::<u64>(&mut from).read().to_ne_bytes());
            tail.fill_with(|| advance::<u8>(&mut from).read());
        }
        // A flag that was read here is not older than the data that is read next.
        barrier::from_device();
        Ok(())
    }

    /// Stores `bytes` from `offset` on.
    pub fn write_at(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        let (mut to, unaligned) = self.locate("write exposed memory", offset, bytes.len())?;
        let (head, rest) = bytes.split_at(unaligned);
        let (words, tail) = rest.as_chunks::<WORD>();
        // SAFETY: as in `read_at`, and the borrow is exclusive.
        unsafe {
            for &byte in head {
                advance(&mut to).write(byte);
            }
            for &word in words {
                advance(&mut to).write(u64::from_ne_bytes(word));
            }
            for &byte in tail {
                advance(&mut to).write(byte);
            }
        }
        barrier::to_device();
        Ok(())
    }

    /// The start of a range, and how many of its bytes come before a word boundary.
    fn locate(
        &self,
        operation: &'static str,
        offset: usize,
        length: usize,
    ) -> Result<(NonNull<u8>, usize)> {
        let limit = self.length();
        if offset.checked_add(length).is_none_or(|end| end > limit) {
            let reason = format!("{length} bytes at offset {offset} pass its end at {limit}");
            return Err(Error::invalid(operation, reason));
        }
        // SAFETY: the offset is inside the region, or at its end.
        let start = unsafe { self.0.start().add(offset) };
        Ok((start, length.min(offset.next_multiple_of(WORD) - offset)))
    }
}

/// Returns `cursor`, and moves it past one `T`.
///
/// # Safety
///
/// That `T` is aligned and inside the cursor's region, which outlives the result.
unsafe fn advance<'a, T>(cursor: &mut NonNull<u8>) -> VolatilePtr<'a, T> {
    let here = cursor.cast::<T>();
    // SAFETY: by the caller's promise.
    unsafe {
        *cursor = here.add(1).cast();
        VolatilePtr::new(here)
    }
}

impl Debug for ExposedMemory {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "ExposedMemory({} bytes)", self.length())
    }
}
