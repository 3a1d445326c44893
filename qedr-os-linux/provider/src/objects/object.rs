//! The allocation behind each pointer that a program holds: the C structure
//! first, and the provider's own part after it.

use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use libc::{pthread_cond_t, pthread_mutex_t};
use qedr_os_linux::{Error, Result};

use crate::base::boundary::invalid;
use crate::base::heap;
use crate::libibverbs::library::library;

/// The provider's part of an object.
pub trait Private: Sized {
    /// The part that the program and libibverbs see, and may change at any time.
    type Public;

    /// Where the public part has the kernel's handle, if it does.
    const HANDLE_OFFSET: Option<usize> = None;

    /// # Safety
    ///
    /// `public` came from [`create`] for this type, and outlives the reference.
    #[inline]
    unsafe fn of<'a>(public: *mut Self::Public) -> &'a Self {
        // SAFETY: by the caller's promise.
        unsafe { &(*public.cast::<Object<Self>>()).private }
    }

    /// # Safety
    ///
    /// As for [`of`](Self::of), unless `public` is null.
    unsafe fn optional<'a>(public: *mut Self::Public) -> Option<&'a Self> {
        // SAFETY: by the caller's promise.
        (!public.is_null()).then(|| unsafe { Self::of(public) })
    }

    /// Like [`of`](Self::of), for a verb that names the object to the kernel. The
    /// program may have left the pointer null, or changed the handle.
    ///
    /// # Safety
    ///
    /// As for [`of`](Self::of), unless `public` is null.
    unsafe fn required<'a>(
        operation: &'static str,
        name: &str,
        public: *mut Self::Public,
    ) -> Result<&'a Self> {
        if public.is_null() {
            return Err(invalid(operation, format_args!("{name} is null")));
        }
        // SAFETY: by the caller's promise.
        unsafe { with_its_handle(operation, name, libc::EINVAL, public) }
    }

    /// Like [`required`](Self::required), with the kernel's `errno` for a verb that destroys.
    ///
    /// # Safety
    ///
    /// As for [`of`](Self::of).
    unsafe fn to_destroy<'a>(
        operation: &'static str,
        public: *mut Self::Public,
    ) -> Result<&'a Self> {
        // SAFETY: by the caller's promise.
        unsafe { with_its_handle(operation, "it", libc::ENOENT, public) }
    }

    /// # Safety
    ///
    /// `public` came from [`create`] for this type, and is not used again.
    unsafe fn free(public: *mut Self::Public) {
        // SAFETY: by the caller's promise.
        drop(unsafe { Box::from_raw(public.cast::<Object<Self>>()) });
    }
}

#[repr(C)]
struct Object<T: Private> {
    public: UnsafeCell<T::Public>,
    private: T,
    /// What the public part started with.
    handle: u32,
}

/// # Safety
///
/// `public` is valid for reads.
unsafe fn handle_in<T: Private>(public: *const T::Public) -> u32 {
    // SAFETY: by the caller's promise, and the offset is that of such a field.
    T::HANDLE_OFFSET.map_or(0, |offset| unsafe {
        public.byte_add(offset).cast::<u32>().read()
    })
}

/// Other providers give the kernel whatever handle they find. A wrong one then fails,
/// or reaches another object.
///
/// # Safety
///
/// As for [`Private::of`].
unsafe fn with_its_handle<'a, T: Private>(
    operation: &'static str,
    name: &str,
    errno: i32,
    public: *mut T::Public,
) -> Result<&'a T> {
    // SAFETY: by the caller's promise.
    let (found, own) = unsafe { (handle_in::<T>(public), (*public.cast::<Object<T>>()).handle) };
    if found != own {
        let reason = format_args!("{name} has the handle {found} in place of {own}");
        return Err(Error::refused(operation, errno, reason));
    }
    // SAFETY: as above.
    Ok(unsafe { T::of(public) })
}

/// Allocates an object. `build` is given its address, by which the kernel's events must
/// name it. Nothing can fail after `build`, so that is the place to ask the kernel.
pub fn create<T: Private>(
    build: impl FnOnce(u64) -> Result<(T::Public, T)>,
) -> Result<*mut T::Public> {
    let place = Box::into_raw(heap::room::<Object<T>>()?);
    let built = build(place.expose_provenance() as u64);
    // SAFETY: this is the box that was just taken apart.
    let place = unsafe { Box::from_raw(place) };
    let (public, private) = built?;
    let object = Object {
        // SAFETY: it is a reference.
        handle: unsafe { handle_in::<T>(&public) },
        public: UnsafeCell::new(public),
        private,
    };
    Ok(Box::into_raw(Box::write(place, object)).cast())
}

/// The outcome of a kernel's destroy command. It is `None` if the device has
/// been unplugged, and the user has asked for that to count as success.
pub fn destroyed<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.errno() == libc::EIO && library().allows_destroy_after_unplug() => {
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// Waits until the program has acknowledged every event that it has read, since
/// it may use the object until then.
///
/// # Safety
///
/// The three pointers are to fields of one live object.
pub unsafe fn await_acknowledgements(
    mutex: *mut pthread_mutex_t,
    cond: *mut pthread_cond_t,
    acknowledged: *const u32,
    reported: u32,
) {
    // SAFETY: libibverbs changes the count under this mutex, and then signals this condition.
    unsafe {
        libc::pthread_mutex_lock(mutex);
        // An excess of acknowledgements is the program's mistake, but no reason to hang.
        while reported.wrapping_sub(acknowledged.read_volatile()) as i32 > 0 {
            libc::pthread_cond_wait(cond, mutex);
        }
        libc::pthread_mutex_unlock(mutex);
    }
}

/// Counts the users of an object that the kernel knows nothing of.
#[derive(Default)]
pub struct Users(AtomicUsize);

/// One of the [`Users`], until it is dropped.
pub struct Use(NonNull<Users>);

impl Users {
    /// # Safety
    ///
    /// The count stays where it is until [`require_none`](Self::require_none) has succeeded.
    pub unsafe fn add(&self) -> Use {
        self.0.fetch_add(1, Relaxed);
        Use(self.into())
    }

    pub fn require_none(&self, operation: &'static str) -> Result<()> {
        match self.0.load(Acquire) {
            0 => Ok(()),
            users => {
                let reason = format_args!("{users} objects still use it");
                Err(Error::refused(operation, libc::EBUSY, reason))
            }
        }
    }
}

impl Drop for Use {
    fn drop(&mut self) {
        // SAFETY: the count is not zero, so it is still there.
        unsafe { self.0.as_ref() }.0.fetch_sub(1, Release);
    }
}
