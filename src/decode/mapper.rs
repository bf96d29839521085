//! User-defined mappers: an item is replaced by the components that its mapper names.

use super::clauses::RawItem;
use crate::{
    error::{Cause, Error, Result},
    mapping::{Clauses, Item, MapType},
    source::Name,
};
use omptarget_ffi as ffi;
use std::ffi::c_void;

/// Plans number their items with 32 bits.
const MOST_ITEMS: usize = u32::MAX as usize / 2;

pub(super) type Mapper = unsafe extern "C" fn(*mut c_void, *mut c_void, *mut c_void, i64, i64, ffi::map_name_t);

/// The handle that a mapper passes back with each component.
pub struct Expansion<'a> {
    items: &'a mut Vec<Item>,
    first: usize,
    whole: &'a Item,
    error: Option<Error>,
}

impl Expansion<'_> {
    pub fn count(&self) -> usize {
        self.items.len() - self.first
    }

    /// # Safety
    /// The arguments are a mapper's.
    #[inline]
    pub unsafe fn push(&mut self, base: usize, begin: usize, size: i64, bits: u64, name: Name) {
        // The specification applies the clause's modifiers to the mapper's clauses; compilers do not pass them on.
        const INHERITED: MapType = MapType::ALWAYS.union(MapType::CLOSE).union(MapType::HOLD).union(MapType::DELETE);
        let name = if name == Name::default() { self.whole.name } else { name };
        // SAFETY: the caller's duty.
        match unsafe { RawItem { base, begin, size, bits, name }.item() } {
            Ok(mut item) if self.items.len() < MOST_ITEMS => {
                item.kind = (item.kind - (MapType::ARGUMENT | MapType::RETURNED)) | (self.whole.kind & INHERITED);
                if self.whole.begin <= item.begin && item.end() <= self.whole.end() && item.size != 0 {
                    item.kind |= self.whole.kind & (MapType::PRESENT | MapType::IMPLICIT);
                }
                self.items.push(item);
            }
            Ok(_) => self
                .fail(Cause::Unsupported(format!("a construct may map at most {MOST_ITEMS} components")).about(name)),
            Err(error) => self.fail(error),
        }
    }

    #[cold]
    fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }
}

/// # Safety
/// `mapper` is the compiler's mapper for `raw`, which decodes to `whole`.
pub(super) unsafe fn expand(mapper: Mapper, raw: &RawItem, whole: &Item, clauses: &mut Clauses) -> Result<()> {
    let first = clauses.items.len();
    if whole.size != 0 {
        let mut expansion = Expansion { items: &mut clauses.items, first, whole, error: None };
        let (base, begin, name) =
            (raw.base as *mut c_void, raw.begin as *mut c_void, raw.name.address() as ffi::map_name_t);
        // SAFETY: the caller's duty, and the handle outlives the call.
        unsafe { mapper((&raw mut expansion).cast(), base, begin, raw.size, raw.bits as i64, name) };
        expansion.error.map_or(Ok(()), Err)?;
    }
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
    Ok(())
}
