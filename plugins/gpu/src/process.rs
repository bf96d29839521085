//! `fork` and `exit`, which a driver does not survive. Each plugin has its own copy of this state.

use omptarget_sdk::{Error, Result};
use std::{
    cell::Cell,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

/// How long the exiting thread and the others wait for each other. Either may be what holds the other up.
pub const PATIENCE: Duration = Duration::from_secs(5);

static IS_FORKED: AtomicBool = AtomicBool::new(false);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_EXITING_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// Call it once the driver has started: the exit handler is then newer than the driver's, and runs before them.
pub fn watch() {
    extern "C" fn in_child() {
        IS_FORKED.store(true, Relaxed);
    }
    extern "C" fn at_exit() {
        IS_EXITING_THREAD.set(true);
        IS_EXITING.store(true, Relaxed);
    }
    // SAFETY: the handlers only set flags, and the C library drops them if the plugin is unloaded.
    unsafe {
        libc::pthread_atfork(None, None, Some(in_child));
        libc::atexit(at_exit);
    }
}

#[inline]
pub fn is_forked() -> bool {
    IS_FORKED.load(Relaxed)
}

pub fn is_exiting() -> bool {
    IS_EXITING.load(Relaxed)
}

/// A child has none of the driver's threads and shares its parent's channels to the GPU, so a call could hang both.
#[inline]
pub fn refuse_if_forked(driver: &str) -> Result<()> {
    if is_forked() {
        return Err(Error::new(format_args!(
            "a forked child cannot use {driver} once its parent has started the driver: fork before the first target \
             construct or device routine, or follow fork with exec"
        )));
    }
    Ok(())
}

/// For a thread that `exit` on another has overtaken. Its failure would abort a program that is ending well, so it
/// waits for that end.
#[cold]
pub fn yield_to_exit() {
    static FIRST_YIELD: OnceLock<Instant> = OnceLock::new();
    if is_exiting() && !IS_EXITING_THREAD.get() {
        thread::sleep(PATIENCE.saturating_sub(FIRST_YIELD.get_or_init(Instant::now).elapsed()));
    }
}
