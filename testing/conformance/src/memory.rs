//! Checks of allocation and copies.

use crate::{
    bytes::{ensure_same, noise, plus, source, target},
    device::Device,
    plugin::{Missing, call, succeed},
};
use anyhow::{Context, Result, ensure};
use omptarget_ffi::*;
use std::{ffi::c_void, ptr, slice};

/// Round the sizes at which plugins tend to change their method.
const SIZES: [usize; 9] = [1, 7, 4096, (16 << 10) - 1, 16 << 10, (16 << 10) + 1, 65_537, 2 << 20, (7 << 20) + 3];
/// Bytes on both sides of a copy, which it must leave alone. Odd, so that nothing is aligned.
const MARGIN: usize = 13;

pub fn copies(device: &Device) -> Result<()> {
    for (size, kind) in SIZES.into_iter().zip([TGT_ALLOC_DEVICE, TGT_ALLOC_DEFAULT].into_iter().cycle()) {
        let (mut expected, inner) = (noise(size + 2 * MARGIN, 1), noise(size, 2));
        let block = device.allocate(expected.len(), kind)?;
        ensure!(block.address.addr() % 16 == 0, "a block at {:?} is not aligned for every type", block.address);
        device.write(block.address, &expected)?;
        device.write(block.at(MARGIN), &inner)?;
        let mut host = expected.clone();
        succeed!(
            device.plugin,
            data_retrieve(device.index, target(&mut host[MARGIN..]), block.at(MARGIN), size as i64)
        );
        expected[MARGIN..][..size].copy_from_slice(&inner);
        ensure_same(&host, &expected).and(block.ensure_holds(&expected)).with_context(|| format!("{size} bytes"))?;
    }
    Ok(())
}

pub fn host_and_shared(device: &Device) -> Result<()> {
    for (kind, size) in [(TGT_ALLOC_HOST, 100), (TGT_ALLOC_HOST, 100_000), (TGT_ALLOC_SHARED, 100_000)] {
        let (bytes, near) = (noise(size, 3), device.allocate(size, kind)?);
        // SAFETY: the host reaches both kinds of memory, and each view is gone before the plugin's next call.
        let view = || unsafe { slice::from_raw_parts_mut(near.address.cast::<u8>(), size) };
        view().copy_from_slice(&bytes);
        device.add(near.address, size, 1)?;
        ensure_same(view(), &plus(&bytes, 1)).context("after a kernel used it in place")?;
        let far = device.allocate(size, TGT_ALLOC_DEVICE)?;
        succeed!(device.plugin, data_submit(device.index, far.address, near.address, size as i64));
        device.add(far.address, size, 1)?;
        succeed!(device.plugin, data_retrieve(device.index, near.address, far.address, size as i64));
        ensure_same(view(), &plus(&bytes, 2)).context("as the host's side of copies")?;
        near.ensure_holds(&plus(&bytes, 2)).context("as the device's side of a copy")?;
    }
    Ok(())
}

pub fn exhaustion(device: &Device) -> Result<()> {
    for kind in [TGT_ALLOC_DEVICE, TGT_ALLOC_HOST, TGT_ALLOC_SHARED] {
        let block = call!(device.plugin, data_alloc(device.index, 1 << 60, ptr::null_mut(), kind as i32));
        ensure!(block.is_null(), "data_alloc gives an exbibyte");
        device.plugin.ensure_cause()?;
    }
    device.block(b"afterwards")?.ensure_holds(b"afterwards")
}

/// Has `copy` move bytes up, across the device and down. `model` does the same on the host.
fn in_each_direction(
    device: &Device,
    size: usize,
    copy: impl Fn(i32, *mut c_void, *mut c_void, &mut __tgt_async_info) -> Result<()>,
    model: impl Fn(&mut [u8], &[u8]),
) -> Result<()> {
    let (from, mut to) = (noise(size, 4), noise(size, 5));
    let (far_from, uploaded, moved) = (device.block(&from)?, device.block(&to)?, device.block(&to)?);
    let mut expected = to.clone();
    model(&mut expected, &from);
    device.queued(|queue| {
        copy(TGT_TO_DEVICE as i32, uploaded.address, source(&from), queue)?;
        copy(TGT_WITHIN_DEVICE as i32, moved.address, far_from.address, queue)?;
        copy(TGT_TO_HOST as i32, target(&mut to), far_from.address, queue)
    })?;
    uploaded.ensure_holds(&expected).context("to the device")?;
    moved.ensure_holds(&expected).context("within the device")?;
    ensure_same(&to, &expected).context("to the host")
}

pub fn batches(device: &Device) -> Result<()> {
    const SLOT: usize = 300;
    for count in [0, 1, 200] {
        // Copy i has i + 1 bytes, and goes from slot i to the slot as far from the end.
        let pieces = || (0..count).map(|i| ((count - 1 - i) * SLOT, i * SLOT, i + 1));
        let copy = |direction, to: *mut c_void, from: *mut c_void, queue: &mut _| {
            let piece = |(to_offset, from_offset, size)| __tgt_copy {
                to: to.wrapping_byte_add(to_offset),
                from: from.wrapping_byte_add(from_offset),
                size: size as u64,
            };
            let copies: Vec<_> = pieces().map(piece).collect();
            succeed!(device.plugin, data_copy_batch(device.index, direction, copies.as_ptr(), count as u64, queue));
            Ok(())
        };
        let model = |to: &mut [u8], from: &[u8]| {
            pieces().for_each(|(at, start, size)| to[at..][..size].copy_from_slice(&from[start..][..size]));
        };
        in_each_direction(device, count * SLOT + 1, copy, model)?;
    }
    Ok(())
}

pub fn strided(device: &Device) -> Result<()> {
    for shape in [[5, 1, 9, 7], [1, 1000, 3, 2], [8, 50, 8, 8], [8, 50, 8, 24], [70_001, 40, 70_100, 90_000]] {
        let [width, rows, to_pitch, from_pitch] = shape;
        let copy = |direction, to, from: *mut c_void, queue: &mut _| {
            let [width, rows, to_pitch, from_pitch] = shape.map(|number| number as u64);
            let copy = __tgt_strided_copy { to, from, width, rows, to_pitch, from_pitch };
            succeed!(device.plugin, data_copy_strided(device.index, direction, &copy, queue));
            Ok(())
        };
        let model = |to: &mut [u8], from: &[u8]| {
            (0..rows).for_each(|row| to[row * to_pitch..][..width].copy_from_slice(&from[row * from_pitch..][..width]));
        };
        // The last row ends the block, as a pitch beyond it need not exist.
        let size = (rows - 1) * to_pitch.max(from_pitch) + width;
        device.plugin.needs("data_copy_strided")?;
        in_each_direction(device, size, copy, model).with_context(|| format!("{rows} rows of {width} bytes"))?;
    }
    Ok(())
}

pub fn fill(device: &Device) -> Result<()> {
    for (size, byte) in [(1, 0xff), (1001, 0), (1 << 20, 0x5a)] {
        let mut expected = noise(size + 2 * MARGIN, 6);
        let block = device.block(&expected)?;
        device.queued(|queue| {
            succeed!(device.plugin, data_fill(device.index, block.at(MARGIN), byte, size as i64, queue));
            Ok(())
        })?;
        expected[MARGIN..][..size].fill(byte);
        block.ensure_holds(&expected)?;
    }
    Ok(())
}

/// This device and its neighbour, as far as `data_exchange` reaches them.
pub fn exchange_partners(device: &Device) -> Result<Vec<Device>> {
    let mut partners = Vec::new();
    for other in [*device, device.other()] {
        if call!(device.plugin, is_data_exchangable(device.index, other.index)) == 1 {
            partners.push(other);
        }
    }
    if partners.is_empty() { Err(Missing("device to exchange data with").into()) } else { Ok(partners) }
}

pub fn exchange(device: &Device) -> Result<()> {
    for other in exchange_partners(device)? {
        let (bytes, mut expected) = (noise(100_001, 7), noise(100_001 + 2 * MARGIN, 8));
        let (from, to) = (device.block(&bytes)?, other.block(&expected)?);
        succeed!(device.plugin, data_exchange(device.index, from.address, other.index, to.at(MARGIN), 100_001));
        expected[MARGIN..][..bytes.len()].copy_from_slice(&bytes);
        to.ensure_holds(&expected).with_context(|| format!("on device {}", other.index))?;
    }
    Ok(())
}

pub fn locks(device: &Device) -> Result<()> {
    let (bytes, mut host) = (noise(300_000, 9), noise(300_000, 9));
    let (pointer, mut reached_at) = (target(&mut host), ptr::null_mut());
    succeed!(device.plugin, data_lock(device.index, pointer, bytes.len() as i64, &mut reached_at));
    ensure!(!reached_at.is_null(), "data_lock gives no address");
    let block = device.block(&host)?;
    device.add(block.address, block.size, 1)?;
    succeed!(device.plugin, data_retrieve(device.index, pointer, block.address, block.size as i64));
    succeed!(device.plugin, data_unlock(device.index, pointer));
    ensure_same(&host, &plus(&bytes, 1))
}

pub fn accessible(device: &Device) -> Result<()> {
    let mut host = noise(100, 10);
    let expected = plus(&host, 1);
    let answer = call!(device.plugin, is_accessible(device.index, source(&host), 100));
    ensure!(matches!(answer, 0 | 1), "is_accessible gives {answer}");
    if answer == 1 {
        device.add(target(&mut host), 100, 1)?;
        ensure_same(&host, &expected).context("in memory that is said to be accessible")?;
    }
    Ok(())
}
