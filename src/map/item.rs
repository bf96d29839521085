//! A list item of a map or motion clause, whichever compiler wrote it.

use crate::base::{Cause, Name, Result};
use std::{borrow::Cow, ops::Range};

/// The size of a pointer, and so of an attachment.
pub const WORD: usize = size_of::<usize>();

bitflags::bitflags! {
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    pub struct MapType: u32 {
        const TO = 1;
        const FROM = 1 << 1;
        const ALWAYS = 1 << 2;
        const DELETE = 1 << 3;
        /// The item is a pointee, and `pointer` is attached to it.
        const POINTEE = 1 << 4;
        const ARGUMENT = 1 << 5;
        /// `use_device_ptr` or `use_device_addr`.
        const RETURNED = 1 << 6;
        const PRIVATE = 1 << 7;
        /// `base` is a value, which a kernel gets as it is.
        const LITERAL = 1 << 8;
        const IMPLICIT = 1 << 9;
        const CLOSE = 1 << 10;
        const PRESENT = 1 << 12;
        const HOLD = 1 << 13;
        /// The item maps nothing: it attaches the `size` bytes at `pointer` to whatever holds `begin`.
        const ATTACH = 1 << 14;
        const NULL_IF_ABSENT = 1 << 15;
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

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Item {
    /// What the kernel would see on the host: the variable's address, the pointer's value, or a literal.
    pub base: usize,
    pub begin: usize,
    pub size: usize,
    /// The address of the pointer whose value is `base`, for the kinds that have one.
    pub pointer: usize,
    pub name: Name,
    pub kind: MapType,
    /// The item's index in `Plan::references`, once planned. 0 if it stays on the host.
    pub reference: u32,
}

impl Item {
    /// An item whose range wraps is refused before this matters.
    #[inline]
    pub fn end(&self) -> usize {
        self.begin.wrapping_add(self.size)
    }

    #[inline]
    pub fn range(&self) -> Range<usize> {
        self.begin..self.end()
    }

    #[inline]
    pub fn check_range(&self) -> Result<()> {
        match (self.size as isize) >= 0 && self.end() >= self.begin {
            true => Ok(()),
            false => Err(Cause::BadSize { begin: self.begin, size: self.size as i64 }.about(self.name)),
        }
    }
}

/// `count` runs of `width` bytes, `pitch` apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rows {
    pub width: usize,
    pub count: usize,
    pub pitch: usize,
}

/// A construct's items: the compiler's arrays, read in place, or a list that the decoder has made of them.
pub trait Items {
    fn count(&self) -> usize;
    /// The union of their map types.
    fn kinds(&self) -> MapType;
    fn get(&self, index: usize) -> Item;
    fn set_reference(&mut self, index: usize, reference: u32);

    // The next three are parts of `get`, which a source may have more cheaply.

    /// It may have `ATTACH` where `get` has not.
    fn kind(&self, index: usize) -> MapType {
        self.get(index).kind
    }

    /// `None` past the last item. A loop that ends by this needs no second check of the index.
    #[inline(always)]
    fn try_kind(&self, index: usize) -> Option<MapType> {
        (index < self.count()).then(|| self.kind(index))
    }

    /// For an item that is not `UNMAPPED`. It may lack its name.
    fn get_range(&self, index: usize) -> Item {
        self.get(index)
    }

    fn name(&self, index: usize) -> Name {
        self.get(index).name
    }

    fn to_list(&self) -> Cow<'_, [Item]> {
        (0..self.count()).map(|index| self.get(index)).collect()
    }

    /// One for each `STRIDED` item, in order.
    fn rows(&self) -> &[Rows] {
        &[]
    }

    /// The words after the first of each descriptor, by address: (host address, value).
    fn descriptor_words(&self) -> &[(usize, usize)] {
        &[]
    }

    /// Adds items by `enclose::overlapping`. Gives false if this source cannot grow.
    fn enclose_overlapping(&mut self) -> bool {
        false
    }

    fn is_enclosed(&self) -> bool {
        false
    }
}
