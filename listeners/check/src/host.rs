//! The program's own memory and code.

use omptarget_check_findings::Instruction;
use omptarget_sdk::support::objects;

/// Tells whether it could: the program may have freed the memory.
pub fn read(address: usize, into: &mut [u8]) -> bool {
    let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    let remote = libc::iovec { iov_base: address as _, iov_len: into.len() };
    // SAFETY: `into` has room, and the system checks the other range.
    unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) == into.len() as isize }
}

/// The file that an address is loaded from, and the address within that.
pub fn instruction(address: usize) -> Option<Instruction> {
    let (path, address) = objects::locate(address)?;
    // JSON holds only text.
    Some(Instruction { object: path.to_string_lossy().into_owned().into(), image: None, address })
}
