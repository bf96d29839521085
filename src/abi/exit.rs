//! Exit.
//!
//! Exit handlers, destructors and other threads may still offload, so nothing is torn down. A library unregisters in
//! the same way at exit as at `dlclose`. A handler that is newer than the library's tells the two apart, and at exit
//! only the device's destructors run.
//!
//! libomp's destructor dismisses its helper threads and then waits for their tasks, so exit first waits for those.
//! Then it ends run-ahead, since a driver may shut down in any later handler.
//!
//! If a kernel or a callback has called `exit`, its construct never ends. A construct in an exit handler that waits for
//! it abandons it (`exec/exit.rs`), and libomp's destructor, which may wait for it too, is skipped.

use super::libomp;
use crate::{
    device::{Binary, device_table, registry},
    events::{self, Event},
    exec,
};
use std::{
    cell::{Cell, LazyCell},
    ffi::{c_int, c_void},
    ptr,
    sync::atomic::{AtomicBool, Ordering},
};

static HAS_BEGUN: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn __cxa_atexit(handler: extern "C" fn(*mut c_void), argument: *mut c_void, owner: *const AtomicBool) -> c_int;
    fn __cxa_finalize(owner: *const AtomicBool);
}

pub fn has_begun() -> bool {
    HAS_BEGUN.load(Ordering::Relaxed)
}

fn begin() {
    if HAS_BEGUN.swap(true, Ordering::Relaxed) {
        return;
    }
    let (has_helpers, is_interrupted) = (libomp::may_have_helpers(), LazyCell::new(exec::exit::has_interrupted_work));
    if has_helpers {
        if *is_interrupted {
            libomp::skip_destructor()
        } else {
            libomp::wait_for_children()
        };
    }
    for device in device_table::started().filter(|device| device.tracker().is_complete()) {
        device.end_run_ahead(*is_interrupted);
    }
}

/// Makes exit begin here before any handler runs that has been registered so far. Handlers run newest first.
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
        __cxa_finalize(&HAS_BEGUN);
        __cxa_atexit(handler, ptr::null_mut(), &HAS_BEGUN);
    }
    IS_REPLACING.set(false);
}

pub fn finish_binary(id: registry::Id, binary: &Binary) {
    begin();
    for device in device_table::started() {
        // By the time of this library's own destructor the driver may be gone.
        if binary.is_executable && binary.has_destructors && device.properties().destructs_on_unload {
            device.finish_image(id);
        } else {
            device.run_destructors(id);
        }
    }
}

/// This library's destructor runs after those of all that use it.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_END: extern "C" fn() = {
    extern "C" fn at_end() {
        for device in device_table::started().filter(|device| device.properties().destructs_on_unload) {
            let must_go = |binary: &Binary| binary.has_destructors || !device.properties().keeps_images;
            let binaries = registry::since(0).into_iter().rev();
            binaries.filter(|(_, binary)| must_go(binary)).for_each(|(id, _)| device.finish_image(id));
        }
        events::emit(|| Event::ProgramEnded);
    }
    at_end
};
