//! What waits until every range of a construct is mapped: pointers, and copies into mappings that others can see.

use super::{Attachment, Items, Memory, Quick};
use crate::map::{
    attach::WORD,
    item::{Item, MapType},
    record::{Fence, Id, Origin},
};

impl<I: Items, M: Memory> Quick<'_, I, M> {
    /// Notes the attachment of a pointee. The pointer must lie in its parent, or in what the program itself has mapped.
    #[inline(never)]
    pub(super) fn note_pointee(&mut self, pointer: usize, kind: MapType, value: usize) -> Option<()> {
        // Two parts of one pointee must share a mapping, which takes the decoder.
        if self.notes.attachments.iter().any(|noted| noted.pointer == pointer && noted.value != value) {
            return None;
        }
        let holder = match kind.contains(MapType::MEMBER) {
            true => Some(self.parent).filter(|&id| id != Id::NONE)?,
            false => self.notes.hints.find(&mut self.view, pointer, WORD)??,
        };
        let shard = self.view.held.try_get(holder.shard()).ok()?;
        let mapping = &shard.records[holder.slot()];
        if !mapping.holds(pointer, WORD) || mapping.fence != Fence::Open || mapping.origin == Origin::BasePointer {
            return None;
        }
        // A pointer that leads there already needs no room, so this serves any device.
        let is_settled = self.notes.attachments.is_empty() && mapping.has_attachments;
        if !(is_settled && shard.attachments.get(pointer) == Some(value)) {
            self.spend(WORD)?;
            self.notes.attachments.push(Attachment { holder, pointer, value });
            self.has_late_work = true;
        }
        Some(())
    }

    #[inline(always)]
    pub(super) fn finish_entry(&mut self) -> Option<()> {
        let notes = &self.notes;
        // Most often there were only `ATTACH` items, which act when something is new.
        let noted = notes.created.len() | notes.loose_pointers.len() | notes.uploads.len() | notes.attachments.len();
        if noted == 0 { Some(()) } else { self.settle_pointers() }
    }

    #[inline(never)]
    fn settle_pointers(&mut self) -> Option<()> {
        while let Some((index, argument)) = self.notes.loose_pointers.pop() {
            self.follow(index, argument)?;
        }
        if !self.notes.created.is_empty() {
            let items = self.items;
            for index in (0..items.count()).filter(|&index| items.kind(index).contains(MapType::ATTACH)) {
                self.attach_if_new(&items.get(index)?)?;
            }
        }
        self.upload_parts();
        for &Attachment { holder, pointer, value } in &self.notes.attachments {
            let shard = self.view.held.get(holder.shard());
            if shard.attach(holder, pointer, value) {
                self.memory.write_word(shard.records[holder.slot()].translate(pointer), value);
            }
        }
        self.notes.attachments.clear();
        Some(())
    }

    /// A pointer that was in no mapping may be in a later item's, or a mapping may reach out to it.
    #[inline(never)]
    fn follow(&mut self, index: usize, argument: usize) -> Option<()> {
        let item = self.items.get(index)?;
        let Some(id) = self.view.find_pointee(item.begin).ok()? else {
            return (!item.kind.contains(MapType::PRESENT)).then_some(());
        };
        let shift = self.count(id)?.allowing(item.kind)?.shift;
        if let Some(place) = self.notes.arguments.get_mut(argument).filter(|_| item.kind.contains(MapType::ARGUMENT)) {
            *place = item.base.wrapping_add(shift) as u64;
        }
        Some(())
    }

    /// An `ATTACH` item acts only if both sides are mapped, and the construct has created one of them.
    #[inline(always)]
    fn attach_if_new(&mut self, item: &Item) -> Option<()> {
        let Some(holder) = self.notes.hints.find(&mut self.view, item.pointer, WORD)? else { return Some(()) };
        let is_new_holder = self.notes.look_at(self.view.try_record(holder).ok()?, holder)?.is_new;
        let pointee = self.notes.hints.find(&mut self.view, item.begin, 0)??;
        let pointee = self.notes.look_at(self.view.try_record(pointee).ok()?, pointee)?;
        if is_new_holder || pointee.is_new {
            self.spend(WORD)?;
            let value = item.base.wrapping_add(pointee.shift);
            self.notes.attachments.push(Attachment { holder, pointer: item.pointer, value });
        }
        Some(())
    }
}
