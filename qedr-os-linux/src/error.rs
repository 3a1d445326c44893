//! What went wrong, and in which operation.

use std::ffi::CStr;
use std::fmt::{self, Display, Formatter, Write};
use std::io;
use std::path::Path;

use qedr_ring::{BadCqe, Failure, SetupError};

/// The result of a control operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed operation. Its message names the operation and the cause.
///
/// Making and printing one works with no memory left, though the cause may then be terser.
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

/// A string that fails to grow where the standard one would abort.
struct Text(String);

impl Write for Text {
    fn write_str(&mut self, more: &str) -> fmt::Result {
        self.0.try_reserve(more.len()).map_err(|_| fmt::Error)?;
        self.0.push_str(more);
        Ok(())
    }
}

/// Prints what `io::Error` would, without its allocation.
fn write_errno(f: &mut Formatter<'_>, errno: i32) -> fmt::Result {
    let mut text = [0u8; 128];
    // SAFETY: the buffer is as long as the call is told. An unknown value leaves a text too.
    unsafe { libc::strerror_r(errno, text.as_mut_ptr().cast(), text.len()) };
    let text = CStr::from_bytes_until_nul(&text).unwrap_or_default();
    write!(
        f,
        "{} (os error {errno})",
        text.to_str().unwrap_or_default()
    )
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
        let mut text = Text(String::new());
        let cause = match write!(text, "{reason}") {
            Ok(()) => Cause::Refused {
                errno,
                reason: text.0,
            },
            Err(_) => Cause::Os(io::Error::from_raw_os_error(errno)),
        };
        Self { operation, cause }
    }

    pub(crate) fn no_memory(operation: &'static str) -> Self {
        Self::os(operation, io::Error::from_raw_os_error(libc::ENOMEM))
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
        write!(f, "cannot {}: ", self.operation)?;
        match &self.cause {
            Cause::Os(error) => match error.raw_os_error() {
                Some(errno) => write_errno(f, errno),
                None => write!(f, "{error}"),
            },
            Cause::Setup(error) => write!(f, "{error}"),
            Cause::Refused { reason, .. } => f.write_str(reason),
        }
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
