//! The data that the checker and the device exchange outside the plugin interface.

use crate::{Limits, Violation};
use omptarget_sdk::support::lock::Lock;
use std::{
    cell::Cell,
    mem::{self, ManuallyDrop},
    ops::Range,
    sync::atomic::{AtomicBool, AtomicU8, Ordering},
};

/// Bounds the lists when there is no checker to empty them.
const MAX_KEPT: usize = 256;

// They have no destructors, as programs offload during thread exit.
thread_local! {
    static STALE: Cell<ManuallyDrop<Vec<Range<usize>>>> = const { Cell::new(ManuallyDrop::new(Vec::new())) };
    static KEPT: Cell<ManuallyDrop<Vec<Violation>>> = const { Cell::new(ManuallyDrop::new(Vec::new())) };
}

/// Any thread may take these, as the one that frees a block may never come back.
static LATE: Lock<Vec<(i32, Violation)>> = Lock::new(Vec::new());
/// Keeps a correct program off the lock, which a forked child could find taken.
static HAS_LATE: AtomicBool = AtomicBool::new(false);

pub(crate) fn keep(violations: Vec<Violation>) {
    if !violations.is_empty() {
        let mut kept = take_violations();
        kept.extend(violations);
        kept.truncate(MAX_KEPT);
        KEPT.set(ManuallyDrop::new(kept));
    }
}

/// The violations that this thread's launches have found since the last call.
pub fn take_violations() -> Vec<Violation> {
    ManuallyDrop::into_inner(KEPT.take())
}

pub(crate) fn keep_late(device: i32, violations: Vec<Violation>) {
    if !violations.is_empty() {
        let mut late = LATE.lock();
        late.extend(violations.into_iter().map(|violation| (device, violation)));
        late.truncate(MAX_KEPT);
        HAS_LATE.store(true, Ordering::Release);
    }
}

/// The violations that were found only when a block was freed or the program ended, each with its device's number.
pub fn take_late_violations() -> Vec<(i32, Violation)> {
    if HAS_LATE.swap(false, Ordering::Acquire) { mem::take(&mut LATE.lock()) } else { Vec::new() }
}

static LIMITS: AtomicU8 = AtomicU8::new(0);
static TAKEN_LIMITS: AtomicU8 = AtomicU8::new(0);

pub(crate) fn note_limits(limits: Limits) {
    if limits.bits() & !LIMITS.load(Ordering::Relaxed) != 0 {
        LIMITS.fetch_or(limits.bits(), Ordering::Relaxed);
    }
}

/// The limits that the devices have met, and that no earlier call has given.
pub fn take_new_limits() -> Limits {
    let met = LIMITS.load(Ordering::Relaxed);
    let is_new = met != TAKEN_LIMITS.load(Ordering::Relaxed);
    Limits::from_bits_retain(if is_new { met & !TAKEN_LIMITS.fetch_or(met, Ordering::Relaxed) } else { 0 })
}

/// Asks this thread's next launch to look for reads of these device bytes, which belong to `declare target` variables.
pub fn watch_stale(bytes: Vec<Range<usize>>) {
    drop(ManuallyDrop::into_inner(STALE.replace(ManuallyDrop::new(bytes))));
}

pub(crate) fn take_stale() -> Vec<Range<usize>> {
    ManuallyDrop::into_inner(STALE.take())
}
