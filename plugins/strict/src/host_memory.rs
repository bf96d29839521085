//! Copies to and from the program's memory, which fail instead of faulting where a pointer is bad.

use crate::{is_device_address, pages::page_at};
use omptarget_sdk::support::objects;
use std::{io, ptr, sync::OnceLock};

static HAS_FAULT_HANDLER: OnceLock<fn() -> bool> = OnceLock::new();

/// The function tells whether the program handles `SIGSEGV` itself, and so may open its pages on demand.
pub fn set_fault_handler_query(query: fn() -> bool) {
    HAS_FAULT_HANDLER.get_or_init(|| query);
}

pub fn read(process: i32, address: usize, into: &mut [u8]) -> bool {
    let remote = libc::iovec { iov_base: address as _, iov_len: into.len() };
    let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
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
