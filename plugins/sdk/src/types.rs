//! The interface's arguments as Rust types. Addresses are `usize`: most are not the host's to read.

use crate::{Error, Result, ffi};
use std::{
    ffi::{CStr, c_char},
    slice,
    sync::{
        OnceLock,
        atomic::{AtomicU32, Ordering},
    },
};

/// Work that a device has not finished. `None` is an idle queue, so a device that finishes at once leaves it alone.
pub type Queue<D> = Option<Box<<D as crate::Device>::Queue>>;

pub(crate) static INFO_FLAGS: AtomicU32 = AtomicU32::new(0);

/// The bits of `LIBOMPTARGET_INFO`, named in `support::info`.
#[inline]
pub fn info_flags() -> u32 {
    INFO_FLAGS.load(Ordering::Relaxed)
}

pub(crate) static RPC_HANDLER: OnceLock<ffi::__tgt_rpc_handler> = OnceLock::new();

/// See `__tgt_rtl_set_rpc_handler`.
pub fn rpc_handler() -> ffi::__tgt_rpc_handler {
    *RPC_HANDLER.get()?
}

/// A device as the program sees it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Identity {
    /// What `omp_get_device_num` gives in a kernel.
    pub number: i32,
    /// What `omp_get_num_devices` gives.
    pub count: i32,
    /// `TGT_REQUIRES_` bits.
    pub requires: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum MemoryKind {
    Device,
    Host,
    Shared,
}

impl MemoryKind {
    pub(crate) fn from_c(kind: i32) -> Result<Self> {
        match kind as u32 {
            ffi::TGT_ALLOC_DEVICE | ffi::TGT_ALLOC_DEFAULT => Ok(Self::Device),
            ffi::TGT_ALLOC_HOST => Ok(Self::Host),
            ffi::TGT_ALLOC_SHARED => Ok(Self::Shared),
            _ => Err(Error::new(format_args!("{kind} is no kind of memory"))),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    ToDevice,
    ToHost,
    WithinDevice,
}

impl Direction {
    #[inline]
    pub(crate) fn from_c(direction: i32) -> Result<Self> {
        match direction as u32 {
            ffi::TGT_TO_DEVICE => Ok(Self::ToDevice),
            ffi::TGT_TO_HOST => Ok(Self::ToHost),
            ffi::TGT_WITHIN_DEVICE => Ok(Self::WithinDevice),
            _ => Err(Error::new(format_args!("{direction} is no direction of a copy"))),
        }
    }
}

/// `rows` copies of `width` bytes, a pitch apart on each side.
#[derive(Debug, Clone, Copy)]
pub struct Strided {
    pub to: usize,
    pub from: usize,
    pub width: usize,
    pub rows: usize,
    pub to_pitch: usize,
    pub from_pitch: usize,
}

impl Strided {
    /// A copy of one row.
    #[inline]
    pub fn contiguous(to: usize, from: usize, size: usize) -> Self {
        Self { to, from, width: size, rows: 1, to_pitch: size, from_pitch: size }
    }

    #[inline]
    pub fn each_row(self) -> impl Iterator<Item = Self> {
        self.row_groups(1)
    }

    /// The copy in groups of `most` rows, of which the last may have fewer.
    #[inline]
    pub fn row_groups(self, most: usize) -> impl Iterator<Item = Self> {
        (0..self.rows).step_by(most).map(move |row| Self {
            to: self.to + row * self.to_pitch,
            from: self.from + row * self.from_pitch,
            rows: most.min(self.rows - row),
            ..self
        })
    }
}

/// See `__tgt_device_properties`.
#[derive(Debug, Clone, Default)]
pub struct Properties {
    pub flags: u32,
    pub memory_bytes: u64,
    pub staging_bytes: u64,
    pub spare_bytes: [u64; 3],
    pub name: String,
    pub vendor: String,
    pub architecture: String,
}

impl Properties {
    pub(crate) fn write_to(&self, out: &mut ffi::__tgt_device_properties) {
        fn fill(field: &mut [c_char], text: &str) {
            let room = field.len() - 1;
            field[..room].iter_mut().zip(text.bytes()).for_each(|(to, byte)| *to = byte as c_char);
        }
        out.flags = self.flags;
        out.memory_bytes = self.memory_bytes;
        out.staging_bytes = self.staging_bytes;
        out.spare_bytes = self.spare_bytes;
        fill(&mut out.name, &self.name);
        fill(&mut out.vendor, &self.vendor);
        fill(&mut out.architecture, &self.architecture);
    }
}

/// A kernel or variable that the host program knows.
#[derive(Debug, Clone, Copy)]
pub struct Entry<'a> {
    pub name: &'a CStr,
    pub host_address: usize,
    pub size: usize,
    /// `TGT_ENTRY_` bits.
    pub flags: u32,
}

impl Entry<'_> {
    pub fn is_kernel(&self) -> bool {
        self.size == 0 && self.flags & (ffi::TGT_ENTRY_INDIRECT | ffi::TGT_ENTRY_VTABLE) == 0
    }
}

/// Device code and the host's entries for it. The bytes may be malformed and have any alignment.
#[derive(Debug, Clone, Copy)]
pub struct Image<'a> {
    pub bytes: &'a [u8],
    pub(crate) entries: &'a [ffi::__tgt_offload_entry],
}

impl<'a> Image<'a> {
    /// An image without entries, for tests and tools.
    pub fn from_bytes(bytes: &'a [u8]) -> Self {
        Self { bytes, entries: &[] }
    }

    /// # Safety
    /// `image`, both its ranges and its entries' names must be readable for `'a`.
    pub(crate) unsafe fn from_c(image: *const ffi::__tgt_device_image) -> Self {
        // SAFETY: the image and its two ranges are readable for `'a`, by this function's contract.
        unsafe {
            let image = &*image;
            Self {
                bytes: between(image.start.cast::<u8>(), image.end.cast()),
                entries: between(image.entries_begin, image.entries_end),
            }
        }
    }

    pub fn entries(&self) -> impl ExactSizeIterator<Item = Entry<'a>> + use<'a> {
        self.entries.iter().map(|entry| Entry {
            // SAFETY: `from_c` was promised readable names.
            name: unsafe { CStr::from_ptr(entry.name) },
            host_address: entry.addr as usize,
            size: entry.size as usize,
            flags: entry.flags as u32,
        })
    }
}

/// # Safety
/// Unless the range is empty, it must be readable for `'a`.
unsafe fn between<'a, T>(begin: *const T, end: *const T) -> &'a [T] {
    if begin >= end {
        return &[];
    }
    // SAFETY: the range is not empty, and so is readable for `'a` by this function's contract.
    unsafe { slice::from_raw_parts(begin, end.offset_from_unsigned(begin)) }
}

/// See `__tgt_launch`.
#[derive(Debug, Default)]
pub struct Launch<'a> {
    /// `TGT_LAUNCH_` bits.
    pub flags: u32,
    /// One word for each parameter; with `TGT_LAUNCH_PACKED`, words that hold `packed_bytes` bytes.
    pub arguments: &'a mut [u64],
    pub packed_bytes: usize,
    /// The argument that takes a GPU's launch environment.
    pub environment_index: Option<usize>,
    pub teams: [u32; 3],
    pub threads: [u32; 3],
    pub dynamic_shared_bytes: u32,
    pub trips: u64,
}

impl Launch<'_> {
    /// # Safety
    /// `launch.arguments` must hold as many writable words as `count` and the flags say.
    #[inline]
    pub(crate) unsafe fn from_c(launch: &ffi::__tgt_launch) -> Self {
        let count = launch.count as usize;
        let (words, packed_bytes) =
            if launch.flags & ffi::TGT_LAUNCH_PACKED == 0 { (count, 0) } else { (count.div_ceil(8), count) };
        Self {
            flags: launch.flags,
            // SAFETY: `words` is what `count` and the flags say, which this function's contract makes writable.
            arguments: if words == 0 { &mut [] } else { unsafe { slice::from_raw_parts_mut(launch.arguments, words) } },
            packed_bytes,
            environment_index: usize::try_from(launch.environment_index).ok().filter(|&index| index < words),
            teams: launch.teams,
            threads: launch.threads,
            dynamic_shared_bytes: launch.dynamic_shared_bytes,
            trips: launch.trips,
        }
    }
}
