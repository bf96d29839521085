//! The table of a binary's kernels and variables, in the layout of Clang 13 to 19 or that of 20 and later.

use omptarget_ffi as ffi;
use std::ptr;

/// An entry of either layout. `name` is not yet known to be readable.
pub type Entry = ffi::__tgt_offload_entry;

#[derive(Debug, Default)]
pub struct Entries {
    pub list: Vec<Entry>,
    /// The `TGT_REQUIRES_` bits of each `requires` entry.
    pub requires: Vec<u32>,
}

/// # Safety
/// `T` is valid for any bytes.
pub(super) unsafe fn records<T>(table: &[u8]) -> Result<impl Iterator<Item = T>, String> {
    if !table.len().is_multiple_of(size_of::<T>()) {
        return Err(format!(
            "its table of {} bytes is no whole number of {}-byte entries",
            table.len(),
            size_of::<T>()
        ));
    }
    // SAFETY: each chunk has the size of a `T`, and any bytes are a valid one by this function's contract.
    Ok(table.chunks_exact(size_of::<T>()).map(|bytes| unsafe { ptr::read_unaligned(bytes.as_ptr().cast()) }))
}

/// The newer layout starts with a zero word. So does Clang 19's `requires` entry, which has a null address.
fn is_newer_layout(table: &[u8]) -> bool {
    let Some(first) = table.first_chunk::<{ size_of::<Entry>() }>() else { return false };
    // SAFETY: the array has an entry's size, and any bytes are a valid entry.
    let as_older: Entry = unsafe { ptr::read_unaligned(first.as_ptr().cast()) };
    let newer_requires =
        [1u16.to_ne_bytes(), 1u16.to_ne_bytes()].concat().into_iter().chain(ffi::TGT_ENTRY_REQUIRES.to_ne_bytes());
    let is_older_requires = as_older.size == 0
        && as_older.flags as u32 == ffi::TGT_ENTRY_REQUIRES
        && !newer_requires.eq((as_older.name as usize).to_ne_bytes());
    as_older.addr.is_null() && !is_older_requires
}

fn from_newer(entry: ffi::__tgt_offload_entry_v1) -> Option<Result<Entry, String>> {
    if entry.reserved != 0 || entry.version != 1 {
        let version = entry.version;
        return Some(Err(format!(
            "it has an offload entry of version {version}; this runtime knows version 1, up to Clang 23"
        )));
    }
    let (flags, data) = (entry.flags as i32, entry.data as i32);
    (u32::from(entry.kind) == ffi::TGT_ENTRY_KIND_OPENMP).then_some(Ok(Entry {
        addr: entry.address,
        name: entry.name,
        size: entry.size,
        flags,
        data,
    }))
}

pub fn parse(table: &[u8]) -> Result<Entries, String> {
    const KNOWN_FLAGS: u32 = (ffi::TGT_ENTRY_VTABLE << 1) - 1;
    // SAFETY: both layouts are integers and raw pointers.
    let all: Vec<Entry> = unsafe {
        if is_newer_layout(table) {
            records(table)?.filter_map(from_newer).collect::<Result<_, _>>()?
        } else {
            records(table)?.collect()
        }
    };
    let mut entries = Entries::default();
    for entry in all {
        let flags = entry.flags as u32;
        if flags & !KNOWN_FLAGS != 0 {
            return Err(format!("it has an offload entry with flags {flags:#x}, which no Clang up to 23 emits"));
        } else if flags & ffi::TGT_ENTRY_REQUIRES != 0 {
            entries.requires.push(entry.data as u32);
        } else if (entry.addr as u64).checked_add(entry.size).is_none_or(|end| end > isize::MAX as u64) {
            return Err(format!("it has a variable of {} bytes at {:p}", entry.size, entry.addr));
        } else {
            entries.list.push(entry);
        }
    }
    Ok(entries)
}
