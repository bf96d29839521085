//! How many teams and threads a launch gets. The choices are LLVM 19's.

use crate::{Gpu, Kernel, Mode};
use omptarget_sdk::{
    Error, Launch, Result, ffi, info_flags,
    support::{info, message},
};

#[derive(Debug, Clone)]
pub struct Limits {
    /// Threads in a warp or subgroup.
    pub warp: u32,
    /// The threads of a team, and the teams, where nothing else decides.
    pub default_threads: u32,
    pub default_teams: u32,
    /// Along each dimension.
    pub max_teams: [u32; 3],
    /// How many warps the device runs at once.
    pub parallelism: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Geometry {
    pub teams: [u32; 3],
    pub threads: [u32; 3],
    /// Dynamic shared memory for each team.
    pub shared_bytes: u32,
}

impl Geometry {
    pub const ONE_THREAD: Self = Self { teams: [1; 3], threads: [1; 3], shared_bytes: 0 };
}

impl Gpu {
    /// Plans a launch and reports it to `LIBOMPTARGET_INFO`. `max_threads` is the largest team that the driver allows
    /// for this kernel.
    #[inline]
    pub fn geometry(&self, kernel: &Kernel, max_threads: u32, launch: &Launch<'_>) -> Result<Geometry> {
        let (teams, threads) = if kernel.mode == Mode::Bare || launch.flags & ffi::TGT_LAUNCH_BARE != 0 {
            self.as_given(max_threads, launch)?
        } else {
            let (teams, threads) = self.choose(kernel, max_threads, launch)?;
            ([teams, 1, 1], [threads, 1, 1])
        };
        let shared_bytes = launch.dynamic_shared_bytes.max(self.settings.shared_bytes);
        if info_flags() & info::LAUNCH != 0 {
            message::launch(self.identity.number, &kernel.name.to_string_lossy(), teams, threads, kernel.mode);
        }
        Ok(Geometry { teams, threads, shared_bytes })
    }

    fn as_given(&self, max_threads: u32, launch: &Launch<'_>) -> Result<([u32; 3], [u32; 3])> {
        let (teams, threads) = (launch.teams.map(|count| count.max(1)), launch.threads.map(|count| count.max(1)));
        if threads.iter().map(|&count| u128::from(count)).product::<u128>() > max_threads.into() {
            return Err(Error::new(format_args!(
                "thread_limit asks for {threads:?} threads in a team, and the device allows this kernel {max_threads}"
            )));
        }
        let max_teams = self.limits.max_teams;
        if teams.iter().zip(max_teams).any(|(&count, most)| count > most) {
            return Err(Error::new(format_args!(
                "num_teams asks for {teams:?} teams, and the device allows {max_teams:?}"
            )));
        }
        Ok((teams, threads))
    }

    #[inline]
    fn choose(&self, kernel: &Kernel, max_threads: u32, launch: &Launch<'_>) -> Result<(u32, u32)> {
        let (limits, settings, trips) = (&self.limits, &self.settings, launch.trips);
        let max_threads = max_threads.min(kernel.max_threads).min(settings.max_threads).max(1);
        let mut threads = max_threads.min(match launch.threads[0] {
            0 => limits.default_threads.max(kernel.min_threads),
            given if kernel.mode == Mode::Generic => given.saturating_add(limits.warp),
            given => given,
        });
        let default_teams = u64::from(limits.default_teams);
        let loop_teams = |wanted: u64| if settings.reuse_teams { wanted.min(default_teams) } else { wanted };
        let given_teams = if launch.flags & ffi::TGT_LAUNCH_TEAMS == 0 { 1 } else { launch.teams[0] };
        let teams = match (given_teams, kernel.mode) {
            (0, Mode::NoLoop) => return Ok((self.teams_for_each_trip(trips, threads)?, threads)),
            (0, _) if trips == 0 => default_teams,
            (0, Mode::Spmd) => {
                if launch.threads[0] == 0 {
                    threads = self.threads_for_loop(trips, threads);
                }
                loop_teams(trips.div_ceil(threads.into()))
            }
            (0, _) => loop_teams(trips),
            (given, _) => given.into(),
        };
        Ok((teams.min(limits.max_teams[0].min(settings.max_teams).into()) as u32, threads))
    }

    /// A short loop gets smaller teams, so that it spreads over more of the device.
    #[inline]
    fn threads_for_loop(&self, trips: u64, most: u32) -> u32 {
        let teams = u64::from(self.limits.default_teams);
        let fewest = self.settings.min_threads.min(most);
        if trips >= teams * u64::from(most) {
            most
        } else if trips >= teams * u64::from(fewest) {
            most.min(trips.div_ceil(teams).next_power_of_two() as u32)
        } else {
            fewest
        }
    }

    /// With fewer teams, a kernel without a loop would skip iterations: no setting caps this.
    fn teams_for_each_trip(&self, trips: u64, threads: u32) -> Result<u32> {
        let (teams, most) = (trips.div_ceil(threads.into()).max(1), self.limits.max_teams[0]);
        u32::try_from(teams).ok().filter(|&teams| teams <= most).ok_or_else(|| {
            Error::new(format_args!(
                "the kernel needs a thread for each of {trips} iterations, and the device allows {most} teams of {threads}"
            ))
        })
    }
}
