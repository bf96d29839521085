//! What the end of a `target data` region must know of its start.
//!
//! Compilers make the same calls for it as for `enter data` and `exit data`, but pass both the same arrays.

use super::clauses::RawClauses;
use crate::abi::decode::list::Clauses;
use crate::map::{Item, MapType, Plan, WORD};
use std::{cell::RefCell, mem::ManuallyDrop, ops::Range, ptr};

/// Nothing ends an `enter data`, so a thread forgets the oldest of more than this.
const MOST_OPEN: usize = 256;

#[derive(Default)]
struct Region {
    /// The address and length of its arrays.
    arrays: (usize, i32),
    /// The items of size 0 that counted no mapping, sorted.
    uncounted: Vec<(usize, u32)>,
    /// The descriptors that `use_device_addr` has handed out, by their original's address.
    descriptors: Vec<(usize, Box<[usize]>)>,
    /// The slots that lead to those, and what they held.
    overwritten: Vec<(usize, usize)>,
}

thread_local! {
    /// It has no destructor, and so holds no memory while it is empty.
    static OPEN: RefCell<ManuallyDrop<Vec<Region>>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

fn take(raw: &RawClauses) -> Option<Region> {
    OPEN.with_borrow_mut(|open| {
        let region = open.iter().rposition(|region| region.arrays == raw.identity()).map(|place| open.remove(place));
        if open.is_empty() {
            open.shrink_to_fit();
        }
        region
    })
}

fn is_empty_section(item: &Item) -> bool {
    item.size == 0 && item.begin != 0 && !item.kind.intersects(MapType::UNMAPPED)
}

fn key_of(item: &Item) -> (usize, u32) {
    (item.begin, (item.kind & (MapType::TO | MapType::FROM | MapType::DELETE)).bits())
}

impl Region {
    /// A copy of a descriptor, on the host, that holds a device address: Flang's host code reads it.
    ///
    /// # Safety
    /// The range is a descriptor of the program's.
    unsafe fn descriptor_with(&mut self, original: &Range<usize>, address: usize) -> usize {
        if self.descriptors.last().is_none_or(|last| last.0 != original.start) {
            let mut copy = vec![0; original.len().div_ceil(WORD)].into_boxed_slice();
            // SAFETY: the descriptor is readable, and the copy is at least as long.
            unsafe { ptr::copy_nonoverlapping(original.start as *const u8, copy.as_mut_ptr().cast(), original.len()) };
            copy[0] = address;
            self.descriptors.push((original.start, copy));
        }
        self.descriptors.last_mut().map_or(0, |(_, copy)| copy.as_mut_ptr() as usize)
    }
}

impl RawClauses {
    /// After an entry: hands back the addresses of `use_device_ptr` and `use_device_addr`, and notes what the end of the
    /// region needs.
    ///
    /// # Safety
    /// `clauses` was decoded from these arrays, and `plan` is its entry's.
    #[inline]
    pub unsafe fn open_region(&self, clauses: &Clauses, plan: &Plan) {
        if clauses.asks_for_addresses() || clauses.items.iter().any(is_empty_section) {
            // SAFETY: the same conditions.
            unsafe { self.note_region(clauses, plan) }
        }
    }

    /// # Safety
    /// As for `open_region`.
    #[inline(never)]
    unsafe fn note_region(&self, clauses: &Clauses, plan: &Plan) {
        // An `enter data` may have had its arrays in the same place.
        drop(take(self));
        let mut region = Region { arrays: self.identity(), ..Region::default() };
        let is_uncounted = |item: &&Item| {
            let reference = &plan.references[item.reference as usize];
            is_empty_section(item) && !(reference.begin..reference.end).contains(&item.begin)
        };
        region.uncounted.extend(clauses.items.iter().filter(is_uncounted).map(key_of));
        region.uncounted.sort_unstable();
        let asking = clauses.items.iter().filter(|item| item.kind.contains(MapType::RETURNED));
        for (item, returned) in asking.zip(&clauses.returned) {
            let is_null = item.reference == 0 && item.kind.contains(MapType::NULL_IF_ABSENT);
            let address = if is_null { 0 } else { plan.translate(item) };
            // SAFETY: the decoder took the slot from these arrays, and the descriptor from that slot's item.
            unsafe {
                if returned.descriptor.is_empty() {
                    self.replace_base(returned.slot, address);
                } else {
                    let copy = region.descriptor_with(&returned.descriptor, address);
                    region.overwritten.push((returned.slot, self.replace_base(returned.slot, copy)));
                }
            }
        }
        if !region.uncounted.is_empty() || !region.descriptors.is_empty() {
            OPEN.with_borrow_mut(|open| {
                if open.len() >= MOST_OPEN
                    && let Some(oldest) = open.iter().position(|region| region.descriptors.is_empty())
                {
                    open.remove(oldest);
                }
                open.push(region);
            });
        }
    }

    /// Runs `decode` for an exit, so that it releases nothing that the region's start has not counted.
    ///
    /// # Safety
    /// The arrays are a compiler's.
    #[inline]
    pub(super) unsafe fn close_region<T>(&self, clauses: &mut Clauses, decode: impl FnOnce(&mut Clauses) -> T) -> T {
        let region = take(self);
        for &(slot, base) in region.iter().flat_map(|region| &region.overwritten) {
            // SAFETY: the region's start had arrays of the same address and length.
            unsafe { self.replace_base(slot, base) };
        }
        let decoded = decode(clauses);
        if let Some(Region { uncounted, .. }) = &region {
            let is_uncounted =
                |item: &&mut Item| is_empty_section(item) && uncounted.binary_search(&key_of(item)).is_ok();
            clauses.items.iter_mut().filter(is_uncounted).for_each(|item| item.begin = 0);
        }
        decoded
    }
}
