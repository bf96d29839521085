//! A started device: its driver, its table of mappings and its memory.

use super::{Slot, device_table, images::Images};
use crate::{
    base::{
        error::{Cause, Result},
        settings::SETTINGS,
    },
    device::{
        memory::{Layout, Limits, Pool, Source},
        plugin::{Driver, Properties},
        registry,
    },
    events::{self, Event},
    exec,
    map::{Rules, Sharing, Storage, Table},
};
use omptarget_ffi as ffi;
use omptarget_support::{lock::Lock, message};
use std::{
    any::Any,
    collections::BTreeMap,
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
};

/// What a pool may hold unused, unless the plugin or the user says otherwise.
const USUAL_SPARE: usize = 512 << 20;
const USUAL_SPARE_ON_HOST: usize = 64 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MemoryKind {
    Device = ffi::TGT_ALLOC_DEVICE as isize,
    Host = ffi::TGT_ALLOC_HOST as isize,
    Shared = ffi::TGT_ALLOC_SHARED as isize,
}

impl MemoryKind {
    pub const ALL: [Self; 3] = [Self::Device, Self::Host, Self::Shared];
}

/// A range of host memory that the program has locked.
#[derive(Debug, Clone, Copy)]
pub struct Locked {
    pub size: usize,
    pub device_address: usize,
    pub count: usize,
}

pub struct Device {
    pub number: i32,
    pub slot: &'static Slot,
    pub properties: Properties,
    pub driver: Driver,
    pub table: Table,
    pub(crate) layout: Layout,
    /// Whether the core may copy to and from its memory itself.
    pub has_plain_memory: bool,
    always_attach: bool,
    /// Unless the program requires unified memory.
    sharing: Sharing,
    pools: [Pool; 3],
    pub(super) images: Lock<Images>,
    /// The registry's epoch when the images were last complete.
    pub(super) loaded_epoch: AtomicU64,
    pub locked: Lock<BTreeMap<usize, Locked>>,
    is_parents: AtomicBool,
}

impl Device {
    pub(super) fn start(slot: &'static Slot, count: i32) -> Result<Self> {
        let properties = slot.offer.properties.clone();
        let pool = |kind: MemoryKind| {
            let usual = if kind == MemoryKind::Host { USUAL_SPARE_ON_HOST } else { USUAL_SPARE };
            let spare = match (properties.spare_bytes[kind as usize], properties.memory_bytes) {
                (0, 0) => usual,
                (0, memory) => usual.min(memory as usize / 8),
                (spare, _) => spare as usize,
            };
            let exact = properties.flags & ffi::TGT_DEVICE_EXACT_BLOCKS != 0;
            Pool::new(Limits {
                spare: SETTINGS.pool_bytes.unwrap_or(spare),
                largest: SETTINGS.largest_pooled.unwrap_or(usize::MAX),
                exact,
            })
        };
        slot.offer.plugin.set_requires(registry::requires());
        Ok(Self {
            number: slot.number,
            slot,
            driver: Driver::start(slot.offer.plugin, slot.offer.index, slot.number, count)?,
            table: Table::default(),
            layout: Layout {
                // A cache line; on an accelerator, what its own libraries expect.
                block_alignment: if properties.is_cpu() { 64 } else { 256 },
                // An accelerator gains more from blocks that start on its own boundaries than from the host's low bits.
                inner_alignment: if properties.is_cpu() { 256 } else { 1 },
                is_staggered: properties.is_cpu(),
                packed_bytes: properties.staging_bytes,
            },
            has_plain_memory: properties.flags & ffi::TGT_DEVICE_PLAIN_MEMORY != 0,
            always_attach: SETTINGS.always_attach,
            sharing: if properties.flags & ffi::TGT_DEVICE_ZERO_COPY != 0 {
                Sharing::ZeroCopy
            } else {
                Sharing::Separate
            },
            pools: MemoryKind::ALL.map(pool),
            properties,
            images: Lock::default(),
            loaded_epoch: AtomicU64::new(0),
            locked: Lock::default(),
            is_parents: AtomicBool::new(false),
        })
    }

    pub(super) fn announce(&'static self) {
        exec::watch_for_faults();
        log::debug!("device {} has started", self.number);
        events::ompt::connect();
        events::emit(|| Event::DeviceStarted { device: self });
    }

    #[inline]
    pub fn rules(&self) -> Rules {
        let sharing = if registry::requires_unified_memory() { Sharing::Unified } else { self.sharing };
        Rules { sharing, always_attach: self.always_attach }
    }

    #[inline]
    pub(crate) fn memory(&self, kind: MemoryKind) -> Memory<'_> {
        Memory { pool: &self.pools[kind as usize], driver: &self.driver, kind }
    }

    #[inline(always)]
    pub(crate) fn free(&self, lane: usize, storage: impl Iterator<Item = Storage>) {
        let memory = self.memory(MemoryKind::Device);
        let mut session = memory.pool.session(lane, &memory);
        storage.for_each(|storage| session.free(storage));
    }

    /// Gives back all memory that is not in use. The caller holds no pool's lock.
    pub fn give_back_memory(&self) {
        if self.is_usable() {
            self.free(0, self.table.give_back().into_iter());
            MemoryKind::ALL.into_iter().map(|kind| self.memory(kind)).for_each(|memory| memory.pool.drain(&memory));
        }
    }

    /// Describes the device on standard output.
    pub fn print(&self) {
        let Properties { name, vendor, architecture, memory_bytes, .. } = &self.properties;
        let (uid, memory) = (self.slot.uid().to_string_lossy().into_owned(), format!("{memory_bytes} bytes"));
        message::output(&format!("Device {}:\n", self.number));
        let labels = ["Name", "Plugin", "Vendor", "Architecture", "UID", "Memory"];
        for (label, value) in
            labels.into_iter().zip([name, &self.driver.plugin.name, vendor, architecture, &uid, &memory])
        {
            message::device_fact(label, value);
        }
        self.driver.print_details();
    }

    #[inline]
    pub fn is_usable(&self) -> bool {
        !self.is_parents.load(Ordering::Relaxed)
    }

    pub(super) fn check_usable(&self) -> Result<()> {
        if self.is_usable() {
            return Ok(());
        }
        let number = self.number;
        Err(Cause::Unsupported(format!(
            "device {number} was started before fork, so the child cannot use it; fork first"
        ))
        .into())
    }

    /// Keeps every other thread out of the table and the images, for `fork`. Pools are locked under tables, so later.
    pub fn freeze_table(&'static self) -> Box<dyn Any> {
        let (locked, images) = (self.locked.lock(), self.images.lock());
        let mut view = self.table.view();
        view.take_all();
        Box::new((locked, images, view))
    }

    pub fn freeze_pools(&'static self) -> Box<dyn Any> {
        Box::new(self.pools.each_ref().map(Pool::freeze))
    }

    /// Only a CPU device's state is copied by `fork`.
    pub fn resume_in_child(&self) {
        self.table.view().forget_other_threads();
        self.images.lock().loader = None;
        if !self.properties.is_cpu() {
            self.is_parents.store(true, Ordering::Relaxed);
            self.loaded_epoch.store(0, Ordering::Relaxed);
        }
    }
}

/// One kind of a device's memory.
pub(crate) struct Memory<'a> {
    pub pool: &'a Pool,
    driver: &'a Driver,
    kind: MemoryKind,
}

impl Source for Memory<'_> {
    fn allocate(&self, size: usize, host: usize) -> Result<usize> {
        self.driver.allocate(size, host, self.kind as u32)
    }

    fn free(&self, address: usize) {
        // SAFETY: the pool gives back only slabs that it got from `allocate` and that nothing uses.
        if let Err(error) = unsafe { self.driver.free(address) } {
            message::print("error", error);
        }
    }

    /// Devices may share their memory, as CPU devices do.
    fn relieve_pressure(&self) {
        device_table::started().for_each(Device::give_back_memory);
    }
}
