//! How copies change the host and device sides of a mapping.

use super::{Tracked, Tracker};
use crate::{
    issue::Issue,
    region::Region,
    unwritten::{self, Unwritten},
};
use omptarget_listener::{CallSite, DeviceAddress, HOST, Transfer};
use std::{ops::Range, slice};

impl Tracker {
    /// The device's bytes have been set, and not to the host's.
    pub fn overwrite(&mut self, device: i32, bytes: Range<usize>) {
        if let Some(Tracked { region, contents, .. }) = self.owner(DeviceAddress { device, address: bytes.start })
            && region.host != 0
        {
            contents.forget(&(bytes.start - region.address..bytes.end - region.address));
        }
    }

    /// Finds a construct sending old values over a kernel's results.
    pub fn begin_copy(&mut self, copy: &Transfer, at: CallSite) -> Option<Issue> {
        let (runtime, is_upload) = (self.runtime, copy.from.device == HOST && !copy.attaches && copy.rows == 1);
        let key = self.owner(copy.to).filter(|_| is_upload).map(|tracked| (copy.to.device, tracked.region.address))?;
        let tracked = self.live.get(&key).filter(|tracked| self.comparisons.allow_for_result(tracked, at))?;
        let start = copy.to.address - tracked.region.address;
        let offsets = start..start + copy.width;
        // New values from the host are meant to replace whatever is there.
        let is_lost = tracked.first_host_change(runtime, &offsets).is_none()
            && tracked.first_result(runtime, &offsets).is_some_and(|offset| offsets.contains(&offset));
        is_lost.then_some(Issue::Overwritten { region: tracked.region, at })
    }

    /// Finds poison in what a strict device has just copied to the host.
    pub fn find_unwritten(&mut self, copy: &Transfer) -> Option<(Region, Unwritten)> {
        let tracked = self.owner(copy.from).filter(|tracked| copy.to.device == HOST && tracked.may_be_unwritten)?;
        let start = copy.from.address - tracked.region.address;
        let found = copy.runs().find_map(|run| {
            // SAFETY: the runtime has just copied these host bytes, so they are readable.
            let bytes = unsafe { slice::from_raw_parts((copy.to.address + run.start) as *const u8, run.len()) };
            let found = unwritten::find(bytes, copy.from.address + run.start)?;
            Some((tracked.region, Unwritten { offset: start + run.start + found.offset, ..found }))
        });
        tracked.may_be_unwritten = found.is_some() || copy.size() < tracked.region.size;
        found
    }

    /// `at` is `None` for a routine's copy.
    pub fn end_copy(&mut self, copy: &Transfer, at: Option<CallSite>) {
        if copy.attaches {
            return self.attach(copy);
        }
        if copy.from.device != HOST && copy.to.device == HOST {
            self.last_download = self.launch_count;
            self.unread.clear();
        }
        if let Some(tracked) = self.owner(copy.to).filter(|tracked| copy.size() == tracked.region.size) {
            tracked.may_be_unwritten &= copy.from.device != HOST;
        }
        for (side, other) in [(copy.to, copy.from), (copy.from, copy.to)] {
            let Some(tracked) = self.owner(side).filter(|tracked| tracked.region.host != 0) else { continue };
            let offset = side.address - tracked.region.address;
            let is_mirror = other == DeviceAddress { device: HOST, address: tracked.region.host + offset };
            for run in copy.runs() {
                if is_mirror {
                    // SAFETY: the runtime has just copied these host bytes, so they are readable.
                    let bytes = unsafe { slice::from_raw_parts((other.address + run.start) as *const u8, run.len()) };
                    tracked.contents.record(offset + run.start, bytes);
                } else {
                    tracked.contents.forget(&(offset + run.start..offset + run.end));
                }
            }
            tracked.is_synchronised |= copy.size() == tracked.region.size;
            tracked.last_copy = at;
        }
    }

    fn attach(&mut self, copy: &Transfer) {
        let (device, mut value) = (copy.to.device, [0; size_of::<usize>()]);
        self.runtime.read_host(copy.from.address, &mut value);
        let address = usize::from_ne_bytes(value);
        // The pointer leads to before a section that does not start at element 0.
        let pointee = (self.owner(DeviceAddress { device, address }).map(|tracked| tracked.region.address))
            .or_else(|| self.live.range((device, address)..=(device, usize::MAX)).next().map(|(key, _)| key.1));
        if let Some(tracked) = self.owner(copy.to) {
            let offset = copy.to.address - tracked.region.address;
            tracked.contents.attach(&(offset..offset + copy.size()));
            tracked.pointees.insert(offset, pointee.unwrap_or(0));
        }
    }
}
