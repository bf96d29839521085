//! Calls into a plugin before any of its devices is started. Each image is one that the registry has decoded.

use super::{Plugin, required};
use omptarget_ffi as ffi;
use std::ffi::{CStr, c_char};

#[derive(Debug, Clone, Default)]
pub struct Properties {
    /// `TGT_DEVICE_` bits.
    pub flags: u32,
    pub memory_bytes: u64,
    pub staging_bytes: usize,
    pub spare_bytes: [u64; 3],
    pub name: String,
    pub vendor: String,
    pub architecture: String,
    pub group_memory_bytes: u64,
}

impl Properties {
    #[inline]
    pub fn is_cpu(&self) -> bool {
        self.flags & ffi::TGT_DEVICE_CPU != 0
    }
}

/// # Safety
/// `text` is null or a C string.
unsafe fn owned(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's duty.
    (!text.is_null())
        .then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
        .filter(|text| !text.is_empty())
}

impl Plugin {
    pub(super) fn stated_error(&self) -> Option<String> {
        // SAFETY: it gives null or a C string.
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
        let count = unsafe { required(self.functions.number_of_devices)() };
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
        Ok(Properties {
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
        // SAFETY: it gives null or a C string.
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
