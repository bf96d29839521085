//! The map rules in one pass, for the constructs that most programs are made of.
//!
//! Such a construct's ranges are wholly present, or absent and small. It copies under the table's locks, so it needs
//! no plan and no fence. It can decline at any item, having changed nothing; the general rules then take over.

mod enter;
mod exit;
mod hints;
mod launch;
mod pointers;
mod update;

pub use launch::Ending;

use super::{
    attach::WORD,
    item::{Item, MapType},
    motion::for_each_unattached,
    record::{Block, Id, Mapping, Storage},
    shard::Shard,
    table::{Table, View},
};
use crate::base::source::Name;
use arrayvec::ArrayVec;
use hints::Hints;

/// A construct with more items is declined.
pub const MOST_ITEMS: usize = 63;

/// It has room for one of each item, and one more.
type List<T> = ArrayVec<T, { MOST_ITEMS + 1 }>;

/// A construct's items, read where the compiler left them.
pub trait Items: Copy {
    /// At most `MOST_ITEMS`.
    fn count(&self) -> usize;
    /// The item's bits, of which some may be unknown to the quick rules.
    fn kind(&self, index: usize) -> MapType;
    /// The item, if it is a literal, a range that asks only to be present, or, with only its kind, an `ATTACH`.
    fn bare(&self, index: usize) -> Option<Item>;
    /// The item, if the quick rules know all its bits.
    fn get(&self, index: usize) -> Option<Item>;
    /// The two above may leave it out.
    fn name(&self, index: usize) -> Name;
}

/// A device's memory. Its copies are over when they return, and cannot fail.
pub trait Memory {
    /// How many bytes a construct may copy. With 0 it creates nothing either.
    fn room(&self) -> usize;
    /// Whether storage may be held while it is unused.
    fn may_keep(&self) -> bool;
    /// Storage for an item, if it is at hand.
    fn store(&mut self, item: &Item) -> Option<(usize, Block)>;
    /// No shard is held.
    fn free(&mut self, storage: &[Storage]);
    fn upload(&mut self, host: usize, device: usize, size: usize);
    fn download(&mut self, host: usize, device: usize, size: usize);
    fn write_word(&mut self, device: usize, value: usize);
}

/// A host range in a mapping.
#[derive(Debug, Clone, Copy)]
struct Part {
    id: Id,
    host: usize,
    device: usize,
    size: usize,
}

/// A host pointer in a mapping, and the value that its copy is to get.
#[derive(Debug, Clone, Copy)]
struct Attachment {
    holder: Id,
    pointer: usize,
    value: usize,
}

/// A thread's lists. All but the arguments are empty between constructs.
#[derive(Default)]
pub struct Notes {
    pub arguments: List<u64>,
    /// The mappings that were present, once for each count that was taken. Each count comes with a pin.
    counted: List<Id>,
    created: List<Id>,
    uploads: List<Part>,
    downloads: List<Part>,
    attachments: List<Attachment>,
    /// Pointers that lead into no mapping so far: the item, and its place if it is an argument.
    loose_pointers: List<(usize, usize)>,
    /// A launch's private copies, by their host address.
    private: List<(usize, Storage)>,
    /// What is to be freed once the locks are released.
    unused: Vec<Storage>,
    hints: Hints,
}

/// One construct. Each of its forms gives `None` if it has declined.
pub struct Quick<'a, I, M> {
    view: View<'a>,
    notes: &'a mut Notes,
    items: I,
    memory: M,
    /// How many more bytes it may copy.
    room: usize,
    /// The mapping of the last item that was neither a member nor a pointee.
    parent: Id,
    has_late_work: bool,
    /// Whether it copies out of a mapping that it did not create.
    copies_shared: bool,
}

impl<'a, I: Items, M: Memory> Quick<'a, I, M> {
    #[inline(always)]
    pub fn new(table: &'a Table, notes: &'a mut Notes, items: I, memory: M) -> Self {
        Self {
            view: table.view(),
            notes,
            items,
            room: memory.room(),
            memory,
            parent: Id::NONE,
            has_late_work: false,
            copies_shared: false,
        }
    }

    #[inline(always)]
    fn spend(&mut self, bytes: usize) -> Option<()> {
        self.room.checked_sub(bytes).map(|left| self.room = left)
    }

    /// Empties the list of uploads.
    #[inline(always)]
    fn upload_parts(&mut self) {
        let memory = &mut self.memory;
        copy_parts(&mut self.view, &mut self.notes.uploads, |host, device, size| memory.upload(host, device, size));
    }

    #[inline(always)]
    fn download_parts(&mut self) {
        let memory = &mut self.memory;
        copy_parts(&mut self.view, &mut self.notes.downloads, |host, device, size| memory.download(host, device, size));
    }

    /// Ends a mapping whose shards are all held.
    #[inline(always)]
    fn retire(&mut self, id: Id, may_return: bool) {
        self.view.retire(id, || may_return && self.memory.may_keep(), &mut self.notes.unused);
    }

    /// Ends the new mappings and the private copies.
    #[inline(never)]
    fn retire_created(&mut self) {
        while let Some(id) = self.notes.created.pop() {
            self.retire(id, true);
        }
        while let Some((_, storage)) = self.notes.private.pop() {
            self.notes.unused.push(storage);
        }
        self.free_unused();
    }

    #[inline(always)]
    fn free_unused(&mut self) {
        if !self.notes.unused.is_empty() {
            self.view.release();
            self.memory.free(&self.notes.unused);
            self.notes.unused.clear();
        }
    }
}

/// Up to Clang 21, a pointee's base pointer may come before it with the same map type, which takes the decoder.
#[inline(always)]
fn may_be_base_pointer(items: impl Items, index: usize, item: &Item) -> bool {
    item.size == WORD
        && item.kind.intersects(MapType::FROM | MapType::DELETE)
        && index + 1 < items.count()
        && items.kind(index + 1).contains(MapType::POINTEE)
}

/// The parts' shards are held.
#[inline(always)]
fn copy_parts(view: &mut View<'_>, parts: &mut List<Part>, mut copy: impl FnMut(usize, usize, usize)) {
    for &Part { id, host, size, .. } in parts.iter() {
        let shard = view.held.get(id.shard());
        copy_part(shard, &shard.records[id.slot()], host, size, &mut copy);
    }
    parts.clear();
}

/// Shows `copy` the host address, device address and size of each run that holds no attached pointer.
#[inline(always)]
fn copy_part(shard: &Shard, mapping: &Mapping, begin: usize, size: usize, mut copy: impl FnMut(usize, usize, usize)) {
    let shift = mapping.shift();
    if mapping.has_attachments {
        let copy_run = move |host: usize, size| copy(host, host.wrapping_add(shift), size);
        for_each_unattached(&shard.attachments, begin..begin + size, copy_run, |_, _| {});
    } else {
        copy(begin, begin.wrapping_add(shift), size);
    }
}
