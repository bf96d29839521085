//! One part of the present table: its records, and the index that finds them.

use super::{
    cache::Resting,
    extended_range::Reaches,
    record::{Fence, Id, Mapping},
};
use crate::base::index::Index;

/// A shard with no more records than this is not worth shrinking.
const MODEST: usize = if cfg!(test) { 2 } else { 128 };

/// A mapping's id and, if that fits in the other half of the word, its size: most searches then read no record.
#[derive(Clone, Copy)]
pub(super) struct Listing(pub usize);

impl Listing {
    pub const HUGE: usize = u32::MAX as usize;

    #[inline(always)]
    pub fn new(id: Id, size: usize) -> Self {
        Self(size.min(Self::HUGE) << u32::BITS | id.0 as usize)
    }

    #[inline(always)]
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
    /// From the host address of each attached word of this shard's records to its value on the device.
    pub attachments: Index,
    /// Built by the first search that needs it.
    pub reaches: Option<Box<Reaches>>,
    pub resting: Option<Box<Resting>>,
}

impl Shard {
    #[inline(always)]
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

    #[inline(always)]
    pub fn remove(&mut self, id: Id, begin: usize) {
        self.forget_extras(id);
        let record = &mut self.records[id.slot()];
        (record.begin, record.end, record.fence, record.reference) = (0, 0, Fence::Open, self.vacant);
        self.vacant = id.slot() as u32;
        self.occupied -= 1;
        self.listed.remove(begin);
    }

    /// Whether the next `insert` doubles a list of records that is long already.
    #[inline(always)]
    pub fn is_about_to_grow(&self) -> bool {
        self.occupied as usize == self.records.capacity() && self.records.len() >= MODEST
    }

    /// Gives up the room that most of its mappings have left. No record moves, so the last one in use sets the limit;
    /// but new ones then take the first slots.
    pub fn shrink_if_sparse(&mut self) {
        // Resting mappings count, or two shards that are full of them would evict each other's for ever.
        if self.records.len() <= MODEST || self.occupied as usize > self.records.len() / 4 {
            return;
        }
        self.shorten_queue(0);
        self.records.truncate(self.records.iter().rposition(|record| !record.is_vacant()).map_or(0, |last| last + 1));
        self.records.shrink_to_fit();
        self.vacant = self.records.len() as u32;
        for (slot, record) in self.records.iter_mut().enumerate().rev().filter(|(_, record)| record.is_vacant()) {
            record.reference = std::mem::replace(&mut self.vacant, slot as u32);
        }
        self.listed.shrink();
        self.attachments.shrink();
    }

    /// Records a word's device value. Gives false if it has that already.
    pub fn attach(&mut self, holder: Id, address: usize, value: usize) -> bool {
        self.records[holder.slot()].has_attachments = true;
        self.attachments.set(address, value) != Some(value)
    }

    /// Forgets a mapping's attachments, and where it reaches.
    #[inline(always)]
    pub fn forget_extras(&mut self, id: Id) {
        let record = &mut self.records[id.slot()];
        if let Some(reaches) = self.reaches.as_mut().filter(|_| record.reaches_out()) {
            reaches.remove(record, id);
        }
        if std::mem::take(&mut record.has_attachments) {
            self.attachments.remove_range(record.begin..record.end);
        }
    }
}
