//! An open device.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use qedr_os_linux::raw;

use crate::libibverbs::library::library;
use crate::libibverbs::sys::ibv_context;

/// Room for a release whose context is larger than we take it for, so that it
/// can be refused before it does harm.
pub const SPARE_BYTES: usize = 1024;

/// What follows the library's own fields in a context's allocation.
#[repr(C)]
pub struct Context {
    pub public: ibv_context,
    pub driver: Arc<raw::Context>,
    /// A leaked CQ finds its functions here, so this must outlast the closing. It starts zeroed.
    pub has_leaked_cq: AtomicBool,
}

/// # Safety
///
/// `context` is open, was opened by this provider, and outlives the reference.
pub unsafe fn driver_of<'a>(context: *mut ibv_context) -> &'a Arc<raw::Context> {
    // SAFETY: by the caller's promise.
    unsafe { &(*context.cast::<Context>()).driver }
}

/// A `verbs_context` that the library has allocated. It owns the device's descriptors.
pub struct Allocation(pub *mut c_void);

impl Allocation {
    pub fn prefix_bytes() -> usize {
        library().layout.context_prefix_words * size_of::<usize>()
    }

    pub fn context(&self) -> *mut Context {
        self.0.wrapping_byte_add(Self::prefix_bytes()).cast()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the library allocated and initialised this, and nothing will use it again.
        unsafe {
            (library().uninit_context)(self.0);
            libc::free(self.0);
        }
    }
}
