//! The pages of a device's arena, in either process.

pub use omptarget_sdk::support::page::size as page_size;
use std::{fs::File, io, ops::Range, os::fd::AsRawFd};

/// The pages that hold any of the bytes.
pub fn pages_of(bytes: &Range<usize>) -> Range<usize> {
    let page = page_size();
    bytes.start / page * page..bytes.end.next_multiple_of(page)
}

pub fn page_at(address: usize) -> Range<usize> {
    pages_of(&(address..address + 1))
}

/// The alignment of a block that mirrors no host data, as on GPUs.
pub const ALIGNMENT: usize = 256;
const MAX_ALIGNMENT: usize = 2 << 20;

/// A guarded block's offset in its first page, and that page's alignment. `host` is the address of its data, or 0.
pub fn placement(size: usize, host: usize) -> (usize, usize) {
    let page = page_size();
    match host {
        0 => (size.next_multiple_of(ALIGNMENT).wrapping_neg() % page, page),
        _ => (host % page, (1 << host.trailing_zeros()).clamp(page, MAX_ALIGNMENT)),
    }
}

/// Puts a file's pages in place of these.
///
/// # Safety
/// They are in an arena, and the file has whatever is needed of what they hold.
pub unsafe fn map_file_over(pages: &Range<usize>, file: &File) -> io::Result<()> {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_FIXED);
    // SAFETY: MAP_FIXED discards the pages, which the file replaces by this function's contract.
    let start = unsafe { libc::mmap(pages.start as _, pages.len(), access, flags, file.as_raw_fd(), 0) };
    if start == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(()) }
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
