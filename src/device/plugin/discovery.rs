//! Calls into a plugin before any of its devices is started. Each image is one that the registry has decoded.

use super::{Plugin, required};
use crate::device::startup;
use omptarget_ffi as ffi;
use std::{
    ffi::{CStr, c_char},
    sync::atomic::Ordering,
};

/// OpenMP's `kind` trait, in the order in which devices are numbered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Gpu,
    Cpu,
}

impl Kind {
    pub fn name(self) -> &'static str {
        if self == Self::Gpu { "gpu" } else { "cpu" }
    }
}

#[derive(Debug, Clone)]
pub struct Properties {
    pub kind: Kind,
    /// Its kernels and copies run on the host's cores, so they compete with the program's threads and start at once.
    pub uses_host_cores: bool,
    /// Its data goes through the host's caches, so where a copy lies matters as it does on the host.
    pub shares_host_caches: bool,
    /// Its state is all in the process's memory, so a forked child has a working copy.
    pub survives_fork: bool,
    /// An image's own destructors run only when it is unloaded, and not with the process's.
    pub destructs_on_unload: bool,
    /// An image without destructors may stay loaded at exit.
    pub keeps_images: bool,
    /// The core may copy to and from its memory itself.
    pub has_plain_memory: bool,
    /// Kernels can use any host address.
    pub sees_host: bool,
    /// Mapped data is not copied: kernels use the host's.
    pub is_zero_copy: bool,
    pub supports_unified_memory: bool,
    pub wants_exact_blocks: bool,
    /// It copies quickly only to and from pinned memory, and has staging buffers.
    pub wants_pinned_copies: bool,
    /// The `TGT_DEVICE_` bits that the fields above come from, for listeners.
    pub flags: u32,
    pub memory_bytes: u64,
    pub staging_bytes: usize,
    pub spare_bytes: [u64; 3],
    pub name: String,
    pub vendor: String,
    pub architecture: String,
    pub group_memory_bytes: u64,
}

/// # Safety
/// `text` is null or a C string.
unsafe fn owned(text: *const c_char) -> Option<String> {
    // SAFETY: a pointer that is not null is a C string, by this function's contract.
    (!text.is_null())
        .then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
        .filter(|text| !text.is_empty())
}

impl Plugin {
    /// Some address in the plugin's library.
    pub fn code_address(&self) -> usize {
        required(self.functions.init_device) as usize
    }

    pub(super) fn stated_error(&self) -> Option<String> {
        // SAFETY: it returns null or a C string.
        self.functions.last_error.and_then(|get| unsafe { owned(get()) })
    }

    pub fn last_error(&self) -> String {
        self.stated_error().unwrap_or_else(|| "the plugin gave no reason".into())
    }

    pub fn accepts(&self, mut image: ffi::__tgt_device_image) -> bool {
        // SAFETY: the image is decoded.
        unsafe { required(self.functions.is_valid_binary)(&mut image) > 0 }
    }

    pub fn device_count(&self) -> Result<i32, String> {
        // SAFETY: it has no precondition.
        let ask = || unsafe { required(self.functions.number_of_devices)() };
        let count = if self.has_started.load(Ordering::Acquire) { ask() } else { startup::run(ask)? };
        self.has_started.store(true, Ordering::Release);
        if count > 0 { Ok(count) } else { Err(format!("plugin {} has no device: {}", self.name, self.last_error())) }
    }

    pub fn rank(&self, index: i32, mut image: ffi::__tgt_device_image) -> Result<i32, String> {
        // SAFETY: the image is decoded.
        let rank = self.functions.rank_binary.map_or(1, |rank| unsafe { rank(index, &mut image) });
        if rank > 0 { Ok(rank) } else { Err(self.last_error()) }
    }

    pub fn properties(&self, index: i32) -> Result<Properties, String> {
        let size = size_of::<ffi::__tgt_device_properties>() as u32;
        let mut raw = ffi::__tgt_device_properties { size, ..Default::default() };
        // SAFETY: the structure is zeroed and has its size.
        if self.functions.get_properties.is_some_and(|get| unsafe { get(index, &mut raw) } != ffi::TGT_SUCCESS) {
            return Err(format!("plugin {} cannot describe its device {index}: {}", self.name, self.last_error()));
        }
        let text = |field: &[c_char]| {
            let bytes: Vec<u8> = field.iter().map(|c| c.to_ne_bytes()[0]).take_while(|&c| c != 0).collect();
            String::from_utf8_lossy(&bytes).into_owned()
        };
        let has = |flag: u32| raw.flags & flag != 0;
        let is_cpu = has(ffi::TGT_DEVICE_CPU);
        Ok(Properties {
            kind: if is_cpu { Kind::Cpu } else { Kind::Gpu },
            uses_host_cores: is_cpu,
            shares_host_caches: is_cpu,
            survives_fork: is_cpu,
            destructs_on_unload: !is_cpu,
            keeps_images: has(ffi::TGT_DEVICE_KEEPS_IMAGES),
            has_plain_memory: has(ffi::TGT_DEVICE_PLAIN_MEMORY),
            sees_host: has(ffi::TGT_DEVICE_SEES_HOST),
            is_zero_copy: has(ffi::TGT_DEVICE_ZERO_COPY),
            supports_unified_memory: !has(ffi::TGT_DEVICE_NO_SHARED_MEMORY),
            wants_pinned_copies: has(ffi::TGT_DEVICE_PINNED_COPIES) && raw.staging_bytes != 0,
            wants_exact_blocks: has(ffi::TGT_DEVICE_EXACT_BLOCKS),
            flags: raw.flags,
            memory_bytes: raw.memory_bytes,
            staging_bytes: if raw.staging_bytes == 0 { 0 } else { raw.staging_bytes.clamp(256, 64 << 20) as usize },
            spare_bytes: raw.spare_bytes,
            name: Some(text(&raw.name)).filter(|name| !name.is_empty()).unwrap_or_else(|| self.name.clone()),
            vendor: text(&raw.vendor),
            architecture: text(&raw.architecture),
            group_memory_bytes: raw.group_memory_bytes,
        })
    }

    /// The plugin's, or else one made of its name and the device's index.
    pub fn uid(&self, index: i32) -> String {
        // SAFETY: it returns null or a C string.
        let own = self.functions.get_uid.and_then(|get| unsafe { owned(get(index)) });
        own.unwrap_or_else(|| format!("{}-{index}", self.name))
    }

    pub fn set_requires(&self, flags: u32) {
        // SAFETY: it has no precondition.
        self.functions.init_requires.map(|set| unsafe { set(flags.into()) });
    }

    pub fn set_info_flags(&self, bits: u32) {
        if let Some(set) = self.functions.set_info_flag {
            // SAFETY: it has no precondition.
            unsafe { set(bits) }
        }
    }

    pub fn wants_empty_images(&self) -> bool {
        // SAFETY: it has no precondition.
        self.functions.supports_empty_images.is_some_and(|ask| unsafe { ask() } != 0)
    }

    /// Tells the plugin that a binary with these images comes or goes.
    pub fn announce(&self, images: &mut [ffi::__tgt_device_image], comes: bool) {
        let tell = if comes { self.functions.register_lib } else { self.functions.unregister_lib };
        let (Some(tell), Some(&ffi::__tgt_device_image { entries_begin, entries_end, .. })) = (tell, images.first())
        else {
            return;
        };
        let mut binary = ffi::__tgt_bin_desc {
            image_count: images.len() as i32,
            images: images.as_mut_ptr(),
            entries_begin,
            entries_end,
        };
        // SAFETY: the images are decoded.
        unsafe { tell(&mut binary) };
    }
}
