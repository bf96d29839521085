//! Limits the time for comparing mappings with their digests.

use super::Tracked;
use omptarget_listener::CallSite;
use omptarget_strict::TokenBucket;
use rustc_hash::FxHashMap;
use std::time::Duration;

/// A token is the time to compare a KiB, or about half a microsecond. So comparisons take a twentieth of a long run.
const COMPARISON_INTERVAL: Duration = Duration::from_micros(10);
const MAX_COMPARED_KIB: usize = 128 << 10;
/// What a comparison costs apart from its bytes, in the same tokens. It is overstated, to keep a short run short.
const COMPARISON_OVERHEAD: usize = 16;
/// The first results of each construct are compared whatever the budget says.
const FIRST_COMPARISONS: u8 = 32;

pub struct Comparisons {
    of_host: TokenBucket,
    of_device: TokenBucket,
    counts: FxHashMap<CallSite, u8>,
    pub has_skipped: bool,
}

/// The cap lets even the largest region be compared now and then.
fn cost(tracked: &Tracked) -> usize {
    ((tracked.region.size >> 10) + COMPARISON_OVERHEAD).min(MAX_COMPARED_KIB / 2)
}

impl Comparisons {
    pub fn new() -> Self {
        let bucket = TokenBucket::new(MAX_COMPARED_KIB, COMPARISON_INTERVAL);
        Self { of_host: bucket.clone(), of_device: bucket, counts: FxHashMap::default(), has_skipped: false }
    }

    /// Whether there is time to look for the host's changes.
    pub fn allow_for_host(&mut self, tracked: &Tracked) -> bool {
        let is_allowed = self.of_host.take(cost(tracked));
        self.has_skipped |= !is_allowed;
        is_allowed
    }

    /// Whether the construct is to look for a kernel's changes.
    pub fn allow_for_result(&mut self, tracked: &Tracked, at: CallSite) -> bool {
        if !tracked.may_hold_result() {
            return false;
        }
        let count = self.counts.entry(at).or_default();
        *count = count.saturating_add(1);
        let is_allowed = *count <= FIRST_COMPARISONS || self.of_device.take(cost(tracked));
        self.has_skipped |= !is_allowed;
        is_allowed
    }
}
