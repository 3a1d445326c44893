//! Barriers between the CPU and a cache-coherent device, which a [`Hal`](crate::Hal)
//! uses unless it brings its own.
//!
//! Rust's atomic fences order CPUs, not devices, so each architecture names its
//! instruction. Every barrier also stops the compiler from moving memory
//! accesses across it.

/// Emits the instruction given for the target, or a full fence on any other.
/// That fence is `sync` on POWER and a serialising `bcr` on s390x, which order
/// device accesses too.
macro_rules! barrier {
    ($($arch:literal => $instruction:literal),+ $(,)?) => {
        $(
            #[cfg(target_arch = $arch)]
            // SAFETY: a barrier changes no register, flag or memory.
            unsafe {
                core::arch::asm!($instruction, options(nostack, preserves_flags))
            };
        )+
        #[cfg(not(any($(target_arch = $arch),+)))]
        core::sync::atomic::fence(core::sync::atomic::Ordering::SeqCst);
    };
}

/// The device sees earlier stores to DMA memory before later ones.
#[inline]
pub fn to_device() {
    barrier! {
        "x86_64" => "",
        "aarch64" => "dmb oshst",
        "arm" => "dmb sy",
        "riscv64" => "fence ow, ow",
        "riscv32" => "fence ow, ow",
    }
}

/// Earlier loads from DMA memory finish before later loads and stores.
///
/// x86-64 keeps that order by itself, so like Linux's `dma_rmb()` this has no
/// `lfence` there.
#[inline]
pub fn from_device() {
    barrier! {
        "x86_64" => "",
        "aarch64" => "dmb oshld",
        "arm" => "dmb sy",
        "riscv64" => "fence ir, iorw",
        "riscv32" => "fence ir, iorw",
    }
}

/// Earlier stores, to memory or to a write-combining page, reach the device
/// before later ones.
#[inline]
pub fn write_combining() {
    barrier! {
        "x86_64" => "sfence",
        "aarch64" => "dsb st",
        "arm" => "dsb sy",
        "riscv64" => "fence ow, ow",
        "riscv32" => "fence ow, ow",
    }
}
