//! What the present table holds about one mapping.

use crate::base::{shards, source::Name};
use std::ops::Range;

/// The count of a mapping that no construct can remove.
pub const INFINITE: u32 = u32::MAX;

/// A count after one release, or after a deletion.
#[inline(always)]
pub(super) fn lowered(count: u32, is_deleted: bool) -> u32 {
    match count {
        INFINITE => INFINITE,
        _ if is_deleted => 0,
        _ => count.saturating_sub(1),
    }
}

/// The pool's name for a mapping's storage.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Block(pub u32);

impl Block {
    /// The storage is an image's or the program's.
    pub const NONE: Self = Self(u32::MAX);
}

impl Default for Block {
    fn default() -> Self {
        Self::NONE
    }
}

/// What a mapping or a private copy has on the device.
#[derive(Debug, Clone, Copy)]
pub struct Storage {
    pub device: usize,
    pub size: usize,
    pub block: Block,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Origin {
    #[default]
    Clause,
    /// A pointer that is mapped only so that it can be attached. It leaves with its pointee.
    BasePointer,
    /// A `declare target` variable or function.
    Image,
    /// `omp_target_associate_ptr`.
    Association,
    /// The span of a strided array, whose gaps hold nothing.
    Sparse,
    /// Under unified memory: data that is present, and is its own corresponding storage.
    Unified,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Fence {
    #[default]
    Open,
    /// A construct is filling or emptying the storage.
    InTransit,
    /// A construct is writing a pointer into it.
    Attaching,
    /// The mapping has left. See `resting`.
    Resting,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Mapping {
    /// `begin == end` in a vacant record.
    pub begin: usize,
    pub end: usize,
    pub base: usize,
    pub device: usize,
    pub name: Name,
    pub dynamic_count: u32,
    pub hold_count: u32,
    /// Constructs that are using the storage now. The mapping cannot leave under them.
    pub(super) pins: u32,
    /// Its place in the touches of the last construct that planned with it; in a vacant record, the next vacant slot.
    pub(super) reference: u32,
    pub block: Block,
    pub origin: Origin,
    pub(super) fence: Fence,
    pub(super) has_attachments: bool,
    /// Whether its shard counts it among those that may rest.
    pub(super) is_queued: bool,
}

impl Mapping {
    pub fn permanent(host: Range<usize>, device: usize, name: Name, origin: Origin) -> Self {
        let (begin, end) = (host.start, host.end);
        Self { begin, end, base: begin, device, name, dynamic_count: INFINITE, origin, ..Self::default() }
    }

    /// Device address less host address, wrapping.
    #[inline(always)]
    pub(super) fn shift(&self) -> usize {
        self.device.wrapping_sub(self.begin)
    }

    #[inline(always)]
    pub fn translate(&self, host: usize) -> usize {
        host.wrapping_add(self.shift())
    }

    #[inline(always)]
    pub(super) fn holds(&self, begin: usize, size: usize) -> bool {
        (self.begin..self.end).contains(&begin) && size <= self.end - begin
    }

    #[inline(always)]
    pub(super) fn storage(&self) -> Storage {
        Storage { device: self.device, size: self.end - self.begin, block: self.block }
    }

    pub(super) fn is_vacant(&self) -> bool {
        self.begin == self.end
    }

    /// Whether the record is neither vacant nor resting.
    pub(super) fn is_live(&self) -> bool {
        !self.is_vacant() && !self.is_resting()
    }

    pub fn is_in_use(&self) -> bool {
        self.pins != 0 || self.fence != Fence::Open
    }

    /// Whether the base lies outside, so that pointers to unmapped bytes can lead here.
    #[inline]
    pub(super) fn reaches_out(&self) -> bool {
        self.base.wrapping_sub(self.begin) >= self.end - self.begin
    }
}

/// A record's shard and slot.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(pub(super) u32);

impl Id {
    pub(super) const MOST_SLOTS: usize = (u32::MAX as usize) / shards::COUNT;
    /// No record has this one.
    pub(super) const NONE: Self = Self(u32::MAX);

    #[inline]
    pub(super) fn new(shard: usize, slot: usize) -> Self {
        Self((slot * shards::COUNT + shard) as u32)
    }

    #[inline]
    pub(super) fn shard(self) -> usize {
        self.0 as usize % shards::COUNT
    }

    #[inline]
    pub(super) fn slot(self) -> usize {
        self.0 as usize / shards::COUNT
    }
}
