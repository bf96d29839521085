//! A piece of device memory, and where it came from.

use omptarget_listener::{CallSite, Name};
use omptarget_sdk::ffi;
use std::ops::Range;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// With the `TGT_MAP_` bits of its items.
    Map(u64),
    Private,
    /// From `omp_target_alloc` and the like.
    Block,
    DeclareTarget,
}

impl Source {
    /// Whether the program wrote the clause. Flang also maps the scalars that a kernel captures, which are its own.
    pub fn is_explicit_map(self) -> bool {
        matches!(self, Self::Map(kind) if kind & ffi::TGT_MAP_IMPLICIT == 0)
    }
}

/// The items that compilers generate have no names, so any of these may be missing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Names {
    /// That of the first item in the region.
    pub whole: Name,
    pub first_member: Name,
    pub last_member: Name,
    /// The struct that has those members.
    pub parent: Name,
}

#[derive(Debug, Clone, Copy)]
pub struct Region {
    pub device: i32,
    pub address: usize,
    pub size: usize,
    /// 0 for a block.
    pub host: usize,
    pub names: Names,
    pub source: Source,
    pub created: CallSite,
    /// The last kernel that could reach it.
    pub last_kernel: Option<CallSite>,
    /// That launch's number, or 0.
    pub last_launch: u64,
    pub released: Option<CallSite>,
}

impl Region {
    pub fn bytes(&self) -> Range<usize> {
        self.address..self.address + self.size
    }

    pub fn host_bytes(&self) -> Range<usize> {
        if self.host == 0 { 0..0 } else { self.host..self.host + self.size }
    }

    /// An empty one holds its own address.
    pub fn holds(&self, address: usize) -> bool {
        address == self.address || self.bytes().contains(&address)
    }

    /// How far an address is from its bytes.
    pub fn distance(&self, address: usize) -> usize {
        self.address.saturating_sub(address).max(address.saturating_add(1).saturating_sub(self.address + self.size))
    }
}
