//! How calls fail.

use qedr_model::ControlError;
use rustix::io::Errno;

/// The errno for a command that the card refused.
pub fn refused(error: ControlError) -> Errno {
    match error {
        ControlError::Busy(..) => Errno::BUSY,
        ControlError::Exhausted(_) => Errno::NOMEM,
        _ => Errno::INVAL,
    }
}

/// Fails with `errno` unless `condition` holds.
pub fn require(condition: bool, errno: Errno) -> Result<(), Errno> {
    if condition { Ok(()) } else { Err(errno) }
}
