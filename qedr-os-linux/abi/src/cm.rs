//! The commands of `/dev/infiniband/rdma_cm`, which Linux's `rdma_ucm` module serves.
//!
//! A command is one `write` of a [`Header`] and a request. These are the commands for connections
//! between IP addresses. Those for `AF_IB` and for multicast have only their numbers here.

use core::net::{Ipv4Addr, SocketAddr, SocketAddrV6};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The version in sysfs's `misc/rdma_cm/abi_version`.
pub const ABI_VERSION: u32 = 4;

/// Command numbers.
pub mod command {
    constants! { "RDMA_USER_CM_CMD_", u32:
        CREATE_ID = 0,
        DESTROY_ID = 1,
        BIND_IP = 2,
        RESOLVE_IP = 3,
        RESOLVE_ROUTE = 4,
        QUERY_ROUTE = 5,
        CONNECT = 6,
        LISTEN = 7,
        ACCEPT = 8,
        REJECT = 9,
        DISCONNECT = 10,
        INIT_QP_ATTR = 11,
        GET_EVENT = 12,
        GET_OPTION = 13,
        SET_OPTION = 14,
        NOTIFY = 15,
        JOIN_IP_MCAST = 16,
        LEAVE_MCAST = 17,
        MIGRATE_ID = 18,
        QUERY = 19,
        BIND = 20,
        RESOLVE_ADDR = 21,
        JOIN_MCAST = 22,
    }
}

/// Kinds of event. The kernel shares these values with librdmacm's `rdma_cma.h`.
pub mod event {
    constants! { "RDMA_CM_EVENT_", u32:
        ADDR_RESOLVED = 0,
        ADDR_ERROR = 1,
        ROUTE_RESOLVED = 2,
        ROUTE_ERROR = 3,
        CONNECT_REQUEST = 4,
        CONNECT_RESPONSE = 5,
        CONNECT_ERROR = 6,
        UNREACHABLE = 7,
        REJECTED = 8,
        ESTABLISHED = 9,
        DISCONNECTED = 10,
        DEVICE_REMOVAL = 11,
        ADDR_CHANGE = 14,
        TIMEWAIT_EXIT = 15,
    }
}

/// Port spaces.
pub mod port_space {
    constants! { "RDMA_PS_", u16:
        IPOIB = 0x0002,
        TCP = 0x0106,
        UDP = 0x0111,
        IB = 0x013f,
    }
}

/// The level `ID` of [`SetOption`], and its options.
pub mod option {
    constants! { "RDMA_OPTION_", u32:
        ID = 0,
        ID_TOS = 0,
        ID_REUSEADDR = 1,
        ID_AFONLY = 2,
        ID_ACK_TIMEOUT = 3,
    }
}

constants! { "AF_", u16:
    INET = 2,
    INET6 = 10,
}

layouts! {
    /// The start of every command: its number, and the sizes of its request and response.
    Header = rdma_ucm_cmd_hdr {
        cmd: u32,
        r#in: u16,
        out: u16,
    }

    /// A socket address. A `sockaddr_in` lies in its first bytes.
    Address = sockaddr_in6 {
        sin6_family: u16,
        sin6_port: u16,
        sin6_flowinfo: u32,
        sin6_addr: [u8; 16],
        sin6_scope_id: u32,
    }

    /// Makes an id, whose events will carry `uid`.
    CreateId = rdma_ucm_create_id {
        uid: u64,
        response: u64,
        ps: u16,
        qp_type: u8,
        reserved: [u8; 5],
    }

    /// The new id's number.
    CreateIdResp = rdma_ucm_create_id_resp {
        id: u32,
    }

    /// Destroys an id, and its unread events.
    DestroyId = rdma_ucm_destroy_id {
        response: u64,
        id: u32,
        reserved: u32,
    }

    /// How many of the id's events were read. A request counts as its listener's.
    DestroyIdResp = rdma_ucm_destroy_id_resp {
        events_reported: u32,
    }

    /// Gives an id its own address. `response` is not used.
    BindIp = rdma_ucm_bind_ip {
        response: u64,
        addr: Address,
        id: u32,
    }

    /// Finds the device that reaches an address.
    ResolveIp = rdma_ucm_resolve_ip {
        src_addr: Address,
        dst_addr: Address,
        id: u32,
        timeout_ms: u32,
    }

    /// Finds the path to a resolved address.
    ResolveRoute = rdma_ucm_resolve_route {
        id: u32,
        timeout_ms: u32,
    }

    /// Asks for an id's addresses, device and path.
    QueryRoute = rdma_ucm_query {
        response: u64,
        id: u32,
        option: u32,
    }

    /// A path.
    PathRecord = ib_user_path_rec {
        dgid: [u8; 16],
        sgid: [u8; 16],
        dlid: u16,
        slid: u16,
        raw_traffic: u32,
        flow_label: u32,
        reversible: u32,
        mtu: u32,
        pkey: u16,
        hop_limit: u8,
        traffic_class: u8,
        numb_path: u8,
        sl: u8,
        mtu_selector: u8,
        rate_selector: u8,
        rate: u8,
        packet_life_time_selector: u8,
        packet_life_time: u8,
        preference: u8,
    }

    /// An id's addresses and path. `node_guid` is 0 until it has a device.
    QueryRouteResp = rdma_ucm_query_route_resp {
        node_guid: u64,
        ib_route: [PathRecord; 2],
        src_addr: Address,
        dst_addr: Address,
        num_paths: u32,
        port_num: u8,
        reserved: [u8; 3],
        ibdev_index: u32,
        reserved1: u32,
    }

    /// One side's terms for a connection.
    ConnParam = rdma_ucm_conn_param {
        qp_num: u32,
        qkey: u32,
        private_data: [u8; 256],
        private_data_len: u8,
        srq: u8,
        responder_resources: u8,
        initiator_depth: u8,
        flow_control: u8,
        retry_count: u8,
        rnr_retry_count: u8,
        valid: u8,
    }

    /// A vendor's options for a connection. Older programs leave it out.
    Ece = rdma_ucm_ece {
        vendor_id: u32,
        attr_mod: u32,
    }

    /// Asks a peer for a connection.
    Connect = rdma_ucm_connect {
        conn_param: ConnParam,
        id: u32,
        reserved: u32,
        ece: Ece,
    }

    /// Begins to take requests.
    Listen = rdma_ucm_listen {
        id: u32,
        backlog: u32,
    }

    /// Accepts a request, or with no valid `conn_param`, a response.
    Accept = rdma_ucm_accept {
        uid: u64,
        conn_param: ConnParam,
        id: u32,
        reserved: u32,
        ece: Ece,
    }

    /// Refuses a request or a response.
    Reject = rdma_ucm_reject {
        id: u32,
        private_data_len: u8,
        reason: u8,
        reserved: [u8; 2],
        private_data: [u8; 256],
    }

    /// Ends a connection, or agrees that the peer has.
    Disconnect = rdma_ucm_disconnect {
        id: u32,
    }

    /// Asks for the attributes that take a connection's QP to a state.
    InitQpAttr = rdma_ucm_init_qp_attr {
        response: u64,
        id: u32,
        qp_state: u32,
    }

    /// The part of an address that goes in the IP header.
    GlobalRoute = ib_uverbs_global_route {
        dgid: [u8; 16],
        flow_label: u32,
        sgid_index: u8,
        hop_limit: u8,
        traffic_class: u8,
        reserved: u8,
    }

    /// Where a QP sends.
    AhAttr = ib_uverbs_ah_attr {
        grh: GlobalRoute,
        dlid: u16,
        sl: u8,
        src_path_bits: u8,
        static_rate: u8,
        is_global: u8,
        port_num: u8,
        reserved: u8,
    }

    /// A QP's attributes, of which `qp_attr_mask` names those that count.
    QpAttr = ib_uverbs_qp_attr {
        qp_attr_mask: u32,
        qp_state: u32,
        cur_qp_state: u32,
        path_mtu: u32,
        path_mig_state: u32,
        qkey: u32,
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: u32,
        ah_attr: AhAttr,
        alt_ah_attr: AhAttr,
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
        pkey_index: u16,
        alt_pkey_index: u16,
        en_sqd_async_notify: u8,
        sq_draining: u8,
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        port_num: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        alt_port_num: u8,
        alt_timeout: u8,
        reserved: [u8; 5],
    }

    /// Takes the next event. It blocks, unless the file has `O_NONBLOCK`.
    GetEvent = rdma_ucm_get_event {
        response: u64,
    }

    /// An event. That of a request has its listener's `uid`, and the number of a new id.
    EventResp = rdma_ucm_event_resp {
        uid: u64,
        id: u32,
        event: u32,
        status: u32,
        param: EventParam,
        reserved: u32,
        ece: Ece,
    }

    /// Sets an option to the `optlen` bytes at `optval`.
    SetOption = rdma_ucm_set_option {
        optval: u64,
        id: u32,
        level: u32,
        optname: u32,
        optlen: u32,
    }

    /// Passes on an asynchronous event of the connection's QP.
    Notify = rdma_ucm_notify {
        id: u32,
        event: u32,
    }

    /// Moves an id and its unread events from the file `fd` to the one that is written.
    MigrateId = rdma_ucm_migrate_id {
        response: u64,
        id: u32,
        fd: u32,
    }

    /// How many of the id's events were read.
    MigrateResp = rdma_ucm_migrate_resp {
        events_reported: u32,
    }
}

/// The union in [`EventResp`], as a connection's event fills it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct EventParam {
    /// The peer's terms and private data.
    pub conn: ConnParam,
    /// The rest of the union's longer member, which is for UD.
    pub pad_ud: [u8; 32],
}

impl Address {
    /// The address, if it is of either IP version.
    pub fn to_socket_addr(self) -> Option<SocketAddr> {
        let (port, flow) = (u16::from_be(self.sin6_port), self.sin6_flowinfo);
        match self.sin6_family {
            INET => Some((Ipv4Addr::from(flow.to_ne_bytes()), port).into()),
            INET6 => Some(
                SocketAddrV6::new(self.sin6_addr.into(), port, flow, self.sin6_scope_id).into(),
            ),
            _ => None,
        }
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        let sin6_port = address.port().to_be();
        match address {
            SocketAddr::V4(address) => Self {
                sin6_family: INET,
                sin6_port,
                sin6_flowinfo: u32::from_ne_bytes(address.ip().octets()),
                ..Self::default()
            },
            SocketAddr::V6(address) => Self {
                sin6_family: INET6,
                sin6_port,
                sin6_flowinfo: address.flowinfo(),
                sin6_addr: address.ip().octets(),
                sin6_scope_id: address.scope_id(),
            },
        }
    }
}
