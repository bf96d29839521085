//! A simulated host and device. Their addresses are mere numbers, and every access is checked.

use super::{interleavings::schedule, quick};
use crate::{
    base::error::{Cause, Result},
    device::memory::staging::{Content, Cursor, Runs},
    exec::protocol::{Backend, Construct, Step},
    map::{
        self, Block, Clauses, Flags, Item, MapType, Mapping, Origin, Patch, Plan, Rules, StridedTransfer, Table,
        Transfer, quick::Notes,
    },
};
use std::{
    ops::Range,
    sync::{Arc, Mutex, MutexGuard},
};

pub const WORD: usize = size_of::<usize>();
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
    pub is_contended: bool,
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
    /// Small transfers are made under the table's locks.
    pub is_brief: bool,
    pub is_observed: bool,
    /// A construct is first offered to the quick rules.
    pub tries_quickly: bool,
    /// If not 0, a construct's new mappings share a block, and transfers go through buffers of this size.
    pub staging_bytes: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Directive {
    EnterData,
    ExitData,
    Update,
    Target,
}

/// What a thread keeps from one construct to the next.
pub type Lists = (Plan, Notes);

/// What all threads share.
pub struct System {
    pub table: Table,
    pub rules: Rules,
    pub traits: Traits,
    machine: Mutex<Machine>,
}

impl System {
    pub fn new(machine: Machine, traits: Traits, rules: Rules) -> Arc<Self> {
        Arc::new(Self { table: Table::default(), rules, traits, machine: Mutex::new(machine) })
    }

    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        self.machine.try_lock().expect("threads do not switch while they have the machine")
    }

    /// Runs a construct. `kernel` gets the arguments, and only a `Target` calls it.
    pub fn run(
        &self,
        (plan, notes): &mut Lists,
        directive: Directive,
        clauses: &Clauses,
        kernel: impl FnOnce(&mut Machine, &[usize]),
    ) -> Result<()> {
        let backend = Device { system: self, queue: Vec::new() };
        let mut construct =
            Construct { table: &self.table, plan, clauses: &mut clauses.clone(), rules: self.rules, backend };
        let mut kernel: Option<Kernel<'_>> = Some(Box::new(kernel));
        let outcome =
            quick::try_quickly(&mut construct, notes, directive, &mut kernel).and_then(|is_done| match directive {
                _ if is_done => Ok(()),
                Directive::EnterData => construct.enter_data(),
                Directive::ExitData => construct.exit_data(),
                Directive::Update => construct.update(),
                Directive::Target => construct.target(|device, plan, items| {
                    let arguments = items.iter().filter(|item| item.kind.contains(MapType::ARGUMENT));
                    device.launch(&mut kernel, arguments.map(|item| plan.translate(item)).collect())
                }),
            });
        assert!(construct.backend.is_idle(), "a construct has returned before its work was done");
        outcome
    }

    /// The live storage that is not private and that no mapping has: that of resting mappings.
    pub fn spare(&self, machine: &Machine) -> Vec<Storage> {
        let mappings = self.table.view().all();
        let is_spare = |storage: &&Storage| {
            storage.private_to.is_none() && mappings.iter().all(|mapping| mapping.device != storage.device)
        };
        machine.live.iter().filter(is_spare).cloned().collect()
    }

    /// Between constructs, nothing is pinned or fenced.
    pub fn assert_at_rest(&self) -> Vec<Mapping> {
        let mappings = self.table.view().all();
        for mapping in &mappings {
            assert!(!mapping.is_in_use(), "a pin or a fence is left on {mapping:x?}");
            assert_ne!(mapping.dynamic_count | mapping.hold_count, 0, "{mapping:x?} should have left");
        }
        mappings
    }

    /// Once the resting mappings are evicted, the live storage is that of the mappings.
    pub fn assert_nothing_leaked(&self) {
        let (mappings, resting) = (self.assert_at_rest(), self.table.give_back());
        self.machine().free(resting.into_iter());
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
pub type Kernel<'a> = Box<dyn FnOnce(&mut Machine, &[usize]) + 'a>;
type Work<'a> = Box<dyn FnOnce(&mut Machine) + 'a>;

/// One construct's queue.
pub struct Device<'a> {
    pub system: &'a System,
    queue: Vec<Work<'a>>,
}

impl<'a> Device<'a> {
    fn call(&self) -> Result<()> {
        let mut machine = self.system.machine();
        machine.calls += 1;
        if machine.failing_call != Some(machine.calls) {
            return Ok(());
        }
        Err(Cause::Device { device: 0, action: "work", reason: "as planned".into(), fault_address: None }.into())
    }

    pub fn launch(&mut self, kernel: &mut Option<Kernel<'a>>, arguments: Vec<usize>) -> Result<()> {
        let kernel = kernel.take().expect("a kernel runs once");
        self.submit(move |machine| kernel(machine, &arguments))
    }

    fn submit(&mut self, work: impl FnOnce(&mut Machine) + 'a) -> Result<()> {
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

    fn transfer(&mut self, direction: MapType, plan: &Plan) -> Result<()> {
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

impl Backend for Device<'_> {
    fn allocate(&mut self, plan: &mut Plan, items: &[Item]) -> Result<()> {
        self.call()?;
        // The enclosing items that the rules have added come first, and are not the program's.
        let added = items.iter().take_while(|item| item.kind.contains(MapType::ENCLOSING)).count();
        let packs = self.system.traits.staging_bytes != 0;
        let mut new: Vec<_> = plan.references.iter_mut().filter(|t| t.flags.intersects(Flags::NEEDS_STORAGE)).collect();
        for neighbours in new.chunks_mut(if packs { usize::MAX } else { 1 }) {
            let ranges = neighbours
                .iter()
                .map(|t| (t.begin..t.end, t.flags.contains(Flags::PRIVATE).then(|| t.item as usize - added)));
            let addresses = self.system.machine().allocate(ranges);
            for (reference, &(address, block)) in neighbours.iter_mut().zip(&addresses) {
                reference.store_at(address, block);
                reference.packed_in = if packs { addresses[0].0 } else { 0 };
            }
        }
        Ok(())
    }

    fn free(&mut self, plan: &Plan, flags: Flags) {
        assert!(self.is_idle(), "storage is freed under queued work");
        self.system.machine().free(plan.storage(flags));
    }

    fn upload(&mut self, plan: &Plan, _: &[Item]) -> Result<()> {
        self.transfer(MapType::TO, plan)
    }

    fn download(&mut self, plan: &Plan, _: &[Item]) -> Result<()> {
        self.transfer(MapType::FROM, plan)
    }

    fn wait(&mut self) -> Result<()> {
        if !self.is_idle() {
            self.call().inspect_err(|_| self.queue.clear())?;
            self.drain();
        }
        Ok(())
    }

    fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    fn is_brief(&self, _: usize) -> bool {
        self.system.traits.is_brief && self.is_idle()
    }

    fn is_contended(&self) -> bool {
        self.system.machine().is_contended
    }

    fn note_contention(&mut self) {
        assert!(schedule::is_modelled(), "a lone thread waits for a pin or a fence");
        self.system.machine().is_contended = true;
    }

    fn is_observed(&self) -> bool {
        self.system.traits.is_observed
    }

    fn observe(&mut self, _: Step, _: &Plan, _: &[Item]) {}
}
