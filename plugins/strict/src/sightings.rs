//! What passes between the checker and the device, beside the plugin interface.

use crate::Sighting;
use omptarget_sdk::support::lock::Lock;
use std::{
    cell::Cell,
    mem::{self, ManuallyDrop},
    ops::Range,
    sync::atomic::{AtomicBool, Ordering},
};

/// Without a checker nobody takes them.
const MOST_KEPT: usize = 256;

// They have no destructors, as programs offload during thread exit.
thread_local! {
    static STALE: Cell<ManuallyDrop<Vec<Range<usize>>>> = const { Cell::new(ManuallyDrop::new(Vec::new())) };
    static KEPT: Cell<ManuallyDrop<Vec<Sighting>>> = const { Cell::new(ManuallyDrop::new(Vec::new())) };
}

/// Any thread may take these, as the one that frees a block may never come back.
static LATE: Lock<Vec<(i32, Sighting)>> = Lock::new(Vec::new());
/// Keeps a correct program off the lock, which a forked child could find taken.
static HAS_LATE: AtomicBool = AtomicBool::new(false);

pub(crate) fn keep(sightings: Vec<Sighting>) {
    if !sightings.is_empty() {
        let mut kept = take_sightings();
        kept.extend(sightings);
        kept.truncate(MOST_KEPT);
        KEPT.set(ManuallyDrop::new(kept));
    }
}

/// What this thread's launches have brought to light since the last call.
pub fn take_sightings() -> Vec<Sighting> {
    ManuallyDrop::into_inner(KEPT.take())
}

pub(crate) fn keep_late(device: i32, sightings: Vec<Sighting>) {
    if !sightings.is_empty() {
        let mut late = LATE.lock();
        late.extend(sightings.into_iter().map(|sighting| (device, sighting)));
        late.truncate(MOST_KEPT);
        HAS_LATE.store(true, Ordering::Release);
    }
}

/// What has come to light only when a block was freed or the program ended, each with its device's number.
pub fn take_late_sightings() -> Vec<(i32, Sighting)> {
    if HAS_LATE.swap(false, Ordering::Acquire) { mem::take(&mut LATE.lock()) } else { Vec::new() }
}

/// Asks this thread's next launch to look for reads of these device bytes, which are of `declare target` variables.
pub fn watch_stale(bytes: Vec<Range<usize>>) {
    drop(ManuallyDrop::into_inner(STALE.replace(ManuallyDrop::new(bytes))));
}

pub(crate) fn take_stale() -> Vec<Range<usize>> {
    ManuallyDrop::into_inner(STALE.take())
}
