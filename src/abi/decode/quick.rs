//! A construct's parallel arrays, as the quick map rules read them: an item at a time, with no list in between.

use super::clauses::{RawClauses, RawItem};
use crate::{
    base::{
        host_memory::NULL_PAGE,
        source::{Name, Site},
    },
    map::{
        Item, MapType, WORD,
        quick::{Items, MOST_ITEMS},
    },
};
use omptarget_ffi as ffi;

const BARE: u64 = ffi::TGT_MAP_TO
    | ffi::TGT_MAP_FROM
    | ffi::TGT_MAP_TARGET_PARAM
    | ffi::TGT_MAP_LITERAL
    | ffi::TGT_MAP_IMPLICIT
    | ffi::TGT_MAP_PRESENT;
const WITHOUT_POINTER: u64 =
    BARE | ffi::TGT_MAP_ALWAYS | ffi::TGT_MAP_DELETE | ffi::TGT_MAP_PRIVATE | ffi::TGT_MAP_MEMBER_OF;
const POINTEE: u64 = WITHOUT_POINTER & !(ffi::TGT_MAP_LITERAL | ffi::TGT_MAP_PRIVATE) | ffi::TGT_MAP_PTR_AND_OBJ;

/// Clauses that are a compiler's, with no mapper and few enough items.
#[derive(Clone, Copy)]
pub struct RawItems<'a>(&'a RawClauses);

impl RawClauses {
    /// # Safety
    /// As for `decode`, while the result is used.
    #[inline(always)]
    pub unsafe fn quick_items(&self, site: Site) -> Option<RawItems<'_>> {
        let items = (self.count() as usize <= MOST_ITEMS && (self.has_arrays() || self.count() == 0))
            .then_some(RawItems(self))?;
        // SAFETY: the arrays are a compiler's, and are not empty.
        let is_flangs = || self.count() != 0 && unsafe { self.is_flangs(site) };
        let is_suited = || !self.has_mappers() && (!is_flangs() || items.has_only_arrays());
        (!self.has_names_or_mappers() || is_suited()).then_some(items)
    }
}

impl RawItems<'_> {
    /// For Flang's: whether there is no descriptor, no empty array and no absent optional among them.
    #[inline(never)]
    fn has_only_arrays(self) -> bool {
        (0..self.count()).filter_map(|index| self.raw(index)).all(|raw| {
            raw.bits & !(BARE | ffi::TGT_MAP_DELETE) == 0
                && (raw.has(ffi::TGT_MAP_LITERAL) || raw.size > 0 && raw.base != 0)
        })
    }

    #[inline(always)]
    fn raw(&self, index: usize) -> Option<RawItem> {
        // SAFETY: the arrays are a compiler's, and hold this index.
        (index < self.count()).then(|| unsafe { self.0.nameless_item(index) })
    }
}

/// Of a pointer, not of a descriptor.
#[inline(always)]
fn is_attachment(raw: &RawItem) -> bool {
    raw.bits == ffi::TGT_MAP_ATTACH && raw.size == WORD as i64
}

impl Items for RawItems<'_> {
    #[inline(always)]
    fn count(&self) -> usize {
        self.0.count() as u32 as usize
    }

    #[inline(always)]
    fn kind(&self, index: usize) -> MapType {
        self.raw(index).map_or(MapType::empty(), |raw| raw.plain_item().kind)
    }

    #[inline(always)]
    fn bare(&self, index: usize) -> Option<Item> {
        let raw = self.raw(index)?;
        if raw.bits & !BARE == 0 {
            return Some(raw.plain_item());
        }
        is_attachment(&raw).then(|| Item { kind: MapType::ATTACH, ..Item::default() })
    }

    #[inline(always)]
    fn get(&self, index: usize) -> Option<Item> {
        let raw = self.raw(index).filter(|raw| raw.size >= 0)?;
        if raw.bits & !WITHOUT_POINTER == 0 {
            return Some(raw.plain_item());
        }
        ((is_attachment(&raw) || raw.bits & !POINTEE == 0) && (raw.base as isize) >= NULL_PAGE as isize).then(|| {
            // SAFETY: with these bits the base is the address of a pointer, which may be in a packed struct.
            let base = unsafe { (raw.base as *const usize).read_unaligned() };
            Item { pointer: raw.base, base, ..raw.plain_item() }
        })
    }

    #[inline(always)]
    fn name(&self, index: usize) -> Name {
        // SAFETY: the arrays are a compiler's, and hold this index.
        if index < self.count() { unsafe { self.0.name(index) } } else { Name::default() }
    }
}
