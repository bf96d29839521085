//! Whether the process is exiting. `abi/exit.rs` has the protocol.

use std::{
    cell::Cell,
    ffi::{c_int, c_void},
    ptr,
    sync::atomic::{AtomicBool, Ordering},
};

static IS_EXITING: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn __cxa_atexit(handler: extern "C" fn(*mut c_void), argument: *mut c_void, owner: *const AtomicBool) -> c_int;
    fn __cxa_finalize(owner: *const AtomicBool);
}

pub fn has_begun() -> bool {
    IS_EXITING.load(Ordering::Relaxed)
}

pub fn begin() {
    IS_EXITING.store(true, Ordering::Relaxed);
}

/// Makes `has_begun` true before any exit handler runs that has been registered so far. Handlers run newest first.
pub fn watch() {
    thread_local! {
        static IS_REPLACING: Cell<bool> = const { Cell::new(false) };
    }
    extern "C" fn handler(_: *mut c_void) {
        if !IS_REPLACING.get() {
            begin();
        }
    }
    // Running the earlier handler takes it off the list, which would otherwise grow with every library.
    IS_REPLACING.set(true);
    // SAFETY: the owner is only a key, and no other handler has this one.
    unsafe {
        __cxa_finalize(&IS_EXITING);
        __cxa_atexit(handler, ptr::null_mut(), &IS_EXITING);
    }
    IS_REPLACING.set(false);
}
