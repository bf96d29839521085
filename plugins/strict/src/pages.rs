//! The pages of a device's arena, in either process.

pub use omptarget_sdk::support::page::size as page_size;
use std::{io, ops::Range};

/// The pages that hold any of the bytes.
pub fn pages_of(bytes: &Range<usize>) -> Range<usize> {
    let page = page_size();
    bytes.start / page * page..bytes.end.next_multiple_of(page)
}

pub fn page_at(address: usize) -> Range<usize> {
    pages_of(&(address..address + 1))
}

pub fn set_accessible(pages: &Range<usize>, is_accessible: bool) -> bool {
    let access = if is_accessible { libc::PROT_READ | libc::PROT_WRITE } else { libc::PROT_NONE };
    // SAFETY: it changes no byte. Callers pass only device memory, whose faults the signal handlers expect.
    unsafe { libc::mprotect(pages.start as _, pages.len(), access) == 0 }
}

/// Takes addresses that nothing uses, and leaves them inaccessible.
pub fn reserve(range: &Range<usize>) -> Result<(), String> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED_NOREPLACE;
    // SAFETY: MAP_FIXED_NOREPLACE fails if the range is in use.
    let start = unsafe { libc::mmap(range.start as _, range.len(), libc::PROT_NONE, flags, -1, 0) };
    (start as usize == range.start).then_some(()).ok_or_else(|| {
        let (size, error) = (range.len() >> 30, io::Error::last_os_error());
        format!("cannot reserve {size} GiB of addresses for the strict device (is `ulimit -v` set?): {error}")
    })
}

/// Puts fresh pages in place of these.
///
/// # Safety
/// They are in an arena, and nothing needs what they hold.
pub unsafe fn map_over(pages: &Range<usize>, access: i32, flags: i32) -> io::Result<()> {
    let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
    // SAFETY: MAP_FIXED discards the pages, which nothing needs by this function's contract.
    let start = unsafe { libc::mmap(pages.start as _, pages.len(), access, flags, -1, 0) };
    if start == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(()) }
}
