//! Asynchronous events, which firmware reports to the core driver.

codes! {
    /// An event on a RoCE queue (`roce_async_events_type`).
    pub struct RoceEvent {
        /// No event.
        NONE = 0,
        /// A queue pair that is ready to receive got its first packet.
        COMMUNICATION_ESTABLISHED = 1,
        /// A send queue has drained.
        SQ_DRAINED = 2,
        /// A shared receive queue fell below its limit.
        SRQ_LIMIT = 3,
        /// A queue pair will take no more from its shared receive queue.
        LAST_WQE_REACHED = 4,
        /// A completion queue failed.
        CQ_ERROR = 5,
        /// The peer sent an invalid request.
        INVALID_REQUEST = 6,
        /// The card failed.
        LOCAL_CATASTROPHIC = 7,
        /// The peer broke an access rule.
        ACCESS_ERROR = 8,
        /// A queue pair failed.
        QP_CATASTROPHIC = 9,
        /// A completion queue overflowed.
        CQ_OVERFLOW = 10,
        /// A shared receive queue ran dry.
        SRQ_EMPTY = 11,
        /// Firmware has let go of a destroyed queue pair.
        QP_DESTROYED = 12,
        /// A request named an SRQ in another XRC domain.
        XRC_DOMAIN_ERROR = 13,
        /// A request's XRC header was invalid.
        INVALID_XRC_HEADER = 14,
        /// An XRC shared receive queue failed.
        XRC_SRQ_CATASTROPHIC = 15,
    }
}
