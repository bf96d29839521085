//! The profile so far. It decides whether each copy and allocation was waste.

use crate::{
    repeats::{AllocationKey, History, HostRange, LastTransfer, Repeats},
    totals::{Log, Sample},
    usage::{Copied, Origin, Reach, Storage, Usage},
};
use omptarget_listener::{ConstructKind, DeviceAddress, HOST, Transfer};
use omptarget_profile_file::{WasteKind, recording::Counters};
use smallvec::SmallVec;

pub struct State {
    pub log: Log,
    pub usage: Usage,
    repeats: Repeats,
    /// The last number given to a storage or to a construct's run.
    serial: u64,
}

/// The construct or routine in which something happens.
#[derive(Clone, Copy, Default)]
pub struct Visit {
    /// `None` for a routine.
    pub kind: Option<ConstructKind>,
    pub serial: u64,
    pub thread: u32,
}

/// What the destination of a copy holds before it, as far as the copy could repeat an earlier one.
pub enum Before {
    Unknown,
    /// The copy is not judged.
    Descriptor,
    /// Bytes with this fingerprint. For new storage they are those of its predecessor.
    Known(u64),
    /// The last copy had this fingerprint, but the destination may have changed since.
    Perhaps(u64),
}

impl State {
    pub fn new(log: Log) -> Self {
        Self { log, usage: Usage::default(), repeats: Repeats::default(), serial: 0 }
    }

    pub fn new_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn storage(&mut self, at: DeviceAddress) -> Option<&mut Storage> {
        self.usage.find(at, &mut self.log)
    }

    pub fn widen_reach(&mut self, at: DeviceAddress, reach: Reach) {
        self.storage(at).into_iter().for_each(|storage| storage.reach = storage.reach.max(reach));
    }

    pub fn note_use(&mut self, at: DeviceAddress) {
        if let Some(storage) = self.usage.find(at, &mut self.log) {
            storage.mark_used(&mut self.log);
        }
    }

    pub fn forbid_keeping(&mut self, row: u32) {
        self.log.row(row).facts |= Counters::UNSAFE_TO_KEEP;
    }

    pub fn allocate(&mut self, at: DeviceAddress, key: AllocationKey, reach: Reach, sample: Sample, visit: Visit) {
        let (serial, row, thread) = (self.new_serial(), sample.row, visit.thread);
        let freed = |past: Option<History>| past.map_or(0, |past| past.freed);
        let history = |past| History { freed: freed(past).saturating_sub(1), serial, row, thread, is_displaced: false };
        let past = self.repeats.allocations.update(key, history);
        if let AllocationKey::Mapping(range) = key {
            // Kept data would be found by the constructs that map an overlapping range, and by other threads.
            if past.is_none_or(|past| past.is_displaced) {
                self.repeats.displace(range, row).into_iter().for_each(|row| self.forbid_keeping(row));
            }
            if past.is_some_and(|past| past.thread != thread) || self.repeats.has_forgotten() {
                self.forbid_keeping(row);
            }
            past.inspect(|past| self.log.relate(past.row, row));
        }
        let predecessor = past.map(|past| past.serial);
        self.usage.add(
            at,
            Origin {
                key,
                sample,
                serial,
                predecessor,
                is_repeated: freed(past) > 0,
                is_descriptor: false,
                visit: visit.serial,
            },
            reach,
        );
    }

    pub fn allocate_descriptor(&mut self, at: DeviceAddress, key: AllocationKey, sample: Sample) {
        let origin =
            Origin { key, sample, serial: 0, predecessor: None, is_repeated: false, is_descriptor: true, visit: 0 };
        self.usage.add(at, origin, Reach::Direct);
    }

    /// Gives the storage's size. `doubtful` gets the copies whose bytes the caller is to look for in it, for
    /// `note_intact`.
    pub fn free(&mut self, at: DeviceAddress, doubtful: &mut SmallVec<[Copied; 1]>) -> Option<u64> {
        let changes = self.usage.changes;
        let storage = self.usage.remove(at, &mut self.log)?;
        self.repeats.allocations.get(&storage.origin.key).into_iter().for_each(|history| history.freed += 1);
        for copied in &storage.copied {
            match copied.changes == changes && storage.reach != Reach::External {
                true => self.repeats.transfers.get(&copied.data).into_iter().for_each(|last| last.was_intact = true),
                false => doubtful.push(*copied),
            }
        }
        Some(storage.origin.sample.bytes)
    }

    pub fn note_intact(&mut self, copied: &Copied) {
        self.repeats
            .transfers
            .get(&copied.data)
            .into_iter()
            .for_each(|last| last.was_intact = last.hash == copied.hash);
    }

    pub fn before(&mut self, copy: &Transfer, data: &HostRange, visit: u64) -> Before {
        let storage = self.usage.find(if copy.to.device == HOST { copy.from } else { copy.to }, &mut self.log);
        if storage.as_ref().is_some_and(|storage| storage.origin.is_descriptor) {
            return Before::Descriptor;
        }
        let Some(&mut last) = self.repeats.transfers.get(data) else { return Before::Unknown };
        match storage {
            // The construct has sent it itself, and the host has not run since.
            Some(storage)
                if copy.to.device == HOST
                    && visit != 0
                    && storage.origin.visit == visit
                    && last.storage == Some(storage.origin.serial) =>
            {
                Before::Known(last.hash)
            }
            _ if copy.to.device == HOST => Before::Perhaps(last.hash),
            None if last.storage.is_none() => Before::Perhaps(last.hash),
            Some(storage) if last.storage == Some(storage.origin.serial) => Before::Perhaps(last.hash),
            Some(storage)
                if last.storage == storage.origin.predecessor && last.was_intact && storage.is_untouched() =>
            {
                Before::Known(last.hash)
            }
            _ => Before::Unknown,
        }
    }

    /// With `is_redundant`, the destination already held these bytes, or would have if its storage had been kept.
    pub fn transfer(
        &mut self,
        copy: &Transfer,
        data: HostRange,
        hash: u64,
        is_redundant: bool,
        sample: Sample,
        visit: Visit,
    ) {
        let Self { log, usage, repeats, .. } = self;
        let is_upload = copy.from.device == HOST;
        usage.changes += u64::from(is_upload);
        let copied = Copied { data, copy: *copy, hash, changes: usage.changes };
        let storage = usage.find(if is_upload { copy.to } else { copy.from }, log);
        let serial = storage.as_ref().map(|it| it.origin.serial);
        let last = repeats.transfers.update(data, |_| LastTransfer {
            hash,
            was_upload: is_upload,
            storage: serial,
            was_intact: false,
        });
        if let Some(last) = last.filter(|_| is_redundant) {
            let repeated = if last.was_upload { WasteKind::SentAgain } else { WasteKind::SentBack };
            log.add_waste(if is_upload { repeated } else { WasteKind::ReturnedUnchanged }, sample);
        }
        let origin = storage.map(|storage| {
            storage.note_copy(copied);
            if !is_upload {
                storage.note_download(is_redundant, log);
            } else if !is_redundant {
                let end = copy.to.address + if copy.rows == 1 { copy.width } else { 0 };
                storage.note_upload(copy.to.address..end, sample, log);
            }
            &storage.origin
        });

        let Some(kind) = visit.kind else { return };
        // A download with `always` counts as the end of its mapping too, which at worst adds a needless update.
        let is_at_mapping = origin.is_some_and(|it| it.visit == visit.serial || kind == ConstructKind::ExitData);
        let counters = log.row(sample.row);
        counters.facts |= if is_at_mapping { Counters::AT_MAPPING } else { Counters::WHILE_MAPPED };
        if kind == ConstructKind::Update {
            counters.facts |= Counters::IS_UPDATE;
        }
        if is_upload && is_redundant && last.is_some_and(|last| last.storage != serial) {
            counters.facts |= Counters::NEEDS_OLD_STORAGE;
        }
        if let Some(origin) = origin {
            counters.first_uploads +=
                u64::from(is_upload && is_at_mapping && !is_redundant && origin.predecessor.is_none());
            if is_at_mapping && origin.key != AllocationKey::Mapping(data) {
                counters.facts |= Counters::UNSAFE_TO_KEEP;
            }
            log.relate(origin.sample.row, sample.row);
        }
    }
}
