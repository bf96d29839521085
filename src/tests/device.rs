//! A simulated host and device. Their addresses are mere numbers, and every access is checked.

use super::{
    arrays::{Arrays, index_of},
    interleavings::schedule,
    streams::Streams,
};
use crate::{
    abi::decode::{Clauses, MOST_IN_PLACE},
    base::{Cause, Result, Site},
    device::memory::staging::{self, Content, Cursor, Runs},
    exec::protocol::{Backend, Construct, Outcome},
    map::{
        self, Block, Caching, Direction, Flags, Item, Items, MapType, Mapping, Memory, Origin, Patch, Plan, Planner,
        Reference, Rules, Stop, StridedTransfer, Table, Transfer,
    },
};
pub use crate::{events::ConstructKind as Directive, map::WORD};
use std::{
    ops::Range,
    sync::{Arc, Mutex, MutexGuard},
};

/// What new storage holds.
pub const UNWRITTEN: u8 = 0xee;
/// A device address is a block's number, counted from 1, above an offset of this many bits.
const OFFSET_BITS: u32 = 32;

/// The device's copy of a host range.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Storage {
    pub host: Range<usize>,
    pub device: usize,
    /// The item that it is private to.
    pub private_to: Option<usize>,
}

#[derive(Default)]
pub struct Machine {
    pub host_start: usize,
    pub host: Vec<u8>,
    /// No address is used twice, so a stale one is always caught.
    blocks: Vec<Vec<u8>>,
    pub live: Vec<Storage>,
    /// All that has been allocated, oldest first.
    pub history: Vec<Storage>,
    /// The calls so far that could have failed, and the one that is to.
    pub calls: usize,
    pub failing_call: Option<usize>,
    /// The constructs whose arrays were read in place.
    pub read_in_place: usize,
}

impl Machine {
    pub fn new(host: Range<usize>) -> Self {
        Self { host_start: host.start, host: vec![0; host.len()], ..Self::default() }
    }

    pub fn host_bytes(&mut self, address: usize, size: usize) -> &mut [u8] {
        &mut self.host[address - self.host_start..][..size]
    }

    pub fn device_bytes(&mut self, address: usize, size: usize) -> &mut [u8] {
        let holds =
            |storage: &Storage| storage.device <= address && address + size <= storage.device + storage.host.len();
        assert!(self.live.iter().any(holds), "{size} bytes at {address:#x} are in no live storage");
        self.block_bytes(address, size)
    }

    /// Unlike `device_bytes`, these may lie between mappings.
    fn block_bytes(&mut self, address: usize, size: usize) -> &mut [u8] {
        &mut self.blocks[(address >> OFFSET_BITS) - 1][address % (1 << OFFSET_BITS)..][..size]
    }

    /// Places the ranges in one new block, with a gap before every other one.
    pub fn allocate(&mut self, ranges: impl IntoIterator<Item = (Range<usize>, Option<usize>)>) -> Vec<(usize, Block)> {
        let start = (self.blocks.len() + 1) << OFFSET_BITS;
        let (mut size, mut addresses) = (0, Vec::new());
        for (host, private_to) in ranges {
            size += addresses.len() % 2 * 4;
            let storage = Storage { device: start + size, host, private_to };
            size += storage.host.len();
            addresses.push((storage.device, Block(self.blocks.len() as u32)));
            self.history.push(storage.clone());
            self.live.push(storage);
        }
        self.blocks.push(vec![UNWRITTEN; size]);
        addresses
    }

    pub fn free(&mut self, all: impl Iterator<Item = map::Storage>) {
        for map::Storage { device, size, block } in all {
            let is_it = |storage: &Storage| (storage.device, storage.host.len()) == (device, size);
            self.live.remove(self.live.iter().position(is_it).expect("only live storage is freed"));
            let number = device >> OFFSET_BITS;
            assert_eq!(block, Block(number as u32 - 1));
            if self.live.iter().all(|storage| storage.device >> OFFSET_BITS != number) {
                self.blocks[number - 1] = Vec::new();
            }
        }
    }

    pub fn copy(&mut self, direction: MapType, host: usize, device: usize, size: usize) {
        if direction == MapType::TO {
            let bytes = self.host_bytes(host, size).to_vec();
            self.device_bytes(device, size).copy_from_slice(&bytes);
        } else {
            let bytes = self.device_bytes(device, size).to_vec();
            self.host_bytes(host, size).copy_from_slice(&bytes);
        }
    }

    /// Moves each run whole, gaps included, a buffer at a time.
    fn replay(&mut self, direction: MapType, runs: &Runs, buffer_bytes: usize) {
        for run in &runs.runs {
            if let Some(host) = runs.direct(run, buffer_bytes) {
                self.copy(direction, host, run.device.start, run.device.len());
                continue;
            }
            let mut cursor = Cursor::new(&runs.pieces[run.pieces.clone()]);
            for start in run.device.clone().step_by(buffer_bytes) {
                self.stage(direction, start..run.device.end.min(start + buffer_bytes), &mut cursor);
            }
        }
    }

    fn stage(&mut self, direction: MapType, window: Range<usize>, cursor: &mut Cursor<'_>) {
        let mut buffer = self.block_bytes(window.start, window.len()).to_vec();
        if direction == MapType::TO {
            buffer.fill(UNWRITTEN);
        }
        cursor.visit(&window, |piece, part| {
            let (staged, skipped) = (&mut buffer[part.start - window.start..][..part.len()], part.start - piece.device);
            match piece.content {
                Content::Word(word) => staged.copy_from_slice(&word.to_ne_bytes()[skipped..][..part.len()]),
                Content::Host(host) if direction == MapType::TO => {
                    staged.copy_from_slice(self.host_bytes(host + skipped, part.len()))
                }
                Content::Host(host) => self.host_bytes(host + skipped, part.len()).copy_from_slice(staged),
            }
        });
        self.block_bytes(window.start, window.len()).copy_from_slice(&buffer);
    }
}

/// The ways in which real devices differ.
#[derive(Debug, Clone, Copy, Default)]
pub struct Traits {
    /// Nothing happens until `wait`.
    pub defers: bool,
    /// How much a construct may copy under the table's locks.
    pub direct_bytes: usize,
    /// Constructs go through `System::run_ahead`.
    pub runs_ahead: bool,
    pub is_observed: bool,
    /// The items are read from the compiler's arrays where they can be.
    pub reads_in_place: bool,
    /// If not 0, a construct's new mappings share a block, and transfers go through buffers of this size.
    pub staging_bytes: usize,
}

/// What all threads share.
pub struct System {
    pub table: Table,
    pub rules: Rules,
    pub traits: Traits,
    pub streams: Streams,
    machine: Mutex<Machine>,
}

impl System {
    pub fn new(machine: Machine, traits: Traits, rules: Rules) -> Arc<Self> {
        Arc::new(Self {
            table: Table::default(),
            rules,
            traits,
            streams: Streams::default(),
            machine: Mutex::new(machine),
        })
    }

    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        self.machine.try_lock().expect("threads do not switch while they have the machine")
    }

    /// Runs a construct. `kernel` gets the arguments, and only a `Target` calls it.
    pub fn run(
        &self,
        plan: &mut Plan,
        directive: Directive,
        clauses: &Clauses,
        kernel: impl FnOnce(&mut Machine, &[usize]) + Send,
    ) -> Result<()> {
        let (arrays, kernel) = (Arrays::of(clauses), &mut Some(Box::new(kernel) as Kernel<'_>));
        let in_place = arrays.as_ref().filter(|_| self.traits.reads_in_place).and_then(|arrays| {
            arrays.with_raw(|raw| {
                // SAFETY: the arrays have one length, and their pointers are written.
                Some(self.run_items(
                    plan,
                    directive,
                    unsafe { raw.as_simple(directive, Site::default()) }?.items(&mut [0; MOST_IN_PLACE]),
                    kernel,
                ))
            })
        });
        self.machine().read_in_place += usize::from(in_place.is_some());
        let outcome = in_place.filter(|outcome| !matches!(outcome, Err(Stop::Overlap))).unwrap_or_else(|| {
            let list = &mut arrays.map_or_else(|| clauses.clone(), |arrays| arrays.decode(directive));
            self.run_items(plan, directive, list.as_items(), kernel)
        });
        outcome.map_err(|stop| if let Stop::Failed(error) = stop { error } else { panic!("a construct gave {stop:?}") })
    }

    fn run_items<'a>(
        &'a self,
        plan: &mut Plan,
        directive: Directive,
        items: impl Items,
        kernel: &mut Option<Kernel<'a>>,
    ) -> Outcome {
        let backend = Device { system: self, queue: Vec::new() };
        let mut construct = Construct(Planner::new(&self.table, plan, items, backend, self.rules));
        let outcome = match directive {
            Directive::EnterData => construct.enter_data(),
            Directive::ExitData => construct.exit_data(),
            Directive::Update => construct.update(),
            Directive::Target => construct.target(|device, plan, _| {
                let arguments: Vec<_> = plan.arguments[1..].iter().map(|&word| word as usize).collect();
                let kernel = kernel.take().expect("a kernel runs once");
                device.submit(move |machine| kernel(machine, &arguments))
            }),
        };
        assert!(construct.0.memory.queue.is_empty(), "a construct has returned before its work was done");
        outcome
    }

    /// The live storage that is not private and that no mapping has: that of cached mappings.
    pub fn spare(&self, machine: &Machine) -> Vec<Storage> {
        let mappings = self.table.view().all();
        let is_spare = |storage: &&Storage| {
            storage.private_to.is_none() && mappings.iter().all(|mapping| mapping.device != storage.device)
        };
        machine.live.iter().filter(is_spare).cloned().collect()
    }

    /// Between constructs, nothing is pinned or in flight.
    pub fn assert_idle(&self) -> Vec<Mapping> {
        let mappings = self.table.view().all();
        for mapping in &mappings {
            assert!(!mapping.is_in_use(), "{mapping:x?} is still in use");
            assert_ne!(mapping.dynamic_count | mapping.hold_count, 0, "{mapping:x?} should have left");
        }
        mappings
    }

    /// Once the cached mappings are evicted, the live storage is that of the mappings.
    pub fn assert_nothing_leaked(&self) {
        let (mappings, cached) = (self.assert_idle(), self.table.give_back());
        self.machine().free(cached.into_iter());
        let expected = mappings.iter().filter(|m| m.origin != Origin::Unified).map(|m| Storage {
            host: m.begin..m.end,
            device: m.device,
            private_to: None,
        });
        let mut live = self.machine().live.clone();
        live.sort_by_key(|storage| storage.host.start);
        assert_eq!(live, expected.collect::<Vec<_>>(), "the live storage is not the table's");
    }
}

/// It gets the arguments.
type Kernel<'a> = Box<dyn FnOnce(&mut Machine, &[usize]) + Send + 'a>;
pub type Work<'a> = Box<dyn FnOnce(&mut Machine) + Send + 'a>;

/// One construct's queue.
pub struct Device<'a, 'work> {
    pub system: &'a System,
    pub queue: Vec<Work<'work>>,
}

impl<'work> Device<'_, 'work> {
    /// A race has other threads that may hold shards.
    fn assert_table_is_unlocked(&self) {
        assert!(schedule::is_modelled() || self.system.table.is_unlocked(), "the driver is called under a lock");
    }

    fn before_direct_copy(&self) {
        assert!(self.direct_bytes() != 0 && self.queue.is_empty(), "a copy overtakes the queue, or is out of reach");
        schedule::point();
    }

    fn call(&self) -> Result<()> {
        self.assert_table_is_unlocked();
        let mut machine = self.system.machine();
        machine.calls += 1;
        if machine.failing_call != Some(machine.calls) {
            return Ok(());
        }
        Err(Cause::Device { device: 0, action: "work", reason: "as planned".into(), fault_address: None }.into())
    }

    fn submit(&mut self, work: impl FnOnce(&mut Machine) + Send + 'work) -> Result<()> {
        self.call()?;
        self.queue.push(Box::new(work));
        if !self.system.traits.defers {
            self.drain();
        }
        Ok(())
    }

    fn patch(&mut self, patches: &[Patch]) -> Result<()> {
        patches.iter().try_for_each(|&Patch { device, value, .. }| {
            self.submit(move |machine| machine.device_bytes(device, WORD).copy_from_slice(&value.to_ne_bytes()))
        })
    }

    fn drain(&mut self) {
        for work in self.queue.drain(..) {
            schedule::point();
            work(&mut self.system.machine());
        }
    }

    fn submit_transfers(&mut self, direction: MapType, plan: &Plan) -> Result<()> {
        let (transfers, patches, strided) = if direction == MapType::TO {
            (&plan.uploads, &plan.patches[..], &plan.strided_uploads)
        } else {
            (&plan.downloads, &[][..], &plan.strided_downloads)
        };
        let buffer_bytes = self.system.traits.staging_bytes;
        if buffer_bytes == 0 {
            for &Transfer { host, device, size, .. } in transfers {
                self.submit(move |machine| machine.copy(direction, host, device, size))?;
            }
            self.patch(patches)?;
        } else if let Some(run) = staging::single_run(plan, direction == MapType::TO, buffer_bytes) {
            let transfers = transfers.clone();
            self.submit(move |machine| {
                if direction == MapType::TO {
                    machine.block_bytes(run.start, run.len()).fill(UNWRITTEN);
                }
                transfers.iter().for_each(|it| machine.copy(direction, it.host, it.device, it.size));
            })?;
        } else {
            let mut runs = Runs::default();
            let group = if direction == MapType::TO { Runs::of_uploads } else { Runs::of_downloads };
            group(&mut runs, plan, buffer_bytes);
            self.submit(move |machine| machine.replay(direction, &runs, buffer_bytes))?;
        }
        strided.iter().try_for_each(|&StridedTransfer(span, rows)| {
            self.submit(move |machine| {
                for offset in (0..rows.count).map(|row| row * rows.pitch) {
                    machine.copy(direction, span.host + offset, span.device + offset, rows.width);
                }
            })
        })
    }
}

impl Memory for Device<'_, '_> {
    fn direct_bytes(&self) -> usize {
        if self.system.traits.is_observed { 0 } else { self.system.traits.direct_bytes }
    }

    fn caching(&self) -> Caching {
        if self.system.traits.staging_bytes == 0 { Caching::Always } else { Caching::ThisTime }
    }

    fn may_keep_storage(&mut self, references: &mut [Reference]) -> bool {
        if self.system.traits.staging_bytes == 0 {
            return true;
        }
        let mut new: Vec<_> = references.iter_mut().filter(|it| it.flags.intersects(Flags::NEEDS_STORAGE)).collect();
        let block = new[0].device() >> OFFSET_BITS;
        let sharers = self.system.machine().live.iter().filter(|it| it.device >> OFFSET_BITS == block).count();
        let is_packed =
            sharers == new.len() && new.iter().all(|it| !it.lacks_storage() && it.device() >> OFFSET_BITS == block);
        new.iter_mut().for_each(|it| it.packed_in = block << OFFSET_BITS);
        is_packed
    }

    fn try_allocate(&mut self, item: &Item) -> Option<(usize, Block)> {
        const NEVER_POOLED: usize = 12;
        let private_to = item.kind.contains(MapType::PRIVATE).then(|| index_of(item.name));
        (self.system.traits.staging_bytes == 0 && item.size != NEVER_POOLED)
            .then(|| self.system.machine().allocate([(item.begin..item.end(), private_to)])[0])
    }

    fn copy(&mut self, direction: Direction, host: usize, device: usize, size: usize) {
        self.before_direct_copy();
        self.system.machine().copy(map_type(direction), host, device, size);
    }

    fn write_word(&mut self, device: usize, value: usize) {
        self.before_direct_copy();
        self.system.machine().device_bytes(device, WORD).copy_from_slice(&value.to_ne_bytes());
    }
}

fn map_type(direction: Direction) -> MapType {
    if direction == Direction::ToDevice { MapType::TO } else { MapType::FROM }
}

impl<I: Items> Backend<I> for Device<'_, '_> {
    fn allocate(&mut self, plan: &mut Plan, items: &I) -> Result<()> {
        self.call()?;
        let packs = self.system.traits.staging_bytes != 0;
        let mut new: Vec<_> = plan.references.iter_mut().filter(|it| it.lacks_storage()).collect();
        for neighbours in new.chunks_mut(if packs { usize::MAX } else { 1 }) {
            let ranges = neighbours.iter().map(|it| {
                (
                    it.begin..it.end,
                    it.flags.contains(Flags::PRIVATE).then(|| index_of(items.get(it.item as usize).name)),
                )
            });
            let addresses = self.system.machine().allocate(ranges);
            for (reference, &(address, block)) in neighbours.iter_mut().zip(&addresses) {
                reference.store_at(address, block);
                reference.packed_in = if packs { addresses[0].0 } else { 0 };
            }
        }
        Ok(())
    }

    fn free(&mut self, storage: &[map::Storage]) {
        self.assert_table_is_unlocked();
        assert!(self.queue.is_empty(), "storage is freed under queued work");
        self.system.machine().free(storage.iter().copied());
    }

    fn transfer(&mut self, direction: Direction, plan: &Plan, _: &I) -> Result<()> {
        self.submit_transfers(map_type(direction), plan)
    }

    fn wait(&mut self) -> Result<()> {
        if !self.queue.is_empty() {
            self.call().inspect_err(|_| self.queue.clear())?;
            self.drain();
        }
        Ok(())
    }

    fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    fn before_pause(&mut self) {
        assert!(schedule::is_modelled(), "a lone thread waits for another construct");
    }

    fn is_observed(&self) -> bool {
        self.system.traits.is_observed
    }
}
