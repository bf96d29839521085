//! Which Clang built a binary, for the calls that have changed and do not say so.

use super::image;
use crate::{base::epoch, device::registry};
use omptarget_support::objects;
use std::{cell::Cell, fs::File};

/// For the binary that holds an address, if it names its compiler.
pub fn release_at(address: usize) -> Option<u32> {
    thread_local! {
        /// The epoch, the binary's bounds and the answer.
        static LAST: Cell<(u64, usize, usize, Option<u32>)> = const { Cell::new((0, 0, 0, None)) };
    }
    let (known_epoch, start, end, release) = LAST.get();
    let epoch = epoch::current();
    if known_epoch == epoch && (start..end).contains(&address) {
        return release;
    }
    let binary = registry::at(address)?;
    let release = binary.images.iter().find_map(|image| image::clang_release(&*image.bytes));
    // An accelerator's image does not say, but the binary's own file does.
    let file = || File::open(objects::path_of(binary.descriptor)?).ok();
    let release = release.or_else(|| image::clang_release(&object::ReadCache::new(file()?)));
    LAST.set((epoch, binary.range.start, binary.range.end, release));
    release
}
