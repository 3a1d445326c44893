//! The card's unit of time.

use core::time::Duration;

/// The card keeps time in nanoseconds, which last for five centuries.
pub(crate) fn nanoseconds(time: Duration) -> u64 {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
}
