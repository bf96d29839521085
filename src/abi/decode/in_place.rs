//! A construct's parallel arrays as a source of items, with no list in between.
//!
//! This serves the constructs in which each position decodes to one item, whatever the others are. Most are such.

use super::clauses::{RawClauses, RawItem, SIMPLE_BITS};
use crate::{
    base::source::Site,
    events::ConstructKind,
    map::{Item, Items, WORD},
};
use omptarget_ffi as ffi;

/// An item has at most two references, so their indices fit a byte.
const MOST_ITEMS: usize = 64;

pub struct InPlace<'a> {
    arrays: &'a RawClauses,
    references: [u8; MOST_ITEMS],
}

impl RawClauses {
    /// # Safety
    /// As for `decode`, while the result is used.
    #[inline(always)]
    pub unsafe fn in_place(&self, kind: ConstructKind, site: Site) -> Option<InPlace<'_>> {
        let count = self.count() as usize;
        if count > MOST_ITEMS || count != 0 && (!self.has_arrays() || self.has_mappers()) {
            return None;
        }
        // SAFETY: the arrays are a compiler's, and each index is below their count.
        let mut raws = (0..count).map(|index| unsafe { self.nameless_item(index) });
        // SAFETY: there is a first item.
        let is_suited = match count != 0 && unsafe { self.is_flangs(site) } {
            true => raws.all(is_whole_array),
            // The end of a data region must know whether its start has counted an empty section.
            false => raws.all(|raw| stands_alone(raw) && (kind == ConstructKind::Target || raw.size != 0)),
        };
        is_suited.then_some(InPlace { arrays: self, references: [0; MOST_ITEMS] })
    }
}

#[inline(always)]
fn stands_alone(raw: RawItem) -> bool {
    raw.is_simple() || raw.bits == ffi::TGT_MAP_ATTACH && raw.size == WORD as i64 && raw.has_valid_range()
}

/// For Flang's: no descriptor, no empty array and no absent optional.
fn is_whole_array(raw: RawItem) -> bool {
    raw.is_simple() && !raw.has(ffi::TGT_MAP_ALWAYS) && (raw.has(ffi::TGT_MAP_LITERAL) || raw.size > 0 && raw.base != 0)
}

impl Items for InPlace<'_> {
    #[inline(always)]
    fn count(&self) -> usize {
        self.arrays.count() as u32 as usize
    }

    #[inline(always)]
    fn get(&self, index: usize) -> Item {
        assert!(index < self.count());
        // SAFETY: the arrays are a compiler's and hold the index, and `in_place` has checked the item.
        unsafe {
            let raw = self.arrays.item(index);
            // It has no other bits. Saying so lets the compiler leave their rules out of this source's code.
            let item = RawItem { bits: raw.bits & (SIMPLE_BITS | ffi::TGT_MAP_ATTACH), ..raw }.checked_item();
            Item { reference: self.references[index % MOST_ITEMS].into(), ..item }
        }
    }

    #[inline(always)]
    fn set_reference(&mut self, index: usize, reference: u32) {
        self.references[index % MOST_ITEMS] = reference as u8;
    }
}
