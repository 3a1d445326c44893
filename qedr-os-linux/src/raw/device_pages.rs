//! The doorbell page and the doorbell records.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, ptr};

use super::Mapping;

/// By address. The default hasher's keys are thread-local, which can take an allocation that aborts.
type Lengths = HashMap<usize, usize, BuildHasherDefault<DefaultHasher>>;

/// The pages that a context has mapped from its device, each of which keeps the device open.
#[derive(Default)]
pub(super) struct DevicePages(Mutex<Lengths>);

impl DevicePages {
    fn lengths(&self) -> MutexGuard<'_, Lengths> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What the driver has offered under `key`: the doorbell page, or a doorbell record.
    /// If the mapping goes before the context does, it must be [forgotten](Self::forget) first.
    pub(super) fn map(
        &self,
        device: BorrowedFd<'_>,
        key: u64,
        length: usize,
    ) -> io::Result<Mapping> {
        let mapping = Mapping::new(
            length,
            libc::PROT_WRITE,
            libc::MAP_SHARED,
            device.as_raw_fd(),
            key as libc::off_t,
        )?;
        let mut lengths = self.lengths();
        lengths
            .try_reserve(1)
            .map_err(|_| io::Error::from_raw_os_error(libc::ENOMEM))?;
        lengths.insert(mapping.start().as_ptr().expose_provenance(), length);
        Ok(mapping)
    }

    pub(super) fn forget(&self, mapping: &Mapping) {
        self.lengths().remove(&mapping.start().addr().get());
    }

    /// Puts ordinary memory in the place of every page.
    pub(super) fn disconnect(&self) {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        for (&address, &length) in self.lengths().iter() {
            let start = ptr::with_exposed_provenance_mut(address);
            // SAFETY: a listed range is still ours. It is only ever written, and stays writable.
            unsafe { libc::mmap(start, length, libc::PROT_WRITE, flags, -1, 0) };
        }
    }
}
