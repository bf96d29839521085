//! A `target` region, and its hand-over to the general rules when another construct has come between.

use super::{Items, Memory, Notes, Quick};
use crate::map::{
    item::{Item, MapType},
    plan::{Flags, Plan, Reference},
    record::{Fence, INFINITE, Id, Mapping},
    table::View,
};

pub enum Ending<E> {
    Done,
    /// The kernel has ended with this result. The caller decodes the items, has a plan `take_over`, and leaves by the
    /// general rules.
    Unfinished(Result<(), E>),
}

impl<I: Items, M: Memory> Quick<'_, I, M> {
    /// The notes have the arguments that come before the items'. `kernel` gets them all, and waits for its end.
    #[inline(always)]
    pub fn launch<E>(&mut self, kernel: impl FnOnce(&mut [u64]) -> Result<(), E>) -> Option<Ending<E>> {
        self.enter::<true>()?;
        self.view.release();
        let ended = kernel(&mut self.notes.arguments);
        let has_more = self.notes.created.len() | self.notes.downloads.len() | self.notes.private.len() != 0;
        Some(match ended {
            Ok(()) if (!has_more || self.copy_out().is_some()) && self.release_counted() => Ending::Done,
            ended => Ending::Unfinished(ended),
        })
    }

    /// Copies out, and ends the new mappings. It does nothing if another construct has taken one of them up.
    #[inline(always)]
    fn copy_out(&mut self) -> Option<()> {
        if self.copies_shared || !self.notes.private.is_empty() || !self.rest_created() {
            return self.copy_out_with_care();
        }
        // What rests keeps its storage while its shard is held.
        self.notes.downloads.iter().for_each(|part| self.memory.download(part.host, part.device, part.size));
        self.notes.downloads.clear();
        self.notes.created.clear();
        Some(())
    }

    /// Lets all the new mappings rest, or none.
    #[inline(always)]
    fn rest_created(&mut self) -> bool {
        let created = &self.notes.created[..];
        for (place, &id) in created.iter().enumerate() {
            match self.view.held.try_get(id.shard()).ok().and_then(|shard| shard.ready_to_rest(id)) {
                Some(mapping) if is_sole_user(mapping) => mapping.rest(),
                _ => {
                    created[..place].iter().for_each(|&id| self.view.record(id).fence = Fence::Open);
                    return false;
                }
            }
        }
        true
    }

    #[inline(never)]
    fn copy_out_with_care(&mut self) -> Option<()> {
        for &id in &self.notes.created {
            let &mut Mapping { begin, end, .. } =
                self.view.try_record(id).ok().filter(|mapping| is_sole_user(mapping))?;
            self.view.try_cover_rest(begin, end).ok()?;
        }
        for part in &self.notes.downloads {
            self.view.try_record(part.id).ok().filter(|mapping| mapping.fence == Fence::Open)?;
        }
        self.download_parts();
        self.retire_created();
        Some(())
    }

    /// Releases the mappings that were present, while each simply stays. Gives false if some are left.
    #[inline(always)]
    fn release_counted(&mut self) -> bool {
        let counted = &mut self.notes.counted;
        for (place, &id) in counted.iter().enumerate().rev() {
            match self.view.try_record(id) {
                Ok(mapping) if mapping.dynamic_count > 1 => {
                    mapping.dynamic_count -= u32::from(mapping.dynamic_count != INFINITE);
                    // Saturating, because a kernel that forks leaves its child without pins.
                    mapping.pins = mapping.pins.saturating_sub(1);
                }
                _ => {
                    counted.truncate(place + 1);
                    return false;
                }
            }
        }
        counted.clear();
        true
    }
}

/// Whether only the launch that created a mapping has it.
#[inline(always)]
fn is_sole_user(mapping: &Mapping) -> bool {
    matches!(mapping, Mapping { dynamic_count: 1, hold_count: 0, pins: 1, .. })
}

impl Plan {
    /// Takes what a quick launch still has, in the general rules' form: one touch, count and pin for each mapping.
    #[cold]
    pub fn take_over(&mut self, notes: &mut Notes, view: &mut View<'_>, items: &mut [Item]) {
        self.clear();
        notes.downloads.clear();
        for id in notes.created.drain(..).chain(notes.counted.drain(..)) {
            let mapping = view.record(id);
            if self.references.iter().any(|reference| reference.id == id) {
                mapping.pins = mapping.pins.saturating_sub(1);
                mapping.dynamic_count -= u32::from((2..INFINITE).contains(&mapping.dynamic_count));
            } else {
                self.references.push(Reference { flags: Flags::DYNAMIC | Flags::PINNED, ..Reference::of(mapping, id) });
            }
        }
        for (begin, storage) in notes.private.drain(..) {
            let mut reference =
                Reference { begin, end: begin + storage.size, id: Id::NONE, flags: Flags::PRIVATE, ..Reference::HOST };
            reference.store_at(storage.device, storage.block);
            self.references.push(reference);
            self.flags |= Flags::PRIVATE;
        }
        for (index, item) in items.iter_mut().enumerate().rev() {
            let holds = |reference: &Reference| {
                (reference.begin..reference.end).contains(&item.begin)
                    && reference.flags.contains(Flags::PRIVATE) == item.kind.contains(MapType::PRIVATE)
            };
            let is_mapped = !item.kind.intersects(MapType::LITERAL | MapType::ATTACH);
            let place = self.references.iter().position(holds).filter(|_| is_mapped);
            item.reference = place.unwrap_or(0) as u32;
            if let Some(reference) = place.map(|place| &mut self.references[place]) {
                reference.item = index as u32;
                if item.kind.contains(MapType::ALWAYS | MapType::FROM) {
                    reference.flags |= Flags::ALWAYS_FROM;
                }
            }
        }
    }
}
