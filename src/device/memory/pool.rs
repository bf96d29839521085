//! A pool of one kind of a device's memory. Each thread has an arena for small blocks, and large blocks share one more.
//!
//! No arena is locked during a call to the driver.

use super::arena::{Arena, LARGEST_SLAB, LARGEST_SMALL, MAX_RECENT, SLAB_ALIGNMENT, State, UserBlock, slab_bytes};
use crate::{
    base::{Result, fork, shards},
    map::{Block, Storage},
};
use omptarget_support::lock::{Backoff, Guard, Lock};
use std::{
    ops::Range,
    sync::atomic::{AtomicIsize, AtomicU64, AtomicUsize, Ordering},
};

/// Threads beyond this many share arenas.
pub const ARENAS: usize = 32;
const LARGE: usize = ARENAS;
const ARENA_BITS: u32 = 6;
/// Large sizes are rounded up to this, so that a block can serve a slightly different size next time.
const LARGE_STEP: usize = 64 << 10;
/// Unused large blocks are kept up to twice the peak of those in use, or up to this if that is more.
const MIN_LARGE_SPARE: usize = 16 << 20;
/// An ended mapping wastes its part of a shared block. Past this many such bytes, mappings no longer share blocks.
const MAX_WASTED: isize = 32 << 20;

/// Where slabs come from.
pub trait Source {
    fn allocate(&self, size: usize, host: usize) -> Result<usize>;
    fn free(&self, address: usize);
    /// Frees whatever any pool holds unused.
    fn free_unused(&self);
}

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The most that is held unused: half for large blocks, and half shared among the arenas.
    pub spare: usize,
    /// Larger blocks are not kept.
    pub largest: usize,
    /// Each block is one allocation of its exact size, which the source aligns.
    pub exact: bool,
    /// The program's blocks may be reused without returning to their slabs.
    pub keeps_recent_blocks: bool,
}

/// An arena, and the staging buffer that it keeps at hand, or 0.
#[derive(Default)]
#[repr(align(128))]
struct Padded(Lock<Arena>, AtomicUsize);

pub struct Pool {
    arenas: [Padded; ARENAS + 1],
    limits: Limits,
    largest_small: usize,
    /// What an arena may hold unused however many are in use.
    min_share: usize,
    /// The arenas that have ever had a slab.
    used: AtomicU64,
    wasted: AtomicIsize,
    /// The threads that are freeing slabs.
    freeing: AtomicUsize,
}

/// What a block must be: `size` bytes that begin `offset` after a multiple of `alignment`.
#[derive(Debug, Clone, Copy)]
pub struct Request {
    pub size: usize,
    pub offset: usize,
    pub alignment: usize,
    pub host: usize,
}

#[inline]
fn arena_of(block: Block) -> usize {
    (block.0 & ((1 << ARENA_BITS) - 1)) as usize
}

#[inline]
fn user_state(size: usize) -> impl Fn(usize) -> State + Copy {
    move |block_size| State::User { slack: (block_size - size) as u32 }
}

impl Pool {
    pub fn new(limits: Limits) -> Self {
        let limits = if limits.exact { Limits { spare: 0, largest: 0, ..limits } } else { limits };
        Self {
            arenas: std::array::from_fn(|_| Padded::default()),
            limits,
            largest_small: limits.largest.min(LARGEST_SMALL - 2 * SLAB_ALIGNMENT),
            min_share: limits.spare / 2 / ARENAS,
            used: AtomicU64::new(0),
            wasted: AtomicIsize::new(0),
            freeing: AtomicUsize::new(0),
        }
    }

    #[inline]
    pub fn allocator<'a, S: Source>(&'a self, own: usize, source: &'a S) -> Allocator<'a, S> {
        let own = own % ARENAS;
        Allocator { pool: self, source, own, held: Some((own, self.arenas[own].0.lock())) }
    }

    /// The size of the small block that a request needs, if it is one.
    #[inline]
    fn small_size(&self, request: Request) -> Option<usize> {
        (request.size <= self.largest_small && request.alignment <= SLAB_ALIGNMENT)
            .then(|| (request.offset + request.size + request.alignment - 1) & !(request.alignment - 1))
    }

    /// Storage for one mapping, if the thread's arena has a block for it. `request` is told how many blocks that has in
    /// use.
    #[inline(always)]
    pub fn try_allocate(&self, own: usize, request: impl FnOnce(usize) -> Request) -> Option<(usize, Block)> {
        let own = own % ARENAS;
        let mut arena = self.arenas[own].0.lock();
        let request = request(arena.live_blocks);
        let (address, slab) = arena.take_small(self.small_size(request)?, |_| State::Pieces { count: 1, wasted: 0 })?;
        Some((address + request.offset, Block(slab << ARENA_BITS | own as u32)))
    }

    /// One of the arena's recent blocks.
    #[inline]
    pub fn allocate_recent(&self, own: usize, size: usize, alignment: usize) -> Option<usize> {
        self.arenas[own % ARENAS].0.try_lock()?.allocate_recent(size, alignment)
    }

    #[inline]
    pub fn free_recent(&self, own: usize, address: usize) -> bool {
        self.arenas[own % ARENAS].0.try_lock().is_some_and(|mut arena| arena.free_recent(address))
    }

    /// A staging buffer for a small construct. Each has the same size.
    #[inline]
    pub fn take_buffer(&self, own: usize, size: usize, alignment: usize, source: &impl Source) -> Result<usize> {
        match self.arenas[own % ARENAS].1.swap(0, Ordering::Acquire) {
            0 => self.allocator(own, source).allocate_user(size, alignment),
            kept => Ok(kept),
        }
    }

    #[inline]
    pub fn return_buffer(&self, own: usize, buffer: usize, source: &impl Source) {
        // It keeps its slab in use.
        let may_keep = self.would_keep(LARGEST_SLAB);
        let unwanted = if may_keep { self.arenas[own % ARENAS].1.swap(buffer, Ordering::AcqRel) } else { buffer };
        if unwanted != 0 {
            self.allocator(own, source).free_user(unwanted);
        }
    }

    /// The limits must leave room for caches, whose few megabytes count as in use.
    #[inline]
    pub fn allows_caching(&self) -> bool {
        self.min_share >= MAX_RECENT && self.limits.largest >= LARGEST_SMALL
    }

    /// Whether a freed block of this size is a small part of what may be held unused.
    pub fn would_keep(&self, size: usize) -> bool {
        size <= self.limits.largest.min(self.min_share)
    }

    pub fn may_pack(&self) -> bool {
        !self.limits.exact && self.wasted.load(Ordering::Relaxed) < MAX_WASTED
    }

    fn arenas_in_use(&self) -> impl Iterator<Item = usize> + use<> {
        shards::members(self.used.load(Ordering::Relaxed))
    }

    pub fn describe(&self, address: usize) -> Option<UserBlock> {
        self.arenas_in_use().find_map(|arena| self.arenas[arena].0.lock().describe(address))
    }

    /// The block that holds a mapping's storage, and how many mappings it holds.
    #[inline]
    pub fn block_around(&self, Storage { device, block, .. }: Storage) -> (Range<usize>, usize) {
        self.arenas[arena_of(block)].0.lock().block_around(block.0 >> ARENA_BITS, device)
    }

    /// Frees all that is unused, and waits for what other threads are freeing.
    pub fn drain(&self, source: &impl Source) {
        (0..ARENAS).for_each(|arena| self.return_buffer(arena, 0, source));
        self.arenas_in_use().for_each(|arena| self.trim(arena, 0, 0, source));
        let mut backoff = Backoff::default();
        while self.freeing.load(Ordering::Acquire) != 0 {
            backoff.pause();
        }
    }

    #[cold]
    fn trim(&self, arena: usize, keep: usize, largest: usize, source: &impl Source) {
        fork::postponed(|| {
            self.freeing.fetch_add(1, Ordering::Relaxed);
            let slabs = self.arenas[arena].0.lock().trim(keep, largest);
            slabs.into_iter().for_each(|slab| source.free(slab));
            self.freeing.fetch_sub(1, Ordering::Release);
        })
    }

    pub fn leak_mapped_blocks(&self) {
        self.arenas_in_use().for_each(|arena| self.arenas[arena].0.lock().leak_mapped_blocks());
    }

    /// Keeps every other thread out, for `fork`.
    pub fn freeze(&self) -> Vec<Guard<'_, Arena>> {
        self.arenas.iter().map(|own| own.0.lock()).collect()
    }
}

/// A run of operations by one thread. It holds one arena's lock at a time.
pub struct Allocator<'a, S> {
    pool: &'a Pool,
    source: &'a S,
    own: usize,
    held: Option<(usize, Guard<'a, Arena>)>,
}

impl<S: Source> Allocator<'_, S> {
    #[inline]
    fn lock(&mut self, index: usize) -> &mut Arena {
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

    /// The small blocks of the thread's arena that are in use.
    #[inline]
    pub fn live_blocks(&mut self) -> usize {
        self.lock(self.own).live_blocks
    }

    /// Storage for `count` mappings, each of which is freed on its own. Returns the address that has the offset.
    #[inline]
    pub fn allocate(&mut self, request: Request, count: u16) -> Result<(usize, Block)> {
        self.take(request, |_| State::Pieces { count, wasted: 0 })
    }

    #[inline]
    pub fn allocate_user(&mut self, size: usize, alignment: usize) -> Result<usize> {
        Ok(self.take(Request { size, offset: 0, alignment, host: 0 }, user_state(size))?.0)
    }

    #[inline]
    fn take(&mut self, request: Request, state: impl Fn(usize) -> State + Copy) -> Result<(usize, Block)> {
        let Some(size) = self.pool.small_size(request) else { return self.take_large(request, &state) };
        let own = self.own;
        loop {
            if let Some((address, slab)) = self.lock(own).take_small(size, state) {
                return Ok((address + request.offset, Block(slab << ARENA_BITS | own as u32)));
            }
            if self.refill(size).is_err() {
                // There may be room for the block, if not for a whole slab.
                return self.take_large(request, &state);
            }
        }
    }

    /// Asks the source for `sizes[0]` bytes. If that fails, it frees what is unused and asks for `sizes[1]`.
    fn new_slab(&mut self, arena: usize, sizes: [usize; 2], host: usize) -> Result<(usize, usize)> {
        self.held = None;
        self.pool.used.fetch_or(1 << arena, Ordering::Relaxed);
        let ask = |bytes| self.source.allocate(bytes, host).map(|raw| (raw, bytes));
        ask(sizes[0]).or_else(|_| {
            self.source.free_unused();
            ask(sizes[1])
        })
    }

    #[cold]
    fn refill(&mut self, size: usize) -> Result<()> {
        let (raw, _) = self.new_slab(self.own, [slab_bytes(size); 2], 0)?;
        self.lock(self.own).add_small_slab(size, raw);
        Ok(())
    }

    #[inline(never)]
    fn take_large(&mut self, request: Request, state: &dyn Fn(usize) -> State) -> Result<(usize, Block)> {
        let Request { size, offset, alignment, host } =
            if self.pool.limits.exact { Request { offset: 0, alignment: 1, ..request } } else { request };
        // This keeps the sums from overflowing, and the source still refuses the size.
        let size = size.min(isize::MAX as usize / 2) + offset;
        let needed = size + alignment - 1;
        let rounded = needed.next_multiple_of(if size <= self.pool.limits.largest { LARGE_STEP } else { 1 });
        let slab = match self.lock(LARGE).reuse_large_slab(rounded) {
            Some(slab) => slab,
            None => {
                let (raw, bytes) = self.new_slab(LARGE, [rounded, needed], host)?;
                self.lock(LARGE).add_large_slab(raw, bytes)
            }
        };
        let address = self.lock(LARGE).take_large(slab, size, alignment, state(size));
        Ok((address + offset, Block(slab << ARENA_BITS | LARGE as u32)))
    }

    #[inline(always)]
    pub fn free(&mut self, Storage { device, size, block }: Storage) {
        let arena = arena_of(block);
        let wasted = self.lock(arena).free_piece(block.0 >> ARENA_BITS, device, size);
        if wasted != 0 {
            self.pool.wasted.fetch_add(wasted, Ordering::Relaxed);
        }
        self.keep_within_limits(arena);
    }

    /// Frees the block if it is live and starts at `address`. Returns what was there, or `None` if it is not this
    /// pool's.
    #[inline]
    pub fn free_user(&mut self, address: usize) -> Option<UserBlock> {
        let (own, may_keep) = (self.own, self.pool.limits.keeps_recent_blocks && self.pool.allows_caching());
        let mut arenas = [own].into_iter().chain(self.pool.arenas_in_use());
        let (found, arena) =
            arenas.find_map(|it| Some((self.lock(it).free_user(address, may_keep && it == own)?, it)))?;
        self.keep_within_limits(arena);
        Some(found)
    }

    #[inline]
    fn keep_within_limits(&mut self, index: usize) {
        if index == LARGE || self.lock(index).spare > self.pool.min_share {
            self.trim(index);
        }
    }

    #[inline(never)]
    fn trim(&mut self, index: usize) {
        let Limits { spare, largest, .. } = self.pool.limits;
        let arenas = (self.pool.used.load(Ordering::Relaxed) & !(1 << LARGE)).count_ones().max(1) as usize;
        let arena = self.lock(index);
        let large_share = (spare / 2).min((2 * arena.peak).max(MIN_LARGE_SPARE));
        // A thread's arena goes down to half its share, so that the search for empty slabs is rare.
        let (limit, keep) = if index == LARGE {
            (large_share.min(largest), large_share)
        } else {
            (spare / 2 / arenas, spare / 4 / arenas)
        };
        if arena.spare > limit {
            self.held = None;
            self.pool.trim(index, keep, largest, self.source);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Error;
    use std::{cell::RefCell, collections::BTreeMap};

    /// Hands out poorly aligned addresses, up to a capacity.
    struct Memory<'a> {
        pool: &'a Pool,
        capacity: usize,
        blocks: RefCell<BTreeMap<usize, usize>>,
    }

    impl Memory<'_> {
        fn check_unlocked(&self) {
            assert!(self.pool.arenas.iter().all(|arena| !arena.0.is_locked()));
        }

        fn in_use(&self) -> usize {
            self.blocks.borrow().values().sum()
        }
    }

    impl Source for Memory<'_> {
        fn allocate(&self, size: usize, _: usize) -> Result<usize> {
            self.check_unlocked();
            if self.in_use() + size > self.capacity {
                return Err(Error::bad_argument("full"));
            }
            let address = self.blocks.borrow().last_key_value().map_or(1 << 32, |(at, size)| at + size) + 24;
            self.blocks.borrow_mut().insert(address, size);
            Ok(address)
        }

        fn free(&self, address: usize) {
            self.check_unlocked();
            self.blocks.borrow_mut().remove(&address).unwrap();
        }

        fn free_unused(&self) {
            self.pool.drain(self);
        }
    }

    const LIMITS: Limits = Limits { spare: 8 << 20, largest: usize::MAX, exact: false, keeps_recent_blocks: true };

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
            let own = random.usize(..2);
            let free = |address| {
                pool.free_recent(own, address)
                    || matches!(pool.allocator(own, &memory).free_user(address), Some(UserBlock::Live { .. }))
            };
            if live.len() > random.usize(..100) {
                let address = *live.keys().nth(random.usize(..live.len())).unwrap();
                let size = live.remove(&address).unwrap();
                assert_eq!(pool.describe(address + size - 1), Some(UserBlock::Live { start: address, size }));
                assert!(free(address) && !free(address));
            } else {
                let size = random.usize(1..100) << random.usize(..11);
                let recent = pool.allocate_recent(own, size, 64);
                let address = recent.unwrap_or_else(|| pool.allocator(own, &memory).allocate_user(size, 64).unwrap());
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
