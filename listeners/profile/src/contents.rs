//! Fingerprints of the bytes that a copy moves.

use omptarget_listener::{Copying, Runtime};
use std::slice;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Device memory is read back in pieces of this size.
const PIECE_BYTES: usize = 1 << 20;

/// Each piece's offset and size.
fn pieces(copy: &Copying) -> impl Iterator<Item = (usize, usize)> {
    copy.runs()
        .flat_map(|run| run.clone().step_by(PIECE_BYTES).map(move |start| (start, PIECE_BYTES.min(run.end - start))))
}

/// # Safety
/// `address` is the host's side of the copy, which the runtime is carrying out.
pub unsafe fn on_host(copy: &Copying, address: usize) -> u64 {
    pieces(copy).fold(0, |hash, (offset, size)| {
        // SAFETY: the program has asked for these bytes to be copied.
        xxh3_64_with_seed(unsafe { slice::from_raw_parts((address + offset) as *const u8, size) }, hash)
    })
}

/// What the device holds where an upload goes.
pub fn at_destination(copy: &Copying, runtime: &Runtime) -> Option<u64> {
    let mut buffer = vec![0; PIECE_BYTES.min(copy.width)];
    pieces(copy).try_fold(0, |hash, (offset, size)| {
        // SAFETY: the destination is live from the copy's beginning until the event that frees it has been heard.
        let was_read = unsafe { runtime.read_device(copy.to.device, copy.to.address + offset, &mut buffer[..size]) };
        was_read.then(|| xxh3_64_with_seed(&buffer[..size], hash))
    })
}
