//! The card, tested through its public interface by a driver that knows only bytes.

mod checker;
mod completions;
mod control;
mod datagrams;
mod dpm;
mod errors;
mod explain;
mod faults;
mod iwarp;
mod memory;
mod recovery;
mod requests;
mod simulation;
mod windows;
mod wireshark;

use qedr_model_rig as rig;
