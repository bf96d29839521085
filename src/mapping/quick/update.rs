//! `target update`.

use super::{Items, Memory, Part, Quick, spend};
use crate::mapping::{
    item::{Item, MapType},
    table::Fence,
};

impl<I: Items, M: Memory> Quick<'_, I, M> {
    #[inline(always)]
    pub fn update(&mut self) -> Option<()> {
        let mut room = self.memory.room();
        for index in 0..self.items.count() {
            let noted = self.items.get(index).and_then(
                #[inline(always)]
                |item| self.note_motion(&item, &mut room),
            );
            if noted.is_none() {
                self.notes.uploads.clear();
                self.notes.downloads.clear();
                return None;
            }
        }
        self.upload_parts();
        self.download_parts();
        Some(())
    }

    #[inline(always)]
    fn note_motion(&mut self, item: &Item, room: &mut usize) -> Option<()> {
        let &Item { begin, size, kind, .. } = item;
        if kind.intersects(MapType::LITERAL | MapType::ATTACH | MapType::PRIVATE) {
            return Some(());
        }
        spend(room, if kind.intersects(MapType::TO | MapType::FROM) { size } else { 0 })?;
        let Some(id) = self.notes.hints.find(&mut self.view, begin, size)? else {
            return (!kind.contains(MapType::PRESENT)).then_some(());
        };
        self.view.try_record(id).ok().filter(|mapping| mapping.fence == Fence::Open)?;
        if kind.contains(MapType::TO) && size != 0 {
            self.notes.uploads.push(Part { id, begin, size });
        }
        if kind.contains(MapType::FROM) && size != 0 {
            self.notes.downloads.push(Part { id, begin, size });
        }
        Some(())
    }
}
