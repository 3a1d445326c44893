//! The messages, with the table numbers of the InfiniBand specification's volume 1, chapter 12, as
//! Linux's `ibta_vol1_c12.h` gives them.

use zerocopy::big_endian::{U16, U32, U64};

use super::fields::{Address, Packed, Top, U24};
use super::{BODY_SIZE, Body};

/// Bytes of private data that a user has in a REQ.
pub(crate) const REQ_DATA: usize = 56;
/// In a REP, which has the most.
pub(crate) const REP_DATA: usize = 196;
/// In a REJ.
pub(crate) const REJ_DATA: usize = 148;

/// A structure whose size and offsets the compiler checks. With an attribute id, it is a message.
macro_rules! layout {
    ($(#[$meta:meta])* $name:ident = $attribute:literal { $($fields:tt)+ }) => {
        layout!($(#[$meta])* $name: BODY_SIZE { $($fields)+ });

        impl Body for $name {
            const ATTRIBUTE: u16 = $attribute;

            fn into_bytes(self) -> [u8; BODY_SIZE] {
                zerocopy::transmute!(self)
            }
        }
    };
    (
        $(#[$meta:meta])* $name:ident: $size:tt {
            $($(#[$field_meta:meta])* $offset:literal => $field:ident: $type:ty,)+
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[derive(zerocopy::KnownLayout, zerocopy::Unaligned)]
        #[repr(C)]
        pub(crate) struct $name {
            $($(#[$field_meta])* pub(crate) $field: $type,)+
        }

        static_assertions::const_assert_eq!(size_of::<$name>(), $size);
        $(static_assertions::const_assert_eq!(core::mem::offset_of!($name, $field), $offset);)+
    };
}

layout! {
    /// A management datagram. Ref: `struct ib_mad_hdr`.
    Mad: 256 {
        /// The base version, the class, the class's version, and the method.
        0 => protocol: [u8; 4],
        4 => status: U32,
        8 => transaction: U64,
        16 => attribute: U16,
        18 => modifier: [u8; 6],
        24 => body: [u8; BODY_SIZE],
    }
}

layout! {
    /// The two ends' communication ids, which start every message after the REQ.
    Ids: 8 {
        0 => sender: U32,
        4 => receiver: U32,
    }
}

layout! {
    /// A path in a REQ. Its names are the sender's.
    Path: 44 {
        0 => lids: [U16; 2],
        4 => local_gid: Address,
        20 => remote_gid: Address,
        /// The flow label is the top 20 bits.
        36 => flow_label_and_rate: U32,
        40 => traffic_class: u8,
        41 => hop_limit: u8,
        42 => service_level: u8,
        43 => ack_timeout: Top<5>,
    }
}

layout! {
    /// What `rdma_cm` puts before the user's data in a REQ. Ref: cma.c, `struct cma_hdr`.
    IpHeader: 36 {
        0 => version: u8,
        1 => ip_version: Top<4>,
        2 => source_port: U16,
        4 => source: Address,
        20 => destination: Address,
    }
}

layout! {
    /// A request for a connection. Table 106.
    Req = 0x10 {
        0 => sender: U32,
        4 => vendor: U32,
        8 => service_id: U64,
        16 => guid: U64,
        24 => q_key: [u8; 8],
        32 => qp_num: U24,
        35 => responder_resources: u8,
        36 => local_eecn: U24,
        39 => initiator_depth: u8,
        40 => remote_eecn: U24,
        /// The time that the receiver has to answer.
        43 => timeout_transport_flow_control: Packed<5, 2>,
        44 => starting_psn: U24,
        /// The time that the sender has to answer.
        47 => timeout_retry_count: Packed<5, 3>,
        48 => partition_key: U16,
        50 => mtu_rdc_rnr_retry_count: Packed<4, 1>,
        51 => max_retries_srq_extended_transport: Packed<4, 1>,
        52 => path: Path,
        96 => alternate_path: Path,
        140 => ip: IpHeader,
        176 => private_data: [u8; REQ_DATA],
    }
}

layout! {
    /// "Your message has arrived, and its answer needs more time." Table 107.
    Mra = 0x11 {
        0 => ids: Ids,
        8 => subject: Top<2>,
        9 => service_timeout: Top<5>,
        10 => private_data: [u8; 222],
    }
}

layout! {
    /// A refusal. Table 108.
    Rej = 0x12 {
        0 => ids: Ids,
        8 => subject: Top<2>,
        9 => information_length: Top<7>,
        10 => reason: U16,
        12 => information: [U64; 9],
        84 => private_data: [u8; REJ_DATA],
    }
}

layout! {
    /// The reply that accepts a request. Table 110.
    Rep = 0x13 {
        0 => ids: Ids,
        8 => q_key: U32,
        12 => qp_num: U24,
        15 => vendor_high: u8,
        /// XRC's QP number goes here.
        16 => eecn: U24,
        19 => vendor_middle: u8,
        20 => starting_psn: U24,
        23 => vendor_low: u8,
        24 => responder_resources: u8,
        25 => initiator_depth: u8,
        26 => ack_delay_failover_flow_control: Packed<5, 2>,
        27 => rnr_retry_count_srq: Packed<3, 1>,
        28 => guid: U64,
        36 => private_data: [u8; REP_DATA],
    }
}

layout! {
    /// "Ready to use." Table 111.
    Rtu = 0x14 {
        0 => ids: Ids,
        8 => private_data: [u8; 224],
    }
}

layout! {
    /// A request to disconnect. Table 112.
    Dreq = 0x15 {
        0 => ids: Ids,
        8 => receiver_qp_num: U24,
        11 => reserved: u8,
        12 => private_data: [u8; 220],
    }
}

layout! {
    /// The reply to it. Table 113.
    Drep = 0x16 {
        0 => ids: Ids,
        8 => private_data: [u8; 224],
    }
}

layout! {
    /// A request for the QP behind a UD port. Table 119.
    SidrReq = 0x17 {
        0 => request_id: U32,
        4 => partition_key: [u8; 4],
        8 => service_id: U64,
        16 => private_data: [u8; 216],
    }
}

layout! {
    /// The reply to it. Table 120.
    SidrRep = 0x18 {
        0 => request_id: U32,
        4 => status: u8,
        5 => qp: [u8; 7],
        12 => service_id: U64,
        20 => rest: [u8; 212],
    }
}
