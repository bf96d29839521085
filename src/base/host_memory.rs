//! What the process knows about a host address.

use omptarget_support::{objects, page};
use std::{ffi::c_void, io, ops::Range};

/// No object lies below this address.
pub const NULL_PAGE: usize = 4096;

/// Whether the process has memory at every address of the range. It costs a system call for each 4,096 pages.
#[inline(never)]
pub fn is_mapped(range: &Range<usize>) -> bool {
    // Not `msync`, which Valgrind takes for a read of the range.
    let mut residence = [0; 4096];
    let page = page::size();
    let step = page * residence.len();
    let mut is_there = |start: usize| {
        // SAFETY: the call reads no memory, and writes a byte for each page.
        unsafe { libc::mincore(start as *mut c_void, step.min(range.end - start), residence.as_mut_ptr()) == 0 }
    };
    range.is_empty()
        || range.start >= NULL_PAGE && (range.start & !(page - 1)..range.end).step_by(step).all(&mut is_there)
}

/// Unlike `is_mapped`, it refuses pages without access. Outside the loaded objects, each page costs a system call.
pub fn is_readable(range: &Range<usize>) -> bool {
    const SMALLEST_PAGE: usize = 4096;
    let holds = |segment: Range<usize>| segment.start <= range.start && range.end <= segment.end;
    // An emulator or a sandbox may refuse the call itself, which says nothing of the page.
    let faults = |address| read(address, &mut [0]).is_err_and(|error| error.raw_os_error() == Some(libc::EFAULT));
    objects::at(range.start, |object| object.segments(libc::PF_R).any(holds)) == Some(true)
        || is_mapped(range) && !(range.start & !(SMALLEST_PAGE - 1)..range.end).step_by(SMALLEST_PAGE).any(faults)
}

/// Fails, rather than faults, where the process has nothing to read.
pub fn read(address: usize, into: &mut [u8]) -> io::Result<()> {
    let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    let remote = libc::iovec { iov_base: address as _, iov_len: into.len() };
    // SAFETY: `into` has room, and the system checks the other range.
    match unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) } {
        -1 => Err(io::Error::last_os_error()),
        count if count as usize == into.len() => Ok(()),
        _ => Err(io::Error::from_raw_os_error(libc::EFAULT)),
    }
}

/// Starts fetching a small range, so that its cache miss overlaps those of the table.
#[inline]
pub fn prefetch(begin: usize, size: usize) {
    #[cfg(target_arch = "x86_64")]
    for address in [begin, begin.wrapping_add(size).wrapping_sub(1)] {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: a prefetch never faults, and every x86-64 processor has it.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address as *const _) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (begin, size);
}
