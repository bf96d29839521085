//! The file from which the system loads an image, and in which debuggers and profilers then look for its symbols.

use crate::tools;
use omptarget_sdk::{Error, Result, support::setting};
use std::{
    env,
    ffi::{CStr, CString},
    fs::{self, File},
    io::{self, Write},
    mem,
    os::{
        fd::{AsRawFd, FromRawFd},
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};
use tempfile::TempPath;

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
    /// For messages.
    pub folder: PathBuf,
    storage: Storage,
}

/// The resource to close or remove, at the latest when the image is unloaded.
enum Storage {
    Memory(#[expect(dead_code, reason = "it is only dropped")] MemoryFile),
    /// Valgrind reads symbols only from a file with a name, and does so as the file is mapped.
    UntilLoaded(#[expect(dead_code, reason = "it is only dropped")] TempPath),
    Nothing,
}

impl ImageFile {
    pub fn holding(bytes: &[u8]) -> Result<Self> {
        // `perf report` reads a program's files after its end.
        let asked = setting::text(FOLDER_VARIABLE).map(PathBuf::from);
        let stays = asked.is_some() || tools::is_under_perf();
        if !stays && !tools::is_under_valgrind() {
            return Self::in_memory(bytes)
                .map_err(|cause| Error::new(format_args!("cannot make a memory file for the image: {cause}")));
        }
        let folder = asked.unwrap_or_else(env::temp_dir);
        Self::on_disk(&folder, bytes, stays).map_err(|cause| {
            let folder = folder.display();
            Error::new(format_args!(
                "cannot write the image in {folder}: {cause}; set {FOLDER_VARIABLE} to another folder"
            ))
        })
    }

    fn on_disk(folder: &Path, bytes: &[u8], stays: bool) -> io::Result<Self> {
        let prefix = format!("{}-", NAME.to_string_lossy());
        let mut file = tempfile::Builder::new().prefix(&prefix).suffix(".so").tempfile_in(folder)?;
        file.write_all(bytes)?;
        let path = CString::new(file.path().as_os_str().as_bytes())?;
        let storage =
            if stays { file.keep().map(|_| Storage::Nothing)? } else { Storage::UntilLoaded(file.into_temp_path()) };
        Ok(Self { path, folder: folder.into(), storage })
    }

    /// A debugger opens the path too, so it names the process by its number and not as `self`.
    ///
    /// `dlopen` returns an existing library if it has seen the path before, and descriptor numbers are reused. So the
    /// path is made unique by the file's inode number, written in binary with `./` for 1 and `/` for 0.
    fn in_memory(bytes: &[u8]) -> io::Result<Self> {
        let (file, process) = (MemoryFile::holding(bytes)?, fs::read_link("/proc/self")?);
        let inode = format!("{:b}", file.identity.1).replace('1', "./").replace('0', "/");
        let path = CString::new(format!("/proc/{}/fd/{inode}{}", process.display(), file.descriptor))?;
        Ok(Self { path, folder: "/proc/self/fd".into(), storage: Storage::Memory(file) })
    }

    /// After loading, only debuggers need the descriptor. So images keep at most an eighth of the process's limit.
    pub fn release_after_load(&mut self) {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `limit` is a valid place for the result.
        unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
        if !matches!(self.storage, Storage::Memory(_)) || OPEN_FILES.load(Relaxed) > limit.rlim_cur / 8 {
            self.storage = Storage::Nothing;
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
        // SAFETY: the descriptor is closed only if it still refers to this file. A program that closes every
        // descriptor may have reused the number.
        let file = unsafe { File::from_raw_fd(self.descriptor) };
        if identity(&file).ok() != Some(self.identity) {
            mem::forget(file);
        }
    }
}
