//! Macros that declare an item together with the C item that it mirrors.

/// Declares plain-data structs: `RustName = c_name { field: Type, .. }`.
macro_rules! layouts {
    ($($(#[$doc:meta])* $name:ident = $c_name:ident { $($field:ident: $type:ty,)* })*) => {
        $(
            $(#[$doc])*
            #[doc = concat!("\n\nMirrors `struct ", stringify!($c_name), "`.")]
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            #[derive(zerocopy::FromBytes, zerocopy::IntoBytes)]
            #[derive(zerocopy::Immutable, zerocopy::KnownLayout)]
            #[repr(C)]
            #[allow(missing_docs, reason = "the fields are the kernel's")]
            pub struct $name {
                $(pub $field: $type,)*
            }

            // The derive stops at arrays of 32.
            impl Default for $name {
                #[inline]
                fn default() -> Self {
                    zerocopy::FromZeros::new_zeroed()
                }
            }
        )*

        #[test]
        fn layouts_match_the_headers() {
            let mut probe = crate::mirror::Probe::default();
            $(
                probe.size(stringify!($c_name), size_of::<$name>());
                $(probe.field(
                    stringify!($c_name),
                    stringify!($field).trim_start_matches("r#"),
                    core::mem::offset_of!($name, $field),
                    size_of::<$type>(),
                );)*
            )*
            probe.compile();
        }
    };
}

/// Declares constants whose C names are `prefix` followed by their own.
macro_rules! constants {
    ($prefix:literal, $type:ty: $($name:ident = $value:expr,)*) => {
        $(
            #[doc = concat!("Mirrors `", $prefix, stringify!($name), "`.")]
            pub const $name: $type = $value;
        )*

        #[test]
        fn constants_match_the_headers() {
            let mut probe = crate::mirror::Probe::default();
            $(probe.equal(concat!($prefix, stringify!($name)), $name.into());)*
            probe.compile();
        }
    };
}

/// A C file of static assertions, which compiles only if the system's headers agree with us.
#[cfg(test)]
#[derive(Default)]
pub(crate) struct Probe(String);

#[cfg(test)]
impl Probe {
    const HEADERS: &str = "#include <stddef.h>\n#include <infiniband/verbs.h>\n\
        #include <netinet/in.h>\n\
        #include <rdma/ib_user_ioctl_cmds.h>\n#include <rdma/ib_user_ioctl_verbs.h>\n\
        #include <rdma/ib_user_verbs.h>\n#include <rdma/qedr-abi.h>\n\
        #include <rdma/rdma_user_ioctl_cmds.h>\n";

    pub(crate) fn equal(&mut self, expression: &str, value: u64) {
        self.0 += &format!("_Static_assert({expression} == {value}ull, \"{expression}\");\n");
    }

    pub(crate) fn size(&mut self, name: &str, size: usize) {
        self.equal(&format!("sizeof(struct {name})"), size as u64);
    }

    pub(crate) fn field(&mut self, name: &str, field: &str, offset: usize, size: usize) {
        if !field.starts_with("pad_") {
            let member = format!("((struct {name} *)0)->{field}");
            self.equal(&format!("offsetof(struct {name}, {field})"), offset as u64);
            self.equal(&format!("sizeof({member})"), size as u64);
        }
    }

    pub(crate) fn compile(self) {
        use std::io::Write;
        use std::process::{Command, Stdio};

        let mut compiler = Command::new("cc")
            .args(["-fsyntax-only", "-xc", "-"])
            .stdin(Stdio::piped())
            .spawn()
            .expect("this test needs a C compiler, libibverbs-dev and librdmacm-dev");
        // These two define some of the same names, and only librdmacm's has the events.
        let cm = if self.0.contains("RDMA_CM_EVENT_") {
            "rdma_cma.h"
        } else {
            "rdma_user_cm.h"
        };
        let source = format!("{}#include <rdma/{cm}>\n{}", Self::HEADERS, self.0);
        let input = compiler.stdin.as_mut().unwrap();
        input.write_all(source.as_bytes()).unwrap();
        assert!(compiler.wait().unwrap().success(), "the headers disagree");
    }
}
