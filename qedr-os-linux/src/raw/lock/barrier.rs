//! What the lock needs of the process: a fence that one side pays for, a say in how
//! often that is, a name for each thread, and a way to wait.

#[cfg(not(loom))]
pub use self::kernel::*;
#[cfg(loom)]
pub use self::model::*;

#[cfg(not(loom))]
mod kernel {
    use std::sync::atomic::Ordering::{Relaxed, SeqCst};
    use std::sync::atomic::{AtomicBool, AtomicU64, compiler_fence, fence};
    use std::time::{Duration, Instant};

    /// Whether `membarrier(2)` worked the last time.
    static IS_USABLE: AtomicBool = AtomicBool::new(false);
    static PROBATION: AtomicU64 = AtomicU64::new(0);

    fn membarrier(command: libc::c_int) -> bool {
        // SAFETY: the call takes no pointers.
        let works = unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) } == 0;
        IS_USABLE.store(works, Relaxed);
        works
    }

    /// Whether [`heavy`] is cheap. It asks each time, since a filter may be installed at any.
    pub fn register() -> bool {
        membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
    }

    #[inline]
    pub fn has_served_probation(streak: u64) -> bool {
        streak >= PROBATION.load(Relaxed) && IS_USABLE.load(Relaxed)
    }

    /// Notes that `streak` was too short a sign that a thread would keep a queue.
    pub fn lengthen_probation(streak: u64) {
        PROBATION.fetch_max(streak.saturating_mul(2).saturating_add(1), Relaxed);
    }

    /// An aligned address that no other live thread has.
    #[inline]
    pub fn this_thread() -> usize {
        let pointer: usize;
        // SAFETY: each reads the thread pointer where the ABI keeps it, which takes a
        // shared library one instruction, and not the call that a `thread_local!` would.
        unsafe {
            cfg_select! {
                all(target_arch = "x86_64", not(miri)) => {
                    std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly, preserves_flags, pure));
                }
                all(target_arch = "aarch64", not(miri)) => {
                    std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, readonly, preserves_flags, pure));
                }
                _ => {
                    pointer = libc::__errno_location().addr();
                }
            }
        }
        pointer
    }

    /// A full fence, as far as a thread that calls [`heavy`] can tell.
    #[inline]
    pub fn light() {
        compiler_fence(SeqCst);
    }

    /// A filter may have barred the system call since a queue got its owner, and a post cannot
    /// fail for that. The fence only has to flush the owner's last store, which a CPU does
    /// by itself within microseconds, and at every interrupt. So then it waits far longer.
    pub fn heavy() {
        const PATIENCE: Duration = Duration::from_millis(20);
        if !membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) {
            fence(SeqCst);
            let start = Instant::now();
            while start.elapsed() < PATIENCE {
                pause(u32::MAX);
            }
            fence(SeqCst);
        }
    }

    /// The other thread may have been preempted, so stop spinning after a while.
    /// Only sleeping lets a thread of lower real-time priority run.
    pub fn pause(tries: u32) {
        const SPINS: u32 = 128;
        const YIELDS: u32 = 1024;
        const NAP_NANOSECONDS: libc::c_long = 50_000;
        match tries {
            0..SPINS => std::hint::spin_loop(),
            SPINS..YIELDS => std::thread::yield_now(),
            _ => {
                let nap = libc::timespec {
                    tv_sec: 0,
                    tv_nsec: NAP_NANOSECONDS,
                };
                // libc's wrapper would act on a pending `pthread_cancel`, in the middle of a post.
                // SAFETY: the time outlives the call, and no remainder is asked for.
                unsafe { libc::syscall(libc::SYS_nanosleep, &raw const nap, 0usize) };
            }
        }
    }
}

/// membarrier(2) promises that the two barriers together act as a pair of full fences.
#[cfg(loom)]
mod model {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;

    pub fn register() -> bool {
        true
    }

    pub fn light() {
        loom::sync::atomic::fence(SeqCst);
    }

    pub fn heavy() {
        light();
    }

    pub fn has_served_probation(_streak: u64) -> bool {
        true
    }

    pub fn lengthen_probation(_streak: u64) {}

    pub fn this_thread() -> usize {
        static NEXT: AtomicUsize = AtomicUsize::new(8);
        loom::thread_local!(static NAME: usize = NEXT.fetch_add(8, SeqCst));
        NAME.with(|name| *name)
    }

    pub fn pause(_tries: u32) {
        loom::thread::yield_now();
    }
}
