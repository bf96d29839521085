//! Another library that shares the driver: it has blocks of its own, and calls that are still running when they return.

use std::{
    ops::Range,
    ptr,
    sync::{Mutex, MutexGuard},
};

struct Library {
    blocks: Vec<Range<usize>>,
    fills: Vec<(Range<usize>, u8)>,
}

fn library() -> MutexGuard<'static, Library> {
    static LIBRARY: Mutex<Library> = Mutex::new(Library { blocks: Vec::new(), fills: Vec::new() });
    LIBRARY.lock().expect("a panic aborts")
}

pub fn holds(address: usize) -> bool {
    library().blocks.iter().any(|block| block.contains(&address))
}

/// Zeroed device memory, which is never freed.
#[unsafe(no_mangle)]
extern "C" fn mock_foreign_alloc(size: usize) -> *mut u8 {
    let block = vec![0; size].leak().as_mut_ptr_range();
    library().blocks.push(block.start as usize..block.end as usize);
    block.start
}

/// Starts a fill, which happens as late as it can.
///
/// # Safety
/// The range stays allocated until `mock_foreign_finish`.
#[unsafe(no_mangle)]
unsafe extern "C" fn mock_foreign_fill(to: *mut u8, byte: u8, size: usize) {
    library().fills.push((to as usize..to as usize + size, byte));
}

#[unsafe(no_mangle)]
pub extern "C" fn mock_foreign_finish() {
    for (range, byte) in library().fills.drain(..) {
        // SAFETY: `mock_foreign_fill` requires the range to be allocated still.
        unsafe { ptr::write_bytes(range.start as *mut u8, byte, range.len()) };
    }
}
