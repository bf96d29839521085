//! Start-up, `dlclose`, exit, `fork`, and faults.

use crate::{
    config::{CONFIG, Policy},
    decode::Binary,
    devices::{self, roster, survey},
    events, exec, registry,
};
use omptarget_support::lock::Lock;
use once_cell::race::OnceBool;
use std::{
    any::Any,
    ffi::{c_int, c_void},
    mem, ptr,
    sync::atomic::{AtomicBool, Ordering},
};

/// Runs before any other work, from whichever entry point comes first.
pub fn start() {
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    if !HAS_STARTED.swap(true, Ordering::AcqRel) {
        // SAFETY: the handlers are functions of this library, which is never unloaded.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork_in_parent), Some(after_fork_in_child)) };
        events::start();
    }
}

pub fn register(binary: Binary) {
    start();
    // A driver shuts down in an exit handler that it registers when it starts. Only what was registered later can
    // still use it at exit, and the binary's own handler is registered next.
    if CONFIG.policy != Policy::Disabled && (CONFIG.start_early || binary.has_device_destructors()) {
        survey::Survey::of(&binary);
    }
    registry::add(binary);
    devices::choose_default_device();
}

pub fn unregister(descriptor: usize) {
    let Some(binary) = registry::find(descriptor) else { return };
    if binary.is_executable {
        IS_EXITING.store(true, Ordering::Relaxed);
    }
    if IS_EXITING.load(Ordering::Relaxed) {
        // By the time of this library's own destructor a driver may be gone. Other images stay, for late offloading.
        let must_finish = binary.is_executable && binary.has_device_destructors();
        return roster::started().for_each(|device| match must_finish && !device.properties.is_cpu() {
            true => device.finish_image(&binary),
            false => device.run_destructors(&binary),
        });
    }
    registry::remove(&binary);
    roster::started().for_each(|device| device.unload(&binary));
    survey::announce(&binary, false);
    watch_for_exit();
}

static IS_EXITING: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn __cxa_atexit(handler: extern "C" fn(*mut c_void), argument: *mut c_void, owner: *const AtomicBool) -> c_int;
    fn __cxa_finalize(owner: *const AtomicBool);
}

/// A library unregisters in the same way at exit as at `dlclose`, but at exit other destructors may still call into it.
/// Exit handlers run newest first, so one that is newer than the library's tells the two apart.
pub fn watch_for_exit() {
    thread_local! {
        static IS_REPLACING: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
    }
    extern "C" fn note_exit(_: *mut c_void) {
        if !IS_REPLACING.get() {
            IS_EXITING.store(true, Ordering::Relaxed);
        }
    }
    // The earlier handler is run off the list, which would otherwise grow with every library that is opened.
    IS_REPLACING.set(true);
    // SAFETY: the owner is only a key, and no other handler has it.
    unsafe {
        __cxa_finalize(&IS_EXITING);
        __cxa_atexit(note_exit, ptr::null_mut(), &IS_EXITING);
    }
    IS_REPLACING.set(false);
}

/// This library's destructor runs after those of all that use it.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_END: extern "C" fn() = {
    extern "C" fn at_end() {
        // An accelerator runs an image's destructors only when that is unloaded. A CPU image has the process's own.
        for device in roster::started().filter(|device| !device.properties.is_cpu()) {
            registry::binaries().iter().rev().for_each(|binary| device.finish_image(binary));
        }
        events::emit(|| events::Event::ProgramEnded);
    }
    at_end
};

/// The guards of every lock, from before `fork` until after it.
struct Frozen(Vec<Box<dyn Any>>);

// SAFETY: the forking thread takes the guards and drops them.
unsafe impl Send for Frozen {}

static FROZEN: Lock<Frozen> = Lock::new(Frozen(Vec::new()));

/// Takes the locks in the order in which other threads nest them.
extern "C" fn before_fork() {
    let mut guards: Vec<Box<dyn Any>> = vec![Box::new(roster::freeze())];
    let devices: Vec<_> = roster::started().collect();
    guards.extend(devices.iter().map(|device| device.freeze_table()));
    guards.extend(devices.iter().map(|device| device.freeze_pools()));
    guards.push(Box::new((registry::freeze(), exec::freeze_workspaces(), events::ompt::freeze())));
    FROZEN.lock().0 = guards;
}

extern "C" fn after_fork_in_parent() {
    let guards = mem::take(&mut FROZEN.lock().0);
    drop(guards);
}

extern "C" fn after_fork_in_child() {
    after_fork_in_parent();
    roster::started().for_each(|device| device.resume_in_child());
    events::emit(|| events::Event::Forked);
}

/// Checking each host pointer before a copy would cost a system call, so a bad one is reported when it faults.
/// A program that handles these signals itself keeps them.
pub fn watch_for_faults() {
    extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
        // SAFETY: the kernel passes the fault's details. With the default action back, the process dies as it would have.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            if (*info).si_code > 0 {
                exec::explain_fault((*info).si_addr() as usize);
            }
            libc::raise(signal);
        }
    }
    static IS_WATCHING: OnceBool = OnceBool::new();
    IS_WATCHING.get_or_init(|| {
        for signal in [libc::SIGSEGV, libc::SIGBUS] {
            // SAFETY: a zeroed `sigaction` is valid, and the handler has the signature that its flag names.
            unsafe {
                let mut action: libc::sigaction = mem::zeroed();
                if libc::sigaction(signal, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_DFL {
                    (action.sa_sigaction, action.sa_flags) = (on_fault as *const () as usize, libc::SA_SIGINFO);
                    libc::sigaction(signal, &action, ptr::null_mut());
                }
            }
        }
        true
    });
}
