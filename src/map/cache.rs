//! Small mappings that have left, but keep their record, their place in the index and their storage.
//!
//! Loops map the same temporaries again and again, and waking one costs a fraction of creating it. For every other
//! purpose a resting mapping is absent: a search that runs into one evicts it.

use super::{
    item::Item,
    record::{Fence, Id, Mapping, Origin, Storage},
    shard::Shard,
    table::{Table, View, spans_granules},
};
use std::collections::VecDeque;

/// What the resting mappings of one shard may come to. Each counts for at least `SMALLEST`.
const MOST_BYTES: usize = if cfg!(test) { 3 * SMALLEST } else { 256 << 10 };
const SMALLEST: usize = 256;
const LARGEST: usize = MOST_BYTES / 4;

#[derive(Default)]
pub(super) struct Resting {
    /// The records that may be resting, the oldest first, and what each counts for. Waking leaves a record here.
    queue: VecDeque<(Id, u32)>,
    bytes: usize,
    /// A search cannot free what it evicts. The next mapping that is queued takes it along.
    evicted: Vec<Storage>,
}

impl Mapping {
    #[inline(always)]
    pub(super) fn is_resting(&self) -> bool {
        self.fence == Fence::Resting
    }

    /// Whether it rests, and its storage was aligned for this item.
    #[inline(always)]
    pub(super) fn rests_as(&self, item: &Item) -> bool {
        self.is_resting() && self.begin == item.begin && self.end - self.begin == item.size && self.base == item.base
    }

    /// It has the count and the pin that it will wake with.
    #[inline(always)]
    pub(super) fn rest(&mut self) {
        (self.fence, self.dynamic_count, self.pins) = (Fence::Resting, 1, 1);
    }
}

impl Shard {
    /// A record, if `rest` is all that it takes to end its mapping.
    #[inline(always)]
    pub(super) fn ready_to_rest(&mut self, id: Id) -> Option<&mut Mapping> {
        let mapping = self.records.get_mut(id.slot())?;
        (mapping.is_queued && !mapping.has_attachments && self.reaches.is_none()).then_some(mapping)
    }

    /// Evicts a mapping of this shard's if it rests and is not `wanted`. A shard that never had one reads no record.
    #[inline(always)]
    pub(super) fn evict_if_resting(&mut self, id: Id, wanted: impl Fn(&Mapping) -> bool) -> bool {
        let goes = self.resting.is_some() && {
            let mapping = &self.records[id.slot()];
            mapping.is_resting() && !wanted(mapping)
        };
        if goes {
            self.evict(id);
        }
        goes
    }

    #[inline(never)]
    fn evict(&mut self, id: Id) {
        let mapping = self.records[id.slot()];
        self.remove(id, mapping.begin);
        self.resting.get_or_insert_default().evicted.push(mapping.storage());
    }

    /// Evicts the oldest until at most `keep` bytes are left.
    pub(super) fn shorten_queue(&mut self, keep: usize) {
        while let Some(resting) = self.resting.as_mut().filter(|resting| resting.bytes > keep)
            && let Some((oldest, bytes)) = resting.queue.pop_front()
        {
            resting.bytes -= bytes as usize;
            // The slot may have another mapping by now, which then merely loses its turn.
            self.records[oldest.slot()].is_queued = false;
            self.evict_if_resting(oldest, |_| false);
        }
    }
}

impl View<'_> {
    /// Ends a mapping whose shards are all held and that nothing else uses. Its storage, or that of the
    /// mappings that make way for its rest, is then `unused`.
    #[inline(always)]
    pub(super) fn retire(&mut self, id: Id, may_rest: impl FnOnce() -> bool, unused: &mut Vec<Storage>) {
        match self.held.get(id.shard()).ready_to_rest(id) {
            Some(mapping) => mapping.rest(),
            None => self.retire_with_care(id, may_rest(), unused),
        }
    }

    #[inline(never)]
    fn retire_with_care(&mut self, id: Id, may_rest: bool, unused: &mut Vec<Storage>) {
        let shard = self.held.get(id.shard());
        let mapping = &shard.records[id.slot()];
        let (&Mapping { begin, end, origin, is_queued, .. }, storage) = (mapping, mapping.storage());
        if !(may_rest && storage.size <= LARGEST && origin == Origin::Clause && !spans_granules(begin, end)) {
            self.remove(id, begin, end);
            return unused.push(storage);
        }
        shard.forget_extras(id);
        let mapping = &mut shard.records[id.slot()];
        mapping.rest();
        if !is_queued {
            mapping.is_queued = true;
            let (resting, bytes) = (shard.resting.get_or_insert_default(), storage.size.max(SMALLEST));
            resting.queue.push_back((id, bytes as u32));
            resting.bytes += bytes;
            shard.shorten_queue(MOST_BYTES);
            unused.append(&mut shard.resting.get_or_insert_default().evicted);
        }
    }
}

impl Table {
    /// Evicts all that rests in the shards that nobody holds, and shrinks them. Gives the storage to be freed.
    pub fn give_back(&self) -> Vec<Storage> {
        let mut unused = Vec::new();
        self.shards.for_each_free(|shard| {
            shard.shorten_queue(0);
            unused.extend(shard.resting.take().into_iter().flat_map(|resting| resting.evicted));
            shard.shrink_if_sparse();
        });
        unused
    }
}
