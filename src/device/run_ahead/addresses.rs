//! Addresses that a kernel gets as plain values: in its arguments, or in data that is copied to it.

use crate::{
    base::{RunAhead, SETTINGS},
    device::{
        MemoryKind, device_table,
        transfer::{Mover, check_host_range},
    },
    map::{Transfer, WORD},
};
use omptarget_listener::Wait;
use std::{ptr, slice};

/// A struct shows its first pointers within this many bytes, and so does an array of structs or pointers.
const SEARCHED_BYTES: usize = 32 << 10;
/// A process's addresses lie in a few clusters, each much smaller than this.
const CLUSTER_BYTES: usize = 1 << 42;
/// Where a program that is not position-independent is loaded. Its heap follows it.
const LOWEST_ADDRESS: usize = 2 << 20;

/// What run-ahead asks about memory that is no mapping's.
pub trait Addresses {
    /// False for most numbers, and quick.
    fn may_be_address(&self, value: usize) -> bool;
    /// Why work that touches the address must be waited for.
    fn wait_for_address(&self, address: usize) -> Option<Wait>;
    /// Shows the offset and the value of the words that may be addresses, near the start of a copy's host side.
    fn find_addresses(&self, copy: &Transfer, each: &mut dyn FnMut(usize, usize));
    fn finish_other_devices(&self);
}

/// Drivers give no address below 4 GiB, and some give them from the top down. Most numbers are smaller or larger.
fn is_in_drivers_range(value: usize) -> bool {
    (1 << 32..1 << 57).contains(&(value as isize).unsigned_abs())
}

/// A looser test, of the words' upper halves. Most arrays of numbers fail it.
fn may_hold_address(words: &[usize]) -> bool {
    const LANES: usize = 8;
    let may_begin_address = |half: u32| (half != 0) & (half.wrapping_add(1 << 25) < 1 << 26);
    // SAFETY: any bytes are valid integers.
    let (groups, rest) = unsafe { words.align_to::<u32>() }.1.as_chunks::<LANES>();
    // The compiler vectorises this only if it tests the lower halves too.
    let mut found = [0_u32; LANES];
    for group in groups {
        found
            .iter_mut()
            .zip(group)
            .for_each(|(found, &half)| *found |= u32::from(may_begin_address(half)).wrapping_neg());
    }
    let upper = usize::from(cfg!(target_endian = "little"));
    let found = std::hint::black_box(found);
    found.iter().skip(upper).step_by(2).any(|&lane| lane != 0) || rest.iter().any(|&half| may_begin_address(half))
}

fn heap_end() -> usize {
    // SAFETY: with 0, `sbrk` changes nothing.
    unsafe { libc::sbrk(0) as usize }
}

impl Addresses for Mover<'_> {
    fn may_be_address(&self, value: usize) -> bool {
        let is_in_low_heap = |end: usize| value < end && !is_in_drivers_range(end);
        is_in_drivers_range(value) || value >= LOWEST_ADDRESS && is_in_low_heap(heap_end())
    }

    fn wait_for_address(&self, address: usize) -> Option<Wait> {
        let (device, driver) = (self.device, self.device.driver());
        let mut pools = device_table::started().flat_map(|owner| MemoryKind::ALL.map(|kind| (owner, kind)));
        match pools.find(|(owner, kind)| owner.memory(*kind).pool.describe(address).is_some()) {
            Some((owner, MemoryKind::Device)) if !ptr::eq(owner, device) => Some(Wait::OtherDevice),
            Some((_, MemoryKind::Device)) => (SETTINGS.run_ahead != RunAhead::All).then_some(Wait::DeviceAddress),
            Some(_) => Some(Wait::HostMemory),
            None if device.locked_ranges().contains(address) => Some(Wait::HostMemory),
            // The profiler predicts a GPU with memory of its own.
            None if device.properties().uses_host_cores => None,
            None if device.properties().sees_host => Some(Wait::HostMemory),
            None if !driver.is_accessible(address, 1) => None,
            None => Some(if driver.is_pinned(address, 1) { Wait::HostMemory } else { Wait::DeviceAddress }),
        }
    }

    fn find_addresses(&self, copy: &Transfer, each: &mut dyn FnMut(usize, usize)) {
        // The copy itself reports a bad range.
        if copy.size < WORD || check_host_range(copy.host, copy.size).is_err() {
            return;
        }
        let first = copy.host.next_multiple_of(WORD);
        let count = (copy.host + copy.size.min(SEARCHED_BYTES) - first) / WORD;
        // SAFETY: the words are aligned, and lie in a range that the program has named for a copy.
        let words = unsafe { slice::from_raw_parts(first as *const usize, count) };
        if !may_hold_address(words) {
            return;
        }
        let clusters = [copy.device, heap_end(), libc::sbrk as *const () as usize];
        for (index, &word) in words.iter().enumerate() {
            if is_in_drivers_range(word) && clusters.iter().any(|near| near.abs_diff(word) < CLUSTER_BYTES) {
                each(first + index * WORD - copy.host, word);
            }
        }
    }

    fn finish_other_devices(&self) {
        device_table::started().filter(|other| !ptr::eq(*other, self.device)).for_each(|other| other.finish_backlog());
    }
}
