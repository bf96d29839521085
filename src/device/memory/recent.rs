//! The blocks that a thread frees and allocates over and over with `omp_target_free` and `omp_target_alloc`.
//!
//! Their slabs count them as live throughout, and their true state is kept here. Each step is then one look-up, where
//! the slab path needs five dependent loads.

use crate::base::shards::spread;

const SLOTS: usize = 1024;
const END: u16 = u16::MAX;

#[derive(Debug, Clone, Copy, Default)]
struct Slot {
    /// 0 in an empty slot.
    address: usize,
    /// What the program asked for; 0 while the block is free.
    size: u32,
    /// The next free block of the class.
    next: u16,
    class: u8,
}

pub struct Recent<const CLASSES: usize> {
    slots: [Slot; SLOTS],
    first_free: [u16; CLASSES],
    /// How many free blocks each class has.
    free: [u8; CLASSES],
}

/// Enough for a loop's blocks of one size.
const MAX_FREE: u8 = 8;

impl<const CLASSES: usize> Default for Recent<CLASSES> {
    fn default() -> Self {
        Self { slots: [Slot::default(); SLOTS], first_free: [END; CLASSES], free: [0; CLASSES] }
    }
}

/// A block may be in either of two slots, so that few have none.
#[inline]
fn slots_of(address: usize) -> [usize; 2] {
    let first = spread(address / 64, SLOTS);
    [first, first ^ 1]
}

impl<const CLASSES: usize> Recent<CLASSES> {
    #[inline]
    fn find(&self, address: usize) -> Option<usize> {
        slots_of(address).into_iter().find(|&index| self.slots[index].address == address)
    }

    #[inline]
    pub fn allocate(&mut self, class: usize, size: usize) -> Option<usize> {
        let first = self.first_free.get_mut(class)?;
        let slot = self.slots.get_mut(usize::from(*first))?;
        (*first, slot.size) = (slot.next, size as u32);
        self.free[class] -= 1;
        Some(slot.address)
    }

    /// Returns false unless the block is known here, live, and there is room for it.
    #[inline]
    pub fn free(&mut self, address: usize) -> bool {
        let Some(index) = self.find(address) else { return false };
        let slot = &mut self.slots[index];
        let class = usize::from(slot.class);
        if slot.size == 0 || self.free.get(class).is_none_or(|&free| free >= MAX_FREE) {
            return false;
        }
        (slot.size, slot.next) = (0, self.first_free[class]);
        self.first_free[class] = index as u16;
        self.free[class] += 1;
        true
    }

    /// Takes in a live block, if it is new here and one of its slots is empty.
    pub fn adopt(&mut self, address: usize, class: u8, size: usize) {
        let empty = slots_of(address).into_iter().find(|&index| self.slots[index].address == 0);
        if let (None, Some(index)) = (self.find(address), empty) {
            self.slots[index] = Slot { address, size: size as u32, next: END, class };
        }
    }

    /// The size of a block that is known here; 0 if it is free.
    pub fn size_of(&self, address: usize) -> Option<usize> {
        self.find(address).map(|index| self.slots[index].size as usize)
    }

    /// The block is live, or not known here.
    pub fn forget(&mut self, address: usize) {
        if let Some(index) = self.find(address) {
            self.slots[index] = Slot::default();
        }
    }

    /// Removes the free blocks, and returns their addresses.
    pub fn take_free(&mut self) -> Vec<usize> {
        (self.first_free, self.free) = ([END; CLASSES], [0; CLASSES]);
        let free = self.slots.iter_mut().filter(|slot| slot.address != 0 && slot.size == 0);
        free.map(|slot| std::mem::take(slot).address).collect()
    }
}
