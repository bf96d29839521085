//! The present table: which host ranges have a copy on a device.
//!
//! Host addresses are cut into granules, and granules are hashed to shards, so threads that map different data take
//! different locks. A mapping's record lives in the shard of its first byte, and is listed in each shard that it touches.

use super::{
    mapping::{Id, Mapping, State},
    shard::{Listing, Shard},
};
use crate::base::{
    index::Index,
    shards::{self, Busy, Held, Shards},
};
use std::{
    ops::Range,
    sync::atomic::{AtomicU32, AtomicU64, Ordering},
};

/// Smaller than any thread's stack or heap arena, and large enough that most mappings lie in one granule.
const GRANULE_BITS: u32 = 20;

const CONTENDED_LAUNCHES: u32 = 16;

#[derive(Default)]
pub struct Table {
    pub(super) shards: Shards<Shard>,
    /// The shards that may have a record with an extended range.
    pub(super) extended: AtomicU64,
    /// How many more launches are to expect that other constructs wait for them.
    contention: AtomicU32,
}

impl Table {
    #[inline]
    pub fn view(&self) -> View<'_> {
        View { table: self, held: self.shards.hold() }
    }

    #[cfg(test)]
    pub fn is_unlocked(&self) -> bool {
        let mut free = 0;
        self.shards.for_each_free(|_| free += 1);
        free == shards::COUNT
    }

    /// A construct has had to wait for another.
    pub fn note_contention(&self) {
        self.contention.store(CONTENDED_LAUNCHES, Ordering::Relaxed);
    }

    /// Asked by a launch that has mappings in flight: whether others have waited lately. Asking wears the answer off.
    pub fn is_contended(&self) -> bool {
        self.contention.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1)).is_ok()
    }

    /// Data that wanders through memory would otherwise leave each shard at the size of its own peak.
    #[cold]
    fn shrink_sparse_shards(&self) {
        self.shards.for_each_free(Shard::shrink_if_sparse);
    }
}

#[inline]
pub(super) fn shard_of(address: usize) -> usize {
    shards::spread(address >> GRANULE_BITS, shards::COUNT)
}

#[inline]
pub(super) fn spans_granules(begin: usize, end: usize) -> bool {
    (begin ^ (end - 1)) >> GRANULE_BITS != 0
}

#[inline(never)]
fn shards_of(begin: usize, end: usize) -> u64 {
    let granules = begin >> GRANULE_BITS..=(end - 1) >> GRANULE_BITS;
    let add = |mask: u64, granule: usize| (mask != u64::MAX).then(|| mask | 1 << shard_of(granule << GRANULE_BITS));
    granules.into_iter().try_fold(0, add).unwrap_or(u64::MAX)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Found {
    Absent,
    Within(Id),
    /// The lowest of the mappings that hold only a part of the range.
    Partly(Id),
}

/// One thread's access to the table. It locks shards as it needs them, and keeps them until `release`.
pub struct View<'a> {
    pub table: &'a Table,
    pub(super) held: Held<'a, Shard>,
}

impl View<'_> {
    #[inline]
    pub fn release(&mut self) {
        self.held.release();
    }

    /// Prepares the next attempt after `Busy`.
    pub fn take_missed(&mut self) {
        self.held.take_missed();
    }

    pub fn take_all(&mut self) {
        self.held.take(u64::MAX);
    }

    #[inline]
    pub(super) fn try_record(&mut self, id: Id) -> Result<&mut Mapping, Busy> {
        Ok(&mut self.held.try_get(id.shard())?.records[id.slot()])
    }

    /// Lets go of other shards if it must, so not for use in the middle of a decision.
    #[inline]
    pub(super) fn record(&mut self, id: Id) -> &mut Mapping {
        &mut self.held.get(id.shard()).records[id.slot()]
    }

    /// The last mapping that begins at or before `key` and ends after `address`, of those that touch the granule of
    /// `address`. It evicts the cached ones that it meets, but for one that is `wanted`.
    #[inline(always)]
    fn last_listed(
        &mut self,
        address: usize,
        key: usize,
        wanted: impl Fn(&Mapping) -> bool,
    ) -> Result<Option<(Range<usize>, Id)>, Busy> {
        let home = shard_of(address);
        while let Some((begin, listing)) = self.held.try_get(home)?.listed.floor(key) {
            let (size, id) = (listing >> u32::BITS, Listing(listing).id());
            let end = if size == Listing::HUGE { self.try_record(id)?.end } else { begin + size };
            if end <= address {
                break;
            }
            // A cached mapping is listed only in its own shard.
            if id.shard() != home || !self.held.get(home).evict_if_cached(id, &wanted) {
                return Ok(Some((begin..end, id)));
            }
        }
        Ok(None)
    }

    /// The range must not be empty. A cached mapping is found only if it is `wanted`.
    #[inline(always)]
    pub(super) fn find(&mut self, begin: usize, end: usize, wanted: impl Fn(&Mapping) -> bool) -> Result<Found, Busy> {
        match self.last_listed(begin, end - 1, wanted)? {
            Some((listed, id)) if listed.start <= begin && end <= listed.end => Ok(Found::Within(id)),
            None if !spans_granules(begin, end) => Ok(Found::Absent),
            _ => self.find_overlap(begin, end),
        }
    }

    /// For a range that no one mapping holds.
    #[inline(never)]
    fn find_overlap(&mut self, begin: usize, end: usize) -> Result<Found, Busy> {
        if let Some(id) = self.find_address(begin)? {
            return Ok(Found::Partly(id));
        }
        let mut lowest = (end, None);
        for index in shards::members(shards_of(begin, end)) {
            let shard = self.held.try_get(index)?;
            while let Some((listed_begin, listing)) = shard.listed.above(begin).filter(|pair| pair.0 < lowest.0) {
                let id = Listing(listing).id();
                if id.shard() != index || !shard.evict_if_cached(id, |_| false) {
                    lowest = (listed_begin, Some(id));
                    break;
                }
            }
        }
        Ok(lowest.1.map_or(Found::Absent, Found::Partly))
    }

    /// The mapping that holds the byte at `address`.
    #[inline]
    pub(super) fn find_address(&mut self, address: usize) -> Result<Option<Id>, Busy> {
        Ok(self.last_listed(address, address, |_| false)?.map(|(_, id)| id))
    }

    /// `find` has just found the range absent, so its shards are held.
    #[inline(always)]
    pub(super) fn insert(&mut self, mapping: &Mapping) -> Id {
        let home = shard_of(mapping.begin);
        if self.held.get(home).is_about_to_grow() {
            self.table.shrink_sparse_shards();
        }
        let id = self.held.get(home).insert(home, mapping);
        if mapping.has_extended_range() {
            self.note_extended_range(id);
        }
        let (begin, end) = (mapping.begin, mapping.end);
        if spans_granules(begin, end) {
            self.for_other_shards(begin, end, move |listed| listed.insert(begin, Listing::new(id, end - begin).0));
        }
        id
    }

    #[inline(never)]
    fn for_other_shards(&mut self, begin: usize, end: usize, change: impl Fn(&mut Index)) {
        let all = shards_of(begin, end);
        self.held.take(all);
        shards::members(all & !(1 << shard_of(begin))).for_each(|shard| change(&mut self.held.get(shard).listed));
    }

    /// Takes all the shards of a range, if it has several.
    #[inline]
    pub(super) fn try_hold_range(&mut self, begin: usize, end: usize) -> Result<(), Busy> {
        if spans_granules(begin, end) { self.try_take(shards_of(begin, end)) } else { Ok(()) }
    }

    #[inline(never)]
    fn try_take(&mut self, mask: u64) -> Result<(), Busy> {
        shards::members(mask).try_for_each(|shard| self.held.try_get(shard).map(drop))
    }

    /// The caller has the mapping in flight or holds all its shards, so nobody else removes it.
    #[inline]
    pub(super) fn remove(&mut self, id: Id, begin: usize, end: usize) {
        if spans_granules(begin, end) {
            self.for_other_shards(begin, end, move |listed| listed.remove(begin));
        }
        self.held.get(id.shard()).remove(id, begin);
    }
}

/// Single operations, for the routines and for images.
impl View<'_> {
    #[inline]
    fn until_not_busy<T>(&mut self, attempt: impl Fn(&mut Self) -> Result<T, Busy>) -> T {
        loop {
            match attempt(self) {
                Ok(result) => return result,
                Err(Busy) => self.take_missed(),
            }
        }
    }

    /// The mapping that holds the byte at `address`.
    #[inline]
    pub fn lookup(&mut self, address: usize) -> Option<Mapping> {
        self.until_not_busy(|view| view.find_address(address)?.map(|id| view.try_record(id).copied()).transpose())
    }

    /// Unlike `lookup`, it reads no record.
    #[inline(always)]
    pub fn contains(&mut self, address: usize) -> bool {
        self.until_not_busy(|view| view.find_address(address)).is_some()
    }

    /// Adds a mapping, or gives the one that is in its way.
    pub fn add(&mut self, mapping: Mapping) -> Result<(), Mapping> {
        let obstacle = self.until_not_busy(|view| match view.find(mapping.begin, mapping.end, |_| false)? {
            Found::Absent => Ok(None),
            Found::Within(id) | Found::Partly(id) => view.try_record(id).copied().map(Some),
        });
        obstacle.map_or(Ok(()), Err).map(|()| _ = self.insert(&mapping))
    }

    /// Removes the mapping that holds `address` if `allowed` says so. Gives it either way, and whether it went.
    pub fn remove_if(&mut self, address: usize, allowed: impl FnOnce(&Mapping) -> bool) -> Option<(Mapping, bool)> {
        let (id, mapping) = self.until_not_busy(|view| {
            let Some(id) = view.find_address(address)? else { return Ok(None) };
            let mapping = *view.try_record(id)?;
            view.try_hold_range(mapping.begin, mapping.end)?;
            Ok(Some((id, mapping)))
        })?;
        let goes = allowed(&mapping);
        if goes {
            self.remove(id, mapping.begin, mapping.end);
        }
        Some((mapping, goes))
    }

    /// Every mapping, by host address.
    pub fn all(&mut self) -> Vec<Mapping> {
        let mut mappings = Vec::new();
        for shard in 0..shards::COUNT {
            mappings.extend(self.held.get(shard).records.iter().filter(|record| record.is_live()));
        }
        mappings.sort_unstable_by_key(|mapping: &Mapping| mapping.begin);
        mappings
    }

    /// In a forked child, with all shards held: the threads that had mappings pinned or in flight are gone.
    pub fn forget_other_threads(&mut self) {
        for shard in 0..shards::COUNT {
            for slot in 0..self.held.get(shard).records.len() {
                let id = Id::new(shard, slot);
                let record = self.record(id);
                let (begin, end) = (record.begin, record.end);
                match record.state {
                    State::InFlight => self.remove(id, begin, end),
                    _ if record.is_live() && record.is_in_use() => (record.pins, record.state) = (0, State::Ready),
                    _ => {}
                }
            }
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::{base::Name, map::Origin};

    thread_local! {
        /// The records that attempts to shrink have read.
        pub static SCANNED: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
    }

    fn add(table: &Table, begin: usize) {
        table.view().add(Mapping::permanent(begin..begin + 8, 1, Name::default(), Origin::Image)).unwrap();
    }

    /// Adds `count` mappings after `start`, and removes the first `removed` of them.
    fn pass_through(table: &Table, start: usize, count: usize, removed: usize) {
        let begins = (1..=count).map(|number| start + 16 * number);
        begins.clone().for_each(|begin| add(table, begin));
        begins.take(removed).for_each(|begin| assert!(table.view().remove_if(begin, |_| true).is_some()));
    }

    #[test]
    fn a_shard_that_cannot_shrink_is_not_read_again_and_again() {
        let table = Table::default();
        pass_through(&table, 3 << GRANULE_BITS, 50_000, 49_999);
        (0..100).for_each(|round| pass_through(&table, (1 + round % 2) << GRANULE_BITS, 500, 500));
        assert!(SCANNED.get() < 2 * (50_000 + 100 * 500), "{} records were read", SCANNED.get());
    }

    #[test]
    fn wandering_mappings_leave_no_room_behind_and_lose_no_neighbour() {
        const MAPPINGS: usize = 1000;
        let table = Table::default();
        let starts = (1..200).map(|granule| granule << GRANULE_BITS);
        starts.clone().for_each(|start| add(&table, start));
        starts.clone().for_each(|start| pass_through(&table, start, MAPPINGS, MAPPINGS));
        let mut room = 0;
        table.shards.for_each_free(|shard| room += shard.records.capacity());
        assert!(room < 4 * MAPPINGS, "there is room for {room} records");
        assert!(starts.clone().all(|start| table.view().contains(start) && !table.view().contains(start + 16)));
        assert_eq!(table.view().all().len(), starts.len());
    }
}
