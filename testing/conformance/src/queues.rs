//! Checks of deferred work.

use crate::{
    bytes::{ensure_same, noise, plus, source, target},
    device::{Block, Device},
    memory::exchange_partners,
    plugin::{call, succeed, text},
};
use anyhow::{Context, Result, ensure};
use omptarget_ffi::*;
use std::{ffi::c_void, ptr, thread};

type Queue<'a> = &'a mut __tgt_async_info;

fn upload(device: &Device, block: &Block, from: *mut c_void, queue: Queue<'_>) -> Result<()> {
    succeed!(device.plugin, data_submit_async(device.index, block.address, from, block.size as i64, queue));
    Ok(())
}

fn download(device: &Device, to: *mut c_void, block: &Block, queue: Queue<'_>) -> Result<()> {
    succeed!(device.plugin, data_retrieve_async(device.index, to, block.address, block.size as i64, queue));
    Ok(())
}

/// Each step sees what the one before it did, and nothing of the next.
pub fn order(device: &Device) -> Result<()> {
    device.queued(|_| Ok(())).context("with an idle queue")?;
    for size in [100, 300_000] {
        let (bytes, mut first, mut second) = (noise(size, 13), vec![0; size], vec![0; size]);
        let (block, other) = (device.block(&first)?, device.block(&first)?);
        device.queued(|queue| {
            upload(device, &block, source(&bytes), queue)?;
            device.add_later(&block, 1, queue)?;
            download(device, target(&mut first), &block, queue)?;
            device.add_later(&block, 2, queue)?;
            download(device, target(&mut second), &block, queue)?;
            upload(device, &other, target(&mut second), queue)?;
            device.add_later(&block, 4, queue)?;
            upload(device, &block, source(&bytes), queue)
        })?;
        ensure_same(&first, &plus(&bytes, 1)).context("in a download between two kernels")?;
        other.ensure_holds(&plus(&bytes, 3)).context("in an upload of what was just downloaded")?;
        block.ensure_holds(&bytes).context("in an upload after a kernel")?;
    }
    Ok(())
}

pub fn long(device: &Device) -> Result<()> {
    let (block, mut seen) = (device.block(&[0])?, [0; 250]);
    device.queued(|queue| {
        (0..300).try_for_each(|_| device.add_later(&block, 0, queue))?;
        seen.chunks_mut(1).try_for_each(|byte| {
            device.add_later(&block, 1, queue)?;
            download(device, target(byte), &block, queue)
        })
    })?;
    ensure_same(&seen, &Vec::from_iter(1..=250))
}

pub fn polling(device: &Device) -> Result<()> {
    device.plugin.needs("query_async")?;
    let (bytes, mut result) = (noise(50_000, 14), vec![0; 50_000]);
    let block = device.block(&bytes)?;
    device.queued(|queue| {
        succeed!(device.plugin, query_async(device.index, queue));
        device.add_later(&block, 1, queue)?;
        download(device, target(&mut result), &block, queue)?;
        while !queue.queue.is_null() {
            succeed!(device.plugin, query_async(device.index, queue));
            thread::yield_now();
        }
        ensure_same(&result, &plus(&bytes, 1))
    })
}

pub fn exchange(device: &Device) -> Result<()> {
    for other in exchange_partners(device)? {
        let bytes = noise(70_000, 15);
        let (from, to) = (device.block(&bytes)?, other.block(&bytes)?);
        device.queued(|queue| {
            device.add_later(&from, 1, queue)?;
            let (index, size) = (device.index, from.size as i64);
            succeed!(device.plugin, data_exchange_async(index, from.address, other.index, to.address, size, queue));
            device.add_later(&from, 1, queue)
        })?;
        to.ensure_holds(&plus(&bytes, 1)).with_context(|| format!("on device {}", other.index))?;
    }
    Ok(())
}

pub fn events(device: &Device) -> Result<()> {
    let Device { plugin, index, .. } = *device;
    let mut event = ptr::null_mut();
    succeed!(plugin, create_event(index, &mut event));
    let (block, mut seen) = (device.block(&[0])?, [0]);
    // One event, recorded again and again, after ever more work.
    for round in 1..=70 {
        device.queued(|producer| {
            (1..round).try_for_each(|_| device.add_later(&block, 0, producer))?;
            device.add_later(&block, 1, producer)?;
            succeed!(plugin, record_event(index, event, producer));
            if round % 2 == 0 {
                succeed!(plugin, sync_event(index, event));
                return block.ensure_holds(&[round]).context("after sync_event");
            }
            device.queued(|consumer| {
                succeed!(plugin, wait_event(index, event, consumer));
                download(device, target(&mut seen), &block, consumer)
            })?;
            ensure_same(&seen, &[round]).context("after wait_event")
        })?;
    }
    succeed!(plugin, destroy_event(index, event));
    Ok(())
}

pub fn interop(device: &Device) -> Result<()> {
    let Device { plugin, index, .. } = *device;
    for with_queue in [false, true] {
        let size = size_of::<__tgt_interop>() as u32;
        let mut interop = __tgt_interop { size, ..Default::default() };
        succeed!(plugin, create_interop(index, 0, with_queue.into(), &mut interop));
        ensure!(interop.size == size, "create_interop changes the structure's size");
        ensure!(with_queue || interop.queue.is_null(), "there is a queue that was not asked for");
        if interop.runtime_id != 0 {
            ensure!(text(interop.runtime_name).is_some(), "the foreign runtime has no name");
            ensure!(!with_queue || !interop.queue.is_null(), "there is no queue");
        }
        succeed!(plugin, sync_interop(index, &mut interop));
        succeed!(plugin, destroy_interop(index, &mut interop));
    }
    Ok(())
}

/// LLVM 14's way to the handles, which the core takes only without `create_interop`.
pub fn native_handles(device: &Device) -> Result<()> {
    let Device { plugin, index, .. } = *device;
    let (mut info, mut error, mut queue) = (__tgt_device_info::default(), ptr::null(), ptr::null_mut());
    let status = call!(plugin, init_device_info(index, &mut info, &mut error));
    ensure!(status == TGT_SUCCESS, "init_device_info failed: {:?}", text(error));
    succeed!(plugin, init_async_info(index, &mut queue));
    ensure!(!queue.is_null(), "init_async_info gives no queue");
    succeed!(plugin, release_async_info(index, queue));
    Ok(())
}
