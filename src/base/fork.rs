//! Makes `fork` wait for work that a child must not inherit half done. `abi/fork.rs` has the protocol.

use omptarget_support::lock::{Backoff, Guard, Lock};
use std::{
    cell::Cell,
    time::{Duration, Instant},
};

/// The work may itself be waiting for a lock of the forking thread's, such as the loader's or libomp's.
const TIMEOUT: Duration = Duration::from_secs(5);

/// The calls of `postponed` that are in progress, on all threads and on this one.
static ALL: Lock<usize> = Lock::new(0);
thread_local! {
    static OWN: Cell<usize> = const { Cell::new(0) };
}

/// Runs `work` while other threads postpone `fork`. Calls may nest and overlap.
pub fn postponed<T>(work: impl FnOnce() -> T) -> T {
    *ALL.lock() += 1;
    OWN.set(OWN.get() + 1);
    let result = work();
    OWN.set(OWN.get() - 1);
    *ALL.lock() -= 1;
    result
}

/// Waits until no other thread is in `postponed`, or for the timeout, and keeps them out.
pub fn freeze() -> Guard<'static, usize> {
    let (began, mut backoff) = (Instant::now(), Backoff::default());
    loop {
        if let Some(all) = Some(ALL.lock()).filter(|all| **all == OWN.get() || began.elapsed() > TIMEOUT) {
            return all;
        }
        backoff.pause();
    }
}

pub fn resume_in_child() {
    *ALL.lock() = OWN.get();
}
