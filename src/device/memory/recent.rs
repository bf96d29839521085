//! The blocks that a thread frees and allocates over and over with `omp_target_free` and `omp_target_alloc`.
//!
//! Their slabs count them as live throughout. What they really are is kept here, where each step is one look-up; going
//! through the slabs takes five that wait for each other.

use crate::base::shards::spread;

const PLACES: usize = 1024;
const END: u16 = u16::MAX;

#[derive(Debug, Clone, Copy, Default)]
struct Place {
    /// 0 in an empty place.
    address: usize,
    /// What the program asked for; 0 while the block is free.
    size: u32,
    /// The next free block of the class.
    next: u16,
    class: u8,
}

pub struct Recent<const CLASSES: usize> {
    places: [Place; PLACES],
    first_free: [u16; CLASSES],
    /// How many free blocks each class has.
    free: [u8; CLASSES],
}

/// Enough for a loop's blocks of one size.
const MOST_FREE: u8 = 8;

impl<const CLASSES: usize> Default for Recent<CLASSES> {
    fn default() -> Self {
        Self { places: [Place::default(); PLACES], first_free: [END; CLASSES], free: [0; CLASSES] }
    }
}

/// A block may be in either of two places, so that few have none.
#[inline(always)]
fn places_of(address: usize) -> [usize; 2] {
    let first = spread(address / 64, PLACES);
    [first, first ^ 1]
}

impl<const CLASSES: usize> Recent<CLASSES> {
    #[inline(always)]
    fn find(&self, address: usize) -> Option<usize> {
        places_of(address).into_iter().find(|&index| self.places[index].address == address)
    }

    #[inline(always)]
    pub fn allocate(&mut self, class: usize, size: usize) -> Option<usize> {
        let first = self.first_free.get_mut(class)?;
        let place = self.places.get_mut(usize::from(*first))?;
        (*first, place.size) = (place.next, size as u32);
        self.free[class] -= 1;
        Some(place.address)
    }

    /// Gives false unless the block is known here, live, and there is room for it.
    #[inline(always)]
    pub fn free(&mut self, address: usize) -> bool {
        let Some(index) = self.find(address) else { return false };
        let place = &mut self.places[index];
        let class = usize::from(place.class);
        if place.size == 0 || self.free.get(class).is_none_or(|&free| free >= MOST_FREE) {
            return false;
        }
        (place.size, place.next) = (0, self.first_free[class]);
        self.first_free[class] = index as u16;
        self.free[class] += 1;
        true
    }

    /// Takes in a live block, if it is new here and one of its places is empty.
    pub fn adopt(&mut self, address: usize, class: u8, size: usize) {
        let empty = places_of(address).into_iter().find(|&index| self.places[index].address == 0);
        if let (None, Some(index)) = (self.find(address), empty) {
            self.places[index] = Place { address, size: size as u32, next: END, class };
        }
    }

    /// The size of a block that is known here; 0 if it is free.
    pub fn size_of(&self, address: usize) -> Option<usize> {
        self.find(address).map(|index| self.places[index].size as usize)
    }

    /// The block is live, or not known here.
    pub fn forget(&mut self, address: usize) {
        if let Some(index) = self.find(address) {
            self.places[index] = Place::default();
        }
    }

    /// Gives up the free blocks.
    pub fn take_free(&mut self) -> Vec<usize> {
        (self.first_free, self.free) = ([END; CLASSES], [0; CLASSES]);
        let free = self.places.iter_mut().filter(|place| place.address != 0 && place.size == 0);
        free.map(|place| std::mem::take(place).address).collect()
    }
}
