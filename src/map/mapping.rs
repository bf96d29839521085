//! What the present table holds about one mapping.

use crate::base::{Name, shards};
use std::ops::Range;

/// The count of a mapping that no construct can remove.
pub const INFINITE: u32 = u32::MAX;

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
    /// Data that is present without a copy: the device uses the host's storage.
    Unified,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Ready,
    /// A construct is filling or emptying the storage, outside the table's locks. Others wait.
    InFlight,
    /// The same for a construct that is writing a pointer into it.
    Attaching,
    /// The mapping has ended. See `cache`.
    Cached,
}

/// Whether a mapping keeps its storage when it ends. See `cache`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Caching {
    #[default]
    Never,
    /// The device is to be asked again next time.
    ThisTime,
    Always,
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
    /// The constructs that are using it now. It cannot end under them.
    pub(super) pins: u32,
    /// Its index in the references of the last construct that pinned it. In a vacant record, the next vacant slot.
    pub(super) reference: u32,
    pub block: Block,
    pub origin: Origin,
    pub(super) state: State,
    pub(super) has_attachments: bool,
    /// `Never` unless it has a place in its shard's cache queue.
    pub(super) caching: Caching,
}

impl Mapping {
    pub fn permanent(host: Range<usize>, device: usize, name: Name, origin: Origin) -> Self {
        let (begin, end) = (host.start, host.end);
        Self { begin, end, base: begin, device, name, dynamic_count: INFINITE, origin, ..Self::default() }
    }

    /// Device address less host address, wrapping.
    pub(super) fn shift(&self) -> usize {
        self.device.wrapping_sub(self.begin)
    }

    pub fn translate(&self, host: usize) -> usize {
        host.wrapping_add(self.shift())
    }

    pub(super) fn holds(&self, begin: usize, size: usize) -> bool {
        (self.begin..self.end).contains(&begin) && size <= self.end - begin
    }

    pub(super) fn storage(&self) -> Storage {
        Storage { device: self.device, size: self.end - self.begin, block: self.block }
    }

    pub fn device_range(&self) -> Range<usize> {
        self.device..self.device + (self.end - self.begin)
    }

    pub fn is_pooled(&self) -> bool {
        self.block != Block::NONE
    }

    pub fn has_attachments(&self) -> bool {
        self.has_attachments
    }

    pub(super) fn is_vacant(&self) -> bool {
        self.begin == self.end
    }

    /// Whether the record is neither vacant nor cached.
    pub(super) fn is_live(&self) -> bool {
        !self.is_vacant() && self.state != State::Cached
    }

    pub fn is_in_use(&self) -> bool {
        self.pins != 0 || self.state != State::Ready
    }

    /// Whether the base lies outside, so that pointers to unmapped bytes can lead here.
    pub(super) fn has_extended_range(&self) -> bool {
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

    pub(super) fn new(shard: usize, slot: usize) -> Self {
        Self((slot * shards::COUNT + shard) as u32)
    }

    pub(super) fn shard(self) -> usize {
        self.0 as usize % shards::COUNT
    }

    pub(super) fn slot(self) -> usize {
        self.0 as usize / shards::COUNT
    }
}
