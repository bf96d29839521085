//! What passes between the checker and the device, on the thread that makes a request.

use crate::Sighting;
use std::{cell::Cell, mem::ManuallyDrop, ops::Range};

/// Without a checker nobody takes them.
const MOST_KEPT: usize = 256;

// They have no destructors, as programs offload during thread exit.
thread_local! {
    static STALE: Cell<ManuallyDrop<Vec<Range<usize>>>> = const { Cell::new(ManuallyDrop::new(Vec::new())) };
    static KEPT: Cell<ManuallyDrop<Vec<Sighting>>> = const { Cell::new(ManuallyDrop::new(Vec::new())) };
}

pub(crate) fn keep(sightings: Vec<Sighting>) {
    if !sightings.is_empty() {
        let mut kept = take_sightings();
        kept.extend(sightings);
        kept.truncate(MOST_KEPT);
        KEPT.set(ManuallyDrop::new(kept));
    }
}

/// What this thread's work on strict devices has brought to light since the last call.
pub fn take_sightings() -> Vec<Sighting> {
    ManuallyDrop::into_inner(KEPT.take())
}

/// Asks this thread's next launch to look for reads of these device bytes, which are of `declare target` variables.
pub fn watch_stale(bytes: Vec<Range<usize>>) {
    drop(ManuallyDrop::into_inner(STALE.replace(ManuallyDrop::new(bytes))));
}

pub(crate) fn take_stale() -> Vec<Range<usize>> {
    ManuallyDrop::into_inner(STALE.take())
}
