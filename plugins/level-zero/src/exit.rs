//! Keeps other threads out of the driver while `exit` tears it down.
//!
//! The loader and Intel's driver free their state in ELF destructors, and a call after that may crash. This plugin's
//! own destructor runs before theirs, as it was loaded before them.

use omptarget_gpu::process;
use omptarget_sdk::support::lock::Backoff;
use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    time::Instant,
};

static IS_ENDING: AtomicBool = AtomicBool::new(false);
static CALLS_IN_PROGRESS: AtomicUsize = AtomicUsize::new(0);

/// Makes a call to the driver. Once `exit` has begun, other threads first wait for the process to end.
#[inline]
pub fn guarded<T>(call: impl FnOnce() -> T) -> T {
    CALLS_IN_PROGRESS.fetch_add(1, SeqCst);
    if IS_ENDING.load(SeqCst) {
        CALLS_IN_PROGRESS.fetch_sub(1, SeqCst);
        process::yield_to_exit();
        return call();
    }
    let result = call();
    CALLS_IN_PROGRESS.fetch_sub(1, SeqCst);
    result
}

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_END: extern "C" fn() = {
    extern "C" fn at_end() {
        IS_ENDING.store(true, SeqCst);
        let (began, mut backoff) = (Instant::now(), Backoff::default());
        // In a forked child, the count includes threads of the parent that will never finish their calls.
        while !process::is_forked() && CALLS_IN_PROGRESS.load(SeqCst) > 0 && began.elapsed() < process::PATIENCE {
            backoff.pause();
        }
    }
    at_end
};
