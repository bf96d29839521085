//! The program's record of a device's blocks, which lets it copy to them and reuse them without waiting for a reply.

use crate::{
    Limits, TokenBucket,
    pages::{self, page_size, pages_of},
    violations,
};
use rustc_hash::FxHashMap;
use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    time::Duration,
};

/// Giving a page back and getting a fresh one takes up to 25 microseconds, which is a twentieth of this.
const PAGE_INTERVAL: Duration = Duration::from_micros(500);
/// A short run gives all of its blocks back, so that they fault from then on.
const FIRST_PAGES: usize = 1000;
const MAX_RETIRED_BLOCK_BYTES: usize = 4 << 20;
const MAX_RETIRED_BYTES: usize = 64 << 20;
/// This many retired blocks of a size stay unused, so that a traced launch can still find a use of them.
const QUARANTINE: usize = 2;

#[derive(Clone)]
struct Live {
    size: usize,
    is_exposed: bool,
}

#[derive(Clone)]
pub struct Blocks {
    /// By address. It has only the blocks in the arena.
    live: BTreeMap<usize, Live>,
    /// The first pages of blocks that have been freed but kept, by the blocks' lengths in whole pages.
    retired: FxHashMap<usize, VecDeque<usize>>,
    retired_bytes: usize,
    fresh_pages: TokenBucket,
}

pub enum Disposal {
    Retire,
    /// With the pages that the program has been given access to, if any.
    Free(Option<Range<usize>>),
}

fn extent(address: usize, size: usize) -> Range<usize> {
    pages_of(&(address..address + size.max(1)))
}

impl Blocks {
    pub fn new() -> Self {
        let fresh_pages = TokenBucket::new(FIRST_PAGES, PAGE_INTERVAL);
        Self { live: BTreeMap::new(), retired: FxHashMap::default(), retired_bytes: 0, fresh_pages }
    }

    pub fn add(&mut self, address: usize, size: usize) {
        self.live.insert(address, Live { size, is_exposed: false });
    }

    /// The address that a new block gets in the pages of a retired one.
    pub fn reuse(&mut self, size: usize, host: usize) -> Option<usize> {
        if size > MAX_RETIRED_BLOCK_BYTES {
            return None;
        }
        let (offset, alignment) = pages::placement(size, host);
        let length = extent(offset, size).len();
        let retired = self.retired.get_mut(&length).filter(|retired| retired.len() > QUARANTINE)?;
        let oldest = retired.iter().take(retired.len() - QUARANTINE).position(|start| start % alignment == 0)?;
        let address = retired.remove(oldest)? + offset;
        self.retired_bytes -= length;
        self.add(address, size);
        Some(address)
    }

    pub fn remove(&mut self, address: usize) -> Disposal {
        let Some(Live { size, is_exposed }) = self.live.remove(&address) else { return Disposal::Free(None) };
        let pages = extent(address, size);
        let has_room = size <= MAX_RETIRED_BLOCK_BYTES && self.retired_bytes + pages.len() <= MAX_RETIRED_BYTES;
        if is_exposed || !has_room || self.fresh_pages.take(pages.len().div_ceil(4 * page_size())) {
            return Disposal::Free(is_exposed.then_some(pages));
        }
        violations::note_limits(Limits::REUSED_BLOCKS);
        self.retired_bytes += pages.len();
        self.retired.entry(pages.len()).or_default().push_back(pages.start);
        Disposal::Retire
    }

    pub fn holds(&self, start: usize, size: usize) -> bool {
        let block = self.live.range(..=start).next_back();
        block.is_some_and(|(address, live)| start.saturating_add(size) <= address + live.size)
    }

    /// The pages of the block that an address is in or just after, and whether the program has access to them.
    pub fn pages_at(&mut self, address: usize) -> Option<(Range<usize>, &mut bool)> {
        let (&start, live) = self.live.range_mut(..=address).next_back()?;
        (address <= start + live.size).then(|| (extent(start, live.size), &mut live.is_exposed))
    }
}
