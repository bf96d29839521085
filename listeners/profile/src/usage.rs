//! Which device memory no kernel has used. Where a kernel could have reached it, it counts as used.

use crate::{
    repeats::AllocationKey,
    totals::{Sample, Totals},
};
use omptarget_listener::{DeviceAddress, Transfer};
use omptarget_profile_file::WasteKind;
use rustc_hash::FxHashMap;
use std::{collections::BTreeMap, ops::Range};

/// How many uploads to one storage can be undecided. Further ones count as needed.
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

/// An upload of the same bytes that earlier, freed storage got. It is waste unless a kernel changes them.
pub struct Resend {
    pub copy: Transfer,
    pub hash: u64,
    pub sample: Sample,
}

pub struct Storage {
    /// Distinguishes it from earlier storage at its address.
    pub serial: u64,
    pub key: AllocationKey,
    pub resends: Vec<Resend>,
    size: usize,
    reach: Reach,
    /// Its device's count of launches when it was last looked at.
    launches: u64,
    /// `None` once the storage has been used.
    allocation: Option<Sample>,
    is_repeated: bool,
    uploads: Vec<Upload>,
}

impl Storage {
    pub fn add_resend(&mut self, resend: Resend) {
        if self.resends.len() < MAX_PENDING {
            self.resends.push(resend);
        }
    }

    /// A repeated allocation is waste even if it is used.
    fn mark_used(&mut self, totals: &mut Totals) {
        if let Some(sample) = self.allocation.take().filter(|_| self.is_repeated) {
            totals.add_waste(WasteKind::RepeatedAllocation, sample);
        }
        self.uploads.clear();
    }

    fn note_indirect_use(&mut self, launches: u64, totals: &mut Totals) {
        if self.reach == Reach::External || self.reach == Reach::Indirect && launches != self.launches {
            self.mark_used(totals);
        }
        self.launches = launches;
    }

    fn count_unused(&self, totals: &mut Totals) {
        self.uploads.iter().for_each(|upload| totals.add_waste(WasteKind::UnusedTransfer, upload.sample));
        self.allocation.inspect(|&sample| totals.add_waste(WasteKind::UnusedAllocation, sample));
    }
}

#[derive(Default)]
pub struct Usage {
    live: BTreeMap<(i32, usize), Storage>,
    launches: FxHashMap<i32, u64>,
    serial: u64,
}

impl Usage {
    fn launches_on(&self, device: i32) -> u64 {
        self.launches.get(&device).copied().unwrap_or(0)
    }

    pub fn add(&mut self, at: DeviceAddress, key: AllocationKey, sample: Sample, is_repeated: bool) {
        self.serial += 1;
        let storage = Storage {
            serial: self.serial,
            size: sample.bytes as usize,
            key,
            resends: Vec::new(),
            reach: if matches!(key, AllocationKey::Block { .. }) { Reach::Indirect } else { Reach::Direct },
            launches: self.launches_on(at.device),
            allocation: Some(sample),
            is_repeated,
            uploads: Vec::new(),
        };
        self.live.insert((at.device, at.address), storage);
    }

    /// The storage that holds an address. There is none for a `declare target` variable.
    pub fn find(&mut self, at: DeviceAddress, totals: &mut Totals) -> Option<&mut Storage> {
        let launches = self.launches_on(at.device);
        let (&(_, start), storage) = self.live.range_mut((at.device, 0)..=(at.device, at.address)).next_back()?;
        storage.note_indirect_use(launches, totals);
        (at.address - start < storage.size).then_some(storage)
    }

    pub fn widen_reach(&mut self, at: DeviceAddress, reach: Reach, totals: &mut Totals) {
        if let Some(storage) = self.find(at, totals) {
            storage.reach = storage.reach.max(reach);
        }
    }

    pub fn note_launch(&mut self, device: i32) {
        *self.launches.entry(device).or_default() += 1;
    }

    pub fn note_use(&mut self, at: DeviceAddress, totals: &mut Totals) {
        if let Some(storage) = self.find(at, totals) {
            storage.mark_used(totals);
        }
    }

    /// A download has changed the host's data, so the uploads that it may have read have done something.
    pub fn note_download(&mut self, at: DeviceAddress, totals: &mut Totals) {
        if let Some(storage) = self.find(at, totals).filter(|storage| !storage.uploads.is_empty()) {
            storage.mark_used(totals);
        }
    }

    pub fn note_upload(&mut self, at: DeviceAddress, range: Range<usize>, sample: Sample, totals: &mut Totals) {
        let Some(storage) = self.find(at, totals) else { return };
        let is_overwritten =
            |old: &mut Upload| !old.range.is_empty() && range.start <= old.range.start && old.range.end <= range.end;
        for old in storage.uploads.extract_if(.., is_overwritten) {
            totals.add_waste(WasteKind::UnusedTransfer, old.sample);
        }
        if storage.uploads.len() < MAX_PENDING {
            storage.uploads.push(Upload { range, sample });
        }
    }

    pub fn remove(&mut self, at: DeviceAddress, totals: &mut Totals) -> Option<Storage> {
        let mut storage = self.live.remove(&(at.device, at.address))?;
        storage.note_indirect_use(self.launches_on(at.device), totals);
        storage.count_unused(totals);
        Some(storage)
    }

    /// Counts the waste in the storage that the program has not freed.
    pub fn finish(&mut self, totals: &mut Totals) {
        while let Some(&(device, address)) = self.live.keys().next() {
            self.remove(DeviceAddress { device, address }, totals);
        }
    }
}
