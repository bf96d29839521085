//! Handles a kernel's faults, which are reported to the program and end the process.

use crate::{context::Context, images, memory::MEMORY, server};
use omptarget_strict::{Violation, ViolationKind};
use std::{
    cell::Cell,
    ffi::{CStr, c_int, c_void},
    mem, ptr,
};

thread_local! {
    /// The address of the last fault in a block.
    static RETRIED: Cell<usize> = const { Cell::new(usize::MAX) };
}

pub fn install() {
    for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGTRAP, libc::SIGILL, libc::SIGFPE, libc::SIGABRT] {
        // SAFETY: all zeros are a valid `sigaction`, and the handler has the signature that SA_SIGINFO asks for.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_sigaction = on_signal as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    }
}

/// Gives this thread a signal stack for the rest of its life. The 8 KiB that Rust gives each thread are too few for a
/// report.
pub fn enlarge_signal_stack() {
    const BYTES: usize = 256 << 10;
    let memory = Box::leak(Box::<[u8]>::new_uninit_slice(BYTES));
    let stack = libc::stack_t { ss_sp: memory.as_mut_ptr().cast(), ss_flags: 0, ss_size: BYTES };
    // SAFETY: the memory is leaked, so only this thread's signal handlers ever use it.
    unsafe { libc::sigaltstack(&stack, ptr::null_mut()) };
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the system passes valid pointers to an SA_SIGINFO handler, and `errno` is the thread's own.
    let (info, mut context, errno) = unsafe { (&*info, Context::new(context), *libc::__errno_location()) };
    match signal {
        libc::SIGSEGV | libc::SIGBUS => on_fault(info, &mut context),
        // SAFETY: `strsignal` gives a C string for any number.
        _ => server::die(&unsafe { CStr::from_ptr(libc::strsignal(signal)) }.to_string_lossy(), None),
    }
    // SAFETY: `errno` is the thread's own.
    unsafe { *libc::__errno_location() = errno };
}

fn on_fault(info: &libc::siginfo_t, context: &mut Context<'_>) {
    // SAFETY: the system sets the address for SIGSEGV and SIGBUS, the only signals that come here.
    let address = unsafe { info.si_addr() } as usize;
    if address == context.instruction() {
        // CPU code calls an `indirect` function by whatever address it has.
        if let Some(function) = images::device_function(address) {
            return context.jump(function);
        }
    } else if RETRIED.replace(address) != address && MEMORY.lock().block_at(address).is_some() {
        // `Memory::expose` has kept writers out of the block for a moment.
        return;
    }
    let kind = if info.si_code == libc::SI_KERNEL { ViolationKind::WildPointer } else { ViolationKind::Fault };
    let code = images::location_of(context.instruction());
    let reason = match kind {
        ViolationKind::Fault => format!("it touched {address:#x}, which is not device memory"),
        _ => "it used a pointer that is no address".into(),
    };
    server::die(&reason, Some(Violation { kind, address, is_write: context.is_write(), code }));
}
