//! Memory, copies and launches.

use super::{Adapter, or_remember};
use crate::{Device, Direction, Launch, MemoryKind, Plugin, Queue, Strided, ffi};
use std::{ffi::c_void, ptr, slice};

type Async = *mut ffi::__tgt_async_info;
type Address = *mut c_void;

impl<P: Plugin> Adapter<P> {
    pub fn data_alloc(&self, device: i32, size: i64, host: Address, kind: i32) -> Address {
        let block = || self.device(device)?.allocate(size as usize, host as usize, MemoryKind::from_c(kind)?);
        or_remember(block(), 0) as Address
    }

    pub unsafe fn data_delete(&self, device: i32, block: Address) -> i32 {
        // SAFETY: the header lets the core free only a block from `data_alloc` that no pending work uses.
        self.on(device, |device| unsafe { device.free(block as usize) })
    }

    pub unsafe fn data_lock(&self, device: i32, host: Address, size: i64, device_address: *mut Address) -> i32 {
        // SAFETY: the header requires host memory that stays mapped, and a writable `device_address`.
        self.on(device, |device| unsafe {
            device.lock(host as usize, size as usize).map(|address| *device_address = address as Address)
        })
    }

    pub unsafe fn data_unlock(&self, device: i32, host: Address) -> i32 {
        // SAFETY: the core unlocks only a range that it has locked and that no pending work uses.
        self.on(device, |device| unsafe { device.unlock(host as usize) })
    }

    pub fn is_accessible(&self, device: i32, address: *const c_void, size: i64) -> i32 {
        self.device(device).is_ok_and(|device| device.is_accessible(address as usize, size as usize)).into()
    }

    pub fn is_pinned(&self, device: i32, host: *const c_void, size: i64) -> i32 {
        self.device(device).is_ok_and(|device| device.is_pinned(host as usize, size as usize)).into()
    }

    pub unsafe fn synchronize(&self, device: i32, info: Async) -> i32 {
        // SAFETY: the header requires `info` to be a queue of this device that no other thread uses.
        unsafe {
            self.queued(device, info, |device, queue| queue.take().map_or(Ok(()), |work| device.synchronize(work)))
        }
    }

    pub fn synchronize_device(&self, device: i32) -> i32 {
        self.on(device, Device::synchronize_device)
    }

    pub unsafe fn calls_host(&self, device: i32, kernel: Address) -> i32 {
        // SAFETY: the header requires a kernel from `load_binary`.
        self.device(device).ok().is_none_or(|device| device.calls_host(unsafe { &*kernel.cast() })).into()
    }

    pub unsafe fn query_async(&self, device: i32, info: Async) -> i32 {
        // SAFETY: the header requires `info` to be a queue of this device that no other thread uses.
        unsafe {
            self.queued(device, info, |device, queue| {
                queue.take_if(|work| device.is_done(work)).map_or(Ok(()), |work| device.synchronize(work))
            })
        }
    }

    pub unsafe fn flush(&self, device: i32, info: Async) {
        let flush = |device: &P::Device, queue: &mut Queue<P::Device>| {
            queue.iter_mut().for_each(|work| device.flush(work));
            Ok(())
        };
        // SAFETY: the header requires `info` to be a queue of this device that no other thread uses.
        unsafe { self.queued(device, info, flush) };
    }

    #[inline(always)]
    unsafe fn copy(
        &self,
        device: i32,
        direction: Direction,
        to: Address,
        from: Address,
        size: i64,
        info: Async,
    ) -> i32 {
        // SAFETY: the header requires a queue of this device, and two ranges that stay valid until it is synchronised.
        unsafe {
            self.queued(
                device,
                info,
                #[inline(always)]
                |device, queue| device.copy(direction, to as usize, from as usize, size as usize, queue),
            )
        }
    }

    #[inline]
    pub unsafe fn data_submit_async(&self, device: i32, to: Address, from: Address, size: i64, info: Async) -> i32 {
        // SAFETY: the header requires a queue of this device, `to` on the device and `from` on the host.
        unsafe { self.copy(device, Direction::ToDevice, to, from, size, info) }
    }

    #[inline]
    pub unsafe fn data_retrieve_async(&self, device: i32, to: Address, from: Address, size: i64, info: Async) -> i32 {
        // SAFETY: the header requires a queue of this device, `to` on the host and `from` on the device.
        unsafe { self.copy(device, Direction::ToHost, to, from, size, info) }
    }

    pub unsafe fn data_submit(&self, device: i32, to: Address, from: Address, size: i64) -> i32 {
        // SAFETY: `blocking` gives a queue and waits for it, and the header keeps the ranges valid during this call.
        self.blocking(device, |info| unsafe { self.data_submit_async(device, to, from, size, info) })
    }

    pub unsafe fn data_retrieve(&self, device: i32, to: Address, from: Address, size: i64) -> i32 {
        // SAFETY: `blocking` gives a queue and waits for it, and the header keeps the ranges valid during this call.
        self.blocking(device, |info| unsafe { self.data_retrieve_async(device, to, from, size, info) })
    }

    pub fn is_data_exchangable(&self, source: i32, target: i32) -> i32 {
        let pair = self.device(source).ok().zip(self.device(target).ok());
        pair.is_some_and(|(source, target)| ptr::eq(source, target) || source.reaches(target)).into()
    }

    pub unsafe fn data_exchange_async(
        &self,
        source: i32,
        from: Address,
        target: i32,
        to: Address,
        size: i64,
        info: Async,
    ) -> i32 {
        // SAFETY: the header requires a queue of the source, and a range on each device that lasts until its wait.
        unsafe {
            if source == target {
                return self.copy(source, Direction::WithinDevice, to, from, size, info);
            }
            self.queued(source, info, |source, queue| {
                source.copy_to_peer(self.device(target)?, to as usize, from as usize, size as usize, queue)
            })
        }
    }

    pub unsafe fn data_exchange(&self, source: i32, from: Address, target: i32, to: Address, size: i64) -> i32 {
        // SAFETY: `blocking` gives a queue and waits for it, and the header keeps the ranges valid during this call.
        self.blocking(source, |info| unsafe { self.data_exchange_async(source, from, target, to, size, info) })
    }

    #[inline]
    pub unsafe fn data_copy_batch(
        &self,
        device: i32,
        direction: i32,
        copies: *const ffi::__tgt_copy,
        count: u64,
        info: Async,
    ) -> i32 {
        // SAFETY: the header requires a queue of this device, and `count` copies whose ranges last until its wait.
        unsafe {
            let copies = if count == 0 { &[] } else { slice::from_raw_parts(copies, count as usize) };
            self.queued(device, info, |device, queue| device.copy_batch(Direction::from_c(direction)?, copies, queue))
        }
    }

    pub unsafe fn data_copy_strided(
        &self,
        device: i32,
        direction: i32,
        copy: *const ffi::__tgt_strided_copy,
        info: Async,
    ) -> i32 {
        // SAFETY: the header requires a queue of this device, and a readable copy whose rows last until its wait.
        unsafe {
            let ffi::__tgt_strided_copy { to, from, width, rows, to_pitch, from_pitch } = *copy;
            let copy = Strided {
                to: to as usize,
                from: from as usize,
                width: width as usize,
                rows: rows as usize,
                to_pitch: to_pitch as usize,
                from_pitch: from_pitch as usize,
            };
            self.queued(device, info, |device, queue| device.copy_strided(Direction::from_c(direction)?, &copy, queue))
        }
    }

    pub unsafe fn data_fill(&self, device: i32, to: Address, byte: u8, size: i64, info: Async) -> i32 {
        // SAFETY: the header requires a queue of this device, and a device range that lasts until its wait.
        unsafe { self.queued(device, info, |device, queue| device.fill(to as usize, byte, size as usize, queue)) }
    }

    #[inline(always)]
    pub unsafe fn run_kernel(&self, device: i32, kernel: Address, launch: *mut ffi::__tgt_launch, info: Async) -> i32 {
        // SAFETY: the header requires a kernel from `load_binary`, a queue of this device, and the kernel's arguments.
        unsafe {
            self.queued(
                device,
                info,
                #[inline(always)]
                |device, queue| device.launch(&*kernel.cast(), Launch::from_c(&*launch), queue),
            )
        }
    }

    pub unsafe fn run_target_team_region_async(
        &self,
        device: i32,
        kernel: Address,
        args: *mut Address,
        offsets: *mut isize,
        count: i32,
        teams: i32,
        threads: i32,
        trips: u64,
        info: Async,
    ) -> i32 {
        // SAFETY: both arrays have `count` elements.
        let argument = |i: usize| unsafe { (*args.add(i)).wrapping_byte_offset(*offsets.add(i)) as u64 };
        let mut arguments: Vec<u64> = (0..count.max(0) as usize).map(argument).collect();
        let mut launch = ffi::__tgt_launch {
            size: size_of::<ffi::__tgt_launch>() as u32,
            flags: if teams < 0 { 0 } else { ffi::TGT_LAUNCH_TEAMS },
            arguments: arguments.as_mut_ptr(),
            count: arguments.len() as u32,
            environment_index: -1,
            teams: [teams.max(0) as u32, 0, 0],
            threads: [threads.max(0) as u32, 0, 0],
            dynamic_shared_bytes: 0,
            trips,
        };
        // SAFETY: `launch` points at the `count` arguments above, and the kernel and the queue are passed on unchanged.
        unsafe { self.run_kernel(device, kernel, &mut launch, info) }
    }

    pub unsafe fn run_target_region_async(
        &self,
        device: i32,
        kernel: Address,
        args: *mut Address,
        offsets: *mut isize,
        count: i32,
        info: Async,
    ) -> i32 {
        const NO_TEAMS: i32 = -1;
        // SAFETY: the header asks the same of both functions' kernel, arrays and queue, which are passed on unchanged.
        unsafe { self.run_target_team_region_async(device, kernel, args, offsets, count, NO_TEAMS, 0, 0, info) }
    }

    pub unsafe fn run_target_team_region(
        &self,
        device: i32,
        kernel: Address,
        args: *mut Address,
        offsets: *mut isize,
        count: i32,
        teams: i32,
        threads: i32,
        trips: u64,
    ) -> i32 {
        // SAFETY: `blocking` gives a queue, and the header asks the same of the rest as in the queued function.
        self.blocking(device, |info| unsafe {
            self.run_target_team_region_async(device, kernel, args, offsets, count, teams, threads, trips, info)
        })
    }

    pub unsafe fn run_target_region(
        &self,
        device: i32,
        kernel: Address,
        args: *mut Address,
        offsets: *mut isize,
        count: i32,
    ) -> i32 {
        // SAFETY: `blocking` gives a queue, and the header asks the same of the rest as in the queued function.
        self.blocking(device, |info| unsafe {
            self.run_target_region_async(device, kernel, args, offsets, count, info)
        })
    }
}
