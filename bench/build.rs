//! Builds the verbs side, and lets libibverbs see the stand-ins for libc's functions.

fn main() {
    println!("cargo::rerun-if-changed=src/contenders/verbs.c");
    cc::Build::new()
        .file("src/contenders/verbs.c")
        .opt_level(2)
        .compile("verbs");
    println!("cargo::rustc-link-lib=ibverbs");
    println!("cargo::rustc-link-arg=-rdynamic");
}
