//! The kernels that are running, and the regions that each can reach.

use super::Ledger;
use crate::{
    issue::Issue,
    region::{Region, Source},
};
use omptarget_listener::{Clauses, Item, Place, Spot};
use omptarget_sdk::ffi;
use std::mem;

/// A launch follows attached pointers to this many mappings at most.
const MOST_FOLLOWED: usize = 256;

pub struct Launch {
    pub at: Spot,
    pub items: Vec<Item>,
    /// The addresses of the regions that it can reach.
    pub reached: Vec<usize>,
    number: u64,
    /// The number of the earliest launch that was running when this one began, or its own.
    earliest_beside: u64,
}

impl Launch {
    /// A device tells what it has seen to the first of its launches that ends, which may not be the one that did it.
    pub fn culprit(&self, region: &Region) -> Spot {
        let is_anothers = region.last_launch >= self.earliest_beside && !self.reached.contains(&region.address);
        region.last_kernel.filter(|_| is_anothers).unwrap_or(self.at)
    }
}

fn this_thread() -> usize {
    // SAFETY: it has no precondition.
    unsafe { libc::pthread_self() as usize }
}

impl Ledger {
    /// This thread's.
    pub fn launch(&self) -> Option<&Launch> {
        self.launches.get(&this_thread())
    }

    /// Finds what the host has changed since it was sent.
    pub fn begin_launch(&mut self, device: i32, at: Spot, Clauses { items, touches }: &Clauses<'_>) -> Vec<Issue> {
        self.launch_count += 1;
        let number = self.launch_count;
        let mut pending: Vec<usize> = touches.iter().skip(1).map(|touch| touch.address).collect();
        // Also what it gets through `is_device_ptr` and `has_device_addr`.
        for item in items.iter().filter(|item| item.has(ffi::TGT_MAP_LITERAL)) {
            pending.extend(self.holder(Place { device, address: item.base }).map(|tracked| tracked.region.address));
        }
        let (mut issues, mut reached, mut left_to_follow) = (Vec::new(), Vec::new(), MOST_FOLLOWED);
        while let Some(address) = pending.pop() {
            let Some(tracked) = self.live.get_mut(&(device, address)) else { continue };
            let earlier_launch = mem::replace(&mut tracked.region.last_launch, number);
            if earlier_launch == number {
                continue;
            }
            (tracked.region.last_kernel, tracked.is_settled) = (Some(at), false);
            reached.push(address);
            let followed = tracked.pointees.len().min(left_to_follow);
            pending.extend(tracked.pointees.values().take(followed));
            left_to_follow -= followed;

            let region = tracked.region;
            let is_just_sent = earlier_launch == 0 && region.created == at;
            if !is_just_sent
                && region.source != Source::DeclareTarget
                && !tracked.contents.has_never_been_copied()
                && self.comparisons.spend(tracked.comparison_cost())
                && let Some(offset) = tracked.first_host_change(self.runtime, &(0..region.size))
            {
                issues.push(Issue::Stale { region, offset, at, last_copy: tracked.last_copy });
            }
        }
        let earliest_beside = self.launches.values().map(|running| running.number).fold(number, u64::min);
        self.launches.insert(this_thread(), Launch { at, items: items.to_vec(), reached, number, earliest_beside });
        issues
    }

    pub fn end_launch(&mut self) {
        self.launches.remove(&this_thread());
    }
}
