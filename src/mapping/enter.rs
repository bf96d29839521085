//! Entering a data environment, in two steps under one hold of the table.
//!
//! `claim` finds or creates each item's mapping and counts it; it can be undone. The caller then gives storage to what
//! is new, and `fill` plans the transfers.

use super::{
    item::{Clauses, Item, MapType},
    plan::{Plan, Role, Rules, Stop, Touch, not_present},
    record::{Fence, INFINITE, Id, Mapping, Origin},
    table::{Found, View},
};
use crate::error::{Cause, Span};

impl Plan {
    /// After an error the caller must `undo_claim`.
    #[inline(always)]
    pub fn claim(&mut self, view: &mut View<'_>, items: &mut [Item], rules: Rules) -> Result<(), Stop> {
        const UNUSUAL: MapType = MapType::LITERAL
            .union(MapType::PRIVATE)
            .union(MapType::ATTACH)
            .union(MapType::CAPTURE)
            .union(MapType::POINTEE);
        // A mapper's span that met a smaller mapping.
        let mut short_span = None;
        for (index, item) in items.iter_mut().enumerate() {
            item.touch = 0;
            if item.kind.intersects(UNUSUAL) && !self.sort_unusual(item, index) {
                continue;
            }
            let found = if item.size == 0 {
                view.find_address(item.begin)?.map_or(Found::Absent, Found::Within)
            } else {
                view.find(item.begin, item.end())?
            };
            match found {
                Found::Within(id) => item.touch = self.count(view, id, item.kind, index)?,
                // What it points at may be mapped by a later item.
                Found::Absent if item.size == 0 => {
                    if !item.kind.contains(MapType::POINTEE) {
                        self.late.push(index as u32);
                    }
                }
                Found::Absent => {
                    if rules.unified_memory && stays_on_host(item.kind) {
                        continue;
                    }
                    if item.kind.contains(MapType::PRESENT) {
                        return Err(not_present(item, false));
                    }
                    if let Some((span, id)) = short_span {
                        refuse_if_within(view, item, &span, id)?;
                    }
                    item.touch = self.create(view, item, index, Origin::Clause);
                }
                Found::Partly(id) if item.kind.contains(MapType::IMPLICIT) => {
                    item.touch = self.count(view, id, item.kind, index)?;
                    if item.kind.contains(MapType::MAPPER_SPAN) {
                        short_span = Some((*item, id));
                    }
                }
                Found::Partly(id) => return Err(self.extension(view, item, id)),
            }
        }
        if self.late.is_empty() { Ok(()) } else { self.claim_late(view, items, rules) }
    }

    /// Gives whether the item also maps its range in the usual way.
    #[inline]
    fn sort_unusual(&mut self, item: &mut Item, index: usize) -> bool {
        if item.kind.intersects(MapType::ATTACH | MapType::CAPTURE | MapType::POINTEE) {
            self.late.push(index as u32);
        }
        if item.kind.contains(MapType::PRIVATE) && item.size != 0 {
            // A private pointer that is attached has its own bytes at `pointer`, and the kernel gets their address.
            let begin = if item.kind.contains(MapType::ATTACH) { item.pointer } else { item.begin };
            let (end, id, role) = (begin + item.size, Id::NONE, Role::PRIVATE);
            item.touch = self.touches.len() as u32;
            self.touches.push(Touch { begin, end, id, item: index as u32, role, ..Touch::HOST });
            self.roles |= role;
        }
        !item.kind.intersects(MapType::UNMAPPED)
    }

    /// Raises the mapping's count, unless this construct has done so.
    #[inline(always)]
    pub(super) fn count(&mut self, view: &mut View<'_>, id: Id, kind: MapType, index: usize) -> Result<u32, Stop> {
        let mapping = view.try_record(id)?;
        let (place, touch) = self.touch(mapping, id, index)?;
        let role = Role::count_for(kind);
        if !touch.role.contains(role) {
            touch.role |= role;
            let count = if role == Role::HOLD { &mut mapping.hold_count } else { &mut mapping.dynamic_count };
            *count = count.saturating_add(1);
        }
        if kind.contains(MapType::ALWAYS | MapType::FROM) {
            touch.role |= Role::ALWAYS_FROM;
        }
        Ok(place)
    }

    #[inline(always)]
    pub(super) fn create(&mut self, view: &mut View<'_>, item: &Item, index: usize, origin: Origin) -> u32 {
        let (begin, end, place) = (item.begin, item.end(), self.touches.len() as u32);
        let is_hold = item.kind.contains(MapType::HOLD);
        let id = view.insert(Mapping {
            begin,
            end,
            base: item.base,
            name: item.name,
            dynamic_count: (!is_hold).into(),
            hold_count: is_hold.into(),
            pins: 1,
            touch: place,
            origin,
            fence: Fence::InTransit,
            ..Mapping::default()
        });
        let mut role = Role::count_for(item.kind) | Role::CREATED | Role::PINNED | Role::FENCED;
        role.set(Role::ALWAYS_FROM, item.kind.contains(MapType::ALWAYS | MapType::FROM));
        self.touches.push(Touch { begin, end, id, item: index as u32, role, ..Touch::HOST });
        self.roles |= role;
        place
    }

    /// An overlap with a mapping that is in use may be about to end, so only a settled one is an error.
    #[cold]
    pub(super) fn extension(&mut self, view: &mut View<'_>, item: &Item, id: Id) -> Stop {
        let Ok(mapping) = view.try_record(id) else { return Stop::Busy };
        match self.touch(mapping, id, 0) {
            Ok(_) => extension_error(item, mapping),
            Err(stop) => stop,
        }
    }

    /// Takes back a claim, whole or not. Storage that was given is the caller's to free.
    #[cold]
    pub fn undo_claim(&mut self, view: &mut View<'_>) {
        for touch in self.touches[1..].iter_mut().filter(|touch| touch.id != Id::NONE) {
            if touch.role.contains(Role::CREATED) {
                view.remove(touch.id, touch.begin, touch.end);
                continue;
            }
            let mapping = view.record(touch.id);
            for (role, count) in [(Role::DYNAMIC, &mut mapping.dynamic_count), (Role::HOLD, &mut mapping.hold_count)] {
                if touch.role.contains(role) && *count != INFINITE {
                    *count = count.saturating_sub(1);
                }
            }
            touch.let_go(mapping);
        }
    }

    /// Each touch that needs storage has its `shift` and `block` by now.
    #[inline(always)]
    pub fn fill(&mut self, view: &mut View<'_>, clauses: &Clauses, rules: Rules) {
        if self.roles.contains(Role::CREATED) {
            for touch in self.touches.iter().filter(|touch| touch.role.contains(Role::CREATED)) {
                let mapping = view.record(touch.id);
                (mapping.device, mapping.block) = (touch.device(), touch.block);
            }
        }
        if !self.links.is_empty() {
            self.attach(view, clauses, rules);
        }
        for (index, item) in clauses.items.iter().enumerate().filter(|(_, item)| item.kind.contains(MapType::TO)) {
            let touch = &self.touches[item.touch as usize];
            if touch.role.intersects(Role::NEEDS_STORAGE) {
                // Nobody sees new storage before the patches, so this copy may run over attached pointers.
                self.upload_whole(item, index);
            } else if item.kind.contains(MapType::ALWAYS) {
                self.upload(view, item, index);
            }
        }
    }
}

/// Under unified memory only `close` makes a copy, and a member cannot leave its parent.
fn stays_on_host(kind: MapType) -> bool {
    !kind.contains(MapType::CLOSE) || kind & (MapType::MEMBER | MapType::POINTEE) == MapType::MEMBER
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
