//! Calls on a started device.
//!
//! The `unsafe` methods share one contract. Each range is valid on its side until the queue has been waited for. Each
//! block, table, kernel and event came from this driver and is live, though an event may be 0.
#![allow(clippy::missing_safety_doc, reason = "the contract above covers them all")]

use super::{Plugin, required};
use crate::{
    base::{Cause, Error, Result},
    device::Geometry,
};
use omptarget_ffi::{self as ffi, __tgt_plugin_table as Functions};
use omptarget_support::lock::Backoff;
use smallvec::SmallVec;
use std::{ffi::c_void, ptr};

pub type Queue = ffi::__tgt_async_info;

pub struct Driver {
    pub plugin: &'static Plugin,
    /// A copy, so that a call is one load away.
    pub(super) functions: Functions,
    pub(super) index: i32,
    number: i32,
}

impl Driver {
    pub fn start(plugin: &'static Plugin, index: i32, number: i32, count: i32) -> Result<Self> {
        let driver = Self { plugin, functions: plugin.functions, index, number };
        // SAFETY: the plugin has this device.
        let status = unsafe {
            driver.functions.set_device_number.inspect(|set| set(index, number, count));
            required(driver.functions.init_device)(index)
        };
        driver.check(status, "start").map(|()| driver)
    }

    #[inline]
    pub(super) fn check(&self, status: i32, action: &'static str) -> Result<()> {
        if status == ffi::TGT_SUCCESS { Ok(()) } else { Err(self.failure(action)) }
    }

    #[cold]
    fn failure(&self, action: &'static str) -> Error {
        let reason = self.plugin.last_error();
        // SAFETY: it has no precondition.
        let fault_address = self.functions.last_fault_address.map(|get| unsafe { get() } as usize);
        let fault_address = fault_address.filter(|&address| address != 0);
        Cause::Device { device: self.number, action, reason, fault_address }.into()
    }

    /// Returns the plugin's table, and from it the device address of each of the image's entries.
    pub fn load(&self, image: &mut ffi::__tgt_device_image, entries: usize) -> Result<(usize, Vec<usize>)> {
        // SAFETY: the image is decoded, and the table is null or has the entries between its two pointers.
        unsafe {
            let table = required(self.functions.load_binary)(self.index, image);
            let bounds = table.as_ref().ok_or_else(|| self.failure("load an image"))?;
            let bytes = (bounds.entries_end as usize).wrapping_sub(bounds.entries_begin as usize);
            let (given, name) = (bytes / size_of::<ffi::__tgt_offload_entry>(), &self.plugin.name);
            if given != entries {
                let text = format!("plugin {name} gave {given} entries for an image that has {entries}");
                return Err(Cause::BadImage(text).into());
            }
            Ok((table as usize, (0..entries).map(|index| (*bounds.entries_begin.add(index)).addr as usize).collect()))
        }
    }

    /// None of the image's kernels may be running.
    pub unsafe fn unload(&self, table: usize) -> Result<()> {
        let Some(unload) = self.functions.unload_binary else { return Ok(()) };
        // SAFETY: the table is live, by the module's contract.
        self.check(unsafe { unload(self.index, table as *mut _) }, "unload an image")
    }

    pub fn allocate(&self, size: usize, host: usize, kind: u32) -> Result<usize> {
        // SAFETY: the plugin does not read `host`.
        let block =
            unsafe { required(self.functions.data_alloc)(self.index, size as i64, host as *mut c_void, kind as i32) };
        if block.is_null() {
            let reason = self.plugin.stated_error().unwrap_or_else(|| "out of memory".into());
            return Err(Cause::OutOfMemory { device: self.number, size, reason }.into());
        }
        Ok(block as usize)
    }

    pub unsafe fn free(&self, block: usize) -> Result<()> {
        // SAFETY: the block is live, by the module's contract.
        self.check(unsafe { required(self.functions.data_delete)(self.index, block as *mut c_void) }, "free memory")
    }

    /// `direction` is `TGT_TO_DEVICE` or `TGT_TO_HOST`.
    #[inline]
    pub unsafe fn copy_all(&self, direction: u32, copies: &[ffi::__tgt_copy], queue: &mut Queue) -> Result<()> {
        let Some(batch) = self.functions.data_copy_batch else {
            // SAFETY: each copy's ranges last until the wait, by the module's contract.
            return copies
                .iter()
                .try_for_each(|c| unsafe { self.copy(direction, c.to as _, c.from as _, c.size as _, queue) });
        };
        // SAFETY: the list is a slice, and its ranges last until the wait, by the module's contract.
        let status = unsafe { batch(self.index, direction as i32, copies.as_ptr(), copies.len() as u64, queue) };
        self.check(status, copying(direction))
    }

    #[inline]
    pub unsafe fn copy(&self, direction: u32, to: usize, from: usize, size: usize, queue: &mut Queue) -> Result<()> {
        let (queued, blocking) = match direction {
            ffi::TGT_TO_DEVICE => (self.functions.data_submit_async, self.functions.data_submit),
            _ => (self.functions.data_retrieve_async, self.functions.data_retrieve),
        };
        let (to, from, size) = (to as *mut c_void, from as *mut c_void, size as i64);
        // SAFETY: the ranges last until the wait, by the module's contract.
        let status = unsafe {
            match queued {
                Some(copy) => copy(self.index, to, from, size, queue),
                None => self.wait(queue).map(|()| required(blocking)(self.index, to, from, size))?,
            }
        };
        self.check(status, copying(direction))
    }

    /// Runs `enqueue` on a queue of its own, and waits.
    pub fn blocking<T>(&self, enqueue: impl FnOnce(&mut Queue) -> Result<T>) -> Result<T> {
        let mut queue = Queue::default();
        let (queued, finished) = (enqueue(&mut queue), self.wait(&mut queue));
        queued.and_then(|value| finished.map(|()| value))
    }

    pub unsafe fn copy_now(&self, direction: u32, to: usize, from: usize, size: usize) -> Result<()> {
        // SAFETY: the ranges last until the wait, by the module's contract.
        self.blocking(|queue| unsafe { self.copy(direction, to, from, size, queue) })
    }

    /// Returns false, having done nothing, if the plugin has no strided copy.
    pub unsafe fn copy_rows(&self, direction: u32, copy: &ffi::__tgt_strided_copy, queue: &mut Queue) -> Result<bool> {
        let Some(strided) = self.functions.data_copy_strided else { return Ok(false) };
        // SAFETY: the ranges last until the wait, by the module's contract.
        self.check(unsafe { strided(self.index, direction as i32, copy, queue) }, copying(direction)).map(|()| true)
    }

    /// Returns false, having done nothing, if the plugin has no fill.
    pub unsafe fn fill(&self, to: usize, byte: u8, size: usize, queue: &mut Queue) -> Result<bool> {
        let Some(fill) = self.functions.data_fill else { return Ok(false) };
        // SAFETY: the ranges last until the wait, by the module's contract.
        self.check(unsafe { fill(self.index, to as _, byte, size as i64, queue) }, "fill memory").map(|()| true)
    }

    /// Returns false, having done nothing, if the plugin cannot queue a copy within the device.
    pub unsafe fn copy_within(&self, to: usize, from: usize, size: usize, queue: &mut Queue) -> Result<bool> {
        let copy = ffi::__tgt_copy { to: to as *mut _, from: from as *const _, size: size as u64 };
        let Some(batch) = self.functions.data_copy_batch else { return Ok(false) };
        // SAFETY: the ranges last until the wait, by the module's contract.
        let status = unsafe { batch(self.index, ffi::TGT_WITHIN_DEVICE as i32, &copy, 1, queue) };
        self.check(status, "copy within its memory").map(|()| true)
    }

    /// Copies to another device, or within this one, and waits. Returns false if the copy must go through the host.
    pub unsafe fn exchange(&self, target: &Self, to: usize, from: usize, size: usize) -> bool {
        let Some(exchange) = self.functions.data_exchange.filter(|_| ptr::eq(self.plugin, target.plugin)) else {
            return false;
        };
        // SAFETY: the ranges last until the wait, by the module's contract.
        unsafe {
            self.functions.is_data_exchangable.is_some_and(|ask| ask(self.index, target.index) > 0)
                && exchange(self.index, from as _, target.index, to as _, size as i64) == ffi::TGT_SUCCESS
        }
    }

    /// `kernel` is a handle from `load`, and the arguments are those that it takes. See `__tgt_launch`.
    #[inline]
    pub unsafe fn launch(
        &self,
        kernel: usize,
        arguments: &mut [u64],
        count: usize,
        environment: i32,
        geometry: &Geometry,
        queue: &mut Queue,
    ) -> Result<()> {
        let Geometry { flags, teams, threads, dynamic_shared_bytes, trips } = *geometry;
        let mut launch = ffi::__tgt_launch {
            size: size_of::<ffi::__tgt_launch>() as u32,
            flags,
            arguments: arguments.as_mut_ptr(),
            count: count as u32,
            environment_index: environment,
            teams,
            threads,
            dynamic_shared_bytes,
            trips,
        };
        // SAFETY: by the module's contract the kernel is live, and the arguments lead to ranges that last until the
        // wait.
        unsafe {
            match self.functions.run_kernel {
                Some(run) => self.check(run(self.index, kernel as *mut c_void, &mut launch, queue), "launch a kernel"),
                None => self.launch_as_llvm_14(kernel as *mut c_void, arguments, &launch, queue),
            }
        }
    }

    #[inline(never)]
    unsafe fn launch_as_llvm_14(
        &self,
        kernel: *mut c_void,
        arguments: &[u64],
        launch: &ffi::__tgt_launch,
        queue: &mut Queue,
    ) -> Result<()> {
        if launch.flags & ffi::TGT_LAUNCH_PACKED != 0 {
            let text = format!("plugin {} needs run_kernel for a kernel-language launch", self.plugin.name);
            return Err(Cause::Unsupported(text).into());
        }
        let mut values: SmallVec<[*mut c_void; 16]> = arguments.iter().map(|&value| value as *mut c_void).collect();
        // Such a plugin knows only separate arguments. For a kernel that takes an array, that is the one argument.
        let mut addresses: SmallVec<[*const u64; 16]> = SmallVec::new();
        let has_teams = launch.flags & ffi::TGT_LAUNCH_TEAMS != 0;
        let takes_array = launch.flags & ffi::TGT_LAUNCH_ARGUMENT_ARRAY != 0;
        if takes_array {
            addresses.extend(arguments.iter().map(ptr::from_ref));
            values = SmallVec::from_slice(&[addresses.as_mut_ptr().cast()]);
        }
        let mut offsets: SmallVec<[isize; 16]> = SmallVec::from_elem(0, values.len());
        let (f, index, args, offsets, count) =
            (&self.functions, self.index, values.as_mut_ptr(), offsets.as_mut_ptr(), values.len() as i32);
        let (teams, threads, trips) = (launch.teams[0] as i32, launch.threads[0] as i32, launch.trips);
        // SAFETY: the kernel and its arguments are those that `launch` got. `addresses` outlasts the blocking call that
        // gets it.
        let status = unsafe {
            match (f.run_target_region_async, f.run_target_team_region_async) {
                (Some(run), _) if !has_teams && !takes_array => run(index, kernel, args, offsets, count, queue),
                (_, Some(run)) if has_teams && !takes_array => {
                    run(index, kernel, args, offsets, count, teams, threads, trips, queue)
                }
                _ if !has_teams => {
                    self.wait(queue).map(|()| required(f.run_target_region)(index, kernel, args, offsets, count))?
                }
                _ => {
                    self.wait(queue)?;
                    required(f.run_target_team_region)(index, kernel, args, offsets, count, teams, threads, trips)
                }
            }
        };
        self.check(status, "launch a kernel")
    }

    /// The queue is idle afterwards, also on failure.
    pub fn wait(&self, queue: &mut Queue) -> Result<()> {
        let Some(wait) = self.functions.synchronize.filter(|_| !queue.queue.is_null()) else {
            queue.queue = ptr::null_mut();
            return Ok(());
        };
        // SAFETY: only this device has set the queue.
        let status = unsafe { wait(self.index, queue) };
        queue.queue = ptr::null_mut();
        self.check(status, "finish its work")
    }

    /// Comes before the program runs again while the queue has work.
    #[inline]
    pub fn flush(&self, queue: &mut Queue) {
        // SAFETY: only this device has set the queue.
        self.functions.flush.inspect(|flush| unsafe { flush(self.index, queue) });
    }

    /// Polls with pauses, since a driver's own wait may spin. It ends with a real wait, which some devices need to
    /// start.
    pub fn wait_quietly(&self, queue: &mut Queue) -> Result<()> {
        const MAX_POLLS: usize = 128;
        let mut backoff = Backoff::default();
        for query in std::iter::repeat_n(self.functions.query_async, MAX_POLLS).flatten() {
            // SAFETY: only this device has set the queue.
            if !queue.queue.is_null() && unsafe { query(self.index, queue) } != ffi::TGT_SUCCESS {
                let error = self.failure("finish its work");
                drop(self.wait(queue));
                return Err(error);
            }
            if queue.queue.is_null() {
                break;
            }
            backoff.pause();
        }
        self.wait(queue)
    }

    /// Moves the event, which it makes if it is 0, to the end of the queue. It stays 0 if the plugin has no events.
    pub unsafe fn record_event(&self, event: &mut usize, queue: &mut Queue) -> Result<()> {
        let Functions { create_event: Some(create), record_event: Some(record), sync_event: Some(_), .. } =
            self.functions
        else {
            return Ok(());
        };
        let mut handle = *event as *mut c_void;
        // SAFETY: the handle is null or this device's event, as the method's contract says, and the queue is its own.
        unsafe {
            if handle.is_null() {
                self.check(create(self.index, &mut handle), "create an event")?;
                *event = handle as usize;
            }
            self.check(record(self.index, handle, queue), "record an event")
        }
    }

    pub unsafe fn wait_for_event(&self, event: usize) -> Result<()> {
        // SAFETY: `record_event` made the event, and does so only if the plugin has this function.
        self.check(unsafe { required(self.functions.sync_event)(self.index, event as *mut c_void) }, "finish its work")
    }

    /// Only if `allows_run_ahead`. The queue's later work waits for the event, and the host does not.
    pub unsafe fn follow_event(&self, event: usize, queue: &mut Queue) -> Result<()> {
        // SAFETY: the event is live, by the module's contract.
        let status = unsafe { required(self.functions.wait_event)(self.index, event as *mut c_void, queue) };
        self.check(status, "order its work")
    }

    pub fn allows_run_ahead(&self) -> bool {
        let Functions { create_event, record_event, wait_event, sync_event, calls_host, .. } = self.functions;
        let has_events =
            create_event.is_some() && record_event.is_some() && wait_event.is_some() && sync_event.is_some();
        has_events && calls_host.is_some() && self.can_synchronize_device()
    }

    /// A plugin that does not say gets no run-ahead, so for it this is only the profiler's guess.
    pub unsafe fn calls_host(&self, kernel: usize) -> bool {
        // SAFETY: the kernel is live, by the module's contract.
        self.functions.calls_host.is_some_and(|ask| unsafe { ask(self.index, kernel as *mut c_void) } != 0)
    }

    pub fn can_synchronize_device(&self) -> bool {
        self.functions.synchronize_device.is_some()
    }

    pub fn synchronize_device(&self) -> Result<()> {
        // SAFETY: the device is started.
        self.functions
            .synchronize_device
            .map_or(Ok(()), |wait| self.check(unsafe { wait(self.index) }, "finish its work"))
    }

    pub unsafe fn destroy_event(&self, event: usize) -> Result<()> {
        let Some(destroy) = self.functions.destroy_event.filter(|_| event != 0) else { return Ok(()) };
        // SAFETY: `record_event` made the event, and the contract lets it be destroyed only once.
        self.check(unsafe { destroy(self.index, event as *mut c_void) }, "destroy an event")
    }

    pub unsafe fn lock(&self, host: usize, size: usize) -> Result<usize> {
        let Some(lock) = self.functions.data_lock else { return Ok(host) };
        let mut address = host as *mut c_void;
        // SAFETY: the range is the program's memory, by the module's contract.
        self.check(unsafe { lock(self.index, address, size as i64, &mut address) }, "lock host memory")
            .map(|()| address as usize)
    }

    /// `host` is the start of a locked range.
    pub unsafe fn unlock(&self, host: usize) -> Result<()> {
        let Some(unlock) = self.functions.data_lock.and(self.functions.data_unlock) else { return Ok(()) };
        // SAFETY: `lock` has locked a range that starts there, by this method's contract.
        self.check(unsafe { unlock(self.index, host as *mut c_void) }, "unlock host memory")
    }

    pub fn is_accessible(&self, address: usize, size: usize) -> bool {
        // SAFETY: the plugin does not read the range.
        self.functions.is_accessible.is_some_and(|ask| unsafe { ask(self.index, address as _, size as i64) } > 0)
    }

    pub fn is_pinned(&self, host: usize, size: usize) -> bool {
        // SAFETY: the plugin does not read the range.
        self.functions.is_pinned.is_some_and(|ask| unsafe { ask(self.index, host as *const c_void, size as i64) } > 0)
    }

    pub fn print_details(&self) {
        if let Some(print) = self.functions.print_device_info {
            // SAFETY: the device is started.
            unsafe { print(self.index) }
        }
    }
}

fn copying(direction: u32) -> &'static str {
    if direction == ffi::TGT_TO_HOST { "copy to the host" } else { "copy to the device" }
}
