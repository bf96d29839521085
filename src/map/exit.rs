//! Leaving a data environment. A launch already has its references; `exit data` first `locate`s its mappings.
//!
//! `release` decides which mappings end, and copies them out. `finish` ends them. If the device has work to do between
//! the two, `begin_departure` lets the caller release the table's locks meanwhile.

use super::{
    item::{Item, Items, MapType, WORD},
    mapping::{INFINITE, Id, Mapping, Origin, State},
    plan::{Flags, Reference},
    planner::{Direction, Memory, Planner, Sharing, Stop},
    table::{Found, View},
};

/// A construct with more references than this would only push its own mappings out of the cache.
const MOST_CACHED: usize = 64;

const ENDING: Flags = Flags::LEAVING.union(Flags::LEAVING_UNIFIED);

impl<I: Items, M: Memory> Planner<'_, I, M> {
    /// Finds and pins the mappings to release. After an error the caller must `unpin_all`.
    #[inline(always)]
    pub fn locate(&mut self) -> Result<(), Stop> {
        for index in 0..self.items.count() {
            let item = self.items.get(index);
            self.items.set_reference(index, 0);
            if item.kind.intersects(MapType::UNMAPPED) {
                continue;
            }
            let reference = match self.find_item(&item)? {
                // The extended range of another section's mapping.
                Some((id, _)) if item.size == 0 && !self.view.try_record(id)?.holds(item.begin, 0) => 0,
                Some((id, recent)) => self.pin_for_exit(id, item.kind, index, recent)?,
                None => self.rules.allow_absent(&item, false).map(|()| 0)?,
            };
            self.items.set_reference(index, reference);
            if item.kind.contains(MapType::POINTEE)
                && let Found::Within(id) = self.find(item.pointer, WORD)?
                && self.view.try_record(id)?.origin == Origin::BasePointer
            {
                self.pin_for_exit(id, item.kind & (MapType::HOLD | MapType::DELETE), index, Flags::empty())?;
            }
        }
        Ok(())
    }

    #[inline]
    fn pin_for_exit(&mut self, id: Id, kind: MapType, index: usize, more: Flags) -> Result<u32, Stop> {
        let mut flags = Flags::at_exit(kind) | more;
        if kind.contains(MapType::DELETE) {
            flags |= if kind.contains(MapType::HOLD) { Flags::DELETE_HOLD } else { Flags::DELETE_DYNAMIC };
        }
        Ok(self.plan.pin(self.view.try_record(id)?, id, index, flags)?.0)
    }

    /// Gives whether `finish` has anything to do. After an error the caller tries again.
    ///
    /// A mapping that stays and is not copied out is released at once. The others change together or not at all, since
    /// a construct that must wait may keep none in flight.
    #[inline(always)]
    pub fn release(&mut self, device_is_idle: bool, copies_out: bool) -> Result<bool, Stop> {
        let mut has_departures = false;
        for reference in self.plan.references[1..].iter_mut() {
            if !reference.flags.contains(Flags::PINNED) && !pin_again(reference, &mut self.view)? {
                continue;
            }
            let mapping = self.view.try_record(reference.id)?;
            let counts = counts_after(reference.flags, mapping);
            let leaves = counts == (0, 0);
            if !leaves && !reference.flags.contains(Flags::ALWAYS_FROM) {
                (mapping.dynamic_count, mapping.hold_count) = counts;
                reference.flags.remove(Flags::COUNTED | ENDING);
                if device_is_idle {
                    reference.unpin(mapping);
                }
                continue;
            }
            let is_anothers = mapping.state != State::Ready && !reference.flags.contains(Flags::IN_FLIGHT);
            if is_anothers || leaves && mapping.pins > 1 {
                return Err(Stop::InUse);
            }
            has_departures = true;
            reference.flags.remove(ENDING);
            if leaves {
                let is_unified = mapping.origin == Origin::Unified;
                reference.flags |= if is_unified { Flags::LEAVING_UNIFIED } else { Flags::LEAVING };
                self.view.try_hold_range(reference.begin, reference.end)?;
            }
        }
        self.plan.clear_transfers();
        if has_departures && copies_out {
            self.allow_direct_copies(device_is_idle);
            self.copy_items(Direction::ToHost, is_copied_out);
            if !self.items.rows().is_empty() {
                self.copy_strided_items(Direction::ToHost, is_copied_out);
            }
        }
        Ok(has_departures || !device_is_idle || self.plan.flags.contains(Flags::PRIVATE))
    }

    /// Lowers the remaining counts, makes other constructs wait for what is ending, and releases the table's locks.
    #[inline(never)]
    pub fn begin_departure(&mut self) {
        for reference in self.plan.references.iter_mut().filter(|it| it.flags.intersects(Flags::COUNTED | ENDING)) {
            let mapping = self.view.record(reference.id);
            lower_counts(reference, mapping);
            if reference.flags.intersects(ENDING) {
                mapping.state = State::InFlight;
            }
        }
        self.view.release();
    }

    /// Ends what is leaving and lets go of the rest. The device has finished with all of it.
    #[inline(always)]
    pub fn finish(&mut self) {
        let is_small = self.plan.references.len() <= MOST_CACHED;
        for reference in &mut self.plan.references[1..] {
            if reference.flags.contains(Flags::LEAVING) {
                let is_recent = is_small && reference.flags.contains(Flags::RECENT);
                let may_cache = || is_recent && self.rules.sharing == Sharing::Separate && self.memory.may_cache();
                self.view.end_mapping(reference.id, may_cache, &mut self.plan.unused);
            } else if reference.flags.contains(Flags::LEAVING_UNIFIED) {
                self.view.remove(reference.id, reference.begin, reference.end);
            } else if reference.flags.contains(Flags::PRIVATE) {
                self.plan.unused.push(reference.storage());
            } else if reference.flags.contains(Flags::PINNED) {
                let mapping = self.view.record(reference.id);
                lower_counts(reference, mapping);
                reference.unpin(mapping);
            }
        }
    }
}

fn is_copied_out(&Reference { flags, .. }: &Reference, item: &Item) -> bool {
    flags.contains(Flags::LEAVING) || flags.contains(Flags::ALWAYS_FROM) && item.kind.contains(MapType::ALWAYS)
}

/// A construct that had to wait has let go meanwhile. Gives false if it has no count to lower, or if another construct
/// has removed the mapping since.
#[cold]
fn pin_again(reference: &mut Reference, view: &mut View<'_>) -> Result<bool, Stop> {
    reference.flags.remove(ENDING);
    if !reference.flags.intersects(Flags::COUNTED) {
        return Ok(false);
    }
    // The shard may have shrunk, too.
    let record = view.held.try_get(reference.id.shard())?.records.get_mut(reference.id.slot());
    let is_same = |it: &Mapping| (it.begin, it.end, it.device) == (reference.begin, reference.end, reference.device());
    let Some(mapping) = record.filter(|mapping| is_same(mapping) && mapping.is_live()) else {
        reference.flags = Flags::empty();
        return Ok(false);
    };
    if mapping.state != State::Ready {
        return Err(Stop::InUse);
    }
    mapping.pins += 1;
    reference.flags |= Flags::PINNED;
    Ok(true)
}

fn lower_counts(reference: &mut Reference, mapping: &mut Mapping) {
    (mapping.dynamic_count, mapping.hold_count) = counts_after(reference.flags, mapping);
    reference.flags.remove(Flags::COUNTED);
}

#[inline(always)]
fn counts_after(flags: Flags, mapping: &Mapping) -> (u32, u32) {
    let lower = |count: u32, counted: Flags, deleted: Flags| match count {
        _ if !flags.contains(counted) || count == INFINITE => count,
        _ if flags.contains(deleted) => 0,
        _ => count.saturating_sub(1),
    };
    (
        lower(mapping.dynamic_count, Flags::DYNAMIC, Flags::DELETE_DYNAMIC),
        lower(mapping.hold_count, Flags::HOLD, Flags::DELETE_HOLD),
    )
}
