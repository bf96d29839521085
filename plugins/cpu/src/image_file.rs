//! The file from which the system loads an image, and in which debuggers and profilers then look for its symbols.

use omptarget_sdk::{Error, Result, support::setting};
use std::{
    env,
    ffi::{CStr, CString},
    fs::{self, File},
    io::{self, Write},
    mem,
    os::{
        fd::{AsRawFd, FromRawFd},
        unix::{ffi::OsStringExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

const NAME: &CStr = c"omptarget-image";
const FOLDER_VARIABLE: &str = "LIBOMPTARGET_CPU_IMAGE_DIR";

/// Whether a loaded object with this path is an image.
pub fn is_image_path(path: &CStr) -> bool {
    let path = path.to_bytes();
    path.starts_with(b"/proc/")
        || path.rsplit(|&byte| byte == b'/').next().is_some_and(|name| name.starts_with(NAME.to_bytes()))
}

pub struct ImageFile {
    pub path: CString,
    /// `None` for a file on disk.
    in_memory: Option<MemoryFile>,
}

/// `perf report` reads a program's files after its end. `perf` sets that variable for the command that it runs.
fn folder() -> Option<PathBuf> {
    setting::text(FOLDER_VARIABLE)
        .map(PathBuf::from)
        .or_else(|| setting::raw("PERF_BUILDID_DIR").map(|_| env::temp_dir()))
}

impl ImageFile {
    pub fn holding(bytes: &[u8]) -> Result<Self> {
        match folder() {
            Some(folder) => Self::on_disk(&folder, bytes).map_err(|cause| {
                Error::new(format_args!(
                    "cannot write the image in {}: {cause}; set {FOLDER_VARIABLE} to another folder",
                    folder.display()
                ))
            }),
            None => Self::in_memory(bytes)
                .map_err(|cause| Error::new(format_args!("cannot make a memory file for the image: {cause}"))),
        }
    }

    fn on_disk(folder: &Path, bytes: &[u8]) -> io::Result<Self> {
        let prefix = format!("{}-", NAME.to_string_lossy());
        let mut file = tempfile::Builder::new().prefix(&prefix).suffix(".so").tempfile_in(folder)?;
        file.write_all(bytes)?;
        Ok(Self { path: CString::new(file.keep()?.1.into_os_string().into_vec())?, in_memory: None })
    }

    /// A debugger opens the path too, so it names the process by its number and not as `self`.
    ///
    /// The loader answers a path that it knows with the library that it has, and that library may have outlived its
    /// descriptor. So the path also spells the file's inode number, in binary, in parts that lead nowhere.
    fn in_memory(bytes: &[u8]) -> io::Result<Self> {
        let (file, process) = (MemoryFile::holding(bytes)?, fs::read_link("/proc/self")?);
        let inode = format!("{:b}", file.identity.1).replace('1', "./").replace('0', "/");
        let path = CString::new(format!("/proc/{}/fd/{inode}{}", process.display(), file.descriptor))?;
        Ok(Self { path, in_memory: Some(file) })
    }

    /// For messages.
    pub fn place(&self) -> String {
        if self.in_memory.is_some() { "/proc/self/fd".into() } else { self.path.to_string_lossy().into() }
    }

    /// Once the image is loaded, its descriptor serves only tools, so images get an eighth of those allowed.
    pub fn spare_descriptor(&mut self) {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `limit` is a valid place for the result.
        unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
        if OPEN_FILES.load(Relaxed) > limit.rlim_cur / 8 {
            self.in_memory = None;
        }
    }
}

static OPEN_FILES: AtomicU64 = AtomicU64::new(0);

struct MemoryFile {
    descriptor: i32,
    identity: (u64, u64),
}

fn identity(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

impl MemoryFile {
    fn holding(bytes: &[u8]) -> io::Result<Self> {
        // SAFETY: the name is a C string.
        let descriptor = unsafe { libc::memfd_create(NAME.as_ptr(), libc::MFD_CLOEXEC) };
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
        let opened = Self { identity: identity(&file)?, descriptor: file.as_raw_fd() };
        mem::forget(file);
        OPEN_FILES.fetch_add(1, Relaxed);
        Ok(opened)
    }
}

impl Drop for MemoryFile {
    fn drop(&mut self) {
        OPEN_FILES.fetch_sub(1, Relaxed);
        // SAFETY: the file is closed only if it is still this one. A program that closes every descriptor may since have
        // got the number for a file of its own.
        let file = unsafe { File::from_raw_fd(self.descriptor) };
        if identity(&file).ok() != Some(self.identity) {
            mem::forget(file);
        }
    }
}
