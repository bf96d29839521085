//! The device's memory: where blocks lie, and which of them are watched and checked at a launch.

use crate::{
    block::{Block, Watch},
    variables::Variables,
};
use omptarget_sdk::support::lock::Lock;
use omptarget_strict::{
    TokenBucket, Violation,
    pages::{self, map_over},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io, mem,
    ops::Range,
    os::fd::AsRawFd,
    sync::LazyLock,
    time::Duration,
};

/// A guarded block takes up to six of the 65530 mappings that Linux gives a process.
const MAX_GUARDED_BLOCKS: usize = 8000;
/// The guard on each side is this plus the block's size, so that a bad index seldom reaches the next block.
const MIN_GUARD_BYTES: usize = 128 << 10;
/// The alignment of a block that mirrors no host data, as on GPUs. Unguarded blocks keep the host's alignment up to
/// this.
const ALIGNMENT: usize = 256;
const MAX_ALIGNMENT: usize = 2 << 20;
const UNGUARDED_CANARY_BYTES: usize = 64;
/// With more exposed blocks than this, a launch checks the canaries of only those that its arguments point into. The
/// others are checked when they are freed, or at the end.
const MAX_CHECKED_BLOCKS: usize = 64;
/// Following one access takes about ten microseconds, so later launches spend a tenth of the time on it.
const STEP_INTERVAL: Duration = Duration::from_micros(100);
/// How many accesses may be followed in a kernel's first launch.
const FIRST_LAUNCH_STEPS: usize = 10_000;
/// A later launch is watched only when there are enough tokens for a whole watch.
const LATER_LAUNCH_STEPS: usize = 2500;
const MAX_VIOLATIONS: usize = 64;

pub static MEMORY: LazyLock<Lock<Memory>> = LazyLock::new(|| {
    Lock::new(Memory {
        arena: 0..0,
        next: 0,
        guarded_count: 0,
        blocks: BTreeMap::new(),
        shared: BTreeMap::new(),
        exposed: BTreeSet::new(),
        variables: Variables::default(),
        steps: TokenBucket::new(FIRST_LAUNCH_STEPS, STEP_INTERVAL),
        violations: Vec::with_capacity(MAX_VIOLATIONS),
    })
});

pub struct Memory {
    pub arena: Range<usize>,
    /// Where the search for free addresses goes on.
    next: usize,
    guarded_count: usize,
    /// By the start of their extents.
    blocks: BTreeMap<usize, Block>,
    /// The sizes of the blocks that are also mapped in the program, by address.
    shared: BTreeMap<usize, usize>,
    /// The guarded blocks that have been accessible since they were last watched.
    exposed: BTreeSet<usize>,
    pub variables: Variables,
    pub steps: TokenBucket,
    /// For the next launch that ends. Its capacity is reserved up front, as signal handlers add to it.
    pub violations: Vec<Violation>,
}

impl Memory {
    pub fn allocate(&mut self, size: usize, host: usize) -> Result<usize, String> {
        if size > self.arena.len() / 4 {
            return Err("it is more than the strict device has".into());
        }
        let is_guarded = self.guarded_count < MAX_GUARDED_BLOCKS;
        let (start, extent) = if is_guarded { self.take_pages(size, host)? } else { take_heap(size, host)? };
        if is_guarded {
            self.guarded_count += 1;
            self.exposed.insert(extent.start);
        }
        // SAFETY: the extent is new and writable, and has room for the data.
        self.blocks.insert(extent.start, unsafe { Block::new(start..start + size, extent, is_guarded) });
        Ok(start)
    }

    fn take_pages(&mut self, size: usize, host: usize) -> Result<(usize, Range<usize>), String> {
        let page = pages::page_size();
        let offset = if host == 0 { size.next_multiple_of(ALIGNMENT).wrapping_neg() % page } else { host % page };
        let length = (offset + size.max(1)).next_multiple_of(page);
        let guard = (MIN_GUARD_BYTES + size).next_multiple_of(page);
        let alignment = if host == 0 { page } else { (1 << host.trailing_zeros()).clamp(page, MAX_ALIGNMENT) };
        let needed = length + 2 * guard + alignment;
        let room = (self.find_room(self.next.max(self.arena.start), needed))
            .or_else(|| self.find_room(self.arena.start, needed))
            .ok_or("the strict device has no addresses left")?;
        let start = (room + guard).next_multiple_of(alignment);
        let extent = start..start + length;
        // Without MAP_NORESERVE, the system refuses what it could never provide.
        // SAFETY: the room that was found is in the arena, and in no block.
        unsafe { map_over(&extent, libc::PROT_READ | libc::PROT_WRITE, 0) }.map_err(|error| error.to_string())?;
        self.next = extent.end + guard;
        Ok((extent.start + offset, extent))
    }

    fn find_room(&self, mut start: usize, length: usize) -> Option<usize> {
        let before = self.blocks.range(self.arena.start..start).next_back();
        for (_, block) in before.into_iter().chain(self.blocks.range(start..self.arena.end)) {
            if block.extent.start >= start + length {
                break;
            }
            start = start.max(block.extent.end);
        }
        (start + length <= self.arena.end).then_some(start)
    }

    pub fn share(&mut self, path: &str, address: usize, size: usize) -> io::Result<()> {
        let file = File::options().read(true).write(true).open(path)?;
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_FIXED_NOREPLACE);
        // SAFETY: MAP_FIXED_NOREPLACE fails if the range is in use.
        if unsafe { libc::mmap(address as _, size, access, flags, file.as_raw_fd(), 0) } == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        self.shared.insert(address, size);
        Ok(())
    }

    /// Gives the block's overruns that no launch has reported.
    pub fn free(&mut self, address: usize) -> Result<Vec<Violation>, String> {
        if let Some(size) = self.shared.remove(&address) {
            // SAFETY: `share` mapped it.
            unsafe { libc::munmap(address as _, size) };
            return Ok(Vec::new());
        }
        let block = self.block_at(address).filter(|block| block.data.start == address);
        let block = block.ok_or("it is not a live block")?;
        let (key, is_guarded, overruns) = (block.extent.start, block.is_guarded, block.check_canaries().collect());
        self.exposed.remove(&key);
        self.blocks.remove(&key);
        if is_guarded {
            self.release_pages(key).map_err(|error| error.to_string())?;
        } else {
            // SAFETY: `take_heap` allocated it.
            unsafe { libc::free(key as _) };
        }
        Ok(overruns)
    }

    /// Clears the whole gap between a freed block's neighbours, which also frees the page tables there.
    fn release_pages(&mut self, key: usize) -> io::Result<()> {
        self.guarded_count -= 1;
        let start =
            self.blocks.range(self.arena.start..key).next_back().map_or(self.arena.start, |(_, b)| b.extent.end);
        let end = self.blocks.range(key..self.arena.end).next().map_or(self.arena.end, |(&next, _)| next);
        // SAFETY: the gap is in the arena, and in no block.
        unsafe { map_over(&(start..end), libc::PROT_NONE, libc::MAP_NORESERVE) }
    }

    /// The block whose extent holds the address.
    pub fn block_at(&mut self, address: usize) -> Option<&mut Block> {
        self.blocks.range_mut(..=address).next_back().map(|(_, block)| block).filter(|b| address < b.extent.end)
    }

    /// Like `block_at`, for a block that is about to become accessible.
    pub fn exposed_block_at(&mut self, address: usize) -> Option<&mut Block> {
        let block = self.block_at(address)?;
        if block.is_guarded {
            let key = block.extent.start;
            self.exposed.insert(key);
        }
        self.block_at(address)
    }

    /// Readies bytes for a copy, until `unpin`. Those in no block may be an image's variables, or from `malloc`.
    /// Gives false for bytes that are plainly not the device's.
    pub fn pin(&mut self, bytes: &Range<usize>, is_write: bool) -> bool {
        let is_in_arena = self.arena.contains(&bytes.start);
        match self.exposed_block_at(bytes.start) {
            Some(block) if block.data.start <= bytes.start && bytes.end <= block.data.end => {
                block.expose(bytes);
                block.pins += 1;
                if is_write {
                    block.note_written(bytes);
                }
                true
            }
            None if !is_in_arena => {
                self.variables.end();
                self.variables.pins += 1;
                true
            }
            _ => false,
        }
    }

    pub fn unpin(&mut self, bytes: &Range<usize>) {
        let pins = match self.block_at(bytes.start) {
            Some(block) => &mut block.pins,
            None => &mut self.variables.pins,
        };
        *pins = pins.saturating_sub(1);
    }

    pub fn watch_at(&mut self, address: usize) -> Option<&mut Watch> {
        let block = self.blocks.range_mut(..=address).next_back().map(|(_, block)| block);
        let mut watches = block.into_iter().flat_map(|block| &mut block.watches).chain(&mut self.variables.watches);
        watches.find(|watch| watch.pages.contains(&address))
    }

    pub fn before_launch(&mut self, is_first: bool, stale: Vec<Range<usize>>) {
        if is_first {
            self.steps.fill();
        } else if self.steps.tokens() < LATER_LAUNCH_STEPS {
            return;
        }
        self.variables.watch(stale);
        for key in mem::take(&mut self.exposed) {
            match self.blocks.get_mut(&key) {
                Some(block) if block.pins == 0 => {
                    let watches = block.watch();
                    // Setting a watch costs about as much as a step.
                    self.steps.take_up_to(if is_first { 0 } else { watches });
                }
                _ => _ = self.exposed.insert(key),
            }
        }
    }

    pub fn after_launch(&mut self, arguments: &[u64]) {
        self.variables.end();
        let few = self.exposed.len() <= MAX_CHECKED_BLOCKS;
        let mut keys: Vec<usize> = if few { self.exposed.iter().copied().collect() } else { Vec::new() };
        if !few || self.blocks.len() > self.guarded_count {
            keys.extend(arguments.iter().filter_map(|&word| Some(self.exposed_block_at(word as usize)?.extent.start)));
        }
        for key in keys {
            let overruns = self.blocks.get_mut(&key).map(Block::check_canaries);
            overruns.into_iter().flatten().for_each(|overrun| self.note(overrun));
        }
    }

    /// Gives the overruns of all blocks that no launch has reported.
    pub fn check_all_canaries(&mut self) -> Vec<Violation> {
        self.blocks.values_mut().flat_map(Block::check_canaries).collect()
    }

    /// Keeps the first of each kind.
    pub fn note(&mut self, violation: Violation) {
        let is_known = self.violations.iter().any(|s| s.kind == violation.kind && s.is_write == violation.is_write);
        if !is_known && self.violations.len() < MAX_VIOLATIONS {
            self.violations.push(violation);
        }
    }
}

fn take_heap(size: usize, host: usize) -> Result<(usize, Range<usize>), String> {
    let length = size + ALIGNMENT + 2 * UNGUARDED_CANARY_BYTES;
    // SAFETY: any size may be asked for.
    let extent = unsafe { libc::malloc(length) } as usize;
    if extent == 0 {
        return Err(io::Error::last_os_error().to_string());
    }
    let earliest = extent + UNGUARDED_CANARY_BYTES;
    Ok((earliest + host.wrapping_sub(earliest) % ALIGNMENT, extent..extent + length))
}
