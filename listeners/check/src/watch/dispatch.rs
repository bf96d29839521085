//! Intercepts the main thread's system calls while watched pages are closed to it. A call that was given such a page
//! would otherwise fail.

use crate::signals::{self, NEEDED, bit};
use std::{
    mem, ptr,
    sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed},
};

const PR_SET_SYSCALL_USER_DISPATCH: i32 = 59;
const DISPATCH_ON: usize = 1;
/// The length of the C library's code that returns from a signal handler, which must not be intercepted.
const RESTORER_BYTES: usize = 16;
/// The program's own handlers also run on it.
const SIGNAL_STACK_BYTES: usize = 8 << 20;

/// The system reads it at each call. It has a page to itself, which is never watched.
#[repr(align(4096))]
struct Selector(AtomicU8);

static SELECTOR: Selector = Selector(AtomicU8::new(0));
static SIGNAL_STACK: AtomicUsize = AtomicUsize::new(0);

pub fn set_intercepting(is_intercepting: bool) {
    SELECTOR.0.store(is_intercepting.into(), Relaxed);
}

/// Readies this thread and the program's handlers, as they now are. Gives false if the system is older than Linux 5.11,
/// or the thread blocks a signal that is needed.
pub fn prepare() -> bool {
    let blocked = signals::swap_blocked(u64::MAX);
    signals::swap_blocked(blocked);
    if blocked & NEEDED != 0 || !ensure_signal_stack() {
        return false;
    }
    signals::TAKEN.into_iter().for_each(signals::take_over);
    (1..=libc::SIGRTMAX()).filter(|&signal| bit(signal) & NEEDED == 0).for_each(adapt_handler);
    let restorer = signals::action(libc::SIGSYS).sa_restorer.map_or(0, |restorer| restorer as usize);
    // SAFETY: the selector is static, and intercepts nothing yet.
    restorer != 0
        && unsafe { libc::prctl(PR_SET_SYSCALL_USER_DISPATCH, DISPATCH_ON, restorer, RESTORER_BYTES, &SELECTOR) } == 0
}

/// The thread's own stack may be watched.
fn ensure_signal_stack() -> bool {
    const ENOUGH_BYTES: usize = 256 << 10;
    // SAFETY: all zeros are a valid `stack_t`, and the new stack is a mapping that nothing else ever uses.
    unsafe {
        let mut stack: libc::stack_t = mem::zeroed();
        libc::sigaltstack(ptr::null(), &mut stack);
        if stack.ss_flags == 0 && stack.ss_size >= ENOUGH_BYTES {
            return true;
        }
        if SIGNAL_STACK.load(Relaxed) == 0 {
            let (access, flags) =
                (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_STACK);
            match libc::mmap(ptr::null_mut(), SIGNAL_STACK_BYTES, access, flags, -1, 0) {
                libc::MAP_FAILED => return false,
                start => SIGNAL_STACK.store(start as usize, Relaxed),
            }
        }
        let stack = libc::stack_t { ss_sp: SIGNAL_STACK.load(Relaxed) as _, ss_flags: 0, ss_size: SIGNAL_STACK_BYTES };
        libc::sigaltstack(&stack, ptr::null_mut()) == 0
    }
}

/// A handler may touch a watched page or make a system call, and the system cannot put its frame on such a page.
pub fn adapt_handler(signal: i32) {
    let mut action = signals::action(signal);
    let blocked = signals::bits(&mut action.sa_mask);
    if action.sa_sigaction > libc::SIG_IGN && (*blocked & NEEDED != 0 || action.sa_flags & libc::SA_ONSTACK == 0) {
        *blocked &= !NEEDED;
        action.sa_flags |= libc::SA_ONSTACK;
        // SAFETY: the handler is the one that the program has set.
        unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
    }
}

/// What an intercepted call means for the watch.
pub enum Effect {
    None,
    /// It only waits, so intercepting it costs no time that matters.
    Waits,
    Reads(usize, usize),
    Writes(usize, usize),
    /// It changes or removes these pages.
    Remaps(usize, usize),
    /// It sets the signal mask, from the set at this address.
    Masks(usize),
    /// For a signal that the checker does not need.
    SetsHandler(i32),
    /// It cannot be made from a handler, or changes how signals are handled.
    EndsWatch,
}

pub fn effect_of(number: i64, [a, b, c, d, e, _]: [usize; 6]) -> Effect {
    use libc::*;
    /// Later calls are unknown here.
    const LAST_KNOWN: i64 = 452;
    const SYS_IO_PGETEVENTS: i64 = 333;
    #[expect(non_upper_case_globals)]
    match number {
        SYS_futex | SYS_sched_yield | SYS_nanosleep | SYS_clock_nanosleep | SYS_poll | SYS_epoll_wait => Effect::Waits,
        SYS_write | SYS_pwrite64 | SYS_sendto => Effect::Reads(b, c),
        SYS_read | SYS_pread64 | SYS_recvfrom => Effect::Writes(b, c),
        SYS_munmap | SYS_mprotect | SYS_pkey_mprotect | SYS_mremap => Effect::Remaps(a, b),
        SYS_mmap if d as i32 & MAP_FIXED != 0 => Effect::Remaps(a, b),
        SYS_rt_sigprocmask if b != 0 => Effect::Masks(b),
        SYS_rt_sigaction if b == 0 => Effect::None,
        SYS_rt_sigaction if (1..=64).contains(&a) && bit(a as i32) & NEEDED == 0 => Effect::SetsHandler(a as i32),
        SYS_ppoll if d == 0 => Effect::Waits,
        SYS_epoll_pwait if e == 0 => Effect::Waits,
        SYS_rt_sigaction | SYS_rt_sigreturn | SYS_sigaltstack | SYS_rt_sigsuspend | SYS_rt_sigtimedwait | SYS_ppoll
        | SYS_pselect6 | SYS_epoll_pwait | SYS_epoll_pwait2 | SYS_IO_PGETEVENTS | SYS_kill | SYS_tkill | SYS_tgkill
        | SYS_clone | SYS_clone3 | SYS_fork | SYS_vfork | SYS_execve | SYS_execveat | SYS_exit | SYS_exit_group
        | SYS_arch_prctl | SYS_prctl | SYS_seccomp | SYS_pkey_alloc | SYS_io_uring_enter | SYS_rseq
        | SYS_restart_syscall => Effect::EndsWatch,
        0..=LAST_KNOWN => Effect::None,
        _ => Effect::EndsWatch,
    }
}
