//! What went wrong, and in which operation.

use std::fmt::{self, Display, Formatter};
use std::io;
use std::path::Path;

use qedr_ring::{BadCqe, Failure, SetupError};

/// The result of a control operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed operation. Its message names the operation and the cause.
#[derive(Debug)]
pub struct Error {
    operation: &'static str,
    cause: Cause,
}

#[derive(Debug)]
enum Cause {
    Os(io::Error),
    Setup(SetupError),
    Refused { errno: i32, reason: String },
}

impl Error {
    /// The kernel refused `operation`, or a file could not be read.
    pub fn os(operation: &'static str, error: io::Error) -> Self {
        Self {
            operation,
            cause: Cause::Os(error),
        }
    }

    /// The driver itself refuses `operation`, with the `errno` that verbs would give.
    pub fn refused(operation: &'static str, errno: i32, reason: impl Display) -> Self {
        Self {
            operation,
            cause: Cause::Refused {
                errno,
                reason: reason.to_string(),
            },
        }
    }

    pub(crate) fn file(operation: &'static str, path: &Path, error: &io::Error) -> Self {
        let errno = error.raw_os_error().unwrap_or(libc::EIO);
        Self::refused(
            operation,
            errno,
            format_args!("{}: {error}", path.display()),
        )
    }

    pub(crate) fn invalid(operation: &'static str, reason: impl Display) -> Self {
        Self::refused(operation, libc::EINVAL, reason)
    }

    /// Refuses `operation` if it is `given` more `units` than the `limit`.
    #[inline]
    pub(crate) fn at_most(
        operation: &'static str,
        given: usize,
        units: &str,
        limit: usize,
    ) -> Result<()> {
        if given <= limit {
            return Ok(());
        }
        std::hint::cold_path();
        Err(Self::invalid(
            operation,
            format_args!("{given} {units} exceed the limit of {limit}"),
        ))
    }

    pub(crate) fn setup(operation: &'static str) -> impl Fn(SetupError) -> Self + Copy {
        move |error| Self {
            operation,
            cause: Cause::Setup(error),
        }
    }

    /// The operation that failed, such as `create a CQ`.
    pub fn operation(&self) -> &'static str {
        self.operation
    }

    /// The positive `errno` value that stands for the cause.
    pub fn errno(&self) -> i32 {
        match &self.cause {
            Cause::Os(error) => error.raw_os_error().unwrap_or(libc::EIO),
            Cause::Setup(SetupError::TableFull) => libc::ENOMEM,
            Cause::Setup(_) => libc::EINVAL,
            Cause::Refused { errno, .. } => *errno,
        }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let cause: &dyn Display = match &self.cause {
            Cause::Os(error) => error,
            Cause::Setup(error) => error,
            Cause::Refused { reason, .. } => reason,
        };
        write!(f, "cannot {}: {cause}", self.operation)
    }
}

impl std::error::Error for Error {}

impl From<BadCqe> for Error {
    fn from(fault: BadCqe) -> Self {
        Self::refused("poll the CQ", libc::EIO, fault)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::refused("complete a request", libc::EIO, failure)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(Self::from_raw_os_error(error.errno()).kind(), error)
    }
}
