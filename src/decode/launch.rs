//! The arguments of a kernel launch, from the loose parameters of Clang 13 to version 5 of Clang 23.

use super::{binary::Conventions, clauses::RawClauses};
use crate::error::{Cause, Error, Result};
use omptarget_ffi as ffi;

/// Whether and where a kernel takes the pointer to its launch environment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Convention {
    Without,
    /// First, and not among the items.
    First,
    /// The last item. A CPU kernel takes an array of pointers to its arguments.
    Last,
    /// Version 2: Clang 16 and 17 have none, and 18 has it first.
    ByImage,
}

impl Convention {
    #[inline(always)]
    pub fn adds_first_argument(self, image: Conventions) -> bool {
        (self == Self::First) | (self == Self::ByImage) & !image.in_container
    }
}

/// As `__tgt_launch` has it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Geometry {
    pub flags: u32,
    pub teams: [u32; 3],
    pub threads: [u32; 3],
    pub dynamic_shared_bytes: u32,
    pub trips: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Launch {
    /// The key of the kernel's entry.
    pub region: usize,
    pub geometry: Geometry,
    pub convention: Convention,
    pub nowait: bool,
}

impl Launch {
    pub const NO_TEAMS: i32 = -1;

    /// Clang 13 and 14.
    #[inline]
    pub fn loose(region: usize, teams: i32, threads: i32, trips: u64) -> Self {
        let geometry = Geometry {
            flags: if teams == Self::NO_TEAMS { 0 } else { ffi::TGT_LAUNCH_TEAMS },
            teams: [teams.max(0) as u32, 0, 0],
            threads: [threads.max(0) as u32, 0, 0],
            dynamic_shared_bytes: 0,
            trips,
        };
        Self { region, geometry, convention: Convention::Without, nowait: false }
    }

    /// # Safety
    /// `arguments` is null, or as long as its version says.
    #[inline(always)]
    pub unsafe fn versioned(
        region: usize,
        teams: i32,
        threads: i32,
        arguments: *const ffi::__tgt_kernel_arguments,
    ) -> Result<(Self, RawClauses)> {
        // SAFETY: every version begins like the first.
        let common = unsafe { arguments.cast::<ffi::__tgt_kernel_arguments_v1>().as_ref() };
        let common = common.ok_or_else(|| Error::bad_argument("a launch has a null pointer for its arguments"))?;
        let mut launch = Self::loose(region, teams, threads, common.trips);
        const BY_VERSION: [Option<Convention>; 6] = [
            None,
            Some(Convention::Without),
            Some(Convention::ByImage),
            Some(Convention::First),
            None,
            Some(Convention::Last),
        ];
        launch.convention = BY_VERSION
            .get(common.version as usize)
            .copied()
            .flatten()
            .ok_or_else(|| unknown_version(common.version))?;
        if common.version > 1 {
            // SAFETY: the later versions share one layout.
            launch.take_later_fields(unsafe { &*arguments });
        }
        let ffi::__tgt_kernel_arguments_v1 { count, bases, begins, sizes, types, names, mappers, .. } = *common;
        Ok((launch, RawClauses { count: count as i32, bases, begins, sizes, types, names, mappers }))
    }

    #[inline(always)]
    fn take_later_fields(&mut self, arguments: &ffi::__tgt_kernel_arguments) {
        let geometry = &mut self.geometry;
        self.nowait = arguments.flags & ffi::TGT_KERNEL_NOWAIT != 0;
        geometry.dynamic_shared_bytes = arguments.dynamic_shared_bytes;
        geometry.teams[1..].copy_from_slice(&arguments.teams[1..]);
        geometry.threads[1..].copy_from_slice(&arguments.threads[1..]);
        if self.convention == Convention::Last {
            geometry.flags |= ffi::TGT_LAUNCH_ARGUMENT_ARRAY;
        }
        if arguments.flags > ffi::TGT_KERNEL_NOWAIT {
            for (compiler_bit, plugin_bit) in [
                (ffi::TGT_KERNEL_BARE, ffi::TGT_LAUNCH_BARE),
                (ffi::TGT_KERNEL_SHARED_OR_NULL, ffi::TGT_LAUNCH_SHARED_OR_NULL),
                (ffi::TGT_KERNEL_SHARED_OR_GLOBAL, ffi::TGT_LAUNCH_SHARED_OR_GLOBAL),
            ] {
                geometry.flags |= if arguments.flags & compiler_bit != 0 { plugin_bit } else { 0 };
            }
        }
    }
}

#[cold]
fn unknown_version(version: u32) -> Error {
    let text = format!(
        "the launch has kernel arguments of version {version}; this runtime knows 1, 2, 3 and 5 (Clang 15 to 23)"
    );
    Cause::Unsupported(text).into()
}
