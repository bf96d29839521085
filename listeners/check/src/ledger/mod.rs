//! The device memory that exists and that lately did, and the warnings that follow from its history.

mod copies;
mod launches;
mod variables;

pub use launches::Launch;

use crate::{
    contents::Contents,
    issue::Issue,
    region::{Names, Region, Source},
};
use omptarget_listener::{Clauses, Item, Name, Place, Runtime, Spot};
use omptarget_sdk::ffi;
use omptarget_strict::Allowance;
use rustc_hash::FxHashMap;
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
    time::Duration,
};

/// How many released regions are remembered, to tell where a dangling pointer came from.
const MOST_RELEASED: usize = 16384;
const MOST_UNREAD: usize = 64;
/// Looking for the host's changes costs under half a microsecond for each KiB, so it gets a tenth of a long run.
const COMPARISON_INTERVAL: Duration = Duration::from_micros(5);
const MOST_COMPARED_KIB: usize = 128 << 10;

/// A device's number and an address there.
type Key = (i32, usize);

struct Tracked {
    region: Region,
    contents: Contents,
    last_copy: Option<Spot>,
    /// The last `enter data` or `target data` that found it mapped already.
    entered_again: Option<Spot>,
    /// The addresses of the regions that its pointers have been attached to, by the pointer's offset.
    pointees: BTreeMap<usize, usize>,
    /// Whether all of it has been copied since the last launch that could reach it.
    is_settled: bool,
    /// The parent of this forked process answers for it.
    is_inherited: bool,
}

impl Tracked {
    /// In units of `Ledger::comparisons`. Even the largest is affordable now and then.
    fn comparison_cost(&self) -> usize {
        ((self.region.size >> 10) + 2).min(MOST_COMPARED_KIB / 2)
    }

    /// Up to `most` runs of the offsets whose bytes the host has changed since they were last copied.
    fn host_changes(&self, runtime: &Runtime, offsets: &Range<usize>, most: usize) -> Vec<Range<usize>> {
        self.contents.changes(offsets, most, |offset, into| runtime.read_host(self.region.host + offset, into))
    }

    fn first_host_change(&self, runtime: &Runtime, offsets: &Range<usize>) -> Option<usize> {
        self.host_changes(runtime, offsets, 1).first().map(|change| change.start)
    }

    fn first_device_change(&self, runtime: &Runtime, offsets: &Range<usize>) -> Option<usize> {
        let Region { device, address, .. } = self.region;
        // SAFETY: the contents fetch only offsets within the region, and the runtime has not freed that yet.
        let fetch = |offset, into: &mut [u8]| unsafe { runtime.read_device(device, address + offset, into) };
        self.contents.changes(offsets, 1, fetch).first().map(|change| change.start)
    }

    /// The first of the offsets where a kernel has left something that the program may want back.
    fn first_result(&self, runtime: &Runtime, offsets: &Range<usize>) -> Option<usize> {
        (self.region.source.is_explicit_map() && !self.is_settled)
            .then(|| self.first_device_change(runtime, offsets))?
    }
}

pub struct Ledger {
    pub runtime: &'static Runtime,
    live: BTreeMap<Key, Tracked>,
    /// Those of `declare target`.
    variables: BTreeSet<Key>,
    released: VecDeque<Region>,
    /// By thread.
    launches: FxHashMap<usize, Launch>,
    launch_count: u64,
    /// `launch_count` when something was last copied to the host.
    last_download: u64,
    /// Mappings that were never copied and went after a kernel, with nothing at all copied back since.
    unread: Vec<Region>,
    comparisons: Allowance,
}

impl Ledger {
    pub fn new(runtime: &'static Runtime) -> Self {
        Self {
            runtime,
            live: BTreeMap::new(),
            variables: BTreeSet::new(),
            released: VecDeque::new(),
            launches: FxHashMap::default(),
            launch_count: 0,
            last_download: 0,
            unread: Vec::new(),
            comparisons: Allowance::new(MOST_COMPARED_KIB, COMPARISON_INTERVAL),
        }
    }

    pub fn live(&self) -> impl Iterator<Item = &Region> {
        self.live.values().map(|tracked| &tracked.region)
    }

    /// The latest first.
    pub fn released(&self) -> impl Iterator<Item = &Region> {
        self.released.iter().rev()
    }

    /// The live region that begins at the address.
    pub fn region(&self, device: i32, address: usize) -> Option<&Region> {
        self.live.get(&(device, address)).map(|tracked| &tracked.region)
    }

    pub fn is_attached(&self, region: &Region, offset: usize) -> bool {
        self.live.get(&(region.device, region.address)).is_some_and(|tracked| tracked.pointees.contains_key(&offset))
    }

    fn holder(&mut self, Place { device, address }: Place) -> Option<&mut Tracked> {
        let (_, tracked) = self.live.range_mut((device, 0)..=(device, address)).next_back()?;
        tracked.region.bytes().contains(&address).then_some(tracked)
    }

    fn add(&mut self, device: i32, bytes: Range<usize>, host: usize, name: Name, source: Source, created: Spot) {
        let (address, size, names) = (bytes.start, bytes.len(), Names { whole: name, ..Names::default() });
        let tracked = Tracked {
            region: Region {
                device,
                address,
                size,
                host,
                names,
                source,
                created,
                last_kernel: None,
                last_launch: 0,
                released: None,
            },
            contents: Contents::new(size),
            last_copy: None,
            entered_again: None,
            pointees: BTreeMap::new(),
            is_settled: true,
            is_inherited: false,
        };
        self.live.insert((device, address), tracked);
    }

    pub fn add_block(&mut self, device: i32, address: usize, size: usize, at: Spot) {
        self.add(device, address..address + size, 0, Name::default(), Source::Block, at);
    }

    /// `is_data`: the construct is `enter data`, or the start of `target data`.
    pub fn enter(&mut self, device: i32, at: Spot, is_data: bool, clauses: &Clauses<'_>) {
        for touch in clauses.touches.iter().skip(1) {
            let first = clauses.items[touch.item as usize];
            if touch.is_new {
                let source = if touch.is_private { Source::Private } else { Source::Map(first.kind) };
                self.add(device, touch.address..touch.address + touch.size, touch.begin, first.name, source, at);
            } else if is_data && let Some(tracked) = self.live.get_mut(&(device, touch.address)) {
                tracked.entered_again = Some(at);
            }
        }
        self.describe_by_members(device, clauses);
    }

    /// The item that spans a struct's members has no name and no direction of its own.
    fn describe_by_members(&mut self, device: i32, clauses: &Clauses<'_>) {
        let mut parent = Name::default();
        for item in clauses.items.iter().filter(|item| !item.has(ffi::TGT_MAP_ATTACH)) {
            if !item.has(Item::MEMBER) {
                parent = item.name;
            }
            let touch = &clauses.touches[item.touch as usize];
            if touch.is_new
                && let Some(Tracked { region, .. }) = self.live.get_mut(&(device, touch.address))
                && let Region { source: Source::Map(kind), names, .. } = region
            {
                *kind |= item.kind & (ffi::TGT_MAP_TO | ffi::TGT_MAP_FROM);
                if item.has(Item::MEMBER) {
                    if names.first_member == Name::default() {
                        names.first_member = item.name;
                    }
                    (names.last_member, names.parent) = (item.name, parent);
                }
            }
        }
    }

    /// Finds a result that goes with it.
    pub fn release(&mut self, device: i32, address: usize, at: Spot) -> Option<Issue> {
        // The runtime tidies up after a failed launch before it tells of the failure.
        if self.launch().is_some() {
            return None;
        }
        let mut tracked = self.live.remove(&(device, address))?;
        tracked.region.released = Some(at);
        let region = tracked.region;
        if self.released.len() == MOST_RELEASED {
            self.released.pop_front();
        }
        self.released.push_back(region);
        if region.source.is_explicit_map()
            && tracked.contents.has_never_been_copied()
            && region.last_launch > self.last_download
            && self.unread.len() < MOST_UNREAD
        {
            self.unread.push(region);
        }
        let offset = tracked.first_result(self.runtime, &(0..region.size));
        offset.map(|offset| Issue::Discarded { region, offset: Some(offset) })
    }

    pub fn inherit(&mut self) {
        self.live.values_mut().for_each(|tracked| tracked.is_inherited = true);
        self.unread.clear();
        // The threads that ran them did not come along.
        self.launches.clear();
    }

    pub fn end_program(&mut self) -> Vec<Issue> {
        let unread = self.unread.drain(..).map(|region| Issue::Discarded { region, offset: None });
        let left = self.live.values().filter(|t| matches!(t.region.source, Source::Map(_)) && !t.is_inherited);
        unread.chain(left.map(|t| Issue::NeverReleased { region: t.region, entered_again: t.entered_again })).collect()
    }
}
