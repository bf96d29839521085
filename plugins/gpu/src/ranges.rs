//! Ranges of addresses that do not overlap, each with a value.

use std::{collections::BTreeMap, ops::Range};

pub struct Ranges<T>(BTreeMap<usize, (usize, T)>);

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Ranges<T> {
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn insert(&mut self, start: usize, size: usize, value: T) {
        self.0.insert(start, (size, value));
    }

    pub fn remove(&mut self, start: usize) -> Option<T> {
        self.0.remove(&start).map(|(_, value)| value)
    }

    /// The size and value of the range that begins here.
    pub fn starting_at(&mut self, start: usize) -> Option<(usize, &mut T)> {
        self.0.get_mut(&start).map(|(size, value)| (*size, value))
    }

    /// The value of the one range that holds all the bytes.
    #[inline]
    pub fn holding(&self, address: usize, size: usize) -> Option<&T> {
        let (&start, (length, value)) = self.0.range(..=address).next_back()?;
        lies_within(address, size, start..start + length).then_some(value)
    }
}

#[inline]
pub fn lies_within(address: usize, size: usize, range: Range<usize>) -> bool {
    range.contains(&address) && size <= range.end - address
}
