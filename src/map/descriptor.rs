//! Fortran descriptors on the device.
//!
//! A descriptor's bounds belong with its address, so all its words are attached together: no transfer of the record
//! round it changes one of them, on either side. It is attached afresh whenever a construct names it.

use super::{
    item::{Item, Items, MapType, WORD},
    mapping::Origin,
    plan::{Flags, Link},
    planner::{Direction, Memory, Planner, Stop},
    table::Found,
};
use std::ops::Range;

impl<I: Items, M: Memory> Planner<'_, I, M> {
    /// Links the kernel's private copy of a descriptor. Gives the reference that holds its copy in the table, if that is
    /// to be attached too.
    #[inline(never)]
    pub(super) fn link_descriptor(&mut self, item: &Item, index: usize) -> Result<Option<u32>, Stop> {
        let mut holder = item.reference;
        if item.kind.intersects(MapType::PRIVATE | MapType::LOOKUP) {
            let is_private = item.kind.contains(MapType::PRIVATE);
            self.plan.links.extend(is_private.then_some(Link { item: index as u32, holder }));
            let Found::Within(id) = self.find(item.begin, item.size)? else { return Ok(None) };
            // A kernel has its private copy, but the routines that it calls may use the image's.
            if is_private && self.view.try_record(id)?.origin != Origin::Image {
                return Ok(None);
            }
            holder = self.pin(id, index)?;
        }
        if holder == 0 {
            return Ok(None);
        }
        let (id, data) = (self.plan.references[holder as usize].id, self.items.get(index - 1));
        let shard = self.view.held.try_get(id.shard())?;
        let is_data_new = self.plan.references[data.reference as usize].flags.contains(Flags::CREATED);
        // Threads that map their own sections of one array take turns with its descriptor.
        if shard.records[id.slot()].pins > 1
            && shard.attachments.get(item.begin).is_some_and(|old| is_data_new || old != self.plan.translate(&data))
        {
            return Err(Stop::InUse);
        }
        Ok(Some(holder))
    }

    #[inline(never)]
    pub(super) fn attach_descriptor(&mut self, item: &Item, link: Link) {
        let index = link.item as usize;
        let (data, holder) = (self.items.get(index - 1), self.plan.references[link.holder as usize]);
        let is_private = item.kind.contains(MapType::PRIVATE);
        // The item itself has uploaded the host's words into new storage.
        let is_uploaded = item.reference == link.holder && holder.flags.intersects(Flags::NEEDS_STORAGE);
        // The decoder lists no words for a private descriptor, so an image's gets its bounds by a copy.
        if !is_uploaded && (data.reference == 0 || is_private) {
            let shard = self.view.held.get(holder.id.shard());
            let was_attached = shard.detach(item.range());
            // Device code may have allocated or associated a `declare target` variable that the host has not.
            let is_devices = shard.records[holder.id.slot()].origin == Origin::Image && data.base == 0;
            if was_attached || !is_devices || data.reference != 0 {
                self.copy(Direction::ToDevice, item.range(), index, link.holder, &holder);
            }
        }
        if data.reference != 0 {
            self.set_word(link, item.begin, self.plan.translate(&data), true);
            if !is_private {
                self.attach_bounds(link, item.range(), !is_uploaded);
            }
        }
    }

    /// Attaches the words of a descriptor after its first. Without `must_write` the device has their values already.
    pub(super) fn attach_bounds(&mut self, link: Link, descriptor: Range<usize>, must_write: bool) {
        let holder = self.plan.references[link.holder as usize].id;
        let mut next = self.items.descriptor_words().partition_point(|word| word.0 < descriptor.start + WORD);
        while let Some(&(address, value)) = self.items.descriptor_words().get(next).filter(|it| it.0 < descriptor.end) {
            match must_write {
                true => self.set_word(link, address, value, true),
                false => _ = self.view.held.get(holder.shard()).attach(holder, address, value),
            }
            next += 1;
        }
    }
}
