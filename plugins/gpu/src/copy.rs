//! The memory that a copy touches, and copies by the host.

use omptarget_sdk::{Direction, Strided};
use std::{ffi::c_void, ops::Range};

/// The addresses that the destination spans, and those of the source. The copy has a row.
#[inline]
pub(crate) fn spans(copy: &Strided) -> (Range<usize>, Range<usize>) {
    let span = |start: usize, pitch: usize| start..start + (copy.rows - 1) * pitch + copy.width;
    (span(copy.to, copy.to_pitch), span(copy.from, copy.from_pitch))
}

/// The same for the host's side and the GPU's, unless the copy is within the GPU.
#[inline]
pub(crate) fn host_and_device(direction: Direction, copy: &Strided) -> Option<(Range<usize>, Range<usize>)> {
    let (to, from) = spans(copy);
    match direction {
        Direction::ToDevice => Some((from, to)),
        Direction::ToHost => Some((to, from)),
        Direction::WithinDevice => None,
    }
}

/// # Safety
/// Both sides are host memory, and do not overlap.
pub(crate) unsafe fn copy_on_host(copy: &Strided) {
    for row in copy.each_row() {
        // A program's null pointer must fault, for the core to name it. Rust's own copy would panic in a debug build.
        // SAFETY: the caller's duty.
        unsafe { libc::memcpy(row.to as *mut c_void, row.from as *const c_void, row.width) };
    }
}
