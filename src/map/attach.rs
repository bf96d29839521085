//! Pointers: the mappings that they lead to, and their values on the device.
//!
//! An attached word is recorded with its device value. Transfers step round it, so the host's word is never written and
//! the device's never holds a host address.

use super::{
    item::{Item, Items, MapType, WORD},
    mapping::Origin,
    plan::{Flags, Link, Plan, Reference},
    planner::{Memory, Planner, Sharing, Stop},
    table::Found,
};

/// The kinds that always wait for `link_pointers`.
const POINTERS: MapType = MapType::CAPTURE.union(MapType::POINTEE).union(MapType::DESCRIPTOR).union(MapType::LOOKUP);

impl Plan {
    /// For each pointer that the construct may attach: the storage that holds it, and its pointee.
    pub fn attachments(&self, items: &impl Items) -> impl Iterator<Item = (&Reference, Item)> {
        self.links.iter().map(|&Link { item, holder }| {
            let is_descriptor = items.kind(item as usize).contains(MapType::DESCRIPTOR);
            (&self.references[holder as usize], items.get(item as usize - usize::from(is_descriptor)))
        })
    }
}

impl<I: Items, M: Memory> Planner<'_, I, M> {
    /// A plain `ATTACH` item acts only if its construct has created the pointer's or the pointee's mapping.
    #[inline]
    fn may_attach(&self, kind: MapType, flags: Flags) -> bool {
        kind & (MapType::ATTACH | MapType::ALWAYS) != MapType::ATTACH
            || self.rules.always_attach
            || flags.intersects(Flags::NEW)
    }

    #[inline]
    pub(super) fn has_pointers_to_link(&self) -> bool {
        self.has_loose_pointer
            || self.items.kinds().intersects(POINTERS)
            || self.items.kinds().contains(MapType::ATTACH) && self.may_attach(self.items.kinds(), self.plan.flags)
    }

    /// The part of `claim` that comes after every range is mapped.
    #[inline(never)]
    pub(super) fn link_pointers(&mut self) -> Result<(), Stop> {
        for index in 0.. {
            let Some(kind) = self.items.try_kind(index) else { break };
            if !kind.intersects(POINTERS | MapType::ATTACH) && !self.has_loose_pointer {
                continue;
            }
            let item = self.items.get(index);
            let holder = if item.kind.contains(MapType::DESCRIPTOR) {
                self.link_descriptor(&item, index)?
            } else if item.kind.contains(MapType::LOOKUP) {
                self.pin_pointee(&item, index).map(|_| None)?
            } else if item.kind.intersects(MapType::ATTACH | MapType::CAPTURE) {
                self.link_pointer(&item, index)?
            } else {
                if item.size == 0 && item.reference == 0 && !item.kind.intersects(MapType::UNMAPPED) {
                    self.follow(&item, index)?;
                }
                if item.kind.contains(MapType::POINTEE) { self.map_base_pointer(&item, index)? } else { None }
            };
            if let Some(holder) = holder {
                self.plan.links.push(Link { item: index as u32, holder });
            }
        }
        Ok(())
    }

    /// Gives the item the mapping that it points into, and says whether there is one.
    fn pin_pointee(&mut self, item: &Item, index: usize) -> Result<bool, Stop> {
        let reference = self.find_pointee(item.begin)?.map_or(Ok(0), |id| self.pin(id, index))?;
        self.items.set_reference(index, reference);
        Ok(reference != 0)
    }

    /// For an item that only attaches. Gives the reference that holds the pointer, if that is to be written.
    fn link_pointer(&mut self, item: &Item, index: usize) -> Result<Option<u32>, Stop> {
        // A private pointer is written even if its pointee is absent.
        if item.reference != 0 {
            return self.pin_pointee(item, index).map(|_| Some(item.reference));
        }
        if !self.may_attach(item.kind, self.plan.flags) {
            return Ok(None);
        }
        let holder = self.holder_of(item, index)?;
        Ok(if holder.is_some() && self.pin_pointee(item, index)? { holder } else { None })
    }

    /// For an item of size 0 that lay in no mapping. One whose extended range holds it serves to translate it, but is
    /// not counted: that mapping is another section's.
    #[inline(never)]
    fn follow(&mut self, item: &Item, index: usize) -> Result<(), Stop> {
        let Some(id) = self.find_pointee(item.begin)? else { return self.rules.allow_absent(item, false) };
        let is_inside = self.view.try_record(id)?.holds(item.begin, 0);
        let reference = if is_inside { self.count(id, item.kind, index)?.0 } else { self.pin(id, index)? };
        self.items.set_reference(index, reference);
        let is_new = self.plan.references[reference as usize].flags.intersects(Flags::NEW);
        if is_new { self.rules.allow_absent(item, false) } else { Ok(()) }
    }

    /// The storage that the item's pointer is in, if any: a private closure, or a mapping.
    fn holder_of(&mut self, item: &Item, index: usize) -> Result<Option<u32>, Stop> {
        let is_closure = |it: &Reference| {
            it.flags.contains(Flags::PRIVATE) && it.begin <= item.pointer && item.pointer + WORD <= it.end
        };
        if item.kind.contains(MapType::CAPTURE)
            && let Some(closure) = self.plan.references.iter().position(is_closure)
        {
            return Ok(Some(closure as u32));
        }
        let size = if item.kind.contains(MapType::ATTACH) { item.size.max(WORD) } else { WORD };
        match self.find(item.pointer, size)? {
            Found::Within(id) => self.pin(id, index).map(Some),
            Found::Absent | Found::Partly(_) => Ok(None),
        }
    }

    /// A pointee's pointer is mapped with it, unless the program has mapped that itself.
    fn map_base_pointer(&mut self, item: &Item, index: usize) -> Result<Option<u32>, Stop> {
        let kind = item.kind & MapType::HOLD;
        let pointer = Item { base: item.pointer, begin: item.pointer, size: WORD, kind, ..*item };
        Ok(match self.find(pointer.begin, WORD)? {
            Found::Within(id) if self.view.try_record(id)?.origin == Origin::BasePointer => {
                Some(self.count(id, kind, index)?.0)
            }
            Found::Within(id) => Some(self.pin(id, index)?),
            Found::Absent if self.rules.sharing != Sharing::Separate => None,
            Found::Absent => Some(self.create(&pointer, index, Origin::BasePointer, Flags::empty())?.0),
            Found::Partly(id) => self.refuse_extension(&pointer, id).map(|()| None)?,
        })
    }

    /// Gives each linked pointer its device value.
    #[inline(never)]
    pub(super) fn attach(&mut self) {
        for turn in 0..self.plan.links.len() {
            let link = self.plan.links[turn];
            let item = self.items.get(link.item as usize);
            let flags = |reference: u32| self.plan.references[reference as usize].flags;
            if item.kind.contains(MapType::DESCRIPTOR) {
                self.attach_descriptor(&item, link);
            } else if self.may_attach(item.kind, flags(link.holder) | flags(item.reference)) {
                self.set_word(link, item.pointer, self.plan.translate(&item), item.reference != 0);
                if item.kind.contains(MapType::ATTACH) && item.size > WORD {
                    self.attach_bounds(link, item.pointer..item.pointer + item.size, true);
                }
            }
        }
    }

    /// With nothing to attach to, the word gets the host's value if it was attached or has no value yet.
    pub(super) fn set_word(&mut self, link: Link, address: usize, value: usize, attaches: bool) {
        let Reference { id, flags, .. } = self.plan.references[link.holder as usize];
        let is_changed = flags.contains(Flags::PRIVATE) || {
            let shard = self.view.held.get(id.shard());
            match attaches {
                true => shard.attach(id, address, value),
                false => shard.detach(address..address + WORD) || flags.contains(Flags::CREATED),
            }
        };
        // Others will find the new value in the table and write nothing, so they must wait for a recorded write.
        if is_changed && self.write_word(address, value, link.item, link.holder) {
            self.mark_in_flight(link.holder);
        }
    }
}
