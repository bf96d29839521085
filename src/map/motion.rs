//! The bytes that move for an item, and `target update`, which only moves bytes.

use super::{
    item::{Item, Items, MapType, Rows, WORD},
    mapping::{Id, State},
    plan::{Flags, Reference, StridedTransfer, Transfer},
    planner::{Direction, Memory, Planner, Stop},
    table::Found,
};
use crate::base::{host_memory, shards::Busy};
use std::ops::Range;

impl<I: Items, M: Memory> Planner<'_, I, M> {
    /// The mapping that an exit or an update acts on, and `RECENT` if a hint has led to it. An explicit item that is
    /// only partly mapped has none.
    #[inline(always)]
    pub(super) fn find_item(&mut self, item: &Item) -> Result<Option<(Id, Flags)>, Busy> {
        host_memory::prefetch(item.begin, item.size);
        let found = match self.plan.hints.recall(&mut self.view, item.begin, item.size) {
            Some((id, mapping)) if mapping.state != State::Cached => return Ok(Some((id, Flags::RECENT))),
            _ if item.size == 0 => self.find_pointee(item.begin)?,
            _ => match self.plan.hints.search(&mut self.view, item.begin, item.size, |_| false)? {
                Found::Within(id) => Some(id),
                Found::Partly(id) if item.kind.contains(MapType::IMPLICIT) => Some(id),
                Found::Partly(_) | Found::Absent => None,
            },
        };
        Ok(found.map(|id| (id, Flags::empty())))
    }

    /// Copies the item but for attached pointers. It has a mapping.
    #[inline(always)]
    fn copy_item(&mut self, direction: Direction, item: &Item, index: usize) {
        let reference = self.plan.references[item.reference as usize];
        let has_none = reference.flags.contains(Flags::CACHED)
            || reference.flags.contains(Flags::UNSEEN) && self.plan.links.is_empty();
        match !has_none && self.view.record(reference.id).has_attachments {
            true => self.copy_round_attachments(direction, item.range(), item.reference, index),
            false => self.copy(direction, item.range(), index, item.reference, &reference),
        }
    }

    #[inline(never)]
    fn copy_round_attachments(&mut self, direction: Direction, range: Range<usize>, number: u32, index: usize) {
        let reference = self.plan.references[number as usize];
        let (mut at, end) = (range.start.max(reference.begin), range.end.min(reference.end));
        while at < end {
            let word = self.first_attached(number, at..end);
            let size = word.map_or(end, |word| word.0).saturating_sub(at);
            self.copy(direction, at..at + size, index, number, &reference);
            let Some((address, value)) = word else { break };
            // Writing the word's own value again changes nothing, and lets recorded pieces travel as one.
            if direction == Direction::ToDevice && self.direct_bytes == 0 {
                self.write_word(address, value, index as u32, number);
            }
            at = address + WORD;
        }
    }

    /// The first attached word of the reference's mapping that overlaps the range, and its value.
    fn first_attached(&mut self, reference: u32, range: Range<usize>) -> Option<(usize, usize)> {
        let id = self.plan.references[reference as usize].id;
        let shard = self.view.held.get(id.shard());
        let attachments = shard.records[id.slot()].has_attachments.then_some(&shard.attachments)?;
        attachments.above(range.start.saturating_sub(WORD)).filter(|word| word.0 < range.end)
    }

    #[inline(always)]
    fn is_moved(&self, item: &Item, direction: Direction, moves: impl Fn(&Reference, &Item) -> bool) -> bool {
        item.kind.contains(direction.map_type())
            && item.reference != 0
            && moves(&self.plan.references[item.reference as usize], item)
    }

    /// Copies the contiguous items that have the direction, and that `moves` picks.
    #[inline(always)]
    pub(super) fn copy_items(&mut self, direction: Direction, moves: impl Fn(&Reference, &Item) -> bool) {
        for index in 0.. {
            let Some(kind) = self.items.try_kind(index) else { break };
            if kind & (direction.map_type() | MapType::UNMAPPED | MapType::STRIDED) == direction.map_type() {
                let item = self.items.get_range(index);
                if self.is_moved(&item, direction, &moves) {
                    self.copy_item(direction, &item, index);
                }
            }
        }
    }

    /// The same for the strided items.
    #[inline(never)]
    pub(super) fn copy_strided_items(&mut self, direction: Direction, moves: impl Fn(&Reference, &Item) -> bool) {
        let mut turn = 0;
        for index in 0..self.items.count() {
            let item = self.items.get(index);
            turn += usize::from(item.kind.contains(MapType::STRIDED));
            if item.kind.contains(MapType::STRIDED) && self.is_moved(&item, direction, &moves) {
                self.copy_rows(direction, &item, index, self.items.rows()[turn - 1]);
            }
        }
    }

    fn copy_rows(&mut self, direction: Direction, item: &Item, index: usize, rows: Rows) {
        let Reference { begin, end, shift, .. } = self.plan.references[item.reference as usize];
        if item.begin < begin || end < item.end() || self.first_attached(item.reference, item.range()).is_some() {
            return rows.of(*item).for_each(|row| self.copy_item(direction, &row, index));
        }
        if self.will_transfer(item.reference, rows.count * rows.width) {
            let (host, size, reference) = (item.begin, item.size, item.reference);
            let span = Transfer { host, device: host.wrapping_add(shift), size, item: index as u32, reference };
            match direction {
                Direction::ToDevice => self.plan.strided_uploads.push(StridedTransfer(span, rows)),
                Direction::ToHost => self.plan.strided_downloads.push(StridedTransfer(span, rows)),
            }
        }
    }

    /// Finds and pins what `target update` moves, so that an error comes before any copy. After an error the caller
    /// must `unpin_all`.
    #[inline(always)]
    pub fn locate_for_update(&mut self) -> Result<(), Stop> {
        let mut turn = 0;
        for index in 0.. {
            let Some(kind) = self.items.try_kind(index) else { break };
            let item = self.items.get_range(index);
            turn += usize::from(kind.contains(MapType::STRIDED));
            let reference = if kind.intersects(MapType::UNMAPPED) {
                0
            } else if item.kind.contains(MapType::STRIDED)
                && matches!(self.find(item.begin, item.size)?, Found::Partly(_))
            {
                self.locate_rows(&item, index, self.items.rows()[turn - 1])?
            } else {
                self.locate_range(&item, index)?
            };
            self.items.set_reference(index, reference);
        }
        Ok(())
    }

    #[inline(always)]
    fn locate_range(&mut self, item: &Item, index: usize) -> Result<u32, Stop> {
        match self.find_item(item)? {
            Some((id, _)) => self.pin(id, index),
            None => self.rules.allow_absent(&Item { name: self.items.name(index), ..*item }, true).map(|()| 0),
        }
    }

    /// For rows that may lie in several mappings. Their transfers are recorded here.
    #[cold]
    fn locate_rows(&mut self, item: &Item, index: usize, rows: Rows) -> Result<u32, Stop> {
        let mut last = 0;
        self.direct_bytes = 0;
        for mut row in rows.of(*item) {
            row.reference = self.locate_range(&row, index)?;
            last = last.max(row.reference);
            for direction in [Direction::ToDevice, Direction::ToHost] {
                if self.is_moved(&row, direction, |_, _| true) {
                    self.copy_item(direction, &row, index);
                }
            }
        }
        Ok(last)
    }

    /// Makes or records an update's copies in one direction.
    #[inline(always)]
    pub fn update(&mut self, direction: Direction) {
        if self.items.kinds().contains(direction.map_type()) {
            self.copy_items(direction, |_, _| true);
            if !self.items.rows().is_empty() {
                // `locate_rows` has dealt with the others.
                self.copy_strided_items(direction, |it, item| it.begin <= item.begin && item.end() <= it.end);
            }
        }
    }
}

impl Rows {
    /// Each row of a strided item, as an item of its own.
    fn of(self, item: Item) -> impl Iterator<Item = Item> {
        let (size, kind) = (self.width, item.kind - MapType::STRIDED);
        (0..self.count).map(move |number| Item { begin: item.begin + number * self.pitch, size, kind, ..item })
    }
}
