//! A mapped file in which a process keeps its figures while it runs. They outlast the process however it ends, with no
//! signal handler and no system call for an update.
//!
//! It is a header and a list of entries. Each has a label in JSON, which never changes, and plain data, which does.

use bytemuck::{Pod, Zeroable};
use memmap2::MmapMut;
use serde::{Serialize, de::DeserializeOwned};
use std::{
    fs::{self, File},
    io,
    marker::PhantomData,
    ops::{Index, IndexMut},
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    sync::atomic::{Ordering, compiler_fence},
};

pub const EXTENSION: &str = "journal";
/// Its number changes with the layout of any entry.
const MAGIC: [u8; 16] = *b"omptarget jnl 1\n";
const FIRST_BYTES: usize = 32 << 10;
const ALIGNMENT: usize = align_of::<u64>();

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    magic: [u8; 16],
    used_bytes: u64,
    /// The file could not grow, and the process went on in its own memory.
    is_abandoned: u64,
}

const HEADER: Slot<Header> = Slot(0, PhantomData);

/// The sizes of an entry's label and data, which follow it.
type Sizes = [u32; 2];

/// Where an entry's data lies.
#[derive(Debug, Clone, Copy)]
pub struct Slot<T>(usize, PhantomData<T>);

pub struct Journal {
    bytes: MmapMut,
    /// `None` if it is only in memory. The file is not kept open, as programs close descriptors.
    path: Option<PathBuf>,
}

/// Its blocks are reserved now, since a store to a mapping on a full disk raises SIGBUS.
fn map_file(file: &File, size: usize) -> io::Result<MmapMut> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the first call only writes `limit`, and the descriptor is open. Passing the limit would raise SIGXFSZ.
    let error = unsafe {
        libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit);
        if size as u64 > limit.rlim_cur { libc::EFBIG } else { libc::posix_fallocate(file.as_raw_fd(), 0, size as _) }
    };
    if error != 0 {
        return Err(io::Error::from_raw_os_error(error));
    }
    // SAFETY: the file's name is this process's alone, so nothing else changes it.
    unsafe { MmapMut::map_mut(file) }
}

fn map_memory(size: usize) -> MmapMut {
    MmapMut::map_anon(size).expect("there is no memory for the profile")
}

impl Journal {
    fn start(bytes: MmapMut, path: Option<PathBuf>) -> Self {
        let mut journal = Self { bytes, path };
        journal[HEADER] = Header { magic: MAGIC, used_bytes: size_of::<Header>() as u64, is_abandoned: 0 };
        journal
    }

    pub fn create(path: &Path) -> io::Result<Self> {
        let bytes = map_file(&File::create_new(path)?, FIRST_BYTES).inspect_err(|_| _ = fs::remove_file(path))?;
        Ok(Self::start(bytes, Some(path.into())))
    }

    pub fn in_memory() -> Self {
        Self::start(map_memory(FIRST_BYTES), None)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn grow(&mut self, size: usize) {
        let reopen = |path| map_file(&File::options().read(true).write(true).open(path)?, size);
        self.bytes = self.path.as_ref().and_then(|path| reopen(path).ok()).unwrap_or_else(|| {
            let mut bytes = map_memory(size);
            bytes[..self.bytes.len()].copy_from_slice(&self.bytes);
            self[HEADER].is_abandoned = 1;
            self.path = None;
            bytes
        });
    }

    /// The data starts as zeros.
    #[cold]
    pub fn add<T: Pod>(&mut self, label: &impl Serialize) -> Slot<T> {
        let mut label = serde_json::to_vec(label).expect("a label has only text and numbers");
        label.resize(label.len().next_multiple_of(ALIGNMENT), b' ');
        let start = self[HEADER].used_bytes as usize;
        let (label_start, data_size) = (start + size_of::<Sizes>(), size_of::<T>().next_multiple_of(ALIGNMENT));
        let data_start = label_start + label.len();
        if data_start + data_size > self.bytes.len() {
            self.grow((data_start + data_size).next_power_of_two());
        }
        self[Slot::<Sizes>(start, PhantomData)] = [label.len() as u32, data_size as u32];
        self.bytes[label_start..data_start].copy_from_slice(&label);
        // The process may be killed between any two stores.
        compiler_fence(Ordering::Release);
        self[HEADER].used_bytes = (data_start + data_size) as u64;
        Slot(data_start, PhantomData)
    }
}

impl<T: Pod> Index<Slot<T>> for Journal {
    type Output = T;

    fn index(&self, slot: Slot<T>) -> &T {
        bytemuck::from_bytes(&self.bytes[slot.0..slot.0 + size_of::<T>()])
    }
}

impl<T: Pod> IndexMut<Slot<T>> for Journal {
    fn index_mut(&mut self, slot: Slot<T>) -> &mut T {
        bytemuck::from_bytes_mut(&mut self.bytes[slot.0..slot.0 + size_of::<T>()])
    }
}

/// The value at the start of some bytes.
pub(crate) fn read<T: Pod>(bytes: &[u8]) -> Option<T> {
    bytes.get(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

pub(crate) struct Contents<'a, Label> {
    pub entries: Vec<(Label, &'a [u8])>,
    pub is_abandoned: bool,
}

/// `None` if the bytes are not a whole journal.
pub(crate) fn parse<Label: DeserializeOwned>(bytes: &[u8]) -> Option<Contents<'_, Label>> {
    let header = read::<Header>(bytes).filter(|header| header.magic == MAGIC)?;
    let (mut rest, mut entries) = (bytes.get(size_of::<Header>()..header.used_bytes as usize)?, Vec::new());
    while let Some([label_size, data_size]) = read::<Sizes>(rest) {
        let (label, after_label) = rest[size_of::<Sizes>()..].split_at_checked(label_size as usize)?;
        let (data, after_data) = after_label.split_at_checked(data_size as usize)?;
        entries.push((serde_json::from_slice(label).ok()?, data));
        rest = after_data;
    }
    Some(Contents { entries, is_abandoned: header.is_abandoned != 0 })
}

/// The journal of a profile's file. `mark` tells runs apart, and a later run's sorts later.
pub fn name_for(profile: &Path, mark: &str) -> PathBuf {
    let mut name = profile.as_os_str().to_owned();
    name.push(format!(".{mark}.{EXTENSION}"));
    name.into()
}

/// The latest that `name_for` has named.
pub fn find_for(profile: &Path) -> Option<PathBuf> {
    let folder = fs::read_dir(std::path::absolute(profile).ok()?.parent()?).ok()?;
    let is_its = |path: &PathBuf| {
        path.extension().is_some_and(|it| it == EXTENSION) && path.with_extension("").file_stem() == profile.file_name()
    };
    folder.filter_map(|entry| Some(entry.ok()?.path())).filter(is_its).max()
}
