//! The arguments of a kernel launch, from the loose parameters of Clang 13 to version 5 of Clang 23.

use super::{clauses::RawClauses, release::release_at};
use crate::{
    abi::libomp,
    base::{Cause, Error, Result},
    device::Geometry,
    exec::{EnvironmentArgument, Launch},
};
use omptarget_ffi as ffi;
use std::slice;

/// A launch as a compiler passes it.
#[derive(Clone, Copy)]
pub struct RawLaunch<'a> {
    region: usize,
    teams: i32,
    threads: i32,
    common: &'a ffi::__tgt_kernel_arguments_v1,
    arguments: *const ffi::__tgt_kernel_arguments,
}

impl RawLaunch<'_> {
    pub const NO_TEAMS: i32 = -1;

    /// # Safety
    /// `arguments` is null, or is as long as its version says and outlives the result.
    #[inline(always)]
    pub unsafe fn new(
        region: usize,
        teams: i32,
        threads: i32,
        arguments: *const ffi::__tgt_kernel_arguments,
    ) -> Result<Self> {
        // SAFETY: every version begins like the first.
        match unsafe { arguments.cast::<ffi::__tgt_kernel_arguments_v1>().as_ref() } {
            Some(common) if matches!(common.version, 1..=3 | 5) => {
                Ok(Self { region, teams, threads, common, arguments })
            }
            common => Err(unusable(common.map(|common| common.version))),
        }
    }

    /// The fields that version 2 has added.
    #[inline]
    fn later(&self) -> Option<&ffi::__tgt_kernel_arguments> {
        // SAFETY: the versions after the first share this layout, and `new` was promised that it is all there.
        (self.common.version > 1).then(|| unsafe { &*self.arguments })
    }

    #[inline(always)]
    pub fn is_nowait(&self) -> bool {
        self.later().is_some_and(|later| later.flags & ffi::TGT_KERNEL_NOWAIT != 0)
    }

    /// Whether the region is a `distribute` loop and nothing else.
    pub fn is_loop(&self) -> bool {
        self.teams != Self::NO_TEAMS && self.common.trips != 0
    }

    #[inline(always)]
    pub fn clauses(&self) -> &RawClauses {
        RawClauses::of(self.common)
    }
}

impl Launch for RawLaunch<'_> {
    fn region(&self) -> usize {
        self.region
    }

    #[inline(always)]
    fn geometry(&self) -> Geometry {
        let mut geometry = Geometry {
            flags: if self.teams == Self::NO_TEAMS { 0 } else { ffi::TGT_LAUNCH_TEAMS },
            teams: [self.teams.max(0) as u32, 0, 0],
            threads: [self.threads.max(0) as u32, 0, 0],
            dynamic_shared_bytes: 0,
            trips: self.common.trips,
        };
        if self.threads > 0 && lacks_thread_limit(self.region) {
            geometry.flags |= ffi::TGT_LAUNCH_NO_THREAD_LIMIT;
        }
        if let Some(later) = self.later() {
            geometry.dynamic_shared_bytes = later.dynamic_shared_bytes;
            geometry.teams[1..].copy_from_slice(&later.teams[1..]);
            geometry.threads[1..].copy_from_slice(&later.threads[1..]);
            if self.common.version >= 5 {
                geometry.flags |= ffi::TGT_LAUNCH_ARGUMENT_ARRAY;
            }
            if later.flags > ffi::TGT_KERNEL_NOWAIT {
                geometry.flags |= launch_flags(later.flags);
            }
        }
        geometry
    }

    #[inline(always)]
    fn environment(&self) -> EnvironmentArgument {
        match self.common.version {
            1 => EnvironmentArgument::Absent,
            // Clang 16 and 17 pass none, and 18 passes it first.
            2 => EnvironmentArgument::ByImage,
            3 => EnvironmentArgument::First,
            _ => EnvironmentArgument::Last,
        }
    }
}

#[cold]
fn unusable(version: Option<u32>) -> Error {
    let Some(version) = version else { return Error::bad_argument("a launch has a null pointer for its arguments") };
    Cause::Unsupported(format!(
        "the launch has kernel arguments of version {version}; this runtime knows 1, 2, 3 and 5 (Clang 15 to 23)"
    ))
    .into()
}

/// Of `target` itself, as against `teams`. A launch has the lesser of `thread_limit` and some `num_threads` within, which
/// need not be the outermost. Clang takes the clause on `target` from release 16 on, and from 18 on it also tells libomp.
#[cold]
fn lacks_thread_limit(region: usize) -> bool {
    match release_at(region) {
        Some(..16) => true,
        Some(18..) => !libomp::has_thread_limit(),
        _ => false,
    }
}

/// The parameters of a kernel-language launch.
///
/// # Safety
/// `arguments` is null, or what a compiler passes for the kernel whose key is `region`.
pub unsafe fn packed_arguments<'a>(region: usize, arguments: *const ffi::__tgt_packed_arguments) -> Result<&'a [u8]> {
    /// More than any device takes.
    const MOST_BYTES: u64 = 32 << 10;
    let refuse = |text: String| Err(Cause::Unsupported(text).into());
    // From Clang 23 on they are a list of addresses, without their sizes.
    if let Some(release @ 23..) = release_at(region) {
        return refuse(format!(
            "kernel-language launches are supported up to Clang 22, and this one is Clang {release}'s"
        ));
    }
    // SAFETY: a pointer that is not null leads to the compiler's structure, by this function's contract.
    match unsafe { arguments.as_ref() }.filter(|packed| !packed.data.is_null()) {
        None => Ok(&[]),
        Some(packed) if packed.size > MOST_BYTES => {
            refuse(format!("the kernel has {} bytes of parameters, and the limit is {MOST_BYTES}", packed.size))
        }
        // SAFETY: the compiler has put `size` bytes of parameters at `data`, which is not null.
        Some(packed) => Ok(unsafe { slice::from_raw_parts(packed.data.cast(), packed.size as usize) }),
    }
}

/// The plugin's bits for a compiler's.
#[cold]
fn launch_flags(kernel_flags: u64) -> u32 {
    [
        (ffi::TGT_KERNEL_BARE, ffi::TGT_LAUNCH_BARE),
        (ffi::TGT_KERNEL_SHARED_OR_NULL, ffi::TGT_LAUNCH_SHARED_OR_NULL),
        (ffi::TGT_KERNEL_SHARED_OR_GLOBAL, ffi::TGT_LAUNCH_SHARED_OR_GLOBAL),
    ]
    .into_iter()
    .filter(|(compiler_bit, _)| kernel_flags & compiler_bit != 0)
    .fold(0, |flags, (_, plugin_bit)| flags | plugin_bit)
}
