//! A construct's items as the arrays that Clang would pass, so that the tests go through the real decoder.

use super::{device::Directive, programs::GRANULE};
use crate::{
    abi::decode::{Clauses, RawClauses},
    base::{Name, Site},
    map::{Item, MapType},
};
use omptarget_ffi as ffi;
use std::ptr;

pub const GRANULES: usize = 8;

/// Where this thread's programs lie. The decoder reads pointers there; all other bytes are simulated.
pub fn host_origin() -> usize {
    thread_local! {
        static MEMORY: Vec<u8> = vec![0; (GRANULES + 1) * GRANULE];
    }
    MEMORY.with(|memory| (memory.as_ptr() as usize).next_multiple_of(GRANULE))
}

static NAMES: [[u8; 13]; 32] = [*b";a;t.c;1;1;;\0"; 32];

/// A name that tells the item's index.
pub fn name_of(index: usize) -> Name {
    Name::new(NAMES[index].as_ptr().cast())
}

pub fn index_of(name: Name) -> usize {
    (name.address() - NAMES.as_ptr() as usize) / NAMES[0].len()
}

/// Bases, begins, sizes, types and names.
pub struct Arrays([Vec<usize>; 5]);

impl Arrays {
    /// `None` for Fortran's and for strided items, which have decoders and tests of their own.
    pub fn of(clauses: &Clauses) -> Option<Self> {
        let (items, mut arrays) = (&clauses.items, Self(Default::default()));
        for (index, item) in items.iter().enumerate() {
            let mut bits = (item.kind - MapType::MEMBER).bits() as usize;
            if bits >> 16 != 0 {
                return None;
            }
            if item.kind.contains(MapType::MEMBER) {
                let place = if item.pointer == 0 { item.begin } else { item.pointer };
                let is_parent = |it: &Item| it.pointer == 0 && (it.begin..it.end()).contains(&place);
                bits |= (items[..index].iter().rposition(is_parent)? + 1) << ffi::TGT_MAP_MEMBER_OF.trailing_zeros();
            }
            let base = if item.pointer == 0 { item.base } else { item.pointer };
            let values = [base, item.begin, item.size, bits, item.name.address()];
            arrays.0.iter_mut().zip(values).for_each(|(array, value)| array.push(value));
        }
        let pointers = items.iter().filter(|item| item.pointer != 0).map(|item| (item.pointer, item.base));
        for (address, value) in pointers.chain(clauses.descriptor_words.iter().copied()) {
            assert!(address - host_origin() < GRANULES * GRANULE - size_of_val(&value));
            // SAFETY: the word lies in this thread's memory, which nothing borrows.
            unsafe { (address as *mut usize).write_unaligned(value) };
        }
        Some(arrays)
    }

    pub fn with_raw<T>(&self, work: impl FnOnce(&RawClauses) -> T) -> T {
        let [bases, begins, sizes, types, names] = self.0.each_ref().map(|array| array.as_ptr().cast_mut());
        work(RawClauses::of(&ffi::__tgt_kernel_arguments_v1 {
            version: 1,
            count: self.0[0].len() as u32,
            bases: bases.cast(),
            begins: begins.cast(),
            sizes: sizes.cast(),
            types: types.cast(),
            names: names.cast(),
            mappers: ptr::null_mut(),
            trips: 0,
        }))
    }

    pub fn decode(&self, directive: Directive) -> Clauses {
        let mut clauses = Clauses::default();
        // SAFETY: the arrays have one length, and `of` has written their pointers.
        self.with_raw(|raw| unsafe { raw.decode(directive, Site::default(), &mut clauses) }).unwrap();
        clauses
    }
}
