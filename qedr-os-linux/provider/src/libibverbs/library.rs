//! The libibverbs of this process. It is found at run time, so that one file
//! serves every release.

use std::ffi::{CStr, c_int, c_void};
use std::fmt::{self, Display, Formatter};
use std::ptr::NonNull;
use std::sync::OnceLock;

use super::release::{KNOWN_RELEASES, LAYOUTS, Layout, release_in_file_name};
use super::sys::{AnyFunction, VERBS_QP_EX, Zeroed, ibv_device, verbs_device_ops, verbs_qp};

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

/// Why the library cannot be served.
pub enum Unfit {
    NotLoaded,
    Lacks(&'static CStr),
    Release(Option<u32>),
    QpLayout,
}

impl Display for Unfit {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotLoaded => f.write_str("libibverbs.so.1 cannot be loaded"),
            Self::Lacks(name) => write!(f, "libibverbs lacks {name:?}"),
            Self::Release(release) => {
                match release {
                    Some(release) => write!(f, "release {release}"),
                    None => f.write_str("this release"),
                }?;
                let (first, last) = KNOWN_RELEASES.into_inner();
                write!(
                    f,
                    " of libibverbs is unknown; releases {first} to {last} are supported"
                )
            }
            Self::QpLayout => f.write_str("this libibverbs has an unknown QP layout"),
        }
    }
}

static LIBRARY: OnceLock<Library> = OnceLock::new();

/// The library. No verb can reach the provider unless [`load`] has succeeded.
pub fn library() -> &'static Library {
    LIBRARY
        .get()
        .expect("libibverbs called a provider that never registered")
}

/// Finds the library and its release, or says why it cannot be served.
pub fn load() -> Result<&'static Library, Unfit> {
    // If the program has not loaded it yet, as Python has not, it will get this copy.
    // SAFETY: the name is a C string, and the library's constructors ask nothing of us.
    let handle = NonNull::new(unsafe { libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW) });
    let symbols = Symbols(handle.ok_or(Unfit::NotLoaded)?);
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
    unsafe fn get<T>(&self, name: &'static CStr) -> Result<T, Unfit> {
        const { assert!(size_of::<T>() == size_of::<usize>()) };
        let address = self.address(name).ok_or(Unfit::Lacks(name))?;
        // SAFETY: by the caller's promise.
        Ok(unsafe { std::mem::transmute_copy(&address) })
    }

    /// A future release may move the slots and keep every symbol that we look
    /// for, so its file name has a say too.
    fn layout(&self) -> Result<&'static Layout, Unfit> {
        let has = |name: &CStr| self.address(name).is_some();
        let layout = LAYOUTS
            .iter()
            .find(|layout| has(layout.register) && has(layout.marker));
        let release = self.release();
        let known = release.is_none_or(|release| KNOWN_RELEASES.contains(&release));
        layout.filter(|_| known).ok_or(Unfit::Release(release))
    }

    fn release(&self) -> Option<u32> {
        let symbol = self.address(c"ibv_get_device_list")?;
        let mut file = [0; libc::PATH_MAX as usize];
        // SAFETY: `Dl_info` is four pointers. On success its file name is a C string, and
        // `realpath` writes one of at most `PATH_MAX` bytes.
        let file = unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            let found = libc::dladdr(symbol.as_ptr(), &mut info) != 0
                && !libc::realpath(info.dli_fname, file.as_mut_ptr()).is_null();
            found.then(|| CStr::from_ptr(file.as_ptr()))?
        };
        let name = file.to_bytes().rsplit(|&byte| byte == b'/').next()?;
        release_in_file_name(str::from_utf8(name).ok()?)
    }
}

/// The mask has moved twice with no symbol to mark it, so ask the function that reads it.
fn find_qp_mask(qp_to_qp_ex: QpToQpEx) -> Result<usize, Unfit> {
    let accepts = |&word: &usize| {
        let mut qp = verbs_qp::zeroed();
        qp.tail[word] = VERBS_QP_EX;
        // SAFETY: the function only tests the mask, which in a known release is inside the tail.
        !unsafe { qp_to_qp_ex(&mut qp) }.is_null()
    };
    let mut words = 0..verbs_qp::zeroed().tail.len();
    words.find(accepts).ok_or(Unfit::QpLayout)
}
