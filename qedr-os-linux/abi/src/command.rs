//! Command numbers, and the request and response that go with each.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{context::*, queues::*};

/// The version in sysfs's `infiniband_verbs/abi_version`.
pub const ABI_VERSION: u32 = 6;

constants! { "IB_USER_VERBS_CMD_", u32:
    GET_CONTEXT = 0,
    QUERY_DEVICE = 1,
    QUERY_PORT = 2,
    ALLOC_PD = 3,
    DEALLOC_PD = 4,
    CREATE_AH = 5,
    DESTROY_AH = 8,
    REG_MR = 9,
    DEREG_MR = 13,
    CREATE_COMP_CHANNEL = 17,
    CREATE_CQ = 18,
    DESTROY_CQ = 20,
    CREATE_QP = 24,
    QUERY_QP = 25,
    MODIFY_QP = 26,
    DESTROY_QP = 27,
    CREATE_SRQ = 32,
    MODIFY_SRQ = 33,
    QUERY_SRQ = 34,
    DESTROY_SRQ = 35,
    OPEN_XRCD = 37,
    CLOSE_XRCD = 38,
    CREATE_XSRQ = 39,
    OPEN_QP = 40,
    FLAG_EXTENDED = 1 << 31,
}

/// The core request of a command.
///
/// A request that has a response starts with a `u64` for the response's address.
pub trait Command: FromBytes + IntoBytes + Immutable + Copy {
    /// The command's number.
    const NUMBER: u32;
    /// The core response, or `()` if there is none.
    type Response: FromBytes + IntoBytes + Immutable + Copy + Default;
}

macro_rules! commands {
    ($($number:ident: $request:ident -> $response:ty,)*) => {
        $(impl Command for $request {
            const NUMBER: u32 = $number;
            type Response = $response;
        })*
    };
}

commands! {
    GET_CONTEXT: GetContext -> GetContextResp,
    QUERY_DEVICE: QueryDevice -> QueryDeviceResp,
    QUERY_PORT: QueryPort -> QueryPortResp,
    ALLOC_PD: AllocPd -> AllocPdResp,
    DEALLOC_PD: DeallocPd -> (),
    REG_MR: RegMr -> RegMrResp,
    DEREG_MR: DeregMr -> (),
    CREATE_COMP_CHANNEL: CreateCompChannel -> CreateCompChannelResp,
    CREATE_CQ: CreateCq -> CreateCqResp,
    DESTROY_CQ: DestroyCq -> DestroyCqResp,
    CREATE_QP: CreateQp -> CreateQpResp,
    QUERY_QP: QueryQp -> QueryQpResp,
    MODIFY_QP: ModifyQp -> (),
    DESTROY_QP: DestroyQp -> DestroyQpResp,
    CREATE_SRQ: CreateSrq -> CreateSrqResp,
    MODIFY_SRQ: ModifySrq -> (),
    QUERY_SRQ: QuerySrq -> QuerySrqResp,
    DESTROY_SRQ: DestroySrq -> DestroySrqResp,
    OPEN_XRCD: OpenXrcd -> OpenXrcdResp,
    CLOSE_XRCD: CloseXrcd -> (),
    CREATE_XSRQ: CreateXsrq -> CreateSrqResp,
    OPEN_QP: OpenQp -> CreateQpResp,
}
