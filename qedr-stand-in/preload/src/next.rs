//! Reaches the functions that this library hides: libc's, or another preloaded library's.

use std::ffi::c_void;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// A function's name, and its address once that has been looked up.
pub struct Symbol {
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Symbol {
    pub const fn new(name: &'static str) -> Self {
        assert!(matches!(name.as_bytes(), [.., 0]));
        let address = AtomicPtr::new(std::ptr::null_mut());
        Self { name, address }
    }

    pub fn address(&self) -> *mut c_void {
        let mut address = self.address.load(Relaxed);
        if address.is_null() {
            // SAFETY: `new` saw the name's terminator.
            address = unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr().cast()) };
            self.address.store(address, Relaxed);
        }
        address
    }
}

/// The next definition of a function, which must have the given type. It exists, since the program
/// that calls ours was linked against it.
///
/// The ABI is `C-unwind` because `pthread_cancel` unwinds through blocking calls.
macro_rules! next {
    (static $symbol:ident: fn $arguments:tt -> $result:ty) => {
        std::mem::transmute::<*mut c_void, unsafe extern "C-unwind" fn $arguments -> $result>(
            $symbol.address(),
        )
    };
    ($name:ident: fn $arguments:tt -> $result:ty) => {{
        static SYMBOL: next::Symbol = next::Symbol::new(concat!(stringify!($name), "\0"));
        next!(static SYMBOL: fn $arguments -> $result)
    }};
}
