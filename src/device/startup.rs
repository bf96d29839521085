//! Start-up.
//!
//! Registering a binary only records it. A plugin is opened when a thread first needs a device for one of its images,
//! and a device starts at its first use.
//!
//! A driver calls `dlopen` while it starts, and a library's constructor may offload while it holds the loader's lock.
//! So the loader's lock always comes first: a driver or a device starts under it, and whoever waits for a start in
//! progress waits for that lock alone. Nothing under it calls libomp or a tool, which take their own locks before the
//! loader's.

use crate::base::fork;
use omptarget_support::{lock::Lock, objects};
use std::cell::Cell;

thread_local! {
    static PENDING: Cell<Option<*mut (dyn FnMut() + 'static)>> = const { Cell::new(None) };
}

/// The resolver in `loader_lock.c` calls this.
#[unsafe(no_mangle)]
extern "C" fn omptarget_run_pending_start() {
    if let Some(start) = PENDING.take() {
        // SAFETY: `run` has stored a closure that is live until it takes the pointer back, and does not use it
        // meanwhile.
        unsafe { (*start)() }
    }
}

/// Runs `start` under the loader's lock. It fails in a child whose `fork` gave up waiting for an earlier start.
pub fn run<T>(start: impl FnOnce() -> T) -> Result<T, &'static str> {
    static STARTING: Lock<()> = Lock::new(());
    let (mut start, mut result) = (Some(start), None);
    let mut once = || result = STARTING.try_lock().and_then(|_starting| Some(start.take()?()));
    // SAFETY: this changes only the lifetime, and the last call below takes the pointer back.
    PENDING
        .set(Some(unsafe { std::mem::transmute::<*mut (dyn FnMut() + '_), *mut (dyn FnMut() + 'static)>(&mut once) }));
    fork::postponed(|| objects::symbol(c"__tgt_under_loader_lock"));
    // The `omptarget` command has one thread, and links this crate without that symbol.
    omptarget_run_pending_start();
    result.ok_or("the process was forked while a driver was starting, so it cannot start one; fork first")
}
