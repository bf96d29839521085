//! One stream of what the runtime does, for whoever listens. With no listener, an event costs one branch.
//!
//! Events are sent on the thread that does the work, under none of the runtime's locks.

mod debug;
mod info;
mod lend;
mod listeners;
pub(crate) mod ompt;

pub use info::{dump_tables, flags as info_flags, set_flags as set_info_flags};
pub use omptarget_listener::ConstructKind;

use crate::{
    abi::decode::{Binary, Geometry},
    base::{
        error::Error,
        source::{Name, Site},
    },
    device::{Device, MemoryKind},
    map::{Item, Mapping, Reference, Rows},
};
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
    pub device: Option<&'static Device>,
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
    fn device(&self) -> Option<&'static Device> {
        self.to.device.or(self.from.device)
    }
}

#[derive(Clone, Copy)]
pub struct Launching<'a> {
    pub device: &'static Device,
    pub kernel: Name,
    pub geometry: &'a Geometry,
    pub items: &'a [Item],
    /// Each item's `touch` is its place here. The first stands for the host.
    pub references: &'a [Reference],
}

#[derive(Clone, Copy)]
pub enum Event<'a> {
    DeviceStarted {
        device: &'static Device,
    },
    ImageLoaded {
        device: &'static Device,
        binary: &'a Binary,
        image: &'a [u8],
        variables: &'a [Mapping],
    },
    ImageUnloaded {
        device: &'static Device,
        binary: &'a Binary,
        variables: &'a [Mapping],
    },
    ConstructBegan {
        device: &'static Device,
        caller: Caller,
        kind: ConstructKind,
        items: &'a [Item],
    },
    ConstructEnded {
        device: &'static Device,
        caller: Caller,
        kind: ConstructKind,
    },
    /// The items have their mappings, and nothing has been copied in. New storage has `Flags::STORED`.
    Entered {
        device: &'static Device,
        caller: Caller,
        items: &'a [Item],
        references: &'a [Reference],
    },
    /// The counts are lowered, and nothing has been copied out. What is about to go has a `Flags::FREES_STORAGE` bit.
    Released {
        device: &'static Device,
        items: &'a [Item],
        references: &'a [Reference],
    },
    /// An update has found its items.
    Located {
        device: &'static Device,
        items: &'a [Item],
        references: &'a [Reference],
    },
    /// The copies out are done, and this storage is about to be freed.
    Unmapping {
        device: &'static Device,
        caller: Caller,
        reference: &'a Reference,
        name: Name,
    },
    CopyBegan {
        caller: Caller,
        copy: &'a Copying,
    },
    /// The device has finished it.
    CopyEnded {
        caller: Caller,
        copy: &'a Copying,
    },
    LaunchBegan {
        caller: Caller,
        launch: &'a Launching<'a>,
    },
    /// The device has finished it.
    LaunchEnded {
        caller: Caller,
        launch: &'a Launching<'a>,
    },
    /// A routine has begun to allocate a block.
    Allocating {
        device: &'static Device,
        caller: Caller,
    },
    Allocated {
        device: &'static Device,
        caller: Caller,
        kind: MemoryKind,
        address: usize,
        size: usize,
    },
    Freed {
        device: &'static Device,
        caller: Caller,
        address: usize,
    },
    Filled {
        device: &'static Device,
        caller: Caller,
        address: usize,
        size: usize,
    },
    /// `omp_get_mapped_ptr` has told the program a device address.
    Revealed {
        device: &'static Device,
        caller: Caller,
        address: usize,
    },
    Associated {
        device: &'static Device,
        mapping: &'a Mapping,
    },
    Disassociated {
        device: &'static Device,
        mapping: &'a Mapping,
    },
    /// Its message follows. A construct then aborts.
    Failed {
        caller: Caller,
        error: &'a Error,
    },
    /// In the child.
    Forked,
    ProgramEnded,
}

static IS_ACTIVE: AtomicBool = AtomicBool::new(false);

/// While this holds, transfers and kernels run one by one, so that each can be timed.
#[inline(always)]
pub fn is_active() -> bool {
    IS_ACTIVE.load(Ordering::Relaxed)
}

fn activate() {
    IS_ACTIVE.store(true, Ordering::Relaxed);
}

/// Connects the listeners that the environment asks for.
pub fn start() {
    debug::start();
    info::start();
    listeners::start();
}

#[inline(always)]
pub fn emit<'a>(event: impl FnOnce() -> Event<'a>) {
    if is_active() {
        send(&event());
    }
}

#[cold]
#[inline(never)]
fn send(event: &Event<'_>) {
    info::listen(event);
    ompt::listen(event);
    listeners::listen(event);
}
