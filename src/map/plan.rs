//! The mappings that a construct is using, and the work that it has left for the device.

use super::{
    hints::Hints,
    item::{Item, MapType, Rows},
    mapping::{Block, Id, Mapping, State, Storage},
    planner::{Direction, Stop},
    table::View,
};

bitflags::bitflags! {
    /// What a construct has done, or has yet to do, with a mapping.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    pub struct Flags: u32 {
        /// It has yet to lower this count.
        const DYNAMIC = 1;
        const HOLD = 1 << 1;
        /// It zeroes the count instead of lowering it.
        const DELETE_DYNAMIC = 1 << 2;
        const DELETE_HOLD = 1 << 3;
        const CREATED = 1 << 4;
        /// Storage for one launch, which is not in the table.
        const PRIVATE = 1 << 5;
        const PINNED = 1 << 6;
        /// It has set the mapping's state, and other constructs wait for it.
        const IN_FLIGHT = 1 << 7;
        /// It copies out whatever the count is.
        const ALWAYS_FROM = 1 << 8;
        /// It brings the counts to zero.
        const LEAVING = 1 << 9;
        /// It has given the mapping storage.
        const STORED = 1 << 10;
        /// In place of `CREATED` and `LEAVING`, for a mapping whose storage is the host's.
        const CREATED_UNIFIED = 1 << 11;
        const LEAVING_UNIFIED = 1 << 12;
        /// The thread has used the mapping lately, so it may be a loop's temporary.
        const RECENT = 1 << 13;
        /// It is `LEAVING`, and is in the cache already.
        const CACHED = 1 << 14;

        /// No other construct has been able to use the mapping, so its only counts are this one's.
        const UNSEEN = Self::CREATED.bits() | Self::IN_FLIGHT.bits();
        const COUNTED = Self::DYNAMIC.bits() | Self::HOLD.bits();
        const NEEDS_STORAGE = Self::CREATED.bits() | Self::PRIVATE.bits();
        const FREES_STORAGE = Self::LEAVING.bits() | Self::PRIVATE.bits();
        const NEW = Self::NEEDS_STORAGE.bits() | Self::CREATED_UNIFIED.bits();
    }
}

impl Flags {
    /// The count that an item raises or lowers.
    pub(super) fn count_for(kind: MapType) -> Self {
        if kind.contains(MapType::HOLD) { Self::HOLD } else { Self::DYNAMIC }
    }
}

/// A mapping or a private copy, as one construct uses it. It can be read without the table's locks.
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

    pub fn device(&self) -> usize {
        self.begin.wrapping_add(self.shift)
    }

    pub fn size(&self) -> usize {
        self.end - self.begin
    }

    pub fn storage(&self) -> Storage {
        Storage { device: self.device(), size: self.size(), block: self.block }
    }

    pub fn lacks_storage(&self) -> bool {
        self.flags.intersects(Flags::NEEDS_STORAGE) && !self.flags.contains(Flags::STORED)
    }

    pub fn store_at(&mut self, device: usize, block: Block) {
        (self.shift, self.block) = (device.wrapping_sub(self.begin), block);
        self.flags |= Flags::STORED;
    }

    /// Whether `block` names the pool's slab that the storage is in.
    pub fn is_pooled(&self) -> bool {
        self.block != Block::NONE
    }

    #[inline]
    pub(super) fn unpin(&mut self, mapping: &mut Mapping) {
        // Saturating, because a kernel that forks leaves its child without pins.
        mapping.pins = mapping.pins.saturating_sub(1);
        if self.flags.contains(Flags::IN_FLIGHT) {
            mapping.state = State::Ready;
        }
        self.flags.remove(Flags::PINNED | Flags::IN_FLIGHT);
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

/// A pointer that is to be attached: the item that names it, and the reference that holds it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Link {
    pub item: u32,
    pub holder: u32,
}

/// A thread keeps its plan from one construct to the next, so planning allocates nothing.
pub struct Plan {
    /// The first is `Reference::HOST`.
    pub references: Vec<Reference>,
    /// A kernel's, after one word of room for its launch environment.
    pub arguments: Vec<u64>,
    pub uploads: Vec<Transfer>,
    pub patches: Vec<Patch>,
    pub downloads: Vec<Transfer>,
    pub strided_uploads: Vec<StridedTransfer>,
    pub strided_downloads: Vec<StridedTransfer>,
    /// The sum of the recorded transfers. With 0, all their lists are empty.
    pub bytes: usize,
    /// Storage to free once the table's locks are released.
    pub unused: Vec<Storage>,
    /// The union of the references' `NEW`, `IN_FLIGHT` and `STORED` flags, so that whole passes can be skipped.
    pub(super) flags: Flags,
    pub(super) links: Vec<Link>,
    pub(super) hints: Hints,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            references: vec![Reference::HOST],
            arguments: vec![0],
            uploads: Vec::new(),
            patches: Vec::new(),
            downloads: Vec::new(),
            strided_uploads: Vec::new(),
            strided_downloads: Vec::new(),
            bytes: 0,
            unused: Vec::new(),
            flags: Flags::empty(),
            links: Vec::new(),
            hints: Hints::default(),
        }
    }
}

impl Plan {
    #[inline]
    pub fn clear(&mut self) {
        self.references.truncate(1);
        self.arguments.truncate(1);
        self.links.clear();
        self.flags = Flags::empty();
        self.clear_transfers();
    }

    /// It frees nothing, so a queue may go on reading the values of the patches.
    #[inline]
    pub fn clear_transfers(&mut self) {
        if self.bytes != 0 {
            self.bytes = 0;
            self.uploads.clear();
            self.patches.clear();
            self.downloads.clear();
            self.strided_uploads.clear();
            self.strided_downloads.clear();
        }
    }

    pub fn has_transfers(&self, direction: Direction) -> bool {
        match direction {
            Direction::ToDevice => self.uploads.len() + self.patches.len() + self.strided_uploads.len() != 0,
            Direction::ToHost => self.downloads.len() + self.strided_downloads.len() != 0,
        }
    }

    /// The device address that corresponds to the item's base.
    #[inline]
    pub fn translate(&self, item: &Item) -> usize {
        item.base.wrapping_add(self.references[item.reference as usize].shift)
    }

    /// What a kernel gets for the item at `index`.
    #[inline]
    pub(super) fn argument(&self, item: &Item, index: usize) -> usize {
        if !item.kind.contains(MapType::PRIVATE | MapType::ATTACH) {
            return self.translate(item);
        }
        // The kernel gets the private pointer's address. The item's own reference is its pointee's.
        let link = self.links.iter().find(|link| link.item as usize == index);
        link.map_or(0, |link| self.references[link.holder as usize].device())
    }

    /// The construct's reference to a mapping, if it has one. It holds only until the table's locks are released.
    #[inline]
    pub(super) fn reference_to(&self, mapping: &Mapping, id: Id) -> Option<&Reference> {
        self.references.get(mapping.reference as usize).filter(|reference| reference.id == id)
    }

    pub(super) fn has_created(&self, mapping: &Mapping, id: Id) -> bool {
        self.reference_to(mapping, id).is_some_and(|reference| reference.flags.contains(Flags::CREATED))
    }

    /// Adds `flags` to the construct's reference to a mapping, which it makes if there is none. Gives the reference's
    /// index, and the reference with the flags that it had.
    #[inline(always)]
    pub(super) fn pin(
        &mut self,
        mapping: &mut Mapping,
        id: Id,
        item: usize,
        flags: Flags,
    ) -> Result<(u32, Reference), Stop> {
        // What this construct refers to, and what another has in flight, is pinned.
        if mapping.pins != 0 {
            if let Some(&before) = self.reference_to(mapping, id) {
                self.references[mapping.reference as usize].flags |= flags;
                return Ok((mapping.reference, before));
            }
            if mapping.state != State::Ready {
                return Err(Stop::InUse);
            }
        }
        let (&Mapping { begin, end, block, .. }, shift) = (&*mapping, mapping.shift());
        let before = Reference { begin, end, shift, id, block, item: item as u32, ..Reference::HOST };
        let index = self.references.len() as u32;
        (mapping.reference, mapping.pins) = (index, mapping.pins + 1);
        self.references.push(Reference { flags: flags | Flags::PINNED, ..before });
        Ok((index, before))
    }

    /// Lets go of the construct's mappings, and keeps their counts.
    #[inline(always)]
    pub fn unpin_all(&mut self, view: &mut View<'_>) {
        for reference in self.references[1..].iter_mut().filter(|reference| reference.flags.contains(Flags::PINNED)) {
            reference.unpin(view.record(reference.id));
        }
    }
}
