//! Which device memory no kernel has used. Where a kernel could have reached it, it counts as used.

use crate::{
    index::Index,
    repeats::{AllocationKey, HostRange},
    totals::{Log, Sample},
};
use omptarget_listener::{DeviceAddress, Transfer};
use omptarget_profile_file::WasteKind;
use std::ops::Range;

/// How many copies of one storage are followed. Further ones count as needed.
const MAX_PENDING: usize = 16;

/// How kernels can get a storage's address. Each variant allows more than the one before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// As an argument.
    Direct,
    /// Any kernel of its device may follow a pointer to it.
    Indirect,
    /// The host has its address, perhaps for a library whose kernels the runtime does not see.
    External,
}

struct Upload {
    /// Empty for a strided one, which covers no other and which no other covers.
    range: Range<usize>,
    sample: Sample,
}

/// The last copy of some host data to or from a storage.
#[derive(Clone, Copy)]
pub struct Copied {
    pub data: HostRange,
    pub copy: Transfer,
    pub hash: u64,
    /// `Usage::changes` just after it.
    pub changes: u64,
}

/// What is known of a storage when it is allocated.
#[derive(Clone, Copy)]
pub struct Origin {
    pub key: AllocationKey,
    pub sample: Sample,
    /// Distinguishes it from earlier storage at its address.
    pub serial: u64,
    /// That of the last storage with its key.
    pub predecessor: Option<u64>,
    pub is_repeated: bool,
    pub is_descriptor: bool,
    /// Its construct's run, or 0 for a routine.
    pub visit: u64,
}

pub struct Storage {
    pub origin: Origin,
    pub copied: Vec<Copied>,
    pub reach: Reach,
    /// Its device's count of launches when it was last looked at.
    launches: u64,
    is_used: bool,
    /// Those that nothing has used yet.
    uploads: Vec<Upload>,
}

impl Storage {
    /// No kernel has reached it, so it would still hold what its predecessor did.
    pub fn is_untouched(&self) -> bool {
        !self.is_used
    }

    pub fn note_copy(&mut self, new: Copied) {
        match self.copied.iter().position(|old| old.data == new.data) {
            Some(index) => self.copied[index] = new,
            None if self.copied.len() < MAX_PENDING => self.copied.push(new),
            None => {}
        }
    }

    /// A repeated allocation is waste even if it is used.
    pub fn mark_used(&mut self, log: &mut Log) {
        if !self.is_used && self.origin.is_repeated {
            log.add_waste(WasteKind::RepeatedAllocation, self.origin.sample);
        }
        self.is_used = true;
        self.uploads.clear();
    }

    /// Without the uploads, a download would bring other bytes back. With them, one that changes nothing is itself
    /// the waste.
    pub fn note_download(&mut self, is_redundant: bool, log: &mut Log) {
        if is_redundant { self.uploads.clear() } else { self.mark_used(log) }
    }

    pub fn note_upload(&mut self, range: Range<usize>, sample: Sample, log: &mut Log) {
        let is_overwritten =
            |old: &mut Upload| !old.range.is_empty() && range.start <= old.range.start && old.range.end <= range.end;
        for old in self.uploads.extract_if(.., is_overwritten) {
            log.add_waste(WasteKind::UnusedTransfer, old.sample);
        }
        if self.uploads.len() < MAX_PENDING {
            self.uploads.push(Upload { range, sample });
        }
    }

    fn note_indirect_use(&mut self, launches: u64, log: &mut Log) {
        if self.reach == Reach::External || self.reach == Reach::Indirect && launches != self.launches {
            self.mark_used(log);
        }
        self.launches = launches;
    }

    fn count_unused(&mut self, log: &mut Log) {
        self.uploads.drain(..).for_each(|upload| log.add_waste(WasteKind::UnusedTransfer, upload.sample));
        if !self.is_used {
            log.add_waste(WasteKind::UnusedAllocation, self.origin.sample);
        }
    }
}

#[derive(Default)]
pub struct Usage {
    /// Of `storages`.
    live: Index,
    /// A freed one stays, so that the next can use its lists.
    storages: Vec<Storage>,
    spare: Vec<usize>,
    /// By device.
    launches: Vec<u64>,
    /// Counts all that may have changed device memory.
    pub changes: u64,
}

impl Usage {
    fn launches_on(&self, device: i32) -> u64 {
        self.launches.get(device as usize).copied().unwrap_or(0)
    }

    pub fn add(&mut self, at: DeviceAddress, origin: Origin, reach: Reach) {
        let launches = self.launches_on(at.device);
        let index = self.spare.pop().unwrap_or_else(|| {
            self.storages.push(Storage {
                origin,
                copied: Vec::new(),
                reach,
                launches,
                is_used: false,
                uploads: Vec::new(),
            });
            self.storages.len() - 1
        });
        let storage = &mut self.storages[index];
        (storage.origin, storage.reach, storage.launches, storage.is_used) =
            (origin, reach, launches, origin.is_descriptor);
        storage.copied.clear();
        self.live.insert(at, origin.sample.bytes as usize, index);
    }

    /// The storage that holds an address. There is none for a `declare target` variable.
    pub fn find(&mut self, at: DeviceAddress, log: &mut Log) -> Option<&mut Storage> {
        let launches = self.launches_on(at.device);
        let storage = &mut self.storages[self.live.holding(at)?];
        storage.note_indirect_use(launches, log);
        Some(storage)
    }

    pub fn note_launch(&mut self, device: i32) {
        let Ok(index) = usize::try_from(device) else { return };
        if index >= self.launches.len() {
            self.launches.resize(index + 1, 0);
        }
        self.launches[index] += 1;
        self.changes += 1;
    }

    /// The storage stays as it is until the next `add`.
    pub fn remove(&mut self, at: DeviceAddress, log: &mut Log) -> Option<&Storage> {
        let (index, launches) = (self.live.remove(at)?, self.launches_on(at.device));
        self.spare.push(index);
        let storage = &mut self.storages[index];
        storage.note_indirect_use(launches, log);
        storage.count_unused(log);
        Some(storage)
    }

    /// Counts the waste in the storage that the program has not freed.
    pub fn finish(&mut self, log: &mut Log) {
        while let Some(at) = self.live.any() {
            self.remove(at, log);
        }
    }
}
