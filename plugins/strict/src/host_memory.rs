//! Copies to and from the program's memory, which fail instead of faulting where a pointer is bad.

use crate::{is_device_address, pages::page_at};
use omptarget_sdk::support::objects;
use std::{fs, io, ops::Range, ptr, sync::OnceLock};

static HAS_FAULT_HANDLER: OnceLock<fn() -> bool> = OnceLock::new();

/// The function tells whether the program handles `SIGSEGV` itself, and so may open its pages on demand.
pub fn set_fault_handler_query(query: fn() -> bool) {
    HAS_FAULT_HANDLER.get_or_init(|| query);
}

/// Memory that is known to exist without a system call.
struct Known {
    /// The executable's writable data.
    data: Range<usize>,
    heap_start: usize,
    /// The main thread's stack, as far as it may grow.
    stack: Range<usize>,
}

static KNOWN: OnceLock<Known> = OnceLock::new();

fn end_of_heap() -> usize {
    // SAFETY: with 0 it only reads the C library's record of the break.
    unsafe { libc::sbrk(0) as usize }
}

/// Call it early, on the main thread.
pub fn remember_layout() {
    /// The system keeps other mappings at least this far below the stack's start.
    const STACK_GAP_BYTES: usize = 128 << 20;
    KNOWN.get_or_init(|| {
        let data = objects::find_map(|executable| {
            let last = executable.segments(libc::PF_W).last().filter(|last| executable.is_writable(last.end - 1));
            let after_relro = executable.segment_of_type(libc::PT_GNU_RELRO).unwrap_or_default().end;
            Some(last.map_or(0..0, |last| last.start.max(after_relro)..last.end))
        });
        // SAFETY: the symbol is the loader's pointer to the main thread's first frame.
        let top = objects::symbol(c"__libc_stack_end").map_or(0, |end| unsafe { *(end as *const usize) });
        let maps = fs::read("/proc/self/maps").unwrap_or_default();
        let heap = String::from_utf8_lossy(&maps)
            .lines()
            .find(|line| line.ends_with(" [heap]"))
            .and_then(|line| usize::from_str_radix(line.split_once('-')?.0, 16).ok());
        Known {
            data: data.unwrap_or_default(),
            heap_start: heap.unwrap_or(usize::MAX),
            stack: top.saturating_sub(STACK_GAP_BYTES)..top,
        }
    });
}

/// Whether the bytes are in the executable's data, the heap, or the frames of the main thread's callers. They can be
/// read and written, unless the program has protected them itself.
pub fn is_known_host_memory(address: usize, size: usize) -> bool {
    let (frame, end) = (&raw const size as usize, address.saturating_add(size));
    let is_in = |range: Range<usize>| range.start <= address && end <= range.end;
    KNOWN.get().is_some_and(|Known { data, heap_start, stack }| {
        stack.contains(&frame) && is_in(frame..stack.end) || is_in(data.clone()) || is_in(*heap_start..end_of_heap())
    })
}

pub fn read(process: i32, address: usize, into: &mut [u8]) -> bool {
    let remote = libc::iovec { iov_base: address as _, iov_len: into.len() };
    let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    if is_known_host_memory(address, into.len()) {
        // SAFETY: the source exists, and `into` has its length.
        return unsafe { copy(local, remote) };
    }
    // SAFETY: `into` has room, and the system checks the other range.
    let count = unsafe { libc::process_vm_readv(process, &local, 1, &remote, 1, 0) };
    // SAFETY: the program has asked for the copy, and a fault in it is for the program's handler.
    count == into.len() as isize || is_for_the_program(address, count) && unsafe { copy(local, remote) }
}

/// # Safety
/// Whatever is writable at the address may be overwritten.
pub unsafe fn write(process: i32, address: usize, from: &[u8]) -> bool {
    let remote = libc::iovec { iov_base: address as _, iov_len: from.len() };
    let local = libc::iovec { iov_base: from.as_ptr().cast_mut().cast(), iov_len: from.len() };
    if is_known_host_memory(address, from.len()) {
        // SAFETY: the destination exists, and may be overwritten by this function's contract.
        return unsafe { copy(remote, local) };
    }
    // SAFETY: the range may be overwritten by this function's contract, and the system refuses what is not writable.
    let count = unsafe { libc::process_vm_writev(process, &local, 1, &remote, 1, 0) };
    // SAFETY: as above, and a fault is for the program's handler.
    count == from.len() as isize || is_for_the_program(address, count) && unsafe { copy(remote, local) }
}

/// Whether a copy that has stopped after `count` bytes is to be made directly. A sandbox may refuse the system call.
/// A handler is expected to open only a page that exists and is not constant data.
fn is_for_the_program(address: usize, count: isize) -> bool {
    if count < 0 && io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT) {
        return true;
    }
    let fault = address.wrapping_add(count.max(0) as usize);
    // SAFETY: the call reads no memory, and writes one byte.
    let exists = || unsafe { libc::mincore(page_at(fault).start as _, 1, &mut 0) } == 0;
    HAS_FAULT_HANDLER.get().is_some_and(|query| query())
        && fault < isize::MAX as usize
        && !is_device_address(fault)
        && exists()
        && objects::at(fault, |object| object.is_writable(fault)) != Some(false)
}

/// # Safety
/// The ranges have one length, and the first may be overwritten.
unsafe fn copy(to: libc::iovec, from: libc::iovec) -> bool {
    // SAFETY: by this function's contract. One range is in a pipe, so they do not overlap.
    unsafe { ptr::copy_nonoverlapping(from.iov_base.cast::<u8>(), to.iov_base.cast(), to.iov_len) };
    true
}
