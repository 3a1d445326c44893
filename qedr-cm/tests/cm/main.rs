//! The connection manager, seen through its public interface and its datagrams.

mod garbage;
mod golden;
mod handshake;
mod limits;
mod refusals;
mod rig;
mod simulation;
mod teardown;
mod timeouts;
mod wireshark;
