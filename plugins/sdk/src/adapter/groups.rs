//! Events and interop, which only some devices have.

use super::Adapter;
use crate::{Events, Interop, Plugin, ffi};
use std::ffi::c_void;

impl<P: Plugin<Device: Events>> Adapter<P> {
    pub unsafe fn create_event(&self, device: i32, out: *mut *mut c_void) -> i32 {
        self.on(device, |device| {
            let event = Box::new(device.create_event()?);
            // SAFETY: the header requires `out` to be a writable place for the handle.
            unsafe { *out = Box::into_raw(event).cast() };
            Ok(())
        })
    }

    pub unsafe fn record_event(&self, device: i32, event: *mut c_void, info: *mut ffi::__tgt_async_info) -> i32 {
        // SAFETY: the header requires a queue of this device, and a live handle from `create_event`.
        unsafe { self.queued(device, info, |device, queue| device.record_event(&*event.cast(), queue)) }
    }

    pub unsafe fn wait_event(&self, device: i32, event: *mut c_void, info: *mut ffi::__tgt_async_info) -> i32 {
        // SAFETY: the header requires a queue of this device, and a live handle from `create_event`.
        unsafe { self.queued(device, info, |device, queue| device.wait_event(&*event.cast(), queue)) }
    }

    pub unsafe fn sync_event(&self, device: i32, event: *mut c_void) -> i32 {
        // SAFETY: the header requires a live handle, which `create_event` made of a box of this type.
        self.on(device, |device| device.sync_event(unsafe { &*event.cast() }))
    }

    pub unsafe fn destroy_event(&self, device: i32, event: *mut c_void) -> i32 {
        // SAFETY: the caller gives back a handle from `create_event`, once.
        self.on(device, |device| device.destroy_event(*unsafe { Box::from_raw(event.cast()) }))
    }
}

impl<P: Plugin<Device: Interop>> Adapter<P> {
    pub unsafe fn create_interop(
        &self,
        device: i32,
        runtime: i32,
        with_queue: i32,
        out: *mut ffi::__tgt_interop,
    ) -> i32 {
        self.on(device, |device| {
            let interop = device.create_interop(runtime, with_queue != 0)?;
            // SAFETY: the header requires a writable structure, and no release's has been smaller than this one.
            unsafe { *out = ffi::__tgt_interop { size: (*out).size, ..interop } };
            Ok(())
        })
    }

    pub unsafe fn sync_interop(&self, device: i32, interop: *mut ffi::__tgt_interop) -> i32 {
        // SAFETY: the header requires the structure that `create_interop` filled.
        self.on(device, |device| device.sync_interop(unsafe { &*interop }))
    }

    pub unsafe fn destroy_interop(&self, device: i32, interop: *mut ffi::__tgt_interop) -> i32 {
        // SAFETY: the header requires the structure that `create_interop` filled.
        self.on(device, |device| device.destroy_interop(unsafe { &*interop }))
    }
}
