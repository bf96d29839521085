//! Which host copies are worth watching, and whether an access to one reads what a kernel has since changed.
//!
//! What is called for an access runs in a signal handler, perhaps inside `malloc`, so it does not allocate.

#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]

use super::{Key, Tracked, Tracker};
use crate::region::{Region, Source};
use omptarget_listener::CallSite;
use omptarget_strict::{
    POISON,
    pages::{page_at, page_size},
};
use rustc_hash::FxHashMap;
use std::{collections::BTreeMap, mem, ops::Range, slice, time::Duration};

/// A mapping up to this size shares its pages with other data, so it is watched only once it is known to have changed.
const MAX_COMPARED_BYTES: usize = 64 << 10;
const COMPARISON: Duration = Duration::from_micros(2);
const COMPARISON_PER_KIB: Duration = Duration::from_nanos(300);
/// Of a long read, such as that of a system call.
const MAX_JUDGED_BYTES: usize = 1 << 20;
const PIECE_BYTES: usize = 16 << 10;
/// When the host sweeps over a mapping, each fault gives up twice as many pages as the last, up to this size.
const MAX_SWEEP_BYTES: usize = 1 << 20;
const FIRST_LAUNCHES: u8 = 2;
/// `free` reads this much of a block.
const ALLOCATOR_BYTES: usize = 16;
/// How many devices' mappings of one address are considered.
const MAX_OVERLAPPING: usize = 4;

#[derive(Default)]
pub struct HostWatches {
    /// The regions that have been watched and are still live, by their host addresses.
    by_host: BTreeMap<(usize, i32), Key>,
    candidates: Vec<Key>,
    launches: FxHashMap<CallSite, u8>,
    first_launches: u32,
}

/// A region's part in the watch.
#[derive(Default)]
pub struct HostWatch {
    is_candidate: bool,
    is_watched: bool,
    /// Some of its pages have been given up.
    has_gaps: bool,
    /// Holds what the host has been seen to write since the last kernel.
    written: Range<usize>,
    /// The pages that were given up last.
    swept: Range<usize>,
}

pub struct HostAccess {
    pub read: Range<usize>,
    pub written: Range<usize>,
    pub may_be_allocator: bool,
}

#[derive(Clone, Copy)]
pub struct StaleRead {
    pub region: Region,
    pub offset: usize,
}

#[derive(Default)]
pub struct Verdict {
    pub stale_read: Option<StaleRead>,
    /// Pages that need no more watching.
    pub needless_pages: Range<usize>,
}

impl HostWatches {
    /// A kernel that could reach the region has ended.
    pub fn note_used(&mut self, Tracked { region, host_watch: watch, .. }: &mut Tracked) {
        watch.written = 0..0;
        let is_covered = watch.is_watched && !watch.has_gaps;
        if region.host != 0
            && region.size != 0
            && region.source != Source::Private
            && !is_covered
            && !mem::replace(&mut watch.is_candidate, true)
        {
            self.candidates.push((region.device, region.address));
        }
    }

    pub fn note_launch(&mut self, at: CallSite) {
        let count = self.launches.entry(at).or_default();
        if *count < FIRST_LAUNCHES {
            *count += 1;
            self.first_launches += 1;
        }
    }

    /// Tells whether its pages may still be watched.
    pub fn remove(&mut self, region: &Region) -> bool {
        self.by_host.remove(&(region.host, region.device)).is_some()
    }
}

impl Tracker {
    pub fn take_first_launches(&mut self) -> u32 {
        mem::take(&mut self.host_watches.first_launches)
    }

    pub fn has_mappings(&self) -> bool {
        self.live.len() > self.variables.len()
    }

    pub fn has_watch_candidates(&mut self) -> bool {
        // Those at the end are the likeliest to have gone with their construct.
        while self.host_watches.candidates.last().is_some_and(|key| !self.live.contains_key(key)) {
            self.host_watches.candidates.pop();
        }
        !self.host_watches.candidates.is_empty()
    }

    /// Offers the host bytes of each candidate to `watch`, which tells whether they are now watched. It gives `None`,
    /// and `afford` false, when there is no time for more.
    pub fn watch_candidates(
        &mut self,
        afford: impl Fn(Duration) -> bool,
        mut watch: impl FnMut(Range<usize>) -> Option<bool>,
    ) {
        while let Some(&key) = self.host_watches.candidates.last() {
            if let Some(tracked) = self.live.get_mut(&key).filter(|tracked| tracked.host_watch.is_candidate) {
                let region = tracked.region;
                let is_variable = region.source == Source::DeclareTarget;
                let mut may_differ = is_variable || !tracked.is_synchronised;
                if may_differ && (is_variable || region.size <= MAX_COMPARED_BYTES && tracked.contents.is_all_known()) {
                    if !afford(COMPARISON + COMPARISON_PER_KIB * (region.size >> 10) as u32) {
                        return;
                    }
                    may_differ = tracked.first_device_change(self.runtime, &(0..region.size)).is_some();
                }
                let Some(is_watched) = (if may_differ { watch(region.host_bytes()) } else { Some(false) }) else {
                    return;
                };
                tracked.host_watch.is_candidate = false;
                if is_watched {
                    tracked.host_watch = HostWatch { is_watched, ..HostWatch::default() };
                    self.host_watches.by_host.insert((region.host, region.device), key);
                }
            }
            self.host_watches.candidates.pop();
        }
    }

    /// All pages have been given up.
    pub fn forget_watches(&mut self) {
        for key in mem::take(&mut self.host_watches.by_host).into_values() {
            if let Some(tracked) = self.live.get_mut(&key)
                && mem::take(&mut tracked.host_watch.is_watched)
            {
                self.host_watches.note_used(tracked);
            }
        }
    }

    /// The regions that have been watched and that have any of the host bytes.
    fn overlapping<'a>(
        by_host: &'a BTreeMap<(usize, i32), Key>,
        bytes: &Range<usize>,
    ) -> impl Iterator<Item = &'a Key> + use<'a> {
        let before = by_host.range(..(bytes.start, i32::MIN)).rev().take(MAX_OVERLAPPING);
        by_host.range((bytes.start, i32::MIN)..(bytes.end, i32::MIN)).chain(before).map(|(_, key)| key)
    }

    pub fn is_watching(&self, bytes: &Range<usize>) -> bool {
        let mut regions = Self::overlapping(&self.host_watches.by_host, bytes).filter_map(|key| self.live.get(key));
        regions.any(|tracked| tracked.host_watch.is_watched && !common(&tracked.region.host_bytes(), bytes).is_empty())
    }

    /// The pages have been given up, so the next kernel is to make their regions candidates again.
    pub fn note_unwatched(&mut self, pages: &Range<usize>) {
        for key in Self::overlapping(&self.host_watches.by_host, pages) {
            if let Some(tracked) = self.live.get_mut(key) {
                tracked.host_watch.has_gaps |= !common(&tracked.region.host_bytes(), pages).is_empty();
            }
        }
    }

    /// A region with a stale read is no longer watched.
    pub fn judge_host_access(&mut self, access: &HostAccess) -> Verdict {
        let bytes = if access.read.is_empty() { &access.written } else { &access.read };
        let mut verdict = Verdict::default();
        for key in Self::overlapping(&self.host_watches.by_host, bytes) {
            let is_touched =
                |it: &&mut Tracked| it.host_watch.is_watched && !common(&it.region.host_bytes(), bytes).is_empty();
            let Some(tracked) = self.live.get_mut(key).filter(is_touched) else { continue };
            if let Some(offset) = tracked.first_stale(access) {
                tracked.host_watch.is_watched = false;
                return Verdict {
                    stale_read: Some(StaleRead { region: tracked.region, offset }),
                    needless_pages: 0..0,
                };
            }
            verdict.needless_pages = tracked.sweep(bytes.start, access);
        }
        verdict
    }
}

fn common(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

impl Tracked {
    /// The offset of the first word that the access reads and that only the device has changed.
    fn first_stale(&self, access: &HostAccess) -> Option<usize> {
        let (host, read) = (self.region.host, common(&self.region.host_bytes(), &access.read));
        let is_allocator =
            access.may_be_allocator && read.end <= host + ALLOCATOR_BYTES && read.len() == size_of::<usize>();
        if read.is_empty() || is_allocator {
            return None;
        }
        // A narrow read tells an element's start, and a long one only the first byte that differs.
        let is_scalar = read.len() <= size_of::<u64>();
        let address = self.first_difference(read.start..read.end.min(read.start + MAX_JUDGED_BYTES))?;
        let offset = address - host;
        // SAFETY: the program is reading its own copy of the region, and `is_unchanged` asks for offsets within that.
        let own = |part: Range<usize>| unsafe { slice::from_raw_parts((host + part.start) as *const u8, part.len()) };
        (!self.host_watch.written.contains(&address) && self.contents.is_unchanged(offset, own))
            .then_some(if is_scalar { read.start - host } else { offset - offset % POISON.len() })
    }

    /// The first of the region's host addresses where the device has another value, which is not poison or a pointer.
    fn first_difference(&self, bytes: Range<usize>) -> Option<usize> {
        let mut piece = [0; PIECE_BYTES];
        bytes.clone().step_by(PIECE_BYTES).find_map(|start| {
            let piece = &mut piece[..PIECE_BYTES.min(bytes.end - start)];
            let address = self.region.address + (start - self.region.host);
            // SAFETY: the bytes are in pages that were readable when the watch began, and have not been unmapped since.
            let own = unsafe { slice::from_raw_parts(start as *const u8, piece.len()) };
            if !omptarget_strict::read(self.region.device, address, piece) || own == piece {
                return None;
            }
            let differs =
                |&index: &usize| piece[index] != own[index] && piece[index] != POISON[(address + index) % POISON.len()];
            // A kernel may attach a pointer by hand, and the host then has good reason to keep its own.
            let is_pointer = |index: usize| {
                let word = index.checked_sub((address + index) % 8).and_then(|start| piece[start..].first_chunk());
                word.is_some_and(|&word| omptarget_strict::is_device_address(usize::from_ne_bytes(word)))
            };
            (0..piece.len()).filter(differs).find(|&index| !is_pointer(index)).map(|index| start + index)
        })
    }

    /// Takes note of an access that is not stale, and gives the pages that the host is replacing or that are current.
    fn sweep(&mut self, address: usize, access: &HostAccess) -> Range<usize> {
        let (bytes, page, written) = (self.region.host_bytes(), page_at(address), &access.written);
        let HostWatch { written: all_written, swept, .. } = &self.host_watch;
        let length =
            if swept.end == page.start { (2 * swept.len()).clamp(page.len(), MAX_SWEEP_BYTES) } else { page.len() };
        let whole_pages = bytes.start.next_multiple_of(page_size())..page_at(bytes.end).start;
        let mut pages = common(&(page.start..page.start + length), &whole_pages);
        if !written.is_empty() {
            let written = written.start..written.end.max(written.start + size_of::<u64>());
            self.host_watch.written = match all_written.is_empty() {
                true => written,
                false => all_written.start.min(written.start)..all_written.end.max(written.end),
            };
        } else if !pages.is_empty() {
            pages.end = self.first_difference(pages.clone()).map_or(pages.end, |difference| page_at(difference).start);
        }
        if pages.is_empty() {
            return 0..0;
        }
        (self.host_watch.swept, self.host_watch.has_gaps) = (pages.clone(), true);
        pages
    }
}
