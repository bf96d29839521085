//! Finds the mapping for a pointer that lies outside it: after `map(p[10:5])`, a kernel's `p` is 10 elements short.
//!
//! OpenMP calls this matching the extended address range.

use super::{
    record::{Id, Mapping},
    table::View,
};
use crate::base::shards::{self, Busy};
use std::{cmp::Reverse, collections::BTreeSet, sync::atomic::Ordering};

/// The bytes between a mapping and its base: (first, last, mapping).
type Gap = (usize, usize, Id);

fn gap_of(mapping: &Mapping, id: Id) -> Gap {
    if mapping.base < mapping.begin { (mapping.base, mapping.begin - 1, id) } else { (mapping.end, mapping.base, id) }
}

#[derive(Default)]
pub(super) struct Reaches {
    gaps: BTreeSet<Gap>,
    /// No gap is wider, which bounds the search.
    widest: usize,
}

impl Reaches {
    pub fn insert(&mut self, mapping: &Mapping, id: Id) {
        let gap = gap_of(mapping, id);
        self.widest = self.widest.max(gap.1 - gap.0);
        self.gaps.insert(gap);
    }

    pub fn remove(&mut self, mapping: &Mapping, id: Id) {
        self.gaps.remove(&gap_of(mapping, id));
    }

    /// Of the gaps that hold the address, the one that starts last, and of those the shortest.
    fn holding(&self, address: usize) -> Option<Gap> {
        let mut limit = address;
        loop {
            let &(first, last, _) = self.gaps.range(..=(limit, usize::MAX, Id::NONE)).next_back()?;
            if last >= address {
                return self.gaps.range((first, address, Id::default())..).next().copied();
            }
            limit = first.checked_sub(1).filter(|_| address - first < self.widest)?;
        }
    }
}

impl View<'_> {
    /// The mapping that a pointer leads to: the one that holds it, or else one that reaches out to it.
    pub(super) fn find_pointee(&mut self, address: usize) -> Result<Option<Id>, Busy> {
        if address == 0 {
            return Ok(None);
        }
        if let Some(id) = self.find_address(address)? {
            return Ok(Some(id));
        }
        let mut best: Option<Gap> = None;
        for index in shards::members(self.table.reaching.load(Ordering::Relaxed)) {
            let shard = self.held.try_get(index)?;
            let reaches = shard.reaches.get_or_insert_with(|| {
                let mut reaches = Box::<Reaches>::default();
                let records = shard.records.iter().enumerate().filter(|(_, r)| r.is_live() && r.reaches_out());
                records.for_each(|(slot, record)| reaches.insert(record, Id::new(index, slot)));
                reaches
            });
            best = best.into_iter().chain(reaches.holding(address)).max_by_key(|gap| (gap.0, Reverse(gap.1)));
            if reaches.gaps.is_empty() {
                shard.reaches = None;
                self.table.reaching.fetch_and(!(1 << index), Ordering::Relaxed);
            }
        }
        Ok(best.map(|gap| gap.2))
    }
}
