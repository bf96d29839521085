//! The start of a launch or of a data region. New mappings are filled at once; what is to change in others is noted,
//! and done when nothing can decline any more.

use super::{Items, Memory, Notes, Part, Quick};
use crate::{
    base::{host_memory, source::Name},
    map::{
        item::{Item, MapType},
        record::{Fence, INFINITE, Id, Mapping, Storage},
    },
};

/// A mapping, as the construct has found or made it.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub id: Id,
    pub shift: usize,
    pub is_new: bool,
}

impl Claim {
    /// `present` asks about the time before the construct.
    #[inline(always)]
    pub fn allowing(self, kind: MapType) -> Option<Self> {
        (!self.is_new || !kind.contains(MapType::PRESENT)).then_some(self)
    }
}

#[inline(always)]
fn may_create(item: &Item, room: usize) -> Option<()> {
    (room != 0 && !item.kind.contains(MapType::PRESENT)).then_some(())
}

impl Notes {
    #[inline(always)]
    fn count(&mut self, mapping: &mut Mapping, id: Id) {
        mapping.pins += 1;
        mapping.dynamic_count = mapping.dynamic_count.saturating_add(1);
        self.counted.push(id);
    }

    #[inline(always)]
    fn wake(&mut self, mapping: &mut Mapping, id: Id, name: Name) -> Claim {
        (mapping.fence, mapping.name) = (Fence::Open, name);
        self.created.push(id);
        Claim { id, shift: mapping.shift(), is_new: true }
    }

    /// `None` if another construct has the mapping's fence.
    #[inline(always)]
    pub(super) fn look_at(&self, mapping: &Mapping, id: Id) -> Option<Claim> {
        // What is fenced or new is also pinned.
        let is_new = mapping.pins != 0 && (mapping.fence == Fence::Open).then(|| self.has_created(id))?;
        Some(Claim { id, shift: mapping.shift(), is_new })
    }

    #[inline(always)]
    fn has_created(&self, id: Id) -> bool {
        self.created.iter().rev().any(|&created| created == id)
    }
}

impl<I: Items, M: Memory> Quick<'_, I, M> {
    /// `enter data`, and the start of `target data`.
    #[inline(always)]
    pub fn enter_data(&mut self) -> Option<()> {
        self.enter::<false>()?;
        // One count stays for each mapping, however many items fell in it.
        let Notes { counted, created, .. } = &mut *self.notes;
        while let Some(id) = counted.pop() {
            let mapping = self.view.record(id);
            mapping.pins -= 1;
            if counted.contains(&id) && mapping.dynamic_count != INFINITE {
                mapping.dynamic_count -= 1;
            }
        }
        while let Some(id) = created.pop() {
            self.view.record(id).pins -= 1;
        }
        Some(())
    }

    #[inline(always)]
    pub(super) fn enter<const IS_LAUNCH: bool>(&mut self) -> Option<()> {
        let items = self.items;
        for index in 0..items.count() {
            let Some(argument) = self.claim::<IS_LAUNCH>(items, index) else { return self.undo_entry() };
            if IS_LAUNCH && items.kind(index).contains(MapType::ARGUMENT) {
                self.notes.arguments.push(argument as u64);
            }
        }
        if self.has_late_work && self.finish_entry().is_none() { self.undo_entry() } else { Some(()) }
    }

    /// Gives what a kernel sees in place of the item's base.
    #[inline(always)]
    fn claim<const IS_LAUNCH: bool>(&mut self, items: I, index: usize) -> Option<usize> {
        let Some(item) = items.bare(index) else { return self.claim_unusual::<IS_LAUNCH>(index) };
        if item.kind.intersects(MapType::LITERAL | MapType::ATTACH) {
            self.has_late_work |= item.kind.contains(MapType::ATTACH);
            return Some(item.base);
        }
        let claim = match self.notes.hints.recall(&mut self.view, item.begin, item.size) {
            Some((id, mapping)) if mapping.pins == 0 && (IS_LAUNCH || item.size != 0) => {
                self.notes.count(mapping, id);
                self.parent = id;
                return Some(mapping.translate(item.base));
            }
            Some((id, mapping)) if mapping.rests_as(&item) && !mapping.reaches_out() => {
                may_create(&item, self.room)?;
                self.notes.wake(mapping, id, items.name(index))
            }
            _ => return self.claim_range::<IS_LAUNCH>(index),
        };
        self.parent = claim.id;
        self.move_item::<IS_LAUNCH>(&item, claim)
    }

    #[inline(always)]
    fn claim_unusual<const IS_LAUNCH: bool>(&mut self, index: usize) -> Option<usize> {
        if self.items.kind(index) & (MapType::MEMBER | MapType::POINTEE) == MapType::MEMBER {
            self.claim_member::<IS_LAUNCH>(index)
        } else {
            self.claim_range::<IS_LAUNCH>(index)
        }
    }

    /// A member must lie in the mapping of the last item that was none.
    #[inline(never)]
    fn claim_member<const IS_LAUNCH: bool>(&mut self, index: usize) -> Option<usize> {
        let item = self.items.get(index).filter(|item| {
            !item.kind.intersects(MapType::LITERAL | MapType::PRIVATE) && (IS_LAUNCH || item.size != 0)
        })?;
        let parent = Some(self.parent).filter(|&id| id != Id::NONE)?;
        let mapping = self.view.try_record(parent).ok().filter(|mapping| mapping.holds(item.begin, item.size))?;
        let claim = self.notes.look_at(mapping, parent)?.allowing(item.kind)?;
        self.move_item::<IS_LAUNCH>(&item, claim)
    }

    #[inline(never)]
    fn claim_range<const IS_LAUNCH: bool>(&mut self, index: usize) -> Option<usize> {
        let item = self.items.get(index)?;
        let Item { base, begin, size, kind, .. } = item;
        if kind.intersects(MapType::LITERAL | MapType::PRIVATE) {
            let is_private = IS_LAUNCH && !kind.contains(MapType::LITERAL);
            return is_private.then(|| self.copy_privately(index)).flatten();
        }
        host_memory::prefetch(begin, size);
        let found = match self.notes.hints.recall(&mut self.view, begin, size) {
            Some((id, mapping)) if !mapping.is_resting() || mapping.rests_as(&item) => Some(id),
            _ => {
                let wanted = Item { base, begin, size, ..Item::default() };
                self.notes.hints.search(&mut self.view, begin, size, move |mapping| mapping.rests_as(&wanted))?
            }
        };
        let claim = match found {
            Some(id) if self.view.try_record(id).ok()?.is_resting() => {
                may_create(&item, self.room)?;
                let mapping = self.view.record(id);
                let claim = self.notes.wake(mapping, id, self.items.name(index));
                if mapping.reaches_out() {
                    self.view.note_reach(id);
                }
                claim
            }
            // The end of a data region must know whether its start has counted an empty section.
            _ if !IS_LAUNCH && size == 0 => return None,
            Some(id) => self.count(id)?.allowing(kind)?,
            None if size != 0 => self.create(index)?,
            None if kind.contains(MapType::POINTEE) => return None,
            None => {
                self.notes.loose_pointers.push((index, self.notes.arguments.len()));
                self.has_late_work = true;
                return Some(base);
            }
        };
        let argument = self.move_item::<IS_LAUNCH>(&item, claim)?;
        if kind.contains(MapType::POINTEE) {
            self.note_pointee(item.pointer, kind, argument)?;
        } else {
            self.parent = claim.id;
        }
        Some(argument)
    }

    #[inline(always)]
    pub(super) fn count(&mut self, id: Id) -> Option<Claim> {
        let mapping = self.view.try_record(id).ok()?;
        let claim = self.notes.look_at(mapping, id)?;
        if !claim.is_new {
            self.notes.count(mapping, id);
        }
        Some(claim)
    }

    /// The item has just been found absent.
    #[inline(never)]
    fn create(&mut self, index: usize) -> Option<Claim> {
        let item = self.items.get(index)?;
        may_create(&item, self.room)?;
        let (Item { begin, base, .. }, end, name) = (item, item.end(), self.items.name(index));
        let (device, block) = self.memory.store(&item)?;
        let mapping =
            Mapping { begin, end, base, device, name, dynamic_count: 1, pins: 1, block, ..Mapping::default() };
        let id = self.view.insert(mapping);
        self.notes.hints.note(begin, id);
        self.notes.created.push(id);
        Some(Claim { id, shift: mapping.shift(), is_new: true })
    }

    /// Makes or notes the item's copies, and gives what a kernel sees in place of its base.
    #[inline(always)]
    fn move_item<const IS_LAUNCH: bool>(&mut self, item: &Item, claim: Claim) -> Option<usize> {
        let &Item { begin, size, kind, .. } = item;
        let is_moved = (claim.is_new || kind.contains(MapType::ALWAYS)) && kind.intersects(MapType::TO | MapType::FROM);
        if is_moved && size != 0 {
            self.spend(size)?;
            let part = Part { id: claim.id, host: begin, device: begin.wrapping_add(claim.shift), size };
            if IS_LAUNCH && kind.contains(MapType::FROM) {
                self.notes.downloads.push(part);
                self.copies_shared |= !claim.is_new;
            }
            if kind.contains(MapType::TO) && claim.is_new {
                self.memory.upload(begin, part.device, size);
            } else if kind.contains(MapType::TO) {
                self.notes.uploads.push(part);
                self.has_late_work = true;
            }
        }
        Some(item.base.wrapping_add(claim.shift))
    }

    #[inline(never)]
    fn copy_privately(&mut self, index: usize) -> Option<usize> {
        let item = self.items.get(index).filter(|item| item.size != 0)?;
        self.spend(item.size)?;
        let (device, block) = self.memory.store(&item)?;
        self.notes.private.push((item.begin, Storage { device, size: item.size, block }));
        if item.kind.contains(MapType::TO) {
            self.memory.upload(item.begin, device, item.size);
        }
        Some(item.base.wrapping_sub(item.begin).wrapping_add(device))
    }

    /// The shards of all that was counted or created are still held.
    #[cold]
    #[inline(never)]
    fn undo_entry(&mut self) -> Option<()> {
        while let Some(id) = self.notes.counted.pop() {
            let mapping = self.view.record(id);
            mapping.pins -= 1;
            mapping.dynamic_count -= u32::from(mapping.dynamic_count != INFINITE);
        }
        self.notes.uploads.clear();
        self.notes.downloads.clear();
        self.notes.attachments.clear();
        self.notes.loose_pointers.clear();
        self.retire_created();
        None
    }
}
