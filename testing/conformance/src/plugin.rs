//! The plugin under test, and calls to it.

use anyhow::{Result, ensure};
use libloading::Library;
use omptarget_ffi::{__tgt_device_image, __tgt_offload_entry, __tgt_plugin_table};
use std::{
    ffi::{CStr, c_char},
    fmt, fs,
    path::Path,
};

/// The plugin lacks an optional function, so a check does not apply.
#[derive(Debug)]
pub struct Missing(pub &'static str);

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "there is no {}", self.0)
    }
}

impl std::error::Error for Missing {}

/// Calls one of the plugin's functions, or returns [`Missing`] from the caller.
macro_rules! call {
    ($plugin:expr, $name:ident($($argument:expr),*)) => {{
        let function = $plugin.function(stringify!($name), |table| table.$name)?;
        // SAFETY: the checks keep the caller's side of the header's contract.
        unsafe { function($($argument),*) }
    }};
}

/// The same for a function that gives a status, which must be success.
macro_rules! succeed {
    ($plugin:expr, $name:ident($($argument:expr),*)) => {{
        let status = $crate::plugin::call!($plugin, $name($($argument),*));
        anyhow::ensure!(status == omptarget_ffi::TGT_SUCCESS, "{} failed: {}", stringify!($name), $plugin.cause());
    }};
}
pub(crate) use {call, succeed};

const REQUIRED: [&str; 10] = [
    "is_valid_binary",
    "number_of_devices",
    "init_device",
    "load_binary",
    "data_alloc",
    "data_submit",
    "data_retrieve",
    "data_delete",
    "run_target_region",
    "run_target_team_region",
];

pub struct Plugin {
    library: Library,
    pub file: Vec<u8>,
    pub image: Vec<u8>,
}

impl Plugin {
    pub fn open(path: &Path, image: Vec<u8>) -> Result<Self> {
        // SAFETY: the user vouches for the plugin.
        let library = unsafe { Library::new(path.canonicalize()?) }?;
        let plugin = Self { library, file: fs::read(path)?, image };
        for name in REQUIRED {
            ensure!(plugin.has(name), "the plugin lacks the required function __tgt_rtl_{name}");
        }
        Ok(plugin)
    }

    /// `_field` gives the function its type.
    pub fn function<F: Copy>(
        &self,
        name: &'static str,
        _field: fn(__tgt_plugin_table) -> Option<F>,
    ) -> Result<F, Missing> {
        // SAFETY: the header says that a symbol of this name has this type.
        unsafe { self.library.get::<F>(format!("__tgt_rtl_{name}")) }.map(|symbol| *symbol).map_err(|_| Missing(name))
    }

    pub fn has(&self, name: &'static str) -> bool {
        self.function(name, |table| table.number_of_devices).is_ok()
    }

    /// Ends a check early, before it has made anything, if the plugin lacks the function.
    pub fn needs(&self, name: &'static str) -> Result<(), Missing> {
        if self.has(name) { Ok(()) } else { Err(Missing(name)) }
    }

    fn last_error(&self) -> Result<Option<String>> {
        Ok(text(call!(self, last_error())))
    }

    pub fn cause(&self) -> String {
        self.last_error().ok().flatten().unwrap_or_else(|| "the plugin gives no cause".into())
    }

    /// After a failure, a plugin that has `last_error` must say why.
    pub fn ensure_cause(&self) -> Result<()> {
        ensure!(self.last_error().map_or(true, |cause| cause.is_some()), "last_error gives no cause for a failure");
        Ok(())
    }

    pub fn device_count(&self) -> Result<i32> {
        let count = call!(self, number_of_devices());
        ensure!(count > 0, "the plugin finds no device: {}", self.cause());
        Ok(count)
    }
}

/// A text from the plugin, unless it is null or empty.
pub fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: the header promises a C string.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned());
    text.filter(|text| !text.is_empty())
}

pub fn device_image(bytes: &[u8], entries: &mut [__tgt_offload_entry]) -> __tgt_device_image {
    let (bytes, entries) = (bytes.as_ptr_range(), entries.as_mut_ptr_range());
    let (start, end) = (bytes.start.cast_mut().cast(), bytes.end.cast_mut().cast());
    __tgt_device_image { start, end, entries_begin: entries.start, entries_end: entries.end }
}
