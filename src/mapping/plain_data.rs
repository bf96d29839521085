//! The plain rules' attachments, `exit data` and `update`. Each changes nothing until it can no longer decline, and
//! gives `None` to decline.

use super::{
    attach::WORD,
    item::{Item, MapType},
    motion::first_attached,
    plan::{Patch, Plan, Role, Touch},
    table::{Fence, INFINITE, Id, Mapping, View},
};

/// Larger blocks go back to the pool.
const LARGEST_PARKED: usize = 8 << 10;

impl Plan {
    fn has_created(&self, mapping: &Mapping, id: Id) -> bool {
        self.touches.get(mapping.touch as usize).is_some_and(|touch| touch.id == id)
    }

    /// Notes what an `ATTACH` item is to write, if anything, once the construct has created something.
    pub fn find_attachment(&mut self, view: &mut View<'_>, item: &Item) -> Option<()> {
        let Some(holder_id) = self.find_plain(view, item.pointer, WORD)? else { return Some(()) };
        let pointee_id = self.find_plain(view, item.begin, 1)??;
        let mut side = |id, address| {
            let mapping = view.try_record(id).ok().filter(|mapping| mapping.fence == Fence::Open)?;
            Some((mapping.translate(address), self.has_created(mapping, id)))
        };
        let ((device, is_new_holder), (value, is_new_pointee)) =
            (side(holder_id, item.pointer)?, side(pointee_id, item.base)?);
        if is_new_holder || is_new_pointee {
            let patch = Patch { device, value, item: 0, touch: 0 };
            self.present.attaching.push((holder_id, item.pointer, patch));
        }
        Some(())
    }

    /// Gives whether there are patches to write.
    pub fn record_attachments(&mut self, view: &mut View<'_>) -> bool {
        self.patches.clear();
        for (holder, pointer, patch) in self.present.attaching.drain(..) {
            if view.held.get(holder.shard()).attach(holder, pointer, patch.value) {
                self.patches.push(patch);
            }
        }
        !self.patches.is_empty()
    }

    /// The end of `enter data`: one count stays for each mapping, however many items fell in it.
    #[inline(always)]
    pub fn unpin_plain(&mut self, view: &mut View<'_>) {
        let ids = self.present.ids();
        for (place, &id) in ids.iter().enumerate() {
            let mapping = view.record(id);
            mapping.pins -= 1;
            if ids[..place].contains(&id) && mapping.dynamic_count != INFINITE {
                mapping.dynamic_count -= 1;
            }
        }
        self.touches[1..].iter().for_each(|touch| view.record(touch.id).pins -= 1);
    }

    /// Notes an item of `exit data`. Gives its device address if it is to be copied out.
    #[inline(always)]
    pub fn locate_plain(&mut self, view: &mut View<'_>, item: &Item, room: &mut usize) -> Option<Option<usize>> {
        if item.kind.intersects(MapType::LITERAL | MapType::ATTACH) {
            return Some(None);
        }
        let Some(id) = self.find_plain(view, item.begin, item.size.max(1))? else {
            return (item.size != 0 && !item.kind.intersects(MapType::PRESENT | MapType::MEMBER)).then_some(None);
        };
        let mapping = view.try_record(id).ok().filter(|mapping| mapping.fence == Fence::Open)?;
        let Mapping { begin, end, dynamic_count, hold_count, pins, has_attachments, .. } = *mapping;
        let address = mapping.translate(item.begin);
        if !self.present.ids().contains(&id) {
            if item.kind.contains(MapType::MEMBER) {
                return None;
            }
            self.present.push(id);
        }
        if dynamic_count > 1 || hold_count > 0 {
            return Some(None);
        }
        let copies = item.kind.contains(MapType::FROM) && item.size != 0;
        *room = room.checked_sub(if copies { item.size } else { 0 })?;
        (pins == 0 && !(copies && has_attachments) && view.try_cover_rest(begin, end).is_ok())
            .then_some(copies.then_some(address))
    }

    /// Lowers the counts of what was located. The caller then frees what is `LEAVING`.
    #[inline(always)]
    pub fn release_located(&mut self, view: &mut View<'_>, may_park: bool) {
        self.roles = Role::empty();
        for &id in self.present.ids() {
            let mapping = view.record(id);
            if mapping.dynamic_count > 1 || mapping.hold_count > 0 {
                mapping.dynamic_count -= u32::from(!matches!(mapping.dynamic_count, 0 | INFINITE));
                continue;
            }
            let Mapping { begin, end, base, device, block, .. } = *mapping;
            let touch =
                Touch { begin, end, shift: device.wrapping_sub(begin), id, block, role: Role::LEAVING, ..Touch::HOST };
            view.remove(id, begin, end);
            if let Some(freed) = if may_park && touch.size() <= LARGEST_PARKED {
                view.held.get(id.shard()).park(&touch, base)
            } else {
                Some(touch)
            } {
                self.touches.push(freed);
                self.roles = Role::LEAVING;
            }
        }
    }

    /// The device address of an item of `update`, if it is all there and holds no attached pointer.
    #[inline(always)]
    pub fn address_to_update(&mut self, view: &mut View<'_>, item: &Item) -> Option<usize> {
        let id = self.find_plain(view, item.begin, Some(item.size).filter(|&size| size != 0)?)??;
        let shard = view.held.try_get(id.shard()).ok()?;
        let mapping = &shard.records[id.slot()];
        let has_pointer =
            mapping.has_attachments && first_attached(&shard.attachments, item.begin, item.end()).is_some();
        (mapping.fence == Fence::Open && !has_pointer).then(|| mapping.translate(item.begin))
    }
}
