//! A `declare target` variable that several images define, as they do a template's or an inline one.
//!
//! The host's loader merges the definitions, but a device image is linked to use its own. The first image's is in the
//! present table. Each later one is a replica, which exchanges its changes with that round each of its image's kernels.

use super::Device;
use crate::{base::error::Result, map::Mapping};
use omptarget_ffi::{TGT_TO_DEVICE, TGT_TO_HOST};
use std::ops::Range;

pub(super) struct Replica {
    variable: Mapping,
    /// What its image's constructors left in it, and its destructors expect.
    initial: Vec<u8>,
    /// Its value after the last exchange.
    agreed: Vec<u8>,
}

impl Replica {
    pub fn new(device: &Device, variable: Mapping) -> Result<Self> {
        let initial = read(device, variable.device, variable.end - variable.begin)?;
        Ok(Self { variable, agreed: initial.clone(), initial })
    }

    /// Only bytes that have changed are written, so that kernels of both images may run meanwhile.
    pub fn exchange(&mut self, device: &Device) -> Result<()> {
        let (Mapping { begin, end, device: own, .. }, agreed) = (self.variable, &mut self.agreed);
        let Some(first) = device.table.view().lookup(begin).filter(|it| (it.begin, it.end) == (begin, end)) else {
            return Ok(());
        };
        for (from, to) in [(own, first.device), (first.device, own)] {
            let current = read(device, from, end - begin)?;
            for run in differences(&current, agreed) {
                write(device, to + run.start, &current[run])?;
            }
            *agreed = current;
        }
        Ok(())
    }

    pub fn restore(&self, device: &Device) -> Result<()> {
        write(device, self.variable.device, &self.initial)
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
    unsafe { device.driver.copy_now(TGT_TO_HOST, bytes.as_mut_ptr() as usize, address, size)? };
    Ok(bytes)
}

fn write(device: &Device, address: usize, bytes: &[u8]) -> Result<()> {
    // SAFETY: the bytes lie in a loaded image's variable, which is no constant.
    unsafe { device.driver.copy_now(TGT_TO_DEVICE, address, bytes.as_ptr() as usize, bytes.len()) }
}
