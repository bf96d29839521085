//! An executable or a library that has registered its device code.

use super::{entries, fortran, image};
use crate::base::{host_memory, source::Name};
use omptarget_ffi as ffi;
use omptarget_support::objects;
use std::{borrow::Cow, ffi::CStr, ops::Range, slice};

const MOST_IMAGES: usize = 4096;
const LONGEST_NAME: usize = 1 << 20;

/// What a launch needs to know of the release that built a kernel.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Conventions {
    /// Clang 15 to 17 register a container. That tells 17 from 18, which send the same launch version.
    pub in_container: bool,
}

pub struct Image {
    pub bytes: Cow<'static, [u8]>,
    pub machine: u16,
    pub description: String,
    pub conventions: Conventions,
}

pub struct Symbol {
    /// In the binary itself, for messages.
    pub name: Name,
    pub text: Cow<'static, CStr>,
    /// For the pointer through which device code reaches a variable: its value on the host.
    pub host_reference: Option<usize>,
}

/// A library's data is copied, because one thread may close it while another loads its images.
#[derive(Default)]
pub struct Binary {
    pub descriptor: usize,
    /// Where the executable or library lies.
    pub range: Range<usize>,
    /// The parts of that which can be read.
    segments: Vec<Range<usize>>,
    pub is_executable: bool,
    pub images: Vec<Image>,
    /// What is wrong with the images that are left out, or with the whole.
    pub damage: Vec<String>,
    /// As plugins get them, with a `Symbol` for each.
    pub entries: Vec<ffi::__tgt_offload_entry>,
    pub symbols: Vec<Symbol>,
    pub requires: Vec<u32>,
}

// SAFETY: the entries' pointers are keys, or lead to names that the binary owns and never changes.
unsafe impl Send for Binary {}
// SAFETY: as above.
unsafe impl Sync for Binary {}

impl Binary {
    /// Nothing that the descriptor points at is read before it is known to be there.
    ///
    /// # Safety
    /// What is there stays readable during the call, and for good if the descriptor is the executable's.
    pub unsafe fn decode(descriptor: *const ffi::__tgt_bin_desc) -> Self {
        fortran::forget_names();
        let (is_executable, range, segments) = objects::at(descriptor as usize, |object| {
            (object.position == 0, object.span(), object.segments(libc::PF_R).collect())
        })
        .unwrap_or_default();
        let mut binary = Self { descriptor: descriptor as usize, is_executable, range, segments, ..Self::default() };
        // SAFETY: the caller's duty.
        if let Err(damage) = unsafe { binary.read() } {
            let damage = vec![format!("the offload descriptor is not usable: {damage}")];
            binary = Self { damage, descriptor: binary.descriptor, range: binary.range, ..Self::default() };
        }
        binary
    }

    fn holds(&self, range: &Range<usize>) -> bool {
        self.segments.iter().any(|segment| segment.start <= range.start && range.end <= segment.end)
    }

    /// # Safety
    /// As for `decode`.
    unsafe fn bytes(&self, what: &str, start: usize, end: usize) -> Result<&'static [u8], String> {
        if start == end {
            return Ok(&[]);
        }
        if start > end || !host_memory::is_readable(&(start..end)) {
            return Err(format!("{what} at {start:#x} to {end:#x} is not in the program's memory"));
        }
        // SAFETY: the range is there, and the caller keeps it so.
        Ok(unsafe { slice::from_raw_parts(start as *const u8, end - start) })
    }

    /// # Safety
    /// As for `decode`.
    unsafe fn read(&mut self) -> Result<(), String> {
        // SAFETY: each range is checked by `bytes`, and the structures are only integers and raw pointers.
        unsafe {
            let end = self.descriptor.saturating_add(size_of::<ffi::__tgt_bin_desc>());
            let descriptor: ffi::__tgt_bin_desc = self
                .bytes("the descriptor", self.descriptor, end)?
                .as_ptr()
                .cast::<ffi::__tgt_bin_desc>()
                .read_unaligned();
            let count = usize::try_from(descriptor.image_count).ok().filter(|&count| count <= MOST_IMAGES);
            let count = count
                .ok_or_else(|| format!("it has {} images, and the limit is {MOST_IMAGES}", descriptor.image_count))?;
            let (start, size) = (descriptor.images as usize, size_of::<ffi::__tgt_device_image>());
            let images = self.bytes("the list of images", start, start.saturating_add(count * size))?;
            let table =
                self.bytes("the table of entries", descriptor.entries_begin as usize, descriptor.entries_end as usize)?;
            let entries::Entries { list, requires } = entries::parse(table)?;
            self.requires = requires;
            list.into_iter().try_for_each(|entry| self.add_entry(entry))?;
            for image in
                images.chunks_exact(size).map(|bytes| bytes.as_ptr().cast::<ffi::__tgt_device_image>().read_unaligned())
            {
                match self.bytes("the device image", image.start as usize, image.end as usize).and_then(image::parse) {
                    Ok(image) => self.add_image(&image),
                    Err(damage) => self.damage.push(damage),
                }
            }
        }
        Ok(())
    }

    fn keep<T: ToOwned + ?Sized>(&self, value: &'static T) -> Cow<'static, T> {
        let start = std::ptr::from_ref(value).cast::<u8>() as usize;
        if self.is_executable && self.holds(&(start..start + size_of_val(value))) {
            Cow::Borrowed(value)
        } else {
            Cow::Owned(value.to_owned())
        }
    }

    fn add_image(&mut self, image: &image::Image<'static>) {
        self.images.push(Image {
            bytes: self.keep(image.bytes),
            machine: image.machine,
            description: image.describe(),
            conventions: Conventions { in_container: image.container.is_some() },
        });
    }

    /// # Safety
    /// As for `decode`.
    unsafe fn name_at(&self, start: usize) -> Result<&'static CStr, String> {
        const STEP: usize = 4096;
        let mut end = start;
        while end - start < LONGEST_NAME {
            let next = (end | (STEP - 1)).saturating_add(1);
            // SAFETY: the caller's duty. What lies in the binary itself needs no system call to be sure of.
            let page = unsafe {
                if self.holds(&(end..next)) {
                    slice::from_raw_parts(end as *const u8, next - end)
                } else {
                    self.bytes("an entry's name", end, next)?
                }
            };
            if page.contains(&0) {
                // SAFETY: all bytes up to the NUL have just been read.
                return Ok(unsafe { CStr::from_ptr(start as *const _) });
            }
            end = Some(next).filter(|&next| next > end).ok_or("an entry's name has no end")?;
        }
        Err(format!("an entry's name is longer than {LONGEST_NAME} bytes"))
    }

    /// # Safety
    /// As for `decode`.
    unsafe fn add_entry(&mut self, entry: entries::Entry) -> Result<(), String> {
        // SAFETY: the caller's duty.
        let text = unsafe { self.name_at(entry.name as usize)? };
        let is_reference = entry.size == size_of::<usize>() as u64 && text.to_bytes().ends_with(b"_decl_tgt_ref_ptr");
        let address = entry.addr as usize;
        // SAFETY: the caller's duty.
        let reference = is_reference
            .then(|| unsafe { self.bytes("a variable", address, address + size_of::<usize>()) })
            .transpose()?;
        let symbol = Symbol {
            // SAFETY: it was just read as a C string.
            name: unsafe { Name::new(entry.name) },
            text: self.keep(text),
            host_reference: reference.and_then(|bytes| bytes.try_into().ok()).map(usize::from_ne_bytes),
        };
        // An owned name's bytes do not move with the `CString`.
        self.entries.push(entries::Entry { name: symbol.text.as_ptr(), ..entry });
        self.symbols.push(symbol);
        Ok(())
    }

    /// Whether the runtime or a plugin must launch something when the program ends.
    pub fn has_device_destructors(&self) -> bool {
        let names_one = |image: &Image| image::has_gpu_destructors(&image.bytes);
        self.entries.iter().any(|entry| entry.flags as u32 & ffi::TGT_ENTRY_DESTRUCTOR != 0)
            || self.images.iter().any(names_one)
    }

    /// The image as plugins get it.
    pub fn plugin_image(&self, image: &Image) -> ffi::__tgt_device_image {
        let (bytes, entries) = (image.bytes.as_ptr_range(), self.entries.as_ptr_range());
        ffi::__tgt_device_image {
            start: bytes.start.cast_mut().cast(),
            end: bytes.end.cast_mut().cast(),
            entries_begin: entries.start.cast_mut(),
            entries_end: entries.end.cast_mut(),
        }
    }
}
