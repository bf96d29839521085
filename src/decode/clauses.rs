//! A construct's parallel arrays, turned into a list of items.

use super::{mapper, strided};
use crate::{
    error::{Cause, Error, Result},
    host_memory::NULL_PAGE,
    mapping::{Clauses, Item, MapType, WORD},
    source::{Name, Site},
};
use omptarget_ffi as ffi;
use std::{ffi::c_void, ptr};

/// The compilers' bits that `MapType` has in the same place.
const SHARED_BITS: u64 = 0xf7ff;
const KNOWN_BITS: u64 = SHARED_BITS | ffi::TGT_MAP_NON_CONTIG | ffi::TGT_MAP_MEMBER_OF;
const HAS_POINTER: u64 = ffi::TGT_MAP_PTR_AND_OBJ | ffi::TGT_MAP_ATTACH;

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
    #[inline(always)]
    pub fn of(arguments: &ffi::__tgt_kernel_arguments_v1) -> &Self {
        // SAFETY: the type is transparent.
        unsafe { &*ptr::from_ref(arguments).cast() }
    }

    /// Compilers mean it to have a sign.
    #[inline(always)]
    pub(super) fn count(&self) -> i32 {
        self.0.count as i32
    }

    #[inline(always)]
    pub(super) fn has_mappers(&self) -> bool {
        !self.0.mappers.is_null()
    }

    /// # Safety
    /// The arrays are a compiler's: `count` long, with readable pointers where the types say so.
    #[inline(always)]
    pub unsafe fn decode(&self, site: Site, clauses: &mut Clauses) -> Result<()> {
        // SAFETY: the caller's duty.
        unsafe { self.decode_each(site, clauses, |raw| raw) }
    }

    #[inline(always)]
    unsafe fn decode_each(&self, site: Site, clauses: &mut Clauses, adjust: impl Fn(RawItem) -> RawItem) -> Result<()> {
        clauses.clear();
        if self.count() <= 0 || !self.has_arrays() {
            return if self.count() == 0 { Ok(()) } else { Err(self.unusable()) };
        }
        for index in 0..self.count() as usize {
            // SAFETY: the caller's duty.
            unsafe {
                let raw = adjust(RawItem { name: self.name(index), ..self.nameless_item(index) });
                match if self.has_mappers() { *self.0.mappers.add(index) } else { None } {
                    None if raw.is_plain() => clauses.items.push(Item { touch: index as u32 + 1, ..raw.plain_item() }),
                    mapper => raw.decode_unusual(index, mapper, site, clauses)?,
                }
            }
        }
        Ok(())
    }

    /// The same for the end of `target data`, whose arrays may be those that its start wrote device addresses into.
    ///
    /// # Safety
    /// As for `decode`.
    pub unsafe fn decode_exit(&self, site: Site, clauses: &mut Clauses) -> Result<()> {
        let forget_base = |raw: RawItem| match raw.bits & ffi::TGT_MAP_RETURN_PARAM {
            0 => raw,
            _ => RawItem { base: raw.begin, bits: raw.bits & !ffi::TGT_MAP_PTR_AND_OBJ, ..raw },
        };
        // SAFETY: the caller's duty.
        unsafe { self.decode_each(site, clauses, forget_base) }
    }

    #[inline(always)]
    pub(super) fn has_arrays(&self) -> bool {
        // Four comparisons would become vector loads, which stall on the words that the program has just stored.
        let ffi::__tgt_kernel_arguments_v1 { bases, begins, sizes, types, .. } = self.0;
        bases.addr().min(begins.addr()).min(sizes.addr()).min(types.addr()) != 0
    }

    /// # Safety
    /// As for `decode`, and `index` is below the count.
    #[inline(always)]
    pub(super) unsafe fn nameless_item(&self, index: usize) -> RawItem {
        // SAFETY: the caller's duty.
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
    #[inline(always)]
    pub(super) unsafe fn name(&self, index: usize) -> Name {
        // SAFETY: the caller's duty.
        if self.0.names.is_null() { Name::default() } else { unsafe { Name::new(*self.0.names.add(index)) } }
    }

    #[cold]
    fn unusable(&self) -> Error {
        Error::bad_argument(format_args!("a construct has {} map items and no usable arrays for them", self.count()))
    }

    /// Hands the device addresses of `use_device_ptr` and `use_device_addr` back to the program.
    ///
    /// # Safety
    /// The arrays are those that were decoded, and `results` has a value for each item that asked.
    pub unsafe fn write_results(&self, results: impl Iterator<Item = usize>) {
        // SAFETY: the caller's duty.
        unsafe {
            let asking = (0..self.count() as usize)
                .filter(|&index| *self.0.types.add(index) as u64 & ffi::TGT_MAP_RETURN_PARAM != 0);
            asking.zip(results).for_each(|(index, result)| *self.0.bases.add(index) = result as *mut c_void);
        }
    }
}

impl RawItem {
    /// Whether `plain_item` is all that it takes.
    #[inline(always)]
    fn is_plain(&self) -> bool {
        const UNUSUAL: u64 = !SHARED_BITS | HAS_POINTER;
        self.bits & UNUSUAL == 0 && (self.has_valid_range() || self.bits & ffi::TGT_MAP_LITERAL != 0)
    }

    #[inline(always)]
    fn has_valid_range(&self) -> bool {
        self.size >= 0 && self.begin.checked_add(self.size as usize).is_some()
    }

    #[inline(always)]
    pub(super) fn plain_item(&self) -> Item {
        let mut kind = MapType::from_bits_retain((self.bits & SHARED_BITS) as u32);
        kind.set(MapType::MEMBER, self.bits & ffi::TGT_MAP_MEMBER_OF != 0);
        let size = if kind.contains(MapType::LITERAL) { 0 } else { self.size as usize };
        Item { base: self.base, begin: self.begin, size, pointer: 0, name: self.name, kind, touch: 0 }
    }

    /// # Safety
    /// As for `RawClauses::decode`.
    #[inline(never)]
    unsafe fn decode_unusual(
        self,
        index: usize,
        mapper: ffi::__tgt_mapper_fn,
        site: Site,
        clauses: &mut Clauses,
    ) -> Result<()> {
        if self.bits & !KNOWN_BITS != 0 {
            let text = format!("map type {:#x} has bits that no Clang up to 23 emits", self.bits);
            return Err(Cause::Unsupported(text).about(self.name));
        }
        // SAFETY: the caller's duty.
        unsafe {
            if self.bits & ffi::TGT_MAP_NON_CONTIG != 0 {
                return strided::decode(&self, mapper, site, clauses).map_err(|error| error.about(self.name));
            }
            let item = Item { touch: index as u32 + 1, ..self.item()? };
            widen_parent(&item, (self.bits >> ffi::TGT_MAP_MEMBER_OF.trailing_zeros()) as u32, &mut clauses.items);
            match mapper {
                Some(mapper) if !item.kind.intersects(MapType::LITERAL | MapType::PRIVATE | MapType::ATTACH) => {
                    return mapper::expand(mapper, &self, &item, clauses);
                }
                _ if item.kind.contains(MapType::ATTACH) => read_descriptor(&item, clauses)?,
                _ => {}
            }
            clauses.items.push(item);
        }
        Ok(())
    }

    /// # Safety
    /// As for `RawClauses::decode`.
    #[inline(always)]
    pub(super) unsafe fn item(&self) -> Result<Item> {
        let mut item = self.plain_item();
        if !item.kind.contains(MapType::LITERAL) && !self.has_valid_range() {
            return Err(Cause::BadSize { begin: self.begin, size: self.size }.about(self.name));
        }
        if self.bits & HAS_POINTER == 0 {
            return Ok(item);
        }
        if self.base < NULL_PAGE || self.base.checked_add(item.size.max(WORD)).is_none() {
            // A member of a null struct pointer: there is no pointer to attach.
            let kind = item.kind - (MapType::POINTEE | MapType::ATTACH);
            let kind = if item.kind.contains(MapType::ATTACH) { kind | MapType::LITERAL } else { kind };
            return Ok(Item { base: item.begin, kind, ..item });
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
        Ok(item)
    }
}

/// A struct's parent item is meant to span the members that are named, but compilers sometimes end it too early.
/// Until it is planned, an item's `touch` is its place in the compiler's arrays plus one, as `parent` is.
fn widen_parent(member: &Item, parent: u32, items: &mut [Item]) {
    /// A pointer farther off than this is not taken for a part of the struct.
    const FARTHEST_POINTER: usize = 1 << 16;
    let is_span =
        |item: &&mut Item| item.size != 0 && !item.kind.intersects(MapType::TO | MapType::FROM | MapType::PRIVATE);
    let found = (parent != 0).then(|| items.iter_mut().rev().find(|item| item.touch == parent)).flatten();
    let Some(parent) = found.filter(is_span) else { return };
    let (begin, end, belongs) = if member.kind.contains(MapType::POINTEE) {
        (member.pointer, member.pointer + WORD, member.pointer.saturating_sub(parent.end()) < FARTHEST_POINTER)
    } else {
        (member.begin, member.end(), member.base == parent.base && member.size != 0 && member.pointer == 0)
    };
    if belongs && begin >= parent.base {
        let end = end.max(parent.end());
        parent.begin = parent.begin.min(begin);
        parent.size = end - parent.begin;
    }
}

/// An attached descriptor's bounds travel with its address.
///
/// # Safety
/// The item's `size` bytes at `pointer` are readable.
unsafe fn read_descriptor(item: &Item, clauses: &mut Clauses) -> Result<()> {
    const LARGEST: usize = 4096;
    if item.size > LARGEST || !item.size.is_multiple_of(WORD) {
        return Err(Cause::BadSize { begin: item.pointer, size: item.size as i64 }.about(item.name));
    }
    let words = &mut clauses.descriptor_words;
    for address in (item.pointer..item.pointer + item.size).step_by(WORD).skip(1) {
        if let Err(place) = words.binary_search_by_key(&address, |word| word.0) {
            // SAFETY: the caller's duty.
            words.insert(place, (address, unsafe { (address as *const usize).read_unaligned() }));
        }
    }
    Ok(())
}
