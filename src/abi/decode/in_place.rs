//! A construct's parallel arrays as a source of items, with no list in between.
//!
//! This serves the constructs in which each position decodes to one item, whatever the others are. Most are such.

use super::clauses::{RawClauses, RawItem, SIMPLE_BITS};
use crate::{
    base::{Name, Site},
    events::ConstructKind,
    map::{Item, Items, MapType, WORD},
};
use omptarget_ffi as ffi;

/// An item has at most two references, so their indices fit a byte.
pub const MOST_IN_PLACE: usize = 64;
/// Masking with these tells the compiler to leave the rules for the other bits out of this source's code.
const BITS: u64 = SIMPLE_BITS & !(ffi::TGT_MAP_OMPX_HOLD | ffi::TGT_MAP_CLOSE) | ffi::TGT_MAP_ATTACH;

/// Arrays that may be read in place.
#[derive(Clone, Copy)]
pub struct SimpleClauses<'a> {
    arrays: &'a RawClauses,
    bits: u64,
}

pub struct InPlace<'a> {
    clauses: SimpleClauses<'a>,
    references: &'a mut [u8; MOST_IN_PLACE],
}

impl RawClauses {
    /// # Safety
    /// As for `decode`, while the result is used.
    #[inline(always)]
    pub unsafe fn as_simple(&self, kind: ConstructKind, site: Site) -> Option<SimpleClauses<'_>> {
        let count = self.count() as usize;
        if count > MOST_IN_PLACE || count != 0 && (!self.has_arrays() || self.has_mappers()) {
            return None;
        }
        // SAFETY: the arrays are a compiler's, and each index is below their count.
        let raws = || (0..count).map(|index| unsafe { self.nameless_item(index) });
        let bits = raws().try_fold(0, |bits, raw| {
            // A launch refuses a bad range when it comes to create it. The end of a data region must know whether its
            // start has counted an empty section.
            let has_range = kind == ConstructKind::Target || raw.size != 0 && raw.has_valid_range();
            (has_range && (raw.bits & !(BITS & SIMPLE_BITS) == 0 || is_pointer_attachment(raw)))
                .then_some(bits | raw.bits)
        })?;
        // SAFETY: there is a first item.
        let is_flangs = count != 0 && unsafe { self.is_flangs(site) };
        (!is_flangs || raws().all(is_whole_array)).then_some(SimpleClauses { arrays: self, bits })
    }
}

fn is_pointer_attachment(raw: RawItem) -> bool {
    raw.bits == ffi::TGT_MAP_ATTACH && raw.size == WORD as i64
}

/// For Flang's: no descriptor, no empty array and no absent optional.
fn is_whole_array(raw: RawItem) -> bool {
    !raw.has(ffi::TGT_MAP_ALWAYS | ffi::TGT_MAP_ATTACH)
        && (raw.has(ffi::TGT_MAP_LITERAL) || raw.size > 0 && raw.base != 0)
}

impl<'a> SimpleClauses<'a> {
    #[inline(always)]
    pub fn items(self, references: &'a mut [u8; MOST_IN_PLACE]) -> InPlace<'a> {
        InPlace { clauses: self, references }
    }
}

impl InPlace<'_> {
    #[inline(always)]
    fn raw(&self, index: usize) -> RawItem {
        assert!(index < self.count());
        // SAFETY: the arrays are a compiler's, and hold the index.
        let raw = unsafe { self.clauses.arrays.nameless_item(index) };
        RawItem { bits: raw.bits & BITS, ..raw }
    }
}

impl Items for InPlace<'_> {
    fn count(&self) -> usize {
        self.clauses.arrays.count() as u32 as usize
    }

    fn kinds(&self) -> MapType {
        MapType::from_bits_retain((self.clauses.bits & BITS) as u32)
    }

    #[inline(always)]
    fn kind(&self, index: usize) -> MapType {
        self.raw(index).plain_item().kind
    }

    #[inline(always)]
    fn get(&self, index: usize) -> Item {
        let raw = RawItem { name: self.name(index), ..self.raw(index) };
        // SAFETY: the item is a compiler's.
        Item { reference: self.references[index].into(), ..unsafe { raw.with_pointer() } }
    }

    #[inline(always)]
    fn get_range(&self, index: usize) -> Item {
        let raw = self.raw(index);
        let item = RawItem { bits: raw.bits & !(ffi::TGT_MAP_LITERAL | ffi::TGT_MAP_ATTACH), ..raw }.plain_item();
        Item { reference: self.references[index].into(), ..item }
    }

    #[inline(always)]
    fn name(&self, index: usize) -> Name {
        assert!(index < self.count());
        // SAFETY: the arrays are a compiler's, and hold the index.
        unsafe { self.clauses.arrays.name(index) }
    }

    fn set_reference(&mut self, index: usize, reference: u32) {
        self.references[index] = reference as u8;
    }
}
