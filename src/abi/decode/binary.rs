//! The descriptor with which an executable or a library registers its device code.

use super::{entries, fortran, image};
use crate::{
    base::{Name, epoch, host_memory},
    device::{Binary, Conventions, Image, Symbol},
};
use object::{Endianness, Object, ObjectSymbol, ReadCache, read::elf::ElfFile64};
use omptarget_ffi as ffi;
use omptarget_support::objects;
use std::{borrow::Cow, collections::BTreeMap, ffi::CStr, fs::File, ops::Range, slice};

const MAX_IMAGES: usize = 4096;
const LONGEST_NAME: usize = 1 << 20;

/// Checks each range that the descriptor points at before it reads it.
///
/// # Safety
/// Those ranges stay readable during the call, and for good if they are the executable's.
pub unsafe fn binary(descriptor: *const ffi::__tgt_bin_desc) -> Binary {
    fortran::forget_names();
    let descriptor = descriptor as usize;
    let (is_executable, range, segments) =
        objects::at(descriptor, |object| (object.position == 0, object.span(), object.segments(libc::PF_R).collect()))
            .unwrap_or_default();
    let binary =
        Binary { descriptor, range: range.clone(), is_executable, opened: epoch::current(), ..Binary::default() };
    Decoder { binary, segments }.read().unwrap_or_else(|damage| {
        let damage = vec![format!("the offload descriptor is not usable: {damage}")];
        Binary { descriptor, range, damage, ..Binary::default() }
    })
}

/// Exists only within `binary`, whose contract keeps a range readable once it has been checked.
struct Decoder {
    binary: Binary,
    /// The parts of the executable or library that can be read.
    segments: Vec<Range<usize>>,
}

impl Decoder {
    fn holds(&self, range: &Range<usize>) -> bool {
        self.segments.iter().any(|segment| segment.start <= range.start && range.end <= segment.end)
    }

    fn bytes(&self, what: &str, start: usize, end: usize) -> Result<&'static [u8], String> {
        if start == end {
            return Ok(&[]);
        }
        // The first test spares a system call.
        if start > end || !self.holds(&(start..end)) && !host_memory::is_readable(&(start..end)) {
            return Err(format!("{what} at {start:#x} to {end:#x} is not in the program's memory"));
        }
        // SAFETY: the range has just been found readable, and `binary`'s contract keeps it so. `keep` copies whatever
        // must last longer.
        Ok(unsafe { slice::from_raw_parts(start as *const u8, end - start) })
    }

    fn read(mut self) -> Result<Binary, String> {
        let start = self.binary.descriptor;
        let bytes = self.bytes("the descriptor", start, start.saturating_add(size_of::<ffi::__tgt_bin_desc>()))?;
        // SAFETY: a descriptor is an integer and raw pointers, which any bytes are valid for.
        let descriptor: ffi::__tgt_bin_desc = unsafe { entries::records(bytes) }?.next().ok_or("it is empty")?;
        let count = usize::try_from(descriptor.image_count).ok().filter(|&count| count <= MAX_IMAGES);
        let count =
            count.ok_or_else(|| format!("it has {} images, and the limit is {MAX_IMAGES}", descriptor.image_count))?;
        let (start, size) = (descriptor.images as usize, count * size_of::<ffi::__tgt_device_image>());
        let images = self.bytes("the list of images", start, start.saturating_add(size))?;
        let (start, end) = (descriptor.entries_begin as usize, descriptor.entries_end as usize);
        let entries::Entries { list, requires } = entries::parse(self.bytes("the table of entries", start, end)?)?;
        self.binary.requires = requires;
        list.into_iter().try_for_each(|entry| self.add_entry(entry))?;
        // SAFETY: an image's record is raw pointers, which any bytes are valid for.
        for image in unsafe { entries::records::<ffi::__tgt_device_image>(images) }? {
            match self.bytes("the device image", image.start as usize, image.end as usize).and_then(image::parse) {
                Ok(image) => self.add_image(&image),
                Err(damage) => self.binary.damage.push(damage),
            }
        }
        self.size_unified_variables();
        Ok(self.binary)
    }

    fn keep<T: ToOwned + ?Sized>(&self, value: &'static T) -> Cow<'static, T> {
        let start = std::ptr::from_ref(value).cast::<u8>() as usize;
        let lasts = self.binary.is_executable && self.holds(&(start..start + size_of_val(value)));
        if lasts { Cow::Borrowed(value) } else { Cow::Owned(value.to_owned()) }
    }

    fn add_image(&mut self, image: &image::Image<'static>) {
        self.binary.has_destructors |= image::has_gpu_destructors(image.bytes);
        self.binary.images.push(Image {
            bytes: self.keep(image.bytes),
            machine: image.machine,
            description: image.describe(),
            // Clang 15 to 17 register a container. That tells 17 from 18, which send the same launch version.
            conventions: Conventions { in_container: image.container.is_some() },
        });
    }

    /// Reads a page at a time, since the next page may not be there.
    fn name_at(&self, start: usize) -> Result<&'static CStr, String> {
        const STEP: usize = 4096;
        let mut end = start;
        while end - start < LONGEST_NAME {
            let next = (end | (STEP - 1)).saturating_add(1);
            if self.bytes("an entry's name", end, next)?.contains(&0) {
                // SAFETY: all bytes up to the NUL have just been read.
                return Ok(unsafe { CStr::from_ptr(start as *const _) });
            }
            end = Some(next).filter(|&next| next > end).ok_or("an entry's name has no end")?;
        }
        Err(format!("an entry's name is longer than {LONGEST_NAME} bytes"))
    }

    fn add_entry(&mut self, entry: entries::Entry) -> Result<(), String> {
        let (text, name) = (self.name_at(entry.name as usize)?, Name::new(entry.name));
        let (address, flags) = (entry.addr as usize, entry.flags as u32);
        let mut host_reference = None;
        if entry.size == size_of::<usize>() as u64 && text.to_bytes().ends_with(b"_decl_tgt_ref_ptr") {
            let word = self.bytes("a variable", address, address + size_of::<usize>())?;
            host_reference = word.first_chunk().copied().map(usize::from_ne_bytes);
        }
        let symbol = Symbol { name, text: self.keep(text), host_reference };
        let unified = host_reference.filter(|&variable| variable != 0 && flags & ffi::TGT_ENTRY_LINK == 0);
        self.binary.unified_variables.extend(unified.map(|variable| (name, variable..variable.saturating_add(1))));
        self.binary.has_destructors |= flags & ffi::TGT_ENTRY_DESTRUCTOR != 0;
        // An owned name's bytes do not move with the `CString`.
        self.binary.entries.push(entries::Entry { name: symbol.text.as_ptr(), ..entry });
        self.binary.symbols.push(symbol);
        Ok(())
    }

    /// An entry has only a pointer to such a variable, so the size comes from the binary's file. A variable that has no
    /// symbol there keeps a size of one byte.
    fn size_unified_variables(&mut self) -> Option<()> {
        let Binary { descriptor, unified_variables, .. } = &mut self.binary;
        let mut ranges: BTreeMap<_, _> = unified_variables.iter_mut().map(|(_, range)| (range.start, range)).collect();
        let bias = (!ranges.is_empty()).then(|| objects::at(*descriptor, |object| object.bias))??;
        let bytes = ReadCache::new(File::open(objects::path_of(*descriptor)?).ok()?);
        let file = ElfFile64::<Endianness, _>::parse(&bytes).ok()?;
        for symbol in file.symbols().chain(file.dynamic_symbols()).filter(ObjectSymbol::is_definition) {
            if let Some(range) = ranges.get_mut(&bias.wrapping_add(symbol.address() as usize)) {
                range.end = range.end.max(range.start.saturating_add(symbol.size() as usize));
            }
        }
        Some(())
    }
}
