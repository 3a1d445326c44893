//! Pages that are registered with the card for as long as they exist.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use crate::raw::{Mapping, RegionKeys};
use crate::{Access, Error, Pd, Result};

/// Requests name its bytes by their virtual addresses. Regions never overlap, so
/// a key that strays to another device or domain matches no byte there.
pub(crate) struct Region {
    mapping: ManuallyDrop<Mapping>,
    keys: RegionKeys,
    pd: Pd,
}

impl Region {
    /// `length` bytes of zeros. With remote `access`, no reference to them may ever be made.
    pub(crate) fn new(pd: &Pd, length: usize, access: Access) -> Result<Self> {
        const OPERATION: &str = "register memory";
        if length == 0 {
            return Err(Error::invalid(
                OPERATION,
                "0 bytes are fewer than the 1 needed",
            ));
        }
        let mapping = Mapping::anonymous(length)
            .and_then(|mapping| mapping.exclude_from_forks().map(|()| mapping))
            .map_err(|error| {
                let errno = error.raw_os_error().unwrap_or(libc::ENOMEM);
                Error::refused(
                    OPERATION,
                    errno,
                    format!("no room for {length} bytes: {error}"),
                )
            })?;
        let start = mapping.start().as_ptr();
        // SAFETY: the pages are new, and stay mapped until they are deregistered.
        let keys = unsafe {
            pd.context().shared().raw.register(
                pd.handle(),
                start,
                length,
                start.addr() as u64,
                access.bits().into(),
            )
        };
        Ok(Self {
            keys: keys.map_err(|error| blame_memlock(error, length))?,
            mapping: ManuallyDrop::new(mapping),
            pd: pd.clone(),
        })
    }

    pub(crate) fn start(&self) -> NonNull<u8> {
        self.mapping.start()
    }

    pub(crate) fn length(&self) -> usize {
        self.mapping.length()
    }

    pub(crate) fn keys(&self) -> RegionKeys {
        self.keys
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // While the card may still know these addresses, nothing else may get them.
        if self
            .pd
            .context()
            .shared()
            .raw
            .deregister(self.keys.handle)
            .is_ok()
        {
            // SAFETY: this is the mapping's last use.
            unsafe { ManuallyDrop::drop(&mut self.mapping) };
        }
    }
}

/// qedr reports every failure to pin as a bad address, which ours never is.
fn blame_memlock(error: Error, length: usize) -> Error {
    let mut limit = libc::rlimit {
        rlim_cur: libc::RLIM_INFINITY,
        rlim_max: libc::RLIM_INFINITY,
    };
    // SAFETY: `limit` is writable.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    if !matches!(error.errno(), libc::EFAULT | libc::ENOMEM)
        || limit.rlim_cur == libc::RLIM_INFINITY
    {
        return error;
    }
    let reason = format!(
        "{length} more bytes could not be pinned, and the memlock limit (ulimit -l) is {} bytes",
        limit.rlim_cur
    );
    Error::refused(error.operation(), error.errno(), reason)
}
