//! Device memory, which the core pools. Large blocks come straight from the system, and start at a page boundary, with
//! their length in the page before. Small ones come from `malloc`, and never start at one.

use crate::tools;
use omptarget_sdk::{Error, Result, support::page};
use std::{ffi::c_void, io, ptr};

const HUGE_PAGE: usize = 2 << 20;
/// The core asks for less than this only when it pools nothing.
const SMALLEST_FROM_SYSTEM: usize = 16 << 10;
/// What `malloc` gives.
const LEAST_ALIGNMENT: usize = 16;
/// What the core keeps of an original's alignment.
const MOST_ALIGNMENT: usize = 64 << 10;
/// What the core keeps of the alignment of addresses inside a mapping.
const INNER_ALIGNMENT: usize = 256;

pub fn installed_bytes() -> u64 {
    // SAFETY: `sysconf` has no preconditions.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    pages.max(0) as u64 * page::size() as u64
}

/// `host` is the data that the block will mirror, or 0.
pub fn allocate(size: usize, host: usize) -> Result<usize> {
    let block = match size {
        _ if size > isize::MAX as usize => Err(io::Error::from_raw_os_error(libc::ENOMEM)),
        _ if tools::check_memory() => allocate_exactly(size, host),
        ..SMALLEST_FROM_SYSTEM => allocate_small(size),
        _ => allocate_pages(size),
    };
    block.map_err(|cause| Error::new(format_args!("out of memory: the system refused {size} bytes: {cause}")))
}

fn allocate_aligned(size: usize, alignment: usize) -> io::Result<usize> {
    let mut block = ptr::null_mut();
    // SAFETY: `block` is a place for the result.
    match unsafe { libc::posix_memalign(&mut block, alignment, size.max(1)) } {
        0 => Ok(block as usize),
        status => Err(io::Error::from_raw_os_error(status)),
    }
}

/// For a memory checker, which sees an overrun only if the block ends where the data does.
///
/// As far from a multiple of `INNER_ALIGNMENT` as the original is, and at least as aligned. The bytes before it are slack, in
/// which an access goes unseen.
fn allocate_exactly(size: usize, host: usize) -> io::Result<usize> {
    let alignment = if host == 0 { INNER_ALIGNMENT } else { 1 << (host | MOST_ALIGNMENT).trailing_zeros() };
    let offset = host % INNER_ALIGNMENT;
    Ok(allocate_aligned(offset + size, alignment.max(INNER_ALIGNMENT))? + offset)
}

fn allocate_small(size: usize) -> io::Result<usize> {
    Ok(allocate_aligned(LEAST_ALIGNMENT + size, 2 * LEAST_ALIGNMENT)? + LEAST_ALIGNMENT)
}

fn allocate_pages(size: usize) -> io::Result<usize> {
    let page = page::size();
    let length = size.next_multiple_of(page);
    let alignment = if length >= HUGE_PAGE { HUGE_PAGE } else { page };
    let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new anonymous mapping disturbs nothing.
    let start = unsafe { libc::mmap(ptr::null_mut(), alignment + length, protection, flags, -1, 0) };
    if start == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    let (start, end) = (start as usize, start as usize + alignment + length);
    let block = (start + page).next_multiple_of(alignment);
    // SAFETY: every range lies in the new mapping. A failed trim or advice costs only address space or speed.
    unsafe {
        if alignment > page {
            let _ = unmap(start, block - page).and(unmap(block + length, end));
            libc::madvise(block as *mut c_void, length, libc::MADV_HUGEPAGE);
        }
        *((block - page) as *mut usize) = length;
    }
    Ok(block)
}

/// # Safety
/// `block` came from `allocate`, and nothing uses it any more.
pub unsafe fn free(block: usize) -> Result<()> {
    if tools::check_memory() || !block.is_multiple_of(page::size()) {
        let start = if tools::check_memory() { block - block % INNER_ALIGNMENT } else { block - LEAST_ALIGNMENT };
        // SAFETY: that undoes the offset that the block was given.
        unsafe { libc::free(start as *mut c_void) };
        return Ok(());
    }
    let header = block - page::size();
    // SAFETY: the header page and the length that it records belong to the block.
    unsafe { unmap(header, block + *(header as *const usize)) }
        .map_err(|cause| Error::new(format_args!("the system did not take back the block at {block:#x}: {cause}")))
}

/// # Safety
/// Nothing uses the pages from `start` to `end`.
unsafe fn unmap(start: usize, end: usize) -> io::Result<()> {
    // SAFETY: nothing uses the pages.
    if start == end || unsafe { libc::munmap(start as *mut c_void, end - start) } == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_and_writable_to_their_ends() {
        for size in [0, 1, SMALLEST_FROM_SYSTEM - 1, SMALLEST_FROM_SYSTEM, HUGE_PAGE - 1, HUGE_PAGE, 3 * HUGE_PAGE + 5]
        {
            let block = allocate(size, 0).unwrap();
            assert_eq!(block % if size >= HUGE_PAGE { HUGE_PAGE } else { LEAST_ALIGNMENT }, 0, "{size}");
            // SAFETY: the block has `size` bytes, and is freed once.
            unsafe {
                ptr::write_bytes(block as *mut u8, 0xff, size);
                free(block).unwrap();
            }
        }
    }

    #[test]
    fn absurd_sizes_are_refused() {
        for size in [1 << 60, isize::MAX as usize, usize::MAX - 4096, usize::MAX] {
            assert!(allocate(size, 0).unwrap_err().to_string().contains(&format!("refused {size} bytes")));
        }
    }
}
