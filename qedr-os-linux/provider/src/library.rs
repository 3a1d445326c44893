//! The libibverbs of this process. It is found at run time, so that one file
//! serves every release.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr::NonNull;
use std::sync::OnceLock;

use crate::release::{KNOWN_RELEASES, LAYOUTS, Layout, release_in_file_name};
use crate::sys::{AnyFunction, VERBS_QP_EX, Zeroed, ibv_device, verbs_device_ops, verbs_qp};

type ForkAdvice = unsafe extern "C" fn(*mut c_void, usize) -> c_int;
type QpToQpEx = unsafe extern "C" fn(*mut verbs_qp) -> *mut verbs_qp;

pub struct Library {
    pub layout: &'static Layout,
    /// The word of a [`verbs_qp`]'s tail that is its private mask.
    pub qp_mask_word: usize,
    pub register_driver: unsafe extern "C" fn(*const verbs_device_ops),
    /// Takes the device, its descriptor, the size to allocate, the context's
    /// offset in that, and the driver's id.
    pub allocate_context:
        unsafe extern "C" fn(*mut ibv_device, c_int, usize, usize, u32) -> *mut c_void,
    pub set_ops: unsafe extern "C" fn(*mut c_void, *const AnyFunction),
    pub uninit_context: unsafe extern "C" fn(*mut c_void),
    pub dontfork_range: ForkAdvice,
    pub dofork_range: ForkAdvice,
    /// The address of a flag that the library sets while it starts.
    allow_disassociate_destroy: usize,
}

static LIBRARY: OnceLock<Library> = OnceLock::new();

/// The library. No verb can reach the provider unless [`load`] has succeeded.
pub fn library() -> &'static Library {
    LIBRARY
        .get()
        .expect("libibverbs called a provider that never registered")
}

/// Finds the library and its release, or says why it cannot be served.
pub fn load() -> Result<&'static Library, String> {
    // If the program has not loaded it yet, as Python has not, it will get this copy.
    // SAFETY: the name is a C string, and the library's constructors ask nothing of us.
    let handle = NonNull::new(unsafe { libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW) });
    let symbols = Symbols(handle.ok_or("libibverbs.so.1 cannot be loaded")?);
    let layout = symbols.layout()?;
    // SAFETY: each type is that of the symbol's declaration in every known release.
    let library = unsafe {
        Library {
            layout,
            qp_mask_word: find_qp_mask(symbols.get(c"ibv_qp_to_qp_ex")?)?,
            register_driver: symbols.get(layout.register)?,
            allocate_context: symbols.get(c"_verbs_init_and_alloc_context")?,
            set_ops: symbols.get(c"verbs_set_ops")?,
            uninit_context: symbols.get(c"verbs_uninit_context")?,
            dontfork_range: symbols.get(c"ibv_dontfork_range")?,
            dofork_range: symbols.get(c"ibv_dofork_range")?,
            allow_disassociate_destroy: symbols.get(c"verbs_allow_disassociate_destroy")?,
        }
    };
    Ok(LIBRARY.get_or_init(|| library))
}

impl Library {
    /// Whether the user wants destroying to succeed on a device that has been unplugged.
    pub fn allows_destroy_after_unplug(&self) -> bool {
        // SAFETY: this is a C bool, in a library that is never closed.
        unsafe { std::ptr::with_exposed_provenance::<bool>(self.allow_disassociate_destroy).read() }
    }
}

struct Symbols(NonNull<c_void>);

impl Symbols {
    fn address(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the handle is open, and the name is a C string.
        NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) })
    }

    /// # Safety
    ///
    /// The symbol's address is a valid `T`.
    unsafe fn get<T>(&self, name: &CStr) -> Result<T, String> {
        const { assert!(size_of::<T>() == size_of::<usize>()) };
        let address = self
            .address(name)
            .ok_or_else(|| format!("libibverbs lacks {name:?}"))?;
        // SAFETY: by the caller's promise.
        Ok(unsafe { std::mem::transmute_copy(&address) })
    }

    /// A future release may move the slots and keep every symbol that we look
    /// for, so its file name has a say too.
    fn layout(&self) -> Result<&'static Layout, String> {
        let has = |name: &CStr| self.address(name).is_some();
        let layout = LAYOUTS
            .iter()
            .find(|layout| has(layout.register) && has(layout.marker));
        let release = self.release();
        let known = release.is_none_or(|release| KNOWN_RELEASES.contains(&release));
        layout.filter(|_| known).ok_or_else(|| {
            let which = release.map_or("this release".into(), |release| {
                format!("release {release}")
            });
            let (first, last) = KNOWN_RELEASES.into_inner();
            format!("{which} of libibverbs is unknown; releases {first} to {last} are supported")
        })
    }

    fn release(&self) -> Option<u32> {
        let symbol = self.address(c"ibv_get_device_list")?;
        // SAFETY: `Dl_info` is four pointers. On success its file name is a C string.
        let path = unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(symbol.as_ptr(), &mut info) != 0)
                .then(|| CStr::from_ptr(info.dli_fname))?
        };
        let file = std::fs::canonicalize(OsStr::from_bytes(path.to_bytes())).ok()?;
        release_in_file_name(file.file_name()?.to_str()?)
    }
}

/// The mask has moved twice with no symbol to mark it, so ask the function that reads it.
fn find_qp_mask(qp_to_qp_ex: QpToQpEx) -> Result<usize, String> {
    let accepts = |&word: &usize| {
        let mut qp = verbs_qp::zeroed();
        qp.tail[word] = VERBS_QP_EX;
        // SAFETY: the function only tests the mask, which in a known release is inside the tail.
        !unsafe { qp_to_qp_ex(&mut qp) }.is_null()
    };
    let mut words = 0..verbs_qp::zeroed().tail.len();
    words
        .find(accepts)
        .ok_or_else(|| "this libibverbs has an unknown QP layout".into())
}
