//! What the images share. Each starts in its own `image_main`, on one CPU with interrupts off.

#![no_std]

mod opaque;

pub use opaque::{OpaqueCard, OpaqueMachine, any};

#[cfg(target_arch = "arm")]
core::arch::global_asm!(include_str!("start/cortex_m.s"));
#[cfg(target_arch = "aarch64")]
core::arch::global_asm!(include_str!("start/aarch64.s"));
#[cfg(target_arch = "riscv64")]
core::arch::global_asm!(include_str!("start/riscv64.s"));

/// An image that can reach this handler does not link.
#[cfg(not(feature = "tour"))]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn the_image_can_panic() -> !;
    }
    the_image_can_panic()
}
