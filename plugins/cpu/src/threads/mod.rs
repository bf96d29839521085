//! The system threads that run kernels. They know nothing of OpenMP. A [`Job`] is a set of numbered pieces of work,
//! called shares, each of which runs once. A share is one OpenMP thread, or a run of teams.
//!
//! How a kernel is split into shares is decided elsewhere, and never by timing. Timing decides only how many threads
//! run the shares.

mod bit_set;
mod futex;
mod history;
mod host;
mod job;
mod pool;
mod processors;
mod watchdog;

pub use bit_set::BitSet;
pub use futex::{Event, lock, unlock};
pub use history::{Behaviour, Histories, History};
pub use host::team_size as host_team_size;
pub use job::{Job, Shares};
pub use pool::without_helpers;
pub use processors::count as processors;

/// Keeps what different threads write off one cache line, and off its prefetched neighbour.
#[derive(Default)]
#[repr(align(128))]
pub struct Padded<T>(pub T);

/// Resets the pool and the watchdog in a forked child, which has none of their threads.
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
