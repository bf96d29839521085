//! The start of a launch or of a data region.

use super::{Attachment, Items, List, Memory, Notes, Part, Quick, spend};
use crate::{
    host_memory,
    mapping::{
        attach::WORD,
        item::{Item, MapType},
        table::{Fence, INFINITE, Id, Mapping, Origin, Storage, holds, shard_of},
    },
};

/// A mapping, as the construct has found or made it.
#[derive(Clone, Copy)]
struct Claim {
    id: Id,
    begin: usize,
    end: usize,
    shift: usize,
    is_new: bool,
}

impl Claim {
    const NOTHING: Self = Self { id: Id::NONE, begin: 0, end: 0, shift: 0, is_new: false };

    #[inline(always)]
    fn holds(&self, begin: usize, size: usize) -> bool {
        holds(self.begin..self.end, begin, size)
    }
}

/// An item that waits until every range is mapped: an `ATTACH`, or a pointer to nothing that is mapped so far.
struct Late {
    item: u8,
    /// Its place among the arguments, if it is one.
    argument: u8,
}

impl Notes {
    #[inline(always)]
    fn count(&mut self, mapping: &mut Mapping, id: Id) {
        mapping.pins += 1;
        mapping.dynamic_count = mapping.dynamic_count.saturating_add(1);
        self.counted.push(id);
    }

    /// `None` if another construct has the mapping's fence.
    #[inline(always)]
    fn look_at(&self, mapping: &Mapping, id: Id) -> Option<Claim> {
        // What is fenced or new is also pinned.
        let is_new = mapping.pins != 0 && (mapping.fence == Fence::Open).then(|| self.created.contains(&id))?;
        Some(Claim { id, begin: mapping.begin, end: mapping.end, shift: mapping.shift(), is_new })
    }
}

impl<I: Items, M: Memory> Quick<'_, I, M> {
    /// `enter data`, and the start of `target data`.
    #[inline(always)]
    pub fn enter_data(&mut self) -> Option<()> {
        self.notes.arguments.clear();
        self.enter_from::<false>(0)?;
        // One count stays for each mapping, however many items fell in it.
        let Notes { counted, created, .. } = &mut *self.notes;
        for (place, &id) in counted.iter().enumerate() {
            let mapping = self.view.record(id);
            mapping.pins -= 1;
            if counted[..place].contains(&id) && mapping.dynamic_count != INFINITE {
                mapping.dynamic_count -= 1;
            }
        }
        created.iter().for_each(|&id| self.view.record(id).pins -= 1);
        counted.clear();
        created.clear();
        Some(())
    }

    /// Takes the first items, while they are literals or ranges that are where they were last time. Gives their number.
    #[inline(always)]
    pub(super) fn enter_familiar(&mut self) -> usize {
        let count = self.items.count();
        for index in 0..count {
            let Some(item) = self.items.bare(index) else { return index };
            let mut argument = item.base;
            if !item.kind.contains(MapType::LITERAL) {
                match self.notes.hints.recall(&mut self.view, item.begin, item.size) {
                    Some((id, mapping)) if mapping.pins == 0 => {
                        argument = mapping.translate(argument);
                        self.notes.count(mapping, id);
                    }
                    _ => return index,
                }
            }
            if item.kind.contains(MapType::ARGUMENT) {
                self.notes.arguments.push(argument as u64);
            }
        }
        count
    }

    /// Takes the items from `first` on. If it declines, it also takes back what `enter_familiar` did.
    #[inline(always)]
    pub(super) fn enter_from<const IS_LAUNCH: bool>(&mut self, first: usize) -> Option<()> {
        if self.claim_from::<IS_LAUNCH>(first).is_none() {
            self.undo_entry();
            return None;
        }
        self.upload_parts();
        for Attachment { holder, pointer, value } in self.notes.attachments.iter().copied() {
            let shard = self.view.held.get(holder.shard());
            if shard.attach(holder, pointer, value) {
                self.memory.write_word(shard.records[holder.slot()].translate(pointer), value);
            }
        }
        self.notes.attachments.clear();
        Some(())
    }

    /// Counts and creates mappings. It fills the new ones, and only notes what is to change in the others.
    #[inline(always)]
    fn claim_from<const IS_LAUNCH: bool>(&mut self, first: usize) -> Option<()> {
        let (mut room, mut late) = (self.memory.room(), List::new());
        let mut parent = match self.notes.counted.last() {
            Some(&id) => self.notes.look_at(self.view.record(id), id)?,
            None => Claim::NOTHING,
        };
        for index in first..self.items.count() {
            let item = self.items.get(index)?;
            let mut argument = item.base;
            let as_late = Late { item: index as u8, argument: self.notes.arguments.len() as u8 };
            if item.kind.intersects(MapType::LITERAL | MapType::ATTACH | MapType::PRIVATE) {
                if item.kind.contains(MapType::ATTACH) {
                    late.push(as_late);
                } else if !item.kind.contains(MapType::LITERAL) {
                    argument = self.copy_privately(&{ item }, &mut room).filter(|_| IS_LAUNCH)?;
                }
            } else if let Some(claim) = self.claim(&item, index, &mut parent, &mut room)? {
                argument = argument.wrapping_add(claim.shift);
                self.move_item::<IS_LAUNCH>(&item, &claim, &mut room)?;
                if item.kind.contains(MapType::POINTEE) {
                    self.attach_pointee(item.pointer, item.kind, argument, parent, &mut room)?;
                }
            } else {
                late.push(as_late);
            }
            if IS_LAUNCH && item.kind.contains(MapType::ARGUMENT) {
                self.notes.arguments.push(argument as u64);
            }
        }
        if late.is_empty() { Some(()) } else { self.claim_late(&late, room) }
    }

    /// `Some(None)` for a pointer that leads into no mapping.
    #[inline(always)]
    fn claim(&mut self, item: &Item, index: usize, parent: &mut Claim, room: &mut usize) -> Option<Option<Claim>> {
        if item.kind & (MapType::MEMBER | MapType::POINTEE) == MapType::MEMBER {
            return parent.holds(item.begin, item.size).then_some(Some(*parent));
        }
        host_memory::prefetch(item.begin, item.size);
        let claim = match self.notes.hints.find(&mut self.view, item.begin, item.size)? {
            Some(id) => self.count(id)?,
            None if item.size == 0 => return (!item.kind.contains(MapType::POINTEE)).then_some(None),
            None if item.kind.contains(MapType::PRESENT) || *room == 0 => return None,
            None => self.create(&Item { name: self.items.name(index), ..*item })?,
        };
        if !item.kind.contains(MapType::POINTEE) {
            *parent = claim;
        }
        Some(Some(claim))
    }

    #[inline(always)]
    fn count(&mut self, id: Id) -> Option<Claim> {
        let mapping = self.view.try_record(id).ok()?;
        let claim = self.notes.look_at(mapping, id)?;
        if !claim.is_new {
            self.notes.count(mapping, id);
        }
        Some(claim)
    }

    /// The item has just been found absent.
    #[inline(always)]
    fn create(&mut self, item: &Item) -> Option<Claim> {
        let &Item { begin, base, name, .. } = item;
        let (end, home) = (item.end(), shard_of(begin));
        let shard = self.view.held.get(home);
        let (device, block) = shard.unpark(begin, end, base).or_else(|| self.memory.store(&{ *item }))?;
        let mapping =
            Mapping { begin, end, base, device, name, dynamic_count: 1, pins: 1, block, ..Mapping::default() };
        let id = shard.insert(home, &mapping);
        self.view.list_elsewhere(id, &mapping);
        self.notes.hints.note(begin, id);
        self.notes.created.push(id);
        Some(Claim { id, begin, end, shift: mapping.shift(), is_new: true })
    }

    /// Fills the item's part of a new mapping, and notes the other copies that it needs.
    #[inline(always)]
    fn move_item<const IS_LAUNCH: bool>(&mut self, item: &Item, claim: &Claim, room: &mut usize) -> Option<()> {
        let &Item { begin, size, kind, .. } = item;
        let is_moved = (claim.is_new || kind.contains(MapType::ALWAYS)) && kind.intersects(MapType::TO | MapType::FROM);
        if is_moved && size != 0 {
            spend(room, size)?;
            if kind.contains(MapType::TO) && claim.is_new {
                self.memory.upload(begin, begin.wrapping_add(claim.shift), size);
            } else if kind.contains(MapType::TO) {
                self.notes.uploads.push(Part { id: claim.id, begin, size });
            }
            if IS_LAUNCH && kind.contains(MapType::FROM) {
                self.notes.downloads.push(Part { id: claim.id, begin, size });
            }
        }
        Some(())
    }

    /// Gives what the kernel sees in place of the item's base.
    #[inline(never)]
    fn copy_privately(&mut self, item: &Item, room: &mut usize) -> Option<usize> {
        spend(room, Some(item.size).filter(|&size| size != 0)?)?;
        let (device, block) = self.memory.store(item)?;
        self.notes.private.push((item.begin, Storage { device, size: item.size, block }));
        if item.kind.contains(MapType::TO) {
            self.memory.upload(item.begin, device, item.size);
        }
        Some(item.base.wrapping_sub(item.begin).wrapping_add(device))
    }

    /// The pointer must lie in its parent, or in what the program itself has mapped.
    #[inline(never)]
    fn attach_pointee(
        &mut self,
        pointer: usize,
        kind: MapType,
        value: usize,
        parent: Claim,
        room: &mut usize,
    ) -> Option<()> {
        let holder = match kind.contains(MapType::MEMBER) {
            true => parent.holds(pointer, WORD).then_some(parent.id)?,
            false => self.notes.hints.find(&mut self.view, pointer, WORD)??,
        };
        let shard = self.view.held.try_get(holder.shard()).ok()?;
        let mapping = &shard.records[holder.slot()];
        if mapping.fence != Fence::Open || mapping.origin == Origin::BasePointer {
            return None;
        }
        // A pointer that leads there already needs no room, so this serves any device.
        let is_settled = self.notes.attachments.is_empty() && mapping.has_attachments;
        if !(is_settled && shard.attachments.get(pointer) == Some(value)) {
            spend(room, WORD)?;
            self.notes.attachments.push(Attachment { holder, pointer, value });
        }
        Some(())
    }

    #[inline(never)]
    fn claim_late(&mut self, late: &[Late], mut room: usize) -> Option<()> {
        for late in late {
            let item = self.items.get(late.item.into())?;
            if item.kind.contains(MapType::ATTACH) {
                if !self.notes.created.is_empty() {
                    self.attach_if_new(&item, &mut room)?;
                }
            } else if let Some(id) = self.view.find_pointee(item.begin).ok()? {
                let argument = item.base.wrapping_add(self.count(id)?.shift);
                if item.kind.contains(MapType::ARGUMENT)
                    && let Some(place) = self.notes.arguments.get_mut(usize::from(late.argument))
                {
                    *place = argument as u64;
                }
            } else if item.kind.contains(MapType::PRESENT) {
                return None;
            }
        }
        Some(())
    }

    /// An `ATTACH` item acts only if both sides are mapped, and the construct has created one of them.
    #[inline(always)]
    fn attach_if_new(&mut self, item: &Item, room: &mut usize) -> Option<()> {
        let Some(holder) = self.notes.hints.find(&mut self.view, item.pointer, WORD)? else { return Some(()) };
        let is_new_holder = self.notes.look_at(self.view.try_record(holder).ok()?, holder)?.is_new;
        let pointee = self.notes.hints.find(&mut self.view, item.begin, 0)??;
        let pointee = self.notes.look_at(self.view.try_record(pointee).ok()?, pointee)?;
        if is_new_holder || pointee.is_new {
            spend(room, WORD)?;
            let value = item.base.wrapping_add(pointee.shift);
            self.notes.attachments.push(Attachment { holder, pointer: item.pointer, value });
        }
        Some(())
    }

    /// The shards of all that was counted or created are still held.
    #[cold]
    #[inline(never)]
    fn undo_entry(&mut self) {
        for id in self.notes.counted.take() {
            let mapping = self.view.record(id);
            mapping.pins -= 1;
            mapping.dynamic_count -= u32::from(mapping.dynamic_count != INFINITE);
        }
        self.notes.created.take().into_iter().for_each(|id| self.remove(id, false));
        self.free_private();
        self.notes.uploads.clear();
        self.notes.downloads.clear();
        self.notes.attachments.clear();
        self.unlock_and_free();
    }
}
