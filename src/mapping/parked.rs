//! The storage of small mappings that plain constructs have just removed.
//!
//! Loops map the same temporaries again and again. Keeping a block beside the table, whose lock is held anyway, saves
//! two trips to the pool.

use super::{
    plan::{Role, Touch},
    table::{Block, Shard, View},
};
use crate::shards::{self, spread};

const PLACES: usize = 32;

#[derive(Debug, Clone, Copy, Default)]
struct Place {
    /// What it was aligned for: begin, end and base. The end is 0 in an empty place.
    key: [usize; 3],
    device: usize,
    block: Block,
}

#[derive(Default)]
pub(super) struct Parked([Place; PLACES]);

impl Parked {
    #[inline(always)]
    fn place(&mut self, begin: usize) -> &mut Place {
        &mut self.0[spread(begin, PLACES)]
    }
}

impl Place {
    /// As a touch whose storage is to be freed.
    fn leaving(self) -> Touch {
        let [begin, end, _] = self.key;
        Touch {
            begin,
            end,
            shift: self.device.wrapping_sub(begin),
            block: self.block,
            role: Role::LEAVING,
            ..Touch::HOST
        }
    }
}

impl Shard {
    #[inline(always)]
    pub(super) fn unpark(&mut self, key: [usize; 3]) -> Option<(usize, Block)> {
        let place = self.parked.as_mut()?.place(key[0]);
        (place.key[0] == key[0] && place.key[1] == key[1] && place.key[2] == key[2]).then(|| {
            place.key[1] = 0;
            (place.device, place.block)
        })
    }

    /// Keeps the storage of a mapping that has been removed. Gives what had its place, which is to be freed.
    #[inline(always)]
    pub(super) fn park(&mut self, touch: &Touch, base: usize) -> Option<Touch> {
        let place = match &mut self.parked {
            Some(parked) => parked.place(touch.begin),
            none => none.insert(Box::default()).place(touch.begin),
        };
        let displaced = (place.key[1] != 0).then(|| place.leaving());
        *place = Place { key: [touch.begin, touch.end, base], device: touch.device(), block: touch.block };
        displaced
    }
}

impl View<'_> {
    /// Gives up all parked storage, which is to be freed.
    pub fn unpark_all(&mut self) -> Vec<Touch> {
        let places =
            (0..shards::COUNT).filter_map(|shard| self.held.get(shard).parked.take()).flat_map(|parked| parked.0);
        places.filter(|place| place.key[1] != 0).map(Place::leaving).collect()
    }
}
