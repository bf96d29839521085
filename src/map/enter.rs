//! Entering a data environment, in two steps under one hold of the table.
//!
//! `claim` finds or creates each item's mapping and counts it; it can be undone. The caller then gives storage to what
//! is new, and `fill` plans the transfers.

use super::{
    item::{Clauses, Item, MapType},
    plan::{Flags, Plan, Reference, Rules, Stop, not_present},
    record::{Fence, INFINITE, Id, Mapping, Origin},
    table::{Found, View},
    unified::stays_on_host,
};
use crate::base::error::{Cause, Span};

impl Plan {
    /// `outlasts` is false for a launch, which leaves again at once. After an error the caller must `undo_claim`.
    #[inline(always)]
    pub fn claim(
        &mut self,
        view: &mut View<'_>,
        clauses: &mut Clauses,
        rules: Rules,
        outlasts: bool,
    ) -> Result<(), Stop> {
        const UNUSUAL: MapType = MapType::UNMAPPED
            .union(MapType::POINTEE)
            .union(MapType::PRESENT)
            .union(MapType::DESCRIPTOR)
            .union(MapType::SPARSE);
        // A mapper's span that met a smaller mapping.
        let mut short_span = None;
        let Clauses { items, is_enclosed, .. } = clauses;
        for (index, item) in items.iter_mut().enumerate() {
            item.reference = 0;
            if item.kind.intersects(UNUSUAL) && !self.sort_unusual(view, item, index, rules)? {
                continue;
            }
            let found = if item.size == 0 {
                view.find_address(item.begin)?.map_or(Found::Absent, Found::Within)
            } else {
                view.find(item.begin, item.end())?
            };
            match found {
                Found::Within(id) => item.reference = self.count(view, id, item.kind, index)?,
                // What it points at may be mapped by a later item.
                Found::Absent if item.size == 0 => {
                    if !item.kind.contains(MapType::POINTEE) {
                        self.late.push(index as u32);
                    }
                }
                Found::Absent => {
                    if rules.unified_memory && stays_on_host(item.kind) {
                        if outlasts {
                            item.reference = self.create_unified(view, item, index);
                        }
                        continue;
                    }
                    if item.kind.contains(MapType::PRESENT) {
                        return Err(not_present(item, false));
                    }
                    if let Some((span, id)) = short_span {
                        refuse_if_within(view, item, &span, id)?;
                    }
                    let origin = if item.kind.contains(MapType::SPARSE) { Origin::Sparse } else { Origin::Clause };
                    item.reference = self.create(view, item, index, origin);
                }
                Found::Partly(id) if !*is_enclosed && self.has_created(view.try_record(id)?, id) => {
                    return Err(Stop::Overlap);
                }
                Found::Partly(id) if item.kind.contains(MapType::IMPLICIT) && !has_gaps(view, id, item)? => {
                    item.reference = self.count(view, id, item.kind, index)?;
                    if item.kind.contains(MapType::MAPPER_SPAN) {
                        short_span = Some((*item, id));
                    }
                }
                Found::Partly(id) if rules.unified_memory && view.try_record(id)?.is_hosts() => {}
                Found::Partly(id) => return Err(self.extension(view, item, id)),
            }
        }
        if self.late.is_empty() { Ok(()) } else { self.claim_late(view, items, rules) }
    }

    /// `present` asks about the time before the construct, so what the construct has created does not count.
    #[inline(never)]
    fn require_earlier(&self, view: &mut View<'_>, item: &Item) -> Result<(), Stop> {
        match view.find_item(item)? {
            Some(id) if self.has_created(view.try_record(id)?, id) => Err(not_present(item, false)),
            _ => Ok(()),
        }
    }

    pub(super) fn has_created(&self, mapping: &Mapping, id: Id) -> bool {
        self.reference_to(mapping, id).is_some_and(|reference| reference.flags.contains(Flags::CREATED))
    }

    /// Strided arrays may interleave, and one cannot use the gaps of another. So it waits while only launches have that.
    #[inline(never)]
    fn avoid_gaps(&self, view: &mut View<'_>, item: &Item) -> Result<(), Stop> {
        let (Found::Within(id) | Found::Partly(id)) = view.find(item.begin, item.end())? else { return Ok(()) };
        let mapping = view.try_record(id)?;
        let is_passing = mapping.hold_count == 0 && mapping.dynamic_count <= mapping.pins;
        let must_wait = mapping.origin == Origin::Sparse && is_passing && self.reference_to(mapping, id).is_none();
        if must_wait { Err(Stop::Fenced) } else { Ok(()) }
    }

    /// Gives whether the item also maps its range in the usual way.
    #[inline(always)]
    fn sort_unusual(&mut self, view: &mut View<'_>, item: &mut Item, index: usize, rules: Rules) -> Result<bool, Stop> {
        const LATE: MapType = MapType::ATTACH
            .union(MapType::CAPTURE)
            .union(MapType::POINTEE)
            .union(MapType::DESCRIPTOR)
            .union(MapType::LOOKUP);
        if item.kind.intersects(LATE) {
            self.late.push(index as u32);
        }
        if !item.kind.intersects(MapType::UNMAPPED | MapType::PRESENT | MapType::SPARSE) {
            return Ok(true);
        }
        if item.kind.contains(MapType::SPARSE) {
            self.avoid_gaps(view, item)?;
        }
        if item.kind.contains(MapType::ENCLOSING) {
            return Ok(view.find(item.begin, item.end())? == Found::Absent);
        }
        if item.kind & (MapType::PRESENT | MapType::UNMAPPED) == MapType::PRESENT
            && self.flags.contains(Flags::CREATED)
            && !rules.unified_memory
        {
            self.require_earlier(view, item)?;
        }
        if item.kind.contains(MapType::PRIVATE) && item.size != 0 {
            // A private pointer that is attached has its own bytes at `pointer`, and the kernel gets their address.
            let begin = if item.kind.contains(MapType::ATTACH) { item.pointer } else { item.begin };
            let (end, id, flags) = (begin + item.size, Id::NONE, Flags::PRIVATE);
            item.reference = self.references.len() as u32;
            self.references.push(Reference { begin, end, id, item: index as u32, flags, ..Reference::HOST });
            self.flags |= flags;
        }
        Ok(!item.kind.intersects(MapType::UNMAPPED))
    }

    /// Raises the mapping's count, unless this construct has done so.
    #[inline(always)]
    pub(super) fn count(&mut self, view: &mut View<'_>, id: Id, kind: MapType, index: usize) -> Result<u32, Stop> {
        let mapping = view.try_record(id)?;
        let (place, reference) = self.reference(mapping, id, index)?;
        let flags = Flags::count_for(kind);
        if !reference.flags.contains(flags) {
            reference.flags |= flags;
            let count = if flags == Flags::HOLD { &mut mapping.hold_count } else { &mut mapping.dynamic_count };
            *count = count.saturating_add(1);
        }
        if kind.contains(MapType::ALWAYS | MapType::FROM) {
            reference.flags |= Flags::ALWAYS_FROM;
        }
        Ok(place)
    }

    #[inline(always)]
    pub(super) fn create(&mut self, view: &mut View<'_>, item: &Item, index: usize, origin: Origin) -> u32 {
        let (begin, end, place) = (item.begin, item.end(), self.references.len() as u32);
        let is_hold = item.kind.contains(MapType::HOLD);
        let id = view.insert(Mapping {
            begin,
            end,
            base: item.base,
            name: item.name,
            dynamic_count: (!is_hold).into(),
            hold_count: is_hold.into(),
            pins: 1,
            reference: place,
            origin,
            fence: Fence::InTransit,
            ..Mapping::default()
        });
        let mut flags = Flags::count_for(item.kind) | Flags::CREATED | Flags::PINNED | Flags::FENCED;
        flags.set(Flags::ALWAYS_FROM, item.kind.contains(MapType::ALWAYS | MapType::FROM));
        self.references.push(Reference { begin, end, id, item: index as u32, flags, ..Reference::HOST });
        self.flags |= flags;
        place
    }

    /// An overlap with a mapping that is in use may be about to end, so only a settled one is an error.
    #[cold]
    pub(super) fn extension(&mut self, view: &mut View<'_>, item: &Item, id: Id) -> Stop {
        let Ok(mapping) = view.try_record(id) else { return Stop::Busy };
        match self.reference(mapping, id, 0) {
            Ok(_) => extension_error(item, mapping),
            Err(stop) => stop,
        }
    }

    /// Takes back a claim, whole or not. Storage that was given is the caller's to free.
    #[cold]
    pub fn undo_claim(&mut self, view: &mut View<'_>) {
        for reference in self.references[1..].iter_mut().filter(|reference| reference.id != Id::NONE) {
            if reference.flags.intersects(Flags::CREATED | Flags::CREATED_UNIFIED) {
                view.remove(reference.id, reference.begin, reference.end);
                continue;
            }
            let mapping = view.record(reference.id);
            for (flags, count) in [(Flags::DYNAMIC, &mut mapping.dynamic_count), (Flags::HOLD, &mut mapping.hold_count)]
            {
                if reference.flags.contains(flags) && *count != INFINITE {
                    *count = count.saturating_sub(1);
                }
            }
            reference.let_go(mapping);
        }
    }

    /// Each touch that needs storage has its `shift` and `block` by now.
    #[inline(always)]
    pub fn fill(&mut self, view: &mut View<'_>, clauses: &Clauses, rules: Rules) {
        if self.flags.contains(Flags::CREATED) {
            for reference in self.references.iter().filter(|reference| reference.flags.contains(Flags::CREATED)) {
                let mapping = view.record(reference.id);
                (mapping.device, mapping.block) = (reference.device(), reference.block);
            }
        }
        if !self.links.is_empty() {
            self.attach(view, clauses, rules);
        }
        for (index, item) in clauses.items.iter().enumerate().filter(|(_, item)| item.kind.contains(MapType::TO)) {
            let reference = &self.references[item.reference as usize];
            if reference.flags.intersects(Flags::NEEDS_STORAGE) {
                // Nobody sees new storage before the patches, so this copy may run over attached pointers.
                self.upload_whole(item, index);
            } else if item.kind.contains(MapType::ALWAYS) {
                self.upload(view, item, index);
            }
        }
        if !clauses.rows.is_empty() {
            self.move_strided(view, clauses, MapType::TO, |flags, kind| {
                flags.contains(Flags::CREATED) || kind.contains(MapType::ALWAYS)
            });
        }
        if rules.unified_memory {
            self.spare_host_storage();
        }
    }
}

/// An implicit item may use a part that is mapped, but a strided array's elements may all lie in another's gaps.
#[inline(always)]
fn has_gaps(view: &mut View<'_>, id: Id, item: &Item) -> Result<bool, Stop> {
    Ok(item.kind.contains(MapType::SPARSE) && view.try_record(id)?.origin == Origin::Sparse)
}

/// Elements that a mapper's span covers must share its mapping: a kernel reaches them all from one address.
#[cold]
fn refuse_if_within(view: &mut View<'_>, item: &Item, span: &Item, id: Id) -> Result<(), Stop> {
    if item.begin < span.end() && span.begin < item.end() {
        Err(extension_error(span, view.record(id)))
    } else {
        Ok(())
    }
}

fn extension_error(item: &Item, mapping: &Mapping) -> Stop {
    let (wanted, mapped) = (Span(item.begin..item.end()), Span(mapping.begin..mapping.end));
    Stop::Failed(Cause::Extension { wanted, mapped, mapped_name: mapping.name }.about(item.name))
}
