//! Flang's constructs. All that the runtime knows of Fortran descriptors is here, and none of it applies to Clang's.
//!
//! Each descriptor becomes two items: its data, with the true span, and then the descriptor itself. It never comes back
//! from the device, since OpenMP lets no construct change a variable's allocation or association status.

mod data;
mod descriptor;
mod mapper;
mod name;
mod shape;

pub(super) use mapper::KnownMappers;
pub(super) use name::{forget_names, is_flangs};

use super::{
    clauses::{RawClauses, RawItem, note_descriptor_words},
    mapper::{Mapper, finish_expansion, inherit},
    structs::hull,
};
use crate::abi::decode::list::{Clauses, Returned};
use crate::{
    base::{Name, Result, host_memory::NULL_PAGE},
    device::registry,
    events::ConstructKind,
    map::{Item, MapType},
};
use descriptor::Descriptor;
use name::Designator;
use omptarget_ffi as ffi;
use omptarget_support::objects;
use shape::{Pair, Pairs, find_pairs};
use smallvec::SmallVec;
use std::ops::Range;

const DIRECTIONS: MapType = MapType::TO.union(MapType::FROM);

/// One construct's decoding. Its methods are unsafe to call but on a compiler's items, whose descriptors they read.
struct Decoder<'a> {
    kind: ConstructKind,
    clauses: &'a mut Clauses,
}

/// Where a descriptor's copy on the device is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Home {
    /// In the present table, like any other list item.
    Mapped,
    /// A kernel has its own, so that threads can map their own sections of one array.
    Private,
    /// A data construct makes none for a local variable or a dummy argument, whose stack frame may end before the data
    /// is unmapped. Each kernel brings the descriptor anyway.
    IfPresent,
}

/// # Safety
/// The arrays are Flang's.
#[inline(never)]
pub(super) unsafe fn decode(arrays: &RawClauses, kind: ConstructKind, clauses: &mut Clauses) -> Result<()> {
    let (mut raws, mut pairs) = (SmallVec::<[RawItem; 128]>::new(), Pairs::new());
    for index in 0..arrays.count() as usize {
        // SAFETY: the index is below the count.
        let raw = unsafe { arrays.item(index) };
        raw.check_bits()?;
        raws.push(raw);
    }
    let other_attachments = find_pairs(&raws, &mut pairs);
    let mut decoder = Decoder { kind, clauses };
    let (mut at, mut pairs) = (0, &pairs[..]);
    while at < raws.len() {
        let end = end_of_members(&raws, at, pairs);
        let own = pairs.split_off(..pairs.partition_point(|pair| pair.data < end)).unwrap_or_default();
        // SAFETY: the items are Flang's, and `at` is below the count.
        unsafe {
            if end > at + 1 {
                if is_link_variable(&raws[at]) {
                    // Flang 21 calls it an argument, though the kernel has no parameter for it.
                    raws[at].bits = raws[at].bits & !ffi::TGT_MAP_TARGET_PARAM | ffi::TGT_MAP_PTR_AND_OBJ;
                }
                decoder.variable(arrays, &raws, at..end, own)?;
            } else if !raws[at].has(ffi::TGT_MAP_ATTACH) || other_attachments.contains(&at) {
                decoder.lone_item(&raws, at, arrays.mapper(at), &other_attachments)?;
            }
        }
        at = end;
    }
    clauses.descriptor_words.sort_unstable();
    clauses.descriptor_words.dedup();
    Ok(())
}

/// Past the last item that belongs to the one at `parent`.
fn end_of_members(raws: &[RawItem], parent: usize, mut pairs: &[Pair]) -> usize {
    let mut end = parent + 1;
    while let Some(raw) = raws.get(end) {
        if pairs.first().is_some_and(|pair| pair.data == end) {
            pairs = &pairs[1..];
        } else if raw.parent() != Some(parent) {
            break;
        }
        end += 1;
    }
    end
}

/// # Safety
/// The item is Flang's, and has members.
unsafe fn is_link_variable(parent: &RawItem) -> bool {
    let is_apart = parent.base != parent.begin && parent.base != 0 && parent.begin >= NULL_PAGE;
    // SAFETY: a base that is apart from the members is that of their record, or a link variable's pointer.
    is_apart && unsafe { address_in(parent.base) } == parent.begin && is_link_pointer(parent.base)
}

/// Whether the address is that of a pointer through which device code reaches a `declare target link` variable.
#[cold]
fn is_link_pointer(address: usize) -> bool {
    registry::at(address).is_some_and(|binary| {
        let mut entries = binary.entries.iter().zip(&binary.symbols);
        entries.any(|(entry, symbol)| entry.addr as usize == address && symbol.host_reference.is_some())
    })
}

/// # Safety
/// A pointer or a descriptor lies at the address.
unsafe fn address_in(descriptor: usize) -> usize {
    // SAFETY: either begins with an address.
    unsafe { (descriptor as *const usize).read_unaligned() }
}

impl Decoder<'_> {
    /// Only a construct's start returns addresses.
    fn push_returned(&mut self, slot: usize, item: Item, descriptor: Range<usize>) {
        if self.kind == ConstructKind::EnterData {
            let kind = MapType::LOOKUP | MapType::RETURNED | item.kind & MapType::NULL_IF_ABSENT;
            self.clauses.items.push(Item { size: 0, kind, ..item });
            self.clauses.returned.push(Returned { slot, descriptor });
        }
    }

    /// An item that has no members. `attachments` are the `ATTACH` items that belong to no pair.
    unsafe fn lone_item(
        &mut self,
        raws: &[RawItem],
        index: usize,
        mapper: Option<Mapper>,
        attachments: &[usize],
    ) -> Result<()> {
        const ALWAYS_TO: u64 = ffi::TGT_MAP_ALWAYS | ffi::TGT_MAP_TO;
        let raw = &raws[index];
        let is_attached = || raws.iter().any(|other| other.has(ffi::TGT_MAP_ATTACH) && other.base == raw.begin);
        // `has_device_addr` and `use_device_addr` may pass a descriptor without its data.
        if raw.bits & (ALWAYS_TO | ffi::TGT_MAP_FROM | ffi::TGT_MAP_PTR_AND_OBJ) == ALWAYS_TO
            && raw.begin >= NULL_PAGE
            && (raw.has(ffi::TGT_MAP_IMPLICIT | ffi::TGT_MAP_RETURN_PARAM) || is_attached())
            // SAFETY: the construct is to copy these bytes.
            && unsafe { Descriptor::at(&raw.range()) }.is_some()
        {
            // SAFETY: it is a descriptor.
            unsafe { self.lone_descriptor(raw, index) };
            return Ok(());
        }
        // Flang 23 gives the data of `ref_ptee` its descriptor for a base.
        let is_data_of = |index: &usize| (raws[*index].base, raws[*index].begin) == (raw.base, raw.begin);
        let is_far = !raw.has(ffi::TGT_MAP_ATTACH | ffi::TGT_MAP_TARGET_PARAM) && attachments.iter().any(is_data_of);
        // SAFETY: the item is Flang's.
        unsafe { self.plain(&RawItem { base: if is_far { raw.begin } else { raw.base }, ..*raw }, index, mapper) }
    }

    unsafe fn lone_descriptor(&mut self, raw: &RawItem, index: usize) {
        // SAFETY: the caller has found a descriptor there.
        let address = unsafe { address_in(raw.begin) };
        let data = Item { base: address, begin: address, kind: MapType::LOOKUP, name: raw.name, ..Item::default() };
        if raw.has(ffi::TGT_MAP_RETURN_PARAM) {
            self.push_returned(index, data, raw.range());
        } else if self.kind == ConstructKind::Target {
            self.clauses.items.push(data);
            // SAFETY: as above.
            unsafe { self.descriptor(raw.range(), raw.plain_item().kind, raw.name, Home::Private) };
        }
    }

    /// An item that has no descriptor.
    unsafe fn plain(&mut self, raw: &RawItem, index: usize, mapper: Option<Mapper>) -> Result<()> {
        let is_returned = raw.has(ffi::TGT_MAP_RETURN_PARAM);
        let raw = &if is_returned && self.kind == ConstructKind::ExitData { raw.without_base() } else { *raw };
        // An absent optional has a null address, and its declared size.
        let is_absent = raw.base == 0 && !raw.has(ffi::TGT_MAP_LITERAL);
        // SAFETY: the item is Flang's.
        let mut item = unsafe { RawItem { size: if is_absent { 0 } else { raw.size }, ..*raw }.item()? };
        if is_absent {
            item.begin = 0;
        }
        if is_returned {
            self.push_returned(index, item, 0..0);
            item.kind -= MapType::RETURNED;
        }
        if item.kind.contains(MapType::ATTACH) {
            // SAFETY: with this bit, the size is that of the pointer or descriptor.
            unsafe { note_descriptor_words(item.pointer, item.size, item.name, self.clauses)? };
        } else if item.size == 0 && !item.kind.intersects(MapType::UNMAPPED | MapType::POINTEE) {
            // An empty array has no storage to be present, or to be counted.
            item.kind = MapType::LOOKUP | item.kind & MapType::ARGUMENT;
        }
        // SAFETY: the mapper is the item's, which is not empty.
        let is_needed = |mapper: &Mapper| unsafe {
            item.size != 0 && !item.kind.intersects(MapType::UNMAPPED) && !mapper::is_flat(*mapper, raw, self.clauses)
        };
        let Some(mapper) = mapper.filter(is_needed) else {
            self.clauses.items.push(item);
            return Ok(());
        };
        // SAFETY: as above.
        let components = unsafe { mapper::components(mapper, raw, self.clauses) };
        // A generated mapper's span lacks the record's trailing padding, and from Flang 23 on its pointer components.
        let is_generated = |it: &RawItem| it.has(ffi::TGT_MAP_IMPLICIT) && it.has(ffi::TGT_MAP_MEMBER_OF);
        if components.iter().any(|it| is_generated(it) && raw.range().contains(&it.begin)) {
            let whole = item.enclosed_in(raw.range());
            self.clauses.items.push(Item { kind: whole.kind | item.kind & MapType::TO, ..whole });
        }
        let first = self.clauses.items.len();
        // SAFETY: they are Flang's.
        unsafe { self.components(&components, &item)? };
        finish_expansion(first, &item, self.clauses);
        Ok(())
    }

    /// A mapper's, for `whole`.
    unsafe fn components(&mut self, raws: &[RawItem], whole: &Item) -> Result<()> {
        let mut pairs = Pairs::new();
        find_pairs(raws, &mut pairs);
        let first = self.clauses.items.len();
        let (mut pairs, mut index) = (pairs.iter().peekable(), 0);
        while let Some(raw) = raws.get(index) {
            // SAFETY: the components are Flang's.
            unsafe {
                if let Some(pair) = pairs.next_if(|pair| pair.first == index) {
                    let expansion = self.component_data(raws, pair, whole)?;
                    self.descriptor_of(raws, pair, MapType::MEMBER, Home::Mapped);
                    expansion.map_or(Ok(()), |expansion| self.expand(expansion))?;
                    index = pair.data;
                } else if !raw.has(ffi::TGT_MAP_ATTACH) && raw.size != 0 {
                    self.clauses.items.push(raw.item()?);
                }
            }
            index += 1;
        }
        for item in &mut self.clauses.items[first..] {
            let was = item.kind;
            inherit(item, whole);
            if was.intersects(MapType::DESCRIPTOR | MapType::LOOKUP) {
                item.kind = was | item.kind & (MapType::CLOSE | MapType::HOLD);
            }
        }
        Ok(())
    }

    /// A parent and its members: one variable, or some of its components at any depth.
    unsafe fn variable(
        &mut self,
        arrays: &RawClauses,
        raws: &[RawItem],
        places: Range<usize>,
        pairs: &[Pair],
    ) -> Result<()> {
        let parent = &raws[places.start];
        if parent.begin < NULL_PAGE || parent.base == 0 {
            self.push_null(parent);
            return Ok(());
        }
        // SAFETY: the items are Flang's.
        unsafe {
            if let [pair] = pairs
                && (pair.first, pair.data + 1) == (places.start + 1, places.end)
                && parent.base == pair.descriptor.start
            {
                if is_only_returned(raws, pair) {
                    self.return_descriptor(raws, pair, places.start);
                    return Ok(());
                }
                if self.kind == ConstructKind::Target && data::is_absent_optional(raws, pair) {
                    self.push_null(parent);
                    return Ok(());
                }
            }
            let mut members = Members::default();
            members.sort(raws, places.clone(), pairs);
            let own = pairs.first().filter(|pair| parent.base == pair.descriptor.start && is_variable(raws, pair));
            let home = own.map_or(Home::Mapped, |pair| self.home_of(parent, pair));
            if home == Home::Mapped {
                self.parent(parent, members.own_span.clone())?;
            }
            let (mut pairs, mut index) = (pairs.iter().zip(&members.held).peekable(), places.start + 1);
            while index < places.end {
                if let Some((pair, held)) = pairs.next_if(|(pair, _)| pair.first == index) {
                    let is_first = pair.first == places.start + 1 && parent.base == pair.descriptor.start;
                    let home = if is_first { home } else { Home::Mapped };
                    if !is_only_returned(raws, pair) {
                        let expansion = self.data(raws, pair, arrays.mapper(pair.data), held.clone())?;
                        let kind = if home == Home::Private { MapType::ARGUMENT } else { MapType::MEMBER };
                        self.descriptor_of(raws, pair, kind, home);
                        expansion.map_or(Ok(()), |expansion| self.expand(expansion))?;
                    }
                    self.return_descriptor(raws, pair, if is_first { places.start } else { pair.first });
                    index = pair.data;
                } else {
                    // A member of a pointee has the base of the descriptor.
                    let raw = &raws[index];
                    let keeps_base = raw.has(ffi::TGT_MAP_RETURN_PARAM | ffi::TGT_MAP_PTR_AND_OBJ);
                    let raw = RawItem { base: if keeps_base { raw.base } else { raw.begin }, ..*raw };
                    if is_unlisted_rest(raws, places.clone(), index) {
                        self.unlisted_rest(&raw, index)?;
                    } else {
                        self.plain(&raw, index, arrays.mapper(index))?;
                    }
                }
                index += 1;
            }
        }
        Ok(())
    }

    /// Like `push_unnamed_records`, it only gives the other components their values when they get storage.
    unsafe fn unlisted_rest(&mut self, raw: &RawItem, index: usize) -> Result<()> {
        if matches!(self.kind, ConstructKind::ExitData | ConstructKind::Update) {
            return Ok(());
        }
        let bits = raw.bits & !(ffi::TGT_MAP_ALWAYS | ffi::TGT_MAP_PRESENT) | ffi::TGT_MAP_TO;
        // SAFETY: the item is Flang's.
        unsafe { self.plain(&RawItem { bits, ..*raw }, index, None) }
    }

    /// For an absent optional, which a kernel tells by its null address.
    fn push_null(&mut self, parent: &RawItem) {
        let kind = MapType::LITERAL | parent.plain_item().kind & MapType::ARGUMENT;
        self.clauses.items.push(Item { kind, name: parent.name, ..Item::default() });
    }

    fn home_of(&self, parent: &RawItem, pair: &Pair) -> Home {
        match self.kind {
            _ if !pair.attaches => Home::Mapped,
            ConstructKind::Target => {
                let stays_on_host = registry::requires_unified_memory() && !parent.has(ffi::TGT_MAP_CLOSE);
                if parent.has(ffi::TGT_MAP_TARGET_PARAM) && !stays_on_host { Home::Private } else { Home::Mapped }
            }
            ConstructKind::EnterData | ConstructKind::ExitData if objects::at(parent.base, |_| ()).is_none() => {
                Home::IfPresent
            }
            _ => Home::Mapped,
        }
    }

    /// Flang's own span may run on into a pointee. The members say whether they must be present.
    unsafe fn parent(&mut self, parent: &RawItem, span: Option<Range<usize>>) -> Result<()> {
        let span = span.unwrap_or(parent.begin..parent.begin);
        let bits = parent.bits & !(ffi::TGT_MAP_PRESENT | ffi::TGT_MAP_DELETE | ffi::TGT_MAP_RETURN_PARAM);
        // SAFETY: the pointer of a pointee is Flang's, or a link variable's.
        let mut item = unsafe { RawItem { begin: span.start, size: span.len() as i64, bits, ..*parent }.item()? };
        item.kind.set(MapType::LOOKUP, span.is_empty());
        if self.kind != ConstructKind::Update {
            self.clauses.items.push(item);
        }
        Ok(())
    }

    /// `use_device_addr`. Releases read the result from different slots, from `first` on.
    unsafe fn return_descriptor(&mut self, raws: &[RawItem], pair: &Pair, first: usize) {
        if raws[pair.first].has(ffi::TGT_MAP_RETURN_PARAM) {
            // SAFETY: the pair is Flang's.
            let base = unsafe { address_in(pair.descriptor.start) };
            let data = Item { base, begin: raws[pair.data].begin, ..raws[pair.first].plain_item() };
            (first..=pair.data).for_each(|slot| self.push_returned(slot, data, pair.descriptor.clone()));
        }
    }

    unsafe fn descriptor_of(&mut self, raws: &[RawItem], pair: &Pair, flags: MapType, home: Home) {
        let raw = &raws[pair.first];
        let kind = raw.plain_item().kind & (DIRECTIONS | MapType::CLOSE | MapType::HOLD) | flags;
        if !pair.attaches && self.kind != ConstructKind::Update {
            let (begin, size) = (pair.descriptor.start, pair.descriptor.len());
            let kind = (kind - MapType::FROM) | raw.plain_item().kind & MapType::ALWAYS;
            return self.clauses.items.push(Item { base: begin, begin, size, kind, name: raw.name, ..Item::default() });
        }
        // SAFETY: the pair is Flang's.
        unsafe { self.descriptor(pair.descriptor.clone(), kind, raw.name, home) };
    }

    /// It follows its data's item. `delete` is for the data: it would take the record round the descriptor along.
    unsafe fn descriptor(&mut self, range: Range<usize>, given: MapType, name: Name, home: Home) {
        let kept = given & (MapType::CLOSE | MapType::HOLD | MapType::MEMBER | MapType::ARGUMENT);
        let kind = match (self.kind, home) {
            (ConstructKind::Update, _) if given.contains(MapType::TO) => MapType::TO,
            (ConstructKind::Update, _) | (ConstructKind::ExitData, Home::IfPresent) => return,
            (ConstructKind::ExitData, _) => kept,
            (_, Home::Mapped) => kept | MapType::DESCRIPTOR | MapType::TO,
            (_, Home::Private) => kept | MapType::DESCRIPTOR | MapType::TO | MapType::PRIVATE,
            (_, Home::IfPresent) => MapType::DESCRIPTOR | MapType::LOOKUP,
        };
        if kind & (MapType::DESCRIPTOR | MapType::PRIVATE) == MapType::DESCRIPTOR {
            // SAFETY: the range is a descriptor, and no longer than one may be.
            drop(unsafe { note_descriptor_words(range.start, range.len(), name, self.clauses) });
        }
        let item = Item { base: range.start, begin: range.start, size: range.len(), kind, name, ..Item::default() };
        self.clauses.items.push(item);
    }
}

/// For `map(x(i)%c)` of a dummy array, Flang 22 adds the rest of that element, without a name and with `c`'s map type.
///
/// # Safety
/// The items are Flang's, and `places` are a parent and its members.
unsafe fn is_unlisted_rest(raws: &[RawItem], mut places: Range<usize>, member: usize) -> bool {
    // SAFETY: the names are the running construct's.
    let name = |index: usize| unsafe { Designator::of(raws[index].name) };
    !raws[member].has(ffi::TGT_MAP_IMPLICIT | ffi::TGT_MAP_RETURN_PARAM | ffi::TGT_MAP_PTR_AND_OBJ)
        && name(member).is_none()
        && name(places.start).is_none()
        && places.any(|index| name(index).is_some_and(Designator::is_component))
}

/// Whether only `use_device_addr` names the array.
fn is_only_returned(raws: &[RawItem], pair: &Pair) -> bool {
    let data = &raws[pair.data];
    raws[pair.first].has(ffi::TGT_MAP_RETURN_PARAM) && data.size == 0 && !data.has(ffi::TGT_MAP_TO | ffi::TGT_MAP_FROM)
}

/// Whether a descriptor at its parent's base is sure to be the variable, and not a record's first component.
///
/// # Safety
/// The pair is Flang's.
unsafe fn is_variable(raws: &[RawItem], pair: &Pair) -> bool {
    // SAFETY: the descriptor and the name are the running construct's.
    pair.is_split()
        || pair.descriptor.len() < Descriptor::SMALLEST
        || unsafe { Descriptor::at(&pair.descriptor) }.is_some_and(|descriptor| descriptor.is_plain_dummy())
        || unsafe { Designator::of(raws[pair.first].name) }.is_some_and(|name| !name.is_component())
}

/// Flang makes every component a member of the variable, also those that lie in the data of one of its descriptors.
#[derive(Default)]
struct Members {
    /// Of the members that lie in the variable itself.
    own_span: Option<Range<usize>>,
    /// For each pair, of those that lie in its data.
    held: SmallVec<[Option<Range<usize>>; 8]>,
}

impl Members {
    /// # Safety
    /// The items are Flang's.
    unsafe fn sort(&mut self, raws: &[RawItem], places: Range<usize>, pairs: &[Pair]) {
        pairs.iter().for_each(|_| self.held.push(None));
        if let [pair] = pairs
            && (pair.first, pair.data + 1) == (places.start + 1, places.end)
        {
            self.own_span = (!is_only_returned(raws, pair)).then(|| pair.descriptor.clone());
            return;
        }
        let records = |(number, pair): (usize, &Pair)| {
            // SAFETY: the descriptor is the running construct's.
            let descriptor =
                unsafe { Descriptor::at(&pair.descriptor) }.filter(|it| it.is_derived() && !it.is_empty())?;
            Some((number, descriptor.span().filter(|span| !span.contains(&pair.descriptor.start))?))
        };
        let records: SmallVec<[_; 4]> = pairs.iter().enumerate().filter_map(records).collect();
        let (mut pairs, mut index) = (pairs.iter().peekable(), places.start + 1);
        while index < places.end {
            let mut range = raws[index].range();
            if let Some(pair) = pairs.next_if(|pair| pair.first == index) {
                index = pair.data;
                range = if is_only_returned(raws, pair) { 0..0 } else { pair.descriptor.clone() };
            } else if raws[index].has(ffi::TGT_MAP_PTR_AND_OBJ) {
                range = 0..0;
            }
            // The innermost: a component may point into its own array.
            let holder =
                records.iter().filter(|(_, span)| span.contains(&range.start)).min_by_key(|(_, span)| span.len());
            let span = holder.map_or(&mut self.own_span, |(number, _)| &mut self.held[*number]);
            *span = hull(span.take(), range);
            index += 1;
        }
    }
}
