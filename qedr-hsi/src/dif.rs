//! T10 DIF protection settings. No host driver uses them.

use zerocopy::little_endian::{U16, U32};

bits! {
    /// The DIF settings of one write or read.
    pub struct DifSegment(u8) {
        /// Blocks hold 4,096 bytes, not 512.
        pub large_blocks: bool,
        /// This is the first segment of the transfer.
        pub first: bool,
        /// This is the last segment of the transfer.
        pub last: bool,
        #[bits(5)]
        __: u8,
    }
}

bits! {
    /// What firmware checks in a protected window.
    pub struct DifFlags(u16, repr = U16, from = U16::new, into = U16::get) {
        /// Data leaves the host.
        pub transmit: bool,
        /// Blocks hold 4,096 bytes, not 512.
        pub large_blocks: bool,
        /// The runt CRC is valid.
        pub runt_valid: bool,
        /// Check each block's guard.
        pub check_guard: bool,
        /// Check each block's reference tag.
        pub check_reference_tag: bool,
        /// Check each block's application tag.
        pub check_application_tag: bool,
        /// The CRC starts from all ones, not from zero.
        pub seed_ones: bool,
        /// The reference tag of received blocks does not count up.
        pub constant_reference_tag: bool,
        /// Selects the kind of guard.
        pub guard_type: bool,
        /// The application tag can exempt a block from checks.
        pub application_escape: bool,
        /// The reference tag can exempt a block from checks.
        pub reference_escape: bool,
        #[bits(5)]
        __: u8,
    }
}

layout! {
    /// The third element of a bind (`rdma_dif_params`).
    pub struct DifParameters: 16 bytes {
        /// The first block's reference tag.
        0 => base_reference_tag: U32,
        /// The application tag.
        4 => application_tag: U16,
        /// The bits of the application tag that are checked.
        6 => application_tag_mask: U16,
        /// The CRC of a partial block.
        8 => runt_crc: U16,
        /// What to check.
        10 => flags: DifFlags,
        /// Zero.
        12 => reserved: U32,
    }
}

bits! {
    /// Which DIF checks failed.
    pub struct DifErrors(u8) {
        /// A guard was wrong.
        pub guard: bool,
        /// An application tag was wrong.
        pub application_tag: bool,
        /// A reference tag was wrong.
        pub reference_tag: bool,
        #[bits(4)]
        __: u8,
        /// Flips with each report.
        pub toggle: bool,
    }
}

layout! {
    /// Firmware's report of failed DIF checks (`rdma_dif_error_result`).
    pub struct DifReport: 64 bytes {
        /// Blocks that failed.
        0 => failed_blocks: U32,
        /// The first of them.
        4 => first_failed_block: U32,
        /// How they failed.
        8 => errors: DifErrors,
        /// Unused.
        9 => reserved: [u8; 55],
    }
}
