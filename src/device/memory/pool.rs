//! One kind of a device's memory. Each thread has a lane with an arena of small blocks; large blocks share one arena.

use super::arena::{Arena, LARGEST_SMALL, MOST_RECENT, SLAB_ALIGNMENT, Single, Source, State, UserBlock};
use crate::{
    base::{error::Result, shards},
    map::{Block, Storage},
};
use omptarget_support::lock::{Guard, Lock};
use std::sync::atomic::{AtomicIsize, AtomicU64, Ordering};

/// Threads beyond this many share lanes.
pub const ARENAS: usize = 32;
const LARGE: usize = ARENAS;
const ARENA_BITS: u32 = 6;
/// Large sizes are rounded up to this, so that a block can serve a slightly different size next time.
const LARGE_STEP: usize = 64 << 10;
/// Large blocks are kept up to twice what was ever in use at once, or up to this.
const MODEST_SPARE: usize = 16 << 20;
/// Past this many bytes of left mappings that wait for their neighbours, no more are placed side by side.
const MOST_STRANDED: isize = 32 << 20;

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The most that is held unused: half for large blocks, and half shared among the lanes.
    pub spare: usize,
    /// Larger blocks are not kept.
    pub largest: usize,
    /// Each block is one allocation of its exact size, which the source aligns.
    pub exact: bool,
}

#[derive(Default)]
#[repr(align(128))]
struct Lane(Lock<Arena>);

pub struct Pool {
    arenas: [Lane; ARENAS + 1],
    limits: Limits,
    largest_small: usize,
    /// What a lane may hold unused however many are in use.
    least_share: usize,
    /// The arenas that have ever had a slab.
    used: AtomicU64,
    stranded: AtomicIsize,
}

/// What a block must be: `size` bytes that begin `offset` after a multiple of `alignment`.
#[derive(Debug, Clone, Copy)]
pub struct Request {
    pub size: usize,
    pub offset: usize,
    pub alignment: usize,
    pub host: usize,
}

#[inline(always)]
fn user_state(size: usize) -> impl Fn(usize) -> State + Copy {
    move |block_size| State::User { slack: (block_size - size) as u32 }
}

impl Pool {
    pub fn new(limits: Limits) -> Self {
        let limits = if limits.exact { Limits { spare: 0, largest: 0, ..limits } } else { limits };
        Self {
            arenas: std::array::from_fn(|_| Lane::default()),
            limits,
            largest_small: limits.largest.min(LARGEST_SMALL - 2 * SLAB_ALIGNMENT),
            least_share: limits.spare / 2 / ARENAS,
            used: AtomicU64::new(0),
            stranded: AtomicIsize::new(0),
        }
    }

    #[inline]
    pub fn allocator<'a, S: Source>(&'a self, lane: usize, source: &'a S) -> Allocator<'a, S> {
        let lane = lane % ARENAS;
        Allocator { pool: self, source, lane, held: Some((lane, self.arenas[lane].0.lock())) }
    }

    /// The size of the small block that a request needs, if it is one.
    #[inline(always)]
    fn small_size(&self, request: Request) -> Option<usize> {
        (request.size <= self.largest_small && request.alignment <= SLAB_ALIGNMENT)
            .then(|| (request.offset + request.size + request.alignment - 1) & !(request.alignment - 1))
    }

    /// Storage for one mapping, if the lane has a block for it. `request` is told how many blocks the lane has in use.
    #[inline(always)]
    pub fn try_allocate(&self, lane: usize, request: impl FnOnce(usize) -> Request) -> Option<(usize, Block)> {
        let lane = lane % ARENAS;
        let mut arena = self.arenas[lane].0.lock();
        let request = request(arena.live_blocks);
        let (address, slab) =
            arena.take_small(self.small_size(request)?, |_| State::Pieces { count: 1, stranded: 0 })?;
        Some((address + request.offset, Block(slab << ARENA_BITS | lane as u32)))
    }

    /// One of the lane's recent blocks.
    #[inline(always)]
    pub fn allocate_recent(&self, lane: usize, size: usize, alignment: usize) -> Option<usize> {
        self.arenas[lane % ARENAS].0.try_lock()?.allocate_recent(size, alignment)
    }

    #[inline(always)]
    pub fn free_recent(&self, lane: usize, address: usize) -> bool {
        self.arenas[lane % ARENAS].0.try_lock().is_some_and(|mut arena| arena.free_recent(address))
    }

    /// Whether the limits are wide enough for a few megabytes to be held unused outside the slabs' accounts.
    #[inline(always)]
    pub fn keeps_freely(&self) -> bool {
        self.least_share >= MOST_RECENT && self.limits.largest >= LARGEST_SMALL
    }

    pub fn may_pack(&self) -> bool {
        !self.limits.exact && self.stranded.load(Ordering::Relaxed) < MOST_STRANDED
    }

    fn arenas_in_use(&self) -> impl Iterator<Item = usize> + use<> {
        shards::members(self.used.load(Ordering::Relaxed))
    }

    pub fn describe(&self, address: usize) -> Option<UserBlock> {
        self.arenas_in_use().find_map(|arena| self.arenas[arena].0.lock().describe(address))
    }

    /// Gives back all that is unused.
    pub fn drain(&self, source: &impl Source) {
        self.arenas_in_use().for_each(|arena| self.arenas[arena].0.lock().trim(0, 0, source));
    }

    /// Keeps every other thread out, for `fork`.
    pub fn freeze(&self) -> Vec<Guard<'_, Arena>> {
        self.arenas.iter().map(|lane| lane.0.lock()).collect()
    }
}

/// A run of operations by one thread. It holds one arena's lock at a time.
pub struct Allocator<'a, S> {
    pool: &'a Pool,
    source: &'a S,
    lane: usize,
    held: Option<(usize, Guard<'a, Arena>)>,
}

impl<S: Source> Allocator<'_, S> {
    #[inline(always)]
    fn arena(&mut self, index: usize) -> &mut Arena {
        if self.held.as_ref().is_none_or(|held| held.0 != index) {
            self.switch(index);
        }
        &mut self.held.as_mut().expect("just taken").1
    }

    #[cold]
    fn switch(&mut self, index: usize) {
        self.held = None;
        self.held = Some((index, self.pool.arenas[index].0.lock()));
    }

    /// The small blocks of the lane that are in use.
    #[inline(always)]
    pub fn live_blocks(&mut self) -> usize {
        let lane = self.lane;
        self.arena(lane).live_blocks
    }

    /// Storage for `count` mappings, each of which is freed on its own. Gives the address that has the offset.
    #[inline(always)]
    pub fn allocate(&mut self, request: Request, count: u16) -> Result<(usize, Block)> {
        self.take(request, |_| State::Pieces { count, stranded: 0 })
    }

    #[inline(always)]
    pub fn allocate_user(&mut self, size: usize, alignment: usize) -> Result<usize> {
        Ok(self.take(Request { size, offset: 0, alignment, host: 0 }, user_state(size))?.0)
    }

    #[inline(always)]
    fn take(&mut self, request: Request, state: impl Fn(usize) -> State + Copy) -> Result<(usize, Block)> {
        let Some(size) = self.pool.small_size(request) else { return self.take_large(request, &state) };
        let lane = self.lane;
        loop {
            if let Some((address, slab)) = self.arena(lane).take_small(size, state) {
                return Ok((address + request.offset, Block(slab << ARENA_BITS | lane as u32)));
            }
            if self.refill(size).is_err() {
                // There may be room for the block, if not for a whole slab.
                return self.take_large(request, &state);
            }
        }
    }

    #[cold]
    fn refill(&mut self, size: usize) -> Result<()> {
        let (lane, source) = (self.lane, self.source);
        self.note_use(lane);
        self.arena(lane).add_small_slab(size, source).or_else(|_| self.after_relief(lane).add_small_slab(size, source))
    }

    #[inline(never)]
    fn take_large(&mut self, request: Request, state: &dyn Fn(usize) -> State) -> Result<(usize, Block)> {
        let Request { size, offset, alignment, host } =
            if self.pool.limits.exact { Request { offset: 0, alignment: 1, ..request } } else { request };
        // An absurd size stays absurd, and the source refuses it.
        let size = size.min(isize::MAX as usize / 2) + offset;
        let step = if size <= self.pool.limits.largest { LARGE_STEP } else { 1 };
        let single = Single { bytes: (size + alignment - 1).next_multiple_of(step), size, alignment, host };
        let source = self.source;
        self.note_use(LARGE);
        let (address, slab) = match self.arena(LARGE).take_single(single, state, source) {
            Ok(taken) => taken,
            Err(_) => {
                self.after_relief(LARGE).take_single(Single { bytes: size + alignment - 1, ..single }, state, source)?
            }
        };
        Ok((address + offset, Block(slab << ARENA_BITS | LARGE as u32)))
    }

    #[inline(always)]
    fn note_use(&self, arena: usize) {
        if self.pool.used.load(Ordering::Relaxed) & 1 << arena == 0 {
            self.pool.used.fetch_or(1 << arena, Ordering::Relaxed);
        }
    }

    #[cold]
    fn after_relief(&mut self, arena: usize) -> &mut Arena {
        self.held = None;
        self.source.free_unused();
        self.arena(arena)
    }

    #[inline(always)]
    pub fn free(&mut self, Storage { device, size, block }: Storage) {
        let arena = (block.0 & ((1 << ARENA_BITS) - 1)) as usize;
        let stranded = self.arena(arena).free_piece(block.0 >> ARENA_BITS, device, size);
        if stranded != 0 {
            self.pool.stranded.fetch_add(stranded, Ordering::Relaxed);
        }
        self.keep_within_limits(arena);
    }

    /// Frees the block if it is live and starts at `address`. Gives what was there, or `None` if it is not this pool's.
    #[inline(always)]
    pub fn free_user(&mut self, address: usize) -> Option<UserBlock> {
        let lane = self.lane;
        let may_keep = self.pool.keeps_freely();
        match self.arena(lane).free_user(address, may_keep) {
            None => self.free_user_elsewhere(address),
            found => {
                self.keep_within_limits(lane);
                found
            }
        }
    }

    #[inline(never)]
    fn free_user_elsewhere(&mut self, address: usize) -> Option<UserBlock> {
        let (found, arena) =
            self.pool.arenas_in_use().find_map(|arena| Some((self.arena(arena).free_user(address, false)?, arena)))?;
        self.keep_within_limits(arena);
        Some(found)
    }

    #[inline(always)]
    fn keep_within_limits(&mut self, index: usize) {
        if index == LARGE || self.arena(index).spare > self.pool.least_share {
            self.trim(index);
        }
    }

    #[inline(never)]
    fn trim(&mut self, index: usize) {
        let (Limits { spare, largest, .. }, source) = (self.pool.limits, self.source);
        let lanes = (self.pool.used.load(Ordering::Relaxed) & !(1 << LARGE)).count_ones().max(1) as usize;
        let arena = self.arena(index);
        if index == LARGE {
            let share = (spare / 2).min((2 * arena.peak).max(MODEST_SPARE));
            if arena.spare > share.min(largest) {
                arena.trim(share, largest, source);
            }
        } else if arena.spare > spare / 2 / lanes {
            // Down to half, so that the search for empty slabs is rare.
            arena.trim(spare / 4 / lanes, largest, source);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::error::Error;
    use std::{cell::RefCell, collections::BTreeMap};

    /// Hands out poorly aligned addresses, up to a capacity.
    struct Memory<'a> {
        pool: &'a Pool,
        capacity: usize,
        blocks: RefCell<BTreeMap<usize, usize>>,
    }

    impl Memory<'_> {
        fn in_use(&self) -> usize {
            self.blocks.borrow().values().sum()
        }
    }

    impl Source for Memory<'_> {
        fn allocate(&self, size: usize, _: usize) -> Result<usize> {
            if self.in_use() + size > self.capacity {
                return Err(Error::bad_argument("full"));
            }
            let address = self.blocks.borrow().last_key_value().map_or(1 << 32, |(at, size)| at + size) + 24;
            self.blocks.borrow_mut().insert(address, size);
            Ok(address)
        }

        fn free(&self, address: usize) {
            self.blocks.borrow_mut().remove(&address).unwrap();
        }

        fn free_unused(&self) {
            self.pool.drain(self);
        }
    }

    const LIMITS: Limits = Limits { spare: 8 << 20, largest: usize::MAX, exact: false };

    #[test]
    fn blocks_are_disjoint_aligned_and_all_given_back() {
        for limits in [LIMITS, Limits { largest: 0, ..LIMITS }] {
            let pool = Pool::new(limits);
            let memory = Memory { pool: &pool, capacity: usize::MAX / 2, blocks: RefCell::default() };
            let mut random = fastrand::Rng::with_seed(2);
            let mut live: BTreeMap<usize, (usize, Block)> = BTreeMap::new();
            for _ in 0..20_000 {
                let mut allocator = pool.allocator(random.usize(..3), &memory);
                if live.len() > random.usize(..300) {
                    let address = *live.keys().nth(random.usize(..live.len())).unwrap();
                    let (size, block) = live.remove(&address).unwrap();
                    allocator.free(Storage { device: address, size, block });
                    continue;
                }
                let (scale, alignment) = (random.usize(..21), 16 << random.usize(..11));
                let (size, offset) = (random.usize(1..=1 << scale), random.usize(..alignment));
                let (address, block) = allocator.allocate(Request { size, offset, alignment, host: 0 }, 1).unwrap();
                assert_eq!(address % alignment, offset);
                assert!(live.range(..address + size).next_back().is_none_or(|(at, other)| at + other.0 <= address));
                assert!(
                    memory
                        .blocks
                        .borrow()
                        .range(..=address)
                        .next_back()
                        .is_some_and(|(at, n)| address + size <= at + n)
                );
                live.insert(address, (size, block));
            }
            for (device, (size, block)) in live {
                pool.allocator(0, &memory).free(Storage { device, size, block });
            }
            assert!(memory.in_use() <= limits.spare.min(limits.largest), "{} bytes are spare", memory.in_use());
            pool.drain(&memory);
            assert_eq!(memory.in_use(), 0);
        }
    }

    #[test]
    fn recent_blocks_are_checked_like_the_rest_and_given_back() {
        let pool = Pool::new(Limits { spare: 512 << 20, ..LIMITS });
        let memory = Memory { pool: &pool, capacity: usize::MAX / 2, blocks: RefCell::default() };
        let mut random = fastrand::Rng::with_seed(3);
        let mut live = BTreeMap::new();
        for _ in 0..20_000 {
            let lane = random.usize(..2);
            let free = |address| {
                pool.free_recent(lane, address)
                    || matches!(pool.allocator(lane, &memory).free_user(address), Some(UserBlock::Live { .. }))
            };
            if live.len() > random.usize(..100) {
                let address = *live.keys().nth(random.usize(..live.len())).unwrap();
                let size = live.remove(&address).unwrap();
                assert_eq!(pool.describe(address + size - 1), Some(UserBlock::Live { start: address, size }));
                assert!(free(address) && !free(address));
            } else {
                let size = random.usize(1..100) << random.usize(..11);
                let recent = pool.allocate_recent(lane, size, 64);
                let address = recent.unwrap_or_else(|| pool.allocator(lane, &memory).allocate_user(size, 64).unwrap());
                assert!(live.range(..address + size).next_back().is_none_or(|(at, other)| at + other <= address));
                live.insert(address, size);
            }
        }
        live.into_keys().for_each(|address| _ = pool.allocator(0, &memory).free_user(address));
        for size in [0, 1 << 32, usize::MAX - 63, usize::MAX] {
            assert_eq!(pool.allocate_recent(0, size, 64), None, "{size}");
        }
        pool.drain(&memory);
        assert_eq!(memory.in_use(), 0);
    }

    #[test]
    fn spare_blocks_make_room_for_a_new_size() {
        let pool = Pool::new(LIMITS);
        let memory = Memory { pool: &pool, capacity: 5 << 20, blocks: RefCell::default() };
        let mut allocator = pool.allocator(0, &memory);
        for size in [3 << 20, 4 << 20, 100, 9 << 19] {
            let address = allocator.allocate_user(size, 64).unwrap();
            assert_eq!(allocator.free_user(address + 1), Some(UserBlock::Live { start: address, size }));
            assert_eq!(allocator.free_user(address), Some(UserBlock::Live { start: address, size }));
            assert_eq!(allocator.free_user(address).unwrap_or(UserBlock::Free), UserBlock::Free);
        }
        assert!(allocator.allocate_user(6 << 20, 64).is_err());
        assert!(allocator.allocate_user(usize::MAX, 64).is_err());
    }
}
