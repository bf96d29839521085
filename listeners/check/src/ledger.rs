//! The device memory that exists and that lately did, and the warnings that follow from its history.

use crate::{
    contents::Contents,
    explain::Issue,
    host,
    region::{Region, Source, Spot},
};
use omptarget_listener::{Clauses, Copying, HOST, Item, Mapping, Name, Place, Runtime, Touch};
use omptarget_sdk::ffi;
use omptarget_strict::Allowance;
use rustc_hash::FxHashMap;
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    ops::Range,
    slice,
    time::Duration,
};

/// How many released regions are remembered, to tell where a dangling pointer came from.
const MOST_RELEASED: usize = 16384;
const MOST_UNREAD: usize = 64;
/// A launch follows attached pointers to this many mappings at most.
const MOST_REACHED: usize = 256;
/// Looking for the host's changes costs under half a microsecond for each KiB, so it gets a tenth of a long run.
const COMPARISON_INTERVAL: Duration = Duration::from_micros(5);
const MOST_COMPARED_KIB: usize = 128 << 10;
const MOST_COMPARED_VARIABLE_BYTES: usize = 16 << 20;
const MOST_STALE_RUNS: usize = 8;
/// What a pointer into a loaded image or the heap looks like.
const ADDRESSES: Range<u64> = 1 << 36..1 << 48;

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
    /// The time of the last launch that could reach it, or 0.
    launched: u64,
    /// Whether all of it has been copied since.
    is_settled: bool,
    /// The parent of this forked process answers for it.
    is_inherited: bool,
}

pub struct Launch {
    pub device: i32,
    pub at: Spot,
    pub items: Vec<Item>,
    pub touches: Vec<Touch>,
    /// The addresses of the regions that it can reach.
    pub reached: Vec<usize>,
}

impl Launch {
    pub fn new(device: i32, at: Spot, clauses: &Clauses<'_>) -> Self {
        Self { device, at, items: clauses.items.to_vec(), touches: clauses.touches.to_vec(), reached: Vec::new() }
    }
}

pub struct Ledger {
    runtime: &'static Runtime,
    live: BTreeMap<Key, Tracked>,
    /// Those of `declare target`.
    variables: BTreeSet<Key>,
    released: VecDeque<Region>,
    /// By thread.
    launches: FxHashMap<usize, Launch>,
    /// Counts launches.
    clock: u64,
    last_download: u64,
    /// Mappings that were never copied and went after a kernel, with nothing at all copied back since.
    unread: Vec<Region>,
    comparisons: Allowance,
}

fn comparison_cost(region: &Region) -> usize {
    ((region.size >> 10) + 2).min(MOST_COMPARED_KIB / 2)
}

fn this_thread() -> usize {
    // SAFETY: it only asks.
    unsafe { libc::pthread_self() as usize }
}

impl Ledger {
    pub fn new(runtime: &'static Runtime) -> Self {
        Self {
            runtime,
            live: BTreeMap::new(),
            variables: BTreeSet::new(),
            released: VecDeque::new(),
            launches: FxHashMap::default(),
            clock: 0,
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

    /// This thread's.
    pub fn launch(&self) -> Option<&Launch> {
        self.launches.get(&this_thread())
    }

    fn holder(&mut self, Place { device, address }: Place) -> Option<&mut Tracked> {
        let (_, tracked) = self.live.range_mut((device, 0)..=(device, address)).next_back()?;
        tracked.region.bytes().contains(&address).then_some(tracked)
    }

    fn add(&mut self, device: i32, bytes: Range<usize>, host: usize, names: [Name; 4], source: Source, created: Spot) {
        let (address, size) = (bytes.start, bytes.len());
        let tracked = Tracked {
            region: Region { device, address, size, host, names, source, created, last_kernel: None, released: None },
            contents: Contents::new(size),
            last_copy: None,
            entered_again: None,
            pointees: BTreeMap::new(),
            launched: 0,
            is_settled: true,
            is_inherited: false,
        };
        self.live.insert((device, address), tracked);
    }

    pub fn add_block(&mut self, device: i32, address: usize, size: usize, at: Spot) {
        self.add(device, address..address + size, 0, Default::default(), Source::Block, at);
    }

    pub fn add_variables(&mut self, device: i32, variables: &[Mapping]) {
        for &Mapping { begin, size, address, name, .. } in variables {
            self.add(device, address..address + size, begin, [name; 4], Source::DeclareTarget, Spot::UNKNOWN);
            self.variables.insert((device, address));
            // Both copies began with the image's value, though the host may have changed its own since.
            let mut initial = vec![0; if size <= MOST_COMPARED_VARIABLE_BYTES { size } else { 0 }];
            // SAFETY: it is a live mapping.
            if unsafe { self.runtime.read_device(device, address, &mut initial) }
                && let Some(Tracked { contents, .. }) = self.live.get_mut(&(device, address))
            {
                contents.agree(0, &initial);
                // Addresses differ from the start.
                for (index, &word) in initial.as_chunks().0.iter().enumerate() {
                    if ADDRESSES.contains(&u64::from_ne_bytes(word)) {
                        contents.forget(&(index * word.len()..(index + 1) * word.len()));
                    }
                }
            }
        }
    }

    /// The device's bytes of `declare target` variables that only the host has changed.
    pub fn stale_variables(&mut self, device: i32) -> Vec<Range<usize>> {
        let variables = self.variables.range((device, 0)..=(device, usize::MAX)).filter_map(|key| self.live.get(key));
        let mut stale = Vec::new();
        for Tracked { region, contents, .. } in variables {
            if !self.comparisons.spend(comparison_cost(region)) {
                break;
            }
            // SAFETY: the offsets are in a live mapping.
            let on_device =
                |offset, into: &mut [u8]| unsafe { self.runtime.read_device(device, region.address + offset, into) };
            let on_host = |offset, into: &mut [u8]| host::read(region.host + offset, into);
            let changes = contents.changes(&(0..region.size), MOST_STALE_RUNS, on_host).into_iter();
            let changes = changes.filter(|change| contents.first_change(change, on_device).is_none());
            stale.extend(changes.map(|change| region.address + change.start..region.address + change.end));
        }
        stale
    }

    pub fn remove_variables(&mut self, device: i32, variables: &[Mapping]) {
        for variable in variables {
            self.live.remove(&(device, variable.address));
            self.variables.remove(&(device, variable.address));
        }
    }

    pub fn enter(&mut self, device: i32, at: Spot, is_data: bool, clauses: &Clauses<'_>) {
        for touch in clauses.touches.iter().skip(1) {
            let first = clauses.items[touch.item as usize];
            if touch.is_new {
                let source = if touch.is_private { Source::Private } else { Source::Map(first.kind) };
                self.add(
                    device,
                    touch.address..touch.address + touch.size,
                    touch.begin,
                    [first.name, Name(0), Name(0), Name(0)],
                    source,
                    at,
                );
            } else if is_data && let Some(tracked) = self.live.get_mut(&(device, touch.address)) {
                tracked.entered_again = Some(at);
            }
        }
        let mut parent = Name::default();
        for item in clauses.items.iter().filter(|item| item.kind & ffi::TGT_MAP_ATTACH as u32 == 0) {
            if item.kind & Item::MEMBER == 0 {
                parent = item.name;
            }
            let touch = &clauses.touches[item.touch as usize];
            if touch.is_new
                && let Some(Tracked { region, .. }) = self.live.get_mut(&(device, touch.address))
                && let Source::Map(kind) = region.source
            {
                region.source = Source::Map(kind | item.kind & (ffi::TGT_MAP_TO | ffi::TGT_MAP_FROM) as u32);
                if item.kind & Item::MEMBER != 0 {
                    let first = if region.names[1] == Name(0) { item.name } else { region.names[1] };
                    region.names[1..].copy_from_slice(&[first, item.name, parent]);
                }
            }
        }
    }

    /// The first of the bytes that a kernel has changed since they were last copied.
    fn first_result(runtime: &Runtime, tracked: &Tracked, range: &Range<usize>) -> Option<usize> {
        let Region { device, address, source, .. } = tracked.region;
        // Flang maps the scalars that a kernel captures, which are its own to change.
        let is_users = matches!(source, Source::Map(kind) if kind & ffi::TGT_MAP_IMPLICIT as u32 == 0);
        // SAFETY: the offsets are in a live mapping.
        let fetch = |offset, into: &mut [u8]| unsafe { runtime.read_device(device, address + offset, into) };
        (is_users && !tracked.is_settled).then(|| tracked.contents.first_change(range, fetch))?
    }

    pub fn release(&mut self, device: i32, address: usize, at: Spot) -> Vec<Issue> {
        // The runtime tidies up after a failed launch before it tells of the failure.
        if self.launch().is_some() {
            return Vec::new();
        }
        let Some(mut tracked) = self.live.remove(&(device, address)) else { return Vec::new() };
        tracked.region.released = Some(at);
        let region = tracked.region;
        if self.released.len() == MOST_RELEASED {
            self.released.pop_front();
        }
        self.released.push_back(region);
        if matches!(region.source, Source::Map(kind) if kind & ffi::TGT_MAP_IMPLICIT as u32 == 0)
            && tracked.contents.has_never_been_copied()
            && tracked.launched > self.last_download
            && self.unread.len() < MOST_UNREAD
        {
            self.unread.push(region);
        }
        let offset = Self::first_result(self.runtime, &tracked, &(0..region.size));
        Vec::from_iter(offset.map(|offset| Issue::Discarded { region, offset: Some(offset) }))
    }

    pub fn overwrite(&mut self, device: i32, bytes: Range<usize>) {
        if let Some(Tracked { region, contents, .. }) = self.holder(Place { device, address: bytes.start })
            && region.host != 0
        {
            contents.forget(&(bytes.start - region.address..bytes.end - region.address));
        }
    }

    /// Finds a construct sending old values over a kernel's results.
    pub fn begin_copy(&mut self, copy: &Copying, at: Spot) -> Vec<Issue> {
        let runtime = self.runtime;
        let mut find = || {
            let is_upload = copy.from.device == HOST && !copy.attaches && copy.rows == 1;
            let tracked = is_upload.then(|| self.holder(copy.to))?.filter(|tracked| !tracked.is_settled)?;
            let (region, start) = (tracked.region, copy.to.address - tracked.region.address);
            let range = start..start + copy.width;
            // New values from the host are meant to replace whatever is there.
            let changed = tracked.contents.first_change(&range, |offset, into| host::read(region.host + offset, into));
            let offset = changed.is_none().then(|| Self::first_result(runtime, tracked, &range))??;
            range.contains(&offset).then_some(Issue::Overwritten { region, at })
        };
        Vec::from_iter(find())
    }

    pub fn end_copy(&mut self, copy: &Copying, at: Option<Spot>) {
        if copy.attaches {
            return self.attach(copy);
        }
        if copy.from.device != HOST && copy.to.device == HOST {
            self.last_download = self.clock;
            self.unread.clear();
        }
        for (side, other) in [(copy.to, copy.from), (copy.from, copy.to)] {
            let Some(tracked) = self.holder(side).filter(|tracked| tracked.region.host != 0) else { continue };
            let offset = side.address - tracked.region.address;
            let is_mirror = other == Place { device: HOST, address: tracked.region.host + offset };
            for run in copy.runs() {
                if is_mirror {
                    // SAFETY: the runtime has just copied these bytes of the host's.
                    let bytes = unsafe { slice::from_raw_parts((other.address + run.start) as *const u8, run.len()) };
                    tracked.contents.agree(offset + run.start, bytes);
                } else {
                    tracked.contents.forget(&(offset + run.start..offset + run.end));
                }
            }
            tracked.is_settled |= copy.size() == tracked.region.size;
            tracked.last_copy = at;
        }
    }

    fn attach(&mut self, copy: &Copying) {
        let (device, mut value) = (copy.to.device, [0; size_of::<usize>()]);
        host::read(copy.from.address, &mut value);
        let address = usize::from_ne_bytes(value);
        // The pointer leads to before a section that does not start at element 0.
        let pointee = (self.holder(Place { device, address }).map(|tracked| tracked.region.address))
            .or_else(|| self.live.range((device, address)..=(device, usize::MAX)).next().map(|(key, _)| key.1));
        if let Some(tracked) = self.holder(copy.to) {
            let offset = copy.to.address - tracked.region.address;
            tracked.contents.attach(&(offset..offset + copy.size()));
            tracked.pointees.insert(offset, pointee.unwrap_or(0));
        }
    }

    /// Finds what the host has changed since it was sent.
    pub fn begin_launch(&mut self, mut launch: Launch) -> Vec<Issue> {
        self.clock += 1;
        let mut issues = Vec::new();
        let mut pending: Vec<usize> = launch.touches.iter().skip(1).map(|touch| touch.address).collect();
        // Also what it gets through `is_device_ptr` and `has_device_addr`.
        for item in launch.items.iter().filter(|item| item.kind & ffi::TGT_MAP_LITERAL as u32 != 0) {
            pending.extend(self.holder(Place { device: launch.device, address: item.base }).map(|t| t.region.address));
        }
        let mut room = MOST_REACHED;
        while let Some(address) = pending.pop() {
            let Some(tracked) = self.live.get_mut(&(launch.device, address)) else { continue };
            let was_launched = mem::replace(&mut tracked.launched, self.clock);
            if was_launched == self.clock {
                continue;
            }
            (tracked.region.last_kernel, tracked.is_settled) = (Some(launch.at), false);
            launch.reached.push(address);
            let more = tracked.pointees.len().min(room);
            pending.extend(tracked.pointees.values().take(more));
            room -= more;

            let region = tracked.region;
            let is_fresh = was_launched == 0 && region.created == launch.at;
            if !is_fresh
                && region.source != Source::DeclareTarget
                && !tracked.contents.has_never_been_copied()
                && self.comparisons.spend(comparison_cost(&region))
                && let Some(offset) = tracked
                    .contents
                    .first_change(&(0..region.size), |offset, into| host::read(region.host + offset, into))
            {
                issues.push(Issue::Stale { region, offset, at: launch.at, last_copy: tracked.last_copy });
            }
        }
        self.launches.insert(this_thread(), launch);
        issues
    }

    pub fn end_launch(&mut self) {
        self.launches.remove(&this_thread());
    }

    pub fn inherit(&mut self) {
        self.live.values_mut().for_each(|tracked| tracked.is_inherited = true);
        self.unread.clear();
    }

    pub fn end_program(&mut self) -> Vec<Issue> {
        let unread = self.unread.drain(..).map(|region| Issue::Discarded { region, offset: None });
        let left = self.live.values().filter(|t| matches!(t.region.source, Source::Map(_)) && !t.is_inherited);
        unread.chain(left.map(|t| Issue::NeverReleased { region: t.region, entered_again: t.entered_again })).collect()
    }
}
