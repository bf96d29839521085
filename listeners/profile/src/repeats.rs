//! What was last done with each piece of host data, to tell when it is done again.

use omptarget_listener::Spot;
use rustc_hash::FxHashMap;
use std::{hash::Hash, mem};

/// For each half of a `Recent`.
const MOST_REMEMBERED: usize = 100_000;

/// A map that forgets what has not been set for longest.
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
        if self.newer.len() == MOST_REMEMBERED {
            mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(key, value);
    }
}

/// Host bytes, and the device that they go to or come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Data {
    pub device: i32,
    pub host_address: usize,
    pub size: usize,
}

#[derive(Debug, Clone, Copy)]
pub struct Transfer {
    pub hash: u64,
    pub was_upload: bool,
    /// `Storage::serial` of the device's side, if that is known.
    pub storage: Option<u64>,
}

/// What makes two allocations the same one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Purpose {
    Mapping(Data),
    Block { device: i32, size: usize, spot: Spot },
}

#[derive(Default)]
pub struct Repeats {
    transfers: Recent<Data, Transfer>,
    /// How many allocations for the purpose have been freed and not made again.
    freed: Recent<Purpose, u64>,
}

impl Repeats {
    pub fn last_transfer(&self, data: &Data) -> Option<Transfer> {
        self.transfers.get(data)
    }

    pub fn note_transfer(&mut self, data: Data, transfer: Transfer) {
        self.transfers.set(data, transfer);
    }

    pub fn note_free(&mut self, purpose: Purpose) {
        self.freed.set(purpose, self.freed.get(&purpose).unwrap_or(0) + 1);
    }

    /// Whether an earlier allocation could have been kept for this.
    pub fn note_allocation(&mut self, purpose: Purpose) -> bool {
        let left = self.freed.get(&purpose).and_then(|count| count.checked_sub(1));
        left.map(|left| self.freed.set(purpose, left)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_oldest_is_forgotten() {
        let mut recent = Recent::default();
        let count = 5 * MOST_REMEMBERED / 2;
        (0..count).for_each(|key| recent.set(key, key));
        assert!(recent.newer.len() + recent.older.len() <= 2 * MOST_REMEMBERED);
        assert_eq!(recent.get(&0), None);
        assert!((count - MOST_REMEMBERED..count).all(|key| recent.get(&key) == Some(key)));
    }
}
