//! The events. What they borrow is valid only while the listener is being called.

use crate::{List, Text};
use std::ops::Range;

/// The device number that stands for the host, or for no device.
pub const HOST: i32 = -1;

/// A construct's place, for `Runtime::location`. 0 if there is none. After `ImageUnloaded` a value may be reused.
#[repr(transparent)]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Site(pub usize);

/// A list item's or a symbol's name, for `Runtime::expression`. Otherwise like `Site`.
#[repr(transparent)]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Name(pub usize);

/// Who asked for the work.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Caller {
    pub site: Site,
    /// Empty for a construct.
    pub routine: Text<'static>,
    pub nowait: bool,
}

#[repr(u8)]
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ConstructKind {
    Target,
    /// Also the start of `target data`.
    EnterData,
    /// Also the end of `target data`.
    ExitData,
    Update,
}

/// A list item, after mappers have been expanded.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Item {
    /// What the kernel would see on the host: the variable's address, the pointer's value, or a literal.
    pub base: usize,
    pub begin: usize,
    pub size: usize,
    /// The address of the pointer whose value is `base`, for the kinds that have one.
    pub pointer: usize,
    pub name: Name,
    /// The compilers' `TGT_MAP_` bits, and the constants below.
    pub kind: u32,
    /// Its place in the event's `touches`. 0 if it stays on the host.
    pub touch: u32,
}

impl Item {
    /// A part of an earlier item.
    pub const MEMBER: u32 = 1 << 16;
    /// It maps nothing: `pointer` is a closure's capture of `begin`.
    pub const CAPTURE: u32 = 1 << 17;
    /// Only some rows of the range move.
    pub const STRIDED: u32 = 1 << 18;
    /// All that a mapper was called for.
    pub const MAPPER_SPAN: u32 = 1 << 19;
}

/// A mapping as one construct uses it. The first of a list stands for the host, and is empty.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Touch {
    pub begin: usize,
    pub size: usize,
    /// The device address of `begin`.
    pub address: usize,
    /// The first item that fell in it.
    pub item: u32,
    /// This construct has given it storage.
    pub is_new: bool,
    /// This construct is going to free its storage.
    pub is_leaving: bool,
    /// Storage for one launch, which is not in the present table.
    pub is_private: bool,
}

#[repr(u8)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Clause,
    /// A pointer that is mapped only so that it can be attached. It leaves with its pointee.
    BasePointer,
    /// A `declare target` variable or function.
    Image,
    /// `omp_target_associate_ptr`.
    Association,
}

/// An entry of the present table.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Mapping {
    pub begin: usize,
    pub size: usize,
    /// The device address of `begin`.
    pub address: usize,
    pub name: Name,
    /// `u32::MAX` if no construct can remove it.
    pub dynamic_count: u32,
    pub hold_count: u32,
    pub origin: Origin,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place {
    /// `HOST` or a device's number.
    pub device: i32,
    pub address: usize,
}

/// `rows` runs of `width` bytes, `pitch` apart on both sides. A contiguous copy is one row.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Copying {
    pub to: Place,
    pub from: Place,
    pub width: usize,
    pub rows: usize,
    pub pitch: usize,
    pub name: Name,
    /// It writes a pointer's device value, and `from` is not the program's memory.
    pub attaches: bool,
}

impl Copying {
    /// The bytes that move.
    pub fn size(&self) -> usize {
        self.width * self.rows
    }

    /// Each row's offsets from `to` and from `from`.
    pub fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.rows).map(|row| row * self.pitch..row * self.pitch + self.width)
    }
}

#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Clauses<'a> {
    pub items: List<'a, Item>,
    pub touches: List<'a, Touch>,
}

#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Launching<'a> {
    pub kernel: Name,
    /// 0: not given.
    pub teams: u32,
    pub threads: u32,
    pub clauses: Clauses<'a>,
}

#[repr(u8)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MemoryKind {
    Device,
    Host,
    Shared,
}

/// The causes of failure that a listener can say more about than their message does.
#[repr(C, u8)]
#[derive(Debug, Clone, Copy)]
pub enum Cause<'a> {
    NotPresent {
        begin: usize,
        size: usize,
        motion: bool,
    },
    Extension {
        begin: usize,
        size: usize,
        mapped_begin: usize,
        mapped_size: usize,
        mapped_name: Name,
    },
    BadDevice {
        number: i64,
        count: usize,
    },
    BadHostMemory {
        begin: usize,
        size: usize,
    },
    BadFree {
        address: usize,
    },
    PastBlock {
        block: usize,
        block_size: usize,
        offset: usize,
        size: usize,
    },
    FreedBlock {
        address: usize,
    },
    /// A kernel, or another operation of the device. The address is 0 unless it was a fault at a known address.
    Device {
        in_kernel: bool,
        fault_address: usize,
        reason: Text<'a>,
    },
    Other,
}

#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Event<'a> {
    /// `HOST` if there is none. For a copy, the destination unless that is the host.
    pub device: i32,
    pub caller: Caller,
    pub what: What<'a>,
}

#[repr(C, u8)]
#[derive(Debug, Clone, Copy)]
pub enum What<'a> {
    /// `flags` are the plugin's `TGT_DEVICE_` bits, and `requires` the program's `TGT_REQUIRES_` bits.
    DeviceStarted {
        plugin: Text<'a>,
        name: Text<'a>,
        flags: u32,
        requires: u32,
    },
    /// `begin..end` is where the executable or library lies in the host's memory.
    ImageLoaded {
        begin: usize,
        end: usize,
        image: List<'a, u8>,
        variables: List<'a, Mapping>,
    },
    ImageUnloaded {
        begin: usize,
        end: usize,
        variables: List<'a, Mapping>,
    },
    /// The items have no touches yet.
    ConstructBegan {
        kind: ConstructKind,
        items: List<'a, Item>,
    },
    ConstructEnded {
        kind: ConstructKind,
    },
    /// The items have their mappings, and nothing has been copied in.
    Entered(Clauses<'a>),
    /// The counts are lowered, and nothing has been copied out.
    Released(Clauses<'a>),
    /// An update has found its items.
    Located(Clauses<'a>),
    /// The copies out are done, and this storage is about to be freed.
    Unmapping {
        touch: Touch,
        name: Name,
    },
    CopyBegan(Copying),
    /// The device has finished it.
    CopyEnded(Copying),
    LaunchBegan(Launching<'a>),
    /// The device has finished it.
    LaunchEnded(Launching<'a>),
    /// A routine has begun to allocate a block.
    Allocating,
    /// A routine's block. Mappings have `Touch::is_new` and `Unmapping` instead.
    Allocated {
        kind: MemoryKind,
        address: usize,
        size: usize,
    },
    Freed {
        address: usize,
        size: usize,
    },
    Filled {
        address: usize,
        size: usize,
    },
    /// `omp_get_mapped_ptr` has told the program a device address.
    Revealed {
        address: usize,
    },
    Associated(Mapping),
    Disassociated(Mapping),
    /// The runtime prints `message` next. A construct then aborts, and a routine returns its failure value.
    Failed {
        cause: Cause<'a>,
        variable: Name,
        message: Text<'a>,
    },
    /// In the child.
    Forked,
    /// More may follow, from destructors that offload.
    ProgramEnded,
}
