//! Leaving a data environment. A launch already has its references; `exit data` first `locate`s its mappings.
//!
//! `release` decides which mappings end, and copies them out. `finish` ends them. If the device has work to do between
//! the two, `begin_departure` lets the caller release the table's locks meanwhile.

use super::{
    item::{Item, Items, MapType, WORD},
    mapping::{Caching, INFINITE, Id, Mapping, Origin, State},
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
        for index in 0.. {
            let Some(kind) = self.items.try_kind(index) else { break };
            if kind.intersects(MapType::UNMAPPED) {
                self.items.set_reference(index, 0);
                continue;
            }
            let item = self.items.get_range(index);
            let reference = match self.find_item(&item)? {
                // The extended range of another section's mapping.
                Some((id, _)) if item.size == 0 && !self.view.try_record(id)?.holds(item.begin, 0) => 0,
                Some((id, recent)) => self.pin_for_exit(id, item.kind, index, recent)?,
                None => self.rules.allow_absent(&self.items.get(index), false).map(|()| 0)?,
            };
            self.items.set_reference(index, reference);
            if item.kind.contains(MapType::POINTEE)
                && let Found::Within(id) = self.find(item.pointer, WORD)?
                && self.view.try_record(id)?.origin == Origin::BasePointer
            {
                self.pin_for_exit(id, item.kind & (MapType::HOLD | MapType::DELETE), index, Flags::empty())?;
            }
        }
        if self.items.kinds().contains(MapType::ALWAYS) {
            self.note_always_from();
        }
        Ok(())
    }

    #[inline(always)]
    fn pin_for_exit(&mut self, id: Id, kind: MapType, index: usize, more: Flags) -> Result<u32, Stop> {
        let mut flags = Flags::count_for(kind) | more;
        if kind.contains(MapType::DELETE) {
            flags |= if kind.contains(MapType::HOLD) { Flags::DELETE_HOLD } else { Flags::DELETE_DYNAMIC };
        }
        Ok(self.plan.pin(self.view.try_record(id)?, id, index, flags)?.0)
    }

    /// Marks the references that an item copies out whatever their count is.
    pub(super) fn note_always_from(&mut self) {
        for index in 0..self.items.count() {
            let item = self.items.get(index);
            let flags = &mut self.plan.references[item.reference as usize].flags;
            if item.kind.contains(MapType::ALWAYS | MapType::FROM) && flags.intersects(Flags::COUNTED) {
                *flags |= Flags::ALWAYS_FROM;
            }
        }
    }

    /// Gives whether `finish` has anything to do. After an error the caller tries again.
    ///
    /// A mapping that stays and is not copied out is released at once. The others change together or not at all, since
    /// a construct that must wait may keep none in flight.
    #[inline(always)]
    pub fn release(&mut self, device_is_idle: bool, copies_out: bool) -> Result<bool, Stop> {
        const PRESENT: Flags = Flags::DYNAMIC.union(Flags::PINNED);
        const TEMPORARY: Flags = PRESENT.union(Flags::CREATED).union(Flags::STORED).union(Flags::RECENT);
        let (mut has_departures, mut is_unfinished) = (false, !device_is_idle);
        for reference in &mut self.plan.references[1..] {
            // The first two arms only let the compiler specialise the call for the commonest flags.
            let released = match reference.flags {
                PRESENT if device_is_idle => release_one(reference, PRESENT, &mut self.view, true),
                TEMPORARY => release_one(reference, TEMPORARY, &mut self.view, device_is_idle),
                _ => pin_and_release(reference, &mut self.view, device_is_idle),
            };
            match released {
                Fate::Released => {}
                Fate::Cached => has_departures = true,
                Fate::Unfinished => (has_departures, is_unfinished) = (true, true),
                Fate::Busy | Fate::InUse => {
                    self.take_back_from_cache();
                    return Err(if let Fate::Busy = released { Stop::Busy } else { Stop::InUse });
                }
            }
        }
        if has_departures && copies_out {
            self.allow_direct_copies(device_is_idle);
            self.copy_items(Direction::ToHost, is_copied_out);
            if !self.items.rows().is_empty() {
                self.copy_strided_items(Direction::ToHost, is_copied_out);
            }
        }
        Ok(is_unfinished)
    }

    /// Nobody has seen what `release` has cached, since its shards are still held.
    #[cold]
    fn take_back_from_cache(&mut self) {
        for reference in self.plan.references.iter_mut().filter(|it| it.flags.contains(Flags::CACHED)) {
            self.view.record(reference.id).state = State::Ready;
            reference.flags.remove(Flags::CACHED);
        }
    }

    /// Lowers the remaining counts, makes other constructs wait for what is ending, and releases the table's locks.
    #[inline(never)]
    pub fn begin_departure(&mut self) {
        let is_shared =
            |it: &&mut Reference| it.flags.intersects(Flags::COUNTED | ENDING) && !it.flags.contains(Flags::UNSEEN);
        for reference in self.plan.references[1..].iter_mut().filter(is_shared) {
            let mapping = self.view.record(reference.id);
            lower_counts(reference, mapping);
            if reference.flags.intersects(ENDING) {
                mapping.state = State::InFlight;
                reference.flags.remove(Flags::CACHED);
            }
        }
        self.view.release();
    }

    /// Ends what is leaving and lets go of the rest. The device has finished with all of it.
    #[inline(always)]
    pub fn finish(&mut self) {
        let may_cache = self.plan.references.len() <= MOST_CACHED && self.rules.sharing == Sharing::Separate;
        let caching = if may_cache { self.memory.caching() } else { Caching::Never };
        for reference in &mut self.plan.references[1..] {
            if reference.flags.contains(Flags::CACHED) {
                continue;
            } else if reference.flags.contains(Flags::LEAVING) {
                let caching = if reference.flags.contains(Flags::RECENT) { caching } else { Caching::Never };
                self.view.end_mapping(reference.id, caching, &mut self.plan.unused);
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

/// What `release` has done with a reference.
enum Fate {
    Released,
    /// The mapping has ended, and keeps its storage while its shard is held.
    Cached,
    /// It is left for `finish`.
    Unfinished,
    /// These two are `Stop`'s. A `Result` would cost each reference seven instructions.
    Busy,
    InUse,
}

/// `flags` are the reference's.
#[inline(always)]
fn release_one(reference: &mut Reference, flags: Flags, view: &mut View<'_>, device_is_idle: bool) -> Fate {
    let Ok(mapping) = view.try_record(reference.id) else { return Fate::Busy };
    let counts = counts_after(flags, mapping);
    let leaves = counts.0 == 0 && counts.1 == 0;
    if !leaves && !flags.contains(Flags::ALWAYS_FROM) {
        (mapping.dynamic_count, mapping.hold_count) = counts;
        reference.flags = flags - Flags::COUNTED;
        if device_is_idle {
            reference.unpin(mapping);
        }
        return Fate::Released;
    }
    let is_anothers = mapping.state != State::Ready && !flags.contains(Flags::IN_FLIGHT);
    if is_anothers || leaves && mapping.pins > 1 {
        return Fate::InUse;
    }
    if leaves && mapping.is_ready_for_cache() && !flags.contains(Flags::IN_FLIGHT) {
        mapping.set_cached();
        reference.flags = flags | Flags::LEAVING | Flags::CACHED;
        return Fate::Cached;
    }
    if leaves {
        reference.flags |= if mapping.origin == Origin::Unified { Flags::LEAVING_UNIFIED } else { Flags::LEAVING };
        if view.try_hold_range(reference.begin, reference.end).is_err() {
            return Fate::Busy;
        }
    }
    Fate::Unfinished
}

fn is_copied_out(&Reference { flags, .. }: &Reference, item: &Item) -> bool {
    flags.contains(Flags::LEAVING) || flags.contains(Flags::ALWAYS_FROM) && item.kind.contains(MapType::ALWAYS)
}

#[inline(always)]
fn pin_and_release(reference: &mut Reference, view: &mut View<'_>, device_is_idle: bool) -> Fate {
    reference.flags.remove(ENDING);
    if reference.flags.contains(Flags::UNSEEN) {
        reference.flags |= Flags::LEAVING;
    }
    if reference.flags.intersects(Flags::FREES_STORAGE) {
        return Fate::Unfinished;
    }
    if !reference.flags.contains(Flags::PINNED)
        && let Err(fate) = pin_again(reference, view)
    {
        return fate;
    }
    release_one(reference, reference.flags, view, device_is_idle)
}

/// A construct that had to wait has let go meanwhile. The reference is `Released` if it has no count to lower, or if another construct
/// has removed the mapping since.
#[cold]
fn pin_again(reference: &mut Reference, view: &mut View<'_>) -> Result<(), Fate> {
    if !reference.flags.intersects(Flags::COUNTED) {
        return Err(Fate::Released);
    }
    // The shard may have shrunk, too.
    let record = view.held.try_get(reference.id.shard()).or(Err(Fate::Busy))?.records.get_mut(reference.id.slot());
    let is_same = |it: &Mapping| (it.begin, it.end, it.device) == (reference.begin, reference.end, reference.device());
    let Some(mapping) = record.filter(|mapping| is_same(mapping) && mapping.is_live()) else {
        reference.flags = Flags::empty();
        return Err(Fate::Released);
    };
    if mapping.state != State::Ready {
        return Err(Fate::InUse);
    }
    mapping.pins += 1;
    reference.flags |= Flags::PINNED;
    Ok(())
}

fn lower_counts(reference: &mut Reference, mapping: &mut Mapping) {
    (mapping.dynamic_count, mapping.hold_count) = counts_after(reference.flags, mapping);
    reference.flags.remove(Flags::COUNTED);
}

#[inline(always)]
fn counts_after(flags: Flags, mapping: &Mapping) -> (u32, u32) {
    let lower = |count: u32, counted: Flags, deleted: Flags| match count {
        _ if (1..INFINITE).contains(&count) && flags.contains(counted) => {
            if flags.contains(deleted) {
                0
            } else {
                count - 1
            }
        }
        _ => count,
    };
    (
        lower(mapping.dynamic_count, Flags::DYNAMIC, Flags::DELETE_DYNAMIC),
        lower(mapping.hold_count, Flags::HOLD, Flags::DELETE_HOLD),
    )
}
