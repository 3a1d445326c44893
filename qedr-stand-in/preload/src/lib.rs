//! The library that `qedr run` preloads. It takes libc's calls on `/dev/infiniband/uverbs0` to the
//! `qedr` process, which stands in for the kernel and runs the card.
//!
//! It starts no thread and allocates nothing, since the system calls that it stands for work with
//! the heap used up.
#![cfg(all(target_os = "linux", target_pointer_width = "64"))]
#![allow(
    clippy::missing_safety_doc,
    reason = "each export has the contract of its namesake in libc"
)]

mod channel;
mod descriptor;
mod device;
mod errno;
mod line;
mod link;
#[macro_use]
mod next;
mod interfaces;
mod sysfs;
mod turns;

use std::ffi::{CStr, c_char, c_int, c_uint, c_ulong, c_void};

use libc::{off_t, stat as Stat};
use qedr_preload_wire::Message;
use rustix::io::Errno;

use errno::{errno, set_errno};

/// A character device that anyone may use, whose attributes the device node borrows.
const NULL_DEVICE: &CStr = c"/dev/null";

/// Sets `errno` and returns -1 on failure, as libc does.
fn to_c(result: Result<u64, Errno>) -> i64 {
    let failure = |errno: Errno| {
        set_errno(errno.raw_os_error());
        -1
    };
    result.map_or_else(failure, |value| value as i64)
}

/// Variadic functions are defined with their optional argument as a fixed one, which the calling
/// conventions of 64-bit Linux pass in the same register.
macro_rules! open_functions {
    ($($name:ident($($directory:ident)?),)*) => {$(
        /// Opens the device, or passes the call on.
        #[unsafe(no_mangle)]
        pub unsafe extern "C-unwind" fn $name(
            $($directory: c_int,)? path: *const c_char, flags: c_int, mode: c_uint,
        ) -> c_int {
            // SAFETY: the caller keeps libc's contract, so `path` is null or a C string.
            unsafe {
                if device::is_node(path) {
                    return to_c(device::open(flags)) as c_int;
                }
                if channel::is_node(path) {
                    return to_c(channel::open(flags)) as c_int;
                }
                let real = next!($name: fn($($directory: c_int,)? *const c_char, c_int, ...) -> c_int);
                sysfs::redirect(path, |path| real($($directory,)? path, flags, mode))
            }
        }
    )*};
}

open_functions! {
    open(), open64(), __open_2(), __open64_2(), openat(directory), openat64(directory),
}

/// Programs built for glibc before 2.33 call the forms that take a version.
macro_rules! stat_functions {
    ($($by_path:ident, $by_fd:ident($($version:ident)?),)*) => {$(
        /// Describes the device node, or passes the call on.
        #[unsafe(no_mangle)]
        pub unsafe extern "C-unwind" fn $by_path(
            $($version: c_int,)? path: *const c_char, status: *mut Stat,
        ) -> c_int {
            // SAFETY: the caller keeps libc's contract, and libc fills `status` when it succeeds.
            unsafe {
                let (is_node, is_cm) = (device::is_node(path), channel::is_node(path));
                let path = if is_node || is_cm { NULL_DEVICE.as_ptr() } else { path };
                let real = next!($by_path: fn($($version: c_int,)? *const c_char, *mut Stat) -> c_int);
                let result = sysfs::redirect(path, |path| real($($version,)? path, status));
                if result == 0 && is_node {
                    device::describe(&mut *status);
                } else if result == 0 && is_cm {
                    channel::describe(&mut *status);
                }
                result
            }
        }

        /// Describes a device file as the character device that it stands for.
        #[unsafe(no_mangle)]
        pub unsafe extern "C-unwind" fn $by_fd(
            $($version: c_int,)? fd: c_int, status: *mut Stat,
        ) -> c_int {
            // SAFETY: the caller keeps libc's contract, and libc fills `status` when it succeeds.
            unsafe {
                let real = next!($by_fd: fn($($version: c_int,)? c_int, *mut Stat) -> c_int);
                let result = real($($version,)? fd, status);
                if result == 0 && device::file_id_given(fd, (*status).st_mode).is_some() {
                    device::describe(&mut *status);
                } else if result == 0 && channel::is_file_mode((*status).st_mode) {
                    channel::describe(&mut *status);
                }
                result
            }
        }
    )*};
}

stat_functions! {
    stat, fstat(),
    stat64, fstat64(),
    __xstat, __fxstat(version),
    __xstat64, __fxstat64(version),
}

macro_rules! mmap_functions {
    ($($name:ident),*) => {$(
        /// Maps the doorbell page or a doorbell record, or passes the call on.
        #[unsafe(no_mangle)]
        pub unsafe extern "C-unwind" fn $name(
            at: *mut c_void, len: usize, protection: c_int, flags: c_int, fd: c_int, offset: off_t,
        ) -> *mut c_void {
            // SAFETY: that is libc's type, and the caller keeps its contract.
            let map = |fd| unsafe {
                next!($name: fn(*mut c_void, usize, c_int, c_int, c_int, off_t) -> *mut c_void)(
                    at, len, protection, flags, fd, offset,
                )
            };
            let is_anonymous = flags & libc::MAP_ANONYMOUS != 0;
            let Some(file) = device::file_id(fd).filter(|_| !is_anonymous) else {
                return map(fd);
            };
            let mapping = device::map(file, (offset, len, flags), map);
            mapping.unwrap_or_else(|errno| to_c(Err(errno)) as *mut c_void)
        }
    )*};
}

mmap_functions!(mmap, mmap64);

/// Grants access to the device node, or passes the call on.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn access(path: *const c_char, mode: c_int) -> c_int {
    // SAFETY: the caller keeps libc's contract, so `path` is null or a C string.
    unsafe {
        let is_node = device::is_node(path) || channel::is_node(path);
        let path = if is_node { NULL_DEVICE.as_ptr() } else { path };
        let real = next!(access: fn(*const c_char, c_int) -> c_int);
        sysfs::redirect(path, |path| real(path, mode))
    }
}

/// Runs a command on the device, or passes the call on.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ioctl(fd: c_int, request: c_ulong, argument: usize) -> c_int {
    // SAFETY: that is libc's type, and the caller keeps its contract.
    let real = || unsafe { next!(ioctl: fn(c_int, c_ulong, ...) -> c_int)(fd, request, argument) };
    let errno_before = errno();
    // Linux answers a few requests, such as `FIOCLEX`, for every file.
    let result = real();
    let Some(file) = (result == -1).then(|| device::file_id(fd)).flatten() else {
        return result;
    };
    set_errno(errno_before);
    let argument = argument as u64;
    to_c(link::call(Message::Ioctl {
        file,
        request,
        argument,
    })) as c_int
}

/// Runs a command on the device, or passes the call on.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn write(fd: c_int, buffer: *const c_void, len: usize) -> isize {
    // SAFETY: that is libc's type, and the caller keeps its contract.
    let real = |len| unsafe {
        next!(static WRITE: fn(c_int, *const c_void, usize) -> isize)(fd, buffer, len)
    };
    let Some(file) = device::file_id(fd) else {
        let (errno_before, result) = (errno(), real(len));
        // A channel is the reading end of a pipe, so libc's call fails on it.
        if result != -1 {
            return result;
        }
        let Some(name) = channel::name(fd) else {
            channel::delay_failure(buffer as u64, len as u64);
            return result;
        };
        set_errno(errno_before);
        return to_c(channel::write(fd, name, buffer as u64, len as u64)) as isize;
    };
    // A write is a cancellation point. Any other length could raise `SIGXFSZ`.
    real(0);
    let (buffer, len) = (buffer as u64, len as u64);
    to_c(link::call(Message::Write { file, buffer, len })) as isize
}

/// Closes a descriptor. After a device file's last, the card has let go of the program's memory.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn close(fd: c_int) -> c_int {
    let was_device = device::file_id(fd).or_else(|| channel::name(fd)).is_some();
    // SAFETY: that is libc's type, and the caller keeps its contract.
    let result = unsafe { next!(static CLOSE: fn(c_int) -> c_int)(fd) };
    if was_device {
        // If the card has gone, there is nothing to wait for.
        let _ = link::report_close();
    }
    result
}

/// Refuses RDMA netlink, which would list the machine's real devices in place of ours.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int {
    if (family, protocol) == (libc::AF_NETLINK, libc::NETLINK_RDMA) {
        return to_c(Err(Errno::PROTONOSUPPORT)) as c_int;
    }
    // SAFETY: that is libc's type, and the caller keeps its contract.
    unsafe { next!(socket: fn(c_int, c_int, c_int) -> c_int)(family, kind, protocol) }
}

/// Looks `write` and `close` up at load time: signal handlers call them, and `dlsym` takes a lock.
#[used]
#[unsafe(link_section = ".init_array")]
static RESOLVE_EARLY: extern "C" fn() = {
    extern "C" fn resolve() {
        WRITE.address();
        CLOSE.address();
    }
    resolve
};

static WRITE: next::Symbol = next::Symbol::new("write\0");
static CLOSE: next::Symbol = next::Symbol::new("close\0");
