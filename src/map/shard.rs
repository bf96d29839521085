//! One part of the present table: its records, and the index that finds them.

use super::{
    cache::Cache,
    extended_range::extension_of,
    mapping::{Id, Mapping, State},
};
use crate::base::{index::Index, intervals::Intervals};
use std::ops::Range;

/// A shard with no more records than this is not worth shrinking.
const MODEST: usize = if cfg!(test) { 2 } else { 128 };

/// A mapping's id and, if that fits in the other half of the word, its size: most searches then read no record.
#[derive(Clone, Copy)]
pub(super) struct Listing(pub usize);

impl Listing {
    pub const HUGE: usize = u32::MAX as usize;

    #[inline]
    pub fn new(id: Id, size: usize) -> Self {
        Self(size.min(Self::HUGE) << u32::BITS | id.0 as usize)
    }

    #[inline]
    pub fn id(self) -> Id {
        Id(self.0 as u32)
    }
}

#[derive(Default)]
pub(super) struct Shard {
    /// From `begin` to a `Listing`.
    pub listed: Index,
    pub records: Vec<Mapping>,
    /// The first vacant slot; `records.len()` if there is none.
    vacant: u32,
    /// The records that are not vacant.
    occupied: u32,
    /// The removals since the last attempt to shrink. They pay for the next.
    removals: usize,
    /// From the host address of each attached word of this shard's records to its value on the device.
    pub attachments: Index,
    /// The extended ranges of this shard's records. Few programs search them, so the first search builds the set.
    pub extensions: Option<Intervals>,
    pub cache: Option<Box<Cache>>,
}

impl Shard {
    #[inline]
    pub fn insert(&mut self, own_index: usize, mapping: &Mapping) -> Id {
        let slot = self.vacant as usize;
        if let Some(record) = self.records.get_mut(slot) {
            self.vacant = record.reference;
            *record = *mapping;
        } else {
            assert!(slot < Id::MOST_SLOTS, "a device holds at most 2^26 mappings in one shard of its table");
            self.records.push(*mapping);
            self.vacant += 1;
        }
        self.occupied += 1;
        let id = Id::new(own_index, slot);
        self.listed.insert(mapping.begin, Listing::new(id, mapping.end - mapping.begin).0);
        id
    }

    #[inline]
    pub fn remove(&mut self, id: Id, begin: usize) {
        self.forget_pointers(id);
        let record = &mut self.records[id.slot()];
        (record.begin, record.end, record.state, record.reference) = (0, 0, State::Ready, self.vacant);
        self.vacant = id.slot() as u32;
        self.occupied -= 1;
        self.removals += 1;
        self.listed.remove(begin);
    }

    /// Whether the next `insert` doubles a list of records that is long already.
    #[inline]
    pub fn is_about_to_grow(&self) -> bool {
        self.occupied as usize == self.records.capacity() && self.records.len() >= MODEST
    }

    /// Gives up the room that most of its mappings have left. No record moves, so the last one in use sets the limit;
    /// but new ones then take the first slots.
    pub fn shrink_if_sparse(&mut self) {
        let quarter = self.records.len() / 4;
        // Cached mappings count, or two shards that are full of them would evict each other's for ever.
        let is_sparse = self.records.len() > MODEST && self.occupied as usize <= quarter;
        if !is_sparse || self.removals < quarter && self.occupied != 0 {
            return;
        }
        #[cfg(test)]
        super::table::tests::SCANNED.set(super::table::tests::SCANNED.get() + self.records.len());
        self.trim_cache(0);
        self.records.truncate(self.records.iter().rposition(|record| !record.is_vacant()).map_or(0, |last| last + 1));
        self.records.shrink_to_fit();
        self.vacant = self.records.len() as u32;
        for (slot, record) in self.records.iter_mut().enumerate().rev().filter(|(_, record)| record.is_vacant()) {
            record.reference = std::mem::replace(&mut self.vacant, slot as u32);
        }
        self.removals = 0;
        self.listed.shrink();
        self.attachments.shrink();
    }

    /// Records a word's device value. Gives false if it has that already.
    pub fn attach(&mut self, holder: Id, address: usize, value: usize) -> bool {
        self.records[holder.slot()].has_attachments = true;
        self.attachments.set(address, value) != Some(value)
    }

    /// Forgets the attached words that begin in a range. Gives whether its first word was one.
    pub fn detach(&mut self, range: Range<usize>) -> bool {
        let was_attached = self.attachments.get(range.start).is_some();
        if was_attached {
            self.attachments.remove_range(range);
        }
        was_attached
    }

    /// Forgets the pointers in a mapping, and those that its extended range would match.
    #[inline]
    pub fn forget_pointers(&mut self, id: Id) {
        let record = &mut self.records[id.slot()];
        if let Some(extensions) = self.extensions.as_mut().filter(|_| record.has_extended_range()) {
            extensions.remove(extension_of(record, id));
        }
        if std::mem::take(&mut record.has_attachments) {
            self.attachments.remove_range(record.begin..record.end);
        }
    }
}
