//! One command, freed of its framing, and the table of those that qedr serves.

use parking_lot::MutexGuard;
use qedr_uverbs_abi::{Command, ExCreateCq, ExCreateQp, ExModifyQp, ExQueryDevice, command};
use qedr_uverbs_abi::{ExCreateCqResp, ExCreateQpResp};
use rustix::io::{Errno, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::caller::Caller;
use super::engine::Engine;
use super::{Kernel, cq, device, memory, qp, qp_attributes, require, srq, xrc};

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

    fn run<Request, Response>(&self, handler: fn(&Self, Request) -> Result<Response>) -> Result<()>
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

/// A command that is served, and the least room that its core request and response take.
pub struct Method {
    pub request_len: usize,
    pub response_len: usize,
    pub run: fn(&Call<'_>) -> Result<()>,
}

impl Method {
    pub fn find(number: u32) -> Result<Self> {
        macro_rules! methods {
            (plain { $($request:ident => $plain:path,)* }
             extended { $($base:ident($least:expr, $room:expr) => $extended:path,)* }) => {
                $(if number == qedr_uverbs_abi::$request::NUMBER {
                    return Ok(Self {
                        request_len: size_of::<qedr_uverbs_abi::$request>(),
                        response_len: size_of::<<qedr_uverbs_abi::$request as Command>::Response>(),
                        run: |call| call.run($plain),
                    });
                })*
                $(if number == command::FLAG_EXTENDED | command::$base {
                    let run = |call: &Call<'_>| call.run($extended);
                    return Ok(Self { request_len: $least, response_len: $room, run });
                })*
            };
        }
        methods! {
            plain {
                GetContext => device::get_context,
                QueryDevice => device::query,
                QueryPort => device::query_port,
                AllocPd => memory::alloc_pd,
                DeallocPd => memory::dealloc_pd,
                RegMr => memory::register,
                DeregMr => memory::deregister,
                CreateCompChannel => cq::create_channel,
                CreateCq => cq::create,
                DestroyCq => cq::destroy,
                CreateQp => qp::create,
                DestroyQp => qp::destroy,
                ModifyQp => qp_attributes::modify,
                QueryQp => qp_attributes::query,
                CreateSrq => srq::create_basic,
                CreateXsrq => srq::create,
                ModifySrq => srq::modify,
                QuerySrq => srq::query,
                DestroySrq => srq::destroy,
                OpenXrcd => xrc::open_domain,
                CloseXrcd => xrc::close_domain,
                OpenQp => xrc::open_qp,
            }
            extended {
                QUERY_DEVICE(size_of::<ExQueryDevice>(), size_of::<device::Extended>())
                    => device::query_extended,
                CREATE_CQ(size_of::<ExCreateCq>(), size_of::<ExCreateCqResp>())
                    => cq::create_extended,
                CREATE_QP(std::mem::offset_of!(ExCreateQp, create_flags), size_of::<ExCreateQpResp>())
                    => qp::create_extended,
                MODIFY_QP(std::mem::offset_of!(ExModifyQp, rate_limit), 0)
                    => qp_attributes::modify_extended,
            }
        }
        Err(Errno::OPNOTSUPP)
    }
}
