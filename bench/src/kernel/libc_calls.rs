//! Takes the place of the libc functions that reach a uverbs device. Calls about
//! anything else go straight to Linux.

use std::ffi::{CStr, c_char, c_int, c_ulong, c_void};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::{ptr, slice};

use qedr_ring::hsi::limits::PAGE_SIZE;
use qedr_uverbs_abi::ioctl::{self as uverbs, Attr, Header};

use super::commands::{self, Call};
use crate::card::card;

const NO_DEVICE: c_int = -2;
static DEVICE: AtomicI32 = AtomicI32::new(NO_DEVICE);

fn fail(errno: c_int) -> c_int {
    // SAFETY: this is the calling thread's own errno.
    unsafe { *libc::__errno_location() = errno };
    -1
}

/// The file that stands for `path`, if that is the device.
///
/// # Safety
///
/// `path` is a C string.
unsafe fn stand_in(path: *const c_char) -> Option<*const c_char> {
    // SAFETY: by the caller's promise.
    (unsafe { CStr::from_ptr(path) } == c"/dev/infiniband/uverbs0").then_some(c"/dev/null".as_ptr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: c_int) -> c_int {
    // SAFETY: the caller's arguments are passed on, with at most another valid path.
    unsafe {
        let device = stand_in(path);
        let fd = libc::syscall(
            libc::SYS_openat,
            libc::AT_FDCWD,
            device.unwrap_or(path),
            flags,
            mode,
        ) as c_int;
        if device.is_some() {
            DEVICE.store(fd, Relaxed);
        }
        fd
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open64(path: *const c_char, flags: c_int, mode: c_int) -> c_int {
    // SAFETY: the two are the same on a 64-bit system.
    unsafe { open(path, flags, mode) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stat(path: *const c_char, status: *mut libc::stat) -> c_int {
    // SAFETY: the caller's arguments are passed on, with at most another valid path.
    unsafe { libc::fstatat(libc::AT_FDCWD, stand_in(path).unwrap_or(path), status, 0) }
}

/// Without RDMA netlink, libibverbs looks in our sysfs. Nothing else here needs a socket.
#[unsafe(no_mangle)]
extern "C" fn socket(_domain: c_int, _kind: c_int, _protocol: c_int) -> c_int {
    fail(libc::EPROTONOSUPPORT)
}

fn map_page() -> *mut c_void {
    let (protection, flags) = (
        libc::PROT_READ | libc::PROT_WRITE,
        libc::MAP_SHARED | libc::MAP_ANONYMOUS,
    );
    // SAFETY: with no address given, a new mapping disturbs no other.
    unsafe {
        libc::syscall(
            libc::SYS_mmap,
            0usize,
            PAGE_SIZE,
            protection,
            flags,
            -1,
            0usize,
        ) as *mut c_void
    }
}

/// An ordinary page, which the card will take for its doorbell page.
pub fn new_doorbell_page() -> *mut c_void {
    let page = map_page();
    card().doorbell_page = page.expose_provenance();
    page
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    at: *mut c_void,
    length: usize,
    protection: c_int,
    flags: c_int,
    fd: c_int,
    key: i64,
) -> *mut c_void {
    match (fd == DEVICE.load(Relaxed), key) {
        (true, 0) => new_doorbell_page(),
        (true, _) => map_page(),
        // SAFETY: the caller's arguments are passed on.
        _ => unsafe {
            libc::syscall(libc::SYS_mmap, at, length, protection, flags, fd, key) as *mut c_void
        },
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, header: *mut Header) -> c_int {
    // SAFETY: either the caller's arguments are passed on, or they are a uverbs
    // message, whose attributes follow its header and point to what they say.
    unsafe {
        if fd != DEVICE.load(Relaxed) {
            return libc::syscall(libc::SYS_ioctl, fd, request, header) as c_int;
        }
        if ((*header).object_id, (*header).method_id)
            != (uverbs::OBJECT_DEVICE, uverbs::METHOD_INVOKE_WRITE)
        {
            return fail(libc::EPROTONOSUPPORT);
        }
        let attributes =
            slice::from_raw_parts(header.add(1).cast::<Attr>(), (*header).num_attrs.into());
        let bytes = |id: u16, is_input: bool| match attributes
            .iter()
            .find(|attribute| attribute.attr_id == id)
        {
            None => ptr::slice_from_raw_parts_mut(ptr::dangling_mut(), 0),
            Some(attribute) => {
                let length = usize::from(attribute.len);
                let start = match is_input && length <= uverbs::MAX_INLINE {
                    true => (&raw const attribute.data).cast_mut().cast(),
                    false => ptr::with_exposed_provenance_mut::<u8>(attribute.data as usize),
                };
                ptr::slice_from_raw_parts_mut(start, length)
            }
        };
        let call = Call {
            number: bytes(uverbs::ATTR_WRITE_CMD, true).cast::<u64>().read() as u32,
            request: &*bytes(uverbs::ATTR_CORE_IN, true),
            driver_request: &*bytes(uverbs::ATTR_UHW_IN, true),
            response: &mut *bytes(uverbs::ATTR_CORE_OUT, false),
            driver_response: &mut *bytes(uverbs::ATTR_UHW_OUT, false),
        };
        commands::answer(call).map_or_else(fail, |()| 0)
    }
}
