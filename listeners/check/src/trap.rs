//! Catches the host touching device memory, which faults.

use crate::{
    checker::Checker,
    faults,
    issue::Issue,
    mpi,
    region::Region,
    signals::{self, Frames},
};
use std::{ops::Range, ptr};

/// A Fortran descriptor has from 0 to 15 dimensions.
const DESCRIPTOR_BYTES: Range<usize> = 24..512;
/// Its version is a date, and follows its pointer and its element size.
const DESCRIPTOR_VERSIONS: Range<u32> = 20_180_000..21_000_000;

/// Reports a fault if it is on device memory. Gives true if the access is allowed, and can now be made.
pub fn on_fault(checker: &Checker, address: usize) -> bool {
    let is_strict = omptarget_strict::is_device_address(address);
    let tracker = checker.tracker();
    // The checker itself never touches the strict device's addresses, but another fault may be its own.
    let tracker = if is_strict { Some(tracker.lock()) } else { tracker.try_lock() };
    let region = tracker.and_then(|tracker| faults::nearest(&tracker, address));
    let is_live = region.is_some_and(|region| region.holds(address) && region.released.is_none());
    if !is_strict && !is_live {
        return false;
    }
    let stack = Frames::from_fault_at(0).to_vec();
    let is_allowed =
        || stack.iter().any(|&code| mpi::holds(code)) || region.is_some_and(|it| is_descriptor(checker, &it));
    if is_live && is_allowed() && omptarget_strict::expose_to_host(address) {
        return true;
    }
    // The runtime's own handler reports a device pointer that a clause names as the host's.
    if !stack
        .first()
        .is_some_and(|&code| signals::is_in_runtime(code) && signals::is_in_runtime(signals::fault_handler()))
    {
        checker.report(Issue::HostAccess { stack, address, region });
    }
    checker.flush();
    // SAFETY: null stands for all streams. What the program has printed would otherwise be lost.
    unsafe { libc::fflush(ptr::null_mut()) };
    false
}

/// For `use_device_addr` of an allocatable or a pointer, Flang's host code reads the device's copy of the descriptor.
fn is_descriptor(checker: &Checker, region: &Region) -> bool {
    if region.host == 0 || region.released.is_some() || !DESCRIPTOR_BYTES.contains(&region.size) {
        return false;
    }
    let mut bytes = vec![0; region.size];
    // SAFETY: the region is a mapping that has not been released, as checked above.
    let is_read = unsafe { checker.runtime.read_device(region.device, region.address, &mut bytes) };
    let version = u32::from_ne_bytes(bytes.as_chunks().0[4]);
    is_read && DESCRIPTOR_VERSIONS.contains(&version)
}
