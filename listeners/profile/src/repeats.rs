//! The last transfer and allocation of each piece of host data, to detect repeats.

use omptarget_listener::CallSite;
use rustc_hash::FxHashMap;
use std::{hash::Hash, mem};

/// For each half of a `Recent`.
const MAX_REMEMBERED: usize = 100_000;

/// A map of bounded size that drops its oldest entries.
struct Recent<K, V> {
    newer: FxHashMap<K, V>,
    older: FxHashMap<K, V>,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { newer: FxHashMap::default(), older: FxHashMap::default() }
    }
}

impl<K: Hash + Eq, V: Copy> Recent<K, V> {
    fn get(&self, key: &K) -> Option<V> {
        self.newer.get(key).or_else(|| self.older.get(key)).copied()
    }

    fn set(&mut self, key: K, value: V) {
        if self.newer.len() == MAX_REMEMBERED {
            mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(key, value);
    }
}

/// Host bytes, and the device that they go to or come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct HostRange {
    pub device: i32,
    pub host_address: usize,
    pub size: usize,
}

#[derive(Debug, Clone, Copy)]
pub struct LastTransfer {
    pub hash: u64,
    pub was_upload: bool,
    /// `Storage::serial` of the device's side, if that is known.
    pub storage: Option<u64>,
}

/// An allocation repeats an earlier one if their keys are equal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum AllocationKey {
    Mapping(HostRange),
    Block { device: i32, size: usize, call_site: CallSite },
}

#[derive(Default)]
pub struct Repeats {
    transfers: Recent<HostRange, LastTransfer>,
    /// How many allocations with this key have been freed and not made again.
    freed: Recent<AllocationKey, u64>,
}

impl Repeats {
    pub fn last_transfer(&self, data: &HostRange) -> Option<LastTransfer> {
        self.transfers.get(data)
    }

    pub fn note_transfer(&mut self, data: HostRange, transfer: LastTransfer) {
        self.transfers.set(data, transfer);
    }

    pub fn note_free(&mut self, key: AllocationKey) {
        self.freed.set(key, self.freed.get(&key).unwrap_or(0) + 1);
    }

    /// Whether an earlier allocation could have been kept for this.
    pub fn note_allocation(&mut self, key: AllocationKey) -> bool {
        let left = self.freed.get(&key).and_then(|count| count.checked_sub(1));
        left.map(|left| self.freed.set(key, left)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_oldest_is_forgotten() {
        let mut recent = Recent::default();
        let count = 5 * MAX_REMEMBERED / 2;
        (0..count).for_each(|key| recent.set(key, key));
        assert!(recent.newer.len() + recent.older.len() <= 2 * MAX_REMEMBERED);
        assert_eq!(recent.get(&0), None);
        assert!((count - MAX_REMEMBERED..count).all(|key| recent.get(&key) == Some(key)));
    }
}
