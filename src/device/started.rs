//! A started device, and its parts.

use super::{
    Slot,
    discovery::DeviceInfo,
    images::Images,
    locked::LockedRanges,
    memory::{Freed, Layout, Memory, MemoryKind, Pools, Quarantine},
    plugin::{Driver, Properties},
    registry,
    run_ahead::Tracker,
};
use crate::{
    base::{Cause, Result, SETTINGS},
    map::{Rules, Sharing, Storage, Table},
};
use omptarget_support::message;
use std::{
    any::Any,
    sync::atomic::{AtomicBool, Ordering},
};

pub struct Device {
    number: i32,
    slot: &'static Slot,
    properties: Properties,
    driver: Driver,
    table: Table,
    layout: Layout,
    /// Unless the program requires unified memory.
    sharing: Sharing,
    always_attach: bool,
    pools: Pools,
    quarantine: Quarantine,
    tracker: Tracker,
    images: Images,
    locked: LockedRanges,
    inherited_by_fork: AtomicBool,
}

impl Device {
    pub(super) fn start(slot: &'static Slot, count: i32) -> Result<Self> {
        let DeviceInfo { plugin, index, properties } = slot.info.clone();
        plugin.set_requires(registry::requires());
        let driver = Driver::start(plugin, index, slot.number, count)?;
        Ok(Self {
            number: slot.number,
            slot,
            table: Table::default(),
            layout: Layout::of(&properties),
            sharing: if properties.is_zero_copy { Sharing::ZeroCopy } else { Sharing::Separate },
            always_attach: SETTINGS.always_attach,
            pools: Pools::new(&properties, &driver),
            quarantine: Quarantine::default(),
            tracker: Tracker::new(slot.number, &driver, &properties),
            driver,
            properties,
            images: Images::default(),
            locked: LockedRanges::default(),
            inherited_by_fork: AtomicBool::new(false),
        })
    }

    #[inline]
    pub fn number(&self) -> i32 {
        self.number
    }

    /// The same device, which lives for ever.
    pub(super) fn started(&self) -> &'static Self {
        self.slot.device().expect("a device is used only once it has started")
    }

    #[inline]
    pub fn tracker(&self) -> &Tracker {
        &self.tracker
    }

    pub(crate) fn quarantine(&self) -> &Quarantine {
        &self.quarantine
    }

    pub(super) fn info(&self) -> &DeviceInfo {
        &self.slot.info
    }

    #[inline]
    pub fn properties(&self) -> &Properties {
        &self.properties
    }

    #[inline]
    pub fn driver(&self) -> &Driver {
        &self.driver
    }

    #[inline]
    pub fn table(&self) -> &Table {
        &self.table
    }

    #[inline]
    pub(crate) fn layout(&self) -> Layout {
        self.layout
    }

    #[inline]
    pub(super) fn images(&self) -> &Images {
        &self.images
    }

    pub(crate) fn locked_ranges(&self) -> &LockedRanges {
        &self.locked
    }

    #[inline]
    pub fn rules(&self) -> Rules {
        let sharing = if registry::requires_unified_memory() { Sharing::Unified } else { self.sharing };
        Rules { sharing, always_attach: self.always_attach }
    }

    #[inline]
    pub(crate) fn memory(&self, kind: MemoryKind) -> Memory<'_> {
        self.pools.memory(kind, self)
    }

    /// Frees the storage of mappings that have ended.
    #[inline]
    pub(crate) fn free(&self, arena: usize, storage: impl Iterator<Item = Storage>) {
        if self.tracker.has_nodes() { self.free_tracked(arena, storage) } else { self.free_now(arena, storage) }
    }

    #[inline(never)]
    fn free_tracked(&self, arena: usize, storage: impl Iterator<Item = Storage>) {
        let (hidden, mut exposed) = self.tracker.forget(storage);
        let unguarded = exposed.extract_if(.., |_| !self.driver.can_synchronize_device());
        self.free_now(arena, hidden.into_iter().chain(unguarded));
        exposed.into_iter().for_each(|storage| self.free_after_other_libraries(Freed::Mapping(storage)));
    }

    #[inline]
    pub(super) fn free_now(&self, arena: usize, storage: impl Iterator<Item = Storage>) {
        let memory = self.memory(MemoryKind::Device);
        let mut allocator = memory.pool.allocator(arena, &memory);
        for storage in storage {
            allocator.free(storage);
        }
    }

    /// Returns all unused memory to the driver. The caller holds no pool's lock.
    pub fn give_back_memory(&self) {
        if self.is_usable() {
            self.free(0, self.table.give_back().into_iter());
            self.empty_quarantine();
            MemoryKind::ALL.into_iter().map(|kind| self.memory(kind)).for_each(|memory| memory.pool.drain(&memory));
        }
    }

    /// Describes the device on standard output.
    pub fn print(&self) {
        let Properties { name, vendor, architecture, memory_bytes, .. } = &self.properties;
        let (uid, memory) = (self.info().uid(), format!("{memory_bytes} bytes"));
        message::output(&format!("Device {}:\n", self.number));
        let labels = ["Name", "Plugin", "Vendor", "Architecture", "UID", "Memory"];
        let values = [name, &self.driver.plugin.name, vendor, architecture, &uid, &memory];
        labels.into_iter().zip(values).for_each(|(label, value)| message::device_fact(label, value));
        self.driver.print_details();
    }

    #[inline]
    pub fn is_usable(&self) -> bool {
        !self.inherited_by_fork.load(Ordering::Relaxed)
    }

    pub(super) fn check_usable(&self) -> Result<()> {
        let text = || format!("device {} was started before fork, so the child cannot use it; fork first", self.number);
        if self.is_usable() { Ok(()) } else { Err(Cause::Unsupported(text()).into()) }
    }

    /// Takes all locks but the pools', for `fork`.
    pub fn freeze(&'static self) -> Box<dyn Any> {
        let first = (self.tracker.shared.lock(), self.quarantine.freeze(), self.locked.freeze(), self.images.freeze());
        let mut view = self.table.view();
        view.take_all();
        Box::new((first, view))
    }

    pub fn freeze_pools(&'static self) -> Box<dyn Any> {
        self.pools.freeze()
    }

    /// Lets go of what all constructs in progress have pinned. Their kernels may still run, so that storage is never
    /// freed.
    pub fn abandon_constructs(&self) {
        self.memory(MemoryKind::Device).pool.leak_mapped_blocks();
        let mut view = self.table.view();
        view.take_all();
        view.forget_other_threads();
    }

    pub fn resume_in_child(&self) {
        self.table.view().forget_other_threads();
        self.locked.resume_in_child();
        self.images.resume_in_child();
        self.inherited_by_fork.store(!self.properties.survives_fork, Ordering::Relaxed);
    }
}
