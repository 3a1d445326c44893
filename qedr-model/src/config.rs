//! What is fixed when a card is made.

use crate::ROCE_PORT;

/// How closely the checker watches doorbells. Mistakes inside a WQE are reported at every level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Checks {
    /// No work beyond what the card needs.
    Basic,
    /// Each doorbell is checked against the barriers before it and the WQEs that it announces.
    #[default]
    Doorbells,
    /// Each barrier also copies the next kibibyte of every work queue, which catches a WQE
    /// written between barrier and doorbell. For a few queues, driven from one thread.
    Snapshots,
}

/// The settings of a [`Card`](crate::Card).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The UDP port that packets come from. The ICRC covers it. Default: 4791.
    pub source_port: u16,
    /// How many packets may await an answer from one peer, read responses included. The busy QPs
    /// share the window, and take turns when it has less than two packets for each. It is at least
    /// 2. Default: 64.
    pub send_window: u16,
    /// Whether destroying or resetting a live QP leaves flush CQEs behind, as under Linux.
    /// Default: true.
    pub flush_on_destroy: bool,
    /// How closely the checker watches doorbells.
    pub checks: Checks,
    /// Whether the card has iWARP's host interface: its doorbells, limits and failures. The wire
    /// stays RoCEv2, and the host joins two QPs as it would for RoCE. Default: false.
    pub iwarp: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            source_port: ROCE_PORT,
            send_window: 64,
            flush_on_destroy: true,
            checks: Checks::default(),
            iwarp: false,
        }
    }
}
