//! One command, and the ways to its request, its id and its response.

use parking_lot::{MappedMutexGuard, MutexGuard};
use qedr_cm::Error;
use qedr_uverbs_abi::cm::Header;
use rustix::io::{Errno, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::caller::Caller;
use crate::engine::Engine;
use crate::errno::require;
use crate::kernel::cm::Connections;

pub struct Call<'a> {
    pub engine: &'a Engine,
    pub caller: &'a Caller,
    pub channel: u64,
    pub header: Header,
    /// The address of the request.
    pub body: u64,
}

impl Call<'_> {
    pub fn request<T: FromBytes>(&self) -> Result<T> {
        self.caller.read(self.body)
    }

    /// A request whose last `optional` bytes came in a later release, and may be missing.
    pub fn grown_request<T: FromBytes + IntoBytes>(&self, optional: usize) -> Result<T> {
        let len = size_of::<T>().min(self.header.r#in.into());
        require(len + optional >= size_of::<T>(), Errno::INVAL)?;
        let mut request = T::new_zeroed();
        request.as_mut_bytes()[..len].copy_from_slice(&self.caller.read_bytes(self.body, len)?);
        Ok(request)
    }

    pub fn require_room(&self, least: usize) -> Result<()> {
        require(usize::from(self.header.out) >= least, Errno::NOSPC)
    }

    /// Writes as much of a response as the program has room for.
    pub fn respond<T: IntoBytes + Immutable>(&self, address: u64, response: &T) -> Result<()> {
        let len = size_of::<T>().min(self.header.out.into());
        self.caller.write(address, &response.as_bytes()[..len])
    }

    pub fn connections(&self) -> Result<MappedMutexGuard<'_, Connections>> {
        let connections = MutexGuard::map(self.engine.lock(), |kernel| kernel.connections());
        require(connections.has_channel(self.channel), Errno::BADF).map(|()| connections)
    }
}

/// The errno for a call that the manager refused.
pub fn refused(error: Error) -> Errno {
    match error {
        Error::TableFull => Errno::NOMEM,
        Error::AddressInUse => Errno::ADDRINUSE,
        _ => Errno::INVAL,
    }
}
