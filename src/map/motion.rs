//! The bytes that move for an item, and `target update`, which only moves bytes.

use super::{
    attach::WORD,
    item::{Clauses, Item, MapType, Rows},
    plan::{Flags, Patch, Plan, Rules, Stop, StridedTransfer, Transfer, not_present},
    record::Id,
    table::{Found, View},
};
use crate::base::{index::Index, shards::Busy};
use std::ops::Range;

impl View<'_> {
    /// The mapping that an exit or an update acts on. An explicit item that is only partly mapped has none.
    #[inline]
    pub(super) fn find_item(&mut self, item: &Item) -> Result<Option<Id>, Busy> {
        if item.size == 0 {
            return self.find_pointee(item.begin);
        }
        Ok(match self.find(item.begin, item.end())? {
            Found::Within(id) => Some(id),
            Found::Partly(id) if item.kind.contains(MapType::IMPLICIT) => Some(id),
            Found::Partly(_) | Found::Absent => None,
        })
    }

    /// The attached words of the mapping's shard, if the mapping has any.
    #[inline]
    fn attachments(&mut self, id: Id) -> Option<&Index> {
        let shard = self.held.get(id.shard());
        shard.records[id.slot()].has_attachments.then_some(&shard.attachments)
    }
}

/// The first attached word that overlaps `begin..end`, and its value.
fn first_attached(attachments: &Index, begin: usize, end: usize) -> Option<(usize, usize)> {
    attachments.above(begin.saturating_sub(WORD)).filter(|word| word.0 < end)
}

/// Joins a transfer to the one before, if it continues that: mappers name an array's elements one by one.
#[inline(always)]
fn push(list: &mut Vec<Transfer>, next: Transfer) {
    match list.last_mut() {
        Some(last) if last.reference == next.reference && last.host + last.size == next.host => last.size += next.size,
        _ => list.push(next),
    }
}

/// Shows `run` the start and size of each part of the range that is not an attached word, and `skipped` each such word.
#[inline(never)]
pub(super) fn for_each_unattached(
    attachments: &Index,
    range: Range<usize>,
    mut run: impl FnMut(usize, usize),
    mut skipped: impl FnMut(usize, usize),
) {
    let Range { start: mut at, end } = range;
    while at < end {
        let word = first_attached(attachments, at, end);
        let stop = word.map_or(end, |word| word.0);
        if stop > at {
            run(at, stop - at);
        }
        let Some((address, value)) = word else { break };
        skipped(address, value);
        at = address + WORD;
    }
}

#[inline(always)]
fn push_around(list: &mut Vec<Transfer>, whole: Transfer, attachments: &Index, skipped: impl FnMut(usize, usize)) {
    let run = |host, size| push(list, Transfer { host, device: whole.device + (host - whole.host), size, ..whole });
    for_each_unattached(attachments, whole.host..whole.host + whole.size, run, skipped);
}

impl Plan {
    /// The part of the item that is in its mapping. A strided item moves by `move_rows` alone.
    #[inline(always)]
    fn transfer_for(&mut self, item: &Item, index: usize) -> Option<(Transfer, Id)> {
        let reference = &self.references[item.reference as usize];
        let (host, end) = (item.begin.max(reference.begin), item.end().min(reference.end));
        if host >= end || item.kind.intersects(MapType::ATTACH | MapType::STRIDED) {
            return None;
        }
        self.bytes = self.bytes.saturating_add(end - host);
        let device = host.wrapping_add(reference.shift);
        Some((Transfer { host, device, size: end - host, item: index as u32, reference: item.reference }, reference.id))
    }

    #[inline(always)]
    pub(super) fn upload_whole(&mut self, item: &Item, index: usize) {
        if let Some((transfer, _)) = self.transfer_for(item, index) {
            push(&mut self.uploads, transfer);
        }
    }

    pub(super) fn upload(&mut self, view: &mut View<'_>, item: &Item, index: usize) {
        let Some((transfer, id)) = self.transfer_for(item, index) else { return };
        match view.attachments(id) {
            None => push(&mut self.uploads, transfer),
            // Writing a word's own value again changes nothing, and lets the pieces travel as one.
            Some(attachments) => push_around(&mut self.uploads, transfer, attachments, |address, value| {
                let device = address.wrapping_add(transfer.device.wrapping_sub(transfer.host));
                self.patches.push(Patch { device, value, item: transfer.item, reference: transfer.reference });
            }),
        }
    }

    #[inline(always)]
    pub(super) fn download(&mut self, view: &mut View<'_>, item: &Item, index: usize) {
        let Some((transfer, id)) = self.transfer_for(item, index) else { return };
        match view.attachments(id) {
            None => push(&mut self.downloads, transfer),
            Some(attachments) => push_around(&mut self.downloads, transfer, attachments, |_, _| {}),
        }
    }

    /// Plans `target update`, and pins what it moves. After an error the caller must `finish`.
    pub fn update(&mut self, view: &mut View<'_>, clauses: &mut Clauses, rules: Rules) -> Result<(), Stop> {
        let mut all_rows = clauses.rows.iter();
        for (index, item) in clauses.items.iter_mut().enumerate() {
            item.reference = 0;
            if item.kind.intersects(MapType::UNMAPPED) {
                continue;
            }
            match item.kind.contains(MapType::STRIDED).then(|| all_rows.next()).flatten() {
                Some(&rows) => self.update_rows(view, item, index, rows, rules)?,
                None => self.update_range(view, item, index, rules)?,
            }
        }
        if rules.unified_memory {
            self.spare_host_storage();
        }
        Ok(())
    }

    fn update_range(&mut self, view: &mut View<'_>, item: &mut Item, index: usize, rules: Rules) -> Result<(), Stop> {
        let Some(id) = view.find_item(item)? else {
            let must_be_there = item.kind.contains(MapType::PRESENT) && !rules.unified_memory;
            return if must_be_there { Err(not_present(item, true)) } else { Ok(()) };
        };
        item.reference = self.reference(view.try_record(id)?, id, index)?.0;
        if item.kind.contains(MapType::TO) {
            self.upload(view, item, index);
        }
        if item.kind.contains(MapType::FROM) {
            self.download(view, item, index);
        }
        Ok(())
    }

    fn update_rows(
        &mut self,
        view: &mut View<'_>,
        item: &mut Item,
        index: usize,
        rows: Rows,
        rules: Rules,
    ) -> Result<(), Stop> {
        match view.find(item.begin, item.end())? {
            Found::Absent => self.update_range(view, item, index, rules),
            Found::Within(id) => {
                item.reference = self.reference(view.try_record(id)?, id, index)?.0;
                for direction in [MapType::TO, MapType::FROM] {
                    if item.kind.contains(direction) {
                        self.move_rows(view, item, index, rows, direction);
                    }
                }
                Ok(())
            }
            // The rows may lie in several mappings.
            Found::Partly(_) => rows.of(*item).try_for_each(|mut row| {
                self.update_range(view, &mut row, index, rules)?;
                item.reference = item.reference.max(row.reference);
                Ok(())
            }),
        }
    }

    /// For an entry or an exit: moves the strided items that `moves` picks by their kind and their mapping's role.
    #[inline(never)]
    pub(super) fn move_strided(
        &mut self,
        view: &mut View<'_>,
        clauses: &Clauses,
        direction: MapType,
        moves: fn(Flags, MapType) -> bool,
    ) {
        let strided = clauses.items.iter().enumerate().filter(|(_, item)| item.kind.contains(MapType::STRIDED));
        for ((index, item), &rows) in strided.zip(&clauses.rows) {
            if item.reference != 0
                && item.kind.contains(direction)
                && moves(self.references[item.reference as usize].flags, item.kind)
            {
                self.move_rows(view, item, index, rows, direction);
            }
        }
    }

    #[inline(always)]
    fn move_rows(&mut self, view: &mut View<'_>, item: &Item, index: usize, rows: Rows, direction: MapType) {
        let reference = self.references[item.reference as usize];
        let attached = view.attachments(reference.id).and_then(|all| first_attached(all, item.begin, item.end()));
        if attached.is_some() || item.begin < reference.begin || reference.end < item.end() {
            let move_row = if direction == MapType::TO { Self::upload } else { Self::download };
            return rows.of(*item).for_each(|row| move_row(self, view, &row, index));
        }
        let device = item.begin.wrapping_add(reference.shift);
        let span =
            Transfer { host: item.begin, device, size: item.size, item: index as u32, reference: item.reference };
        let list = if direction == MapType::TO { &mut self.strided_uploads } else { &mut self.strided_downloads };
        list.push(StridedTransfer(span, rows));
        self.bytes = self.bytes.saturating_add(rows.count * rows.width);
    }
}

impl Rows {
    /// Each row of a strided item, as an item of its own.
    fn of(self, item: Item) -> impl Iterator<Item = Item> {
        let (size, kind) = (self.width, item.kind - MapType::STRIDED);
        (0..self.count).map(move |number| Item { begin: item.begin + number * self.pitch, size, kind, ..item })
    }
}
