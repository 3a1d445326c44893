//! The control plane: what a qed core driver would ask of firmware.

mod attributes;
mod commands;
mod error;
mod ids;
mod params;

pub use attributes::{MAX_OUTSTANDING_READS, Path, QpAttributes, QpState};
pub(crate) use error::in_range;
pub use error::{ControlError, Resource};
pub use ids::{CnqId, CqId, Dpi, PdId, QpId, Queue, SrqId, Tid, XrcdId};
pub use params::{
    Access, CnqParams, CqParams, Mapping, QpKind, QpParams, Receives, RegionParams, Ring, SrqParams,
};
