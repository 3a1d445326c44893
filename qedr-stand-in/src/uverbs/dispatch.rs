//! The table of the commands that qedr serves.

use qedr_uverbs_abi::{Command, ExCreateCq, ExCreateQp, ExModifyQp, ExQueryDevice, command};
use qedr_uverbs_abi::{ExCreateCqResp, ExCreateQpResp};
use rustix::io::{Errno, Result};

use super::call::Call;
use super::{cq, device, memory, qp, qp_attributes, srq, xrc};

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
