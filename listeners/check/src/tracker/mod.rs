//! Tracks live and recently released device memory, and finds the warnings that follow from its history.

mod comparisons;
mod copies;
mod host_reads;
mod launches;
mod variables;

#[cfg_attr(not(target_arch = "x86_64"), expect(unused_imports))]
pub use host_reads::{HostAccess, StaleRead};
pub use launches::Launch;
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_imports))]
pub use launches::this_thread;

use crate::{
    contents::Digests,
    issue::{Issue, Limit},
    region::{Names, Region, Source},
    watch,
};
use comparisons::Comparisons;
use host_reads::{HostWatch, HostWatches};
use omptarget_listener::{CallSite, Clauses, DeviceAddress, HOST, Item, Name, Runtime};
use omptarget_sdk::ffi;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
};

/// How many released regions are remembered, to tell where a dangling pointer came from.
const MAX_RELEASED: usize = 16384;
const MAX_UNREAD: usize = 64;
const MAX_ENTRIES: usize = 8;

/// A device's number and an address there.
type Key = (i32, usize);

struct Tracked {
    region: Region,
    contents: Digests,
    last_copy: Option<CallSite>,
    /// The last few `enter data` and `target data` constructs that found it mapped already, the latest last.
    entered_again: Vec<CallSite>,
    /// No copy has covered all of it yet.
    may_be_unwritten: bool,
    /// The addresses of the regions that its pointers have been attached to, by the pointer's offset.
    pointees: BTreeMap<usize, usize>,
    /// Whether all of it has been copied since the last launch that could reach it.
    is_synchronised: bool,
    /// A data construct of this process has made it, so it is this process's to release.
    must_be_released: bool,
    host_watch: HostWatch,
}

impl Tracked {
    /// Up to `max` runs of the offsets whose bytes the host has changed since they were last copied.
    fn host_changes(&self, runtime: &Runtime, offsets: &Range<usize>, max: usize) -> Vec<Range<usize>> {
        self.contents.changes(offsets, max, |offset, into| {
            let address = self.region.host + offset;
            if !omptarget_strict::is_known_host_memory(address, into.len()) {
                return runtime.read_host(address, into);
            }
            // SAFETY: the bytes exist, as was just checked.
            into.copy_from_slice(unsafe { std::slice::from_raw_parts(address as *const u8, into.len()) });
            true
        })
    }

    fn first_host_change(&self, runtime: &Runtime, offsets: &Range<usize>) -> Option<usize> {
        self.host_changes(runtime, offsets, 1).first().map(|change| change.start)
    }

    fn first_device_change(&self, runtime: &Runtime, offsets: &Range<usize>) -> Option<usize> {
        let Region { device, address, .. } = self.region;
        // SAFETY: `changes` fetches only offsets within the region, and the runtime frees a region only after its
        // event.
        let fetch = |offset, into: &mut [u8]| unsafe { runtime.read_device(device, address + offset, into) };
        self.contents.changes(offsets, 1, fetch).first().map(|change| change.start)
    }

    /// The first of the offsets where a kernel has left something that the program may want back.
    fn first_result(&self, runtime: &Runtime, offsets: &Range<usize>) -> Option<usize> {
        self.may_hold_result().then(|| self.first_device_change(runtime, offsets))?
    }

    fn may_hold_result(&self) -> bool {
        self.region.source.is_explicit_map() && !self.is_synchronised && !self.contents.has_never_been_copied()
    }
}

pub struct Tracker {
    pub runtime: &'static Runtime,
    live: BTreeMap<Key, Tracked>,
    /// The live regions that are `declare target` variables.
    variables: BTreeSet<Key>,
    released: VecDeque<Region>,
    /// By thread.
    launches: FxHashMap<usize, Launch>,
    launch_count: u64,
    /// `launch_count` when something was last copied to the host.
    last_download: u64,
    /// Mappings that a kernel used and that were released without ever being copied. Any download clears the list.
    unread: Vec<Region>,
    comparisons: Comparisons,
    host_watches: HostWatches,
    /// The constructs that have ended mappings. One that also begins them is `target data`, which is balanced.
    exits: FxHashSet<CallSite>,
}

impl Tracker {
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
            comparisons: Comparisons::new(),
            host_watches: HostWatches::default(),
            exits: FxHashSet::default(),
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

    /// The live region that holds the address.
    pub fn region_at(&mut self, device: i32, address: usize) -> Option<Region> {
        self.owner(DeviceAddress { device, address }).map(|tracked| tracked.region)
    }

    pub fn is_attached(&self, region: &Region, offset: usize) -> bool {
        self.live.get(&(region.device, region.address)).is_some_and(|tracked| tracked.pointees.contains_key(&offset))
    }

    fn owner(&mut self, DeviceAddress { device, address }: DeviceAddress) -> Option<&mut Tracked> {
        if device == HOST {
            return None;
        }
        let (key, tracked) = self.live.range_mut(..=(device, address)).next_back()?;
        (key.0 == device && tracked.region.bytes().contains(&address)).then_some(tracked)
    }

    fn add(&mut self, device: i32, bytes: Range<usize>, host: usize, name: Name, source: Source, created: CallSite) {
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
            contents: Digests::new(size),
            last_copy: None,
            entered_again: Vec::new(),
            may_be_unwritten: source != Source::DeclareTarget,
            pointees: BTreeMap::new(),
            is_synchronised: true,
            must_be_released: false,
            host_watch: HostWatch::default(),
        };
        self.live.insert((device, address), tracked);
    }

    pub fn add_block(&mut self, device: i32, address: usize, size: usize, at: CallSite) {
        self.add(device, address..address + size, 0, Name::default(), Source::Block, at);
    }

    /// `is_data`: the construct is `enter data`, or the start of `target data`.
    pub fn enter(&mut self, device: i32, at: CallSite, is_data: bool, clauses: &Clauses<'_>) {
        for reference in clauses.references.iter().skip(1) {
            let first = clauses.items[reference.item as usize];
            if reference.is_new {
                let source = if reference.is_private { Source::Private } else { Source::Map(first.kind) };
                self.add(
                    device,
                    reference.address..reference.address + reference.size,
                    reference.begin,
                    first.name,
                    source,
                    at,
                );
                self.live.entry((device, reference.address)).and_modify(|new| new.must_be_released = is_data);
            } else if is_data && let Some(tracked) = self.live.get_mut(&(device, reference.address)) {
                tracked.entered_again.retain(|&known| known != at);
                tracked.entered_again.drain(..tracked.entered_again.len().saturating_sub(MAX_ENTRIES));
                tracked.entered_again.push(at);
            }
        }
        self.describe_by_members(device, clauses);
    }

    pub fn note_exit(&mut self, at: CallSite) {
        self.exits.insert(at);
    }

    /// The item that spans a struct's members has no name and no direction of its own.
    fn describe_by_members(&mut self, device: i32, clauses: &Clauses<'_>) {
        let mut parent = Name::default();
        for item in clauses.items.iter().filter(|item| !item.has(ffi::TGT_MAP_ATTACH)) {
            if !item.has(Item::MEMBER) {
                parent = item.name;
            }
            let reference = &clauses.references[item.reference as usize];
            if reference.is_new
                && let Some(Tracked { region, .. }) = self.live.get_mut(&(device, reference.address))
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

    fn remove(&mut self, key: Key) -> Option<Tracked> {
        let tracked = self.live.remove(&key)?;
        if self.host_watches.remove(&tracked.region) {
            watch::release(self, tracked.region.host_bytes());
        }
        Some(tracked)
    }

    /// Ends a region. Gives an issue if a kernel's result is lost with it.
    pub fn release(&mut self, device: i32, address: usize, at: CallSite) -> Option<Issue> {
        // The runtime releases a failed launch's mappings before it reports the failure.
        if self.launch().is_some() {
            return None;
        }
        let mut tracked = self.remove((device, address))?;
        tracked.region.released = Some(at);
        let region = tracked.region;
        if self.released.len() == MAX_RELEASED {
            self.released.pop_front();
        }
        self.released.push_back(region);
        if region.source.is_explicit_map()
            && tracked.contents.has_never_been_copied()
            && region.last_launch > self.last_download
            && self.unread.len() < MAX_UNREAD
        {
            self.unread.push(region);
        }
        let offset = self
            .comparisons
            .allow_for_result(&tracked, at)
            .then(|| tracked.first_result(self.runtime, &(0..region.size)))?;
        offset.map(|offset| Issue::Discarded {
            region,
            offset: Some(offset),
            has_other_result: self.last_download >= region.last_launch,
        })
    }

    pub fn inherit(&mut self) {
        self.live.values_mut().for_each(|tracked| tracked.must_be_released = false);
        self.unread.clear();
        // The child does not have the threads that ran them.
        self.launches.clear();
    }

    pub fn end_program(&mut self) -> Vec<Issue> {
        let unread =
            self.unread.drain(..).map(|region| Issue::Discarded { region, offset: None, has_other_result: false });
        let left = self.live.values().filter(|t| t.must_be_released);
        let never_released = |tracked @ Tracked { region, entered_again, is_synchronised, contents, .. }: &Tracked| {
            let is_unchanged =
                || contents.is_all_known() && tracked.first_device_change(self.runtime, &(0..region.size)).is_none();
            let mut entries = [&region.created].into_iter().chain(entered_again).filter(|at| !self.exits.contains(at));
            let at = *entries.next().unwrap_or(&region.created);
            let entered_again = entries.next_back().copied();
            Issue::NeverReleased {
                region: *region,
                at,
                entered_again,
                may_hold_result: !is_synchronised && !is_unchanged(),
            }
        };
        let limit = self.comparisons.has_skipped.then_some(Issue::Limited(Limit::Comparisons));
        unread.chain(left.map(never_released)).chain(limit).collect()
    }
}
