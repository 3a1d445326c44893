//! What the lock needs of the kernel: a fence that one side pays for, and a way to wait.

#[cfg(not(loom))]
pub(super) use self::kernel::*;
#[cfg(loom)]
pub(super) use self::model::*;

#[cfg(not(loom))]
mod kernel {
    use std::io;
    use std::sync::atomic::Ordering::SeqCst;
    use std::sync::atomic::compiler_fence;

    fn membarrier(command: libc::c_int) -> io::Result<()> {
        // SAFETY: the call takes no pointers.
        match unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Whether [`heavy`] works. It asks each time, since a filter may be installed at any.
    pub fn register() -> bool {
        membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED).is_ok()
    }

    /// A full fence, as far as a thread that calls [`heavy`] can tell.
    #[inline(always)]
    pub fn light() {
        compiler_fence(SeqCst);
    }

    pub fn heavy() -> io::Result<()> {
        membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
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
    use std::sync::atomic::Ordering::SeqCst;

    pub fn register() -> bool {
        true
    }

    pub fn light() {
        loom::sync::atomic::fence(SeqCst);
    }

    pub fn heavy() -> std::io::Result<()> {
        light();
        Ok(())
    }

    pub fn pause(_tries: u32) {
        loom::thread::yield_now();
    }
}
