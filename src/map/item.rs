//! A list item of a map or motion clause, whichever compiler wrote it.

use crate::base::source::Name;
use omptarget_ffi as ffi;
use std::{collections::BTreeMap, ops::Range};

bitflags::bitflags! {
    /// The compilers' bits, and above them some that only the decoder sets.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    pub struct MapType: u32 {
        const TO = ffi::TGT_MAP_TO as u32;
        const FROM = ffi::TGT_MAP_FROM as u32;
        const ALWAYS = ffi::TGT_MAP_ALWAYS as u32;
        const DELETE = ffi::TGT_MAP_DELETE as u32;
        /// The item is a pointee, and `pointer` is attached to it.
        const POINTEE = ffi::TGT_MAP_PTR_AND_OBJ as u32;
        const ARGUMENT = ffi::TGT_MAP_TARGET_PARAM as u32;
        const RETURNED = ffi::TGT_MAP_RETURN_PARAM as u32;
        const PRIVATE = ffi::TGT_MAP_PRIVATE as u32;
        const LITERAL = ffi::TGT_MAP_LITERAL as u32;
        const IMPLICIT = ffi::TGT_MAP_IMPLICIT as u32;
        const CLOSE = ffi::TGT_MAP_CLOSE as u32;
        const PRESENT = ffi::TGT_MAP_PRESENT as u32;
        const HOLD = ffi::TGT_MAP_OMPX_HOLD as u32;
        /// The item maps nothing: it attaches the `size` bytes at `pointer` to whatever holds `begin`.
        const ATTACH = ffi::TGT_MAP_ATTACH as u32;
        const NULL_IF_ABSENT = ffi::TGT_MAP_FB_NULLIFY as u32;
        /// A part of an earlier item.
        const MEMBER = 1 << 16;
        /// The item maps nothing: `pointer` is a closure's capture of `begin`.
        const CAPTURE = 1 << 17;
        /// Only the next `Rows` of the range move.
        const STRIDED = 1 << 18;
        /// All that a mapper was called for. Compilers mark it implicit, but it may not be extended.
        const MAPPER_SPAN = 1 << 19;
        /// A Fortran descriptor, which is attached to the item before it. That item's base is the descriptor's.
        const DESCRIPTOR = 1 << 20;
        /// The item maps and counts nothing: it finds the mapping that holds it, if there is one.
        const LOOKUP = 1 << 21;
        /// It is mapped only if it is wholly absent, so that the later items within it share one mapping.
        const ENCLOSING = 1 << 22;
        /// The program has named only some of its bytes: those of a strided array's elements.
        const SPARSE = 1 << 23;

        /// The kinds that an exit and an update pass over.
        const UNMAPPED = Self::LITERAL.bits()
            | Self::PRIVATE.bits()
            | Self::ATTACH.bits()
            | Self::CAPTURE.bits()
            | Self::LOOKUP.bits()
            | Self::ENCLOSING.bits();
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Item {
    /// What the kernel would see on the host: the variable's address, the pointer's value, or a literal.
    pub base: usize,
    pub begin: usize,
    pub size: usize,
    /// The address of the pointer whose value is `base`, for the kinds that have one.
    pub pointer: usize,
    pub name: Name,
    pub kind: MapType,
    /// The item's place in `Plan::touches`, once planned. 0 if it stays on the host.
    pub reference: u32,
}

impl Item {
    /// The decoder has checked that this does not overflow.
    #[inline]
    pub fn end(&self) -> usize {
        self.begin + self.size
    }
}

/// `count` runs of `width` bytes, `pitch` apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rows {
    pub width: usize,
    pub count: usize,
    pub pitch: usize,
}

/// Where the device address of a `use_device_ptr` or `use_device_addr` goes.
#[derive(Debug, Clone)]
pub struct Returned {
    /// The place in the compiler's arrays.
    pub slot: usize,
    /// If this is not empty, the program expects a copy of this descriptor with the device address in it.
    pub descriptor: Range<usize>,
}

#[derive(Debug, Clone, Default)]
pub struct Clauses {
    pub items: Vec<Item>,
    /// One for each `STRIDED` item, in order.
    pub rows: Vec<Rows>,
    /// The words after the first of each descriptor, by address: (host address, value).
    pub descriptor_words: Vec<(usize, usize)>,
    /// Whether `enclose_overlapping` has run.
    pub is_enclosed: bool,
    /// One for each `RETURNED` item, in order.
    pub returned: Vec<Returned>,
    /// What the decoder has learnt of mappers. It outlasts a construct.
    pub mappers: KnownMappers,
}

#[derive(Debug, Clone, Default)]
pub struct KnownMappers {
    /// The registry's, since a library that is closed takes its mappers along.
    pub epoch: u64,
    /// By a mapper's address, whether it does no more than a plain copy.
    pub is_flat: BTreeMap<usize, bool>,
    /// By a mapper's address, the size of its last item, and where that had descriptors of arrays that are flat.
    pub flat_arrays: BTreeMap<usize, (usize, Vec<usize>)>,
}

impl Clauses {
    /// Whether there is a `use_device_ptr` or a `use_device_addr`.
    #[inline]
    pub fn asks_for_addresses(&self) -> bool {
        !self.returned.is_empty()
    }

    #[inline]
    pub fn clear(&mut self) {
        self.items.clear();
        self.rows.clear();
        self.descriptor_words.clear();
        self.returned.clear();
        self.is_enclosed = false;
    }
}
