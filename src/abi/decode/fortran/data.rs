//! The items for what a descriptor leads to.

use super::{
    DIRECTIONS, Decoder, address_in,
    descriptor::{Descriptor, Elements, Obscure},
    mapper,
    name::Designator,
    shape::Pair,
};
use crate::{
    abi::decode::{clauses::RawItem, mapper::Mapper},
    base::{Cause, Result},
    events::ConstructKind,
    map::{Item, MapType},
};
use omptarget_ffi as ffi;
use omptarget_support::message;
use std::{
    ops::Range,
    sync::atomic::{AtomicU8, Ordering},
};

/// What is left to do for data once its descriptor's item has followed it.
pub(super) struct Expansion {
    /// With its directions.
    whole: Item,
    /// `None` if they are the contiguous ones that Flang has passed.
    elements: Option<Elements>,
    mapper: Option<Mapper>,
}

/// What a list item names of its descriptor's data.
enum Part {
    Nothing,
    AsPassed,
    Elements(Elements),
}

/// # Safety
/// The pair is that of a running construct.
unsafe fn designator<'a>(raws: &[RawItem], pair: &Pair) -> Option<Designator<'a>> {
    // SAFETY: the construct's binary is loaded.
    (!raws[pair.first].has(ffi::TGT_MAP_IMPLICIT)).then(|| unsafe { Designator::of(raws[pair.first].name) }).flatten()
}

/// Flang copies an optional's descriptor to the stack, and passes that copy even if the argument is absent. From Flang
/// 23 on it is then empty. Before, it holds whatever the stack did, and only the data's size is sure to be 0.
///
/// # Safety
/// The pair is that of a running construct.
pub(super) unsafe fn is_absent_optional(raws: &[RawItem], pair: &Pair) -> bool {
    if raws[pair.data].size != 0 || pair.descriptor.len() < Descriptor::SMALLEST {
        return false;
    }
    // SAFETY: the descriptor and the name are that construct's.
    unsafe {
        Descriptor::at(&pair.descriptor).is_none_or(|descriptor| {
            let is_section = designator(raws, pair).is_some_and(Designator::is_section);
            let is_stale = !descriptor.is_empty() && !descriptor.may_be_unlimited() && !is_section;
            is_stale || descriptor.is_plain_dummy() && address_in(pair.descriptor.start) == 0
        })
    }
}

impl Decoder<'_> {
    #[inline]
    unsafe fn part(&self, raws: &[RawItem], pair: &Pair) -> Result<Part> {
        let raw = &raws[pair.data];
        // SAFETY: the descriptor is the running construct's.
        let Some(descriptor) = (unsafe { Descriptor::at(&pair.descriptor) }) else {
            return Ok(if raw.size <= 0 || raw.begin == 0 { Part::Nothing } else { Part::AsPassed });
        };
        if descriptor.is_empty() {
            return Ok(Part::Nothing);
        }
        if descriptor.is_exactly(&raw.range()) && self.kind != ConstructKind::Update {
            return Ok(Part::AsPassed);
        }
        // SAFETY: as above.
        let name = unsafe { designator(raws, pair) };
        let Some(section) = name.filter(|name| name.is_section() && !descriptor.is_scalar()) else {
            // A record that Flang has added may be one element.
            let is_whole = name.is_some() || descriptor.is_scalar() || raws[pair.first].has(ffi::TGT_MAP_IMPLICIT);
            return Ok(match descriptor.whole(raw.range().len()).filter(|_| is_whole) {
                _ if raw.size <= 0 && !descriptor.may_be_unlimited() => Part::Nothing,
                Some(elements) if !descriptor.is_exactly(&raw.range()) => Part::Elements(elements),
                _ => Part::AsPassed,
            });
        };
        if descriptor.is_empty_section(raw.size) {
            return Ok(Part::Nothing);
        }
        let obscure = match descriptor.section(&raw.range(), &section.subscripts().unwrap_or_default()) {
            Ok(elements) => return Ok(Part::Elements(elements)),
            Err(obscure) => obscure,
        };
        let text = match obscure {
            Obscure::Bounds => return Ok(Part::AsPassed),
            Obscure::Shape => "Flang does not pass the shape of a section that is not contiguous; name whole columns",
            Obscure::ElementSize => "Flang does not pass the length of a polymorphic section; name the whole array",
            Obscure::Place => "Flang may misplace a section in which a subscript follows a scalar one; write j:j for j",
        };
        let error = Cause::Unsupported(text.into()).about(raws[pair.first].name);
        if self.kind == ConstructKind::Update && obscure != Obscure::Place {
            return Err(error);
        }
        // The place may be right, and a map does no harm while the whole array is present.
        static WARNED: AtomicU8 = AtomicU8::new(0);
        if WARNED.fetch_or(1 << obscure as u8, Ordering::Relaxed) & 1 << obscure as u8 == 0 {
            message::warning(error);
        }
        Ok(Part::AsPassed)
    }

    /// The data as Flang has passed it.
    unsafe fn passed(raws: &[RawItem], pair: &Pair) -> Item {
        const NOT_KEPT: MapType =
            MapType::POINTEE.union(MapType::MEMBER).union(MapType::RETURNED).union(MapType::ARGUMENT);
        let raw = &raws[pair.data];
        let (item, range) = (raw.plain_item(), raw.range());
        // SAFETY: the descriptor is the running construct's.
        let base = unsafe { address_in(pair.descriptor.start) };
        Item { base, size: range.len(), kind: item.kind - NOT_KEPT, name: raws[pair.first].name, ..item }
    }

    /// Pushes the item that the descriptor is attached to. `held` spans the members that lie in the data.
    #[inline]
    pub(super) unsafe fn data(
        &mut self,
        raws: &[RawItem],
        pair: &Pair,
        mapper: Option<Mapper>,
        held: Option<Range<usize>>,
    ) -> Result<Option<Expansion>> {
        // SAFETY: the pair is the running construct's.
        let mut whole = unsafe { Self::passed(raws, pair) };
        if let Some(held) = held {
            let span = whole.enclosed_in(whole.begin.min(held.start)..whole.end().max(held.end));
            // SAFETY: as above.
            if unsafe { designator(raws, pair) }.is_none()
                && mapper.is_none()
                && !whole.kind.contains(MapType::IMPLICIT)
            {
                self.push_unnamed_records(whole, span, held);
                return Ok(None);
            }
            self.clauses.items.extend((span.size != whole.size).then_some(span));
        }
        // SAFETY: as above.
        let elements = match unsafe { self.part(raws, pair)? } {
            Part::Nothing => {
                self.clauses.items.push(Item { begin: whole.base, size: 0, kind: MapType::LOOKUP, ..whole });
                return Ok(None);
            }
            Part::AsPassed if mapper.is_none() => {
                self.clauses.items.push(whole);
                return Ok(None);
            }
            Part::AsPassed => None,
            Part::Elements(elements) => Some(elements),
        };
        let size = elements.as_ref().map_or(whole.size, |elements| elements.declared_size);
        let probe = RawItem {
            begin: elements.as_ref().map_or(whole.begin, |it| it.origin),
            size: size as i64,
            ..raws[pair.data]
        };
        // SAFETY: the mapper is that of the data's declared type, and the probe is one element of it or all.
        let mapper = mapper.filter(|&mapper| size != 0 && unsafe { !mapper::is_flat(mapper, &probe, self.clauses) });
        let mut is_sparse = false;
        if let Some(Elements { origin, section, .. }) = &elements {
            let extent = section.extent().filter(|extent| origin.checked_add(*extent).is_some());
            let too_large = || Cause::BadSize { begin: *origin, size: raws[pair.data].size }.about(whole.name);
            (whole.begin, whole.size) = (*origin, extent.ok_or_else(too_large)?);
            is_sparse = !section.is_contiguous();
        }
        if mapper.is_none() && !is_sparse {
            self.clauses.items.push(whole);
            return Ok(None);
        }
        let mut span = Item { kind: whole.kind - DIRECTIONS, ..whole };
        span.kind.set(MapType::SPARSE, is_sparse);
        if self.kind != ConstructKind::Update {
            self.clauses.items.push(span);
        }
        Ok(Some(Expansion { whole, elements, mapper }))
    }

    /// For `map(r%c)` Flang adds the record that `r` leads to, and for `map(r(i)%c)` that element or the whole array.
    /// Before 23 it gives them the component's map type, which would overwrite or delete the other components.
    fn push_unnamed_records(&mut self, records: Item, span: Item, held: Range<usize>) {
        let kind = MapType::IMPLICIT | records.kind & (MapType::CLOSE | MapType::HOLD);
        let held = Item { begin: held.start, size: held.len(), kind, ..records };
        let span = Item { kind: span.kind | MapType::TO, ..span };
        match self.kind {
            ConstructKind::Update => {}
            // What the kernel leaves alone comes back as it went.
            ConstructKind::Target if records.kind.contains(MapType::FROM) => {
                self.clauses.items.extend([span, Item { kind: kind | DIRECTIONS, ..records }, held]);
            }
            _ => self.clauses.items.extend([span, held]),
        }
    }

    /// The same as `data` and `expand` for a mapper's component, whose own mapper has been called already.
    pub(super) unsafe fn component_data(
        &mut self,
        raws: &[RawItem],
        pair: &Pair,
        whole: &Item,
    ) -> Result<Option<Expansion>> {
        // SAFETY: the pair is the running construct's.
        let mut expansion = unsafe { self.data(raws, pair, None, None)? };
        // That mapper knows only the declared type.
        let raw = &raws[pair.data];
        if !raw.has(ffi::TGT_MAP_TO | ffi::TGT_MAP_FROM) && raws[pair.first].has(ffi::TGT_MAP_IMPLICIT) {
            let last = expansion.as_mut().map(|it| &mut it.whole).or(self.clauses.items.last_mut());
            if let Some(data) = last.filter(|data| data.size > raw.range().len()) {
                data.kind |= whole.kind & DIRECTIONS;
            }
        }
        Ok(expansion)
    }

    /// Pushes the items that move the data's elements.
    pub(super) unsafe fn expand(&mut self, Expansion { whole, elements, mapper }: Expansion) -> Result<()> {
        let components_of = |decoder: &mut Self, mapper, item: &Item| {
            let raw = RawItem::of(item);
            // SAFETY: the mapper is that of the item's elements.
            unsafe {
                let components = mapper::components(mapper, &raw, decoder.clauses);
                decoder.components(&components, item)
            }
        };
        match (elements, mapper) {
            (None, None) => Ok(()),
            (None, Some(mapper)) => components_of(self, mapper, &whole),
            (Some(Elements { origin, section, .. }), None) => section.push_rows(origin, whole, self.clauses),
            (Some(Elements { section, declared_size, .. }), Some(mapper))
                if declared_size == section.element && section.is_contiguous() =>
            {
                components_of(self, mapper, &whole)
            }
            (Some(Elements { origin, section, declared_size }), Some(mapper)) => section.for_each_offset(|offset| {
                let declared = Item { begin: origin + offset, size: declared_size, ..whole };
                components_of(self, mapper, &declared)?;
                let size = section.element.saturating_sub(declared_size);
                self.clauses.items.extend((size != 0).then_some(Item { begin: declared.end(), size, ..whole }));
                Ok(())
            }),
        }
    }
}
