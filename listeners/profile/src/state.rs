//! The profile so far. It decides whether each copy and allocation was waste.

use crate::{
    repeats::{AllocationKey, HostRange, LastTransfer, Repeats},
    timeline::Timeline,
    totals::{Sample, Totals},
    usage::{Reach, Resend, Usage},
};
use omptarget_listener::{DeviceAddress, HOST, Transfer};
use omptarget_profile_file::WasteKind;

#[derive(Default)]
pub struct State {
    pub totals: Totals,
    pub timeline: Timeline,
    pub repeats: Repeats,
    pub usage: Usage,
}

impl State {
    pub fn forget_addresses(&mut self) {
        self.totals.forget_addresses();
        self.timeline.forget_addresses();
    }

    pub fn serial_at(&mut self, at: DeviceAddress) -> Option<u64> {
        self.usage.find(at, &mut self.totals).map(|storage| storage.serial)
    }

    pub fn widen_reach(&mut self, at: DeviceAddress, reach: Reach) {
        self.usage.widen_reach(at, reach, &mut self.totals);
    }

    pub fn allocate(&mut self, at: DeviceAddress, key: AllocationKey, sample: Sample) {
        self.usage.add(at, key, sample, self.repeats.note_allocation(key));
    }

    pub fn free(&mut self, at: DeviceAddress) -> Vec<Resend> {
        let Some(storage) = self.usage.remove(at, &mut self.totals) else { return Vec::new() };
        self.repeats.note_free(storage.key);
        storage.resends
    }

    /// With `is_redundant`, the destination already held these bytes, or would have if its storage had been kept.
    pub fn transfer(&mut self, copy: &Transfer, data: HostRange, hash: u64, is_redundant: bool, sample: Sample) {
        let is_upload = copy.from.device == HOST;
        let device_side = if is_upload { copy.to } else { copy.from };
        let storage = self.serial_at(device_side);
        match self.repeats.last_transfer(&data) {
            _ if is_redundant && !is_upload => self.totals.add_waste(WasteKind::ReturnedUnchanged, sample),
            Some(last) if is_redundant && last.was_upload && last.storage != storage => {
                if let Some(storage) = self.usage.find(copy.to, &mut self.totals) {
                    storage.add_resend(Resend { copy: *copy, hash, sample });
                }
            }
            Some(last) if is_redundant && last.was_upload => self.totals.add_waste(WasteKind::SentAgain, sample),
            Some(_) if is_redundant => self.totals.add_waste(WasteKind::SentBack, sample),
            _ if is_upload => {
                let end = copy.to.address + if copy.rows == 1 { copy.width } else { 0 };
                self.usage.note_upload(copy.to, copy.to.address..end, sample, &mut self.totals);
            }
            _ => self.usage.note_download(copy.from, &mut self.totals),
        }
        self.repeats.note_transfer(data, LastTransfer { hash, was_upload: is_upload, storage });
    }
}
