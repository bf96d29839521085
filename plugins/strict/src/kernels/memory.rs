//! The device's memory: where blocks lie, and which of them are checked after a launch.

use crate::block::{Block, MAX_POISONED_BYTES};
use omptarget_sdk::support::{
    lock::Lock,
    objects::{self, Object},
};
use omptarget_strict::{
    Limits, Violation, channel,
    pages::{self, ALIGNMENT, map_over},
};
use std::{
    collections::BTreeMap,
    io,
    ops::Range,
    os::{fd::AsRawFd, unix::fs::FileExt},
    slice,
};

/// A guarded block takes two of the 65530 mappings that Linux gives a process.
const MAX_GUARDED_BLOCKS: usize = 8000;
/// The guard on each side is this plus the block's size, so that a bad index seldom reaches the next block.
const MIN_GUARD_BYTES: usize = 128 << 10;
const UNGUARDED_CANARY_BYTES: usize = 64;
/// With more blocks than this, a traced launch checks the canaries of only those that its arguments point into. The
/// others are checked when they are freed, or at the end.
const MAX_CHECKED_BLOCKS: usize = 64;
/// Any other launch checks this much of each canary of its arguments.
const NEAR_CANARY_BYTES: usize = 64;
const MAX_LATE_VIOLATIONS: usize = 256;

pub static MEMORY: Lock<Memory> = Lock::new(Memory {
    arena: 0..0,
    next: 0,
    guarded_count: 0,
    blocks: BTreeMap::new(),
    shared: BTreeMap::new(),
    late_violations: Vec::new(),
    limits: Limits::empty(),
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
    /// Overruns that no launch has reported, for the next reply.
    pub late_violations: Vec<Violation>,
    pub limits: Limits,
}

impl Memory {
    pub fn allocate(&mut self, size: usize, host: usize) -> Result<usize, String> {
        if size > self.arena.len() / 4 {
            return Err("it is more than the strict device has".into());
        }
        let is_guarded = self.guarded_count < MAX_GUARDED_BLOCKS;
        let (start, extent) = if is_guarded { self.take_pages(size, host)? } else { take_heap(size, host)? };
        match is_guarded {
            true => self.guarded_count += 1,
            false => self.limits |= Limits::UNGUARDED_BLOCKS,
        }
        if size > MAX_POISONED_BYTES {
            self.limits |= Limits::UNPOISONED_BLOCKS;
        }
        // SAFETY: the extent is new and writable, and has room for the data.
        self.blocks.insert(extent.start, unsafe { Block::new(start..start + size, extent, is_guarded) });
        Ok(start)
    }

    fn take_pages(&mut self, size: usize, host: usize) -> Result<(usize, Range<usize>), String> {
        let (page, (offset, alignment)) = (pages::page_size(), pages::placement(size, host));
        let length = (offset + size.max(1)).next_multiple_of(page);
        let guard = (MIN_GUARD_BYTES + size).next_multiple_of(page);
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
        let file = channel::open(path)?;
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_FIXED_NOREPLACE);
        // SAFETY: MAP_FIXED_NOREPLACE fails if the range is in use.
        if unsafe { libc::mmap(address as _, size, access, flags, file.as_raw_fd(), 0) } == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        self.shared.insert(address, size);
        Ok(())
    }

    /// Moves a block's pages into a file that the program maps too.
    pub fn expose(&mut self, path: &str, pages: Range<usize>) -> io::Result<()> {
        self.block_at(pages.start).filter(|block| block.extent == pages).ok_or(io::ErrorKind::NotFound)?;
        let file = channel::open(path)?;
        // SAFETY: the pages are a block's. A kernel that writes them meanwhile faults, waits for the lock on `self`, and
        // tries again.
        unsafe {
            libc::mprotect(pages.start as _, pages.len(), libc::PROT_READ);
            let copied = file.write_all_at(slice::from_raw_parts(pages.start as *const u8, pages.len()), 0);
            let moved = copied.and_then(|()| pages::map_file_over(&pages, &file));
            libc::mprotect(pages.start as _, pages.len(), libc::PROT_READ | libc::PROT_WRITE);
            moved
        }
    }

    pub fn retire(&mut self, address: usize) {
        if let Some(block) = self.block_at(address) {
            block.is_retired = true;
            let overruns = block.check_canaries(usize::MAX);
            self.note_late(overruns);
        }
    }

    pub fn reuse(&mut self, data: Range<usize>) {
        if let Some(block) = self.block_at(data.start).filter(|block| block.is_retired && data.end <= block.extent.end)
        {
            // SAFETY: the extent holds the data, and passes from the retired block to the new one.
            *block = unsafe { Block::new(data, block.extent.clone(), true) };
        }
    }

    pub fn free(&mut self, address: usize) -> Result<(), String> {
        if let Some(size) = self.shared.remove(&address) {
            // SAFETY: `share` mapped it.
            unsafe { libc::munmap(address as _, size) };
            return Ok(());
        }
        let block = self.block_at(address).filter(|block| block.data.start == address);
        let block = block.ok_or("it is not a live block")?;
        let (key, is_guarded, overruns) = (block.extent.start, block.is_guarded, block.check_canaries(usize::MAX));
        self.note_late(overruns);
        self.blocks.remove(&key);
        if is_guarded {
            self.release_pages(key).map_err(|error| error.to_string())?;
        } else {
            // SAFETY: `take_heap` allocated it.
            unsafe { libc::free(key as _) };
        }
        Ok(())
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

    pub fn check_canaries_after_launch(&mut self, arguments: &[u64], is_traced: bool, violations: &mut Vec<Violation>) {
        let mut check = |block: &mut Block| {
            let depth = if is_traced { usize::MAX } else { NEAR_CANARY_BYTES };
            for overrun in block.check_canaries(depth).filter(|_| !block.is_retired) {
                if !violations.iter().any(|known| known.kind == overrun.kind && known.is_write) {
                    violations.push(overrun);
                }
            }
        };
        if is_traced && self.blocks.len() <= MAX_CHECKED_BLOCKS {
            self.blocks.values_mut().for_each(check);
        } else {
            arguments.iter().for_each(|&word| self.block_at(word as usize).into_iter().for_each(&mut check));
        }
    }

    pub fn check_all_canaries(&mut self) {
        let live = self.blocks.values_mut().filter(|block| !block.is_retired);
        let overruns: Vec<_> = live.flat_map(|block| block.check_canaries(usize::MAX)).collect();
        self.note_late(overruns.into_iter());
    }

    fn note_late(&mut self, overruns: impl Iterator<Item = Violation>) {
        self.late_violations.extend(overruns.take(MAX_LATE_VIOLATIONS - self.late_violations.len()));
    }
}

/// Whether the bytes are all the device's. Those in no block may be an image's variables, or from `malloc`.
pub fn begin_copy(bytes: &Range<usize>, is_write: bool) -> bool {
    let mut memory = MEMORY.lock();
    let is_in_arena = memory.arena.contains(&bytes.start);
    match memory.block_at(bytes.start) {
        Some(block) if !block.is_retired && block.data.start <= bytes.start && bytes.end <= block.data.end => {
            if is_write {
                block.note_written(bytes);
            }
            true
        }
        None if !is_in_arena => {
            drop(memory);
            is_accessible(bytes, is_write)
        }
        _ => false,
    }
}

/// Whether this process has memory at each of the addresses, and may write it if that is needed.
fn is_accessible(bytes: &Range<usize>, is_write: bool) -> bool {
    let is_in_object = |object: &Object<'_>| {
        let mut segments = object.segments(if is_write { libc::PF_W } else { libc::PF_R });
        segments.any(|segment| segment.start <= bytes.start && bytes.end <= segment.end)
            && (!is_write || object.is_writable(bytes.start))
    };
    let can_read = |address: usize| {
        let mut byte = 0_u8;
        let local = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
        // SAFETY: the destination is `byte`, and the system checks the source.
        unsafe {
            libc::process_vm_readv(libc::getpid(), &local, 1, &libc::iovec { iov_base: address as _, ..local }, 1, 0)
                == 1
        }
    };
    objects::at(bytes.start, is_in_object).unwrap_or_else(|| {
        bytes.is_empty() || bytes.clone().step_by(pages::page_size()).chain([bytes.end - 1]).all(can_read)
    })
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
