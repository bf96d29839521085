//! The system threads that run kernels. They know nothing of OpenMP: a [`Job`] is a number of shares, each run once.
//!
//! How a kernel is cut into shares is decided elsewhere, and never by timing. Timing decides only how many threads run
//! the shares.

mod bits;
mod futex;
mod history;
mod host;
mod job;
mod pool;
mod processors;
mod watchdog;

pub use bits::Bits;
pub use futex::{Event, lock, unlock};
pub use history::{Histories, History, Traits};
pub use host::team_size as host_team_size;
pub use job::{Job, Shares};
pub use processors::count as processors;

/// Keeps what different threads write off one cache line, and off its prefetched neighbour.
#[derive(Default)]
#[repr(align(128))]
pub struct Padded<T>(pub T);

/// A forked child has none of the threads.
fn watch_for_fork() {
    use std::sync::atomic::{AtomicBool, Ordering};
    extern "C" fn in_child() {
        pool::forget_threads();
        watchdog::forget_threads();
    }
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHING.swap(true, Ordering::Relaxed) {
        // SAFETY: the handler is a function of this plugin, which is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}
