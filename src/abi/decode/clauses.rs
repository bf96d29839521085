//! A construct's parallel arrays, turned into a list of items.

use super::{
    fortran,
    mapper::{self, Mapper},
    strided, structs,
};
use crate::abi::decode::list::{Clauses, Returned};
use crate::{
    base::{Cause, Error, Name, Result, Site, host_memory::NULL_PAGE},
    events::ConstructKind,
    map::{Item, MapType, WORD, enclose},
};
use omptarget_ffi as ffi;
use smallvec::SmallVec;
use std::{ffi::c_void, ops::Range, ptr};

/// The compilers' bits that `MapType` has in the same place.
const SHARED_BITS: u64 = 0xf7ff;
const KNOWN_BITS: u64 = SHARED_BITS | ffi::TGT_MAP_NON_CONTIG | ffi::TGT_MAP_MEMBER_OF;
const HAS_POINTER: u64 = ffi::TGT_MAP_PTR_AND_OBJ | ffi::TGT_MAP_ATTACH;
/// Those that say nothing of a pointer or of another item.
pub(super) const SIMPLE_BITS: u64 = SHARED_BITS & !(HAS_POINTER | ffi::TGT_MAP_RETURN_PARAM);

macro_rules! assert_same_bits {
    ($($ours:ident = $theirs:ident),*) => { const _: () = { $(assert!(MapType::$ours.bits() as u64 == ffi::$theirs);)* }; };
}

assert_same_bits! {
    TO = TGT_MAP_TO, FROM = TGT_MAP_FROM, ALWAYS = TGT_MAP_ALWAYS, DELETE = TGT_MAP_DELETE,
    POINTEE = TGT_MAP_PTR_AND_OBJ, ARGUMENT = TGT_MAP_TARGET_PARAM, RETURNED = TGT_MAP_RETURN_PARAM,
    PRIVATE = TGT_MAP_PRIVATE, LITERAL = TGT_MAP_LITERAL, IMPLICIT = TGT_MAP_IMPLICIT, CLOSE = TGT_MAP_CLOSE,
    PRESENT = TGT_MAP_PRESENT, HOLD = TGT_MAP_OMPX_HOLD, ATTACH = TGT_MAP_ATTACH, NULL_IF_ABSENT = TGT_MAP_FB_NULLIFY
}

/// The arrays of any construct, in the form of a launch's. `names` and `mappers` may be null.
#[repr(transparent)]
pub struct RawClauses(ffi::__tgt_kernel_arguments_v1);

/// One position of the arrays, or one component from a mapper.
#[derive(Debug, Clone, Copy)]
pub struct RawItem {
    pub base: usize,
    pub begin: usize,
    pub size: i64,
    pub bits: u64,
    pub name: Name,
}

impl RawClauses {
    #[inline]
    pub fn of(arguments: &ffi::__tgt_kernel_arguments_v1) -> &Self {
        // SAFETY: the type is transparent.
        unsafe { &*ptr::from_ref(arguments).cast() }
    }

    /// Compilers mean it to have a sign.
    #[inline]
    pub(super) fn count(&self) -> i32 {
        self.0.count as i32
    }

    #[inline]
    pub(super) fn has_mappers(&self) -> bool {
        !self.0.mappers.is_null()
    }

    /// What the start and the end of a `target data` region have in common.
    pub(super) fn identity(&self) -> (usize, i32) {
        (self.0.bases.addr(), self.count())
    }

    /// # Safety
    /// As for `decode`, and there is at least one item.
    #[inline]
    pub(super) unsafe fn is_flangs(&self, site: Site) -> bool {
        // SAFETY: the first name is that of a running construct.
        !self.0.names.is_null() && unsafe { fortran::is_flangs(self.name(0), site) }
    }

    /// # Safety
    /// The arrays are a compiler's: `count` long, with readable pointers where the types say so.
    pub unsafe fn decode(&self, kind: ConstructKind, site: Site, clauses: &mut Clauses) -> Result<()> {
        // SAFETY: the arrays are a compiler's.
        unsafe {
            match kind {
                ConstructKind::ExitData => self.close_region(clauses, |clauses| self.decode_each(kind, site, clauses)),
                _ => self.decode_each(kind, site, clauses),
            }
        }
    }

    /// # Safety
    /// As for `decode`.
    unsafe fn decode_each(&self, kind: ConstructKind, site: Site, clauses: &mut Clauses) -> Result<()> {
        clauses.clear();
        if self.count() <= 0 || !self.has_arrays() {
            return if self.count() == 0 { Ok(()) } else { Err(self.unusable()) };
        }
        let mut pointees = SmallVec::new();
        // SAFETY: the arrays are a compiler's, and each index is below their count.
        unsafe {
            if self.is_flangs(site) {
                return fortran::decode(self, kind, clauses);
            }
            for index in 0..self.count() as usize {
                let raw = self.item(index);
                // The region's start has written a device address there.
                let is_overwritten = kind == ConstructKind::ExitData && raw.has(ffi::TGT_MAP_RETURN_PARAM);
                let raw = if is_overwritten { raw.without_base() } else { raw };
                match self.mapper(index) {
                    None if raw.is_simple() => clauses.items.push(raw.plain_item()),
                    _ => self.decode_unusual(raw, index, site, clauses, &mut pointees)?,
                }
            }
        }
        if pointees.len() > 1 {
            enclose::pointees(&mut clauses.items, &mut pointees);
        }
        Ok(())
    }

    /// `pointees` gets the item's place if it is one.
    ///
    /// # Safety
    /// As for `nameless_item`.
    #[inline(never)]
    unsafe fn decode_unusual(
        &self,
        raw: RawItem,
        index: usize,
        site: Site,
        clauses: &mut Clauses,
        pointees: &mut SmallVec<[usize; 8]>,
    ) -> Result<()> {
        raw.check_bits()?;
        // SAFETY: the items and the mapper are the compiler's, and the indices are below the count.
        unsafe {
            let mapper = self.mapper(index);
            if raw.has(ffi::TGT_MAP_NON_CONTIG) {
                return strided::decode(&raw, mapper, site, clauses).map_err(|error| error.about(raw.name));
            }
            if let Some(parent) = raw.parent().filter(|parent| parent + 1 == index)
                && let Some((span, item)) = self.span_of(parent).zip(clauses.items.last_mut())
            {
                (item.begin, item.size) = (span.start, span.len());
            }
            if raw.has(ffi::TGT_MAP_PTR_AND_OBJ) && raw.size != 0 && index != 0 {
                let before = self.nameless_item(index - 1);
                let parent = before.parent().filter(|&parent| parent < index).map(|parent| self.nameless_item(parent));
                // They are meant for the pointee. `delete` would take the struct or table round the pointer along.
                if structs::is_base_pointer(&before, &raw, parent)
                    && let Some(pointer) = clauses.items.last_mut().filter(|item| item.begin == before.begin)
                {
                    pointer.kind -= MapType::DELETE | MapType::FROM;
                }
            }
            // Its first member gives it another size.
            let is_reversed = raw.size < 0 && self.span_of(index).is_some();
            let mut item = RawItem { size: if is_reversed { 0 } else { raw.size }, ..raw }.item()?;
            if item.kind.contains(MapType::RETURNED) {
                clauses.returned.push(Returned { slot: index, descriptor: 0..0 });
                // With no map clause beside it, it counts nothing.
                item.kind.set(
                    MapType::LOOKUP,
                    raw.size == 0 && raw.bits & !ffi::TGT_MAP_FB_NULLIFY == ffi::TGT_MAP_RETURN_PARAM,
                );
            }
            match mapper {
                Some(mapper) if !item.kind.intersects(MapType::UNMAPPED) => {
                    return mapper::expand(mapper, &raw, &item, clauses);
                }
                _ if item.kind.contains(MapType::ATTACH) && item.size > WORD => {
                    note_descriptor_words(item.pointer, item.size, item.name, clauses)?;
                    clauses.descriptor_words.sort_unstable();
                }
                _ => pointees
                    .extend((item.kind.contains(MapType::POINTEE) && item.size != 0).then_some(clauses.items.len())),
            }
            clauses.items.push(item);
        }
        Ok(())
    }

    /// What an item should span, if it is a struct's parent.
    ///
    /// # Safety
    /// As for `nameless_item`.
    unsafe fn span_of(&self, index: usize) -> Option<Range<usize>> {
        const NO_PARENT: u64 = ffi::TGT_MAP_TO
            | ffi::TGT_MAP_FROM
            | ffi::TGT_MAP_PRIVATE
            | ffi::TGT_MAP_LITERAL
            | ffi::TGT_MAP_RETURN_PARAM;
        // SAFETY: the indices are below the count.
        let (parent, mapper) = unsafe { (self.nameless_item(index), self.mapper(index)) };
        // SAFETY: as above.
        let later = (index + 1..self.count() as usize).map(|index| unsafe { self.nameless_item(index) });
        let members = later.filter(|raw| raw.parent().is_some()).take_while(|raw| raw.parent() == Some(index));
        let is_parent = !parent.has(NO_PARENT) && parent.size != 0 && mapper.is_none();
        is_parent.then(|| structs::span(&parent, members)).flatten()
    }

    #[inline]
    pub(super) fn has_arrays(&self) -> bool {
        // Four comparisons would become vector loads, which stall on the words that the program has just stored.
        let ffi::__tgt_kernel_arguments_v1 { bases, begins, sizes, types, .. } = self.0;
        bases.addr().min(begins.addr()).min(sizes.addr()).min(types.addr()) != 0
    }

    /// # Safety
    /// As for `decode`, and `index` is below the count.
    #[inline]
    pub(super) unsafe fn nameless_item(&self, index: usize) -> RawItem {
        // SAFETY: the arrays are a compiler's, and the index is below their count.
        unsafe {
            RawItem {
                base: *self.0.bases.add(index) as usize,
                begin: *self.0.begins.add(index) as usize,
                size: *self.0.sizes.add(index),
                bits: *self.0.types.add(index) as u64,
                name: Name::default(),
            }
        }
    }

    /// # Safety
    /// As for `nameless_item`.
    #[inline]
    pub(super) unsafe fn item(&self, index: usize) -> RawItem {
        // SAFETY: the index is below the count.
        unsafe { RawItem { name: self.name(index), ..self.nameless_item(index) } }
    }

    /// # Safety
    /// As for `nameless_item`.
    #[inline]
    pub(super) unsafe fn mapper(&self, index: usize) -> Option<Mapper> {
        // SAFETY: the array, if there is one, holds this index.
        if self.has_mappers() { unsafe { *self.0.mappers.add(index) } } else { None }
    }

    /// # Safety
    /// As for `nameless_item`.
    #[inline]
    pub(super) unsafe fn name(&self, index: usize) -> Name {
        // SAFETY: the array, if there is one, holds this index.
        if self.0.names.is_null() { Name::default() } else { unsafe { Name::new(*self.0.names.add(index)) } }
    }

    #[cold]
    fn unusable(&self) -> Error {
        Error::bad_argument(format_args!("a construct has {} map items and no usable arrays for them", self.count()))
    }

    /// Gives the base that was there.
    ///
    /// # Safety
    /// As for `nameless_item`.
    pub(super) unsafe fn replace_base(&self, index: usize, base: usize) -> usize {
        // SAFETY: the index is below the count, and compilers keep the bases where the runtime can write.
        unsafe { self.0.bases.add(index).replace(base as *mut c_void) as usize }
    }
}

impl RawItem {
    /// For a mapper, an item that has no pointer.
    pub(super) fn of(item: &Item) -> Self {
        let bits = u64::from(item.kind.bits()) & SHARED_BITS;
        Self { base: item.base, begin: item.begin, size: item.size as i64, bits, name: item.name }
    }

    /// Whether it has any of these bits.
    #[inline]
    pub(super) fn has(&self, bits: u64) -> bool {
        self.bits & bits != 0
    }

    /// The index of the item that it is a member of.
    #[inline]
    pub(super) fn parent(&self) -> Option<usize> {
        ((self.bits >> ffi::TGT_MAP_MEMBER_OF.trailing_zeros()) as usize).checked_sub(1)
    }

    /// Empty if the size is negative.
    #[inline]
    pub(super) fn range(&self) -> Range<usize> {
        self.begin..self.begin.saturating_add(self.size.max(0) as usize)
    }

    /// For one whose base has been overwritten with a device address.
    pub(super) fn without_base(&self) -> Self {
        Self { base: self.begin, bits: self.bits & !ffi::TGT_MAP_PTR_AND_OBJ, ..*self }
    }

    #[inline]
    pub(super) fn check_bits(&self) -> Result<()> {
        if self.bits & !KNOWN_BITS == 0 {
            return Ok(());
        }
        Err(Cause::Unsupported(format!("map type {:#x} has bits that no Clang up to 23 emits", self.bits))
            .about(self.name))
    }

    /// Whether `plain_item` is all that it takes.
    #[inline]
    fn is_simple(&self) -> bool {
        self.bits & !SIMPLE_BITS == 0 && (self.has_valid_range() || self.bits & ffi::TGT_MAP_LITERAL != 0)
    }

    #[inline]
    pub(super) fn has_valid_range(&self) -> bool {
        self.size >= 0 && self.begin.checked_add(self.size as usize).is_some()
    }

    #[inline]
    pub(super) fn plain_item(&self) -> Item {
        let mut kind = MapType::from_bits_retain((self.bits & SHARED_BITS) as u32);
        kind.set(MapType::MEMBER, self.bits & ffi::TGT_MAP_MEMBER_OF != 0);
        let size = if kind.contains(MapType::LITERAL) { 0 } else { self.size as usize };
        Item { base: self.base, begin: self.begin, size, pointer: 0, name: self.name, kind, reference: 0 }
    }

    /// # Safety
    /// As for `RawClauses::decode`.
    #[inline]
    pub(super) unsafe fn item(&self) -> Result<Item> {
        self.plain_item().check_range()?;
        // SAFETY: the item is a compiler's.
        Ok(unsafe { self.with_pointer() })
    }

    /// The item, with its pointer read if it has one.
    ///
    /// # Safety
    /// As for `item`.
    #[inline]
    pub(super) unsafe fn with_pointer(&self) -> Item {
        let mut item = self.plain_item();
        if self.bits & HAS_POINTER == 0 {
            return item;
        }
        if self.base < NULL_PAGE || self.base.checked_add(item.size.max(WORD)).is_none() {
            // A member of a null struct pointer: there is no pointer to attach.
            let kind = item.kind - (MapType::POINTEE | MapType::ATTACH);
            let kind = if item.kind.contains(MapType::ATTACH) { kind | MapType::LITERAL } else { kind };
            return Item { base: item.begin, kind, ..item };
        }
        item.pointer = self.base;
        if item.kind.contains(MapType::LITERAL) {
            // Clang marks a closure's captures as literal pointees.
            item.kind = (item.kind - MapType::POINTEE) | MapType::CAPTURE;
            if self.begin == self.base {
                // SAFETY: for `this`, Clang passes the capture's address twice.
                item.begin = unsafe { (self.base as *const usize).read_unaligned() };
            }
            item.base = item.begin;
        } else {
            // SAFETY: with these bits the base is the address of a pointer, which may be in a packed struct.
            item.base = unsafe { (self.base as *const usize).read_unaligned() };
        }
        item
    }
}

/// An attached descriptor's bounds travel with its address. The caller sorts the list.
///
/// # Safety
/// The `size` bytes at `descriptor` are readable.
pub(super) unsafe fn note_descriptor_words(
    descriptor: usize,
    size: usize,
    name: Name,
    clauses: &mut Clauses,
) -> Result<()> {
    const LARGEST: usize = 4096;
    if size > LARGEST || !size.is_multiple_of(WORD) {
        return Err(Cause::BadSize { begin: descriptor, size: size as i64 }.about(name));
    }
    let addresses = (1..size / WORD).map(|number| descriptor + number * WORD);
    // SAFETY: each word lies in those bytes.
    clauses
        .descriptor_words
        .extend(addresses.map(|address| (address, unsafe { (address as *const usize).read_unaligned() })));
    Ok(())
}
