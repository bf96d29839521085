//! Where a thread last found each address. It saves the search when a loop comes back to the same data.

use crate::{
    base::shards::spread,
    map::{
        record::{Id, Mapping},
        table::{Found, View, shard_of},
    },
};

const PLACES: usize = 8192;
/// An entry's bits beside the slot. Among many mappings most entries are another address's, and reading each one's
/// record to find that out would be a cache miss.
const TAGS: usize = 64;

/// Tagged slots, each in the shard of the address that leads to it. A stale one only costs a search.
pub(super) struct Hints(Box<[u32; PLACES]>);

impl Default for Hints {
    fn default() -> Self {
        // Zeroed pages cost nothing until they are used.
        Self(vec![0; PLACES].try_into().expect("the lengths agree"))
    }
}

/// A place and a tag. Neighbouring elements share them.
#[inline(always)]
fn key_of(address: usize) -> (usize, usize) {
    let hash = spread(address / 16, PLACES * TAGS);
    (hash / TAGS, hash % TAGS)
}

impl Hints {
    #[inline(always)]
    pub fn note(&mut self, address: usize, id: Id) {
        let (place, tag) = key_of(address);
        self.0[place] = (id.slot() * TAGS + tag) as u32;
    }

    /// The record that holds the range, if it is where it was last time. It may be resting.
    #[inline(always)]
    pub fn recall<'v>(&self, view: &'v mut View<'_>, begin: usize, size: usize) -> Option<(Id, &'v mut Mapping)> {
        let (place, tag) = key_of(begin);
        let entry = Some(self.0[place] as usize).filter(|entry| entry % TAGS == tag)?;
        let (shard, slot) = (shard_of(begin), entry / TAGS);
        let mapping = view.held.try_get(shard).ok()?.records.get_mut(slot)?;
        mapping.holds(begin, size).then_some((Id::new(shard, slot), mapping))
    }

    /// The mapping that holds the range, or `Some(None)` if it is absent. `None` declines.
    #[inline(always)]
    pub fn find(&mut self, view: &mut View<'_>, begin: usize, size: usize) -> Option<Option<Id>> {
        match self.recall(view, begin, size) {
            Some((id, mapping)) if !mapping.is_resting() => Some(Some(id)),
            _ => self.search(view, begin, size, |_| false),
        }
    }

    /// The same without a hint. It also finds a resting record, if that is `wanted`.
    #[inline(never)]
    pub fn search(
        &mut self,
        view: &mut View<'_>,
        begin: usize,
        size: usize,
        wanted: impl Fn(&Mapping) -> bool,
    ) -> Option<Option<Id>> {
        match view.find_nearby(begin, begin.checked_add(size.max(1))?, wanted).ok()?? {
            Found::Within(id) => {
                self.note(begin, id);
                Some(Some(id))
            }
            Found::Absent => Some(None),
            Found::Partly(_) => None,
        }
    }
}
