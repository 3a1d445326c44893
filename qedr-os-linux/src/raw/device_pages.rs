//! The doorbell page and the doorbell records.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, ptr};

use super::Mapping;

/// The pages that a context has mapped from its device, each of which keeps the device open.
#[derive(Default)]
pub(super) struct DevicePages(Mutex<BTreeMap<usize, usize>>);

impl DevicePages {
    fn lengths(&self) -> MutexGuard<'_, BTreeMap<usize, usize>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What the driver has offered under `key`: the doorbell page, or a doorbell record.
    pub(super) fn map(
        self: &Arc<Self>,
        device: BorrowedFd<'_>,
        key: u64,
        length: usize,
    ) -> io::Result<DevicePage> {
        let mapping = Mapping::new(
            length,
            libc::PROT_WRITE,
            libc::MAP_SHARED,
            device.as_raw_fd(),
            key as libc::off_t,
        )?;
        self.lengths()
            .insert(mapping.start().as_ptr().expose_provenance(), length);
        Ok(DevicePage {
            mapping,
            all: Arc::clone(self),
        })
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

/// One of the [`DevicePages`].
pub(super) struct DevicePage {
    pub(super) mapping: Mapping,
    all: Arc<DevicePages>,
}

impl Drop for DevicePage {
    fn drop(&mut self) {
        self.all
            .lengths()
            .remove(&self.mapping.start().addr().get());
    }
}
