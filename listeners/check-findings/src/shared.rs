//! A page that the command and all of the program's processes share. It works where writing a record does not: on a
//! full disk, past a limit on file sizes, and with no descriptor left.

use memmap2::MmapRaw;
use std::{
    fs::{self, File},
    io,
    mem::ManuallyDrop,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, AtomicU64},
};

#[repr(C)]
pub struct Shared {
    pub lost_records: AtomicU64,
    /// How much of the file of records the command has judged.
    pub judged_bytes: AtomicU64,
    /// Where the last record that it has shown ends.
    pub shown_bytes: AtomicU64,
    /// A process is to raise SIGTRAP at each of its findings that the command shows.
    pub traps: AtomicBool,
}

fn path_beside(records: &Path) -> PathBuf {
    records.with_extension("shared")
}

impl Shared {
    pub fn create(records: &Path) -> io::Result<&'static Self> {
        fs::write(path_beside(records), [0; size_of::<Self>()])?;
        Self::open(records)
    }

    pub fn open(records: &Path) -> io::Result<&'static Self> {
        let file = File::options().read(true).write(true).open(path_beside(records))?;
        let page = ManuallyDrop::new(MmapRaw::map_raw(&file)?);
        if page.len() < size_of::<Self>() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        // SAFETY: the page is aligned, long enough and never unmapped. It starts as zeros, and only atomics change it.
        Ok(unsafe { &*page.as_ptr().cast() })
    }
}
