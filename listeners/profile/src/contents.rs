//! Fingerprints of the bytes that a copy moves.

use omptarget_listener::{HOST, Runtime, Transfer};
use smallvec::SmallVec;
use std::{
    slice,
    sync::atomic::{AtomicU64, Ordering},
};
use twox_hash::XxHash3_64;

/// Device memory is read back in pieces of this size.
const PIECE_BYTES: usize = 1 << 20;
/// Up to this size, they lie on the stack.
const SMALL_BYTES: usize = 2048;

/// A bit for each device whose memory is the process's own.
static PLAIN_DEVICES: AtomicU64 = AtomicU64::new(0);

/// Devices from 64 on have none.
fn bit(device: i32) -> u64 {
    1_u64.checked_shl(device as u32).unwrap_or(0)
}

pub fn note_device(device: i32, flags: u32) {
    if flags & omptarget_ffi::TGT_DEVICE_PLAIN_MEMORY != 0 {
        PLAIN_DEVICES.fetch_or(bit(device), Ordering::Relaxed);
    }
}

/// Each piece's offset and size.
fn pieces(copy: &Transfer) -> impl Iterator<Item = (usize, usize)> {
    copy.runs()
        .flat_map(|run| run.clone().step_by(PIECE_BYTES).map(move |start| (start, PIECE_BYTES.min(run.end - start))))
}

/// # Safety
/// `address` is a side of the copy that the process can read.
pub unsafe fn on_host(copy: &Transfer, address: usize) -> u64 {
    pieces(copy).fold(0, |hash, (offset, size)| {
        // SAFETY: the piece lies in that side, which is readable by this function's contract.
        fold(hash, unsafe { slice::from_raw_parts((address + offset) as *const u8, size) })
    })
}

/// The fingerprint of the device's side of a copy between the host and a device.
///
/// # Safety
/// That memory has not been freed yet.
pub unsafe fn on_device(copy: &Transfer, runtime: &Runtime) -> Option<u64> {
    let side = if copy.to.device == HOST { copy.from } else { copy.to };
    if PLAIN_DEVICES.load(Ordering::Relaxed) & bit(side.device) != 0 {
        // SAFETY: the process can read that device's memory, and this side is live by this function's contract.
        return Some(unsafe { on_host(copy, side.address) });
    }
    let mut buffer = SmallVec::<[u8; SMALL_BYTES]>::from_elem(0, PIECE_BYTES.min(copy.width));
    pieces(copy).try_fold(0, |hash, (offset, size)| {
        // SAFETY: the piece lies in the copy's device side, which is live by this function's contract.
        let was_read = unsafe { runtime.read_device(side.device, side.address + offset, &mut buffer[..size]) };
        was_read.then(|| fold(hash, &buffer[..size]))
    })
}

/// A seed would make xxh3 derive a new secret for each piece.
fn fold(hash: u64, piece: &[u8]) -> u64 {
    hash.rotate_left(1).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ XxHash3_64::oneshot(piece)
}
