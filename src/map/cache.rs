//! Small mappings that have ended, but keep their record, their key in the index and their storage.
//!
//! Loops map the same temporaries again and again, and reusing one costs a fraction of creating it. For every other
//! purpose a cached mapping is absent: a search that runs into one evicts it.

use super::{
    mapping::{Caching, Id, Mapping, Origin, State, Storage},
    shard::Shard,
    table::{Table, View, spans_granules},
};
use std::{collections::VecDeque, mem};

/// Each shard caches up to this many bytes. A mapping counts for at least `SMALLEST`.
const MOST_BYTES: usize = if cfg!(test) { 3 * SMALLEST } else { 256 << 10 };
const SMALLEST: usize = 256;
const LARGEST: usize = MOST_BYTES / 4;

#[derive(Default)]
pub(super) struct Cache {
    /// The records that may be cached, the oldest first, and their sizes. A record that is reused stays here.
    queue: VecDeque<(Id, u32)>,
    bytes: usize,
    /// A search cannot free what it evicts. The next construct that adds to the queue does.
    evicted: Vec<Storage>,
}

impl Mapping {
    /// Whether `set_cached` is all that it takes to end it.
    pub(super) fn is_ready_for_cache(&self) -> bool {
        self.caching == Caching::Always && self.is_plain()
    }

    fn is_plain(&self) -> bool {
        !self.has_attachments && self.base == self.begin
    }

    /// It stays pinned, so that one test tells a mapping that is simply there from all others.
    pub(super) fn set_cached(&mut self) {
        (self.state, self.pins) = (State::Cached, 1);
    }
}

impl Shard {
    /// Evicts a mapping of this shard's if it is cached and not `wanted`. A shard without a cache reads no record.
    #[inline]
    pub(super) fn evict_if_cached(&mut self, id: Id, wanted: impl Fn(&Mapping) -> bool) -> bool {
        let goes = self.cache.is_some() && {
            let mapping = &self.records[id.slot()];
            mapping.state == State::Cached && !wanted(mapping)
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
        self.cache.get_or_insert_default().evicted.push(mapping.storage());
    }

    /// Evicts the oldest until at most `keep` bytes are left.
    pub(super) fn trim_cache(&mut self, keep: usize) {
        while let Some(cache) = self.cache.as_mut().filter(|cache| cache.bytes > keep)
            && let Some((oldest, bytes)) = cache.queue.pop_front()
        {
            cache.bytes -= bytes as usize;
            // The slot may have another mapping by now, which then merely loses its turn.
            self.records[oldest.slot()].caching = Caching::Never;
            self.evict_if_cached(oldest, |_| false);
        }
    }
}

impl View<'_> {
    /// Ends a mapping that no other construct uses. Its storage, or that of the mappings that it pushes out of the
    /// cache, goes to `unused`.
    #[inline]
    pub(super) fn end_mapping(&mut self, id: Id, caching: Caching, unused: &mut Vec<Storage>) {
        match (caching != Caching::Never).then(|| self.record(id)) {
            Some(mapping) if mapping.caching == caching && mapping.is_plain() => mapping.set_cached(),
            _ => self.remove_or_cache(id, caching, unused),
        }
    }

    #[inline(never)]
    fn remove_or_cache(&mut self, id: Id, caching: Caching, unused: &mut Vec<Storage>) {
        let shard = self.held.get(id.shard());
        let mapping = &shard.records[id.slot()];
        let (&Mapping { begin, end, origin, .. }, storage) = (mapping, mapping.storage());
        if !(caching != Caching::Never
            && storage.size <= LARGEST
            && origin == Origin::Clause
            && !spans_granules(begin, end))
        {
            self.remove(id, begin, end);
            return unused.push(storage);
        }
        shard.forget_pointers(id);
        let mapping = &mut shard.records[id.slot()];
        mapping.set_cached();
        if mem::replace(&mut mapping.caching, caching) == Caching::Never {
            let (cache, bytes) = (shard.cache.get_or_insert_default(), storage.size.max(SMALLEST));
            cache.queue.push_back((id, bytes as u32));
            cache.bytes += bytes;
            shard.trim_cache(MOST_BYTES);
            unused.append(&mut shard.cache.get_or_insert_default().evicted);
        }
    }
}

impl Table {
    /// Empties the caches of the shards that nobody holds, and shrinks those. Gives the storage to be freed.
    pub fn give_back(&self) -> Vec<Storage> {
        let mut unused = Vec::new();
        self.shards.for_each_free(|shard| {
            shard.trim_cache(0);
            unused.extend(shard.cache.take().into_iter().flat_map(|cache| cache.evicted));
            shard.shrink_if_sparse();
        });
        unused
    }
}
