//! An executable or a library that has registered its device code, whichever compiler built it.

use crate::base::Name;
use omptarget_ffi as ffi;
use std::{borrow::Cow, ffi::CStr, ops::Range};

/// What the decoder has seen of an image and needs again at each launch. No other layer reads it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Conventions {
    pub in_container: bool,
}

pub struct Image {
    pub bytes: Cow<'static, [u8]>,
    pub machine: u16,
    pub description: String,
    pub conventions: Conventions,
}

pub struct Symbol {
    /// Points into the binary itself. It is for messages.
    pub name: Name,
    pub text: Cow<'static, CStr>,
    /// If it is a pointer through which device code reaches a variable, its value on the host.
    pub host_reference: Option<usize>,
}

/// A library's data is copied, because one thread may close it while another loads its images.
#[derive(Default)]
pub struct Binary {
    /// The address by which it registers and unregisters.
    pub descriptor: usize,
    /// Where the executable or library lies.
    pub range: Range<usize>,
    /// The epoch just before it registered.
    pub opened: u64,
    pub is_executable: bool,
    /// Whether the runtime or a plugin must launch something before the images go.
    pub has_destructors: bool,
    pub images: Vec<Image>,
    /// What is wrong with the images that are left out, or with the whole.
    pub damage: Vec<String>,
    /// As plugins get them, with a `Symbol` for each.
    pub entries: Vec<ffi::__tgt_offload_entry>,
    pub symbols: Vec<Symbol>,
    /// The `declare target` variables that have no copy under unified memory.
    pub unified_variables: Vec<(Name, Range<usize>)>,
    /// The `TGT_REQUIRES_` bits of each compilation unit.
    pub requires: Vec<u32>,
}

// SAFETY: the entries' pointers are keys, or lead to names that the binary owns and never changes.
unsafe impl Send for Binary {}
// SAFETY: nothing is written through those pointers.
unsafe impl Sync for Binary {}

impl Binary {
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
