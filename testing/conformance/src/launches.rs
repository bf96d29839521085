//! Checks of each way to launch a kernel.

use crate::{
    bytes::{ensure_same, noise, plus},
    device::{Device, one_thread},
    plugin::succeed,
};
use anyhow::Result;
use omptarget_ffi::*;
use std::{ffi::c_void, ptr, thread};

/// A plugin must not take any of them for an address, or cut it short.
const VALUES: [u64; 8] = [0, 1, u64::MAX, 1 << 63, 0x3ff0_0000_0000_0000, 0xffff_ffff, 0x0123_4567_89ab_cdef, 8];
const COUNT: i32 = 2 + VALUES.len() as i32;

/// Has `launch` run `conformance_echo` with the given arguments and offsets.
fn echo(device: &Device, launch: impl FnOnce(*mut c_void, *mut *mut c_void, *mut isize) -> Result<()>) -> Result<()> {
    let expected = VALUES.map(u64::to_ne_bytes);
    let out = device.block(&noise(size_of_val(&VALUES), 11))?;
    let mut arguments = [&[ptr::null_mut(), out.at(24)], &VALUES.map(|value| value as *mut c_void)[..]].concat();
    let mut offsets = [0; COUNT as usize];
    offsets[1] = -24;
    launch(device.loaded.echo as *mut c_void, arguments.as_mut_ptr(), offsets.as_mut_ptr())?;
    out.ensure_holds(expected.as_flattened())
}

pub fn blocking(device: &Device) -> Result<()> {
    let Device { plugin, index, .. } = *device;
    echo(device, |kernel, arguments, offsets| {
        succeed!(plugin, run_target_region(index, kernel, arguments, offsets, COUNT));
        Ok(())
    })?;
    echo(device, |kernel, arguments, offsets| {
        succeed!(plugin, run_target_team_region(index, kernel, arguments, offsets, COUNT, 1, 1, 0));
        Ok(())
    })
}

pub fn queued(device: &Device) -> Result<()> {
    let Device { plugin, index, .. } = *device;
    echo(device, |kernel, arguments, offsets| {
        device.queued(|queue| {
            succeed!(plugin, run_target_region_async(index, kernel, arguments, offsets, COUNT, queue));
            Ok(())
        })
    })?;
    echo(device, |kernel, arguments, offsets| {
        device.queued(|queue| {
            succeed!(plugin, run_target_team_region_async(index, kernel, arguments, offsets, COUNT, 1, 1, 0, queue));
            Ok(())
        })
    })
}

pub fn run_kernel(device: &Device) -> Result<()> {
    for (flags, environment_index) in [(0, 0), (TGT_LAUNCH_TEAMS, -1), (TGT_LAUNCH_TEAMS | TGT_LAUNCH_BARE, 0)] {
        let out = device.block(&noise(size_of_val(&VALUES), 12))?;
        let mut arguments = [&[0, out.address as u64], &VALUES[..]].concat();
        let mut launch = __tgt_launch { flags, environment_index, ..one_thread(arguments.as_mut_ptr(), COUNT as u32) };
        device.queued(|queue| {
            succeed!(device.plugin, run_kernel(device.index, device.loaded.echo as *mut c_void, &mut launch, queue));
            Ok(())
        })?;
        out.ensure_holds(VALUES.map(u64::to_ne_bytes).as_flattened())?;
    }
    Ok(())
}

/// Several threads allocate, copy and launch one kernel, each with its own arguments.
pub fn threads(device: &Device) -> Result<()> {
    let work = |number: u8| {
        for round in 0..25 {
            let bytes = noise(100 + round * 50, number.into());
            let block = device.block(&bytes)?;
            device.add(block.address, block.size, number)?;
            ensure_same(&device.read(block.address, block.size)?, &plus(&bytes, number))?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (1..=6).map(|number| scope.spawn(move || work(number))).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("a panic ends the process"))
    })
}
