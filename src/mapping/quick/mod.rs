//! The map rules in one pass, for the constructs that most programs are made of.
//!
//! Such a construct's ranges are wholly present, or absent and small. It copies under the table's locks, so it needs
//! no plan and no fence. It can decline at any item, having changed nothing; the general rules then take over.

mod enter;
mod exit;
mod hints;
mod launch;
mod update;

pub use launch::Ending;

use super::{
    item::Item,
    motion::for_each_unattached,
    table::{Block, Id, Storage, Table, View},
};
use crate::source::Name;
use arrayvec::ArrayVec;
use hints::Hints;

/// A construct with more items is declined.
pub const MOST_ITEMS: usize = 63;

/// It has room for one of each item, and one more.
type List<T> = ArrayVec<T, { MOST_ITEMS + 1 }>;

/// A construct's items, read where the compiler left them.
pub trait Items {
    /// At most `MOST_ITEMS`.
    fn count(&self) -> usize;
    /// The item, if it is a literal or a range that asks only to be present.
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
    begin: usize,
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
    /// A launch's private copies, by their host address.
    private: List<(usize, Storage)>,
    /// What is to be freed once the locks are released.
    unused: List<Storage>,
    hints: Hints,
}

/// One construct. Each of its forms gives `None` if it has declined.
pub struct Quick<'a, I, M> {
    view: View<'a>,
    notes: &'a mut Notes,
    items: I,
    memory: M,
}

impl<'a, I: Items, M: Memory> Quick<'a, I, M> {
    #[inline(always)]
    pub fn new(table: &'a Table, notes: &'a mut Notes, items: I, memory: M) -> Self {
        Self { view: table.view(), notes, items, memory }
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

    /// Takes a mapping out of the table. All its shards are held.
    #[inline(always)]
    fn remove(&mut self, id: Id, may_park: bool) {
        self.notes.unused.extend(self.view.remove_with_storage(id, may_park));
    }

    #[inline(always)]
    fn unlock_and_free(&mut self) {
        self.view.release();
        if !self.notes.unused.is_empty() {
            self.memory.free(&self.notes.unused);
            self.notes.unused.clear();
        }
    }
}

/// The parts' shards are held.
#[inline(always)]
fn copy_parts(view: &mut View<'_>, parts: &mut List<Part>, mut copy: impl FnMut(usize, usize, usize)) {
    for &Part { id, begin, size } in parts.iter() {
        let shard = view.held.get(id.shard());
        let mapping = &shard.records[id.slot()];
        let shift = mapping.shift();
        if mapping.has_attachments {
            let copy_run = |host: usize, size| copy(host, host.wrapping_add(shift), size);
            for_each_unattached(&shard.attachments, begin..begin + size, copy_run, |_, _| {});
        } else {
            copy(begin, begin.wrapping_add(shift), size);
        }
    }
    parts.clear();
}

/// Takes bytes from the room that is left, if there are so many.
#[inline(always)]
fn spend(room: &mut usize, bytes: usize) -> Option<()> {
    room.checked_sub(bytes).map(|left| *room = left)
}
