//! A piece of device memory, and where it came from.

use omptarget_listener::{Name, Site};
use std::ops::Range;

/// A place in the program, not yet looked up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Spot {
    Construct(Site),
    /// A routine's return address.
    Call(usize),
    /// The return address of a construct that tells no place.
    Directive(usize),
}

impl Spot {
    pub const UNKNOWN: Self = Self::Construct(Site(0));
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// With the `TGT_MAP_` bits of its items.
    Map(u32),
    Private,
    /// From `omp_target_alloc` and the like.
    Block,
    DeclareTarget,
}

#[derive(Debug, Clone, Copy)]
pub struct Region {
    pub device: i32,
    pub address: usize,
    pub size: usize,
    /// 0 for a block.
    pub host: usize,
    /// Its first item's, first and last member's, and their parent's. Compilers leave the items that they make up nameless.
    pub names: [Name; 4],
    pub source: Source,
    pub created: Spot,
    /// The last kernel that could reach it.
    pub last_kernel: Option<Spot>,
    pub released: Option<Spot>,
}

impl Region {
    pub fn bytes(&self) -> Range<usize> {
        self.address..self.address + self.size
    }

    pub fn host_bytes(&self) -> Range<usize> {
        if self.host == 0 { 0..0 } else { self.host..self.host + self.size }
    }

    /// How far an address is from its bytes.
    pub fn distance(&self, address: usize) -> usize {
        self.address.saturating_sub(address).max((address + 1).saturating_sub(self.address + self.size))
    }
}
