//! Exact counts, by running one instruction at a time. Virtual machines seldom
//! have performance counters, and no counter tells a doorbell from another store.

#[cfg(not(target_arch = "x86_64"))]
compile_error!("the benchmark counts instructions with the x86-64 trap flag");

use std::arch::asm;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::{mem, ptr};

use qedr_ring::hsi::limits::PAGE_SIZE;

use crate::card::card;

const TRAP_FLAG: i32 = 1 << 8;
const SYSCALL: [u8; 2] = [0x0f, 0x05];

#[derive(Default)]
pub struct Counts {
    pub instructions: u64,
    pub doorbell_stores: u64,
    pub allocations: u64,
    pub system_calls: u64,
}

static INSTRUCTIONS: AtomicU64 = AtomicU64::new(0);
static DOORBELL_STORES: AtomicU64 = AtomicU64::new(0);
static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);
static SYSTEM_CALLS: AtomicU64 = AtomicU64::new(0);
static PAGE: AtomicUsize = AtomicUsize::new(0);
static PAGE_IS_OPEN: AtomicBool = AtomicBool::new(false);

fn open_page(open: bool) {
    let protection = if open {
        libc::PROT_READ | libc::PROT_WRITE
    } else {
        libc::PROT_NONE
    };
    // SAFETY: nothing reads the doorbell page, and a store to it only faults into `on_fault`.
    unsafe {
        libc::mprotect(
            ptr::with_exposed_provenance_mut(PAGE.load(Relaxed)),
            PAGE_SIZE,
            protection,
        )
    };
    PAGE_IS_OPEN.store(open, Relaxed);
}

unsafe extern "C" fn on_fault(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes the fault's details.
    if unsafe { (*info).si_addr() }
        .addr()
        .wrapping_sub(PAGE.load(Relaxed))
        >= PAGE_SIZE
    {
        std::process::abort();
    }
    DOORBELL_STORES.fetch_add(1, Relaxed);
    open_page(true);
}

unsafe extern "C" fn on_step(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    INSTRUCTIONS.fetch_add(1, Relaxed);
    if PAGE_IS_OPEN.load(Relaxed) {
        open_page(false);
    }
    // SAFETY: the kernel passes the thread's registers, whose next instruction is readable.
    // Its second byte is read only if the first says that it has one.
    let (next, is_system_call) = unsafe {
        let next = (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs[libc::REG_RIP as usize]
            as *const u8;
        (next, *next == SYSCALL[0] && *next.add(1) == SYSCALL[1])
    };
    let allocators = [
        libc::malloc as *const u8,
        libc::calloc as _,
        libc::realloc as _,
        libc::posix_memalign as _,
    ];
    ALLOCATIONS.fetch_add(allocators.contains(&next).into(), Relaxed);
    SYSTEM_CALLS.fetch_add(is_system_call.into(), Relaxed);
}

fn handle(signal: c_int, handler: unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void)) {
    // SAFETY: zeros are an empty action, and the handler has the form that `SA_SIGINFO` asks.
    unsafe {
        let action = libc::sigaction {
            sa_sigaction: handler as usize,
            sa_flags: libc::SA_SIGINFO,
            ..mem::zeroed()
        };
        libc::sigaction(signal, &action, ptr::null_mut());
    }
}

/// For one thread at a time, since all share the counters and the doorbell page.
pub fn count(work: impl FnOnce()) -> Counts {
    PAGE.store(card().doorbell_page, Relaxed);
    handle(libc::SIGSEGV, on_fault);
    handle(libc::SIGTRAP, on_step);
    open_page(false);
    // SAFETY: the trap flag only sends each instruction through `on_step`.
    unsafe { asm!("pushfq", "or qword ptr [rsp], {}", "popfq", const TRAP_FLAG) };
    work();
    // SAFETY: as above.
    unsafe { asm!("pushfq", "and qword ptr [rsp], {}", "popfq", const !TRAP_FLAG) };
    open_page(true);
    Counts {
        instructions: INSTRUCTIONS.swap(0, Relaxed),
        doorbell_stores: DOORBELL_STORES.swap(0, Relaxed),
        allocations: ALLOCATIONS.swap(0, Relaxed),
        system_calls: SYSTEM_CALLS.swap(0, Relaxed),
    }
}
