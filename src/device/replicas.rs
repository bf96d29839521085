//! A `declare target` variable that several images define, as they do a template's or an inline one.
//!
//! The host's loader merges the definitions, but a device image is linked to use its own. The first image's is in the
//! present table. Each later one is a replica, which exchanges its changes with that round each of its image's kernels.

use super::Device;
use crate::{
    base::{Result, fork},
    map::Mapping,
};
use omptarget_ffi::{TGT_TO_DEVICE, TGT_TO_HOST};
use omptarget_support::lock::Lock;
use std::ops::Range;

/// An image's replicas. Only launches of that image wait for the lock.
#[derive(Default)]
pub struct Replicas(Lock<Vec<Replica>>);

impl Replicas {
    pub fn new(variables: impl Iterator<Item = Mapping>) -> Self {
        Self(Lock::new(variables.map(|variable| Replica { variable, ..Replica::default() }).collect()))
    }

    pub fn exchange(&self, device: &Device) -> Result<()> {
        fork::postponed(|| self.0.lock().iter_mut().try_for_each(|replica| replica.exchange(device)))
    }

    /// Puts back what the image's destructors expect.
    pub fn restore(&self, device: &Device) -> Result<()> {
        let restore =
            |it: &Replica| if it.initial.is_empty() { Ok(()) } else { write(device, it.variable.device, &it.initial) };
        fork::postponed(|| self.0.lock().iter().try_for_each(restore))
    }
}

#[derive(Default)]
struct Replica {
    variable: Mapping,
    /// What its image's constructors left in it. Empty until the first exchange.
    initial: Vec<u8>,
    /// Its value after the last exchange.
    agreed: Vec<u8>,
}

impl Replica {
    /// Only bytes that have changed are written, so that kernels of both images may run meanwhile.
    fn exchange(&mut self, device: &Device) -> Result<()> {
        let (Mapping { begin, end, device: own, .. }, agreed) = (self.variable, &mut self.agreed);
        let Some(first) = device.table().view().lookup(begin).filter(|it| (it.begin, it.end) == (begin, end)) else {
            return Ok(());
        };
        if self.initial.is_empty() {
            self.initial = read(device, own, end - begin)?;
            agreed.clone_from(&self.initial);
        }
        for (from, to) in [(own, first.device), (first.device, own)] {
            let current = read(device, from, end - begin)?;
            for run in differences(&current, agreed) {
                write(device, to + run.start, &current[run])?;
            }
            *agreed = current;
        }
        Ok(())
    }
}

fn differences<'a>(one: &'a [u8], other: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
    let mut at = if one == other { one.len() } else { 0 };
    std::iter::from_fn(move || {
        let start = (at..one.len()).find(|&index| one[index] != other[index])?;
        at = (start..one.len()).find(|&index| one[index] == other[index]).unwrap_or(one.len());
        Some(start..at)
    })
}

fn read(device: &Device, address: usize, size: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; size];
    // SAFETY: a loaded image has a variable of this size at the address.
    unsafe { device.driver().copy_now(TGT_TO_HOST, bytes.as_mut_ptr() as usize, address, size)? };
    Ok(bytes)
}

fn write(device: &Device, address: usize, bytes: &[u8]) -> Result<()> {
    // SAFETY: the bytes lie in a loaded image's variable, which is no constant.
    unsafe { device.driver().copy_now(TGT_TO_DEVICE, address, bytes.as_ptr() as usize, bytes.len()) }
}
