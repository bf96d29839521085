//! Device memory, which the core pools. Large blocks come straight from the system, and start at a page boundary, with
//! their length in the page before. Small ones come from `malloc`, and never start at one.

use crate::tools;
use omptarget_sdk::{Error, Result, support::page};
use std::{ffi::c_void, io, ptr};

const HUGE_PAGE: usize = 2 << 20;
/// The core asks for less than this only when it pools nothing.
const MIN_MMAP_BYTES: usize = 16 << 10;
/// The alignment that `malloc` gives.
const MIN_ALIGNMENT: usize = 16;
/// The core preserves the host data's alignment up to this.
const MAX_ALIGNMENT: usize = 64 << 10;
/// The core preserves the alignment of addresses inside a mapping up to this.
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
        _ if tools::has_memory_checker() => allocate_exactly(size, host),
        ..MIN_MMAP_BYTES => allocate_small(size),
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
/// The block has the host address's offset modulo `INNER_ALIGNMENT`, and at least its alignment. The checker cannot see
/// an access to the padding before it.
fn allocate_exactly(size: usize, host: usize) -> io::Result<usize> {
    let alignment = if host == 0 { INNER_ALIGNMENT } else { 1 << (host | MAX_ALIGNMENT).trailing_zeros() };
    let offset = host % INNER_ALIGNMENT;
    Ok(allocate_aligned(offset + size, alignment.max(INNER_ALIGNMENT))? + offset)
}

fn allocate_small(size: usize) -> io::Result<usize> {
    Ok(allocate_aligned(MIN_ALIGNMENT + size, 2 * MIN_ALIGNMENT)? + MIN_ALIGNMENT)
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
    if tools::has_memory_checker() || !block.is_multiple_of(page::size()) {
        let start = if tools::has_memory_checker() { block - block % INNER_ALIGNMENT } else { block - MIN_ALIGNMENT };
        // SAFETY: `start` undoes the offset that `allocate` added, so it came from `posix_memalign`.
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
    // SAFETY: the pages are unused by this function's contract.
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
        for size in [0, 1, MIN_MMAP_BYTES - 1, MIN_MMAP_BYTES, HUGE_PAGE - 1, HUGE_PAGE, 3 * HUGE_PAGE + 5] {
            let block = allocate(size, 0).unwrap();
            assert_eq!(block % if size >= HUGE_PAGE { HUGE_PAGE } else { MIN_ALIGNMENT }, 0, "{size}");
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
