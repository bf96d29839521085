//! Finds the mapping for a pointer that lies outside it: after `map(p[10:5])`, a kernel's `p` is 10 elements short.
//!
//! OpenMP calls this matching the extended address range.

use super::{
    mapping::{Id, Mapping},
    table::View,
};
use crate::base::{
    intervals::{Interval, Intervals},
    shards::{self, Busy},
};
use std::sync::atomic::Ordering;

/// The bytes between a mapping and its base.
pub(super) fn extension_of(mapping: &Mapping, id: Id) -> Interval {
    let Mapping { begin, end, base, .. } = *mapping;
    let (first, last) = if base < begin { (base, begin - 1) } else { (end, base) };
    Interval { first, last, value: id.0 }
}

impl View<'_> {
    /// For a mapping that has just become live. Its shard is held.
    #[inline]
    pub(super) fn note_extended_range(&mut self, id: Id) {
        let shard = self.held.get(id.shard());
        let mapping = &shard.records[id.slot()];
        if !mapping.has_extended_range() {
            return;
        }
        if let Some(extensions) = &mut shard.extensions {
            extensions.insert(extension_of(mapping, id));
        }
        if self.table.extended.load(Ordering::Relaxed) & 1 << id.shard() == 0 {
            self.table.extended.fetch_or(1 << id.shard(), Ordering::Relaxed);
        }
    }

    /// Of the mappings whose extended range holds the address, the innermost.
    pub(super) fn find_in_extended_ranges(&mut self, address: usize) -> Result<Option<Id>, Busy> {
        let mut innermost = None;
        for index in shards::members(self.table.extended.load(Ordering::Relaxed)) {
            let shard = self.held.try_get(index)?;
            let extensions = shard.extensions.get_or_insert_with(|| {
                let mut extensions = Intervals::default();
                let records =
                    shard.records.iter().enumerate().filter(|(_, it)| it.is_live() && it.has_extended_range());
                records.for_each(|(slot, record)| extensions.insert(extension_of(record, Id::new(index, slot))));
                extensions
            });
            innermost = innermost.max(extensions.innermost(address));
            if extensions.is_empty() {
                self.table.extended.fetch_and(!(1 << index), Ordering::Relaxed);
            }
        }
        Ok(innermost.map(|extension| Id(extension.value)))
    }
}
