//! User-defined mappers: an item is replaced by the components that its mapper names.

use super::clauses::RawItem;
use crate::abi::decode::list::Clauses;
use crate::{
    base::{Cause, Error, Name, Result},
    map::{Item, MapType},
};
use omptarget_ffi as ffi;
use std::{ffi::c_void, ptr};

/// Plans number their items with 32 bits.
const MOST_ITEMS: usize = u32::MAX as usize / 2;

pub(super) type Mapper = unsafe extern "C" fn(*mut c_void, *mut c_void, *mut c_void, i64, i64, ffi::map_name_t);

/// The handle that a mapper passes back with each component.
pub struct Expansion<'a> {
    items: &'a mut Vec<Item>,
    first: usize,
    /// How long the list may get. Components beyond that go to `divert`.
    limit: usize,
    whole: &'a Item,
    divert: Option<&'a mut dyn FnMut(RawItem)>,
    /// That of the last component, and what stands for it.
    last_name: (Name, Name),
    error: Option<Error>,
}

/// The specification applies the clause's modifiers to the mapper's clauses; compilers do not pass them on.
#[inline]
pub(super) fn inherit(item: &mut Item, whole: &Item) {
    const INHERITED: MapType = MapType::ALWAYS.union(MapType::CLOSE).union(MapType::HOLD).union(MapType::DELETE);
    item.kind = (item.kind - (MapType::ARGUMENT | MapType::RETURNED)) | (whole.kind & INHERITED);
    if whole.begin <= item.begin && item.end() <= whole.end() && item.size != 0 {
        item.kind |= whole.kind & (MapType::PRESENT | MapType::IMPLICIT);
    }
}

impl Expansion<'_> {
    pub fn count(&self) -> usize {
        self.items.len() - self.first
    }

    /// # Safety
    /// The arguments are a mapper's.
    #[inline]
    pub unsafe fn push(&mut self, base: usize, begin: usize, size: i64, bits: u64, name: Name) {
        if name != self.last_name.0 {
            // SAFETY: the name is that of a mapper which is running.
            self.last_name =
                (name, if unsafe { crate::abi::source::is_unknown(name) } { self.whole.name } else { name });
        }
        let name = self.last_name.1;
        if self.items.len() >= self.limit {
            return self.overflow(base, begin, size, bits, name);
        }
        // SAFETY: a mapper's pointee has a readable pointer for its base.
        match unsafe { RawItem { base, begin, size, bits, name }.item() } {
            Ok(mut item) => {
                inherit(&mut item, self.whole);
                self.items.push(item);
            }
            Err(error) => self.fail(error),
        }
    }

    #[inline(never)]
    fn overflow(&mut self, base: usize, begin: usize, size: i64, bits: u64, name: Name) {
        match &mut self.divert {
            Some(divert) => divert(RawItem { base, begin, size, bits, name }),
            None => self
                .fail(Cause::Unsupported(format!("a construct may map at most {MOST_ITEMS} components")).about(name)),
        }
    }

    #[cold]
    fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    /// # Safety
    /// `mapper` is the compiler's mapper for `raw`.
    unsafe fn call(&mut self, mapper: Mapper, raw: &RawItem) {
        let (base, begin, name) =
            (raw.base as *mut c_void, raw.begin as *mut c_void, raw.name.address() as ffi::map_name_t);
        // SAFETY: the mapper takes this item, and the handle outlives the call.
        unsafe { mapper(ptr::from_mut(self).cast(), base, begin, raw.size, raw.bits as i64, name) };
    }
}

/// Shows `each` the components as the mapper passes them.
///
/// # Safety
/// `mapper` is the compiler's mapper for `raw`.
pub(super) unsafe fn for_each_component(mapper: Mapper, raw: &RawItem, each: &mut dyn FnMut(RawItem)) {
    let (items, whole) = (&mut Vec::new(), &raw.plain_item());
    // SAFETY: the mapper is `raw`'s.
    unsafe {
        Expansion {
            items,
            first: 0,
            limit: 0,
            whole,
            divert: Some(each),
            last_name: (Name::default(), whole.name),
            error: None,
        }
        .call(mapper, raw)
    };
}

/// # Safety
/// `mapper` is the compiler's mapper for `raw`, which decodes to `whole`.
pub(super) unsafe fn expand(mapper: Mapper, raw: &RawItem, whole: &Item, clauses: &mut Clauses) -> Result<()> {
    let first = clauses.items.len();
    if whole.size != 0 {
        let items = &mut clauses.items;
        let mut expansion = Expansion {
            items,
            first,
            limit: MOST_ITEMS,
            whole,
            divert: None,
            last_name: (Name::default(), whole.name),
            error: None,
        };
        // SAFETY: the mapper is `raw`'s.
        unsafe { expansion.call(mapper, raw) };
        expansion.error.map_or(Ok(()), Err)?;
    }
    finish_expansion(first, whole, clauses);
    Ok(())
}

/// Adds the item that stands for `whole`, whose components are the items from `first` on.
pub(super) fn finish_expansion(first: usize, whole: &Item, clauses: &mut Clauses) {
    // The kernel reaches the item through the first component that lies in it, and so does an attached pointer.
    let mut begin = whole.begin;
    if let Some(part) = clauses.items[first..].iter_mut().find(|part| (whole.begin..whole.end()).contains(&part.begin))
    {
        begin = part.begin;
        if part.size == whole.size && part.kind.contains(MapType::IMPLICIT) && !whole.kind.contains(MapType::IMPLICIT) {
            part.kind |= MapType::MAPPER_SPAN;
        }
        if !part.kind.contains(MapType::POINTEE) {
            part.base = whole.base;
        }
    }
    let kept = MapType::ARGUMENT
        | MapType::RETURNED
        | MapType::POINTEE
        | MapType::NULL_IF_ABSENT
        | MapType::HOLD
        | MapType::MEMBER;
    clauses.items.push(Item { begin, size: 0, kind: whole.kind & kept, ..*whole });
}
