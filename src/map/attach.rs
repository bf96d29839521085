//! Pointers: the mappings that they lead to, and their values on the device.
//!
//! An attached word is recorded with its device value. Transfers step round it, so the host's word is never written and
//! the device's never holds a host address.

use super::{
    item::{Clauses, Item, MapType},
    plan::{Flags, Link, Patch, Plan, Rules, Stop, not_present},
    record::{Fence, Origin},
    table::{Found, View},
};

/// The size of a pointer, and so of an attachment.
pub const WORD: usize = size_of::<usize>();

impl Plan {
    /// The part of `claim` that comes after every range is mapped.
    #[inline(never)]
    pub(super) fn claim_late(&mut self, view: &mut View<'_>, items: &mut [Item], rules: Rules) -> Result<(), Stop> {
        for turn in 0..self.late.len() {
            let index = self.late[turn] as usize;
            let item = &mut items[index];
            if item.kind.intersects(MapType::DESCRIPTOR | MapType::LOOKUP) {
                if item.kind.contains(MapType::DESCRIPTOR) {
                    self.link_descriptor(view, &items[index], &items[index - 1], index)?;
                } else if let Some(id) = view.find_pointee(item.begin)? {
                    item.reference = self.reference(view.try_record(id)?, id, index)?.0;
                }
                continue;
            }
            let mut holder = None;
            if item.kind.intersects(MapType::ATTACH | MapType::CAPTURE) {
                let private = std::mem::take(&mut item.reference);
                let needs_something_new =
                    !rules.always_attach && item.kind & (MapType::ATTACH | MapType::ALWAYS) == MapType::ATTACH;
                if needs_something_new && !self.flags.intersects(Flags::NEEDS_STORAGE) {
                    continue;
                }
                holder = if private != 0 { Some(private) } else { self.holder_of(view, item, index)? };
                if holder.is_some()
                    && let Some(id) = view.find_pointee(item.begin)?
                {
                    item.reference = self.reference(view.try_record(id)?, id, index)?.0;
                }
                holder = holder.filter(|_| private != 0 || item.reference != 0);
            } else {
                if item.size == 0 && item.reference == 0 {
                    self.follow(view, item, index, rules)?;
                }
                if item.kind.contains(MapType::POINTEE) {
                    holder = self.map_base_pointer(view, item, index, rules)?;
                }
            }
            self.links.extend(holder.map(|holder| Link { item: index as u32, holder }));
        }
        Ok(())
    }

    /// An item of size 0 that lay in no mapping. One whose extended range holds it serves to translate it, but is not
    /// counted: that mapping is another section's.
    #[inline(never)]
    fn follow(&mut self, view: &mut View<'_>, item: &mut Item, index: usize, rules: Rules) -> Result<(), Stop> {
        let mut was_present = false;
        if let Some(id) = view.find_pointee(item.begin)? {
            let mapping = view.try_record(id)?;
            was_present = !self.has_created(mapping, id);
            item.reference = match mapping.holds(item.begin, 0) {
                true => self.count(view, id, item.kind, index)?,
                false => self.reference(mapping, id, index)?.0,
            };
        }
        let is_missed = !was_present && item.kind.contains(MapType::PRESENT) && !rules.unified_memory;
        if is_missed { Err(not_present(item, false)) } else { Ok(()) }
    }

    /// The storage that the item's pointer is in, if any: a private closure, or a mapping.
    fn holder_of(&mut self, view: &mut View<'_>, item: &Item, index: usize) -> Result<Option<u32>, Stop> {
        if item.kind.contains(MapType::CAPTURE) {
            let is_closure = |reference: &super::Reference| {
                reference.flags.contains(Flags::PRIVATE)
                    && reference.begin <= item.pointer
                    && item.pointer + WORD <= reference.end
            };
            if let Some(place) = self.references.iter().position(is_closure) {
                return Ok(Some(place as u32));
            }
        }
        let size = if item.kind.contains(MapType::ATTACH) { item.size.max(WORD) } else { WORD };
        match view.find(item.pointer, item.pointer + size)? {
            Found::Within(id) => Ok(Some(self.reference(view.try_record(id)?, id, index)?.0)),
            Found::Absent | Found::Partly(_) => Ok(None),
        }
    }

    /// A pointee's pointer is mapped with it, unless the program has mapped that itself.
    fn map_base_pointer(
        &mut self,
        view: &mut View<'_>,
        item: &Item,
        index: usize,
        rules: Rules,
    ) -> Result<Option<u32>, Stop> {
        let kind = item.kind & MapType::HOLD;
        let pointer = Item { base: item.pointer, begin: item.pointer, size: WORD, kind, ..*item };
        Ok(match view.find(pointer.begin, pointer.end())? {
            Found::Within(id) if view.try_record(id)?.origin == Origin::BasePointer => {
                Some(self.count(view, id, kind, index)?)
            }
            Found::Within(id) => Some(self.reference(view.try_record(id)?, id, index)?.0),
            Found::Absent if rules.unified_memory => None,
            Found::Absent => Some(self.create(view, &pointer, index, Origin::BasePointer)),
            Found::Partly(id) if rules.unified_memory && view.try_record(id)?.is_hosts() => None,
            Found::Partly(id) => return Err(self.extension(view, &pointer, id)),
        })
    }

    /// Gives each linked pointer its device value.
    #[inline(never)]
    pub(super) fn attach(&mut self, view: &mut View<'_>, clauses: &Clauses, rules: Rules) {
        for turn in 0..self.links.len() {
            let link = self.links[turn];
            let item = &clauses.items[link.item as usize];
            if item.kind.contains(MapType::DESCRIPTOR) {
                self.attach_descriptor(view, clauses, link);
                continue;
            }
            let is_new = |place: u32| {
                self.references[place as usize].flags.intersects(Flags::NEEDS_STORAGE | Flags::CREATED_UNIFIED)
            };
            let is_asked = rules.always_attach || item.kind & (MapType::ATTACH | MapType::ALWAYS) != MapType::ATTACH;
            if !(is_asked || is_new(link.holder) || is_new(item.reference)) {
                continue;
            }
            self.set_word(view, link, item.pointer, self.translate(item), item.reference != 0);
            if item.kind.contains(MapType::ATTACH) && item.size > WORD {
                for &(address, value) in clauses.words_after(item.pointer, item.size) {
                    self.set_word(view, link, address, value, true);
                }
            }
        }
    }

    /// With nothing to attach to, the word gets the host's value if it was attached or has no value yet.
    pub(super) fn set_word(&mut self, view: &mut View<'_>, link: Link, address: usize, value: usize, attaches: bool) {
        let holder = &mut self.references[link.holder as usize];
        if !holder.flags.contains(Flags::PRIVATE) {
            let shard = view.held.get(holder.id.shard());
            let is_changed = match attaches {
                true => shard.attach(holder.id, address, value),
                false => {
                    shard.attachments.get(address).inspect(|_| shard.attachments.remove(address)).is_some()
                        || holder.flags.contains(Flags::CREATED)
                }
            };
            if !is_changed {
                return;
            }
            // Others will find the record and write nothing, so they must wait for this write.
            if !holder.flags.contains(Flags::FENCED) {
                shard.records[holder.id.slot()].fence = Fence::Attaching;
                holder.flags |= Flags::FENCED;
                self.flags |= Flags::FENCED;
            }
        }
        self.patches.push(Patch {
            device: address.wrapping_add(holder.shift),
            value,
            item: link.item,
            reference: link.holder,
        });
        self.bytes += WORD;
    }

    /// The device address of a private pointer that is attached. Its `touch` is its pointee's.
    pub fn private_pointer(&self, index: usize) -> usize {
        let link = self.links.iter().find(|link| link.item as usize == index);
        link.map_or(0, |link| self.references[link.holder as usize].device())
    }
}
