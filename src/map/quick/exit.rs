//! `exit data`, and the end of `target data`.

use super::{Items, List, Memory, Part, Quick, may_be_base_pointer};
use crate::{
    base::host_memory,
    map::{
        attach::WORD,
        item::{Item, MapType},
        record::{Fence, Id, Origin, lowered},
    },
};

/// What becomes of a mapping.
#[derive(Clone, Copy)]
struct Release {
    id: Id,
    is_deleted: bool,
    dynamic_count: u32,
    leaves: bool,
    /// The thread has met it lately, so it may be a loop's temporary.
    is_familiar: bool,
}

impl<I: Items, M: Memory> Quick<'_, I, M> {
    #[inline(always)]
    pub fn exit_data(&mut self) -> Option<()> {
        let (items, mut releases) = (self.items, List::new());
        for index in (0..items.count()).filter(|&index| !items.kind(index).intersects(MapType::UNMAPPED)) {
            let located = items.get(index).filter(|item| !may_be_base_pointer(items, index, item)).and_then(
                #[inline(always)]
                |item| self.locate(&item, &mut releases),
            );
            if located.is_none() {
                self.notes.downloads.clear();
                return None;
            }
        }
        self.download_parts();
        for release in &releases {
            if release.leaves {
                self.retire(release.id, release.is_familiar);
            } else {
                self.view.record(release.id).dynamic_count = release.dynamic_count;
            }
        }
        self.free_unused();
        Some(())
    }

    /// Notes what the item does, and changes nothing yet.
    #[inline(always)]
    fn locate(&mut self, item: &Item, releases: &mut List<Release>) -> Option<()> {
        let &Item { begin, size, kind, .. } = item;
        host_memory::prefetch(begin, size);
        let (found, is_familiar) = match self.notes.hints.recall(&mut self.view, begin, size) {
            Some((id, mapping)) if !mapping.is_resting() => (Some(id), true),
            _ => (self.notes.hints.search(&mut self.view, begin, size, |_| false)?, false),
        };
        if kind.contains(MapType::POINTEE) {
            self.refuse_base_pointer(item.pointer, kind)?;
        } else if !kind.contains(MapType::MEMBER) {
            self.parent = found.unwrap_or(Id::NONE);
        } else if found != Some(self.parent) {
            return None;
        }
        if size == 0 {
            return None;
        }
        let Some(id) = found else { return (!kind.contains(MapType::PRESENT)).then_some(()) };
        let is_deleted = kind.contains(MapType::DELETE);
        let leaves = match releases.iter().find(|release| release.id == id) {
            Some(earlier) => (earlier.is_deleted || !is_deleted).then_some(earlier.leaves)?,
            None => {
                let release = self.release(id, is_deleted, is_familiar)?;
                releases.push(release);
                release.leaves
            }
        };
        if kind.contains(MapType::FROM) && (leaves || kind.contains(MapType::ALWAYS)) {
            self.spend(size)?;
            self.notes.downloads.push(Part { id, host: begin, device: self.view.record(id).translate(begin), size });
        }
        Some(())
    }

    #[inline(always)]
    fn release(&mut self, id: Id, is_deleted: bool, is_familiar: bool) -> Option<Release> {
        let mapping = self.view.try_record(id).ok().filter(|mapping| mapping.fence == Fence::Open)?;
        let dynamic_count = lowered(mapping.dynamic_count, is_deleted);
        let leaves = dynamic_count | mapping.hold_count == 0;
        if leaves {
            let (begin, end) =
                (mapping.pins == 0 && mapping.origin != Origin::Unified).then_some((mapping.begin, mapping.end))?;
            self.view.try_cover_rest(begin, end).ok()?;
        }
        Some(Release { id, is_deleted, dynamic_count, leaves, is_familiar })
    }

    /// Declines if a pointee's pointer was mapped along with it, or lies outside its parent.
    #[inline(never)]
    fn refuse_base_pointer(&mut self, pointer: usize, kind: MapType) -> Option<()> {
        let holder = self.notes.hints.find(&mut self.view, pointer, WORD)?;
        if kind.contains(MapType::MEMBER) && holder != Some(self.parent) {
            return None;
        }
        holder.map_or(Some(()), |id| (self.view.try_record(id).ok()?.origin != Origin::BasePointer).then_some(()))
    }
}
