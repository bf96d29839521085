//! What the compiler recorded about a kernel, in a global beside it.

use bytemuck::{Pod, Zeroable};
use omptarget_sdk::{Error, Launch, Result, ffi};
use std::{
    ffi::{CStr, CString},
    fmt,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// No device runtime: the clauses are the geometry.
    Bare,
    /// A main thread, in a warp of its own, hands parallel regions to the other threads.
    Generic,
    Spmd,
    /// Written as generic, and turned into SPMD by the optimiser.
    GenericSpmd,
    /// SPMD with a thread for each iteration.
    NoLoop,
}

impl Mode {
    fn from_code(code: u8) -> Option<Self> {
        match code {
            0 => Some(Self::Bare),
            1 => Some(Self::Generic),
            2 => Some(Self::Spmd),
            3 => Some(Self::GenericSpmd),
            6 => Some(Self::NoLoop),
            _ => None,
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bare => "BARE",
            Self::Generic => "Generic",
            Self::Spmd => "SPMD",
            Self::GenericSpmd => "Generic-SPMD",
            Self::NoLoop => "SPMD-No-Loop",
        })
    }
}

/// What the kernel expects behind its hidden argument.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protocol {
    /// Nothing.
    None,
    /// Clang 18 to 22: teams take turns at a reduction buffer of a fixed size.
    FixedBuffer { bytes: u64 },
    /// Clang 23: each team has its own reduction item, and the size of dynamic shared memory is passed too.
    ItemPerTeam { item_bytes: u32 },
}

/// The start of `NAME_kernel_environment`. A limit of 0 or -1 is unset.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Configuration {
    uses_state_machine: u8,
    may_nest: u8,
    mode: u8,
    padding: u8,
    min_threads: i32,
    max_threads: i32,
    min_teams: i32,
    max_teams: i32,
    reduction_item_bytes: u32,
}

/// Sizes of `NAME_kernel_environment`. Two pointers end it; before them, Clang 18 to 22 put the reduction buffer's
/// length in items.
const ENVIRONMENT_BYTES_18: usize = 48;
const ENVIRONMENT_BYTES_23: usize = 40;

#[derive(Debug, Clone)]
pub struct Kernel {
    pub name: CString,
    pub mode: Mode,
    pub(crate) min_threads: u32,
    pub(crate) max_threads: u32,
    pub(crate) protocol: Protocol,
}

impl Kernel {
    /// `constant` gives the bytes of one of the image's globals, or `None` if there is no such global.
    pub fn describe(name: &CStr, mut constant: impl FnMut(&CStr) -> Result<Option<Vec<u8>>>) -> Result<Self> {
        let mut beside =
            |suffix: &[u8]| constant(&CString::new([name.to_bytes(), suffix].concat()).map_err(Error::new)?);
        let unknown = |what: fmt::Arguments<'_>| {
            Error::new(format_args!("kernel {name:?} has {what}, which no compiler that this runtime knows would emit"))
        };
        let mode = |code| Mode::from_code(code).ok_or_else(|| unknown(format_args!("execution mode {code}")));
        // A kernel that the compiler said nothing about.
        let bare = Self {
            name: name.into(),
            mode: Mode::Bare,
            min_threads: 0,
            max_threads: u32::MAX,
            protocol: Protocol::None,
        };
        // Up to Clang 17 there is only this.
        let plain_mode = match beside(b"_exec_mode")?.as_deref() {
            None => None,
            Some(&[code]) => Some(mode(code)?),
            Some(bytes) => return Err(unknown(format_args!("an execution mode of {} bytes", bytes.len()))),
        };
        if let Some(bytes) = beside(b"_kernel_environment")? {
            if ![ENVIRONMENT_BYTES_18, ENVIRONMENT_BYTES_23].contains(&bytes.len()) {
                return Err(unknown(format_args!("an environment of {} bytes", bytes.len())));
            }
            let (start, rest) = bytes.split_at(size_of::<Configuration>());
            let configuration: Configuration = bytemuck::pod_read_unaligned(start);
            let item_bytes = configuration.reduction_item_bytes;
            let protocol = if bytes.len() == ENVIRONMENT_BYTES_23 {
                Protocol::ItemPerTeam { item_bytes }
            } else {
                let length: u32 = bytemuck::pod_read_unaligned(&rest[..size_of::<u32>()]);
                Protocol::FixedBuffer { bytes: u64::from(item_bytes) * u64::from(length) }
            };
            // AMD's compilers keep modes of their own in the older symbol, and one of them has this number.
            if plain_mode == Some(Mode::NoLoop) && mode(configuration.mode)? != Mode::NoLoop {
                return Err(unknown(format_args!("execution mode 6 beside mode {}", configuration.mode)));
            }
            let limit = |value: i32, unset| if value > 0 { value as u32 } else { unset };
            return Ok(Self {
                mode: mode(configuration.mode)?,
                min_threads: limit(configuration.min_threads, bare.min_threads),
                max_threads: limit(configuration.max_threads, bare.max_threads),
                protocol,
                ..bare
            });
        }
        Ok(Self { mode: plain_mode.unwrap_or(Mode::Bare), ..bare })
    }

    /// Whether the kernels of an image with these symbols must not overlap. Up to Clang 17, they share one buffer and
    /// two counters for reductions across teams.
    pub fn share_reduction_buffer(symbols: &[&[u8]]) -> bool {
        symbols.iter().any(|name| name.starts_with(b"_openmp_teams_reductions_buffer_"))
    }

    /// The dynamic shared memory that each team gets, of the `wanted` bytes. `room` is the most that the GPU has for this
    /// kernel, or `None` if the kernel takes none.
    #[inline]
    pub fn fit_shared_memory(&self, wanted: u32, room: Option<u32>, launch: &Launch<'_>) -> Result<u32> {
        const FALLBACKS: u32 = ffi::TGT_LAUNCH_SHARED_OR_NULL | ffi::TGT_LAUNCH_SHARED_OR_GLOBAL;
        let has_fallback = matches!(self.protocol, Protocol::ItemPerTeam { .. }) && launch.flags & FALLBACKS != 0;
        match room.unwrap_or(0) {
            most if wanted <= most => Ok(wanted),
            most if launch.dynamic_shared_bytes > most && has_fallback => Ok(0),
            _ => Err(too_little_shared(wanted, room, launch)),
        }
    }
}

#[cold]
fn too_little_shared(wanted: u32, room: Option<u32>, launch: &Launch<'_>) -> Error {
    let asker = if wanted == launch.dynamic_shared_bytes { "the construct" } else { "LIBOMPTARGET_SHARED_MEMORY_SIZE" };
    let limit = match room {
        Some(room) => format!("the GPU has {room} for a team of this kernel"),
        None => "the kernel was compiled to take none".into(),
    };
    Error::new(format_args!("{asker} asks for {wanted} bytes of dynamic shared memory, and {limit}"))
}
