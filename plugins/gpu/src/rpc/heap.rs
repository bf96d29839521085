//! The device memory behind a kernel's `malloc`.
//!
//! To free a block, a driver may wait for the kernel that is waiting for us. So freed blocks are kept for the next
//! `malloc`, and go back to the driver once no kernel runs.

use super::Allocator;
use omptarget_sdk::{Error, Result, support::lock::Lock};
use std::{collections::HashMap, mem};

/// From LLVM 21 on, the GPU C library asks for multiples of this, and finds their starts by rounding addresses down.
const SLAB_BYTES: usize = 2 << 20;
const LEAST_BYTES: usize = 16;

#[derive(Clone, Copy)]
struct Block {
    /// What the driver gave, and what the kernel gets.
    start: usize,
    address: usize,
    size: usize,
}

#[derive(Default)]
pub(super) struct Heap {
    by_address: HashMap<usize, Block>,
    unused_by_size: HashMap<usize, Vec<Block>>,
    /// Blocks from the driver that were not aligned to a slab.
    misaligned: Vec<usize>,
}

impl Heap {
    /// `None` if there is no memory. The lock is not held while the driver is called.
    pub(super) fn allocate(heap: &Lock<Self>, allocator: &Allocator, size: usize) -> Option<usize> {
        let is_large = size > SLAB_BYTES / 2;
        let size = if is_large {
            size.checked_next_multiple_of(SLAB_BYTES)?
        } else {
            size.max(LEAST_BYTES).next_power_of_two()
        };
        let unused = heap.lock().unused_by_size.get_mut(&size).and_then(Vec::pop);
        let block = unused.or_else(|| {
            let mut start = allocator(size).ok()?;
            // The drivers align such blocks, but do not promise it.
            if is_large && start % SLAB_BYTES != 0 {
                heap.lock().misaligned.push(start);
                start = allocator(size + SLAB_BYTES).ok()?;
            }
            Some(Block { start, address: if is_large { start.next_multiple_of(SLAB_BYTES) } else { start }, size })
        })?;
        heap.lock().by_address.insert(block.address, block);
        Some(block.address)
    }

    pub(super) fn free(&mut self, address: usize) -> Result<()> {
        let unknown = || Error::new(format_args!("{address:#x} is not from a kernel's malloc, or was freed already"));
        if address != 0 {
            let block = self.by_address.remove(&address).ok_or_else(unknown)?;
            self.unused_by_size.entry(block.size).or_default().push(block);
        }
        Ok(())
    }

    /// The blocks that may go back to the driver.
    pub(super) fn take_unused(&mut self) -> Vec<usize> {
        let unused = mem::take(&mut self.unused_by_size).into_values().flatten();
        unused.map(|block| block.start).chain(self.misaligned.drain(..)).collect()
    }
}
