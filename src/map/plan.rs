//! What a construct has taken from the table, and what a device must do for it.

use super::{
    item::{Item, MapType, Rows},
    record::{Block, Fence, Id, Mapping, Storage},
    table::View,
};
use crate::base::{
    error::{Cause, Error, Span},
    shards::Busy,
};

/// What the program and its environment have chosen.
#[derive(Debug, Clone, Copy, Default)]
pub struct Rules {
    /// `requires unified_shared_memory`: what is absent stays on the host.
    pub unified_memory: bool,
    /// An `ATTACH` item attaches even if its construct created neither side.
    pub always_attach: bool,
}

/// Why an attempt to plan ended early.
#[derive(Debug)]
pub enum Stop {
    Busy,
    /// Another construct has a mapping's fence, or a pin on one that must leave.
    Fenced,
    /// An item runs out of a mapping that an earlier one has created. With `enclose_overlapping` they may share one.
    Overlap,
    Failed(Error),
}

impl From<Busy> for Stop {
    fn from(_: Busy) -> Self {
        Self::Busy
    }
}

bitflags::bitflags! {
    /// What a construct has to do with a mapping.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    pub struct Flags: u16 {
        /// It has raised this count, or has yet to lower it.
        const DYNAMIC = 1;
        const HOLD = 1 << 1;
        /// It zeroes the count instead of lowering it.
        const DELETE_DYNAMIC = 1 << 2;
        const DELETE_HOLD = 1 << 3;
        const CREATED = 1 << 4;
        /// Storage for one launch, which is not in the table.
        const PRIVATE = 1 << 5;
        const PINNED = 1 << 6;
        const FENCED = 1 << 7;
        /// It copies out whatever the count is.
        const ALWAYS_FROM = 1 << 8;
        /// It has brought the counts to zero.
        const LEAVING = 1 << 9;
        /// It has been given storage.
        const STORED = 1 << 10;
        /// In place of `CREATED` and `LEAVING`, for a mapping whose storage is the host's.
        const CREATED_UNIFIED = 1 << 11;
        const LEAVING_UNIFIED = 1 << 12;

        const COUNTED = Self::DYNAMIC.bits() | Self::HOLD.bits();
        const NEEDS_STORAGE = Self::CREATED.bits() | Self::PRIVATE.bits();
        const FREES_STORAGE = Self::LEAVING.bits() | Self::PRIVATE.bits();
    }
}

impl Flags {
    #[inline]
    pub(super) fn count_for(kind: MapType) -> Self {
        if kind.contains(MapType::HOLD) { Self::HOLD } else { Self::DYNAMIC }
    }
}

/// A mapping as one construct uses it.
#[derive(Debug, Clone, Copy)]
pub struct Reference {
    pub begin: usize,
    pub end: usize,
    /// Device address less host address, wrapping.
    pub shift: usize,
    /// The block that this construct has filled with new mappings, this among them; else 0.
    pub packed_in: usize,
    pub(super) id: Id,
    pub block: Block,
    /// The first item that fell in it.
    pub item: u32,
    pub flags: Flags,
}

impl Reference {
    /// Stands for all that stays on the host.
    pub(super) const HOST: Self = Self {
        begin: 0,
        end: 0,
        shift: 0,
        packed_in: 0,
        id: Id::NONE,
        block: Block::NONE,
        item: 0,
        flags: Flags::empty(),
    };

    #[inline(always)]
    pub(super) fn of(mapping: &Mapping, id: Id) -> Self {
        Self { begin: mapping.begin, end: mapping.end, shift: mapping.shift(), id, block: mapping.block, ..Self::HOST }
    }

    #[inline]
    pub fn storage(&self) -> Storage {
        Storage { device: self.device(), size: self.size(), block: self.block }
    }

    #[inline]
    pub fn device(&self) -> usize {
        self.begin.wrapping_add(self.shift)
    }

    #[inline]
    pub fn store_at(&mut self, device: usize, block: Block) {
        (self.shift, self.block) = (device.wrapping_sub(self.begin), block);
        self.flags |= Flags::STORED;
    }

    /// Whether `block` names the pool's slab that the storage is in.
    pub fn is_pooled(&self) -> bool {
        self.block != Block::NONE
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.end - self.begin
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Transfer {
    pub host: usize,
    pub device: usize,
    pub size: usize,
    pub item: u32,
    pub reference: u32,
}

/// The transfer's `size` spans all its rows.
#[derive(Debug, Clone, Copy)]
pub struct StridedTransfer(pub Transfer, pub Rows);

/// A word to write on the device, after the uploads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Patch {
    pub device: usize,
    pub value: usize,
    pub item: u32,
    pub reference: u32,
}

/// A pointer that is to lead to a device address: the item, and the touch that holds the pointer.
#[derive(Debug, Clone, Copy)]
pub(super) struct Link {
    pub item: u32,
    pub holder: u32,
}

/// It is reused from one construct to the next, so planning allocates nothing.
#[derive(Debug)]
pub struct Plan {
    /// The first is `Reference::HOST`.
    pub references: Vec<Reference>,
    pub uploads: Vec<Transfer>,
    pub patches: Vec<Patch>,
    pub downloads: Vec<Transfer>,
    pub strided_uploads: Vec<StridedTransfer>,
    pub strided_downloads: Vec<StridedTransfer>,
    /// The sum of the transfers planned last.
    pub bytes: usize,
    /// Every role that a touch has had, so that whole passes can be skipped.
    pub flags: Flags,
    /// Items that wait until every other is mapped.
    pub(super) late: Vec<u32>,
    pub(super) links: Vec<Link>,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            references: vec![Reference::HOST],
            uploads: Vec::new(),
            patches: Vec::new(),
            downloads: Vec::new(),
            strided_uploads: Vec::new(),
            strided_downloads: Vec::new(),
            bytes: 0,
            flags: Flags::empty(),
            late: Vec::new(),
            links: Vec::new(),
        }
    }
}

impl Plan {
    #[inline]
    pub fn clear(&mut self) {
        self.references.truncate(1);
        self.uploads.clear();
        self.patches.clear();
        self.downloads.clear();
        self.strided_uploads.clear();
        self.strided_downloads.clear();
        self.late.clear();
        self.links.clear();
        self.bytes = 0;
        self.flags = Flags::empty();
    }

    /// What a kernel sees in place of the item's base.
    #[inline]
    pub fn translate(&self, item: &Item) -> usize {
        item.base.wrapping_add(self.references[item.reference as usize].shift)
    }

    /// The storage of the touches that have one of the roles. It is backwards, so that a construct which frees it gets
    /// the same blocks next time.
    #[inline(always)]
    pub fn storage(&self, flags: Flags) -> impl Iterator<Item = Storage> {
        self.references[1..]
            .iter()
            .rev()
            .filter(move |reference| reference.flags.intersects(flags))
            .map(Reference::storage)
    }

    #[inline]
    pub fn has_uploads(&self) -> bool {
        self.uploads.len() | self.patches.len() | self.strided_uploads.len() != 0
    }

    #[inline]
    pub fn has_downloads(&self) -> bool {
        self.downloads.len() | self.strided_downloads.len() != 0
    }

    #[inline(always)]
    pub(super) fn reference_to(&self, mapping: &Mapping, id: Id) -> Option<&Reference> {
        self.references.get(mapping.reference as usize).filter(|reference| reference.id == id)
    }

    /// The construct's touch of a mapping. The first one pins it.
    #[inline(always)]
    pub(super) fn reference(
        &mut self,
        mapping: &mut Mapping,
        id: Id,
        item: usize,
    ) -> Result<(u32, &mut Reference), Stop> {
        if self.reference_to(mapping, id).is_none() {
            if mapping.fence != Fence::Open {
                return Err(Stop::Fenced);
            }
            mapping.reference = self.references.len() as u32;
            mapping.pins += 1;
            self.references.push(Reference { item: item as u32, flags: Flags::PINNED, ..Reference::of(mapping, id) });
        }
        Ok((mapping.reference, &mut self.references[mapping.reference as usize]))
    }

    /// Opens the construct's fences: its uploads have landed.
    #[inline]
    pub fn open_fences(&mut self, view: &mut View<'_>) {
        if self.flags.contains(Flags::FENCED) {
            for reference in self.references.iter_mut().filter(|reference| reference.flags.contains(Flags::FENCED)) {
                view.record(reference.id).fence = Fence::Open;
                reference.flags.remove(Flags::FENCED);
            }
        }
    }

    /// Removes what is leaving and lets go of the rest: the device has finished.
    #[inline(always)]
    pub fn finish(&mut self, view: &mut View<'_>) {
        for reference in &mut self.references[1..] {
            if reference.flags.intersects(Flags::LEAVING | Flags::LEAVING_UNIFIED) {
                view.remove(reference.id, reference.begin, reference.end);
            } else if reference.flags.intersects(Flags::PINNED | Flags::FENCED) {
                reference.let_go(view.record(reference.id));
            }
        }
    }
}

impl Reference {
    #[inline]
    pub(super) fn let_go(&mut self, mapping: &mut Mapping) {
        // Saturating, because a kernel that forks leaves its child without pins.
        mapping.pins = mapping.pins.saturating_sub(self.flags.contains(Flags::PINNED).into());
        if self.flags.contains(Flags::FENCED) {
            mapping.fence = Fence::Open;
        }
        self.flags.remove(Flags::PINNED | Flags::FENCED);
    }
}

#[cold]
pub(super) fn not_present(item: &Item, motion: bool) -> Stop {
    Stop::Failed(Cause::NotPresent { wanted: Span(item.begin..item.end()), motion }.about(item.name))
}
