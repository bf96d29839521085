//! Device memory, straight from the system: the core pools it. The page before each block records the block's length.

use omptarget_sdk::{Error, Result, support::page};
use std::{ffi::c_void, io, ptr};

const HUGE_PAGE: usize = 2 << 20;

pub fn installed_bytes() -> u64 {
    // SAFETY: `sysconf` has no preconditions.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    pages.max(0) as u64 * page::size() as u64
}

pub fn allocate(size: usize) -> Result<usize> {
    let refused = |cause| Error::new(format_args!("out of memory: the system refused {size} bytes: {cause}"));
    if size > isize::MAX as usize {
        return Err(refused(io::Error::from_raw_os_error(libc::ENOMEM)));
    }
    let page = page::size();
    let length = size.max(1).next_multiple_of(page);
    let alignment = if length >= HUGE_PAGE { HUGE_PAGE } else { page };
    let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new anonymous mapping disturbs nothing.
    let start = unsafe { libc::mmap(ptr::null_mut(), alignment + length, protection, flags, -1, 0) };
    if start == libc::MAP_FAILED {
        return Err(refused(io::Error::last_os_error()));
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
    let header = block - page::size();
    // SAFETY: the header page and the length that it records belong to the block.
    unsafe { unmap(header, block + *(header as *const usize)) }
        .map_err(|cause| Error::new(format_args!("the system did not take back the block at {block:#x}: {cause}")))
}

/// # Safety
/// Nothing uses the pages from `start` to `end`.
unsafe fn unmap(start: usize, end: usize) -> io::Result<()> {
    // SAFETY: the caller's duty.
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
        for size in [0, 1, page::size(), HUGE_PAGE - 1, HUGE_PAGE, 3 * HUGE_PAGE + 5] {
            let block = allocate(size).unwrap();
            assert_eq!(block % if size >= HUGE_PAGE { HUGE_PAGE } else { page::size() }, 0, "{size}");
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
            assert!(allocate(size).unwrap_err().to_string().contains(&format!("refused {size} bytes")));
        }
    }
}
