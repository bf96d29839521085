//! Handles a kernel's faults. An access to a watched page is checked, and its instruction is then single-stepped. Any
//! other fault is reported to the program, and ends the process.

use crate::{context::Context, images, instruction, memory::MEMORY, server};
use omptarget_strict::{
    Violation, ViolationKind,
    pages::{page_at, set_accessible},
};
use std::{
    cell::Cell,
    ffi::{CStr, c_int, c_void},
    mem, ptr,
};

/// An instruction that touches more watched pages than this, such as a gather, ends their watches.
const MAX_OPEN_PAGES: usize = 4;

/// The instruction that this thread is single-stepping.
#[derive(Clone, Copy)]
struct Step {
    /// An address in each page that was opened for it.
    opened: [usize; MAX_OPEN_PAGES],
    count: usize,
    /// A read of poison, which is reported unless the next instruction masks the value.
    suspect: Option<Violation>,
    /// Where it stores.
    store: Option<usize>,
}

const NO_STEP: Step = Step { opened: [0; MAX_OPEN_PAGES], count: 0, suspect: None, store: None };

thread_local! {
    static STEP: Cell<Step> = const { Cell::new(NO_STEP) };
    /// The address of the last fault that was in no watch.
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

/// Gives this thread a signal stack for the rest of its life. The 8 KiB that Rust gives each thread are too few for the
/// instruction decoder.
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
        libc::SIGTRAP if STEP.get().count > 0 => finish_step(&mut context),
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
    } else if begin_step(address, context) {
        return;
    }
    let kind = if info.si_code == libc::SI_KERNEL { ViolationKind::WildPointer } else { ViolationKind::Fault };
    let code = images::instruction_of(context).map(|(code, _)| code);
    let reason = match kind {
        ViolationKind::Fault => format!("it touched {address:#x}, which is not device memory"),
        _ => "it used a pointer that is no address".into(),
    };
    server::die(&reason, Some(Violation { kind, address, is_write: context.is_write(), code }));
}

/// Tells whether the instruction can go on.
fn begin_step(address: usize, context: &mut Context<'_>) -> bool {
    let mut memory = MEMORY.lock();
    let has_token = memory.steps.take(1);
    let is_in_block = memory.exposed_block_at(address).is_some();
    // Another thread may have ended the watch meanwhile, so a fault counts only if it comes again.
    let Some(watch) = memory.watch_at(address) else { return is_in_block || RETRIED.replace(address) != address };
    RETRIED.set(usize::MAX);
    let mut step = STEP.get();
    watch.steps_left = watch.steps_left.saturating_sub(1);
    let is_last = !Context::CAN_STEP || !has_token || watch.steps_left == 0 || step.count == MAX_OPEN_PAGES;
    if is_last || !set_accessible(&page_at(address), true) {
        watch.end();
    }
    if !Context::CAN_STEP {
        return true;
    }
    if step.count < MAX_OPEN_PAGES {
        step.opened[step.count] = address;
        step.count += 1;
    }

    // Only the image's own code is checked: the C library reads beyond its arguments, and copies padding.
    if let Some((code, instruction)) = images::instruction_of(context) {
        let is_write = context.is_write();
        let is_read = !is_write || instruction.accumulates();
        let violation = |kind, is_write| Violation { kind, address, is_write, code: Some(code) };
        let is_stale = memory.variables.take_stale(address);
        match memory.block_at(address) {
            Some(block) if !block.data.contains(&address) => {
                let kind = ViolationKind::Outside { block: block.data.start };
                memory.note(violation(kind, is_write));
            }
            // SAFETY: the page has been opened, or its watch ended, under the lock that is still held.
            Some(block) if is_read && unsafe { block.is_unwritten(address, instruction.evidence_bytes()) } => {
                step.suspect = Some(violation(ViolationKind::Unwritten { block: block.data.start }, false));
            }
            Some(block) => step.store = (is_write && block.unwritten.contains(&address)).then_some(address),
            None if is_stale && is_read => memory.note(violation(ViolationKind::Stale, false)),
            None => {}
        }
    }
    STEP.set(step);
    context.set_stepping(true);
    true
}

fn finish_step(context: &mut Context<'_>) {
    context.set_stepping(false);
    let step = STEP.replace(NO_STEP);
    let mut memory = MEMORY.lock();
    if let Some(suspect) = step.suspect
        && !images::instruction_of(context).is_some_and(|(_, next)| next.masks())
    {
        memory.note(suspect);
    }
    // A program that stores the poison's own value leaves no way to tell what it has written.
    if let Some(address) = step.store
        && let Some(block) = memory.block_at(address)
        // Another thread's step may have closed the page again.
        && set_accessible(&page_at(address), true)
        // SAFETY: the page has just been opened, under the lock.
        && unsafe { block.is_unwritten(address, instruction::SCALAR_BYTES) }
    {
        block.unwritten = 0..0;
    }
    for &address in &step.opened[..step.count] {
        if memory.watch_at(address).is_some() {
            set_accessible(&page_at(address), false);
        }
    }
}
