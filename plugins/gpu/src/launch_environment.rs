//! The structure behind a kernel's hidden argument, with the buffer for reductions across teams.
//!
//! A kernel leaves the structure's counters at zero. So kernels that run one after another share a structure, which is
//! uploaded only when a launch needs other values in it.

use crate::{Geometry, Kernel, kernel::Protocol};
use omptarget_sdk::{Launch, ffi};

/// The hidden argument that tells the device runtime that there is no structure.
pub const NO_LAUNCH_ENVIRONMENT: u64 = u64::MAX;
/// The buffer follows the structure in one block, aligned for any item and off the counters' cache line.
const BUFFER_OFFSET: usize = 256;
/// A size that fails to allocate and cannot overflow a sum.
const BEYOND_ANY_MEMORY: usize = 1 << 60;

type Words = [u64; 4];

/// A block of device memory that begins with the structure.
pub(crate) struct LaunchEnvironment {
    pub(crate) block: usize,
    pub(crate) bytes: usize,
    /// What the structure holds on the device.
    pub(crate) uploaded: Option<Words>,
}

impl LaunchEnvironment {
    pub(crate) fn new(block: usize, bytes: usize) -> Self {
        Self { block, bytes, uploaded: None }
    }

    /// Whether a launch can use it as it is.
    #[inline]
    pub(crate) fn suits(&self, layout: &Layout) -> bool {
        self.bytes >= layout.block_bytes() && self.uploaded == Some(layout.words(self.block))
    }
}

/// What a team gets when there is less shared memory than its `dyn_groupprivate` clause asks for.
#[derive(PartialEq, Clone, Copy)]
pub(crate) enum Fallback {
    Unused = 0,
    Null = 1,
    Global = 2,
}

/// What one launch needs in the block. See [`Protocol`].
pub(crate) enum Layout {
    FixedBuffer { bytes: usize },
    ItemPerTeam { items_bytes: usize, fallback: Fallback, fallback_bytes: usize, shared_bytes: u32 },
}

impl Layout {
    /// `None` if the kernel needs no structure.
    #[inline]
    pub(crate) fn of(kernel: &Kernel, geometry: &Geometry, launch: &Launch<'_>) -> Option<Self> {
        match kernel.protocol {
            Protocol::None | Protocol::FixedBuffer { bytes: 0 } => None,
            Protocol::ItemPerTeam { item_bytes: 0 } if geometry.shared_bytes | launch.dynamic_shared_bytes == 0 => None,
            Protocol::FixedBuffer { bytes } => Some(Self::FixedBuffer { bytes: BEYOND_ANY_MEMORY.min(bytes as usize) }),
            Protocol::ItemPerTeam { item_bytes } => {
                let (fallback, shared_bytes) = match launch.dynamic_shared_bytes {
                    wanted if wanted <= geometry.shared_bytes => (Fallback::Unused, geometry.shared_bytes),
                    wanted if launch.flags & ffi::TGT_LAUNCH_SHARED_OR_GLOBAL != 0 => (Fallback::Global, wanted),
                    _ => (Fallback::Null, 0),
                };
                let teams = geometry.teams.iter().fold(1usize, |teams, &count| teams.saturating_mul(count as usize));
                let for_teams = |bytes: u32| teams.saturating_mul(bytes as usize).min(BEYOND_ANY_MEMORY);
                Some(Self::ItemPerTeam {
                    items_bytes: for_teams(item_bytes).next_multiple_of(BUFFER_OFFSET),
                    fallback,
                    fallback_bytes: if fallback == Fallback::Global { for_teams(shared_bytes) } else { 0 },
                    shared_bytes,
                })
            }
        }
    }

    pub(crate) fn block_bytes(&self) -> usize {
        match *self {
            Self::FixedBuffer { bytes } => BUFFER_OFFSET + bytes,
            Self::ItemPerTeam { items_bytes, fallback_bytes, .. } => BUFFER_OFFSET + items_bytes + fallback_bytes,
        }
    }

    /// The structure, for a block at this address.
    pub(crate) fn words(&self, block: usize) -> Words {
        let buffer = (block + BUFFER_OFFSET) as u64;
        match *self {
            // Two counters, then the buffer.
            Self::FixedBuffer { .. } => [0, buffer, 0, 0],
            // The buffer, the fallback's memory, a counter beside the size of shared memory, and the kind of fallback.
            Self::ItemPerTeam { items_bytes, fallback, shared_bytes, .. } => {
                let memory = if fallback == Fallback::Global { buffer + items_bytes as u64 } else { 0 };
                [buffer, memory, u64::from(shared_bytes) << 32, fallback as u64]
            }
        }
    }
}
