//! Fortran descriptors on the device.
//!
//! A descriptor's bounds belong with its address, so all its words are attached together: no transfer of the record
//! round it changes one of them, on either side. It is attached afresh whenever a construct names it.

use super::{
    attach::WORD,
    item::{Clauses, Item, MapType},
    plan::{Flags, Link, Plan, Reference, Stop},
    record::Origin,
    table::{Found, View},
};

impl Plan {
    /// Notes the copies of a descriptor that are to lead to `data`.
    #[inline(never)]
    pub(super) fn link_descriptor(
        &mut self,
        view: &mut View<'_>,
        item: &Item,
        data: &Item,
        index: usize,
    ) -> Result<(), Stop> {
        let mut holder = item.reference;
        if item.kind.intersects(MapType::PRIVATE | MapType::LOOKUP) {
            let is_private = item.kind.contains(MapType::PRIVATE);
            self.links.extend(is_private.then_some(Link { item: index as u32, holder }));
            let Found::Within(id) = view.find(item.begin, item.end())? else { return Ok(()) };
            let mapping = view.try_record(id)?;
            // A kernel has its private copy, but the routines that it calls may use the image's.
            if is_private && mapping.origin != Origin::Image {
                return Ok(());
            }
            holder = self.reference(mapping, id, index)?.0;
        }
        if holder == 0 {
            return Ok(());
        }
        let id = self.references[holder as usize].id;
        let shard = view.held.try_get(id.shard())?;
        // Threads that map their own sections of one array take turns with its descriptor.
        if shard.records[id.slot()].pins > 1
            && let Some(attached) = shard.attachments.get(item.begin)
            && (self.references[data.reference as usize].flags.contains(Flags::CREATED)
                || attached != self.translate(data))
        {
            return Err(Stop::Fenced);
        }
        self.links.push(Link { item: index as u32, holder });
        Ok(())
    }

    #[inline(never)]
    pub(super) fn attach_descriptor(&mut self, view: &mut View<'_>, clauses: &Clauses, link: Link) {
        let index = link.item as usize;
        let (data, item) = (&clauses.items[index - 1], &clauses.items[index]);
        let (holder, address) = (self.references[link.holder as usize], self.translate(data));
        // The item itself uploads the host's words into new storage.
        let is_uploaded = item.reference == link.holder && holder.flags.intersects(Flags::NEEDS_STORAGE);
        if data.reference == 0 {
            if !is_uploaded && detach(view, &holder, item, data) {
                self.upload_whole(&Item { reference: link.holder, ..*item }, index);
            }
            return;
        }
        // The decoder lists no words for a private descriptor, so an image's gets its bounds by a copy.
        if item.kind.contains(MapType::PRIVATE) && !is_uploaded {
            detach(view, &holder, item, data);
            self.upload_whole(&Item { reference: link.holder, ..*item }, index);
        }
        self.set_word(view, link, item.begin, address, true);
        if item.kind.contains(MapType::PRIVATE) {
            return;
        }
        for &(word, value) in clauses.words_after(item.begin, item.size) {
            if is_uploaded {
                view.held.get(holder.id.shard()).attach(holder.id, word, value);
            } else {
                self.set_word(view, link, word, value, true);
            }
        }
    }
}

/// For a descriptor whose data is not on the device. Gives whether it is to get the host's value.
fn detach(view: &mut View<'_>, holder: &Reference, item: &Item, data: &Item) -> bool {
    let shard = view.held.get(holder.id.shard());
    let was_attached = shard.attachments.get(item.begin).is_some();
    if was_attached {
        shard.attachments.remove_range(item.begin..item.end());
    }
    // Device code may have allocated or associated a `declare target` variable that the host has not.
    was_attached || data.base != 0 || shard.records[holder.id.slot()].origin != Origin::Image
}

impl Clauses {
    /// The words of a descriptor, but for its first.
    pub(super) fn words_after(&self, descriptor: usize, size: usize) -> &[(usize, usize)] {
        let first = self.descriptor_words.partition_point(|word| word.0 < descriptor + WORD);
        let words = &self.descriptor_words[first..];
        &words[..words.iter().take_while(|word| word.0 < descriptor + size).count()]
    }
}
