//! Logging, which is off unless the environment asks for it.
//!
//! The `QELR_` variables are those of the vendor's provider, and the `VERBS_`
//! ones are libibverbs' own. They are read each time a device is opened.

use std::fmt::Arguments;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

/// Logs a message about a [`Module`]. Its arguments are only formatted if it is wanted.
macro_rules! log {
    ($level:ident, $module:ident, $($message:tt)+) => {
        $crate::log::write($crate::log::Level::$level, $crate::log::Module::$module, format_args!($($message)+))
    };
}

/// The numbers are those of `QELR_DP_LEVEL`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Each object that is created, changed or destroyed.
    Verbose = 0,
    /// Each device that is opened.
    Info = 1,
    /// Each verb that fails, and each failed completion or bad CQE.
    Error = 3,
}

/// The bits of `QELR_DP_MODULE`, which choose among the verbose messages.
#[derive(Clone, Copy)]
pub enum Module {
    Cq = 0x1_0000,
    /// The vendor has a bit for each of its two queues.
    Qp = 0x6_0000,
    Mr = 0x8_0000,
    Init = 0x10_0000,
    Srq = 0x20_0000,
}

#[derive(Debug, PartialEq)]
struct Settings {
    level: Level,
    modules: u32,
    path: Option<String>,
}

impl Settings {
    /// `None` if no variable asks for a log. With several, the most talkative wins.
    fn from(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let number = |name: &str| variable(name).and_then(|text| parse_number(name, &text));
        let (modules, file) = (number("QELR_DP_MODULE"), variable("QELR_DEBUG_FILE"));
        let vendor = match number("QELR_DP_LEVEL") {
            Some(0) => Some(Level::Verbose),
            Some(1) => Some(Level::Info),
            Some(_) => Some(Level::Error),
            None if modules.is_some_and(|modules| modules != 0) => Some(Level::Verbose),
            None => file.is_some().then_some(Level::Info),
        };
        let verbs = match number("VERBS_LOG_LEVEL") {
            None | Some(0) => None,
            Some(1 | 2) => Some(Level::Error),
            Some(3) => Some(Level::Info),
            Some(_) => Some(Level::Verbose),
        };
        Some(Self {
            level: vendor.into_iter().chain(verbs).min()?,
            modules: modules.unwrap_or(u32::MAX),
            path: file.or_else(|| verbs.and_then(|_| variable("VERBS_LOG_FILE"))),
        })
    }

    fn wants(&self, level: Level, module: Module) -> bool {
        level >= self.level && (level > Level::Verbose || self.modules & module as u32 != 0)
    }
}

/// Decimal, or hexadecimal after `0x`. A negative number is a mask of high bits, as in C.
fn parse_number(name: &str, text: &str) -> Option<u32> {
    let text = text.trim().to_ascii_lowercase();
    let parsed = match text.strip_prefix("0x") {
        Some(digits) => i64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    if parsed.is_err() {
        to_stderr(format_args!(
            "{name}={text} is not a number, and is ignored"
        ));
    }
    parsed.ok().map(|number| number as u32)
}

static ENABLED: AtomicBool = AtomicBool::new(false);
static LOG: Mutex<Option<(Settings, Option<File>)>> = Mutex::new(None);

pub fn configure() {
    // A set-user-id program must not append to a file of its caller's choosing.
    // SAFETY: getauxval has no preconditions.
    let trusted = unsafe { libc::getauxval(libc::AT_SECURE) } == 0;
    let variable = |name: &str| {
        std::env::var(name)
            .ok()
            .filter(|value| trusted && !value.is_empty())
    };
    let log = Settings::from(variable).map(|settings| {
        let file = settings.path.as_deref().and_then(open_for_append);
        (settings, file)
    });
    ENABLED.store(log.is_some(), Relaxed);
    *LOG.lock().unwrap_or_else(PoisonError::into_inner) = log;
}

fn open_for_append(path: &str) -> Option<File> {
    let file = OpenOptions::new().create(true).append(true).open(path);
    file.inspect_err(|error| to_stderr(format_args!("logging to stderr, not to {path}: {error}")))
        .ok()
}

pub fn write(level: Level, module: Module, message: Arguments<'_>) {
    if !ENABLED.load(Relaxed) {
        return;
    }
    match &*LOG.lock().unwrap_or_else(PoisonError::into_inner) {
        Some((settings, _)) if !settings.wants(level, module) => {}
        Some((_, Some(file))) => write_line(file, message),
        Some((_, None)) => to_stderr(message),
        None => {}
    }
}

/// Prints whether logging is on or not.
pub fn to_stderr(message: Arguments<'_>) {
    write_line(io::stderr(), message);
}

/// One write for each line keeps processes from mixing theirs. If it fails there is no one to tell.
fn write_line(mut sink: impl Write, message: Arguments<'_>) {
    let _ = sink.write_all(format!("qedr: {message}\n").as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(variables: &[(&str, &str)]) -> Option<Settings> {
        Settings::from(|name| {
            variables
                .iter()
                .find(|pair| pair.0 == name)
                .map(|pair| pair.1.into())
        })
    }

    #[test]
    fn nothing_is_logged_unless_asked() {
        assert_eq!(settings(&[]), None);
        assert_eq!(
            settings(&[("VERBS_LOG_LEVEL", "0"), ("VERBS_LOG_FILE", "log")]),
            None
        );
    }

    #[test]
    fn the_module_mask_chooses_only_among_verbose_messages() {
        for mask in ["65536", "0x10000", " 0X10000 "] {
            let settings = settings(&[("QELR_DP_LEVEL", "0"), ("QELR_DP_MODULE", mask)]).unwrap();
            assert!(settings.wants(Level::Verbose, Module::Cq));
            assert!(!settings.wants(Level::Verbose, Module::Qp));
            assert!(settings.wants(Level::Error, Module::Qp));
        }
    }

    #[test]
    fn each_variable_alone_turns_logging_on() {
        let level = |name, value| settings(&[(name, value)]).unwrap().level;
        assert_eq!(level("QELR_DP_LEVEL", "2"), Level::Error);
        assert_eq!(level("QELR_DP_MODULE", "-1"), Level::Verbose);
        assert_eq!(level("QELR_DEBUG_FILE", "log"), Level::Info);
        assert_eq!(level("VERBS_LOG_LEVEL", "1"), Level::Error);
        assert_eq!(level("VERBS_LOG_LEVEL", "4"), Level::Verbose);
    }
}
