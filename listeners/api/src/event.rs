//! The events. Borrowed data is valid only during the call to the listener.

use crate::{List, Text};
use std::ops::Range;

/// The device number that stands for the host, or for no device.
pub const HOST: i32 = -1;

/// A handle to a construct's source location, for `Runtime::location`, or 0. After `ImageUnloaded` a value may be
/// reused.
#[repr(transparent)]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site(pub usize);

/// A handle to the name of a list item or symbol, for `Runtime::expression`. It lives as long as a `Site` does.
#[repr(transparent)]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Name(pub usize);

/// The construct or routine that caused an event.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Caller {
    pub site: Site,
    /// Empty for a construct.
    pub routine: Text<'static>,
    /// It has `nowait`, or is an asynchronous routine.
    pub is_deferred: bool,
}

impl Caller {
    pub fn is_construct(&self) -> bool {
        self.routine.as_str().is_empty()
    }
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
    pub name: Name,
    /// The compilers' `TGT_MAP_` bits, and the constants below.
    pub kind: u64,
    /// Its index in the event's `references`. 0 if it stays on the host.
    pub reference: u32,
}

impl Item {
    /// A part of an earlier item.
    pub const MEMBER: u64 = 1 << 16;
    /// It maps nothing: it is a closure's capture.
    pub const CAPTURE: u64 = 1 << 17;
    /// The whole array or struct that a mapper was called for.
    pub const MAPPER_SPAN: u64 = 1 << 19;

    /// Whether it has any of these bits of `kind`.
    pub fn has(&self, bits: u64) -> bool {
        self.kind & bits != 0
    }
}

/// A construct's reference to a mapping. The first in a list is empty, and stands for the items that stay on the host.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Reference {
    pub begin: usize,
    pub size: usize,
    /// The device address of `begin`.
    pub address: usize,
    /// The index of the first item that lies in it.
    pub item: u32,
    /// This construct has given it storage.
    pub is_new: bool,
    /// Storage for one launch, which is not in the present table.
    pub is_private: bool,
    /// It holds a Fortran descriptor and nothing else.
    pub is_descriptor: bool,
}

/// A `declare target` variable or function.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Variable {
    pub begin: usize,
    pub size: usize,
    /// The device address of `begin`.
    pub address: usize,
    pub name: Name,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct DeviceAddress {
    /// `HOST` or a device's number.
    pub device: i32,
    pub address: usize,
}

/// `rows` runs of `width` bytes, `pitch` apart on both sides. A contiguous copy is one row.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Transfer {
    pub to: DeviceAddress,
    pub from: DeviceAddress,
    pub width: usize,
    pub rows: usize,
    pub pitch: usize,
    pub name: Name,
    /// It writes a pointer's device value, and `from` is not the program's memory.
    pub attaches: bool,
}

impl Transfer {
    /// The bytes that move.
    pub fn size(&self) -> usize {
        self.width * self.rows
    }

    /// From the first byte of the first row to the last of the last.
    pub fn span(&self) -> usize {
        self.rows.saturating_sub(1) * self.pitch + self.width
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
    pub references: List<'a, Reference>,
}

#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct KernelLaunch<'a> {
    pub kernel: Name,
    pub clauses: Clauses<'a>,
}

/// The causes of failure that a listener can say more about than their message does.
#[repr(C, u8)]
#[derive(Debug, Clone, Copy)]
pub enum Cause<'a> {
    NotPresent {
        begin: usize,
        size: usize,
    },
    Extension {
        size: usize,
        mapped_begin: usize,
        mapped_size: usize,
    },
    BadDevice,
    BadHostMemory {
        begin: usize,
    },
    BadFree {
        address: usize,
    },
    PastBlock {
        block: usize,
    },
    FreedBlock {
        address: usize,
    },
    /// In or after a launch, or in other work of the device. The address is 0 unless it was a fault at a known address.
    Device {
        in_kernel: bool,
        fault_address: usize,
        reason: Text<'a>,
    },
    Other,
}

/// A known case in which a compiler passes something other than what the program wrote.
#[repr(u8)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CompilerFault {
    /// A section of an update has arrived without its step.
    LostStep,
    /// `use_device_ptr` has got the address of a Fortran `c_ptr`, and not its value.
    UntranslatedCPtr,
}

/// Why a construct or a routine must wait for the device, even with run-ahead.
#[repr(u8)]
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Wait {
    CopyBack,
    /// An upload is too large to be staged.
    LargeUpload,
    /// The work may touch unified, pinned, managed or zero-copy memory.
    HostMemory,
    /// It may touch device memory whose address the program holds, or the program is being given such an address.
    DeviceAddress,
    /// It may touch another device's memory.
    OtherDevice,
    /// The kernel may print, or call the host in another way.
    HostCall,
    /// The kernel's image shares a `declare target` variable with another image.
    SharedVariable,
}

#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Event<'a> {
    /// `HOST` if there is none, and for a failure. For a copy, the destination unless that is the host.
    pub device: i32,
    pub caller: Caller,
    pub kind: EventKind<'a>,
}

#[repr(C, u8)]
#[derive(Debug, Clone, Copy)]
pub enum EventKind<'a> {
    /// `flags` are the plugin's `TGT_DEVICE_` bits, and `requires` the program's `TGT_REQUIRES_` bits.
    DeviceStarted {
        flags: u32,
        requires: u32,
    },
    ImageLoaded(List<'a, Variable>),
    ImageUnloaded(List<'a, Variable>),
    ConstructBegan(ConstructKind),
    /// A list item of the construct that has just begun.
    Miscompiled {
        fault: CompilerFault,
        variable: Name,
    },
    ConstructEnded(ConstructKind),
    /// The construct or routine has waited for the device, and run-ahead would have removed that wait.
    WaitedNeedlessly,
    /// It has waited, as it would with run-ahead. `variable` is the item that forces this, if one is known.
    Waited {
        cause: Wait,
        variable: Name,
    },
    /// The items have their mappings, and nothing has been copied in.
    Entered(Clauses<'a>),
    /// The copies out are done, and a mapping's storage is about to be freed.
    Unmapping {
        address: usize,
    },
    CopyBegan(Transfer),
    /// The device has finished it.
    CopyEnded(Transfer),
    LaunchBegan(KernelLaunch<'a>),
    /// The device has finished it.
    LaunchEnded(KernelLaunch<'a>),
    /// A routine has begun to allocate a block.
    Allocating,
    /// A routine has allocated a block. Mappings have `Reference::is_new` and `Unmapping` instead.
    Allocated {
        address: usize,
        size: usize,
        is_host_accessible: bool,
    },
    /// A routine's block is about to be freed.
    Freed {
        address: usize,
    },
    Filled {
        address: usize,
        size: usize,
    },
    /// `omp_get_mapped_ptr` has told the program a device address.
    AddressQueried {
        address: usize,
    },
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
