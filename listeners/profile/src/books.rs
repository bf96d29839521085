//! All that the profiler has gathered, and its verdict on each copy and allocation.

use crate::{
    ledger::{Charge, Ledger},
    repeats::{Data, Purpose, Repeats, Transfer},
    timeline::Timeline,
    usage::{Reach, Resend, Usage},
};
use omptarget_listener::{Copying, HOST, Place};
use omptarget_profile_file::WasteKind;

#[derive(Default)]
pub struct Books {
    pub ledger: Ledger,
    pub timeline: Timeline,
    pub repeats: Repeats,
    pub usage: Usage,
}

impl Books {
    pub fn forget_addresses(&mut self) {
        self.ledger.forget_addresses();
        self.timeline.forget_addresses();
    }

    pub fn serial_at(&mut self, at: Place) -> Option<u64> {
        self.usage.find(at, &mut self.ledger).map(|storage| storage.serial)
    }

    pub fn widen_reach(&mut self, at: Place, reach: Reach) {
        self.usage.widen_reach(at, reach, &mut self.ledger);
    }

    pub fn allocate(&mut self, at: Place, purpose: Purpose, charge: Charge) {
        self.usage.add(at, purpose, charge, self.repeats.note_allocation(purpose));
    }

    pub fn free(&mut self, at: Place) -> Vec<Resend> {
        let Some(storage) = self.usage.remove(at, &mut self.ledger) else { return Vec::new() };
        self.repeats.note_free(storage.purpose);
        storage.resends
    }

    /// `is_idle`: the destination held these bytes already, or would have, had its storage been kept.
    pub fn transfer(&mut self, copy: &Copying, data: Data, hash: u64, is_idle: bool, charge: Charge) {
        let is_upload = copy.from.device == HOST;
        let device_side = if is_upload { copy.to } else { copy.from };
        let storage = self.serial_at(device_side);
        match self.repeats.last_transfer(&data) {
            _ if is_idle && !is_upload => self.ledger.waste(WasteKind::ReturnedUnchanged, charge),
            Some(last) if is_idle && last.was_upload && last.storage != storage => {
                if let Some(storage) = self.usage.find(copy.to, &mut self.ledger) {
                    storage.add_resend(Resend { copy: *copy, hash, charge });
                }
            }
            Some(last) if is_idle && last.was_upload => self.ledger.waste(WasteKind::SentAgain, charge),
            Some(_) if is_idle => self.ledger.waste(WasteKind::SentBack, charge),
            _ if is_upload => {
                let end = copy.to.address + if copy.rows == 1 { copy.width } else { 0 };
                self.usage.note_upload(copy.to, copy.to.address..end, charge, &mut self.ledger);
            }
            _ => self.usage.note_download(copy.from, &mut self.ledger),
        }
        self.repeats.note_transfer(data, Transfer { hash, was_upload: is_upload, storage });
    }
}
