//! The allocation behind each pointer that a program holds: the C structure
//! first, and the provider's own part after it.

use std::cell::UnsafeCell;
use std::sync::Arc;

use libc::{pthread_cond_t, pthread_mutex_t};
use qedr_os_linux::Result;

use crate::boundary::invalid;
use crate::library::library;

/// The provider's part of an object.
pub trait Private: Sized {
    /// The part that the program and libibverbs see, and may change at any time.
    type Public;

    /// # Safety
    ///
    /// `public` came from [`create`] for this type, and outlives the reference.
    #[inline(always)]
    unsafe fn of<'a>(public: *mut Self::Public) -> &'a Self {
        // SAFETY: by the caller's promise.
        unsafe { &(*public.cast::<Object<Self>>()).private }
    }

    /// Like [`of`](Self::of), for a field that the program may have left null.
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
            return Err(invalid(operation, format!("{name} is null")));
        }
        // SAFETY: by the caller's promise.
        Ok(unsafe { Self::of(public) })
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
}

/// Allocates an object. `build` is given its address, by which the kernel's events must name it.
pub fn create<T: Private>(
    build: impl FnOnce(u64) -> Result<(T::Public, T)>,
) -> Result<*mut T::Public> {
    let place = Box::into_raw(Box::<Object<T>>::new_uninit());
    let built = build(place.expose_provenance() as u64);
    // SAFETY: this is the box that was just taken apart.
    let place = unsafe { Box::from_raw(place) };
    let (public, private) = built?;
    Ok(Box::into_raw(Box::write(
        place,
        Object {
            public: UnsafeCell::new(public),
            private,
        },
    ))
    .cast())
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

/// Counts the users of an object that the kernel knows nothing of. Each holds a clone.
#[derive(Clone, Default)]
pub struct Users(Arc<()>);

impl Users {
    pub fn require_none(&self, operation: &'static str) -> Result<()> {
        match Arc::strong_count(&self.0) - 1 {
            0 => Ok(()),
            users => {
                let reason = format!("{users} objects still use it");
                Err(qedr_os_linux::Error::refused(
                    operation,
                    libc::EBUSY,
                    reason,
                ))
            }
        }
    }
}
