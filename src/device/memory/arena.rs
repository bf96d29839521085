//! Slabs from a device, cut into blocks by size class. All records are on the host: device memory is never read.

use super::recent::Recent;
use crate::base::index::Index;
use std::ops::Range;

/// Larger blocks get a slab each.
pub const LARGEST_SMALL: usize = 256 << 10;
/// Every slab's blocks start on such a boundary.
pub const SLAB_ALIGNMENT: usize = 4096;
const BLOCKS_PER_SLAB: usize = 64;
const SMALLEST_SLAB: usize = 64 << 10;
/// Of those that hold small blocks.
pub const LARGEST_SLAB: usize = 1 << 20;
const CLASSES: usize = class_of(LARGEST_SMALL) + 1;
const DEDICATED: u8 = u8::MAX;
const RECENT_CLASSES: usize = class_of(64 << 10) + 1;
/// More than the free blocks of those classes can come to.
pub const MAX_RECENT: usize = 4 << 20;
const NO_BLOCK: u32 = u32::MAX;

/// Steps of 16 bytes up to 64, then four classes to a doubling. A multiple of a power of two stays one when rounded
/// up to its class, so a block is as aligned as its size.
#[inline]
const fn class_of(size: usize) -> usize {
    let last = size.wrapping_sub(1);
    let step = (last | 64).ilog2() - 2;
    (step as usize - 4) * 4 + (last >> step)
}

fn size_of_class(class: usize) -> usize {
    if class < 4 { (class + 1) << 4 } else { (class % 4 + 5) << (class / 4 + 3) }
}

/// The size of a slab for small blocks of a size.
pub fn slab_bytes(size: usize) -> usize {
    (size_of_class(class_of(size)) * BLOCKS_PER_SLAB).clamp(SMALLEST_SLAB, LARGEST_SLAB)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Free {
        next: u32,
    },
    /// It holds this many mappings; `wasted` is the size of those that have ended.
    Pieces {
        count: u16,
        wasted: u32,
    },
    /// From `omp_target_alloc`, for the block's size less `slack`.
    User {
        slack: u32,
    },
}

#[derive(Default)]
struct Slab {
    /// What the source gave, and how much. 0 bytes in a vacant record.
    raw: usize,
    bytes: usize,
    first_block: usize,
    block_size: usize,
    /// 2^40 over the block size, rounded up: exact for a slab's offsets, and quicker than a division.
    reciprocal: u64,
    /// One for each block that has been used yet.
    states: Vec<State>,
    capacity: u32,
    live: u32,
    first_free: u32,
    class: u8,
}

impl Slab {
    #[inline]
    fn block_of(&self, address: usize) -> usize {
        ((address.wrapping_sub(self.first_block) as u64).wrapping_mul(self.reciprocal) >> 40) as usize
    }
}

/// What an arena knows of an address that is in one of its slabs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UserBlock {
    Live {
        start: usize,
        size: usize,
    },
    /// It holds mapped data.
    Mapped,
    Free,
}

#[derive(Default)]
pub struct Arena {
    slabs: Vec<Slab>,
    vacant: Vec<u32>,
    /// From `raw` to the slab.
    by_address: Index,
    recent: Option<Box<Recent<RECENT_CLASSES>>>,
    /// For each class, the slabs that have a free block.
    open: Vec<Vec<u32>>,
    /// Slabs of one block that are not in use, the oldest first.
    idle_large: Vec<u32>,
    /// The bytes of the slabs that have no live block.
    pub spare: usize,
    /// The bytes of all slabs, and the most that were ever in use at once.
    total: usize,
    pub peak: usize,
    pub live_blocks: usize,
}

impl Arena {
    /// Returns the block's address and its slab, if one of the size's slabs has room.
    #[inline]
    pub fn take_small(&mut self, size: usize, state: impl FnOnce(usize) -> State) -> Option<(usize, u32)> {
        let open = self.open.get_mut(class_of(size))?;
        let id = *open.last()?;
        let slab = &mut self.slabs[id as usize];
        let state = state(slab.block_size);
        let mut block = slab.first_free as usize;
        if let Some(place @ &mut State::Free { next }) = slab.states.get_mut(block) {
            (*place, slab.first_free) = (state, next);
        } else {
            block = slab.states.len();
            slab.states.push(state);
        }
        if slab.live == 0 {
            self.spare -= slab.bytes;
        }
        slab.live += 1;
        self.live_blocks += 1;
        if slab.live == slab.capacity {
            open.pop();
        }
        Some((slab.first_block + block * slab.block_size, id))
    }

    /// `raw` is the address of `slab_bytes(size)` new bytes.
    #[cold]
    pub fn add_small_slab(&mut self, size: usize, raw: usize) {
        let (class, bytes) = (class_of(size), slab_bytes(size));
        let block_size = size_of_class(class);
        let first_block = raw.next_multiple_of(SLAB_ALIGNMENT);
        let id = self.add(Slab {
            raw,
            bytes,
            first_block,
            block_size,
            reciprocal: (1u64 << 40).div_ceil(block_size as u64),
            capacity: ((raw + bytes - first_block) / block_size) as u32,
            first_free: NO_BLOCK,
            class: class as u8,
            ..Slab::default()
        });
        self.open.resize_with(CLASSES, Vec::new);
        self.open[class].push(id);
    }

    fn add(&mut self, slab: Slab) -> u32 {
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.slabs.push(Slab::default());
            self.slabs.len() as u32 - 1
        });
        self.by_address.insert(slab.raw, id as usize);
        self.spare += slab.bytes;
        self.total += slab.bytes;
        self.slabs[id as usize] = slab;
        id
    }

    /// An idle slab of one block, with `bytes` or up to an eighth more. Pass it to `take_large`.
    pub fn reuse_large_slab(&mut self, bytes: usize) -> Option<u32> {
        let fits = bytes..=bytes + (bytes / 8).min(u32::MAX as usize / 2);
        let candidates = self.idle_large.iter().map(|&id| self.slabs[id as usize].bytes).enumerate().rev();
        let (index, _) = candidates.filter(|(_, bytes)| fits.contains(bytes)).min_by_key(|(_, bytes)| *bytes)?;
        Some(self.idle_large.remove(index))
    }

    /// A new slab of one block. Pass it to `take_large`.
    pub fn add_large_slab(&mut self, raw: usize, bytes: usize) -> u32 {
        self.add(Slab { raw, bytes, capacity: 1, class: DEDICATED, ..Slab::default() })
    }

    pub fn take_large(&mut self, id: u32, size: usize, alignment: usize, state: State) -> usize {
        let slab = &mut self.slabs[id as usize];
        (slab.first_block, slab.block_size, slab.live) = (slab.raw.next_multiple_of(alignment), size, 1);
        slab.states.clear();
        slab.states.push(state);
        self.spare -= slab.bytes;
        self.live_blocks += 1;
        self.peak = self.peak.max(self.total - self.spare);
        slab.first_block
    }

    #[inline]
    pub fn block_around(&self, id: u32, address: usize) -> (Range<usize>, usize) {
        let slab = &self.slabs[id as usize];
        let block = slab.block_of(address);
        let State::Pieces { count, .. } = slab.states[block] else { unreachable!("a mapping's block is live") };
        let start = slab.first_block + block * slab.block_size;
        (start..start + slab.block_size, count.into())
    }

    /// Returns the change in wasted bytes.
    #[inline]
    pub fn free_piece(&mut self, id: u32, address: usize, size: usize) -> isize {
        let slab = &mut self.slabs[id as usize];
        let block = slab.block_of(address);
        let State::Pieces { count, wasted } = &mut slab.states[block] else {
            unreachable!("a mapping's block is live")
        };
        if *count > 1 {
            *count -= 1;
            *wasted += size as u32;
            return size as isize;
        }
        let recovered = *wasted as isize;
        self.free_block(id, block);
        -recovered
    }

    #[inline]
    fn free_block(&mut self, id: u32, block: usize) {
        let slab = &mut self.slabs[id as usize];
        slab.states[block] = State::Free { next: slab.first_free };
        slab.first_free = block as u32;
        if slab.live == slab.capacity {
            self.open.get_mut(usize::from(slab.class)).unwrap_or(&mut self.idle_large).push(id);
        }
        slab.live -= 1;
        self.live_blocks -= 1;
        if slab.live == 0 {
            self.spare += slab.bytes;
        }
    }

    /// `None` if the address is in no slab of this arena.
    fn find(&self, address: usize) -> Option<(UserBlock, u32, usize)> {
        let (raw, id) = self.by_address.floor(address)?;
        let slab = self.slabs.get(id).filter(|slab| address - raw < slab.bytes)?;
        let block = slab.block_of(address);
        let found = match slab.states.get(block) {
            Some(&State::User { slack }) => {
                let start = slab.first_block + block * slab.block_size;
                match self.recent.as_ref().and_then(|recent| recent.size_of(start)) {
                    Some(0) => UserBlock::Free,
                    size => UserBlock::Live { start, size: size.unwrap_or(slab.block_size - slack as usize) },
                }
            }
            Some(State::Pieces { .. }) => UserBlock::Mapped,
            Some(State::Free { .. }) | None => UserBlock::Free,
        };
        Some((found, id as u32, block))
    }

    pub fn describe(&self, address: usize) -> Option<UserBlock> {
        self.find(address).map(|found| found.0)
    }

    #[inline]
    pub fn allocate_recent(&mut self, size: usize, alignment: usize) -> Option<usize> {
        // A size of 0 wraps round to the largest class, which has no recent blocks.
        let aligned = (size.wrapping_sub(1) | (alignment - 1)).wrapping_add(1);
        self.recent.as_mut()?.allocate(class_of(aligned), size)
    }

    #[inline]
    pub fn free_recent(&mut self, address: usize) -> bool {
        self.recent.as_mut().is_some_and(|recent| recent.free(address))
    }

    /// Frees the block if it is live and starts at `address`. Returns what was there.
    /// With `may_keep`, it may stay among the recent blocks.
    pub fn free_user(&mut self, address: usize, may_keep: bool) -> Option<UserBlock> {
        let (found, id, block) = self.find(address)?;
        let UserBlock::Live { start, size } = found else { return Some(found) };
        if start == address {
            if may_keep {
                self.recent.get_or_insert_default().adopt(address, self.slabs[id as usize].class, size);
            }
            if !(may_keep && self.free_recent(address)) {
                self.recent.iter_mut().for_each(|recent| recent.forget(address));
                self.free_block(id, block);
            }
        }
        Some(found)
    }

    /// Removes unused slabs until at most `keep` bytes are spare, and all whose blocks exceed `largest`. The caller
    /// frees the addresses that it returns.
    #[cold]
    pub fn trim(&mut self, keep: usize, largest: usize) -> Vec<usize> {
        for address in self.recent.as_mut().map(|recent| recent.take_free()).unwrap_or_default() {
            self.free_user(address, false);
        }
        let mut removed = Vec::new();
        let mut lists = std::mem::take(&mut self.open);
        lists.push(std::mem::take(&mut self.idle_large));
        for pass in [(0, largest.min(keep)), (keep, 0)] {
            for list in lists.iter_mut().rev() {
                list.retain(|&id| {
                    let slab = &self.slabs[id as usize];
                    let is_kept = slab.live > 0 || self.spare <= pass.0 || slab.block_size <= pass.1;
                    if !is_kept {
                        removed.push(self.remove(id));
                    }
                    is_kept
                });
            }
        }
        self.idle_large = lists.pop().unwrap_or_default();
        self.open = lists;
        removed
    }

    fn remove(&mut self, id: u32) -> usize {
        let slab = std::mem::take(&mut self.slabs[id as usize]);
        self.by_address.remove(slab.raw);
        self.spare -= slab.bytes;
        self.total -= slab.bytes;
        self.vacant.push(id);
        slab.raw
    }

    /// Counts one more mapping in each block that has any, so that none is ever freed.
    pub fn leak_mapped_blocks(&mut self) {
        for state in self.slabs.iter_mut().flat_map(|slab| &mut slab.states) {
            if let State::Pieces { count, .. } = state {
                *count = count.saturating_add(1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_fits_its_sizes_and_keeps_their_alignment() {
        for size in (16..=LARGEST_SMALL).step_by(16) {
            let block = size_of_class(class_of(size));
            assert!(size <= block && block <= size + size / 4 + 16, "{size} gets {block}");
            assert!(block.trailing_zeros() >= size.trailing_zeros(), "{size} gets {block}");
        }
    }
}
