//! Where the provider's rings come from.

use std::ffi::c_void;
use std::io;
use std::ptr::NonNull;

use qedr_os_linux::raw::{Mapping, RingMemory, RingPurpose, RingSource};
use qedr_uverbs_abi::qedr;

use super::domain::Pd;
use super::object::{Private, Use};
use crate::libibverbs::library::library;
use crate::libibverbs::sys::{Allocate, Free, IBV_ALLOCATOR_USE_DEFAULT, ibv_pd};

/// Anonymous pages, which children do not inherit if the program has asked
/// libibverbs for fork safety.
pub struct DefaultRings;

struct ForkSafe(Mapping);

impl Drop for ForkSafe {
    fn drop(&mut self) {
        // SAFETY: the range is still mapped, and was given to `dontfork_range`.
        unsafe { (library().dofork_range)(self.0.start().as_ptr().cast(), self.0.length()) };
    }
}

impl RingSource for DefaultRings {
    fn allocate(&self, length: usize, _: RingPurpose) -> io::Result<RingMemory> {
        let mapping = Mapping::anonymous(length)?;
        let start = mapping.start();
        // SAFETY: the range is mapped.
        if unsafe { (library().dontfork_range)(start.as_ptr().cast(), length) } != 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the mapping is new, aligned and zeroed, and goes with its owner.
        unsafe { RingMemory::try_new(start, length, ForkSafe(mapping)) }
    }
}

/// The allocator that a program gave with a parent domain. Fork safety is its business.
#[derive(Clone, Copy)]
pub struct ProgramRings {
    pub allocate: Allocate,
    pub free: Free,
    pub domain: *mut ibv_pd,
    pub argument: *mut c_void,
}

struct Allocated {
    source: ProgramRings,
    start: NonNull<u8>,
    resource_type: u64,
    /// `free` is given the domain, and another thread may be the last to hold a CQ.
    _domain: Use,
}

// SAFETY: verbs may be called from any thread, so the program's allocator must expect that.
unsafe impl Send for Allocated {}

impl Drop for Allocated {
    fn drop(&mut self) {
        let ProgramRings {
            free,
            domain,
            argument,
            ..
        } = self.source;
        // SAFETY: this is the program's function for what its allocator returned.
        unsafe {
            free(
                domain,
                argument,
                self.start.as_ptr().cast(),
                self.resource_type,
            )
        };
    }
}

impl RingSource for ProgramRings {
    fn allocate(&self, length: usize, purpose: RingPurpose) -> io::Result<RingMemory> {
        let resource_type = u64::from(qedr::DRIVER_ID) << u32::BITS | purpose as u64;
        let alignment = Mapping::page_size();
        // SAFETY: the program gave this function for this use.
        let start = unsafe {
            (self.allocate)(self.domain, self.argument, length, alignment, resource_type)
        };
        if start.addr() == IBV_ALLOCATOR_USE_DEFAULT {
            return DefaultRings.allocate(length, purpose);
        }
        let start = NonNull::new(start.cast()).ok_or(io::Error::from_raw_os_error(libc::ENOMEM))?;
        let owner = Allocated {
            source: *self,
            start,
            resource_type,
            // SAFETY: this allocator is part of that domain, which is alive while it is borrowed.
            _domain: unsafe { Pd::of(self.domain) }.hold(),
        };
        if !start.addr().get().is_multiple_of(alignment) {
            log!(
                Error,
                Init,
                "the parent domain's allocator ignored an alignment of {alignment}"
            );
            return Err(io::Error::from_raw_os_error(libc::EINVAL));
        }
        // SAFETY: the allocator gave us `length` bytes, which are aligned, and are now zeroed.
        unsafe {
            start.write_bytes(0, length);
            RingMemory::try_new(start, length, owner)
        }
    }
}
