//! The kernels that are running, and the regions that each can reach.

use super::Tracker;
use crate::{
    issue::Issue,
    region::{Region, Source},
};
use omptarget_listener::{CallSite, Clauses, DeviceAddress, Item, Name};
use omptarget_sdk::ffi;
use std::mem;

/// A launch follows attached pointers to this many mappings at most.
const MAX_FOLLOWED: usize = 256;

pub struct Launch {
    pub at: CallSite,
    pub items: Vec<Item>,
    /// The addresses of the regions that it can reach.
    pub reached: Vec<usize>,
    number: u64,
    /// The number of the earliest launch that was running when this one began, or its own.
    oldest_concurrent: u64,
}

impl Launch {
    /// A block is known only by the pointer that the kernel was given.
    pub fn argument_for(&self, region: &Region) -> Name {
        let mut pointers = self.items.iter().filter(|item| item.reference == 0);
        pointers.find(|item| region.bytes().contains(&item.base)).map(|item| item.name).unwrap_or_default()
    }

    /// The kernel to blame for an access to the region. A device reports violations to the first launch that ends,
    /// which may not be the one that caused them.
    pub fn blamed(&self, region: &Region) -> CallSite {
        let is_from_other_launch =
            region.last_launch >= self.oldest_concurrent && !self.reached.contains(&region.address);
        region.last_kernel.filter(|_| is_from_other_launch).unwrap_or(self.at)
    }
}

pub fn this_thread() -> usize {
    // SAFETY: it has no precondition.
    unsafe { libc::pthread_self() as usize }
}

impl Tracker {
    /// The launch that this thread is running.
    pub fn launch(&self) -> Option<&Launch> {
        self.launches.get(&this_thread())
    }

    /// Finds what the host has changed since it was sent.
    pub fn begin_launch(
        &mut self,
        device: i32,
        at: CallSite,
        Clauses { items, references }: &Clauses<'_>,
    ) -> Vec<Issue> {
        self.launch_count += 1;
        let number = self.launch_count;
        let mut pending: Vec<usize> = references.iter().skip(1).map(|reference| reference.address).collect();
        // Also what it gets through `is_device_ptr` and `has_device_addr`.
        for item in items.iter().filter(|item| item.has(ffi::TGT_MAP_LITERAL)) {
            pending
                .extend(self.owner(DeviceAddress { device, address: item.base }).map(|tracked| tracked.region.address));
        }
        let (mut issues, mut reached, mut left_to_follow) = (Vec::new(), Vec::new(), MAX_FOLLOWED);
        while let Some(address) = pending.pop() {
            let Some(tracked) = self.live.get_mut(&(device, address)) else { continue };
            let earlier_launch = mem::replace(&mut tracked.region.last_launch, number);
            if earlier_launch == number {
                continue;
            }
            (tracked.region.last_kernel, tracked.is_synchronised) = (Some(at), false);
            reached.push(address);
            let followed = tracked.pointees.len().min(left_to_follow);
            pending.extend(tracked.pointees.values().take(followed));
            left_to_follow -= followed;

            let region = tracked.region;
            let is_just_sent = earlier_launch == 0 && region.created == at;
            if is_just_sent || region.source == Source::DeclareTarget || tracked.contents.has_never_been_copied() {
                continue;
            }
            if self.comparisons.allow_for_host(tracked)
                && let Some(offset) = tracked.first_host_change(self.runtime, &(0..region.size))
            {
                issues.push(Issue::Stale { region, offset, at, last_copy: tracked.last_copy });
            }
        }
        let oldest_concurrent = self.launches.values().map(|running| running.number).fold(number, u64::min);
        self.launches.insert(this_thread(), Launch { at, items: items.to_vec(), reached, number, oldest_concurrent });
        issues
    }

    /// This thread's launch has read poison, and may have passed it on to whatever it has written.
    pub fn note_spread_poison(&mut self, device: i32) {
        for address in self.launch().map(|launch| launch.reached.clone()).unwrap_or_default() {
            self.live.entry((device, address)).and_modify(|tracked| tracked.may_be_unwritten = false);
        }
    }

    /// `strict_device` is the launch's device, if that is a strict one.
    pub fn end_launch(&mut self, strict_device: Option<i32>) {
        let Some((launch, device)) = self.launches.remove(&this_thread()).zip(strict_device) else { return };
        self.host_watches.note_launch(launch.at);
        let variables = self.variables.range((device, 0)..=(device, usize::MAX)).take(MAX_FOLLOWED).copied();
        for key in variables.chain(launch.reached.into_iter().map(|address| (device, address))) {
            if let Some(tracked) = self.live.get_mut(&key) {
                self.host_watches.note_used(tracked);
            }
        }
    }
}
