//! A counter that advances whenever device code comes or goes. A cache records it, and is stale once it differs.

use std::sync::atomic::{AtomicU64, Ordering};

static EPOCH: AtomicU64 = AtomicU64::new(1);

#[inline]
pub fn current() -> u64 {
    EPOCH.load(Ordering::Acquire)
}

/// Returns the new epoch.
pub fn advance() -> u64 {
    EPOCH.fetch_add(1, Ordering::AcqRel) + 1
}
