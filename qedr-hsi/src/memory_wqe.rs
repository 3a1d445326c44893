//! Send queue elements that manage memory keys. Only privileged QPs may use them.
//!
//! | Request | Elements |
//! |---|---|
//! | Local invalidate | [`KeyHeader`] |
//! | Fast-register | [`KeyHeader`], [`FastRegisterElement`] |
//! | Bind | [`KeyHeader`], [`BindElement`], [`DifParameters`](crate::DifParameters) |

use zerocopy::little_endian::{U32, U64};

use crate::WqeControl;

layout! {
    /// The first element of a request about a key (`rdma_sq_fmr_wqe_1st`,
    /// `rdma_sq_bind_wqe_1st`, `rdma_sq_local_inv_wqe`).
    pub struct KeyHeader: 16 bytes {
        /// The first address of the region or window. An invalidation ignores it.
        0 => address: U64,
        /// The key to register, bind or invalidate.
        8 => key: U32,
        /// Type, flags and sizes.
        12 => control: WqeControl,
    }
}

bits! {
    /// What a region or window allows.
    pub struct AccessControl(u8) {
        /// The peer may read.
        pub remote_read: bool,
        /// The peer may write.
        pub remote_write: bool,
        /// The peer may run atomics.
        pub atomic: bool,
        /// The card may read on the owner's behalf.
        pub local_read: bool,
        /// The card may write on the owner's behalf.
        pub local_write: bool,
        #[bits(3)]
        __: u8,
    }
}

bits! {
    /// How a fast-registered region is addressed.
    pub struct FastRegisterControl(u8) {
        /// The base-2 logarithm of the page size, less 12.
        #[bits(5)]
        pub page_size_log: u8,
        /// Addresses count from zero.
        pub zero_based: bool,
        /// Windows may be bound to the region.
        pub bind_enable: bool,
        __: bool,
    }
}

layout! {
    /// The second element of a fast registration (`rdma_sq_fmr_wqe_2nd`).
    pub struct FastRegisterElement: 16 bytes {
        /// Page size and addressing.
        0 => control: FastRegisterControl,
        /// Access rights.
        1 => access: AccessControl,
        /// Zero.
        2 => reserved: u8,
        /// Bits 32 to 39 of the region's length.
        3 => length_high: u8,
        /// Bits 0 to 31 of the region's length.
        4 => length_low: U32,
        /// The bus address of the region's page list.
        8 => page_list: U64,
    }
}

bits! {
    /// How a memory window is addressed.
    pub struct BindControl(u8) {
        /// Addresses count from zero.
        pub zero_based: bool,
        #[bits(7)]
        __: u8,
    }
}

layout! {
    /// The second element of a bind (`rdma_sq_bind_wqe_2nd`).
    pub struct BindElement: 16 bytes {
        /// Addressing.
        0 => control: BindControl,
        /// Access rights.
        1 => access: AccessControl,
        /// Zero.
        2 => reserved: u8,
        /// Bits 32 to 39 of the window's length.
        3 => length_high: u8,
        /// Bits 0 to 31 of the window's length.
        4 => length_low: U32,
        /// The local key of the region under the window.
        8 => parent_key: U32,
        /// Zero.
        12 => reserved_tail: U32,
    }
}
