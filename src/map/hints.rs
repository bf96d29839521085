//! Where a thread last found each address. It saves the search when a loop comes back to the same data.

use super::{
    mapping::{Id, Mapping},
    table::{Found, View, shard_of},
};
use crate::base::shards::{Busy, spread};

const ENTRIES: usize = 8192;
/// Among many mappings most entries are another address's. A tag tells so without a cache miss on the record.
const TAGS: usize = 64;

/// Each entry is a tag, and a slot in the address's shard. A stale one only costs a search.
pub(super) struct Hints(Box<[u32; ENTRIES]>);

impl Default for Hints {
    fn default() -> Self {
        // Zeroed pages cost nothing until they are used.
        Self(vec![0; ENTRIES].try_into().expect("the lengths agree"))
    }
}

/// An entry's index and its tag. Neighbouring elements share them.
fn key_of(address: usize) -> (usize, usize) {
    let hash = spread(address / 16, ENTRIES * TAGS);
    (hash / TAGS, hash % TAGS)
}

impl Hints {
    pub fn note(&mut self, address: usize, id: Id) {
        let (index, tag) = key_of(address);
        self.0[index] = (id.slot() * TAGS + tag) as u32;
    }

    /// The record that holds the range, if it is where it was last time. It may be cached.
    #[inline(always)]
    pub fn recall<'v>(&self, view: &'v mut View<'_>, begin: usize, size: usize) -> Option<(Id, &'v mut Mapping)> {
        let (index, tag) = key_of(begin);
        let entry = Some(self.0[index] as usize).filter(|entry| entry % TAGS == tag)?;
        let (shard, slot) = (shard_of(begin), entry / TAGS);
        let mapping = view.held.try_get(shard).ok()?.records.get_mut(slot)?;
        mapping.holds(begin, size).then_some((Id::new(shard, slot), mapping))
    }

    /// Searches the table, and notes the answer. It finds a cached record only if that is `wanted`.
    #[inline(always)]
    pub fn search(
        &mut self,
        view: &mut View<'_>,
        begin: usize,
        size: usize,
        wanted: impl Fn(&Mapping) -> bool,
    ) -> Result<Found, Busy> {
        let Some(end) = begin.checked_add(size.max(1)) else { return Ok(Found::Absent) };
        let found = view.find(begin, end, wanted)?;
        if let Found::Within(id) = found {
            self.note(begin, id);
        }
        Ok(found)
    }
}
