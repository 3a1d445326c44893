//! Gives the linker the images' layout, and the start of RAM on each machine.

use std::env;

fn main() {
    let ram: u32 = match env::var("CARGO_CFG_TARGET_ARCH").as_deref() {
        Ok("arm") => 0,
        // QEMU puts the device tree in the first mebibyte.
        Ok("aarch64") => 0x4020_0000,
        Ok("riscv64") => 0x8000_0000,
        _ => panic!("there are images only for Cortex-M, aarch64 and riscv64"),
    };
    println!("cargo::rerun-if-changed=image.ld");
    println!("cargo::rustc-link-arg=--defsym=RAM_START={ram:#x}");
    println!(
        "cargo::rustc-link-arg=-T{}/image.ld",
        env!("CARGO_MANIFEST_DIR")
    );
    if env::var_os("CARGO_FEATURE_TOUR").is_some() {
        println!("cargo::rustc-link-arg=-Tdefmt.x");
    }
}
