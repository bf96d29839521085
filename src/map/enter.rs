//! Entering a data environment.
//!
//! `claim` finds or creates each item's mapping, counts it and fills what is new. It can be undone. If some storage needs
//! the driver, the caller allocates that next. `complete` then changes what other constructs can see.

use super::{
    item::{Item, Items, MapType},
    mapping::{Block, INFINITE, Id, Mapping, Origin, State},
    plan::{Flags, Plan, Reference},
    planner::{Direction, Memory, Planner, Rules, Sharing, Stop, not_present},
    table::Found,
};
use crate::base::{Cause, Span, host_memory};

/// A reference, and its index.
type Claim = (u32, Reference);

const ON_HOST: Claim = (0, Reference::HOST);

impl Plan {
    /// Raises the mapping's count, unless this construct has done so.
    #[inline(always)]
    fn count(
        &mut self,
        mapping: &mut Mapping,
        id: Id,
        kind: MapType,
        index: usize,
        more: Flags,
    ) -> Result<Claim, Stop> {
        let counted = Flags::count_for(kind);
        let (reference, before) = self.pin(mapping, id, index, counted | more)?;
        if !before.flags.contains(counted) {
            let count = if counted == Flags::HOLD { &mut mapping.hold_count } else { &mut mapping.dynamic_count };
            *count = count.saturating_add(1);
        }
        Ok((reference, Reference { flags: before.flags | more, ..before }))
    }

    /// Makes a cached mapping a new one.
    #[inline(always)]
    fn reuse(&mut self, mapping: &mut Mapping, id: Id, item: &Item, index: usize) -> Result<Claim, Stop> {
        (mapping.state, mapping.name) = (State::Ready, item.name);
        (mapping.dynamic_count, mapping.hold_count, mapping.pins) = (0, 0, 0);
        self.flags |= Flags::CREATED | Flags::STORED;
        let (number, reference) =
            self.count(mapping, id, item.kind, index, Flags::CREATED | Flags::STORED | Flags::RECENT)?;
        // The same range, but now the compiler knows that a copy of the item needs no clipping.
        Ok((number, Reference { begin: item.begin, end: item.end(), ..reference }))
    }
}

/// Whether the mapping is cached, and is what the item would create. Its storage is then aligned for the item.
#[inline(always)]
fn is_reusable(mapping: &Mapping, item: &Item, rules: Rules) -> bool {
    mapping.state == State::Cached
        && (mapping.begin, mapping.end, mapping.base) == (item.begin, item.end(), item.base)
        && !item.kind.contains(MapType::SPARSE)
        && !rules.stays_on_host(item.kind)
}

impl<I: Items, M: Memory> Planner<'_, I, M> {
    /// After an error the caller must `undo_claim`.
    #[inline(always)]
    pub fn claim(&mut self, is_launch: bool) -> Result<(), Stop> {
        for index in 0.. {
            let Some(kind) = self.items.try_kind(index) else { break };
            if kind.intersects(MapType::UNMAPPED | MapType::SPARSE) {
                match kind.intersects(MapType::PRIVATE | MapType::ENCLOSING | MapType::SPARSE) {
                    true => self.claim_unusual(index, is_launch)?,
                    false => self.enter_item(&self.items.get(index), index, ON_HOST, is_launch)?,
                }
                continue;
            }
            // A loop's constructs take the first two ways. They are `claim_range`'s own, without the search.
            let item = self.items.get_range(index);
            match self.plan.hints.recall(&mut self.view, item.begin, item.size) {
                Some((id, mapping)) if mapping.pins == 0 => {
                    let claim = self.plan.count(mapping, id, kind, index, Flags::empty())?;
                    self.enter_item(&item, index, claim, is_launch)?;
                }
                Some((id, mapping)) if item.base == item.begin && is_reusable(mapping, &item, self.rules) => {
                    let claim = self.plan.reuse(mapping, id, &Item { name: self.items.name(index), ..item }, index)?;
                    self.enter_item(&item, index, claim, is_launch)?;
                }
                hint => {
                    let hint = hint.filter(|(_, mapping)| mapping.state != State::Cached).map(|(id, _)| id);
                    self.claim_range(index, hint, is_launch)?;
                }
            }
        }
        if self.has_pointers_to_link() {
            self.link_pointers()?;
            self.collect_arguments();
        }
        Ok(())
    }

    /// Gives an item its reference. If this construct has made the storage, it copies the item in: nobody sees that
    /// storage yet, and no pointer in it is attached.
    #[inline(always)]
    fn enter_item(
        &mut self,
        item: &Item,
        index: usize,
        (number, reference): Claim,
        is_launch: bool,
    ) -> Result<(), Stop> {
        self.items.set_reference(index, number);
        if is_launch && item.kind.contains(MapType::ARGUMENT) {
            self.plan.arguments.push(item.base.wrapping_add(reference.shift) as u64);
        }
        if reference.flags.intersects(Flags::NEW) {
            if item.kind.contains(MapType::PRESENT)
                || self.items.kinds().contains(MapType::MAPPER_SPAN) && self.short_span.is_some()
            {
                self.check_new(index)?;
            }
            if item.kind & (MapType::TO | MapType::ATTACH | MapType::STRIDED) == MapType::TO {
                self.copy(Direction::ToDevice, item.range(), index, number, &reference);
            }
        }
        Ok(())
    }

    /// Translates a launch's arguments again, after references have changed.
    fn collect_arguments(&mut self) {
        if self.plan.arguments.len() > 1 {
            self.plan.arguments.truncate(1);
            for index in (0..self.items.count()).filter(|&index| self.items.kind(index).contains(MapType::ARGUMENT)) {
                self.plan.arguments.push(self.plan.argument(&self.items.get(index), index) as u64);
            }
        }
    }

    #[inline(never)]
    fn claim_unusual(&mut self, index: usize, is_launch: bool) -> Result<(), Stop> {
        let item = self.items.get(index);
        if item.kind.contains(MapType::PRIVATE) {
            let claim = if item.size == 0 { ON_HOST } else { self.create_private(&item, index)? };
            return self.enter_item(&item, index, claim, is_launch);
        }
        let found = self.find(item.begin, item.size)?;
        if let (Found::Within(id) | Found::Partly(id), true) = (found, item.kind.contains(MapType::SPARSE)) {
            // Strided arrays may interleave, and one cannot use another's gaps. It waits while only launches have that.
            let mapping = self.view.try_record(id)?;
            let is_temporary = mapping.hold_count == 0 && mapping.dynamic_count <= mapping.pins;
            if mapping.origin == Origin::Sparse && is_temporary && self.plan.reference_to(mapping, id).is_none() {
                return Err(Stop::InUse);
            }
        }
        if item.kind.contains(MapType::ENCLOSING) && found != Found::Absent {
            self.items.set_reference(index, 0);
            return Ok(());
        }
        self.claim_range(index, None, is_launch)
    }

    /// `hint` is the mapping that holds the item, if that is known.
    #[inline(never)]
    fn claim_range(&mut self, index: usize, hint: Option<Id>, is_launch: bool) -> Result<(), Stop> {
        let (item, rules) = (Item { name: self.items.name(index), ..self.items.get_range(index) }, self.rules);
        item.check_range()?;
        let found = match hint.or_else(|| self.find_in_last(item.begin, item.size)) {
            Some(id) => Found::Within(id),
            None => {
                host_memory::prefetch(item.begin, item.size);
                self.plan.hints.search(&mut self.view, item.begin, item.size, |it| is_reusable(it, &item, rules))?
            }
        };
        let claim = match found {
            Found::Within(id) => match self.view.try_record(id)? {
                mapping if mapping.state == State::Cached => {
                    let claim = self.plan.reuse(mapping, id, &item, index)?;
                    self.view.note_extended_range(id);
                    claim
                }
                mapping => {
                    let claim = self.plan.count(mapping, id, item.kind, index, Flags::empty())?;
                    self.last_found = claim.0;
                    claim
                }
            },
            // What it points at may be mapped by a later item.
            Found::Absent if item.size == 0 => {
                self.has_loose_pointer = true;
                ON_HOST
            }
            Found::Absent if rules.stays_on_host(item.kind) => match is_launch && rules.sharing == Sharing::Unified {
                true => ON_HOST,
                // The mapping tells `omp_target_is_present`, and a later `close`, that the data is there already.
                false => self.create(&Item { base: item.begin, ..item }, index, Origin::Unified, Flags::empty())?,
            },
            Found::Absent if item.kind.contains(MapType::PRESENT) => return Err(not_present(item, false)),
            Found::Absent => {
                let origin = if item.kind.contains(MapType::SPARSE) { Origin::Sparse } else { Origin::Clause };
                self.create(&item, index, origin, if is_launch { Flags::RECENT } else { Flags::empty() })?
            }
            Found::Partly(id) => self.claim_part(id, index)?,
        };
        self.enter_item(&item, index, claim, is_launch)
    }

    /// For an item of which the mapping holds only a part.
    #[cold]
    fn claim_part(&mut self, id: Id, index: usize) -> Result<Claim, Stop> {
        let (item, mapping) = (self.items.get(index), self.view.try_record(id)?);
        if !self.items.is_enclosed() && self.plan.has_created(mapping, id) {
            return Err(Stop::Overlap);
        }
        // An implicit item may use the part, but a strided array's elements may all lie in another's gaps.
        let has_gaps = item.kind.contains(MapType::SPARSE) && mapping.origin == Origin::Sparse;
        if !item.kind.contains(MapType::IMPLICIT) || has_gaps {
            return self.refuse_extension(&item, id).map(|()| ON_HOST);
        }
        if item.kind.contains(MapType::MAPPER_SPAN) {
            self.short_span = Some(index as u32);
        }
        self.count(id, item.kind, index)
    }

    /// Only a mapping whose storage is the host's can be extended.
    #[cold]
    pub(super) fn refuse_extension(&mut self, item: &Item, id: Id) -> Result<(), Stop> {
        let Mapping { begin, end, device, name: mapped_name, .. } = *self.view.try_record(id)?;
        if self.rules.sharing != Sharing::Separate && device == begin {
            return Ok(());
        }
        // One that is in flight may be about to end, and this then waits instead.
        self.pin(id, 0)?;
        let (wanted, mapped) = (Span(item.begin..item.end()), Span(begin..end));
        let must_be_present = item.kind.contains(MapType::PRESENT);
        Err(Cause::Extension { wanted, mapped, mapped_name, must_be_present }.about(item.name).into())
    }

    pub(super) fn count(&mut self, id: Id, kind: MapType, index: usize) -> Result<Claim, Stop> {
        self.plan.count(self.view.try_record(id)?, id, kind, index, Flags::empty())
    }

    /// The item has just been found absent.
    #[inline(always)]
    pub(super) fn create(
        &mut self,
        item: &Item,
        index: usize,
        origin: Origin,
        mut flags: Flags,
    ) -> Result<Claim, Stop> {
        let Item { begin, base, name, .. } = *item;
        let mut mapping = Mapping { begin, end: item.end(), base, name, origin, ..Mapping::default() };
        if origin == Origin::Unified {
            (mapping.device, flags) = (begin, flags | Flags::CREATED_UNIFIED);
        } else if let Some(storage) = self.try_allocate(item) {
            ((mapping.device, mapping.block), flags) = (storage, flags | Flags::CREATED | Flags::STORED);
        } else {
            (mapping.state, flags) = (State::InFlight, flags | Flags::CREATED | Flags::IN_FLIGHT);
        }
        let id = self.view.insert(&mapping);
        self.plan.hints.note(begin, id);
        self.plan.flags |= flags;
        self.plan.count(self.view.record(id), id, item.kind, index, flags)
    }

    fn create_private(&mut self, item: &Item, index: usize) -> Result<Claim, Stop> {
        item.check_range()?;
        // A private pointer that is attached has its own bytes at `pointer`.
        let begin = if item.kind.contains(MapType::ATTACH) { item.pointer } else { item.begin };
        let (end, flags) = (begin + item.size, Flags::PRIVATE);
        let mut reference = Reference { begin, end, item: index as u32, flags, ..Reference::HOST };
        if let Some((device, block)) = self.try_allocate(&Item { begin, ..*item }) {
            reference.store_at(device, block);
        }
        self.plan.flags |= flags;
        self.plan.references.push(reference);
        Ok((self.plan.references.len() as u32 - 1, reference))
    }

    /// Once one allocation must wait for the driver, the rest wait with it, and so do all copies.
    #[inline]
    fn try_allocate(&mut self, item: &Item) -> Option<(usize, Block)> {
        let storage = if self.lacks_storage { None } else { self.memory.try_allocate(item) };
        if storage.is_none() {
            (self.lacks_storage, self.direct_bytes) = (true, 0);
        }
        storage
    }

    #[cold]
    fn check_new(&mut self, index: usize) -> Result<(), Stop> {
        let item = self.items.get(index);
        let reference = self.plan.references[item.reference as usize];
        if reference.flags.contains(Flags::PRIVATE) {
            return Ok(());
        }
        // `present` asks about the time before the construct.
        self.rules.allow_absent(&item, false)?;
        // Elements that a mapper's span covers must share its mapping: a kernel reaches them all from one address.
        match self.short_span.map(|span| self.items.get(span as usize)) {
            Some(span) if reference.item as usize == index && item.begin < span.end() && span.begin < item.end() => {
                self.refuse_extension(&span, self.plan.references[span.reference as usize].id)
            }
            _ => Ok(()),
        }
    }

    /// Takes back a claim, whole or not. The storage that it has given is then unused.
    #[cold]
    pub fn undo_claim(&mut self) {
        for reference in &mut self.plan.references[1..] {
            self.plan.unused.extend(reference.flags.contains(Flags::STORED).then(|| reference.storage()));
            if reference.flags.intersects(Flags::CREATED | Flags::CREATED_UNIFIED) {
                self.view.remove(reference.id, reference.begin, reference.end);
            } else if reference.flags.contains(Flags::PINNED) {
                let mapping = self.view.record(reference.id);
                let counts = [(Flags::DYNAMIC, &mut mapping.dynamic_count), (Flags::HOLD, &mut mapping.hold_count)];
                for (_, count) in
                    counts.into_iter().filter(|(flag, it)| reference.flags.contains(*flag) && **it != INFINITE)
                {
                    *count = count.saturating_sub(1);
                }
                reference.unpin(mapping);
            }
        }
    }

    /// Whether `check_storage` has anything to do.
    #[inline]
    pub fn has_unchecked_storage(&self) -> bool {
        self.plan.flags.contains(Flags::STORED) && self.memory.direct_bytes() == 0
    }

    /// Cached mappings may lie apart, where new ones would travel as one. Their storage is then unused, and they lack
    /// some.
    pub fn check_storage(&mut self) {
        let Plan { references, unused, .. } = &mut *self.plan;
        if self.memory.may_keep_storage(references) {
            return;
        }
        for reference in references.iter_mut().filter(|reference| reference.flags.contains(Flags::STORED)) {
            unused.push(reference.storage());
            reference.flags.remove(Flags::STORED);
            (reference.block, reference.packed_in) = (Block::NONE, 0);
            if reference.flags.contains(Flags::CREATED) {
                let mapping = self.view.record(reference.id);
                (mapping.device, mapping.block) = (0, Block::NONE);
            }
        }
        self.lacks_storage = true;
    }

    /// Releases the table's locks, and makes other constructs wait for all that this one has yet to write.
    pub fn release_table(&mut self) {
        if self.plan.flags.intersects(Flags::STORED | Flags::CREATED_UNIFIED) {
            let is_new = |it: &&mut Reference| it.flags.intersects(Flags::CREATED | Flags::CREATED_UNIFIED);
            for reference in self.plan.references[1..].iter_mut().filter(is_new) {
                self.view.record(reference.id).state = State::InFlight;
                reference.flags |= Flags::IN_FLIGHT;
                self.plan.flags |= Flags::IN_FLIGHT;
            }
        }
        if self.lacks_storage {
            (0..self.plan.links.len()).for_each(|index| self.mark_in_flight(self.plan.links[index].holder));
        }
        self.view.release();
    }

    /// The caller has stored each reference that lacked storage.
    pub fn note_storage(&mut self) {
        let Plan { references, uploads, .. } = &mut *self.plan;
        for reference in references.iter().filter(|reference| reference.flags.contains(Flags::CREATED)) {
            let mapping = self.view.record(reference.id);
            (mapping.device, mapping.block) = (reference.device(), reference.block);
        }
        for upload in uploads {
            upload.device = upload.host.wrapping_add(references[upload.reference as usize].shift);
        }
        self.lacks_storage = false;
        self.collect_arguments();
    }

    /// Whether `complete` has anything to do.
    #[inline]
    pub fn has_more_to_write(&self) -> bool {
        !self.plan.links.is_empty() || self.items.kinds().intersects(MapType::ALWAYS | MapType::STRIDED)
    }

    /// Attaches pointers, and copies into mappings that were present. Nothing can fail any more.
    pub fn complete(&mut self) {
        if !self.plan.links.is_empty() {
            self.attach();
        }
        if self.items.kinds().contains(MapType::ALWAYS) {
            self.note_always_from();
            self.copy_items(Direction::ToDevice, |reference, item| {
                item.kind.contains(MapType::ALWAYS) && !reference.flags.intersects(Flags::NEW)
            });
        }
        if !self.items.rows().is_empty() {
            self.copy_strided_items(Direction::ToDevice, |reference, item| {
                reference.flags.contains(Flags::CREATED) || item.kind.contains(MapType::ALWAYS)
            });
        }
    }

    /// Lets other constructs use what this one has written: its uploads have landed.
    pub fn mark_ready(&mut self) {
        if self.plan.flags.contains(Flags::IN_FLIGHT) {
            for reference in self.plan.references.iter_mut().filter(|it| it.flags.contains(Flags::IN_FLIGHT)) {
                self.view.record(reference.id).state = State::Ready;
                reference.flags.remove(Flags::IN_FLIGHT);
            }
        }
    }

    /// Whether the end of a launch is expected to copy out or to free something.
    #[inline]
    pub fn may_copy_out(&self) -> bool {
        self.plan.flags.contains(Flags::CREATED) || self.items.kinds().contains(MapType::ALWAYS | MapType::FROM)
    }
}
