//! A shared object loaded from memory.

use crate::image_file::ImageFile;
use omptarget_sdk::{Error, Result};
use std::{
    ffi::{CStr, c_void},
    mem, ptr,
};

pub struct Library {
    /// 0 once it is closed.
    handle: usize,
    /// What the loader added to each of the file's addresses.
    pub base: usize,
    _file: ImageFile,
}

impl Library {
    /// Runs the library's constructors.
    pub fn load(bytes: &[u8]) -> Result<Self> {
        let mut file = ImageFile::holding(bytes)?;
        // SAFETY: the path is a C string, and the constructors that run are the program's own device code.
        let handle = unsafe { libc::dlopen(file.path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
        if handle.is_null() {
            // SAFETY: after a failure `dlerror` gives this thread a C string.
            let (cause, path) =
                (unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy(), file.path.to_string_lossy());
            let cause = cause.trim_start_matches(&*path).trim_start_matches(": ");
            return Err(Error::new(format_args!(
                "the system cannot load the image from {}: {cause}",
                file.folder.display()
            )));
        }
        file.release_after_load();
        let mut link_map = ptr::null::<usize>();
        // SAFETY: the request cannot fail for a live handle, and the base is a `link_map`'s first field.
        let base = unsafe {
            libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut link_map).cast());
            *link_map
        };
        Ok(Self { handle: handle as usize, base, _file: file })
    }

    /// Runs the library's destructors.
    pub fn close(&mut self) {
        if let handle @ 1.. = mem::take(&mut self.handle) {
            // SAFETY: the handle is live, and the core uses nothing of an image that it unloads.
            unsafe { libc::dlclose(handle as *mut c_void) };
        }
    }
}
