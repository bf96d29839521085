//! Storage for the variables that Flang 23 shares among a team's threads.
//!
//! For a `parallel` inside `distribute` it allocates such a block once, frees it in every iteration, and goes on using
//! it. So a freed block stays as it is, and serves only the next run of the same call on the same thread.

use omptarget_sdk::support::message;
use std::{
    alloc::{self, Layout},
    cell::RefCell,
    collections::BTreeMap,
    mem::ManuallyDrop,
    process,
    sync::atomic::{
        AtomicBool,
        Ordering::{Acquire, Relaxed, Release},
    },
};

/// It lies just before the variable. Its size keeps the variable aligned as by `malloc`.
#[repr(align(16))]
struct Header {
    is_free: AtomicBool,
    size: usize,
}

thread_local! {
    /// By call site. A recursive procedure has several blocks.
    static BLOCKS: ManuallyDrop<RefCell<BTreeMap<usize, Vec<*mut Header>>>> =
        const { ManuallyDrop::new(RefCell::new(BTreeMap::new())) };
}

fn new_block(size: usize) -> *mut Header {
    // Rounded up, so that an array that grows from call to call leaves only a few blocks behind.
    let size = size.checked_next_power_of_two().unwrap_or(usize::MAX);
    let layout = Layout::from_size_align(size.saturating_add(size_of::<Header>()), align_of::<Header>());
    // SAFETY: the layout is not empty.
    let Some(block) = layout.ok().map(|layout| unsafe { alloc::alloc(layout) }).filter(|block| !block.is_null()) else {
        message::print("error", format_args!("out of memory: a kernel needs {size} bytes for a team's variable"));
        process::abort()
    };
    // SAFETY: the block starts with room for a header.
    unsafe { block.cast::<Header>().write(Header { is_free: AtomicBool::new(false), size }) };
    block.cast()
}

#[unsafe(no_mangle)]
extern "C" fn omptarget_cpu_allocate_shared(site: usize, size: usize) -> *mut Header {
    BLOCKS.with(|blocks| {
        let mut blocks = blocks.borrow_mut();
        let blocks = blocks.entry(site).or_default();
        // SAFETY: every pointer comes from `new_block`, and no block is ever deallocated.
        let mut headers = blocks.iter().map(|&block| (block, unsafe { &*block }));
        let block = match headers.find(|(_, header)| header.size >= size && header.is_free.load(Acquire)) {
            Some((block, header)) => {
                header.is_free.store(false, Relaxed);
                block
            }
            None => {
                blocks.push(new_block(size));
                blocks[blocks.len() - 1]
            }
        };
        block.wrapping_add(1)
    })
}

/// # Safety
/// The variable came from `omptarget_cpu_allocate_shared`.
unsafe extern "C" fn free(variable: *const Header) {
    // SAFETY: by this function's contract the variable has a header just before it, which is never deallocated.
    unsafe { (*variable.sub(1)).is_free.store(true, Release) }
}

pub fn find(name: &[u8]) -> Option<super::Function> {
    unsafe extern "C" {
        fn omptarget_cpu_alloc_shared();
    }
    Some(match name {
        b"__kmpc_alloc_shared" => omptarget_cpu_alloc_shared as _,
        b"__kmpc_free_shared" => free as _,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_freed_block_serves_only_its_own_call() {
        let first = omptarget_cpu_allocate_shared(1, 24);
        assert_ne!(omptarget_cpu_allocate_shared(1, 24), first);
        // SAFETY: it came from there, and may be freed any number of times.
        (0..3).for_each(|_| unsafe { free(first) });
        assert_ne!(omptarget_cpu_allocate_shared(2, 24), first);
        assert_ne!(omptarget_cpu_allocate_shared(1, 100), first);
        assert_eq!(omptarget_cpu_allocate_shared(1, 8), first);
    }
}
