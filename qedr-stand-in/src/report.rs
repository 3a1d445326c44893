//! Messages for the user.

/// Tells the user something on standard error. Unlike `eprintln!`, it survives a closed one.
#[doc(hidden)]
#[macro_export]
macro_rules! report {
    ($($arguments:tt)*) => {{
        use std::io::Write as _;
        let line = format!("qedr: {}\n", format_args!($($arguments)*));
        let _ = std::io::stderr().write_all(line.as_bytes());
    }};
}
