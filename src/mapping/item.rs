//! A list item of a map or motion clause, whichever compiler wrote it.

use crate::source::Name;
use omptarget_ffi as ffi;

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

        /// The kinds that put nothing in the table.
        const UNMAPPED = Self::LITERAL.bits() | Self::PRIVATE.bits() | Self::ATTACH.bits() | Self::CAPTURE.bits();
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
    pub touch: u32,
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

#[derive(Debug, Clone, Default)]
pub struct Clauses {
    pub items: Vec<Item>,
    /// One for each `STRIDED` item, in order.
    pub rows: Vec<Rows>,
    /// The words after the first of each `ATTACH` item that is longer than a pointer: (host address, value).
    pub descriptor_words: Vec<(usize, usize)>,
}

impl Clauses {
    /// Whether there is a `use_device_ptr` or a `use_device_addr`.
    #[inline]
    pub fn asks_for_addresses(&self) -> bool {
        self.items.iter().any(|item| item.kind.contains(MapType::RETURNED))
    }

    #[inline]
    pub fn clear(&mut self) {
        self.items.clear();
        self.rows.clear();
        self.descriptor_words.clear();
    }
}
