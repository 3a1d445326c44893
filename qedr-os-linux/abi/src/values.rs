//! Enumerations and masks. The kernel shares these values with libibverbs' `verbs.h`.

/// QP types.
pub mod qp_type {
    constants! { "IB_UVERBS_QPT_", u8:
        RC = 2,
        UC = 3,
        UD = 4,
        RAW_PACKET = 8,
        XRC_INI = 9,
        XRC_TGT = 10,
    }
}

/// QP states.
pub mod qp_state {
    constants! { "IBV_QPS_", u8:
        RESET = 0,
        INIT = 1,
        RTR = 2,
        RTS = 3,
        SQD = 4,
        SQE = 5,
        ERR = 6,
    }
}

/// Bits of a QP's attribute mask.
pub mod qp_attr {
    constants! { "IBV_QP_", u32:
        STATE = 1 << 0,
        CUR_STATE = 1 << 1,
        EN_SQD_ASYNC_NOTIFY = 1 << 2,
        ACCESS_FLAGS = 1 << 3,
        PKEY_INDEX = 1 << 4,
        PORT = 1 << 5,
        QKEY = 1 << 6,
        AV = 1 << 7,
        PATH_MTU = 1 << 8,
        TIMEOUT = 1 << 9,
        RETRY_CNT = 1 << 10,
        RNR_RETRY = 1 << 11,
        RQ_PSN = 1 << 12,
        MAX_QP_RD_ATOMIC = 1 << 13,
        ALT_PATH = 1 << 14,
        MIN_RNR_TIMER = 1 << 15,
        SQ_PSN = 1 << 16,
        MAX_DEST_RD_ATOMIC = 1 << 17,
        PATH_MIG_STATE = 1 << 18,
        CAP = 1 << 19,
        DEST_QPN = 1 << 20,
        RATE_LIMIT = 1 << 25,
    }
}

/// SRQ types.
pub mod srq_type {
    constants! { "IB_UVERBS_SRQT_", u32:
        BASIC = 0,
        XRC = 1,
        TM = 2,
    }
}

/// Bits of an SRQ's attribute mask.
pub mod srq_attr {
    constants! { "IBV_SRQ_", u32:
        MAX_WR = 1 << 0,
        LIMIT = 1 << 1,
    }
}

/// Access flags of a memory region or QP. Bits 20 to 29 are hints that a driver may ignore.
pub mod access {
    constants! { "IB_UVERBS_ACCESS_", u32:
        LOCAL_WRITE = 1 << 0,
        REMOTE_WRITE = 1 << 1,
        REMOTE_READ = 1 << 2,
        REMOTE_ATOMIC = 1 << 3,
        MW_BIND = 1 << 4,
        ZERO_BASED = 1 << 5,
        ON_DEMAND = 1 << 6,
        HUGETLB = 1 << 7,
        RELAXED_ORDERING = 1 << 20,
        OPTIONAL_RANGE = 0x3ff << 20,
    }
}

/// Types of asynchronous event.
pub mod event {
    constants! { "IBV_EVENT_", u32:
        CQ_ERR = 0,
        QP_FATAL = 1,
        QP_REQ_ERR = 2,
        QP_ACCESS_ERR = 3,
        COMM_EST = 4,
        SQ_DRAINED = 5,
        PATH_MIG = 6,
        PATH_MIG_ERR = 7,
        DEVICE_FATAL = 8,
        PORT_ACTIVE = 9,
        PORT_ERR = 10,
        LID_CHANGE = 11,
        PKEY_CHANGE = 12,
        SM_CHANGE = 13,
        SRQ_ERR = 14,
        SRQ_LIMIT_REACHED = 15,
        QP_LAST_WQE_REACHED = 16,
        CLIENT_REREGISTER = 17,
        GID_CHANGE = 18,
        WQ_FATAL = 19,
    }
}

/// Codes for an MTU.
pub mod mtu {
    constants! { "IBV_", u8:
        MTU_256 = 1,
        MTU_512 = 2,
        MTU_1024 = 3,
        MTU_2048 = 4,
        MTU_4096 = 5,
    }
}

/// Port states.
pub mod port_state {
    constants! { "IBV_PORT_", u8:
        NOP = 0,
        DOWN = 1,
        INIT = 2,
        ARMED = 3,
        ACTIVE = 4,
        ACTIVE_DEFER = 5,
    }
}

/// Bits of a port's capabilities.
pub mod port_cap {
    constants! { "IB_UVERBS_PCF_", u32:
        CM_SUP = 1 << 16,
        IP_BASED_GIDS = 1 << 26,
    }
}

/// Link layers.
pub mod link_layer {
    constants! { "IBV_LINK_LAYER_", u8:
        UNSPECIFIED = 0,
        INFINIBAND = 1,
        ETHERNET = 2,
    }
}

/// How far a device's atomic operations are atomic.
pub mod atomic_cap {
    constants! { "IBV_ATOMIC_", u32:
        NONE = 0,
        HCA = 1,
        GLOB = 2,
    }
}

/// Those bits of a device's capabilities that qedr sets.
pub mod device_cap {
    constants! { "IBV_DEVICE_", u32:
        CURR_QP_STATE_MOD = 1 << 7,
        RC_RNR_NAK_GEN = 1 << 12,
        XRC = 1 << 20,
        MEM_MGT_EXTENSIONS = 1 << 21,
    }
}
