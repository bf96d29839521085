//! A loaded kernel, and the shape of one launch.

use super::Conventions;
use crate::base::Name;
use omptarget_ffi::TGT_LAUNCH_TEAMS;

#[derive(Debug, Clone, Copy, Default)]
pub struct Kernel {
    pub handle: usize,
    pub device: i32,
    pub name: Name,
    pub conventions: Conventions,
    /// Its launches need `exchange_replicas` before and after.
    pub has_replicas: bool,
    /// It is asked only for run-ahead.
    pub calls_host: bool,
}

/// The fields of the plugin interface's `__tgt_launch` that describe the grid.
#[derive(Debug, Clone, Copy, Default)]
pub struct Geometry {
    pub flags: u32,
    pub teams: [u32; 3],
    pub threads: [u32; 3],
    pub dynamic_shared_bytes: u32,
    pub trips: u64,
}

impl Geometry {
    /// 0 if the device chooses.
    pub fn requested_teams(&self) -> u32 {
        if self.flags & TGT_LAUNCH_TEAMS == 0 { 1 } else { self.teams[0] }
    }
}
