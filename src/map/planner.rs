//! One construct's pass over the table. `enter`, `exit`, `attach`, `descriptor` and `motion` have the rules.
//!
//! Each rule sends its copies to `copy` or `write_word`. These copy at once, under the table's locks, as long as the
//! construct is small and the device's memory is within reach. From then on they record transfers in the plan.

use super::{
    item::{Item, Items, MapType, WORD},
    mapping::{Block, Caching, Id, State},
    plan::{Flags, Patch, Plan, Reference, Transfer},
    table::{Found, Table, View},
};
use crate::base::{Cause, Error, Span, shards::Busy};
use std::ops::Range;

/// Whether the device works on copies.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Sharing {
    #[default]
    Separate,
    /// The device uses the host's storage, though the program expects copies. Presence is kept track of as usual.
    ZeroCopy,
    /// `requires unified_shared_memory`: the device uses the host's storage, and all data counts as present.
    Unified,
}

/// What the program, its environment and the device have chosen.
#[derive(Debug, Clone, Copy, Default)]
pub struct Rules {
    pub sharing: Sharing,
    /// An `ATTACH` item attaches even if its construct created neither side.
    pub always_attach: bool,
}

impl Rules {
    /// Where memory is shared, only `close` makes a copy, and a member cannot leave its parent.
    #[inline]
    pub(super) fn stays_on_host(self, kind: MapType) -> bool {
        self.sharing != Sharing::Separate
            && (!kind.contains(MapType::CLOSE) || kind & (MapType::MEMBER | MapType::POINTEE) == MapType::MEMBER)
    }

    /// For an item that was absent when the construct began.
    #[inline]
    pub(super) fn allow_absent(self, item: &Item, motion: bool) -> Result<(), Stop> {
        if item.kind.contains(MapType::PRESENT) && self.sharing != Sharing::Unified {
            return Err(not_present(*item, motion));
        }
        Ok(())
    }
}

#[cold]
pub(super) fn not_present(item: Item, motion: bool) -> Stop {
    Cause::NotPresent { wanted: Span(item.begin..item.end()), motion }.about(item.name).into()
}

/// Why an attempt to plan ended early.
#[derive(Debug)]
pub enum Stop {
    /// Another thread holds a shard.
    Busy,
    /// Another construct has a mapping in flight, or a pin on one that must end.
    InUse,
    /// An item runs out of a mapping that an earlier one has created. After `enclose_overlapping` they share one.
    Overlap,
    Failed(Error),
}

impl From<Busy> for Stop {
    fn from(_: Busy) -> Self {
        Self::Busy
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    ToDevice,
    ToHost,
}

impl Direction {
    /// The map type that asks for it.
    #[inline]
    pub(super) fn map_type(self) -> MapType {
        if self == Self::ToDevice { MapType::TO } else { MapType::FROM }
    }
}

/// What a device can do under the table's locks. None of it calls a driver.
pub trait Memory {
    /// How many bytes a construct may copy at once, on its way in and again on its way out.
    fn direct_bytes(&self) -> usize;
    fn caching(&self) -> Caching;
    /// Whether the storage that these references got under the table's locks may stay theirs. Asked only if nothing may
    /// be copied at once, of a construct that has some.
    fn may_keep_storage(&mut self, references: &mut [Reference]) -> bool;
    fn try_allocate(&mut self, item: &Item) -> Option<(usize, Block)>;
    fn copy(&mut self, direction: Direction, host: usize, device: usize, size: usize);
    fn write_word(&mut self, device: usize, value: usize);
}

pub struct Planner<'a, I, M> {
    pub view: View<'a>,
    pub plan: &'a mut Plan,
    pub items: I,
    pub memory: M,
    pub(super) rules: Rules,
    /// How many more bytes may be copied at once. It is 0 from the first recorded transfer on, which keeps the order.
    pub(super) direct_bytes: usize,
    /// Whether an item of size 0 has found no mapping so far.
    pub(super) has_loose_pointer: bool,
    /// Whether some reference is waiting for `Backend::allocate`.
    pub lacks_storage: bool,
    /// The last mapper's span that was only partly mapped.
    pub(super) short_span: Option<u32>,
    /// The last reference that an item fell in after a search. A mapper's next components mostly lie there too.
    pub(super) last_found: u32,
}

impl<'a, I: Items, M: Memory> Planner<'a, I, M> {
    #[inline(always)]
    pub fn new(table: &'a Table, plan: &'a mut Plan, items: I, memory: M, rules: Rules) -> Self {
        plan.clear();
        Self {
            view: table.view(),
            direct_bytes: if rules.sharing == Sharing::Separate { memory.direct_bytes() } else { 0 },
            plan,
            items,
            memory,
            rules,
            has_loose_pointer: false,
            lacks_storage: false,
            short_span: None,
            last_found: 0,
        }
    }

    /// Prepares another attempt.
    #[cold]
    pub fn reset(&mut self) {
        self.plan.clear();
        self.allow_direct_copies(true);
        (self.has_loose_pointer, self.lacks_storage, self.short_span, self.last_found) = (false, false, None, 0);
    }

    #[inline]
    pub(super) fn allow_direct_copies(&mut self, device_is_idle: bool) {
        let may_copy = device_is_idle && self.rules.sharing == Sharing::Separate;
        self.direct_bytes = if may_copy { self.memory.direct_bytes() } else { 0 };
    }

    /// A range of size 0 stands for the byte at `begin`.
    #[inline(always)]
    pub(super) fn find(&mut self, begin: usize, size: usize) -> Result<Found, Busy> {
        if let Some(id) = self.find_in_last(begin, size) {
            return Ok(Found::Within(id));
        }
        match self.plan.hints.recall(&mut self.view, begin, size) {
            Some((id, mapping)) if mapping.state != State::Cached => Ok(Found::Within(id)),
            _ => self.plan.hints.search(&mut self.view, begin, size, |_| false),
        }
    }

    #[inline]
    pub(super) fn find_in_last(&self, begin: usize, size: usize) -> Option<Id> {
        let last = &self.plan.references[self.last_found as usize];
        ((last.begin..last.end).contains(&begin) && size <= last.end - begin).then_some(last.id)
    }

    /// The mapping that a pointer leads to: the one that holds its target, or else one whose extended range does.
    pub(super) fn find_pointee(&mut self, address: usize) -> Result<Option<Id>, Busy> {
        if address == 0 {
            return Ok(None);
        }
        match self.find(address, 0)? {
            Found::Within(id) => Ok(Some(id)),
            _ => self.view.find_in_extended_ranges(address),
        }
    }

    /// Pins a mapping without counting it. Gives the reference's index.
    #[inline(always)]
    pub(super) fn pin(&mut self, id: Id, item: usize) -> Result<u32, Stop> {
        Ok(self.plan.pin(self.view.try_record(id)?, id, item, Flags::empty())?.0)
    }

    /// Copies the part of a host range that lies in the storage of reference `number`, attached pointers and all.
    #[inline(always)]
    pub(super) fn copy(
        &mut self,
        direction: Direction,
        range: Range<usize>,
        item: usize,
        number: u32,
        reference: &Reference,
    ) {
        let (host, end) = (range.start.max(reference.begin), range.end.min(reference.end));
        if host >= end {
            return;
        }
        let (device, size) = (host.wrapping_add(reference.shift), end - host);
        match self.direct_bytes.checked_sub(size) {
            Some(left) => {
                self.direct_bytes = left;
                self.memory.copy(direction, host, device, size);
            }
            None => self.record(direction, host, size, item as u32, number),
        }
    }

    #[inline(never)]
    fn record(&mut self, direction: Direction, host: usize, size: usize, item: u32, reference: u32) {
        if !self.will_transfer(reference, size) {
            return;
        }
        let device = host.wrapping_add(self.plan.references[reference as usize].shift);
        let list = if direction == Direction::ToDevice { &mut self.plan.uploads } else { &mut self.plan.downloads };
        match list.last_mut() {
            // Mappers name an array's elements one by one.
            Some(last) if last.reference == reference && last.host + last.size == host => last.size += size,
            _ => list.push(Transfer { host, device, size, item, reference }),
        }
    }

    /// Gives the device's copy of the word at host address `host` a value. Gives whether that is still to happen.
    pub(super) fn write_word(&mut self, host: usize, value: usize, item: u32, reference: u32) -> bool {
        let device = host.wrapping_add(self.plan.references[reference as usize].shift);
        if let Some(left) = self.direct_bytes.checked_sub(WORD) {
            self.direct_bytes = left;
            self.memory.write_word(device, value);
            return false;
        }
        let is_recorded = self.will_transfer(reference, WORD);
        self.plan.patches.extend(is_recorded.then_some(Patch { device, value, item, reference }));
        is_recorded
    }

    /// Accounts for a transfer that is about to be recorded. Gives false if the storage is the host's own.
    #[inline]
    pub(super) fn will_transfer(&mut self, reference: u32, bytes: usize) -> bool {
        if self.rules.sharing != Sharing::Separate {
            let reference = &self.plan.references[reference as usize];
            if reference.shift == 0 && !reference.flags.intersects(Flags::NEEDS_STORAGE) {
                return false;
            }
        }
        self.direct_bytes = 0;
        self.plan.bytes = self.plan.bytes.saturating_add(bytes);
        true
    }

    /// Makes other constructs wait for a reference's mapping, whose shard is held.
    pub(super) fn mark_in_flight(&mut self, reference: u32) {
        let reference = &mut self.plan.references[reference as usize];
        if reference.flags & (Flags::PINNED | Flags::IN_FLIGHT) == Flags::PINNED {
            let is_new = reference.flags.intersects(Flags::NEW);
            self.view.record(reference.id).state = if is_new { State::InFlight } else { State::Attaching };
            reference.flags |= Flags::IN_FLIGHT;
            self.plan.flags |= Flags::IN_FLIGHT;
        }
    }
}
