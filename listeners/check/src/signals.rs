//! The checker's signal handler. What is not the checker's business goes on to the handler that it has replaced.

use crate::{checker::Checker, trap, watch};
use omptarget_sdk::support::{lock::Lock, objects};
use std::{
    ffi::{c_int, c_void},
    mem,
    ops::Deref,
    ptr,
    sync::OnceLock,
};

const MAX_FRAMES: usize = 32;
pub const TAKEN: [c_int; 3] = [libc::SIGSEGV, libc::SIGTRAP, libc::SIGSYS];
/// These must reach the main thread whenever watched pages are closed to it.
pub const NEEDED: u64 = bit(libc::SIGSEGV) | bit(libc::SIGTRAP) | bit(libc::SIGSYS);
/// Marks a signal that has been here, in a field that Linux does not use. The program's handler may pass it back.
const PASSED: c_int = -1;

static CHECKER: OnceLock<&'static Checker> = OnceLock::new();
/// For each of `TAKEN`: the action that was replaced first, and the one that was replaced last.
static REPLACED: Lock<[Option<[libc::sigaction; 2]>; 3]> = Lock::new([None; 3]);

pub const fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// The first 64 signals of a set, which are all that the system has.
pub fn bits(set: &mut libc::sigset_t) -> &mut u64 {
    // SAFETY: a `sigset_t` begins with those bits.
    unsafe { &mut *ptr::from_mut(set).cast() }
}

/// Sets this thread's signal mask, and gives the old one. The C library's function would leave its own signals out.
pub fn swap_blocked(new: u64) -> u64 {
    let mut old = 0_u64;
    // SAFETY: both sets have the size that is passed.
    unsafe {
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const new, &raw mut old, size_of::<u64>())
    };
    old
}

pub fn install(checker: &'static Checker) {
    if CHECKER.set(checker).is_ok() {
        // The first call loads the unwinder, which a handler should not have to do.
        Frames::from_fault_at(0);
        take_over(libc::SIGSEGV);
        omptarget_strict::set_fault_handler_query(has_own_fault_handler);
    }
}

pub fn action(signal: c_int) -> libc::sigaction {
    // SAFETY: all zeros are a valid `sigaction`, and the call only fills it in.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}

/// Makes the checker's the handler of one of `TAKEN`, also if the program has replaced it since the last time.
pub fn take_over(signal: c_int) {
    let (old, own) = (action(signal), entry as *const () as usize);
    if let Some(index) = TAKEN.iter().position(|&taken| taken == signal).filter(|_| old.sa_sigaction != own) {
        REPLACED.lock()[index].get_or_insert([old; 2])[1] = old;
        // SAFETY: all zeros are a valid `sigaction`, and the handler has the signature that SA_SIGINFO asks for.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            (action.sa_sigaction, action.sa_flags) = (own, libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_NODEFER);
            *bits(&mut action.sa_mask) = !NEEDED;
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    }
}

fn replaced(signal: c_int) -> Option<[libc::sigaction; 2]> {
    REPLACED.lock()[TAKEN.iter().position(|&taken| taken == signal)?]
}

/// Whether the code is the core's.
pub fn is_in_runtime(code: usize) -> bool {
    let object = |address| objects::at(address, |object| object.position);
    CHECKER.get().is_some_and(|checker| object(code) == object(checker.runtime.find_location as usize))
}

/// The handler that gets a fault which is not the checker's.
pub fn fault_handler() -> usize {
    let current = action(libc::SIGSEGV).sa_sigaction;
    let is_own = current == entry as *const () as usize;
    replaced(libc::SIGSEGV).filter(|_| is_own).map_or(current, |[_, last]| last.sa_sigaction)
}

fn has_own_fault_handler() -> bool {
    let handler = fault_handler();
    handler > libc::SIG_IGN && !is_in_runtime(handler)
}

/// A handler starts without the watch's key, and its stack may need it.
///
/// # Safety
/// Only the system calls it, or a handler that passes its own arguments on.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
unsafe extern "C" fn entry(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    std::arch::naked_asm!(
        "mov r9d, [rip + {deny}]",
        "test r9d, r9d",
        "jz {on_signal}",
        "mov r8, rdx",
        "xor ecx, ecx",
        "rdpkru",
        "not r9d",
        "and eax, r9d",
        "wrpkru",
        "mov rdx, r8",
        "jmp {on_signal}",
        deny = sym watch::DENY,
        on_signal = sym on_signal,
    )
}

#[cfg(not(target_arch = "x86_64"))]
use on_signal as entry;

/// # Safety
/// The arguments are those of an SA_SIGINFO handler.
unsafe extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Some(checker) = CHECKER.get() else { return };
    // SAFETY: the pointers are valid by this function's contract, and `errno` is the thread's own.
    unsafe {
        let errno = *libc::__errno_location();
        let is_passed_back = !info.is_null() && mem::replace(&mut (*info).si_errno, PASSED) == PASSED;
        let is_handled = !is_passed_back
            && !info.is_null()
            && (watch::on_signal(checker, signal, &*info, context)
                || signal == libc::SIGSEGV && trap::on_fault(checker, (*info).si_addr() as usize));
        *libc::__errno_location() = errno;
        if !is_handled {
            pass_on(signal, info, context, is_passed_back || info.is_null());
        }
    }
}

/// # Safety
/// As for `on_signal`.
unsafe fn pass_on(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void, is_passed_back: bool) {
    let Some([first, last]) = replaced(signal) else { return };
    let mut action = if is_passed_back { first } else { last };
    // SAFETY: the program or the core has set the action, and a handler ignores the arguments that it does not take.
    unsafe {
        if action.sa_sigaction <= libc::SIG_IGN {
            libc::sigaction(signal, &action, ptr::null_mut());
            libc::raise(signal);
        } else {
            if action.sa_flags & libc::SA_RESETHAND != 0 {
                libc::signal(signal, libc::SIG_DFL);
            }
            if let Some(interrupted) = context.cast::<libc::ucontext_t>().as_mut() {
                let own = if action.sa_flags & libc::SA_NODEFER == 0 { bit(signal) } else { 0 };
                swap_blocked(*bits(&mut interrupted.uc_sigmask) | *bits(&mut action.sa_mask) | own);
            }
            let handler: extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void) = mem::transmute(action.sa_sigaction);
            handler(signal, info, context);
        }
    }
}

/// An address in each instruction that led to a signal, innermost first.
pub struct Frames([usize; MAX_FRAMES], usize);

impl Frames {
    /// For a handler. It leaves out the frames before `instruction`, or if that is not among them, the checker's own and
    /// the system's trampoline.
    pub fn from_fault_at(instruction: usize) -> Self {
        let mut frames = [0_usize; MAX_FRAMES];
        // SAFETY: the array has `MAX_FRAMES` elements of a pointer's size.
        let count = unsafe { libc::backtrace(frames.as_mut_ptr().cast(), MAX_FRAMES as c_int) } as usize;
        let own = objects::at(install as *const () as usize, |object| object.span()).unwrap_or_default();
        let after_own = || frames[..count].iter().take_while(|frame| own.contains(frame)).count() + 1;
        let first = frames[..count].iter().position(|&frame| frame == instruction).unwrap_or_else(after_own).min(count);
        frames.copy_within(first..count, 0);
        // All but the first are return addresses, which lie after their calls.
        frames.iter_mut().skip(1).for_each(|frame| *frame = frame.wrapping_sub(1));
        Self(frames, count - first)
    }
}

impl Deref for Frames {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.0[..self.1]
    }
}
