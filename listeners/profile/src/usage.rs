//! Which device memory no kernel has used. Where a kernel could have reached it, it counts as used.

use crate::{
    ledger::{Charge, Ledger},
    repeats::Purpose,
};
use omptarget_listener::{Copying, Place};
use omptarget_profile_file::WasteKind;
use rustc_hash::FxHashMap;
use std::{collections::BTreeMap, ops::Range};

/// Uploads to one storage that wait for a verdict. Further ones count as needed.
const MOST_WAITING: usize = 16;

/// How kernels can come by a storage's address, from the narrowest way on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// As an argument.
    Direct,
    /// Any kernel of its device may follow a pointer to it.
    Indirect,
    /// The host has its address, perhaps for a library whose kernels the runtime does not see.
    Foreign,
}

struct Upload {
    /// Empty for a strided one, which covers no other and which no other covers.
    range: Range<usize>,
    charge: Charge,
}

/// An upload of the bytes that earlier storage was given. Keeping that would have saved it, unless kernels change them.
pub struct Resend {
    pub copy: Copying,
    pub hash: u64,
    pub charge: Charge,
}

pub struct Storage {
    /// Tells it from earlier storage at its address.
    pub serial: u64,
    pub purpose: Purpose,
    pub resends: Vec<Resend>,
    size: usize,
    reach: Reach,
    /// Its device's count of launches when it was last looked at.
    launches: u64,
    /// Until it is used.
    allocation: Option<Charge>,
    is_repeated: bool,
    uploads: Vec<Upload>,
}

impl Storage {
    pub fn add_resend(&mut self, resend: Resend) {
        if self.resends.len() < MOST_WAITING {
            self.resends.push(resend);
        }
    }

    /// A repeated allocation is waste of one kind or the other.
    fn mark_used(&mut self, ledger: &mut Ledger) {
        if let Some(charge) = self.allocation.take().filter(|_| self.is_repeated) {
            ledger.waste(WasteKind::RepeatedAllocation, charge);
        }
        self.uploads.clear();
    }

    fn catch_up(&mut self, launches: u64, ledger: &mut Ledger) {
        if self.reach == Reach::Foreign || self.reach == Reach::Indirect && launches != self.launches {
            self.mark_used(ledger);
        }
        self.launches = launches;
    }

    fn judge(&self, ledger: &mut Ledger) {
        self.uploads.iter().for_each(|upload| ledger.waste(WasteKind::UnusedTransfer, upload.charge));
        self.allocation.inspect(|&charge| ledger.waste(WasteKind::UnusedAllocation, charge));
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

    pub fn add(&mut self, at: Place, purpose: Purpose, charge: Charge, is_repeated: bool) {
        self.serial += 1;
        let storage = Storage {
            serial: self.serial,
            size: charge.bytes as usize,
            purpose,
            resends: Vec::new(),
            reach: if matches!(purpose, Purpose::Block { .. }) { Reach::Indirect } else { Reach::Direct },
            launches: self.launches_on(at.device),
            allocation: Some(charge),
            is_repeated,
            uploads: Vec::new(),
        };
        self.live.insert((at.device, at.address), storage);
    }

    /// The storage that holds an address. There is none for a `declare target` variable.
    pub fn find(&mut self, at: Place, ledger: &mut Ledger) -> Option<&mut Storage> {
        let launches = self.launches_on(at.device);
        let (&(_, start), storage) = self.live.range_mut((at.device, 0)..=(at.device, at.address)).next_back()?;
        storage.catch_up(launches, ledger);
        (at.address - start < storage.size).then_some(storage)
    }

    pub fn widen_reach(&mut self, at: Place, reach: Reach, ledger: &mut Ledger) {
        if let Some(storage) = self.find(at, ledger) {
            storage.reach = storage.reach.max(reach);
        }
    }

    pub fn note_launch(&mut self, device: i32) {
        *self.launches.entry(device).or_default() += 1;
    }

    pub fn note_use(&mut self, at: Place, ledger: &mut Ledger) {
        if let Some(storage) = self.find(at, ledger) {
            storage.mark_used(ledger);
        }
    }

    /// A download has changed the host's data, so the uploads that it may have read have done something.
    pub fn note_download(&mut self, at: Place, ledger: &mut Ledger) {
        if let Some(storage) = self.find(at, ledger).filter(|storage| !storage.uploads.is_empty()) {
            storage.mark_used(ledger);
        }
    }

    pub fn note_upload(&mut self, at: Place, range: Range<usize>, charge: Charge, ledger: &mut Ledger) {
        let Some(storage) = self.find(at, ledger) else { return };
        let is_overwritten =
            |old: &mut Upload| !old.range.is_empty() && range.start <= old.range.start && old.range.end <= range.end;
        for old in storage.uploads.extract_if(.., is_overwritten) {
            ledger.waste(WasteKind::UnusedTransfer, old.charge);
        }
        if storage.uploads.len() < MOST_WAITING {
            storage.uploads.push(Upload { range, charge });
        }
    }

    pub fn remove(&mut self, at: Place, ledger: &mut Ledger) -> Option<Storage> {
        let mut storage = self.live.remove(&(at.device, at.address))?;
        storage.catch_up(self.launches_on(at.device), ledger);
        storage.judge(ledger);
        Some(storage)
    }

    /// Gives the verdict on what the program has not freed.
    pub fn finish(&mut self, ledger: &mut Ledger) {
        while let Some(&(device, address)) = self.live.keys().next() {
            self.remove(Place { device, address }, ledger);
        }
    }
}
