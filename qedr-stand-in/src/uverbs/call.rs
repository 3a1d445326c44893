//! One command, freed of its framing.

use parking_lot::MutexGuard;
use rustix::io::{Errno, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::caller::Caller;
use crate::engine::Engine;
use crate::errno::require;
use crate::kernel::Kernel;
use crate::kernel::objects::{Context, Handle, Reported};

/// Room for a response in the caller's memory.
#[derive(Clone, Copy, Default)]
pub struct Output {
    pub address: u64,
    pub len: usize,
}

pub struct Call<'a> {
    pub engine: &'a Engine,
    pub caller: &'a Caller,
    /// The inode of the device file.
    pub file: u64,
    pub request: &'a [u8],
    pub driver_request: &'a [u8],
    pub response: Output,
    pub driver_response: Output,
}

/// A value from as many bytes as there are, and zeros after them.
fn zero_extended<T: FromBytes + IntoBytes>(bytes: &[u8]) -> T {
    let mut value = T::new_zeroed();
    let len = bytes.len().min(size_of::<T>());
    value.as_mut_bytes()[..len].copy_from_slice(&bytes[..len]);
    value
}

impl Call<'_> {
    /// Locks the kernel, once the device file has a context.
    pub fn kernel(&self) -> Result<MutexGuard<'_, Kernel>> {
        let mut kernel = self.engine.lock();
        kernel.context(self.file)?;
        Ok(kernel)
    }

    pub fn driver_request<T: FromBytes + IntoBytes>(&self) -> T {
        zero_extended(self.driver_request)
    }

    /// Writes as much of the driver's response as the caller has room for.
    pub fn driver_respond<T: IntoBytes + Immutable>(&self, response: &T) -> Result<()> {
        let Output { address, len } = self.driver_response;
        self.caller
            .write(address, &response.as_bytes()[..len.min(size_of::<T>())])
    }

    /// How much of an extended response the caller has room for.
    pub fn response_length<T>(&self) -> u32 {
        self.response.len.min(size_of::<T>()) as u32
    }

    /// Destroys an object, if `lookup` finds it to be of the kind that the command is for.
    pub fn destroy<T>(
        &self,
        number: u32,
        lookup: fn(&mut Context, u32) -> Result<&mut T>,
    ) -> Result<Reported> {
        let mut kernel = self.kernel()?;
        lookup(kernel.context(self.file)?, number)?;
        kernel.destroy(Handle {
            file: self.file,
            number,
        })
    }

    /// Hands the request to `handler`, and its response to the caller.
    pub fn run<Request, Response>(
        &self,
        handler: fn(&Self, Request) -> Result<Response>,
    ) -> Result<()>
    where
        Request: FromBytes + IntoBytes,
        Response: IntoBytes + Immutable,
    {
        // A newer program may send fields that we do not know, but only if it leaves them unused.
        let unknown = self.request.get(size_of::<Request>()..).unwrap_or_default();
        require(unknown.iter().all(|&byte| byte == 0), Errno::OPNOTSUPP)?;
        let mut response = handler(self, zero_extended(self.request))?
            .as_bytes()
            .to_vec();
        response.resize(self.response.len, 0);
        self.caller.write(self.response.address, &response[..])
    }
}
