//! The storage of small mappings that quick constructs have just removed.
//!
//! Loops map the same temporaries again and again. Keeping a block beside the table, whose lock is held anyway, saves
//! two trips to the pool.

use super::table::{Block, Id, Mapping, Shard, Storage, View};
use crate::shards::{self, spread};

const PLACES: usize = 32;
/// Larger blocks go back to the pool.
const LARGEST: usize = 8 << 10;

#[derive(Debug, Clone, Copy, Default)]
struct Place {
    /// What the storage was aligned for. The end is 0 in an empty place.
    begin: usize,
    end: usize,
    base: usize,
    device: usize,
    block: Block,
}

impl Place {
    #[inline(always)]
    fn storage(&self) -> Option<Storage> {
        (self.end != 0).then(|| Storage { device: self.device, size: self.end - self.begin, block: self.block })
    }
}

#[derive(Default)]
pub(super) struct Parked([Place; PLACES]);

impl Parked {
    #[cold]
    fn new() -> Box<Self> {
        Box::default()
    }

    #[inline(always)]
    fn place(&mut self, begin: usize) -> &mut Place {
        &mut self.0[spread(begin, PLACES)]
    }
}

impl Shard {
    #[inline(always)]
    pub(super) fn unpark(&mut self, begin: usize, end: usize, base: usize) -> Option<(usize, Block)> {
        let place = self.parked.as_mut()?.place(begin);
        (place.begin == begin && place.end == end && place.base == base).then(|| {
            place.end = 0;
            (place.device, place.block)
        })
    }
}

impl View<'_> {
    /// Removes a mapping whose shards are all held. Gives what is to be freed: its storage, or what that has displaced.
    #[inline(always)]
    pub(super) fn remove_with_storage(&mut self, id: Id, may_park: bool) -> Option<Storage> {
        let shard = self.held.get(id.shard());
        let Mapping { begin, end, base, device, block, .. } = shard.records[id.slot()];
        shard.remove(id, begin);
        let mut freed = Place { begin, end, base, device, block };
        if may_park && end - begin <= LARGEST {
            freed = std::mem::replace(shard.parked.get_or_insert_with(Parked::new).place(begin), freed);
        }
        self.unlist_elsewhere(begin, end);
        freed.storage()
    }

    /// Gives up all parked storage, which is to be freed.
    pub fn unpark_all(&mut self) -> Vec<Storage> {
        let parked = (0..shards::COUNT).filter_map(|shard| self.held.get(shard).parked.take());
        parked.flat_map(|parked| parked.0).filter_map(|place| place.storage()).collect()
    }
}
