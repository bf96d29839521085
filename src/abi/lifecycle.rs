//! Start-up, `dlclose`, and exit.

use crate::{
    abi::{decode::Binary, fork},
    base::settings::{Policy, SETTINGS},
    device::{self, device_table, discovery, registry},
    events,
};
use omptarget_ffi::TGT_DEVICE_KEEPS_IMAGES;
use std::{
    ffi::{c_int, c_void},
    ptr,
    sync::atomic::{AtomicBool, Ordering},
};

/// Runs before any other work, from whichever entry point comes first.
pub fn start() {
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    if !HAS_STARTED.swap(true, Ordering::AcqRel) {
        fork::watch();
        events::start();
    }
}

pub fn register(binary: Binary) {
    start();
    // A driver shuts down in an exit handler that it registers when it starts. Only what was registered later can
    // still use it at exit, and the binary's own handler is registered next.
    if SETTINGS.policy != Policy::Disabled && (SETTINGS.start_early || binary.has_device_destructors()) {
        discovery::Discovery::of(&binary);
    }
    super::undeferred::intercept(&binary);
    registry::add(binary);
    device::choose_default_device();
}

pub fn unregister(descriptor: usize) {
    let Some(binary) = registry::find(descriptor) else { return };
    if binary.is_executable {
        IS_EXITING.store(true, Ordering::Relaxed);
    }
    if IS_EXITING.load(Ordering::Relaxed) {
        // By the time of this library's own destructor a driver may be gone. Other images stay, for late offloading.
        let must_finish = binary.is_executable && binary.has_device_destructors();
        return device_table::started().for_each(|device| match must_finish && !device.properties.is_cpu() {
            true => device.finish_image(&binary),
            false => device.run_destructors(&binary),
        });
    }
    registry::remove(&binary);
    super::undeferred::forget_tasks();
    device_table::started().for_each(|device| device.unload(&binary));
    discovery::announce(&binary, false);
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
        for device in device_table::started().filter(|device| !device.properties.is_cpu()) {
            // An image that can stay does, for the threads that still offload.
            let may_stay = device.properties.flags & TGT_DEVICE_KEEPS_IMAGES != 0;
            for binary in
                registry::binaries().iter().rev().filter(|binary| !may_stay || binary.has_device_destructors())
            {
                device.finish_image(binary);
            }
        }
        events::emit(|| events::Event::ProgramEnded);
    }
    at_end
};
