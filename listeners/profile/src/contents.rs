//! Fingerprints of the bytes that a copy moves.

use omptarget_listener::{Runtime, Transfer};
use std::slice;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Device memory is read back in pieces of this size.
const PIECE_BYTES: usize = 1 << 20;

/// Each piece's offset and size.
fn pieces(copy: &Transfer) -> impl Iterator<Item = (usize, usize)> {
    copy.runs()
        .flat_map(|run| run.clone().step_by(PIECE_BYTES).map(move |start| (start, PIECE_BYTES.min(run.end - start))))
}

/// # Safety
/// `address` is the host's side of the copy, which the runtime is carrying out.
pub unsafe fn on_host(copy: &Transfer, address: usize) -> u64 {
    pieces(copy).fold(0, |hash, (offset, size)| {
        // SAFETY: the piece lies in the copy's host side, which is readable by this function's contract.
        xxh3_64_with_seed(unsafe { slice::from_raw_parts((address + offset) as *const u8, size) }, hash)
    })
}

/// The fingerprint of the device bytes at an upload's destination.
pub fn at_destination(copy: &Transfer, runtime: &Runtime) -> Option<u64> {
    let mut buffer = vec![0; PIECE_BYTES.min(copy.width)];
    pieces(copy).try_fold(0, |hash, (offset, size)| {
        // SAFETY: this runs during the copy's events or the event that frees its destination, so that is still live.
        let was_read = unsafe { runtime.read_device(copy.to.device, copy.to.address + offset, &mut buffer[..size]) };
        was_read.then(|| xxh3_64_with_seed(&buffer[..size], hash))
    })
}
