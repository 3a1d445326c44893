//! The structures and constants of libibverbs, under their C names.
//!
//! They are written out so that building needs no headers. A test holds the
//! public ones against `<infiniband/verbs.h>`.

#![allow(non_camel_case_types)]

/// Declares C structures and constants, and a test that the header agrees. A
/// field whose name starts with `_` stands for bytes that the provider leaves alone.
macro_rules! mirror {
    (
        $(struct $name:ident { $($field:ident: $type:ty,)+ })*
        $(const $constant:ident: $constant_type:ty = $value:expr;)*
    ) => {
        $(
            #[repr(C)]
            pub struct $name { $(pub $field: $type,)+ }

            // SAFETY: its fields are integers, raw pointers, optional functions,
            // and glibc's mutex and condition, whose initialisers are all zeros.
            unsafe impl $crate::libibverbs::sys::Zeroed for $name {}
        )*
        $(pub const $constant: $constant_type = $value;)*

        #[test]
        fn the_header_agrees() {
            let mut facts: Vec<(String, u64)> = vec![$((stringify!($constant).into(), $constant as u64),)*];
            $($(if !stringify!($field).starts_with('_') {
                let (name, field) = (stringify!($name), stringify!($field));
                let offset = std::mem::offset_of!($name, $field);
                facts.push((format!("offsetof(struct {name}, {field})"), offset as u64));
                facts.push((format!("sizeof(((struct {name} *)0)->{field})"), size_of::<$type>() as u64));
            })+)*
            $crate::libibverbs::sys::check_against_header(&facts);
        }
    };
}

mod attributes;
mod driver;
mod objects;
mod requests;

pub use attributes::*;
pub use driver::*;
pub use objects::*;
pub use requests::*;

/// # Safety
///
/// All zeros is a valid value of the type.
pub unsafe trait Zeroed: Sized {
    fn zeroed() -> Self {
        // SAFETY: that is what the trait promises.
        unsafe { std::mem::zeroed() }
    }
}

#[cfg(test)]
fn check_against_header(facts: &[(String, u64)]) {
    use std::io::Write;
    use std::process::{Command, Stdio};

    let mut compiler = Command::new("cc")
        .args([
            "-fsyntax-only",
            "-include",
            "infiniband/verbs.h",
            "-xc",
            "-",
        ])
        .stdin(Stdio::piped())
        .spawn()
        .expect("this test needs a C compiler and libibverbs-dev");
    let mut source = compiler.stdin.take().unwrap();
    for (expression, value) in facts {
        writeln!(
            source,
            "_Static_assert({expression} == {value}, \"{expression}\");"
        )
        .unwrap();
    }
    drop(source);
    assert!(compiler.wait().unwrap().success(), "the header disagrees");
}
