//! Turns the host's address of an `indirect` function or a vtable into a device's.
//!
//! Every virtual call in a kernel comes here, from many threads, so a look-up takes no lock and writes nothing.

use crate::MAX_DEVICES;
use omptarget_sdk::support::lock::Lock;
use std::{
    ptr,
    sync::atomic::{AtomicPtr, Ordering},
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Translation {
    pub host: usize,
    pub size: usize,
    pub device: usize,
}

/// Sorted, and never changed or freed once it is published.
type Table = Vec<Translation>;

static TABLES: [AtomicPtr<Table>; MAX_DEVICES] = [const { AtomicPtr::new(ptr::null_mut()) }; MAX_DEVICES];
/// Every table so far. A library that is opened again and again tends to need the same ones.
static PUBLISHED: Lock<Vec<&'static Table>> = Lock::new(Vec::new());

fn table(device: usize) -> &'static [Translation] {
    // SAFETY: the pointer is null or comes from `Box::leak` in `update`, and that table is never changed or freed.
    unsafe { TABLES[device].load(Ordering::Acquire).as_ref() }.map_or(&[], Vec::as_slice)
}

/// An address that no entry covers stays as it is.
#[inline(never)]
pub fn translate(device: usize, host: usize) -> usize {
    let table = table(device);
    let below = table[..table.partition_point(|entry| entry.host <= host)].last();
    below.filter(|entry| host - entry.host < entry.size).map_or(host, |entry| entry.device + (host - entry.host))
}

fn update(device: usize, change: impl FnOnce(&mut Table)) {
    let mut published = PUBLISHED.lock();
    let mut next = table(device).to_vec();
    change(&mut next);
    next.sort_unstable();
    let next = published.iter().copied().find(|&known| *known == next).unwrap_or_else(|| {
        let fresh = &*Box::leak(Box::new(next));
        published.push(fresh);
        fresh
    });
    TABLES[device].store(ptr::from_ref(next).cast_mut(), Ordering::Release);
}

/// One image's translations, which last until this is dropped.
pub struct Registration {
    device: usize,
    translations: Table,
}

pub fn register(device: usize, mut translations: Vec<Translation>) -> Option<Registration> {
    (!translations.is_empty()).then(|| {
        translations.sort_unstable();
        update(device, |table| table.extend(&translations));
        Registration { device, translations }
    })
}

impl Drop for Registration {
    fn drop(&mut self) {
        update(self.device, |table| table.retain(|entry| self.translations.binary_search(entry).is_err()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_move_on_their_own_device_while_their_image_is_loaded() {
        let vtable = register(62, vec![Translation { host: 1000, size: 40, device: 5000 }]);
        let _function = register(62, vec![Translation { host: 500, size: 1, device: 7000 }]);
        let hosts = [0, 500, 501, 999, 1000, 1016, 1040];
        assert_eq!(hosts.map(|host| translate(62, host)), [0, 7000, 501, 999, 5000, 5016, 1040]);
        assert_eq!(hosts.map(|host| translate(63, host)), hosts);
        drop(vtable);
        assert_eq!([500, 1016].map(|host| translate(62, host)), [7000, 1016]);
    }
}
