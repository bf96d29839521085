//! `target update`. It may decline after some of its copies, since the general rules then make the same ones again.

use super::{Items, Memory, Quick, copy_part, may_be_base_pointer};
use crate::map::{item::MapType, record::Fence};

impl<I: Items, M: Memory> Quick<'_, I, M> {
    #[inline(always)]
    pub fn update(&mut self) -> Option<()> {
        let items = self.items;
        let kinds: MapType = (0..items.count()).map(|index| items.kind(index)).collect();
        if kinds.intersects(MapType::PRESENT | MapType::POINTEE) {
            self.check_first(kinds.contains(MapType::PRESENT))?;
        }
        if kinds.contains(MapType::TO) {
            self.move_all(MapType::TO, M::upload)?;
        }
        if kinds.contains(MapType::FROM) {
            self.move_all(MapType::FROM, M::download)?;
        }
        kinds.intersects(MapType::TO | MapType::FROM).then_some(())
    }

    /// An error must come before any copy, and so must a copy that the general rules would not make.
    #[inline(never)]
    fn check_first(&mut self, must_be_present: bool) -> Option<()> {
        (0..self.items.count()).try_for_each(|index| {
            let item = self.items.get(index).filter(|item| !may_be_base_pointer(self.items, index, item))?;
            if must_be_present {
                self.notes.hints.find(&mut self.view, item.begin, item.size)?.map(drop)
            } else {
                Some(())
            }
        })
    }

    #[inline(always)]
    fn move_all(&mut self, direction: MapType, copy: impl Fn(&mut M, usize, usize, usize)) -> Option<()> {
        let items = self.items;
        for index in 0..items.count() {
            let item = items.get(index)?;
            if item.kind & (direction | MapType::UNMAPPED) != direction || item.size == 0 {
                continue;
            }
            self.spend(item.size)?;
            if let Some(id) = self.notes.hints.find(&mut self.view, item.begin, item.size)? {
                let shard = self.view.held.try_get(id.shard()).ok()?;
                let mapping = Some(&shard.records[id.slot()]).filter(|mapping| mapping.fence == Fence::Open)?;
                copy_part(shard, mapping, item.begin, item.size, |host, device, size| {
                    copy(&mut self.memory, host, device, size)
                });
            }
        }
        Some(())
    }
}
