//! The ioctl that carries a command in place of `write()`.

/// `RDMA_VERBS_IOCTL`. Reading and writing together encode alike on every architecture.
pub const REQUEST: u32 = 0xc018_1b01;
/// An input of at most this many bytes is stored in [`Attr::data`] itself.
pub const MAX_INLINE: usize = size_of::<u64>();

constants! { "UVERBS_", u16:
    OBJECT_DEVICE = 0,
    METHOD_INVOKE_WRITE = 0,
    ATTR_CORE_IN = 0,
    ATTR_CORE_OUT = 1,
    ATTR_WRITE_CMD = 2,
    ATTR_UHW_IN = 0x1000,
    ATTR_UHW_OUT = 0x1001,
    ATTR_F_MANDATORY = 1 << 0,
    ATTR_F_VALID_OUTPUT = 1 << 1,
}

layouts! {
    /// The ioctl's argument. `num_attrs` attributes follow it, and `length` covers them too.
    Header = ib_uverbs_ioctl_hdr {
        length: u16,
        object_id: u16,
        method_id: u16,
        num_attrs: u16,
        reserved1: u64,
        driver_id: u32,
        reserved2: u32,
    }

    /// One input or output of a method: a buffer's address, or a short input itself.
    Attr = ib_uverbs_attr {
        attr_id: u16,
        len: u16,
        flags: u16,
        attr_data: u16,
        data: u64,
    }
}

#[test]
fn the_request_matches_the_headers() {
    let mut probe = crate::mirror::Probe::default();
    probe.equal("RDMA_VERBS_IOCTL", REQUEST.into());
    probe.compile();
}
