//! Shows the run's sysfs to programs that ignore `SYSFS_PATH`, as UCX does.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use crate::{line, next};

/// This covers `infiniband_verbs` too, and hides the other classes of the machine's real devices.
const CLASSES: &[u8] = b"/sys/class/infiniband";
/// Longer than the path of anything in the run's sysfs.
const MAX_PATH: usize = 512;

/// Gives `call` the run's copy of `path`, if it is among the RDMA classes, or else `path` itself.
///
/// # Safety
/// `path` is null or a C string.
pub unsafe fn redirect<T>(path: *const c_char, call: impl FnOnce(*const c_char) -> T) -> T {
    // SAFETY: the caller vouches for a `path` that is not null.
    let bytes = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) }.to_bytes_with_nul());
    let Some(bytes) = bytes.filter(|bytes| bytes.starts_with(CLASSES)) else {
        return call(path);
    };
    let mut room = [0; MAX_PATH];
    call(line::beside_library(bytes, &mut room).map_or(path, |copy| copy.as_ptr().cast()))
}

/// The functions that know nothing of the device node. Those in `lib.rs` redirect as well.
macro_rules! path_functions {
    ($($name:ident($($directory:ident)?; $($argument:ident: $type:ty),*) -> $result:ty,)*) => {$(
        /// Passes the call on, with the run's sysfs in place of the machine's.
        #[unsafe(no_mangle)]
        pub unsafe extern "C-unwind" fn $name(
            $($directory: c_int,)? path: *const c_char, $($argument: $type),*
        ) -> $result {
            // SAFETY: that is libc's type, and the caller keeps its contract.
            unsafe {
                let real = next!($name: fn($($directory: c_int,)? *const c_char, $($type),*) -> $result);
                redirect(path, |path| real($($directory,)? path, $($argument),*))
            }
        }
    )*};
}

/// An argument or result that is only passed on.
type Opaque = *mut c_void;

path_functions! {
    fopen(; mode: Opaque) -> Opaque,
    fopen64(; mode: Opaque) -> Opaque,
    opendir(;) -> Opaque,
    scandir(; entries: Opaque, filter: Opaque, order: Opaque) -> c_int,
    scandir64(; entries: Opaque, filter: Opaque, order: Opaque) -> c_int,
    lstat(; status: Opaque) -> c_int,
    lstat64(; status: Opaque) -> c_int,
    statx(directory; flags: c_int, mask: c_uint, status: Opaque) -> c_int,
    readlink(; target: Opaque, len: usize) -> isize,
}
