//! Finds the range of device memory that holds an address.

use omptarget_listener::DeviceAddress;
use std::collections::BTreeMap;

/// Most ranges end with the construct that made them. So the newest few are in a list, and never reach the tree.
const MOST_YOUNG: usize = 8;

#[derive(Clone, Copy)]
struct Entry {
    start: DeviceAddress,
    size: usize,
    value: usize,
}

impl Entry {
    fn holds(&self, at: DeviceAddress) -> bool {
        at.address.wrapping_sub(self.start.address) < self.size && at.device == self.start.device
    }
}

/// Its ranges do not overlap.
#[derive(Default)]
pub struct Index {
    young: Vec<Entry>,
    old: BTreeMap<(i32, usize), Entry>,
}

impl Index {
    pub fn insert(&mut self, start: DeviceAddress, size: usize, value: usize) {
        if self.young.len() == MOST_YOUNG {
            self.old.extend(self.young.drain(..).map(|entry| ((entry.start.device, entry.start.address), entry)));
        }
        self.young.push(Entry { start, size, value });
    }

    pub fn holding(&self, at: DeviceAddress) -> Option<usize> {
        let among_old = || self.old.range(..=(at.device, at.address)).next_back().map(|(_, entry)| entry);
        let young = self.young.iter().find(|entry| entry.holds(at));
        young.or_else(|| among_old().filter(|entry| entry.holds(at))).map(|entry| entry.value)
    }

    pub fn remove(&mut self, start: DeviceAddress) -> Option<usize> {
        match self.young.iter().rposition(|entry| entry.start == start) {
            Some(index) => Some(self.young.swap_remove(index).value),
            None => self.old.remove(&(start.device, start.address)).map(|entry| entry.value),
        }
    }

    /// The start of some range.
    pub fn any(&self) -> Option<DeviceAddress> {
        self.young.iter().chain(self.old.values()).next().map(|entry| entry.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn young_and_old_ranges_are_found_alike() {
        let (mut index, at) = (Index::default(), |device, address| DeviceAddress { device, address });
        (0..3 * MOST_YOUNG).for_each(|value| index.insert(at(0, 100 * value), 10, value));
        for value in 0..3 * MOST_YOUNG {
            let found =
                [at(0, 100 * value + 9), at(0, 100 * value + 10), at(1, 100 * value)].map(|at| index.holding(at));
            assert_eq!((found, index.remove(at(0, 100 * value))), ([Some(value), None, None], Some(value)));
        }
        assert_eq!(index.any(), None);
    }
}
