//! The last transfer and allocation of each piece of host data, to detect repeats.

use omptarget_listener::CallSite;
use rustc_hash::FxHashMap;
use std::{
    collections::BTreeMap,
    hash::{Hash, Hasher},
    mem,
};

/// For each half of a `Recent`.
const MAX_REMEMBERED: usize = 100_000;

/// A map of bounded size that drops its oldest entries.
pub struct Recent<K, V> {
    newer: FxHashMap<K, V>,
    older: FxHashMap<K, V>,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { newer: FxHashMap::default(), older: FxHashMap::default() }
    }
}

impl<K: Hash + Eq, V: Copy> Recent<K, V> {
    pub fn get(&mut self, key: &K) -> Option<&mut V> {
        self.newer.get_mut(key).or_else(|| self.older.get_mut(key))
    }

    /// Gives the old value.
    #[inline]
    pub fn update(&mut self, key: K, new: impl FnOnce(Option<V>) -> V) -> Option<V> {
        if let Some(value) = self.newer.get_mut(&key) {
            return Some(mem::replace(value, new(Some(*value))));
        }
        let old = self.older.get(&key).copied();
        self.insert(key, new(old));
        old
    }

    #[inline(never)]
    fn insert(&mut self, key: K, value: V) {
        if self.newer.len() == MAX_REMEMBERED {
            mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(key, value);
    }
}

/// Host bytes, and the device that they go to or come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HostRange {
    pub device: i32,
    pub host_address: usize,
    pub size: usize,
}

/// One word, since each copy and mapping is looked up several times.
impl Hash for HostRange {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_usize(self.host_address ^ self.size.rotate_left(32) ^ (self.device as usize).rotate_right(8));
    }
}

#[derive(Debug, Clone, Copy)]
pub struct LastTransfer {
    pub hash: u64,
    pub was_upload: bool,
    /// `Storage::serial` of the device's side, if that is known.
    pub storage: Option<u64>,
    /// That storage still held these bytes when it was freed.
    pub was_intact: bool,
}

/// An allocation repeats an earlier one if their keys are equal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum AllocationKey {
    Mapping(HostRange),
    Block { device: i32, size: usize, call_site: CallSite },
}

/// The allocations that have had one key.
#[derive(Debug, Clone, Copy)]
pub struct History {
    /// How many have been freed and not made again.
    pub freed: u64,
    /// `Storage::serial`, the row and the thread of the last.
    pub serial: u64,
    pub row: u32,
    pub thread: u32,
    /// Another range has overlapped it since.
    pub is_displaced: bool,
}

#[derive(Default)]
pub struct Repeats {
    pub transfers: Recent<HostRange, LastTransfer>,
    pub allocations: Recent<AllocationKey, History>,
    /// The host ranges that were mapped last, by device and address. Each has its size and its row, and none overlap.
    ranges: BTreeMap<(i32, usize), (usize, u32)>,
    has_dropped_ranges: bool,
}

impl Repeats {
    /// If so, data that has no history may still have been mapped before.
    pub fn has_forgotten(&self) -> bool {
        self.has_dropped_ranges || !self.allocations.older.is_empty()
    }

    /// Notes a range that is new or has been displaced. Gives the rows of the ranges that it overlaps.
    #[cold]
    pub fn displace(&mut self, new: HostRange, row: u32) -> Vec<u32> {
        let HostRange { device, host_address: begin, size } = new;
        let below_end = self.ranges.range((device, 0)..(device, begin + size)).rev();
        let overlapped = below_end.take_while(|&(&(_, other), &(size, _))| other + size > begin);
        let overlapped: Vec<_> = overlapped.map(|(&(_, begin), &(size, row))| (begin, size, row)).collect();
        for &(host_address, size, _) in &overlapped {
            self.ranges.remove(&(device, host_address));
            let key = AllocationKey::Mapping(HostRange { device, host_address, size });
            self.allocations
                .get(&key)
                .into_iter()
                .for_each(|history| history.is_displaced = key != AllocationKey::Mapping(new));
        }
        if self.ranges.len() == MAX_REMEMBERED {
            self.ranges.clear();
            self.has_dropped_ranges = true;
        }
        self.ranges.insert((device, begin), (size, row));
        overlapped.into_iter().map(|(.., row)| row).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_oldest_is_forgotten() {
        let mut recent = Recent::default();
        let count = 5 * MAX_REMEMBERED / 2;
        (0..count).for_each(|key| _ = recent.update(key, |_| key));
        assert!(recent.newer.len() + recent.older.len() <= 2 * MAX_REMEMBERED);
        assert_eq!(recent.get(&0), None);
        assert!((count - MAX_REMEMBERED..count).all(|key| recent.get(&key).copied() == Some(key)));
    }
}
