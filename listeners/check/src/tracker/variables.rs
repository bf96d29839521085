//! `declare target` variables, which come and go with their images.

use super::{Tracked, Tracker};
use crate::region::Source;
use omptarget_listener::{CallSite, Variable};
use std::ops::Range;

const MAX_COMPARED_BYTES: usize = 16 << 20;
const MAX_STALE_RUNS: usize = 8;
/// The values that are taken for pointers into a loaded image or the heap.
const ADDRESSES: Range<u64> = 1 << 36..1 << 48;

impl Tracker {
    pub fn add_variables(&mut self, device: i32, variables: &[Variable]) {
        for &Variable { begin, size, address, name } in variables {
            self.add(device, address..address + size, begin, name, Source::DeclareTarget, CallSite::UNKNOWN);
            self.variables.insert((device, address));
            // Both copies began with the image's value, though the host may have changed its own since.
            let mut initial = vec![0; if size <= MAX_COMPARED_BYTES { size } else { 0 }];
            // SAFETY: the event names a variable of an image that has just been loaded.
            if unsafe { self.runtime.read_device(device, address, &mut initial) }
                && let Some(Tracked { contents, .. }) = self.live.get_mut(&(device, address))
            {
                contents.record(0, &initial);
                // A pointer's initial value differs between the host and the device.
                for (index, &word) in initial.as_chunks().0.iter().enumerate() {
                    if ADDRESSES.contains(&u64::from_ne_bytes(word)) {
                        contents.forget(&(index * word.len()..(index + 1) * word.len()));
                    }
                }
            }
        }
    }

    /// The device's bytes of `declare target` variables that only the host has changed.
    pub fn stale_variables(&mut self, device: i32) -> Vec<Range<usize>> {
        let variables = self.variables.range((device, 0)..=(device, usize::MAX)).filter_map(|key| self.live.get(key));
        let mut stale = Vec::new();
        for tracked @ Tracked { region, .. } in variables {
            if !self.comparisons.allow_for_host(tracked) {
                break;
            }
            let changes = tracked.host_changes(self.runtime, &(0..region.size), MAX_STALE_RUNS).into_iter();
            let changes = changes.filter(|change| tracked.first_device_change(self.runtime, change).is_none());
            stale.extend(changes.map(|change| region.address + change.start..region.address + change.end));
        }
        stale
    }

    pub fn remove_variables(&mut self, device: i32, variables: &[Variable]) {
        for variable in variables {
            self.remove((device, variable.address));
            self.variables.remove(&(device, variable.address));
        }
    }
}
