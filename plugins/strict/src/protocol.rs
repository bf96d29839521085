//! The messages between the program and its kernel process.

use serde::{Deserialize, Serialize};
use std::{ffi::CString, ops::Range};

/// The kernel process's first request.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub number: i32,
    pub count: i32,
    /// Where device memory lies. The program keeps this range inaccessible.
    pub arena: Range<usize>,
    pub libraries: Vec<CString>,
    /// The processors that kernels may use. If the list is empty, the process keeps the mask that it inherited.
    pub processors: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct Symbol {
    pub name: CString,
    pub host_address: usize,
    pub size: usize,
    pub flags: u32,
}

#[derive(Serialize, Deserialize)]
pub struct LaunchRequest {
    pub kernel: usize,
    pub device: i32,
    pub flags: u32,
    pub arguments: Vec<u64>,
    pub teams: [u32; 3],
    pub threads: [u32; 3],
    pub trips: u64,
    /// The bits of `LIBOMPTARGET_INFO`, which the program may change.
    pub info_flags: u32,
    /// Bytes of `declare target` variables that the kernel should not read.
    pub stale: Vec<Range<usize>>,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Start(Setup),
    /// The kernel process forks, and its child serves the program's child through this file.
    Fork {
        path: String,
    },
    /// The image's bytes follow. Gives the module, then each symbol's address or kernel, or 0.
    Load {
        image: Range<usize>,
        symbols: Vec<Symbol>,
        libraries: Vec<CString>,
    },
    Unload {
        module: usize,
    },
    /// Gives the block.
    Allocate {
        size: usize,
        host: usize,
    },
    /// Maps the program's file at the address that it has in the program.
    Share {
        path: String,
        address: usize,
        size: usize,
    },
    /// Moves a block's pages into the program's file.
    Expose {
        path: String,
        pages: Range<usize>,
    },
    Free {
        block: usize,
    },
    /// The bytes follow.
    Write {
        to: usize,
        size: usize,
    },
    /// The bytes follow a reply that is no failure.
    Read {
        from: usize,
        width: usize,
        rows: usize,
        pitch: usize,
    },
    Launch(LaunchRequest),
    /// Runs the destructors of the images that are still loaded, and checks the canaries of the remaining blocks.
    Finish,
    /// Only makes room for more posted requests.
    CatchUp,
}

/// A request that cannot fail, and has no reply.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Posted {
    /// The bytes follow, and lie in a block.
    Write { to: usize, size: usize },
    /// Frees a block, and keeps its pages.
    Retire { block: usize },
    /// Makes a block in the pages of a retired one.
    Reuse { block: usize, size: usize },
}

impl Posted {
    /// In a pipe, with its length.
    pub const MAX_BYTES: usize = 32;
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub values: Result<Vec<usize>, Failure>,
    pub violations: Vec<Violation>,
    /// Those that were found only when a block was freed or the program ended.
    pub late_violations: Vec<Violation>,
    pub limits: Limits,
}

bitflags::bitflags! {
    /// The ways in which the device has checked less than everything.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
    pub struct Limits: u8 {
        /// A launch was not traced, or only a sample of its accesses was recorded for races.
        const SAMPLED = 1;
        /// A traced launch has let accesses pass without any check.
        const ACCESSES = 1 << 1;
        /// An image's code cannot be traced.
        const UNTRACEABLE = 1 << 2;
        /// An image's teams and threads are libomp's.
        const ON_LIBOMP = 1 << 3;
        const REUSED_BLOCKS = 1 << 4;
        const UNGUARDED_BLOCKS = 1 << 5;
        const UNPOISONED_BLOCKS = 1 << 6;
    }
}

#[derive(Serialize, Deserialize)]
pub struct Failure {
    pub reason: String,
    /// The address that a kernel or a copy could not reach, or 0.
    pub fault_address: usize,
}

impl From<String> for Failure {
    fn from(reason: String) -> Self {
        Self { reason, fault_address: 0 }
    }
}

/// A bad memory access by a kernel.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Violation {
    pub kind: ViolationKind,
    pub address: usize,
    pub is_write: bool,
    /// The instruction, if it is known and lies in a device image.
    pub code: Option<CodeLocation>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ViolationKind {
    /// The kernel accessed memory before or after this block, and continued.
    Outside {
        block: usize,
    },
    /// It read bytes of this block that nothing had written, and continued.
    Unwritten {
        block: usize,
    },
    /// It read stale bytes of a variable, and continued.
    Stale,
    /// It used a retired block, and continued.
    Freed,
    Race(Race),
    /// It touched memory that the device does not have, and ended.
    Fault,
    /// It used a value that is not a valid address, and ended.
    WildPointer,
}

/// The access conflicts with an earlier one by another team or thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Race {
    pub other_code: Option<CodeLocation>,
    pub is_other_write: bool,
    /// For this access and the other: whether an atomic read or write would have the same instruction.
    pub may_be_atomic: [bool; 2],
    pub is_between_teams: bool,
    /// This access writes what its thread has read before.
    pub is_update: bool,
    /// The address is that of a variable on the kernel's stack.
    pub is_on_stack: bool,
    /// For an address in the image's data: the address, from the image's load address.
    pub offset_in_image: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CodeLocation {
    /// Where the image's bytes are in the program.
    pub image: usize,
    pub image_size: usize,
    /// From the image's load address.
    pub offset: usize,
}

/// Each process does this before the other runs, which keeps their output in order.
pub fn flush_output() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    // SAFETY: it is the C library's own stream.
    unsafe { libc::fflush(stdout) };
}
