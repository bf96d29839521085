//! The host memory that the program has page-locked for a device. Locks nest, and a range inside another shares its
//! lock.

use super::plugin::Driver;
use crate::base::{Cause, Error, Result, Span, host_memory};
use omptarget_support::lock::{Backoff, Guard, Lock};
use std::{collections::BTreeMap, ops::Range};

#[derive(Clone, Copy)]
pub struct Locked {
    end: usize,
    device_address: usize,
    /// 0 while a thread is in the driver, locking or unlocking it.
    count: usize,
}

type Ranges = BTreeMap<usize, Locked>;

#[derive(Default)]
pub struct LockedRanges(Lock<Ranges>);

impl LockedRanges {
    /// The last locked range that overlaps `range`, once no thread is in the driver for it.
    fn find(&self, range: &Range<usize>) -> (Guard<'_, Ranges>, Option<(usize, Locked)>) {
        let mut backoff = Backoff::default();
        loop {
            let all = self.0.lock();
            let found = all.range(..range.end).next_back().map(|(&start, &locked)| (start, locked));
            match found.filter(|(_, locked)| locked.end > range.start) {
                Some((_, Locked { count: 0, .. })) => drop(all),
                found => return (all, found),
            }
            backoff.pause();
        }
    }

    /// Returns the address by which the device reaches `host`.
    pub fn lock(&self, driver: &Driver, host: usize, size: usize) -> Result<usize> {
        let range = host..host.saturating_add(size);
        if size == 0 || !host_memory::is_mapped(&range) {
            return Err(Cause::BadHostMemory(Span(range)).into());
        }
        let (mut all, found) = self.find(&range);
        if let Some((start, locked)) = found {
            if host < start || locked.end < range.end {
                let (wanted, other) = (Span(range), Span(start..locked.end));
                return Err(Error::bad_argument(format_args!("{wanted} is partly locked already, as {other}")));
            }
            all.insert(start, Locked { count: locked.count + 1, ..locked });
            return Ok(locked.device_address + (host - start));
        }
        all.insert(host, Locked { end: range.end, device_address: 0, count: 0 });
        drop(all);
        // SAFETY: `is_mapped` has found the range in the program's memory.
        let outcome = unsafe { driver.lock(host, size) };
        match outcome {
            Ok(device_address) => self.0.lock().insert(host, Locked { end: range.end, device_address, count: 1 }),
            Err(_) => self.0.lock().remove(&host),
        };
        outcome
    }

    /// Returns `None` if the address is not locked.
    pub fn unlock(&self, driver: &Driver, host: usize) -> Option<Result<()>> {
        let (mut all, found) = self.find(&(host..host.saturating_add(1)));
        let (start, locked) = found?;
        all.insert(start, Locked { count: locked.count - 1, ..locked });
        drop(all);
        if locked.count > 1 {
            return Some(Ok(()));
        }
        // SAFETY: `lock` had the driver lock a range that starts there, and its count of 0 keeps other threads away.
        let outcome = unsafe { driver.unlock(start) };
        self.0.lock().remove(&start);
        Some(outcome)
    }

    pub fn contains(&self, address: usize) -> bool {
        self.0.lock().range(..=address).next_back().is_some_and(|(_, locked)| address < locked.end)
    }

    pub(super) fn freeze(&self) -> Guard<'_, Ranges> {
        self.0.lock()
    }

    pub(super) fn resume_in_child(&self) {
        self.0.lock().retain(|_, locked| locked.count > 0);
    }
}
