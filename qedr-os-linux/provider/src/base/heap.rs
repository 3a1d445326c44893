//! Allocation that gives `ENOMEM` where Rust's would abort the program.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::path::PathBuf;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};

use qedr_os_linux::{Error, Result};

/// What `malloc` promises on 64-bit Linux.
const MALLOC_ALIGNMENT: usize = 16;

pub fn exhausted() -> Error {
    let no_memory = std::io::Error::from_raw_os_error(libc::ENOMEM);
    Error::os("allocate an object", no_memory)
}

/// A box with room for a `T`.
pub fn room<T>() -> Result<Box<MaybeUninit<T>>> {
    const { assert!(size_of::<T>() != 0) };
    // SAFETY: the size is not zero.
    let block = NonNull::new(unsafe { std::alloc::alloc(Layout::new::<T>()) });
    // SAFETY: the block comes from the global allocator, with the layout of a `T`.
    Ok(unsafe { Box::from_raw(block.ok_or_else(exhausted)?.as_ptr().cast()) })
}

pub fn path(text: &OsStr) -> Result<PathBuf> {
    let mut path = OsString::new();
    path.try_reserve_exact(text.len())
        .map_err(|_| exhausted())?;
    path.push(text);
    Ok(path.into())
}

/// Stable Rust has no `Arc::try_new`. So this takes the block beforehand, and has
/// the allocator hand it to `Arc::new`.
pub fn share<T>(value: T) -> Result<Arc<T>> {
    /// Room for the two counts, and as much again.
    const HEADER: usize = 4 * size_of::<usize>();
    static TURN: Mutex<()> = Mutex::new(());
    const { assert!(align_of::<T>() <= MALLOC_ALIGNMENT) };

    let size = HEADER + size_of::<T>();
    // SAFETY: malloc has no preconditions.
    let block = NonNull::new(unsafe { libc::malloc(size) }).ok_or_else(exhausted)?;
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    HEAP.block.store(block.as_ptr().cast(), Relaxed);
    HEAP.size.store(size, Relaxed);
    HEAP.thread.store(this_thread(), Relaxed);
    let shared = Arc::new(value);
    HEAP.thread.store(0, Relaxed);
    // SAFETY: this is null, or the block if it was not taken after all.
    unsafe { libc::free(HEAP.block.swap(ptr::null_mut(), Relaxed).cast()) };
    Ok(shared)
}

fn this_thread() -> usize {
    // SAFETY: pthread_self has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

/// The C library's heap, and a block that is set aside for one thread's next allocation.
struct Heap {
    thread: AtomicUsize,
    block: AtomicPtr<u8>,
    size: AtomicUsize,
}

#[global_allocator]
static HEAP: Heap = Heap {
    thread: AtomicUsize::new(0),
    block: AtomicPtr::new(ptr::null_mut()),
    size: AtomicUsize::new(0),
};

// SAFETY: every block comes from the C library's heap, as `System`'s do on Linux. The one that
// is set aside is given out once, and only where it is large and aligned enough.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if self.thread.load(Relaxed) == this_thread()
            && layout.size() <= self.size.load(Relaxed)
            && layout.align() <= MALLOC_ALIGNMENT
        {
            self.thread.store(0, Relaxed);
            return self.block.swap(ptr::null_mut(), Relaxed);
        }
        // SAFETY: passed on to the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the block came from the C library's heap.
        unsafe { libc::free(block.cast()) }
    }
}
