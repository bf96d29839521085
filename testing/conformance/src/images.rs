//! Checks of loading and unloading.

use crate::{
    device::{Device, ENTRIES, Loaded},
    plugin::{call, device_image, succeed, text},
};
use anyhow::{Result, ensure};
use std::ffi::c_void;

const INITIAL_TOTAL: u64 = 42;

fn total(device: &Device) -> Result<u64> {
    let bytes = device.read(device.loaded.total as *mut c_void, size_of::<u64>())?;
    Ok(u64::from_ne_bytes(bytes[..].try_into()?))
}

fn set_total(device: &Device, value: u64) -> Result<()> {
    device.write(device.loaded.total as *mut c_void, &value.to_ne_bytes())
}

fn unload(device: &Device, loaded: Loaded) -> Result<()> {
    if device.plugin.has("unload_binary") {
        succeed!(device.plugin, unload_binary(device.index, loaded.table as *mut _));
    }
    Ok(())
}

pub fn table(device: &Device) -> Result<()> {
    for (entry, (name, size)) in device.loaded.entries().iter().zip(ENTRIES) {
        let name = name.to_str()?;
        ensure!(text(entry.name).as_deref() == Some(name) && entry.size == size, "the entry for {name} has changed");
        ensure!(entry.addr.is_null() == name.contains("absent"), "the address of {name} is {:?}", entry.addr);
    }
    Ok(())
}

pub fn variables(device: &Device) -> Result<()> {
    // Earlier devices have changed their copies by now.
    ensure!(total(device)? == INITIAL_TOTAL, "the variable starts as {}", total(device)?);
    set_total(device, 1 << 40)?;
    let block = device.block(&[0])?;
    device.add(block.address, 1, 5)?;
    ensure!(total(device)? == (1 << 40) + 5, "the kernel and the host see different variables");
    Ok(())
}

pub fn damaged(device: &Device) -> Result<()> {
    let (plugin, image) = (device.plugin, &device.plugin.image);
    for length in [5, 63, (image.len() / 2) | 1] {
        let cut = &image[..length.min(image.len())];
        if call!(plugin, is_valid_binary(&mut device_image(cut, &mut []))) == 1 {
            ensure!(device.try_load(cut)?.is_null(), "the first {length} bytes of the image load");
            plugin.ensure_cause()?;
        }
    }
    unload(device, device.load()?)
}

pub fn unloading(device: &Device) -> Result<()> {
    device.plugin.needs("unload_binary")?;
    let (block, before) = (device.block(&[0])?, total(device)?);
    for _ in 0..3 {
        let second = Device { loaded: device.load()?, ..*device };
        second.add(block.address, 1, 1)?;
        ensure!(total(&second)? == INITIAL_TOTAL + 1, "a newly loaded image has an earlier one's variables");
        unload(device, second.loaded)?;
    }
    ensure!(total(device)? == before, "two loaded images share their variables");
    block.ensure_holds(&[3])
}
