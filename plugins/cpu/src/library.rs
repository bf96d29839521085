//! A shared object loaded from memory.

use omptarget_sdk::{Error, Result};
use std::{
    ffi::{CStr, CString, c_void},
    fs::File,
    io::{self, Write},
    mem::ManuallyDrop,
    os::{
        fd::{AsRawFd, FromRawFd},
        unix::fs::MetadataExt,
    },
    ptr,
};

pub struct Library {
    handle: usize,
    /// What the loader added to each of the file's addresses.
    pub base: usize,
    /// Open while the library is loaded, so that its path leads profilers and backtraces to its symbols.
    _file: MemoryFile,
}

impl Library {
    /// Runs the library's constructors; dropping it runs its destructors.
    pub fn load(bytes: &[u8]) -> Result<Self> {
        let file = MemoryFile::holding(bytes)
            .map_err(|cause| Error::new(format_args!("cannot make a memory file for the image: {cause}")))?;
        let path = file.path();
        // SAFETY: the path is a C string, and the library's code is the program's own.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
        if handle.is_null() {
            // SAFETY: after a failure `dlerror` gives this thread a C string.
            let cause = unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy();
            let cause = cause.trim_start_matches(&*path.to_string_lossy()).trim_start_matches(": ");
            return Err(Error::new(format_args!("the system cannot load the image through /proc/self/fd: {cause}")));
        }
        let mut link_map = ptr::null::<usize>();
        // SAFETY: the request cannot fail for a live handle, and the base is a `link_map`'s first field.
        let base = unsafe {
            libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut link_map).cast());
            *link_map
        };
        Ok(Self { handle: handle as usize, base, _file: file })
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and the core uses nothing of an image that it unloads.
        unsafe { libc::dlclose(self.handle as *mut c_void) };
    }
}

struct MemoryFile {
    file: ManuallyDrop<File>,
    identity: (u64, u64),
}

fn identity(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

impl MemoryFile {
    fn holding(bytes: &[u8]) -> io::Result<Self> {
        // SAFETY: the name is a C string.
        let descriptor = unsafe { libc::memfd_create(c"omptarget-image".as_ptr(), libc::MFD_CLOEXEC) };
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, so nothing else owns it.
        let mut file = unsafe { File::from_raw_fd(descriptor) };
        if descriptor <= libc::STDERR_FILENO {
            // The program has closed a standard stream, and what it prints there must not land in the image.
            file = file.try_clone()?;
        }
        file.write_all(bytes)?;
        Ok(Self { identity: identity(&file)?, file: ManuallyDrop::new(file) })
    }

    /// The loader answers a path that it knows with the library that it has, and that library may have outlived its
    /// descriptor. So the path also spells the file's inode number, in binary, in parts that lead nowhere.
    fn path(&self) -> CString {
        let inode = format!("{:b}", self.identity.1).replace('1', "./").replace('0', "/");
        CString::new(format!("/proc/self/fd/{inode}{}", self.file.as_raw_fd())).unwrap_or_default()
    }
}

impl Drop for MemoryFile {
    fn drop(&mut self) {
        // A program that closes every descriptor may since have got this number for a file of its own.
        if identity(&self.file).is_ok_and(|now| now == self.identity) {
            // SAFETY: the file is not used again.
            unsafe { ManuallyDrop::drop(&mut self.file) };
        }
    }
}
