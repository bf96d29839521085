//! A set of small numbers that threads add to.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// Up to 64 numbers need no allocation.
pub struct BitSet {
    first: AtomicU64,
    rest: Box<[AtomicU64]>,
}

impl BitSet {
    #[inline]
    pub fn empty(count: u32) -> Self {
        Self::with_first_word(0, count)
    }

    #[inline]
    pub fn with_zero(count: u32) -> Self {
        Self::with_first_word(1, count)
    }

    #[inline]
    fn with_first_word(first: u64, count: u32) -> Self {
        let rest = if count <= u64::BITS { Box::default() } else { Self::zeroed(count) };
        Self { first: AtomicU64::new(first), rest }
    }

    #[cold]
    fn zeroed(count: u32) -> Box<[AtomicU64]> {
        (1..count.div_ceil(u64::BITS)).map(|_| AtomicU64::new(0)).collect()
    }

    #[inline]
    fn word(&self, number: u32) -> &AtomicU64 {
        (number / u64::BITS).checked_sub(1).map_or(&self.first, |index| &self.rest[index as usize])
    }

    /// Whether this call added it.
    #[inline]
    pub fn insert(&self, number: u32) -> bool {
        let bit = 1 << (number % u64::BITS);
        self.word(number).fetch_or(bit, SeqCst) & bit == 0
    }

    /// The lowest number from `start` to below `end` that is not in the set.
    #[inline]
    pub fn first_missing(&self, mut start: u32, end: u32) -> Option<u32> {
        while start < end {
            let run = (self.word(start).load(SeqCst) >> (start % u64::BITS)).trailing_ones();
            if run == 0 {
                return Some(start);
            }
            start += run;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_gap_is_found_in_any_word() {
        let bits = BitSet::with_zero(200);
        (1..200).filter(|number| ![63, 64, 130].contains(number)).for_each(|number| assert!(bits.insert(number)));
        assert!(!bits.insert(0) && !bits.insert(199));
        let found = [0, 63, 64, 65, 131].map(|start| bits.first_missing(start, 200));
        assert_eq!(found, [Some(63), Some(63), Some(64), Some(130), None]);
        assert_eq!(bits.first_missing(0, 63), None);
    }
}
