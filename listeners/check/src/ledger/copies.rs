//! What copies do to the two sides of a mapping.

use super::{Ledger, Tracked};
use crate::issue::Issue;
use omptarget_listener::{Copying, HOST, Place, Spot};
use std::{ops::Range, slice};

impl Ledger {
    /// The device's bytes have been set, and not to the host's.
    pub fn overwrite(&mut self, device: i32, bytes: Range<usize>) {
        if let Some(Tracked { region, contents, .. }) = self.holder(Place { device, address: bytes.start })
            && region.host != 0
        {
            contents.forget(&(bytes.start - region.address..bytes.end - region.address));
        }
    }

    /// Finds a construct sending old values over a kernel's results.
    pub fn begin_copy(&mut self, copy: &Copying, at: Spot) -> Option<Issue> {
        let (runtime, is_upload) = (self.runtime, copy.from.device == HOST && !copy.attaches && copy.rows == 1);
        let tracked = self.holder(copy.to).filter(|tracked| is_upload && !tracked.is_settled)?;
        let start = copy.to.address - tracked.region.address;
        let offsets = start..start + copy.width;
        // New values from the host are meant to replace whatever is there.
        let is_lost = tracked.first_host_change(runtime, &offsets).is_none()
            && tracked.first_result(runtime, &offsets).is_some_and(|offset| offsets.contains(&offset));
        is_lost.then_some(Issue::Overwritten { region: tracked.region, at })
    }

    /// `at` is `None` for a routine's.
    pub fn end_copy(&mut self, copy: &Copying, at: Option<Spot>) {
        if copy.attaches {
            return self.attach(copy);
        }
        if copy.from.device != HOST && copy.to.device == HOST {
            self.last_download = self.launch_count;
            self.unread.clear();
        }
        for (side, other) in [(copy.to, copy.from), (copy.from, copy.to)] {
            let Some(tracked) = self.holder(side).filter(|tracked| tracked.region.host != 0) else { continue };
            let offset = side.address - tracked.region.address;
            let is_mirror = other == Place { device: HOST, address: tracked.region.host + offset };
            for run in copy.runs() {
                if is_mirror {
                    // SAFETY: the runtime has just copied these bytes of the host's.
                    let bytes = unsafe { slice::from_raw_parts((other.address + run.start) as *const u8, run.len()) };
                    tracked.contents.agree(offset + run.start, bytes);
                } else {
                    tracked.contents.forget(&(offset + run.start..offset + run.end));
                }
            }
            tracked.is_settled |= copy.size() == tracked.region.size;
            tracked.last_copy = at;
        }
    }

    fn attach(&mut self, copy: &Copying) {
        let (device, mut value) = (copy.to.device, [0; size_of::<usize>()]);
        self.runtime.read_host(copy.from.address, &mut value);
        let address = usize::from_ne_bytes(value);
        // The pointer leads to before a section that does not start at element 0.
        let pointee = (self.holder(Place { device, address }).map(|tracked| tracked.region.address))
            .or_else(|| self.live.range((device, address)..=(device, usize::MAX)).next().map(|(key, _)| key.1));
        if let Some(tracked) = self.holder(copy.to) {
            let offset = copy.to.address - tracked.region.address;
            tracked.contents.attach(&(offset..offset + copy.size()));
            tracked.pointees.insert(offset, pointee.unwrap_or(0));
        }
    }
}
