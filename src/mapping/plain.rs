//! The map rules for plain items, which most constructs have only: ranges that are wholly present, or absent and small.
//!
//! A present range is counted and pinned once for each item, and only its id is noted. A new range is filled and emptied
//! under the table's lock, so it needs no fence. Whatever is not plain is declined, and the general rules take over.

use super::{
    item::{Item, MapType},
    plan::{Patch, Plan, Role, Touch},
    table::{Block, Fence, Found, INFINITE, Id, Mapping, View, shard_of},
};
use crate::shards::spread;

/// The most items that a plain construct may have.
pub const MOST_PLAIN_ITEMS: usize = 63;
const HINTS: usize = 4096;

/// The mappings that a plain construct has found present.
#[derive(Debug)]
pub(super) struct Present {
    ids: [Id; MOST_PLAIN_ITEMS + 1],
    count: usize,
    /// The holder, the pointer's address and its patch, for each attachment that is to be made.
    pub attaching: Vec<(Id, usize, Patch)>,
    /// The slot where an address was last found. It saves the search when a kernel gets the same data again.
    hints: [u32; HINTS],
}

impl Default for Present {
    fn default() -> Self {
        Self { ids: [Id::NONE; MOST_PLAIN_ITEMS + 1], count: 0, attaching: Vec::new(), hints: [0; HINTS] }
    }
}

impl Present {
    #[inline(always)]
    pub fn ids(&self) -> &[Id] {
        &self.ids[..self.count]
    }

    #[inline(always)]
    pub fn push(&mut self, id: Id) {
        self.ids[self.count % (MOST_PLAIN_ITEMS + 1)] = id;
        self.count += 1;
    }

    /// The mapping that holds the range, if it is where it was last time.
    #[inline(always)]
    fn hinted<'v>(&self, view: &'v mut View<'_>, begin: usize, size: usize) -> Option<(Id, &'v mut Mapping)> {
        let (shard, slot) = (shard_of(begin), self.hints[hint_for(begin)] as usize);
        let mapping = view.held.try_get(shard).ok()?.records.get_mut(slot)?;
        (mapping.begin <= begin && begin < mapping.end && size <= mapping.end - begin)
            .then_some((Id::new(shard, slot), mapping))
    }
}

/// Neighbouring elements share a hint.
#[inline(always)]
fn hint_for(address: usize) -> usize {
    spread(address / 16, HINTS)
}

impl Plan {
    /// The mapping that holds a range, or `Some(None)` if it is absent. `None` declines.
    #[inline(always)]
    pub(super) fn find_plain(&mut self, view: &mut View<'_>, begin: usize, size: usize) -> Option<Option<Id>> {
        match self.present.hinted(view, begin, size) {
            Some((id, _)) => Some(Some(id)),
            None => self.search(view, begin, size),
        }
    }

    #[inline(always)]
    fn search(&mut self, view: &mut View<'_>, begin: usize, size: usize) -> Option<Option<Id>> {
        match view.find_nearby(begin, begin.checked_add(size)?).ok()?? {
            Found::Within(id) => {
                self.present.hints[hint_for(begin)] = id.slot() as u32;
                Some(Some(id))
            }
            Found::Absent => Some(None),
            Found::Partly(_) => None,
        }
    }

    #[inline(always)]
    pub fn begin_plain(&mut self) {
        self.touches.truncate(1);
        self.present.count = 0;
    }

    /// Counts the item's mapping if it is where it was last time, and gives its `shift`. Else does nothing.
    #[inline(always)]
    pub fn claim_again(&mut self, view: &mut View<'_>, item: &Item) -> Option<usize> {
        let (id, mapping) = self.present.hinted(view, item.begin, item.size)?;
        self.count_plain(mapping, id, item)
    }

    #[inline(always)]
    fn count_plain(&mut self, mapping: &mut Mapping, id: Id, item: &Item) -> Option<usize> {
        let shift = mapping.device.wrapping_sub(mapping.begin);
        let present = &mut self.present;
        if self.touches.len() > 1 && self.touches.get(mapping.touch as usize).is_some_and(|touch| touch.id == id) {
            // A second range in a new mapping may have a direction of its own.
            return (item.size == 0).then_some(shift);
        }
        if item.kind.contains(MapType::MEMBER) {
            return (present.ids().last() == Some(&id)).then_some(shift);
        }
        if mapping.fence != Fence::Open {
            return None;
        }
        mapping.pins += 1;
        mapping.dynamic_count += u32::from(mapping.dynamic_count != INFINITE);
        present.push(id);
        Some(shift)
    }

    /// Counts the item's mapping, or creates it, if it has `room`, in what `store` gives. Gives its `shift`, or `None` to decline, after
    /// which the caller must `leave_plain` and `undo_claim`.
    #[inline(always)]
    pub fn claim_plain(
        &mut self,
        view: &mut View<'_>,
        item: &Item,
        index: usize,
        room: &mut usize,
        store: impl FnOnce() -> Option<(usize, Block)>,
    ) -> Option<usize> {
        match self.search(view, item.begin, item.size.max(1))? {
            Some(id) => self.count_plain(view.try_record(id).ok()?, id, item),
            None if item.size == 0 => (item.begin == 0).then_some(0),
            None if !item.kind.intersects(MapType::PRESENT | MapType::MEMBER) => {
                let (begin, end) = (item.begin, item.end());
                *room = room.checked_sub(item.size)?;
                let shard = view.held.get(shard_of(begin));
                let (device, block) = shard.unpark([begin, end, item.base]).or_else(store)?;
                let (base, name, touch) = (item.base, item.name, self.touches.len() as u32);
                let mapping = Mapping {
                    begin,
                    end,
                    base,
                    device,
                    name,
                    dynamic_count: 1,
                    pins: 1,
                    touch,
                    block,
                    ..Mapping::default()
                };
                let mut role = Role::DYNAMIC | Role::PINNED | Role::CREATED | Role::STORED;
                role.set(Role::COPIED_BACK, item.kind.contains(MapType::FROM));
                let (id, shift) = (shard.insert(shard_of(begin), &mapping), device.wrapping_sub(begin));
                view.list_elsewhere(id, &mapping);
                self.present.hints[hint_for(begin)] = id.slot() as u32;
                self.touches.push(Touch { begin, end, shift, packed_in: 0, id, block, item: index as u32, role });
                Some(shift)
            }
            _ => None,
        }
    }

    /// Releases the mappings that were present, while each simply stays. Gives false if some are left.
    #[inline(always)]
    pub fn release_present(&mut self, view: &mut View<'_>) -> bool {
        for (place, &id) in self.present.ids[..self.present.count].iter().enumerate().rev() {
            match view.try_record(id) {
                Ok(mapping) if mapping.dynamic_count > 1 => {
                    mapping.dynamic_count -= u32::from(mapping.dynamic_count != INFINITE);
                    mapping.pins = mapping.pins.saturating_sub(1);
                }
                _ => {
                    self.present.count = place + 1;
                    return false;
                }
            }
        }
        self.present.count = 0;
        true
    }

    /// Removes the new mappings, while no other construct has taken one up, and shows each to `leaving`. The caller
    /// copies those out before it lets go of the view, and frees what is then `LEAVING`. Gives false if some are left.
    #[inline(always)]
    pub fn release_created(&mut self, view: &mut View<'_>, mut leaving: impl FnMut(&Touch)) -> bool {
        self.roles = Role::empty();
        // Backwards, which takes the newest keys off the index first.
        for touch in self.touches[1..].iter_mut().rev() {
            let Touch { id, begin, end, .. } = *touch;
            let Ok(shard) = view.try_cover_rest(begin, end).and_then(|()| view.held.try_get(id.shard())) else {
                return false;
            };
            let Mapping { base, dynamic_count: 1, hold_count: 0, pins: 1, has_attachments: false, .. } =
                shard.records[id.slot()]
            else {
                return false;
            };
            shard.remove(id, begin);
            let displaced = shard.park(touch, base);
            view.unlist_elsewhere(begin, end);
            leaving(touch);
            touch.role = Role::empty();
            if let Some(displaced) = displaced {
                (*touch, self.roles) = (displaced, Role::LEAVING);
            }
        }
        true
    }

    /// Puts what is still claimed in the form that the general rules use: one touch, count and pin for each mapping.
    #[cold]
    pub fn leave_plain(&mut self, view: &mut View<'_>) {
        let touches = &mut self.touches;
        touches.retain(|touch| touch.end == 0 || touch.role.contains(Role::PINNED));
        for &id in &self.present.ids[..std::mem::take(&mut self.present.count)] {
            let mapping = view.record(id);
            if touches.iter().any(|touch| touch.id == id) {
                mapping.pins = mapping.pins.saturating_sub(1);
                mapping.dynamic_count -= u32::from((2..INFINITE).contains(&mapping.dynamic_count));
                continue;
            }
            let Mapping { begin, end, device, block, .. } = *mapping;
            let (shift, role) = (device.wrapping_sub(begin), Role::DYNAMIC | Role::PINNED);
            touches.push(Touch { begin, end, shift, packed_in: 0, id, block, item: 0, role });
        }
        self.present.attaching.clear();
        self.forget_work();
    }

    /// After `leave_plain`: links the launch's decoded items to the touches.
    #[cold]
    pub fn adopt(&mut self, items: &mut [Item]) {
        for (index, item) in items.iter_mut().enumerate().rev() {
            let holds = |touch: &Touch| (touch.begin..touch.end).contains(&item.begin);
            let is_mapped = !item.kind.intersects(MapType::LITERAL | MapType::ATTACH);
            let place = self.touches.iter().position(holds).filter(|_| is_mapped);
            place.inspect(|&place| self.touches[place].item = index as u32);
            item.touch = place.unwrap_or(0) as u32;
        }
    }
}
