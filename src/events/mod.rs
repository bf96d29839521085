//! One stream of what the runtime does, for the sinks. With no active sink, an event costs one branch.
//!
//! Events are sent on the thread that does the work, under none of the runtime's locks.

mod debug;
pub mod info;
pub mod listeners;
mod to_abi;

pub use omptarget_listener::ConstructKind;

use crate::{
    base::{Error, Name, Site},
    map::{Item, Mapping, Reference, Rows, Table},
};
use omptarget_listener::{CompilerFault, Wait};
use once_cell::race::OnceRef;
use std::sync::atomic::{AtomicBool, Ordering};

/// Who asked for the work.
#[derive(Debug, Clone, Copy, Default)]
pub struct Caller {
    /// A construct's place.
    pub site: Site,
    /// The routine's name, if it is no construct.
    pub routine: Option<&'static str>,
    pub nowait: bool,
}

/// `None` is the host.
#[derive(Clone, Copy)]
pub struct Place {
    pub device: Option<i32>,
    pub address: usize,
}

#[derive(Clone, Copy)]
pub struct Copying {
    pub to: Place,
    pub from: Place,
    /// The bytes that move.
    pub size: usize,
    /// How they are spread, on both sides, if they are not contiguous.
    pub rows: Option<Rows>,
    pub name: Name,
    /// It writes a pointer's device value, and `from` is not the program's memory.
    pub attaches: bool,
}

impl Copying {
    /// The destination, unless that is the host.
    pub fn device(&self) -> Option<i32> {
        self.to.device.or(self.from.device)
    }
}

#[derive(Clone, Copy)]
pub struct Launching<'a> {
    pub device: i32,
    pub kernel: Name,
    /// 0 if the device chooses.
    pub teams: u32,
    pub items: &'a [Item],
    /// Each item's `reference` is its index here. The first stands for the host.
    pub references: &'a [Reference],
}

/// A `device` is an OpenMP device number, and a `binary` the address by which it has registered.
#[derive(Clone, Copy)]
#[rustfmt::skip]
pub enum Event<'a> {
    /// It and `ImageLoaded` are sent even if no sink is active. It has `TGT_DEVICE_` and `TGT_REQUIRES_` bits.
    DeviceStarted { device: i32, flags: u32, requires: u32 },
    ImageLoaded { device: i32, binary: usize, image: &'a [u8], variables: &'a [Mapping] },
    ImageUnloaded { device: i32, binary: usize, variables: &'a [Mapping] },
    ConstructBegan { device: i32, caller: Caller, kind: ConstructKind, items: &'a [Item] },
    /// About a list item of the construct that has just begun.
    Miscompiled { device: i32, caller: Caller, fault: CompilerFault, variable: Name },
    ConstructEnded { device: i32, caller: Caller, kind: ConstructKind },
    /// The construct or routine has waited for the device. Without a cause, run-ahead would have removed that wait.
    Waited { device: i32, caller: Caller, cause: Option<Wait>, variable: Name },
    /// The items have their mappings, and nothing has been copied in. New storage has `Flags::STORED`.
    Entered { device: i32, caller: Caller, items: &'a [Item], references: &'a [Reference] },
    /// The counts are lowered, and nothing has been copied out. What is about to go has a `Flags::FREES_STORAGE` bit.
    Released { device: i32, items: &'a [Item], references: &'a [Reference] },
    /// An update has found its items.
    Located { device: i32, items: &'a [Item], references: &'a [Reference] },
    /// The copies out are done, and this storage is about to be freed.
    Unmapping { device: i32, caller: Caller, reference: &'a Reference, name: Name },
    CopyBegan { caller: Caller, copy: &'a Copying },
    /// The device has finished it.
    CopyEnded { caller: Caller, copy: &'a Copying },
    LaunchBegan { caller: Caller, launch: &'a Launching<'a> },
    /// The device has finished it.
    LaunchEnded { caller: Caller, launch: &'a Launching<'a> },
    /// A routine has begun to allocate a block.
    Allocating { device: i32, caller: Caller },
    Allocated { device: i32, caller: Caller, is_host_accessible: bool, address: usize, size: usize },
    Freed { device: i32, caller: Caller, address: usize },
    Filled { device: i32, caller: Caller, address: usize, size: usize },
    /// `omp_get_mapped_ptr` has told the program a device address.
    AddressQueried { device: i32, caller: Caller, address: usize },
    Associated { device: i32, mapping: &'a Mapping },
    Disassociated { device: i32, mapping: &'a Mapping },
    /// Its message follows. A construct then aborts.
    Failed { caller: Caller, error: &'a Error },
    /// In the child.
    Forked,
    ProgramEnded,
}

static IS_ACTIVE: AtomicBool = AtomicBool::new(false);

/// While this holds, transfers and kernels run one by one, so that each can be timed.
#[inline]
pub fn is_active() -> bool {
    IS_ACTIVE.load(Ordering::Relaxed)
}

pub fn activate() {
    IS_ACTIVE.store(true, Ordering::Relaxed);
}

pub type Sink = fn(&Event<'_>);

/// What a sink may ask about the devices.
pub trait Devices: Sync {
    fn count(&self) -> i32;
    /// `None` until the device has started.
    fn table(&self, device: i32) -> Option<&'static Table>;
    fn has_separate_memory(&self, device: i32) -> bool;
    /// Copies from a device without an event, and returns whether it could.
    ///
    /// # Safety
    /// The range lies in one live block or mapping of the device.
    unsafe fn read(&self, device: i32, address: usize, into: &mut [u8]) -> bool;
}

static DEVICES: OnceRef<'static, &dyn Devices> = OnceRef::new();
static SINK: OnceRef<'static, Sink> = OnceRef::new();

fn devices() -> &'static dyn Devices {
    *DEVICES.get().expect("sinks run only after `connect`")
}

pub fn connect(devices: &'static &dyn Devices, sink: &'static Sink) {
    DEVICES.get_or_init(|| devices);
    SINK.get_or_init(|| sink);
}

/// Activates the sinks that the environment asks for.
pub fn start() {
    debug::start();
    info::start();
    listeners::start();
}

#[inline]
pub fn emit<'a>(event: impl FnOnce() -> Event<'a>) {
    if is_active() {
        send(&event());
    }
}

#[cold]
#[inline(never)]
pub fn send(event: &Event<'_>) {
    SINK.get().inspect(|sink| sink(event));
}
